"""Masses for breast CT beyond `MassKind`: confluent ones, and those with real shapes or margins."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation

from breastcad.core.cases import Outcome
from breastcad.core.categories import MassMargin
from breastcad.core.geometry import Floats, Mask, Region
from breastcad.core.volumetric import resize_volume
from breastcad.datasets.simulation.mass_shapes import RenderedMass
from breastcad.datasets.simulation.random_fields import (
    apply_ramp,
    generate_power_law_noise,
    normalize_vectors,
)

_GRID_VOXELS = 40
_GRID_HALF_WIDTH = 1.3  # In radii.
_OUTLINE_ANGLE_COUNT = 90
_DONOR_PADDING_VOXELS = 2


class MassModel(Protocol):
    """A source of random masses of one outcome."""

    @property
    def outcome(self) -> Outcome:
        """The diagnosis of the masses."""

    @property
    def margin(self) -> MassMargin | None:
        """Their margin, or None if it is unknown."""

    def render(self, rng: Generator, diameter_mm: float, spacing_mm: Floats) -> RenderedMass:
        """Render a mass about `diameter_mm` long, centered in a box of voxels of `spacing_mm`."""


@dataclass(frozen=True)
class ConfluentMass:
    """A cancer of two to seven foci that have grown together, some through narrow necks."""

    outcome: Outcome = Outcome.MALIGNANT
    margin: MassMargin | None = None

    def render(self, rng: Generator, diameter_mm: float, spacing_mm: Floats) -> RenderedMass:
        """Implement `MassModel.render`."""
        centers, radii = [np.zeros(3)], [1.0]
        for _ in range(rng.integers(1, 7)):
            parent, radius = rng.integers(len(radii)), rng.uniform(0.45, 1)
            distance = (radii[parent] + radius) * rng.uniform(0.55, 0.95)
            centers.append(centers[parent] + distance * normalize_vectors(rng.normal(size=3)))
            radii.append(radius)
        offsets = np.array(centers) - np.mean(centers, axis=0)
        scale = (np.linalg.norm(offsets, axis=1) + radii).max()
        points = _make_grid_points()
        depths = [
            radius - np.linalg.norm(points - offset, axis=-1)
            for offset, radius in zip(offsets / scale, np.divide(radii, scale), strict=True)
        ]
        depth = np.logaddexp.reduce(25 * np.array(depths)) / 25
        step = 2 * _GRID_HALF_WIDTH / _GRID_VOXELS
        bumps = generate_power_law_noise(rng, depth.shape, step, beta=4, scales_mm=(0.15, 0.6))
        depth += rng.uniform(0.02, 0.08) * bumps.clip(-2, 2)
        components, _ = ndimage.label(depth > 0)
        is_largest = components == np.bincount(components.ravel())[1:].argmax() + 1
        return _render_depth(
            rng, np.where(is_largest, depth, -np.abs(depth)), diameter_mm, spacing_mm
        )


@dataclass(frozen=True, eq=False)
class OutlineMass:
    """A mass whose three orthogonal sections follow a real two-dimensional outline.

    Attributes:
        radii: The outline's distance from its center at equal angles, relative to the maximum.
    """

    radii: Floats
    outcome: Outcome
    margin: MassMargin | None = None

    @classmethod
    def from_mask(cls, mask: Mask, outcome: Outcome) -> Self:
        """Take the outline of the two-dimensional `mask`."""
        region = Region.from_mask(mask)
        border = np.argwhere(region.mask & ~ndimage.binary_erosion(region.mask))
        rows, columns = (border - ndimage.center_of_mass(region.mask)).T
        angles = np.linspace(-np.pi, np.pi, _OUTLINE_ANGLE_COUNT, endpoint=False)
        radii = np.interp(
            angles, np.arctan2(rows, columns), np.hypot(rows, columns), period=2 * np.pi
        )
        return cls(radii / radii.max(), outcome)

    def render(self, rng: Generator, diameter_mm: float, spacing_mm: Floats) -> RenderedMass:
        """Implement `MassModel.render`."""
        points = _make_grid_points() @ Rotation.random(rng=rng).as_matrix()
        directions = np.moveaxis(normalize_vectors(points), -1, 0)
        weights = (1 - directions**2) ** 6  # A section dominates near its own plane.
        turns = np.arctan2(np.roll(directions, 1, 0), np.roll(directions, 2, 0)) / (2 * np.pi)
        turns += rng.random((3, 1, 1, 1))
        radii = self.radii[np.rint(turns * len(self.radii)).astype(int) % len(self.radii)]
        depth = (weights * radii).sum(axis=0) / weights.sum(axis=0)
        return _render_depth(rng, depth - np.linalg.norm(points, axis=-1), diameter_mm, spacing_mm)


@dataclass(frozen=True, eq=False)
class DonorMass:
    """A real tumor's `mask`, on voxels of `spacing_mm`, for insertion into any breast."""

    mask: Mask
    spacing_mm: Floats
    outcome: Outcome
    margin: MassMargin | None = None

    @property
    def diameter_mm(self) -> float:
        """The longest side of the tumor's bounding box."""
        return float((self.mask.shape * self.spacing_mm).max())

    def render(self, rng: Generator, diameter_mm: float, spacing_mm: Floats) -> RenderedMass:
        """Render the tumor with a random rotation, reflection and slight stretch."""
        zoom = diameter_mm / self.diameter_mm * np.exp(rng.uniform(-0.12, 0.12, 3))
        pose = Rotation.random(rng=rng).as_matrix() * zoom * rng.choice([-1, 1])
        padded = np.pad(self.mask, _DONOR_PADDING_VOXELS).astype(np.float32)
        center = np.subtract(padded.shape, 1) / 2
        to_output = pose * self.spacing_mm / spacing_mm[:, None]
        half_shape = np.abs((np.argwhere(padded) - center) @ to_output.T).max(axis=0) + 3
        # A large tumor is rotated at its own resolution, and only then enlarged.
        step = max(1, float(self.spacing_mm.min() * zoom.min() / spacing_mm.min()))
        step = step if half_shape.max() > _GRID_VOXELS else 1
        shape = np.ceil(2 * half_shape / step).astype(int)
        to_padded = np.linalg.inv(to_output) * step
        occupancy = ndimage.affine_transform(
            padded, to_padded, center - to_padded @ (shape - 1) / 2, tuple(shape), order=1
        )
        return _render_occupancy(occupancy, shape * step)

    def render_in_place(self, spacing_mm: Floats) -> RenderedMass:
        """Render the tumor in its own pose and size, on voxels of `spacing_mm`."""
        padded = np.pad(self.mask, _DONOR_PADDING_VOXELS)
        return _render_occupancy(padded, padded.shape * self.spacing_mm / spacing_mm)


def _make_grid_points() -> Floats:
    indices = np.moveaxis(np.indices((_GRID_VOXELS,) * 3, np.float32), 0, -1)
    return (2 * (indices + 0.5) / _GRID_VOXELS - 1) * _GRID_HALF_WIDTH


def _render_depth(
    rng: Generator, depth: Floats, diameter_mm: float, spacing_mm: Floats
) -> RenderedMass:
    """Render the signed `depth`, in radii on the grid of `_make_grid_points`."""
    shape = np.ceil(_GRID_HALF_WIDTH * diameter_mm / spacing_mm).astype(int)
    depth_mm = float(diameter_mm / 2) * resize_volume(depth, tuple(shape.tolist()))
    margin_mm = max(rng.uniform(0.2, 1.8), float(spacing_mm.mean()))
    return RenderedMass(apply_ramp(depth_mm, margin_mm), depth_mm > 0)


def _render_occupancy(occupancy: Floats | Mask, shape: Floats) -> RenderedMass:
    resized = resize_volume(occupancy, tuple(np.rint(shape).astype(int).tolist()))
    return RenderedMass(apply_ramp(resized - 0.5, 0.7), resized >= min(0.5, resized.max()))
