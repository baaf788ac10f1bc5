"""Scans whose geometry is known in closed form, and a fake network that thresholds them."""

import numpy as np

from breastcad.core.images import Volume
from breastcad.core.volumetric import VoxelGrid

BREAST_CENTER_MM = np.array([60.0, -110.0, 25.0])
FAT_HU, MASS_HU = -150, 50


def make_ellipsoid_scan(linear, *, offset_mm=(5, -3, 2), radii_mm=(7, 5, 6), breast_mm=26):
    """Return a sphere of fat containing an ellipsoid, and its mask; `linear` has the steps."""
    steps = np.linalg.norm(linear, axis=0)
    shape = tuple(int(n) for n in (2 * breast_mm + 8) / steps)
    grid = VoxelGrid.from_center(BREAST_CENTER_MM, linear, shape)
    points = grid.to_patient(np.moveaxis(np.indices(shape), 0, -1)) - BREAST_CENTER_MM
    mass = np.linalg.norm((points - offset_mm) / radii_mm, axis=-1) < 1
    hu = np.select([mass, np.linalg.norm(points, axis=-1) < breast_mm], [MASS_HU, FAT_HU], -1000)
    return Volume("ellipsoid", None, hu.astype(np.int16), grid.to_patient), mass


class ThresholdSegmenter:
    def predict_logits(self, tissue):
        return 10 * (tissue - 0.5)
