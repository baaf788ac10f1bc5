"""Reading the files of one CT series into the canonical volume."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from breastcad.breast_ct.anatomy_check import MIN_TISSUE_HU, get_sampling_stride
from breastcad.breast_ct.normalization import check_geometry
from breastcad.core.categories import Side
from breastcad.core.errors import UnusableImageError
from breastcad.core.geometry import Affine, Floats, Mask
from breastcad.core.images import Volume
from breastcad.core.parallel import THREAD_COUNT, map_in_threads
from breastcad.core.volumetric import VoxelGrid
from breastcad_node.dicom.attributes import AttributeParseError, get_number, get_numbers, get_text
from breastcad_node.dicom.classification import is_anatomy_breast
from breastcad_node.dicom.files import DicomFile
from breastcad_node.dicom.laterality import UnusableStudyError, get_side
from breastcad_node.dicom.pixel_data import StoredFrame, check_size
from breastcad_node.dicom.planes import MIN_SLICE_COUNT, compute_steps_mm, find_incomplete_series
from breastcad_node.dicom.readers.ct_anatomy import (
    NotBreastError,
    check_anatomy,
    check_voxel_size,
    describe_truncation,
)
from breastcad_node.dicom.readers.ct_protocol import ContrastPhase, get_contrast_phase
from breastcad_node.dicom.readers.ct_stack import (
    Slice,
    decode_slices,
    format_slice_count,
    regularize_stack,
    select_main_stack,
)
from breastcad_node.dicom.readers.grayscale import (
    AIR_HU,
    Rescale,
    convert_to_hounsfield,
    get_rescale,
)
from breastcad_node.dicom.study import SourceVolume
from breastcad_node.reporting.outcome import SkippedInstance

_DEFAULT_INTERCEPT = -1024
_POINT_SPACING_MM = 5
_MIN_COVERAGE = 0.995
_MIN_OVERLAP = 0.97
_PATTERN_RANGE_HU = (-300, 200)
_MIN_PATTERN_CORRELATION = 0.75


@dataclass(frozen=True, eq=False, kw_only=True)
class CtSeries:
    """A breast CT series that is ready to decode.

    Attributes:
        slices: The regular stack, which lies on `grid`.
        skipped: The files that are not part of it.
        tissue_points_mm: A sample of the tissue's positions, in patient coordinates.
        tissue_hu: The value at each of those.
        shortfall: Its entry in `describe_slice_shortfalls`, if any.
    """

    files: Sequence[DicomFile]
    slices: Sequence[Slice]
    rescales: dict[Slice, Rescale]
    skipped: Sequence[SkippedInstance]
    grid: VoxelGrid
    side: Side | None
    phase: ContrastPhase
    frame_of_reference_uid: str
    tissue_points_mm: Floats
    tissue_hu: Floats
    shortfall: str | None

    def covers(self, other: CtSeries, margin_mm: float) -> bool:
        """Whether this series' field, widened by `margin_mm`, holds the tissue of `other`."""
        indices = self.grid.to_patient.inverse(other.tissue_points_mm)
        margin = margin_mm / self.grid.to_patient.steps
        is_inside = ((indices > -margin) & (indices < self.grid.shape + margin)).all(axis=1)
        return bool(is_inside.sum() >= _MIN_COVERAGE * len(is_inside))

    def matches(self, volume: Volume) -> bool:
        """Whether `volume` has this series' pattern of fat and gland at the same coordinates."""
        indices = volume.to_patient.inverse(self.tissue_points_mm).T
        other_hu = ndimage.map_coordinates(volume.hu, indices, order=0, cval=AIR_HU)
        samples = np.array([self.tissue_hu, other_hu]).clip(*_PATTERN_RANGE_HU)
        if np.mean(other_hu > MIN_TISSUE_HU) < _MIN_OVERLAP or not samples.std(axis=1).all():
            return False
        return bool(np.corrcoef(samples)[0, 1] >= _MIN_PATTERN_CORRELATION)


