"""A radiologist's mark: a position that is characterized regardless of the detector's output."""

from dataclasses import dataclass

from breastcad.core.geometry import Floats, Region


@dataclass(frozen=True, eq=False, kw_only=True)
class Mark:
    """A point, line or outline, in the array indices of the canonical image `image_id`.

    Attributes:
        diameter_mm: A line's length or an outline's long axis; None for a point.
        region: The interior of an outline or segment. In a volume it may span a single slice.
    """

    image_id: str
    center: Floats
    diameter_mm: float | None = None
    region: Region | None = None
