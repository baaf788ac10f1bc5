"""Three-dimensional masses, shared by both modalities.

Only shape separates the classes: size and attenuation are independent of the kind.
"""

from dataclasses import dataclass
from enum import Enum
from typing import Self

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from breastcad.core.cases import Outcome
from breastcad.core.categories import MassMargin
from breastcad.core.geometry import Floats, Mask
from breastcad.core.volumetric import resize_volume
from breastcad.datasets.simulation.random_fields import (
    apply_ramp,
    generate_power_law_noise,
    generate_random_path,
    normalize_vectors,
    rasterize_tube,
)

_SHAPE_GRID = 48

Range = tuple[float, float]


@dataclass(frozen=True)
class Spicules:
    """Ranges of spicule count, length and radius at the surface, for a mass of 10 mm."""

    count: Range
    length_mm: Range
    root_mm: Range


@dataclass(frozen=True)
class Morphology:
    """Parameter ranges of one kind of mass. `roughness` is surface deviation over radius."""

    outcome: Outcome
    lobes: tuple[int, int]
    roughness: Range
    margin_mm: Range
    spicules: Spicules = Spicules((0, 0), (1, 1), (1, 1))


class MassKind(Enum):
    """The kinds of simulated mass."""

    CYST = Morphology(Outcome.BENIGN, (0, 0), (0, 0.015), (0.1, 0.5))
    OVAL = Morphology(Outcome.BENIGN, (0, 1), (0, 0.03), (0.2, 1.3))
    LOBULATED = Morphology(Outcome.BENIGN, (2, 6), (0, 0.035), (0.1, 1))
    IRREGULAR = Morphology(
        Outcome.MALIGNANT, (2, 8), (0.07, 0.18), (0.2, 1.5), Spicules((0, 6), (2, 6), (0.3, 0.7))
    )
    SPICULATED = Morphology(
        Outcome.MALIGNANT, (0, 5), (0, 0.12), (0.1, 1), Spicules((25, 90), (3, 9), (0.35, 0.8))
    )
    SPARSELY_SPICULATED = Morphology(
        Outcome.MALIGNANT, (0, 2), (0, 0.05), (0.1, 1), Spicules((8, 24), (2.5, 9), (0.3, 0.9))
    )
    FINELY_SPICULATED = Morphology(
        Outcome.MALIGNANT, (0, 3), (0, 0.06), (0.1, 0.6), Spicules((60, 260), (1.5, 4), (0.13, 0.3))
    )
    STELLATE = Morphology(
        Outcome.MALIGNANT, (0, 2), (0, 0.05), (0.1, 1), Spicules((12, 60), (2, 7), (0.7, 1.4))
    )

    @classmethod
    def sample(cls, rng: Generator) -> Self:
        """Draw benign or malignant with equal probability, then a kind with that outcome."""
        outcome = Outcome.BENIGN if rng.random() < 0.5 else Outcome.MALIGNANT
        kinds = [kind for kind in cls if kind.value.outcome is outcome]
        return kinds[rng.integers(len(kinds))]

    @property
    def outcome(self) -> Outcome:
        """The diagnosis of this kind."""
        return self.value.outcome

    @property
    def margin(self) -> MassMargin:
        """The BI-RADS margin of this kind."""
        if self.outcome is Outcome.BENIGN:
            return MassMargin.CIRCUMSCRIBED
        return MassMargin.INDISTINCT if self is MassKind.IRREGULAR else MassMargin.SPICULATED

    def render(self, rng: Generator, diameter_mm: float, spacing_mm: Floats) -> "RenderedMass":
        """Call `render_mass` for this kind."""
        return render_mass(rng, self, diameter_mm, spacing_mm)


@dataclass(frozen=True, eq=False)
class RenderedMass:
    """The fraction of each voxel that a mass fills, and its `body` mask without spicules."""

    filling: Floats
    body: Mask


def render_mass(
    rng: Generator, kind: MassKind, diameter_mm: float, spacing_mm: Floats
) -> RenderedMass:
    """Render a mass of `diameter_mm`, centered in a tight box of voxels of `spacing_mm`."""
    morphology, radius = kind.value, diameter_mm / 2
    # Spicule count and spicule size each scale with a random power of the radius.
    count_scale, size_scale = (radius / 5) ** rng.uniform(0.2, [1, 0.8])
    spicule_count = round(rng.uniform(*morphology.spicules.count) * max(1, count_scale))
    length_mm = rng.uniform(*morphology.spicules.length_mm) * size_scale
    root_mm = rng.uniform(*morphology.spicules.root_mm) * size_scale**0.7
    half_mm = 1.35 * radius + max(1.5, length_mm - 0.2 * radius if spicule_count else 0)
    shape = tuple(np.ceil(2 * half_mm / spacing_mm).astype(int).tolist())

    depth_mm = radius * resize_volume(
        _compute_surface_depth(rng, morphology, half_mm / radius), shape
    )
    filling = apply_ramp(
        depth_mm, max(rng.uniform(*morphology.margin_mm), float(spacing_mm.mean()))
    )
    center_mm = (np.array(shape) - 1) / 2 * spacing_mm
    outwards_mm = np.linspace(0, 1.3 * radius, 60)[:, None]
    bend, taper, level = rng.uniform([0, 0.1, 0.75], [0.07, 0.7, 1])
    for heading in normalize_vectors(rng.normal(size=(spicule_count, 3))):
        ray_mm = center_mm + outwards_mm * heading
        inside = depth_mm[tuple(np.rint(ray_mm / spacing_mm).astype(int).T)] > root_mm / 2
        path = generate_random_path(
            rng,
            ray_mm[inside.argmin()] - root_mm * heading,
            heading,
            length_mm=root_mm + length_mm * rng.uniform(0.5, 1.1),
            step_mm=max(float(spacing_mm.min()), root_mm / 2),
            bend=bend,
        )
        radii = np.linspace(root_mm * rng.uniform(0.8, 1.3), taper * min(root_mm, 0.6), len(path))
        voxels, fill_fraction = rasterize_tube(path, radii, spacing_mm, shape)
        np.maximum.at(filling, voxels, fill_fraction * np.float32(level))
    return RenderedMass(filling, depth_mm > 0)


def _compute_surface_depth(rng: Generator, morphology: Morphology, half_width: float) -> Floats:
    """Approximate the signed distance inside the surface on a cubic grid, in units of radii."""
    step = 2 * half_width / _SHAPE_GRID
    grid = (np.moveaxis(np.indices((_SHAPE_GRID,) * 3), 0, -1) + 0.5) * step - half_width
    stretch = 1 / np.array([1, rng.uniform(0.62, 1), rng.uniform(0.55, 1)])
    points = (grid @ Rotation.random(random_state=rng).as_matrix() * stretch).astype(np.float32)

    lobes = rng.integers(*morphology.lobes, endpoint=True)
    depth = (0.8 if lobes else 1) - np.linalg.norm(points, axis=-1)
    for heading in normalize_vectors(rng.normal(size=(lobes, 3))).astype(np.float32):
        size = rng.uniform(0.4, 0.7)
        lobe = size - np.linalg.norm(points - heading * (1.1 - size), axis=-1)
        depth = np.logaddexp(20 * depth, 20 * lobe) / 20
    bumps = generate_power_law_noise(rng, depth.shape, step, beta=4, scales_mm=(0.25, 1))
    return depth + rng.uniform(*morphology.roughness) * np.clip(bumps, -2, 2)