def inspect_series(files: Sequence[DicomFile], shortfall: str | None) -> CtSeries:
    """Check the CT series in `files` and order its slices, decoding only a sample of them.

    Raises:
        NotBreastError: The series is not breast CT.
        UnusableStudyError: Slices are missing, or the series is labeled both left and right.
        UnusableImageError: The series cannot be read for any other reason.
    """
    check_size(files)
    is_labeled_breast = any(is_anatomy_breast(file.header) for file in files)
    stack, outliers = select_main_stack(files)
    if len(stack) < MIN_SLICE_COUNT:
        raise (UnusableImageError if is_labeled_breast else NotBreastError)(
            f"too few slices for breast CT, which needs {MIN_SLICE_COUNT} with a position and "
            f"the same orientation, size and spacing: the series has {len(stack)}"
        )
    rescales, samples = _check_breast_ct(stack, is_labeled_breast=is_labeled_breast)
    if len(outliers) >= MIN_SLICE_COUNT:
        raise UnusableImageError(
            "the series holds slices of more than one size, spacing or orientation: "
            f"{len(outliers)} differ from the other {len(stack)}"
        )

    side = get_side(each.header for each in stack)
    stacked_files = {each.file for each in stack}
    kept = regularize_stack(stack, excluded_count=len(files) - len(stacked_files))
    first_plane, last_plane = kept[0].plane, kept[-1].plane
    slice_step_mm = (last_plane.origin_mm - first_plane.origin_mm) / (len(kept) - 1)
    linear = np.column_stack([slice_step_mm, first_plane.row_step_mm, first_plane.column_step_mm])
    grid = VoxelGrid(Affine.of(linear, first_plane.origin_mm), (len(kept), *kept[0].file.shape))
    check_geometry(grid.shape, grid.to_patient.steps)

    reasons = dict.fromkeys(files, "not in the plane or size of its series, like a localiser")
    reasons |= dict.fromkeys(stacked_files, "a blank or repeated CT slice")
    kept_files = {each.file for each in kept}
    return CtSeries(
        files=files,
        slices=kept,
        rescales=rescales,
        skipped=[
            SkippedInstance(file.uid, reasons[file]) for file in files if file not in kept_files
        ],
        grid=grid,
        side=side,
        phase=get_contrast_phase(kept[0].file.header),
        frame_of_reference_uid=get_text(kept[0].header, "FrameOfReferenceUID"),
        tissue_points_mm=samples[:, :3],
        tissue_hu=samples[:, 3],
        shortfall=shortfall,
    )


def read_volume(series: CtSeries) -> tuple[SourceVolume, Sequence[SkippedInstance]]:
    """Decode `series`; return its volume and the files that are not part of it.

    Raises:
        UnusableStudyError: Slices within the breast are blank.
        UnusableImageError: A slice cannot be decoded.
    """
    hu, is_blank = _read_voxels(series.slices, series.rescales)
    volume = Volume(get_series_uid(series.files), series.side, hu, series.grid.to_patient)
    _unify_grid_attributes(series.slices)
    source = SourceVolume(
        tuple(each.header for each in series.slices),
        volume,
        series.shortfall or describe_truncation(volume, is_blank),
        has_contrast=series.phase is ContrastPhase.ENHANCED,
    )
    return source, series.skipped


def describe_slice_shortfalls(all_series: Sequence[Sequence[DicomFile]]) -> dict[str, str]:
    """Return, by Series Instance UID, how far each series is short of Images in Acquisition."""
    received_counts, expected_counts = {}, {}
    for files in all_series:
        series_uid = get_series_uid(files)
        with suppress(AttributeParseError):  # The voxels are checked for truncation in any case.
            frame_counts = (get_number(file.header, "NumberOfFrames", 1) for file in files)
            received_counts[series_uid] = int(sum(frame_counts))
            stated_counts = (get_number(file.header, "ImagesInAcquisition") for file in files)
            expected_counts[series_uid] = int(max(stated_counts))
    return {
        series_uid: f"the CT series has only {received_counts[series_uid]} of its "
        f"{expected_counts[series_uid]} slices; send the whole series again"
        for series_uid in find_incomplete_series(received_counts, expected_counts)
    }


def get_series_uid(files: Sequence[DicomFile]) -> str:
    """Return the Series Instance UID of the series `files`."""
    return get_text(files[0].header, "SeriesInstanceUID")


