"""Insertion of masses and vessels into a breast in ideal Hounsfield units.

A level is an attenuation on the scale where fat is 0 and gland is 1.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from breastcad.core.cases import Outcome
from breastcad.core.geometry import Floats, Mask, Region
from breastcad.core.volumetric import resize_volume
from breastcad.datasets.simulation.mass_models import MassModel
from breastcad.datasets.simulation.mass_shapes import RenderedMass
from breastcad.datasets.simulation.random_fields import (
    apply_ramp,
    generate_random_path,
    normalize_vectors,
    rasterize_tube,
)

AIR_HU, FAT_HU, GLAND_HU = -1000, -150, 50
CONTRAST_HU = GLAND_HU - FAT_HU

_MASS_ENHANCEMENT_HU = {Outcome.BENIGN: (0, 55), Outcome.MALIGNANT: (30, 140)}
_MIN_RIM_DIAMETER_MM = 10
_CORE_GRID_VOXELS = 32


@dataclass(frozen=True)
class MassPlan:
    """A mass to insert. An `embedded` mass lies inside gland; others touch gland or lie in fat.

    Attributes:
        is_satellite: Whether it lies beside the first mass, as in multifocal disease.
        enhancement: The level that contrast agent adds.
        heterogeneity: The standard deviation of the enhancement, relative to its mean.
        core_fraction: The fraction of the radius that is necrotic, so that only a rim enhances.
    """

    kind: MassModel
    diameter_mm: float
    level: float = 1.2
    embedded: bool = False
    is_satellite: bool = False
    enhancement: float = 0
    heterogeneity: float = 0
    core_fraction: float = 0


@dataclass(frozen=True, kw_only=True)
class Contrast:
    """The levels that contrast agent adds to normal tissue."""

    gland: float = 0
    skin: float = 0
    vessel: float = 0


NO_CONTRAST = Contrast()


def sample_contrast(
    rng: Generator, plans: list[MassPlan], unit_hu: float
) -> tuple[Contrast, list[MassPlan]]:
    """Draw the enhancement of normal tissue and of `plans`. One level is `unit_hu`."""

    def enhance_mass(plan: MassPlan) -> MassPlan:
        outcome = plan.kind.outcome
        may_have_rim = outcome is Outcome.MALIGNANT and plan.diameter_mm >= _MIN_RIM_DIAMETER_MM
        return replace(
            plan,
            enhancement=contrast.gland + rng.uniform(*_MASS_ENHANCEMENT_HU[outcome]) / unit_hu,
            heterogeneity=rng.uniform(0, 0.35 if outcome is Outcome.MALIGNANT else 0.1),
            core_fraction=rng.uniform(0.4, 0.8) if may_have_rim and rng.random() < 0.3 else 0,
        )

    gland, skin, vessel = (rng.uniform([0, 0, 40], [25, 30, 250]) / unit_hu).tolist()
    contrast = Contrast(gland=gland, skin=skin, vessel=vessel)
    return contrast, [enhance_mass(plan) for plan in plans]


def sample_implant_level(rng: Generator, fat_hu: float, gland_hu: float) -> float:
    """Draw an implant's level: saline, or silicone at a body scanner's or a breast CT's energy."""
    saline_hu, high_energy_hu, low_energy_hu = rng.uniform([-10, 80, 500], [10, 200, 900])
    implant_hu = rng.choice(
        [gland_hu - 30 + saline_hu, gland_hu + high_energy_hu, low_energy_hu], p=[0.25, 0.15, 0.6]
    )
    return float((implant_hu - fat_hu) / (gland_hu - fat_hu))


def insert_mass(
    rng: Generator, hu: NDArray[np.int16], mass: RenderedMass, plan: MassPlan, center: Floats
) -> Region:
    """Draw `mass` into `hu`, and return its region. `center` is in voxels from the corner."""
    texture = resize_volume(rng.standard_normal((12, 12, 12), dtype=np.float32), mass.body.shape)
    level = plan.level + 0.15 * rng.random() ** 3 * texture
    if plan.enhancement:
        enhancement = plan.enhancement * (1 + 1.8 * plan.heterogeneity * texture).clip(0.2)
        core = _compute_core(mass.body, plan.core_fraction) if plan.core_fraction else 0
        level += enhancement - core * (enhancement + plan.level - 0.95)
    corner = np.rint(center - np.divide(mass.body.shape, 2)).astype(int)
    low, high = np.maximum(corner, 0), np.minimum(corner + mass.body.shape, hu.shape)
    overlap = tuple(map(slice, low - corner, high - corner))
    target = hu[tuple(map(slice, low, high))]
    is_tissue = target >= FAT_HU
    change = (FAT_HU + CONTRAST_HU * level[overlap] - target) * mass.filling[overlap] * is_tissue
    target += change.astype(np.int16)
    return Region.from_mask(mass.body[overlap] & is_tissue, tuple(low.tolist()))


def insert_vessels(
    rng: Generator,
    hu: NDArray[np.int16],
    starts_mm: Floats,
    nipple_mm: Floats,
    spacing_mm: Floats,
    level: float,
) -> None:
    """Draw vessels at `level` into `hu`, from a sample of `starts_mm` towards the nipple."""
    for start in rng.choice(starts_mm, rng.integers(5, 14)):
        heading = normalize_vectors(nipple_mm - start) + rng.normal(0, 0.4, 3)
        path = generate_random_path(
            rng, start, heading, length_mm=70, step_mm=1.5 * float(spacing_mm.min()), bend=0.12
        )
        radii = rng.uniform(0.4, 1.2) * np.linspace(1, 0.5, len(path))
        voxels, fraction = rasterize_tube(path, radii, spacing_mm, hu.shape)
        values = np.where(hu[voxels] >= FAT_HU, FAT_HU + CONTRAST_HU * level * fraction, AIR_HU)
        np.maximum.at(hu, voxels, values.astype(np.int16))


def _compute_core(body: Mask, core_fraction: float) -> Floats:
    """Return a map from 0 to 1 of the deepest part of `body`, `core_fraction` of its radius."""
    depth = ndimage.distance_transform_edt(resize_volume(body, (_CORE_GRID_VOXELS,) * 3) > 0.5)
    core = apply_ramp(depth / max(depth.max(), 1) - (1 - core_fraction), 0.25)
    return resize_volume(core, body.shape)
