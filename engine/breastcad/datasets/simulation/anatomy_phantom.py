"""Rendering of tissue labels as ideal Hounsfield units, with the detail that labels lack."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from breastcad.core.geometry import Floats, Mask
from breastcad.core.volumetric import erode_mask, resize_volume
from breastcad.datasets.breast_anatomy import Tissue
from breastcad.datasets.simulation.mass_insertion import AIR_HU, CONTRAST_HU, FAT_HU, Contrast
from breastcad.datasets.simulation.random_fields import generate_power_law_noise

_MAX_VOXEL_COUNT = 12e6
_VARIATION_SPACING_MM = 2
_TEXTURE_TILE_VOXELS = 64


@dataclass(frozen=True, kw_only=True)
class Rendering:
    """How labels become attenuation. Levels are on the scale where fat is 0 and gland is 1.

    Attributes:
        voxel_mm: The scan's voxel size, or None for that of the labels.
        is_detailed: Whether tissue gets fine texture, and masses get fine margins.
        is_blocky: Otherwise, whether labels are enlarged without interpolation.
        gland_variation: The standard deviation of the gland's level.
        has_thin_skin: Whether the skin, which MRI exaggerates, is thinned to about 2 mm.
    """

    voxel_mm: float | None
    is_detailed: bool
    is_blocky: bool
    has_vessels: bool
    has_thin_skin: bool
    has_whole_chest_wall: bool
    gland_variation: float
    transition_level: float
    skin_level: float
    muscle_level: float

    @classmethod
    def sample(cls, rng: Generator) -> Self:
        """Draw from wide ranges, so that no single way of rendering can be learned."""
        is_detailed, is_native, has_whole_chest_wall = (rng.random(3) < [0.45, 0.4, 0.2]).tolist()
        voxel_mm = rng.uniform(0.4, 0.75)
        return cls(
            voxel_mm=None if is_native and not is_detailed else voxel_mm,
            is_detailed=is_detailed,
            is_blocky=rng.random() < 0.4,
            has_vessels=is_detailed or rng.random() < 0.2,
            has_thin_skin=rng.random() < (0.7 if is_detailed else 0.15),
            has_whole_chest_wall=has_whole_chest_wall,
            gland_variation=max(0, rng.uniform(-0.025, 0.055)),
            transition_level=rng.uniform(0.3, 0.7 if rng.random() < 0.85 else 0.95),
            skin_level=rng.triangular(0.8, 1.1, 1.6),
            muscle_level=rng.uniform(1, 1.3),
        )

    def get_shape(self, label_shape: tuple[int, ...], spacing_mm: Floats) -> tuple[int, ...]:
        """Return the scan's shape for labels of `label_shape` and `spacing_mm`."""
        if self.voxel_mm is None:
            return label_shape
        extent_mm = label_shape * spacing_mm
        voxel_mm = max(self.voxel_mm, float(np.cbrt(extent_mm.prod() / _MAX_VOXEL_COUNT)))
        return tuple(np.maximum(np.rint(extent_mm / voxel_mm), label_shape).astype(int).tolist())


def add_implant(rng: Generator, labels: NDArray[np.uint8], spacing_mm: Floats) -> Mask:
    """Return an implant at the back of the field. In `labels` it becomes muscle, to bar masses."""
    extent_mm = labels.shape * spacing_mm
    radius_mm = min(float(extent_mm[1:].min()) * rng.uniform(0.27, 0.36), 60)
    radii_mm = radius_mm / np.array([rng.uniform(1.3, 2.3), 1, 1])
    center_mm = extent_mm * [1, 0.5, 0.5] - [radii_mm[0] * rng.uniform(-0.5, 1), 0, 0]
    grid: tuple[Floats, ...] = np.indices(labels.shape, np.float32, sparse=True)
    squared_radii = sum(
        ((indices * step - center) / radius) ** 2
        for indices, step, center, radius in zip(grid, spacing_mm, center_mm, radii_mm, strict=True)
    )
    mask = (squared_radii < 1) & (labels != Tissue.AIR) & (labels != Tissue.SKIN)
    labels[mask] = Tissue.MUSCLE
    return mask


def paint_tissues(
    rng: Generator,
    labels: NDArray[np.uint8],
    spacing_mm: Floats,
    rendering: Rendering,
    contrast: Contrast,
) -> NDArray[np.int16]:
    """Return ideal Hounsfield units on the grid of `labels`. Tumors are painted as gland."""
    gland_fractions = np.zeros(len(Tissue), np.float32)
    gland_fractions[[Tissue.GLAND, Tissue.BENIGN_TUMOR, Tissue.MALIGNANT_TUMOR]] = 1
    gland_fractions[Tissue.TRANSITION] = rendering.transition_level
    other_levels = np.zeros(len(Tissue), np.float32)
    other_levels[Tissue.AIR] = (AIR_HU - FAT_HU) / CONTRAST_HU
    other_levels[Tissue.SKIN] = rendering.skin_level + contrast.skin
    other_levels[Tissue.MUSCLE] = rendering.muscle_level + contrast.gland
    if rendering.has_thin_skin:
        is_deep_skin = erode_mask(labels != Tissue.AIR, 2, border=True) & (labels == Tissue.SKIN)
        labels = np.where(is_deep_skin, np.uint8(Tissue.FAT), labels)

    coarse_shape = np.ceil(labels.shape * spacing_mm / _VARIATION_SPACING_MM).astype(int)
    variation = generate_power_law_noise(
        rng,
        tuple(coarse_shape.tolist()),
        _VARIATION_SPACING_MM,
        beta=rng.uniform(0, 3.5),
        scales_mm=(rng.uniform(4, 30), 40),
    ).clip(-2, 2)
    gland_levels = 1 + contrast.gland + (rendering.gland_variation + contrast.gland / 4) * variation
    levels = gland_fractions[labels] * resize_volume(gland_levels, labels.shape)
    return np.rint(FAT_HU + CONTRAST_HU * (levels + other_levels[labels])).astype(np.int16)


def add_fine_texture(
    rng: Generator, hu: Floats, spacing_mm: Floats, contrast: Contrast
) -> NDArray[np.int16]:
    """Sharpen and fray the borders between fat and gland in `hu`, and add grain to the gland."""
    tile = generate_power_law_noise(
        rng,
        (_TEXTURE_TILE_VOXELS,) * 3,
        spacing_mm / [rng.uniform(1, 3), 1, 1],  # Strands run towards the nipple.
        beta=rng.uniform(1.5, 3),
        scales_mm=(1.2, 4),
    )
    fraying, sharpening, grain = rng.uniform([0.2, 0, 0], [0.9, 2, 0.06]).tolist()
    repeats = -(-np.array(hu.shape[1:]) // _TEXTURE_TILE_VOXELS)
    unit_hu = CONTRAST_HU * (1 + contrast.gland)
    textured = np.empty(hu.shape, np.int16)
    for index, plane in enumerate(hu):
        noise = np.tile(tile[index % len(tile)], repeats)[: plane.shape[0], : plane.shape[1]]
        fraction = ((plane - FAT_HU) / unit_hu).clip(0, 1)
        shift = fraction * (1 - fraction) * (fraying * noise + sharpening * (2 * fraction - 1))
        change = (fraction + shift).clip(0, 1) * (1 + grain * noise[::-1]) - fraction
        textured[index] = np.rint(plane + unit_hu * change)
    return textured
