"""The geometry of CT slices, and whether they form a complete stack."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from breastcad.core.geometry import Floats
from breastcad_node.dicom.attributes import get_numbers, get_spacing_mm

MIN_SLICE_COUNT = 8
POSITION_TOLERANCE_MM = 0.01

# Rounded positions make increments vary, and a lost slice makes one of twice the usual size.
_MIN_GAP_RATIO = 1.6
_MAX_LOCALIZER_COUNT = 2  # Images in Acquisition may count localizers too.


@dataclass(frozen=True, eq=False)
class Plane:
    """A slice's first pixel and its steps to the next row and column, in patient coordinates."""

    origin_mm: Floats
    row_step_mm: Floats
    column_step_mm: Floats

    @property
    def normal(self) -> Floats:
        """The unit vector perpendicular to the slice."""
        (a, b, c), (d, e, f) = self.column_step_mm, self.row_step_mm
        normal = np.array([b * f - c * e, c * d - a * f, a * e - b * d])  # np.cross is slow.
        return normal / np.linalg.norm(normal)

    @property
    def position_mm(self) -> float:
        """The slice's coordinate along its normal."""
        return float(self.origin_mm @ self.normal)


def get_plane(header: Dataset) -> Plane | None:
    """Return a frame's plane, or None if it lacks a valid position, orientation or spacing."""
    origin_mm = get_numbers(header, "ImagePositionPatient")
    cosines = get_numbers(header, "ImageOrientationPatient")
    spacing_mm = get_spacing_mm(header, "PixelSpacing")
    if len(origin_mm) != 3 or len(cosines) != 6 or spacing_mm is None:
        return None
    column_direction, row_direction = axes = np.reshape(cosines, (2, 3))
    if np.abs(axes @ axes.T - np.eye(2)).max() > 0.02:
        return None
    return Plane(
        np.array(origin_mm), row_direction * spacing_mm[0], column_direction * spacing_mm[1]
    )


def compute_steps_mm(positions_mm: Iterable[float]) -> Floats:
    """Return the increments between sorted positions. A repeated position counts once."""
    steps_mm = np.diff(sorted(positions_mm))
    return steps_mm[steps_mm > POSITION_TOLERANCE_MM]


def count_missing_slices(positions_mm: Iterable[float]) -> int:
    """Return the number of slices that would fill the gaps between `positions_mm`."""
    steps_mm = compute_steps_mm(positions_mm)
    if not steps_mm.size:
        return 0
    median_mm = np.percentile(steps_mm, 50, method="lower")
    return int((np.rint(steps_mm[steps_mm > _MIN_GAP_RATIO * median_mm] / median_mm) - 1).sum())


def is_gapless(positions_mm: list[float]) -> bool:
    """Whether there are at least `MIN_SLICE_COUNT` positions, with no gap between them."""
    position_count = compute_steps_mm(positions_mm).size + 1
    return position_count >= MIN_SLICE_COUNT and not count_missing_slices(positions_mm)


def find_incomplete_series(
    received_counts: Mapping[str, int], expected_counts: Mapping[str, int]
) -> set[str]:
    """Return the UIDs of the series that have fewer slices than Images in Acquisition states.

    Both mappings are keyed by Series Instance UID. Series that together have exactly the stated
    count are one acquisition, and are complete.
    """
    totals: Counter[int] = Counter()
    for series_uid, expected_count in expected_counts.items():
        totals[expected_count] += received_counts[series_uid]
    return {
        series_uid
        for series_uid, expected_count in expected_counts.items()
        if received_counts[series_uid] < expected_count - _MAX_LOCALIZER_COUNT
        and totals[expected_count] != expected_count
    }
