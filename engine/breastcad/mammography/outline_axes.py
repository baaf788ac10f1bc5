"""The two dimensions of an outline that a report gives."""

import numpy as np

from breastcad.core.geometry import Floats

_CHORD_COUNT = 64


def find_short_axis(outline: Floats, long_axis: Floats) -> Floats:
    """Return the end points of the longest chord of `outline` perpendicular to `long_axis`."""
    start, direction = long_axis[0], long_axis[1] - long_axis[0]
    normal = np.array([-direction[1], direction[0]])
    along, across = np.array([direction, normal]) @ (outline - start).T / (direction @ direction)
    next_along, next_across = np.roll(along, -1), np.roll(across, -1)

    fractions = (np.arange(_CHORD_COUNT)[:, None] + 0.5) / _CHORD_COUNT
    is_crossed = (along <= fractions) != (next_along <= fractions)
    slopes = (next_across - across) / np.where(next_along == along, 1, next_along - along)
    crossings = across + (fractions - along) * slopes
    low = crossings.min(axis=1, where=is_crossed, initial=np.inf)
    high = crossings.max(axis=1, where=is_crossed, initial=-np.inf)
    best = np.argmax(high - low)
    return start + fractions[best] * direction + np.outer([low[best], high[best]], normal)


def measure_axis_mm(axis: Floats | None, spacing_mm: float) -> float | None:
    """Return the distance between the two end points of `axis`, on pixels of `spacing_mm`."""
    return None if axis is None else float(np.linalg.norm(axis[1] - axis[0])) * spacing_mm
