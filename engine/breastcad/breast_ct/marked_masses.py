"""Segmentation of a mass that a radiologist has marked."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from breastcad.breast_ct.mass_segmentation import (
    MassSegment,
    Sphere,
    resample_to_region,
    segment_mass,
)
from breastcad.breast_ct.normalization import NormalizedBreast
from breastcad.core.geometry import Affine, Region
from breastcad.core.marks import Mark
from breastcad.core.volumetric import VoxelBlock, VoxelGrid
from breastcad.networks.unet_3d import UNet3d

_DEFAULT_DIAMETER_MM = 10  # The initial estimate for a mass that is marked with a point.
_MIN_DIAMETER_MM = 4  # A smaller mark is treated as a point.
_MAX_MARK_DISTANCE_MM = 3  # How far outside a mass its mark may lie.
_MIN_SOLID_AXIS_RATIO = 0.2
_SPHERE_VOXELS = 32


def segment_marked_mass(
    breast: NormalizedBreast, segmenter: UNet3d, mark: Mark, known_segments: list[MassSegment]
) -> MassSegment:
    """Return the segment of the mass at `mark`.

    In order of preference, it is the mark's own solid region, one of `known_segments`, the
    output of `segmenter`, or a placeholder at the mark.
    """
    to_patient = breast.scan.to_patient
    size_mm = mark.diameter_mm if (mark.diameter_mm or 0) >= _MIN_DIAMETER_MM else None
    if size_mm and mark.region and _is_solid(mark.region, to_patient):
        return MassSegment.from_region(mark.region, to_patient)
    for segment in known_segments:
        has_similar_size = not size_mm or 0.5 < segment.long_axis_mm / size_mm < 2.5
        if has_similar_size and not segment.is_placeholder and segment.region.contains(mark.center):
            return segment
    center_mm, min_size_mm = to_patient(mark.center), size_mm or _MIN_DIAMETER_MM
    initial_sphere = Sphere(center_mm, size_mm or _DEFAULT_DIAMETER_MM)
    segment = segment_mass(breast, segmenter, initial_sphere, may_grow=not size_mm)
    distance_mm = np.linalg.norm(to_patient(segment.region.points) - center_mm, axis=1).min()
    matches_mark = distance_mm <= _MAX_MARK_DISTANCE_MM and segment.long_axis_mm > min_size_mm / 2
    if matches_mark and not segment.is_placeholder:
        return segment
    return _make_placeholder(Sphere(center_mm, min_size_mm), breast.scan.grid)


def _is_solid(region: Region, to_patient: Affine) -> bool:
    """Return whether `region` is one connected body, as opposed to a plane or separate slices."""
    points_mm = to_patient(region.points)
    singular_values = np.linalg.svd(points_mm - points_mm.mean(axis=0), compute_uv=False)
    _, component_count = ndimage.label(region.mask, np.ones((3, 3, 3)))
    return (
        component_count == 1
        and min(region.mask.shape) > 2
        and singular_values[-1] > _MIN_SOLID_AXIS_RATIO * singular_values[0]
    )


def _make_placeholder(sphere: Sphere, stored_grid: VoxelGrid) -> MassSegment:
    radii = np.linalg.norm(np.indices((_SPHERE_VOXELS,) * 3) - (_SPHERE_VOXELS - 1) / 2, axis=0)
    step_mm = sphere.diameter_mm / _SPHERE_VOXELS
    grid = VoxelGrid.from_center(sphere.center_mm, np.eye(3) * step_mm, radii.shape)
    membership = VoxelBlock(radii < _SPHERE_VOXELS / 2, grid.to_patient)
    region = resample_to_region(membership, stored_grid)
    return replace(MassSegment.from_region(region, stored_grid.to_patient), is_placeholder=True)
