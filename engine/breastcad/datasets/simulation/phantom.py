"""A pendant breast in ideal Hounsfield units, as coronal slices from nipple to chest wall."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from breastcad.core.geometry import Floats, Region
from breastcad.core.volumetric import resize_volume
from breastcad.datasets.simulation.mass_insertion import (
    AIR_HU,
    CONTRAST_HU,
    FAT_HU,
    NO_CONTRAST,
    Contrast,
    MassPlan,
    insert_mass,
    insert_vessels,
)
from breastcad.datasets.simulation.mass_models import MassModel
from breastcad.datasets.simulation.random_fields import (
    apply_ramp,
    generate_power_law_noise,
    generate_random_path,
    normalize_vectors,
)

_FIELD_MM = 0.8  # The spacing of the smooth tissue fields, which are thresholded per slice.


@dataclass(frozen=True, kw_only=True)
class Anatomy:
    """The parameters of a phantom.

    `density` is the glandular fraction of the breast, and `fill` is the fraction of the field width
    that the breast spans. `nodular` gland forms round islands instead of sheets and strands.
    `implant_level` is an implant's attenuation, where fat is 0 and gland is 1; None draws one.
    """

    density: float
    fill: float
    masses: tuple[MassPlan, ...] = ()
    nodular: bool = False
    chest_wall: bool = True
    implant: bool = False
    implant_level: float | None = None
    table: bool = False
    contrast: Contrast = NO_CONTRAST


@dataclass(frozen=True, eq=False)
class Phantom:
    """Ideal Hounsfield units, and the region and model of each mass."""

    hu: NDArray[np.int16]
    masses: tuple[tuple[Region, MassModel], ...]


def build_phantom(
    rng: Generator, anatomy: Anatomy, shape: tuple[int, int, int], spacing_mm: Floats
) -> Phantom:
    """Build a phantom of `shape` with voxels of `spacing_mm`, omitting masses that do not fit."""
    extent_mm = shape * spacing_mm
    coarse = tuple(np.rint(extent_mm / _FIELD_MM).astype(int).tolist())
    axes = [
        ((np.arange(n) + 0.5) * mm / n).astype(np.float32)
        for n, mm in zip(coarse, extent_mm, strict=True)
    ]
    grid = np.meshgrid(*axes, indexing="ij", sparse=True)
    skin, nipple_mm = _build_skin_field(rng, anatomy, grid, extent_mm)
    muscle, implant = _build_muscle_and_implant(rng, anatomy, grid, extent_mm)
    clearance_mm = np.minimum(skin, -np.maximum(muscle, implant))
    gland, ligaments = _build_gland_field(rng, anatomy, clearance_mm, nipple_mm, grid)
    clearance_mm = np.minimum(clearance_mm, float(extent_mm[0]) - grid[0])
    sites = _choose_mass_sites(rng, anatomy.masses, clearance_mm, gland, grid)

    nipple = rng.uniform(3, 7.5) - _compute_distance(grid, nipple_mm)
    dense = np.maximum(muscle, nipple)
    fields = np.stack([np.maximum(skin, nipple), gland, ligaments, dense, implant], axis=1)
    hu = _render_slices(rng, anatomy, fields, shape, float(spacing_mm.mean()))
    vessel_starts_mm = np.argwhere(clearance_mm[::4, ::4, ::4] > 3) * 4 * _FIELD_MM
    insert_vessels(rng, hu, vessel_starts_mm, nipple_mm, spacing_mm, 1 + anatomy.contrast.vessel)
    masses = []
    for plan, center_mm in sites:
        mass = plan.kind.render(rng, plan.diameter_mm, spacing_mm)
        masses.append((insert_mass(rng, hu, mass, plan, center_mm / spacing_mm), plan.kind))
    if anatomy.table:
        _add_table(rng, hu, spacing_mm)
    return Phantom(hu, tuple(masses))


def _compute_distance(grid: tuple[Floats, ...], point_mm: Floats) -> Floats:
    squares = [(axis - float(value)) ** 2 for axis, value in zip(grid, point_mm, strict=True)]
    return np.sqrt(squares[0] + squares[1] + squares[2])


def _build_skin_field(
    rng: Generator, anatomy: Anatomy, grid: tuple[Floats, ...], extent_mm: Floats
) -> tuple[Floats, Floats]:
    """Return the signed depth below the skin and the nipple position, both in mm."""
    z, y, x = grid
    depth, height, width = extent_mm.tolist()
    tip = max(7.0, depth * (1 - anatomy.fill))
    axial_position = np.clip((z - tip) / (depth - tip), -1, 1)
    tip_offset_mm = rng.uniform(-0.04, 0.04, 2) * extent_mm[1:]
    half = (anatomy.fill * extent_mm[1:] / 2 * rng.uniform(0.88, 1, 2)).tolist()
    radial_position = np.hypot(
        (y - height / 2 - float(tip_offset_mm[0]) * (1 - axial_position)) / half[0],
        (x - width / 2 - float(tip_offset_mm[1]) * (1 - axial_position)) / half[1],
    )
    level = 1 - radial_position**2 - (1 - axial_position) ** rng.uniform(1.3, 2.8)
    if anatomy.chest_wall:
        level += rng.uniform(0.1, 0.7) * np.exp((z - depth) / 6)
    level += rng.uniform(0.01, 0.04) * resize_volume(
        rng.standard_normal((5, 5, 5), dtype=np.float32), level.shape
    )
    slope = np.sqrt(sum(g**2 for g in np.gradient(level, _FIELD_MM)))
    return np.minimum(level / (slope + 1e-4), 40), np.array(
        [tip, *(extent_mm[1:] / 2 + tip_offset_mm)]
    )


def _build_muscle_and_implant(
    rng: Generator, anatomy: Anatomy, grid: tuple[Floats, ...], extent_mm: Floats
) -> tuple[Floats, Floats]:
    """Return the signed depths in mm inside the pectoral muscle and inside an implant."""
    z, y, x = grid
    depth, height, width = extent_mm.tolist()
    off_axis = ((y / height - rng.uniform(0.3, 0.6)) ** 2 + (x / width - 0.5) ** 2) * 4
    muscle = z - depth + rng.uniform(3, 14) - rng.uniform(0, 25) * off_axis
    radius = anatomy.fill * min(height, width) * rng.uniform(0.3, 0.38)
    flatness = rng.uniform(1.2, 2.3)
    center = np.array([depth * flatness - radius * rng.uniform(0.2, 1.9), height / 2, width / 2])
    implant = radius - _compute_distance((z * flatness, y, x), center)
    absent = np.full_like(muscle, -99)
    return muscle if anatomy.chest_wall else absent, implant if anatomy.implant else absent


def _build_gland_field(
    rng: Generator,
    anatomy: Anatomy,
    clearance_mm: Floats,
    nipple_mm: Floats,
    grid: tuple[Floats, ...],
) -> tuple[Floats, Floats]:
    """Return a field that is positive in gland, and one whose zeros are Cooper's ligaments.

    Gland is concentrated around a duct tree, and mixes lumps, sheets and islands of fat.
    """

    def generate_noise(
        beta: float, finest_mm: float, coarsest_mm: float, stretch: float = 1
    ) -> Floats:
        steps = (_FIELD_MM / stretch, _FIELD_MM, _FIELD_MM)
        return generate_power_law_noise(
            rng, clearance_mm.shape, steps, beta=beta, scales_mm=(finest_mm, coarsest_mm)
        )

    lobules = generate_noise(4, rng.uniform(6, 11), 25, stretch=1.6)
    if anatomy.nodular:
        field = 2 * generate_noise(rng.uniform(0, 3), rng.uniform(4, 14), 40, rng.uniform(1, 1.5))
    else:
        beta, finest_mm, coarsest_mm, stretch = rng.uniform([2.6, 1.2, 8, 1], [4, 3, 25, 2.2])
        lumps = generate_noise(float(beta), finest_mm, coarsest_mm, stretch)
        field = lumps - rng.uniform(0, 3.5) * np.abs(lobules)
    field += rng.uniform(0.5, 1.5) * _build_duct_field(rng, nipple_mm, clearance_mm.shape)
    fat_layer_mm = np.minimum(_compute_distance(grid, nipple_mm) / 4, rng.uniform(5, 13))
    field += rng.uniform(0, 0.15) * np.minimum(clearance_mm, 25) - 0.7 * np.maximum(
        fat_layer_mm - clearance_mm, 0
    )
    field -= rng.uniform(0.5, 3) * grid[0] / grid[0].max()
    sample = np.s_[::3, ::3, ::3]
    fat_islands = generate_noise(rng.uniform(1, 3), rng.uniform(4, 10), 20, rng.uniform(1, 2))
    fat_island_field = 2 * (rng.uniform(0.3, 1.8) + 2 * anatomy.nodular - fat_islands)
    level = np.quantile(
        np.where(fat_island_field > 0, field, field.min())[sample][clearance_mm[sample] > 0],
        1 - anatomy.density,
    )
    return np.minimum(field - float(level), fat_island_field), lobules


def _build_duct_field(rng: Generator, nipple_mm: Floats, shape: tuple[int, ...]) -> Floats:
    """Return the proximity, from 0 to about 2, to ducts that branch from the nipple."""
    tips = [(nipple_mm, normalize_vectors([1, *rng.normal(0, 0.45, 2)])) for _ in range(12)]
    paths = []
    for _ in range(4):
        length_mm = shape[0] * _FIELD_MM / 4.5
        branches = [
            generate_random_path(rng, *branch_tip, length_mm=length_mm, step_mm=1, bend=0.06)
            for branch_tip in tips
        ]
        tips = [
            (path[-1], normalize_vectors(path[-1] - path[0]) + rng.normal(0, 0.35, 3))
            for path in branches * 2
        ]
        paths += branches
    bounds = [(0, n * _FIELD_MM) for n in shape]
    counts = np.histogramdd(np.concatenate(paths), [n // 2 for n in shape], bounds)[0]
    proximity = ndimage.gaussian_filter(counts.astype(np.float32), 0.8)
    return resize_volume(2 * np.tanh(3 * proximity), shape)


def _choose_mass_sites(
    rng: Generator,
    plans: tuple[MassPlan, ...],
    clearance_mm: Floats,
    gland: Floats,
    grid: tuple[Floats, ...],
) -> list[tuple[MassPlan, Floats]]:
    """Choose each mass's center, and reduce `gland` in place around those not embedded."""
    sites: list[tuple[MassPlan, Floats]] = []
    sample = np.s_[::3, ::3, ::3]
    free_clearance_mm, local_gland = (
        clearance_mm[sample].copy(),
        ndimage.uniform_filter(gland[sample], 4),
    )
    for plan in plans:
        radius = plan.diameter_mm / 2
        valid_indices = np.argwhere(free_clearance_mm > 1.05 * radius + 2.5)
        if not len(valid_indices):
            continue
        if plan.is_satellite and sites:
            distances = np.linalg.norm(3 * _FIELD_MM * valid_indices - sites[0][1], axis=1)
            valid_indices = valid_indices[distances < distances.min() + 6]
        trial_indices = valid_indices[
            rng.integers(len(valid_indices), size=8 if plan.embedded else 1)
        ]
        index = 3 * trial_indices[local_gland[tuple(trial_indices.T)].argmax()]
        center_mm = np.array([axis.flat[i] for axis, i in zip(grid, index, strict=True)], float)
        gap = _compute_distance(grid, center_mm) - radius
        free_clearance_mm = np.minimum(free_clearance_mm, gap[sample] - 2)
        if not plan.embedded:
            gland -= (
                rng.uniform(0, 1.2) + max(0, float(local_gland[tuple(index // 3)]))
            ) * apply_ramp(5 - gap, 8)
        sites.append((plan, center_mm))
    return sites


def _render_slices(
    rng: Generator, anatomy: Anatomy, fields: Floats, shape: tuple[int, int, int], voxel_mm: float
) -> NDArray[np.int16]:
    """Interpolate `fields` to each slice, and threshold them into tissue values in HU."""
    skin_mm, skin_level = rng.uniform(1.1, 2.6), rng.uniform(0.95, 1.5)
    edge, heterogeneity = 0.15 + 2.5 * rng.random() ** 2, rng.uniform(0, 0.25)
    ligament_width, ligament_level = rng.uniform(0.06, 0.14), rng.uniform(0, 0.6)
    implant_level = rng.choice([0.8, 1.3, 1.6, 2.2]).item()
    implant_level, contrast = anatomy.implant_level or implant_level, anatomy.contrast
    hu = np.empty(shape, np.int16)
    depths = (np.arange(shape[0]) + 0.5) * len(fields) / shape[0] - 0.5
    for output_slice, depth in zip(
        hu, np.clip(depths, 0, len(fields) - 1.001).tolist(), strict=True
    ):
        slice_index, fraction = int(depth), depth % 1
        planes = fields[slice_index] * (1 - fraction) + fields[slice_index + 1] * fraction
        skin, gland, ligaments, dense, implant = (
            cv2.resize(plane, shape[:0:-1]) for plane in planes
        )
        tissue = apply_ramp(gland, edge) * (1 - heterogeneity * apply_ramp(0.8 - gland, 1.6))
        tissue *= 1 + contrast.gland
        sheets = (1 - np.abs(ligaments) / ligament_width) * apply_ramp(gland + 3.5, 3)
        tissue = np.maximum(tissue, ligament_level * sheets)
        tissue = np.maximum(tissue, (1.08 + contrast.gland) * apply_ramp(dense, 2 * voxel_mm))
        tissue = np.maximum(
            tissue, (skin_level + contrast.skin) * apply_ramp(skin_mm - skin, voxel_mm)
        )
        tissue += (implant_level - tissue) * apply_ramp(implant, voxel_mm)
        output_slice[:] = AIR_HU + (FAT_HU - AIR_HU + CONTRAST_HU * tissue) * apply_ramp(
            skin, voxel_mm
        )
    return hu


def _add_table(rng: Generator, hu: NDArray[np.int16], spacing_mm: Floats) -> None:
    """Draw the plastic cylinder that surrounds the pendant breast."""
    rows, columns = np.indices(hu.shape[1:])
    half = np.array(hu.shape[1:]) / 2
    radius = np.hypot((rows - half[0]) * spacing_mm[1], (columns - half[1]) * spacing_mm[2])
    outer = (half * spacing_mm[1:]).min() - 1
    wall = (radius < outer) & (radius > outer - rng.uniform(1.5, 3))
    hu[:, wall] = np.maximum(hu[:, wall], rng.integers(-50, 200))
