"""Ordering the frames of a CT series into a regular stack of slices."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from pydicom import Dataset

from breastcad.core.errors import UnusableImageError
from breastcad_node.dicom.attributes import AttributeParseError, build_frame_headers, get_number
from breastcad_node.dicom.files import DicomFile
from breastcad_node.dicom.laterality import UnusableStudyError
from breastcad_node.dicom.pixel_data import StoredFrame, decode_frames
from breastcad_node.dicom.planes import (
    MIN_SLICE_COUNT,
    POSITION_TOLERANCE_MM,
    Plane,
    compute_steps_mm,
    count_missing_slices,
    get_plane,
)

_GRID_TOLERANCE_MM = 1e-3
_MIN_INCREMENT_RUN = 3  # This many long increments in a row are a protocol, not lost slices.


@dataclass(frozen=True, eq=False)
class Slice:
    """One frame of a CT file, with its flattened header and its position along its normal."""

    file: DicomFile
    frame_index: int
    header: Dataset
    plane: Plane
    position_mm: float


def select_main_stack(files: Sequence[DicomFile]) -> tuple[list[Slice], list[Slice]]:
    """Return the slices on the most common grid, sorted by position, and those on other grids."""
    slices = [
        Slice(file, frame_index, header, plane, plane.position_mm)
        for file in files
        for frame_index, header in enumerate(build_frame_headers(file.header))
        if (plane := get_plane(header))
    ]
    if not slices:
        return [], []
    grids = np.array(
        [[*each.file.shape, *each.plane.row_step_mm, *each.plane.column_step_mm] for each in slices]
    )
    [(main_grid, _)] = Counter(map(tuple, grids.round(4))).most_common(1)
    is_on_grid = np.abs(grids - main_grid).max(axis=1) < _GRID_TOLERANCE_MM
    stack = [slices[index] for index in np.flatnonzero(is_on_grid)]
    outliers = [slices[index] for index in np.flatnonzero(~is_on_grid)]
    return sorted(stack, key=lambda each: (each.position_mm, each.file.uid)), outliers


def decode_slices(slices: Sequence[Slice]) -> Iterator[StoredFrame]:
    """Decode `slices` in order, opening a multi-frame file once for each run of its frames."""
    for file, run in groupby(slices, key=lambda each: each.file):
        yield from decode_frames(file, [each.frame_index for each in run])


def regularize_stack(stack: Sequence[Slice], *, excluded_count: int) -> list[Slice]:
    """Return `stack` if it is regular, and otherwise without its blank and repeated slices.

    Args:
        excluded_count: The number of the series' files that are not in `stack`.

    Raises:
        UnusableStudyError: Slices are missing.
        UnusableImageError: The remaining slices are irregular for another reason.
    """
    if _is_regular(stack):
        return list(stack)
    kept = _remove_blank_and_repeated(stack)
    if len(kept) < MIN_SLICE_COUNT:
        raise UnusableImageError(
            f"only {len(kept)} of the {len(stack)} CT slices are neither blank nor repeated, "
            f"and breast CT needs {MIN_SLICE_COUNT}"
        )
    if _is_regular(kept):
        return kept
    positions_mm = [each.position_mm for each in kept]
    missing_count = count_missing_slices(positions_mm)
    if missing_count and not _has_variable_increment(kept):
        if excluded_count:
            raise UnusableStudyError(
                f"the CT stack is missing {format_slice_count(missing_count)}, and "
                f"{format_slice_count(excluded_count)} of the series cannot be placed in it: the "
                "position, orientation, size or spacing is absent or differs"
            )
        raise UnusableStudyError(
            f"the CT series is missing {format_slice_count(missing_count)}; "
            "send the whole series again"
        )
    steps_mm = compute_steps_mm(positions_mm)
    if np.ptp(steps_mm) < POSITION_TOLERANCE_MM:
        raise UnusableImageError("the origins of the CT slices do not lie on a straight line")
    raise UnusableImageError(
        f"the CT slices are not evenly spaced: their increment varies from {steps_mm.min():.3g} "
        f"to {steps_mm.max():.3g} mm; reconstruct the series with one increment"
    )


def format_slice_count(count: int) -> str:
    """Return "1 slice" or "2 slices"."""
    return "1 slice" if count == 1 else f"{count} slices"


def _is_regular(stack: Sequence[Slice]) -> bool:
    """Whether the slices are evenly spaced on a line, allowing for rounding to 0.1 mm."""
    origins_mm = np.array([each.plane.origin_mm for each in stack])
    positions_mm = [each.position_mm for each in stack]
    steps_mm = compute_steps_mm(positions_mm)
    if steps_mm.size < len(stack) - 1 or count_missing_slices(positions_mm):
        return False
    error_mm = np.abs(origins_mm - np.linspace(origins_mm[0], origins_mm[-1], len(stack))).max()
    return bool(error_mm <= max(0.25 * steps_mm.mean(), 0.11))


def _remove_blank_and_repeated(stack: Sequence[Slice]) -> list[Slice]:
    kept: list[Slice] = []
    previous_digest = b""
    for each, pixels in zip(stack, decode_slices(stack), strict=True):
        if pixels.min() == pixels.max():
            continue
        digest = hashlib.sha256(np.ascontiguousarray(pixels).data).digest()
        if not kept or each.position_mm - kept[-1].position_mm > POSITION_TOLERANCE_MM:
            kept.append(each)
        elif digest != previous_digest:
            raise UnusableImageError(
                "different CT slices state the same position; send each scan as its own series"
            )
        previous_digest = digest
    return kept


def _has_variable_increment(stack: Sequence[Slice]) -> bool:
    """Whether the long increments form runs, and Instance Number skips none of them."""
    steps_mm = np.diff([each.position_mm for each in stack])
    is_long = steps_mm > 1.3 * np.percentile(steps_mm, 50, method="lower")
    run_lengths = [len(list(run)) for is_long_run, run in groupby(is_long) if is_long_run]
    with suppress(AttributeParseError):  # The positions alone then decide.
        numbers = [get_number(each.header, "InstanceNumber") for each in stack]
        number_steps = np.abs(np.diff(numbers))
        if (number_steps[is_long] > number_steps.min()).any():
            return False
    return min(run_lengths, default=0) >= _MIN_INCREMENT_RUN
