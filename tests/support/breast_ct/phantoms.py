"""Breasts drawn from closed formulas, which share no code with the simulator that trains models."""

import numpy as np
from scipy import ndimage

from breastcad.core.geometry import Affine, Region
from breastcad.core.images import Volume

MASS_MM = np.array([32.0, 6, -4])  # From the chest wall, and from the breast's axis.

_RADII_MM = np.array([72, 48, 48])
_FAT_HU, _GLAND_HU = -120, 35


def make_phantom(*, diameter_mm=None, spicule_count=0, implant_hu=None, spacing_mm=0.6, seed=0):
    """Return a scan, and the region of its mass without spicules, or None.

    The breast has skin, a nipple and islands of gland. It hangs from a chest wall, through a table,
    into a plastic cup.
    """
    rng = np.random.default_rng(seed)
    axes = [np.arange(*span, spacing_mm, np.float32) for span in ((-12, 82), (-56, 56), (-56, 56))]
    grid = z, y, x = np.meshgrid(*axes, indexing="ij", sparse=True)

    def make_ellipsoid(radii_mm, center_mm=(0, 0, 0)):
        pairs = zip(grid, center_mm, np.broadcast_to(radii_mm, 3), strict=True)
        return (
            sum(((axis - float(center)) / float(radius)) ** 2 for axis, center, radius in pairs) < 1
        )

    shape = tuple(map(len, axes))
    coarse = ndimage.gaussian_filter(rng.normal(size=np.add(shape, 2) // 3), 1.8 / (3 * spacing_mm))
    islands = ndimage.zoom(coarse / coarse.std(), np.divide(shape, coarse.shape), order=1) > 0.7
    off_axis = np.hypot(y, x)
    layers = [
        (make_ellipsoid(5, (73, 0, 0)) | make_ellipsoid(_RADII_MM) | (z < 0), 60),
        (make_ellipsoid(_RADII_MM - 1.6) | (z < -1.6), _FAT_HU),
        (make_ellipsoid(0.75 * _RADII_MM, (8, 0, 0)) & (z > 4) & islands, _GLAND_HU),
        (z < -5, 55),
        ((off_axis > 51) & (((z > 2) & (z < 5)) | ((off_axis < 53) & (z > 2))), 120),
        (make_ellipsoid((15, 30, 30), (12, 0, 0)) & bool(implant_hu), implant_hu or 0),
    ]
    body = diameter_mm and make_ellipsoid(np.multiply(diameter_mm / 2, (0.9, 1, 0.85)), MASS_MM)
    if diameter_mm:
        layers.append(
            (body | _draw_spicules(rng, spicule_count, diameter_mm / 2, grid), _GLAND_HU + 35)
        )
    hu = np.full(shape, -1000, np.float32)
    for mask, level_hu in layers:
        hu[np.broadcast_to(mask, shape)] = level_hu
    hu = ndimage.gaussian_filter(hu, 0.5) + 15 * rng.standard_normal(shape, np.float32)
    to_patient = Affine.of(np.eye(3) * spacing_mm, [axis[0] for axis in axes])
    return Volume(
        "phantom", None, hu.astype(np.int16), to_patient
    ), diameter_mm and Region.from_mask(body)


def _draw_spicules(rng, count, radius_mm, grid):
    """Return the mask of `count` straight cones that start at the mass's center."""
    offsets = [axis.ravel() - center for axis, center in zip(grid, MASS_MM, strict=True)]
    length_mm = 1.25 * radius_mm + 4
    box = np.ix_(*(np.abs(offset) < length_mm for offset in offsets))
    points = np.stack(np.broadcast_arrays(*map(np.take, offsets, box, strict=True)), -1).astype(
        np.float32
    )
    squared, inside = (points**2).sum(axis=-1), np.zeros(points.shape[:3], bool)
    for direction in rng.normal(size=(count, 3)).astype(np.float32):
        along = points @ (direction / np.linalg.norm(direction))
        width = np.minimum(0.2 * (length_mm - along), 1.2)
        inside |= (along > 0) & (width > 0) & (squared - along**2 < width**2)
    spicules = np.zeros([len(offset) for offset in offsets], bool)
    spicules[box] = inside
    return spicules