def _check_breast_ct(
    stack: Sequence[Slice], *, is_labeled_breast: bool
) -> tuple[dict[Slice, Rescale], Floats]:
    """Check the anatomy and voxel size on a sample of slices.

    Returns each slice's rescale, and samples of tissue: patient coordinates, then HU.
    """
    plane, steps_mm = stack[0].plane, compute_steps_mm(each.position_mm for each in stack)
    in_plane_mm = np.linalg.norm([plane.row_step_mm, plane.column_step_mm], axis=1).tolist()
    voxel_mm = [*in_plane_mm, float(np.median(steps_mm))] if steps_mm.size else in_plane_mm
    if not is_labeled_breast:  # Most body CT is skipped here, without decoding.
        check_voxel_size(voxel_mm, is_labeled_breast=False)
    stride = get_sampling_stride(len(stack))
    sampled = stack[::stride]
    stored = list(decode_slices(sampled))
    rescales = _resolve_rescales(stack, stored)
    slices_hu = [
        convert_to_hounsfield(pixels, rescales[each])
        for each, pixels in zip(sampled, stored, strict=True)
    ]
    sample_step_mm = stride * voxel_mm[2] if steps_mm.size else 0
    try:
        check_anatomy(
            slices_hu, [sample_step_mm, *in_plane_mm], is_labeled_breast=is_labeled_breast
        )
    except UnusableImageError:
        check_voxel_size(voxel_mm, is_labeled_breast=True)  # A thick reformat must not fail.
        raise
    check_voxel_size(voxel_mm, is_labeled_breast=is_labeled_breast)
    if not steps_mm.size:
        raise UnusableImageError("every CT slice states the same position")
    step = max(round(_POINT_SPACING_MM / in_plane_mm[0]), 1)
    samples = [np.empty((0, 4))]
    for each, hu in zip(sampled, slices_hu, strict=True):
        if hu.min() < hu.max():
            indices = step * np.argwhere(hu[::step, ::step] > MIN_TISSUE_HU)
            points_mm = each.plane.origin_mm + indices @ (plane.row_step_mm, plane.column_step_mm)
            samples.append(np.column_stack([points_mm, hu[tuple(indices.T)]]))
    return rescales, np.concatenate(samples)


def _resolve_rescales(
    stack: Sequence[Slice], sample: Sequence[StoredFrame]
) -> dict[Slice, Rescale]:
    """Return each slice's rescale. A slice without an intercept takes that of the others.

    If no slice states a nonzero intercept, the values may still be offset. Tissue is then far
    above zero, and neither fat nor air is below it.
    """
    rescales = {each: get_rescale(each.header) for each in stack}
    if intercepts := Counter(each.intercept for each in rescales.values() if each.intercept):
        intercept = intercepts.most_common(1)[0][0]
        incomplete = [each for each in stack if not get_numbers(each.header, "RescaleIntercept")]
    else:
        values = np.stack(
            [convert_to_hounsfield(pixels[::4, ::4], rescales[stack[0]]) for pixels in sample]
        )
        fat_fraction = np.mean((values > MIN_TISSUE_HU) & (values < -80))
        air_fraction = np.mean((values <= MIN_TISSUE_HU) & (values != AIR_HU))  # Not padding.
        is_offset = fat_fraction < 0.1 * np.mean(values > 500) and air_fraction < 0.25
        intercept, incomplete = _DEFAULT_INTERCEPT, list(stack) if is_offset else []
    return rescales | {each: replace(rescales[each], intercept=intercept) for each in incomplete}


def _read_voxels(
    stack: Sequence[Slice], rescales: dict[Slice, Rescale]
) -> tuple[NDArray[np.int16], Mask]:
    """Return the voxels in HU, and which slices were blank. Those outside the breast become air."""
    hu = np.empty((len(stack), *stack[0].file.shape), np.int16)
    is_blank, has_tissue = np.zeros((2, len(stack)), bool)

    def read_slices(indices: NDArray[np.intp]) -> None:
        frames = decode_slices([stack[index] for index in indices])
        for index, pixels in zip(indices, frames, strict=True):
            convert_to_hounsfield(pixels, rescales[stack[index]], out=hu[index])
            is_blank[index] = pixels.min() == pixels.max()
            has_tissue[index] = np.mean(hu[index, ::8, ::8] > MIN_TISSUE_HU) > 0.02

    map_in_threads(read_slices, np.array_split(np.arange(len(stack)), THREAD_COUNT))
    tissue_indices = np.flatnonzero(has_tissue & ~is_blank)
    if tissue_indices.size and (count := is_blank[tissue_indices[0] : tissue_indices[-1]].sum()):
        raise UnusableStudyError(
            f"the CT series is missing {format_slice_count(int(count))}, blank within the breast; "
            "send the whole series again"
        )
    hu[is_blank] = AIR_HU
    return hu, is_blank


def _unify_grid_attributes(stack: Sequence[Slice]) -> None:
    """Give every header the first slice's grid, since highdicom requires exact equality."""
    for keyword in ("ImageOrientationPatient", "PixelSpacing", "SliceThickness"):
        if (element := stack[0].header.get_item(keyword)) is not None:
            for each in stack[1:]:
                each.header[keyword] = element
