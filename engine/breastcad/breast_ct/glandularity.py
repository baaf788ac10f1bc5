"""The glandular fraction of a breast on CT, and its BI-RADS density category."""

from bisect import bisect

import numpy as np

from breastcad.breast_ct.normalization import NormalizedBreast
from breastcad.core.categories import Density
from breastcad.core.geometry import Mask
from breastcad.core.volumetric import erode_mask

DENSITY_CUT_POINTS = (0.07, 0.15, 0.30)
"""The glandular fractions at which categories b, c and d begin."""

_MIN_GLAND_LEVEL = 0.5
_SKIN_VOXELS = 3  # Beyond the voxel that `NormalizedBreast.interior` already lacks.
_MAX_MUSCLE_VOXELS = 15
_MIN_CHEST_WALL_COVERAGE = 0.05


def measure_glandular_fraction(breast: NormalizedBreast) -> float:
    """Return the volume of gland over that of the breast, without skin, muscle and silicone."""
    is_dense = breast.tissue > _MIN_GLAND_LEVEL
    is_skin = is_dense & ~erode_mask(breast.interior, _SKIN_VOXELS)
    included = breast.interior & ~is_skin & ~_find_muscle(is_dense, breast.interior)
    return float(np.count_nonzero(is_dense & included) / (np.count_nonzero(included) or 1))


def classify_density(glandular_fraction: float) -> Density:
    """Return the category of `glandular_fraction`, from 0 to 1."""
    return list(Density)[bisect(DENSITY_CUT_POINTS, glandular_fraction)]


def _find_muscle(is_dense: Mask, interior: Mask) -> Mask:
    """Return the dense tissue that continues from the face of the grid that cuts the chest wall."""
    faces = [(axis, step) for axis in range(3) for step in (1, -1)]

    def get_slab(mask: Mask, face: tuple[int, int]) -> Mask:
        return np.moveaxis(mask, face[0], 0)[:: face[1]][2 : 2 + _MAX_MUSCLE_VOXELS]

    chest_face = max(faces, key=lambda face: get_slab(interior, face)[:1].sum())
    muscle = np.zeros_like(interior)
    if get_slab(interior, chest_face)[:1].mean() > _MIN_CHEST_WALL_COVERAGE:
        get_slab(muscle, chest_face)[:] = np.logical_and.accumulate(get_slab(is_dense, chest_face))
    return muscle
