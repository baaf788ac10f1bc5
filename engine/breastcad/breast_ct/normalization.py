"""Segmentation of the breast, and normalization of Hounsfield units to the tissue scale.

On the tissue scale, fat is 0 and this scan's gland is 1, whatever the scanner.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from breastcad.breast_ct.anatomy_check import (
    MIN_DENSE_HU,
    check_breast_anatomy,
    get_sampling_stride,
)
from breastcad.core.errors import UnusableImageError
from breastcad.core.geometry import Floats, Mask, Region
from breastcad.core.images import Volume
from breastcad.core.volumetric import VoxelBlock, VoxelGrid, dilate_mask, erode_mask, resize_volume

SEARCH_SPACING_MM = 1.0
TISSUE_RANGE = (-1.0, 3.0)  # Air and silicone are clipped to these.

AIR_HU = -1000
_MIN_BODY_HU = -600
_FAT_RANGE_HU = (-400, -25)
_CONTRAST_RANGE_HU = (100, 320)
_FAT_TOLERANCE_HU = 35  # Values within this distance of the local fat level are fat.
_MAX_VOXEL_MM = 2.0
_FIELD_RANGE_MM = (20, 450)
_GLAND_BLOCK_VOXELS = 12
_MIN_BLOCK_CORE_VOXELS = 6
_MIN_GLAND_BLOCK_COUNT = 8
_GLAND_PERCENTILE = 60


@dataclass(frozen=True, eq=False)
class NormalizedBreast:
    """A scan's breast on the search grid, which follows the patient's axes.

    Attributes:
        scan: The stored voxels, in Hounsfield units.
        grid: The search grid, on which the other arrays lie.
        hu: The values in Hounsfield units.
        tissue: The values on the tissue scale.
        interior: The breast mask without the skin and silicone.
        silicone: The mask of silicone implants, with a margin.
        fat_hu: The local fat level, which corrects cupping.
        contrast_hu: The difference between gland and fat that is 1 on the tissue scale.
        pure_contrast_hu: That difference, measured on gland that is free of partial volume.
    """

    scan: VoxelBlock
    grid: VoxelGrid
    hu: Floats
    tissue: Floats
    interior: Mask
    silicone: Mask
    fat_hu: Floats
    contrast_hu: float
    pure_contrast_hu: float

    def sample_tissue(self, points_mm: Floats, spacing_mm: float) -> VoxelBlock:
        """Return the crop that bounds `points_mm`, at `spacing_mm`, on the tissue scale."""
        block = self.scan.crop_and_downsample(points_mm, spacing_mm)
        center = self.grid.to_patient.inverse(points_mm.mean(axis=0))
        fat_hu = ndimage.map_coordinates(self.fat_hu, center[:, None], order=1, mode="nearest")[0]
        tissue = np.clip((block.values - fat_hu) / self.contrast_hu, *TISSUE_RANGE)
        return VoxelBlock(tissue, block.to_patient, TISSUE_RANGE[0])

    def rasterize_region(
        self, region: Region, margin_voxels: int = 0
    ) -> tuple[tuple[slice, ...], Mask]:
        """Return the box of the search grid around `region`, in stored voxels, and its mask."""
        block = VoxelBlock.from_region(region, self.scan.to_patient)
        corners_mm, margin_mm = block.grid.corners_mm, margin_voxels * SEARCH_SPACING_MM
        bounds_mm = [corners_mm.min(axis=0) - margin_mm, corners_mm.max(axis=0) + margin_mm]
        box = self.grid.find_bounding_box(np.array(bounds_mm))
        return box, block.resample(self.grid.crop(box)) >= 0.5

    def is_silicone(self, point_mm: Floats) -> bool:
        """Return whether `point_mm`, in patient coordinates, is in or on a silicone implant."""
        return Region((0, 0, 0), self.silicone).contains(self.grid.to_patient.inverse(point_mm))


def check_geometry(shape: tuple[int, ...], spacing_mm: ArrayLike) -> None:
    """Raise `UnusableImageError` if no breast CT scanner produces this `shape` and `spacing_mm`."""
    spacing_mm = np.asarray(spacing_mm, dtype=float)
    if spacing_mm.max() > _MAX_VOXEL_MM:
        raise UnusableImageError(
            f"the voxels are up to {spacing_mm.max():.2g} mm long, and breast CT needs "
            f"{_MAX_VOXEL_MM:g} mm or finer"
        )
    field_mm = np.multiply(shape, spacing_mm)
    if field_mm.min() < _FIELD_RANGE_MM[0] or field_mm.max() > _FIELD_RANGE_MM[1]:
        raise UnusableImageError(
            f"the scan covers {' × '.join(f'{mm:.0f}' for mm in field_mm)} mm, and each side of "
            f"a breast CT must be {_FIELD_RANGE_MM[0]} to {_FIELD_RANGE_MM[1]} mm"
        )


def find_breast(volume: Volume) -> NormalizedBreast:
    """Segment and normalize the breast in `volume`.

    Raises:
        UnusableImageError: With the reason, if the scan is not of a breast.
    """
    check_geometry(volume.hu.shape, volume.to_patient.steps)
    stride = get_sampling_stride(len(volume.hu))
    check_breast_anatomy(volume.hu[::stride], volume.to_patient.steps * [stride, 1, 1])
    scan = VoxelBlock(volume.hu, volume.to_patient, AIR_HU)
    corners_mm = scan.grid.corners_mm
    half_shape = np.ceil((np.ptp(corners_mm, axis=0) / SEARCH_SPACING_MM / 2).round(3)).astype(int)
    grid = VoxelGrid.from_center(
        corners_mm.mean(axis=0), np.eye(3) * SEARCH_SPACING_MM, tuple((2 * half_shape).tolist())
    )
    hu = scan.resample(grid)
    body = _segment_body(hu[::2, ::2, ::2])
    coarse_box = Region.from_mask(dilate_mask(body, 2)).box
    box = tuple(slice(2 * span.start, 2 * span.stop) for span in coarse_box)
    hu, body = hu[box], body[coarse_box]
    coarse_hu = hu[::2, ::2, ::2]
    coarse_silicone = _segment_silicone(coarse_hu)
    fat_hu, contrast_hu = _estimate_tissue_levels(coarse_hu, erode_mask(body, 1), coarse_silicone)
    fat_hu = resize_volume(fat_hu, hu.shape)
    silicone = coarse_silicone.repeat(2, 0).repeat(2, 1).repeat(2, 2)
    interior = erode_mask(hu > _MIN_BODY_HU, 1) & (resize_volume(body, hu.shape) > 0) & ~silicone
    tissue = np.clip((hu - fat_hu) / contrast_hu, *TISSUE_RANGE)
    pure_contrast_hu = _measure_pure_contrast(hu - fat_hu, interior, None) or contrast_hu
    return NormalizedBreast(
        scan, grid.crop(box), hu, tissue, interior, silicone, fat_hu, contrast_hu, pure_contrast_hu
    )


def calibrate_gland_level(
    breast: NormalizedBreast, excluded: Mask | None = None
) -> NormalizedBreast:
    """Return `breast` with its tissue scale set on pure gland.

    A tumor may exceed gland by only a tenth of the scale, which is the error of `contrast_hu`.

    Args:
        excluded: Voxels of the search grid that are known not to be gland.
    """
    excess_hu, contrast_hu = breast.hu - breast.fat_hu, breast.pure_contrast_hu
    if excluded is not None:
        contrast_hu = _measure_pure_contrast(excess_hu, breast.interior, excluded) or contrast_hu
    tissue = np.clip(excess_hu / contrast_hu, *TISSUE_RANGE)
    return replace(breast, tissue=tissue, contrast_hu=contrast_hu, pure_contrast_hu=contrast_hu)


def _measure_pure_contrast(
    excess_hu: Floats, interior: Mask, excluded: Mask | None
) -> float | None:
    """Return the `excess_hu` over fat of voxels that gland surrounds, or None if there are few.

    Each block of the breast has one vote, so a compact tumor has little influence.
    """
    dense = interior & (excess_hu > 2 * _FAT_TOLERANCE_HU)
    deep = erode_mask(interior, 5)  # Below the skin, and in front of the muscle.
    if excluded is not None:
        deep &= ~dilate_mask(excluded, 1)
    bulky = dilate_mask(erode_mask(dense, 8), 14)  # Implants and large masses.
    for region in (deep & ~bulky, deep):
        levels_hu = _average_blocks(excess_hu, erode_mask(dense, 1) & region)
        if len(levels_hu) >= _MIN_GLAND_BLOCK_COUNT:
            core = erode_mask(excess_hu > 0.55 * np.median(levels_hu), 1) & region
            levels_hu = max(_average_blocks(excess_hu, core), levels_hu[:1], key=len)
            return float(np.percentile(levels_hu, _GLAND_PERCENTILE))
    return None


def _average_blocks(values: Floats, mask: Mask) -> Floats:
    """Return the mean of `values` within `mask` for each block that has enough of its voxels."""
    indices = np.unravel_index(np.flatnonzero(mask), mask.shape)
    block_shape = tuple(length // _GLAND_BLOCK_VOXELS + 1 for length in mask.shape)
    blocks = np.ravel_multi_index([axis // _GLAND_BLOCK_VOXELS for axis in indices], block_shape)
    counts, sums = np.bincount(blocks), np.bincount(blocks, values[indices])
    return (sums / counts.clip(1))[counts >= _MIN_BLOCK_CORE_VOXELS]


def _segment_body(hu: Floats) -> Mask:
    """Return the large solid components of `hu`, on a 2 mm grid. Erosion removes a thin table."""
    labels, _ = ndimage.label(erode_mask(hu > _MIN_BODY_HU, 1))
    sizes = np.bincount(labels.ravel())
    sizes[0] = 0
    return dilate_mask((sizes > sizes.max() / 5)[labels], 1)


def _segment_silicone(hu: Floats) -> Mask:
    """Return the very dense bodies over 1 cm thick, or half that at the edge, on a 2 mm grid."""
    dense = hu > MIN_DENSE_HU
    return dilate_mask(dense & dilate_mask(erode_mask(dense, 2, border=True), 8), 1)


def _estimate_tissue_levels(hu: Floats, body: Mask, silicone: Mask) -> tuple[Floats, float]:
    """Return the fat level at each voxel of `hu`, on a 2 mm grid, and gland minus fat, in HU."""
    interior = body & ~silicone
    subcutaneous_hu = hu[interior & ~erode_mask(body, 2)]
    base_hu = float(np.percentile(subcutaneous_hu, 20)) if subcutaneous_hu.size else np.nan
    if not _FAT_RANGE_HU[0] < base_hu < _FAT_RANGE_HU[1]:  # The skin is thickened.
        fat_values_hu = hu[interior & (hu > _FAT_RANGE_HU[0]) & (hu < _FAT_RANGE_HU[1])]
        base_hu = float(np.median(fat_values_hu if fat_values_hu.size else _FAT_RANGE_HU))

    def smooth_volume(values: Floats) -> Floats:
        return ndimage.uniform_filter(ndimage.uniform_filter(values, 13), 13)

    fat_hu = np.full_like(hu, base_hu)
    for _ in range(3):
        fat = interior & (hu < fat_hu + _FAT_TOLERANCE_HU) & (hu > fat_hu - 3 * _FAT_TOLERANCE_HU)
        weights = fat.astype(np.float32)
        fat_hu = base_hu + smooth_volume(weights * (hu - base_hu)) / (smooth_volume(weights) + 1e-3)

    excess_hu = hu - fat_hu
    dense = interior & (excess_hu > 2 * _FAT_TOLERANCE_HU)
    # The bulkiest dense components are implants and large masses, which would bias the estimate.
    gland = dense & ~dilate_mask(erode_mask(dense, 4), 8)
    sample = excess_hu[gland if gland.sum() > 100 else dense]
    contrast_hu = np.percentile(sample, 80) if sample.size > 20 else np.mean(_CONTRAST_RANGE_HU)
    return fat_hu, float(np.clip(contrast_hu, *_CONTRAST_RANGE_HU))
