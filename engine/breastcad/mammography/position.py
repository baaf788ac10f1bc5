"""Positions relative to the nipple, for matching lesions across views and for reporting them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from breastcad.core.categories import Depth, Side, View
from breastcad.core.geometry import Floats
from breastcad.core.images import Mammogram
from breastcad.mammography.anatomy import (
    CRANIOCAUDAL_VIEWS,
    compute_outward_axis,
    find_pectoral_edge,
)
from breastcad.mammography.nipple import locate_nipple

_CENTRAL_RADIUS_MM = 8
_RETROAREOLAR_RADIUS_MM = 20
# The effective obliquity of an MLO view. On 410 real masses, the MLO offset rises by 0.48 mm per mm
# of CC offset, which is less than the nominal 45° implies.
_OBLIQUITY = np.radians(30)
_MAX_OVERRULED_OFFSET_MM = 15
_QUADRANTS = ("upper outer", "lower outer", "lower inner", "upper inner")  # Clockwise, on the left.


@dataclass(frozen=True)
class Position:
    """A point on one view, in a frame whose origin is the nipple.

    Attributes:
        depth_mm: The offset towards the chest wall, along the posterior nipple line.
        across_mm: The offset perpendicular to that line. It is positive towards the axilla in
            craniocaudal views, and towards the head in others.
        breast_depth_mm: The length of that line, to the pectoral muscle or the image's edge.
    """

    side: Side
    view: View
    depth_mm: float
    across_mm: float
    breast_depth_mm: float

    @property
    def distance_mm(self) -> float:
        """The distance from the nipple."""
        return float(np.hypot(self.depth_mm, self.across_mm))

    @property
    def is_craniocaudal(self) -> bool:
        """Whether the view is CC or one of its exaggerated variants."""
        return self.view in CRANIOCAUDAL_VIEWS


@dataclass(frozen=True, kw_only=True)
class LesionLocation:
    """The location of a lesion in BI-RADS terms.

    Attributes:
        description: The location in words, without the depth.
        clock_hour: From 1 to 12. None with one projection, and near the nipple line.
        quadrant: None without a `clock_hour`, and at 3, 6, 9 and 12 o'clock.
    """

    description: str
    depth: Depth
    quadrant: str | None = None
    clock_hour: int | None = None


def compute_positions(image: Mammogram, centers: Sequence[Floats]) -> list[Position]:
    """Convert `centers`, which are (row, column) indices of `image`, to positions."""
    edge = find_pectoral_edge(image)
    outward = compute_outward_axis(image.view, edge)
    upward = np.array([-outward[1], outward[0]])
    nipple = locate_nipple(image)
    breast_depth_mm = _measure_nipple_line(nipple, outward, edge) * image.spacing_mm
    offsets_mm = [(center - nipple) * image.spacing_mm for center in centers]
    return [
        Position(
            image.side,
            image.view,
            depth_mm=float(-offset @ outward),
            across_mm=float(offset @ upward),
            breast_depth_mm=breast_depth_mm,
        )
        for offset in offsets_mm
    ]


def compute_correspondence(first: Position, second: Position) -> float:
    """Return the agreement, from 0 to 1, of two positions in one breast or in mirrored breasts.

    Compression approximately preserves the distance from the nipple. Positions on the same
    projection must also agree across the nipple line.
    """
    differences_mm = [first.distance_mm - second.distance_mm, first.depth_mm - second.depth_mm]
    tolerance_mm = 8 + 0.1 * (first.distance_mm + second.distance_mm) / 2
    squared_error = (differences_mm[0] ** 2 + differences_mm[1] ** 2) / 2
    if first.view is second.view:
        squared_error += (first.across_mm - second.across_mm) ** 2
    return float(np.exp(-squared_error / (2 * tolerance_mm**2)))


def locate_lesion(positions: Sequence[Position]) -> LesionLocation:
    """Locate a lesion from its `positions` on one or more views, most reliable first.

    A clock position needs two projections. One projection gives only a half of the breast.
    """
    depth_fraction = np.mean([point.depth_mm / point.breast_depth_mm for point in positions])
    depth = list(Depth)[int(np.clip(3 * depth_fraction, 0, 2))]
    if np.mean([point.distance_mm for point in positions]) < _RETROAREOLAR_RADIUS_MM:
        return LesionLocation(description="retroareolar", depth=Depth.ANTERIOR)
    craniocaudal = next((point for point in positions if point.is_craniocaudal), None)
    lateral = next((point for point in positions if not point.is_craniocaudal), None)
    if craniocaudal is None or lateral is None:
        return LesionLocation(description=_describe_half(positions[0]), depth=depth)

    outer_mm, upper_mm = craniocaudal.across_mm, _triangulate_height(craniocaudal, lateral)
    if np.hypot(outer_mm, upper_mm) < _CENTRAL_RADIUS_MM:
        return LesionLocation(description="central", depth=depth)
    left_hour = round(np.arctan2(outer_mm, upper_mm) * 6 / np.pi) % 12
    clock_hour = (left_hour if lateral.side is Side.LEFT else -left_hour) % 12 or 12
    quadrant = _QUADRANTS[left_hour // 3] if left_hour % 3 else None
    clock_position = f"{clock_hour} o'clock"
    return LesionLocation(
        description=f"{quadrant} quadrant, {clock_position}" if quadrant else clock_position,
        depth=depth,
        quadrant=quadrant,
        clock_hour=clock_hour,
    )


def _measure_nipple_line(nipple: Floats, outward: Floats, edge: Floats | None) -> float:
    """Return the distance in pixels from `nipple` to the pectoral `edge` or to column 0."""
    length = max(nipple[1], 1) / outward[1]
    if edge is None:
        return float(length)
    to_muscle = (nipple @ (1 / edge) - 1) / (outward @ (1 / edge))
    return float(np.clip(to_muscle, length / 2, length))


def _describe_half(position: Position) -> str:
    if abs(position.across_mm) < _CENTRAL_RADIUS_MM:
        return "on the nipple line"
    negative, positive = ("inner", "outer") if position.is_craniocaudal else ("lower", "upper")
    return f"{positive if position.across_mm > 0 else negative} half"


def _triangulate_height(craniocaudal: Position, lateral: Position) -> float:
    """Return the height above the nipple in mm.

    The upward axis of an MLO view is tilted towards the axilla by an angle that varies by patient.
    The correction therefore never moves a lesion that is clearly on one side of the nipple line
    to the other side.
    """
    if lateral.view is not View.MLO:
        return lateral.across_mm
    height_mm = (lateral.across_mm - craniocaudal.across_mm * np.sin(_OBLIQUITY)) / np.cos(
        _OBLIQUITY
    )
    is_reversed = height_mm * lateral.across_mm < 0
    return 0.0 if is_reversed and abs(lateral.across_mm) > _MAX_OVERRULED_OFFSET_MM else height_mm
