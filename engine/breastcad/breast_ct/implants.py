"""Rejection, by shape, of an implant that the networks have segmented as a mass."""

from breastcad.breast_ct.mass_segmentation import MassSegment

_MIN_LONG_AXIS_MM = 55
_MAX_SHORT_AXIS_RATIO = 0.65
_MIN_MIDDLE_AXIS_RATIO = 0.88
_MIN_ELLIPSOID_FILL = 0.96


def is_implant(segment: MassSegment) -> bool:
    """Return whether `segment` is wide, flat, round and smooth, which a mass almost never is."""
    short_mm, middle_mm, long_mm = segment.semi_axes_mm
    return bool(
        segment.long_axis_mm >= _MIN_LONG_AXIS_MM
        and short_mm <= _MAX_SHORT_AXIS_RATIO * long_mm
        and middle_mm >= _MIN_MIDDLE_AXIS_RATIO * long_mm
        and segment.ellipsoid_fill >= _MIN_ELLIPSOID_FILL
    )
