"""Segmentation of a mass in stored voxels, and its measurements."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from breastcad.breast_ct.normalization import NormalizedBreast
from breastcad.core.geometry import Affine, Floats, Region
from breastcad.core.volumetric import VoxelBlock, VoxelGrid, erode_mask
from breastcad.networks.unet_3d import UNet3d

CUBE_VOXELS = 40

_MAX_ITERATIONS = 6
_CONVERGENCE_TOLERANCE = 0.1  # The change of center and diameter, relative to the diameter.
_MAX_DIAMETER_MM = 120
_MAX_POINTS_WITHOUT_HULL = 1000


@dataclass(frozen=True, eq=False)
class Sphere:
    """An estimate of a mass's position, in patient coordinates, and size."""

    center_mm: Floats
    diameter_mm: float

    @classmethod
    def from_volume(cls, center_mm: Floats, volume_mm3: float) -> Self:
        """Return the sphere at `center_mm` whose volume is `volume_mm3`."""
        return cls(center_mm, float(np.cbrt(6 * volume_mm3 / np.pi)))

    def contains(self, point_mm: Floats) -> bool:
        """Return whether `point_mm`, in patient coordinates, is inside the sphere."""
        return bool(np.linalg.norm(point_mm - self.center_mm) < self.diameter_mm / 2)


@dataclass(frozen=True, eq=False)
class MassSegment:
    """A mass's `region` in stored voxels, and its measurements.

    Attributes:
        center_mm: The centroid or, if that is outside the mass, the voxel nearest to it.
        semi_axes_mm: Those of the ellipsoid with the same second moments, ascending.
        long_axis_mm: The greatest distance across the mass, in any direction.
        is_placeholder: Whether the segmenter found no mass here. The region then only tells the
            classifier where to sample, and neither it nor its measurements may be reported.
    """

    region: Region
    center_mm: Floats
    volume_mm3: float
    long_axis_mm: float
    semi_axes_mm: Floats
    is_placeholder: bool = False

    @classmethod
    def from_region(cls, region: Region, to_patient: Affine) -> Self:
        """Measure `region`, whose voxel indices `to_patient` maps to millimeters."""
        points_mm = to_patient(get_surface_points(region))
        if len(points_mm) > _MAX_POINTS_WITHOUT_HULL:
            points_mm = points_mm[ConvexHull(points_mm, qhull_options="QJ").vertices]
        # Along an oblique chord, the outermost voxels' centers lie very near the true surface.
        long_axis_mm = pdist(points_mm).max(initial=to_patient.steps.max())
        volume_mm3 = region.size * abs(np.linalg.det(to_patient.linear))
        points = region.points
        center = points.mean(axis=0)
        offsets = points - center
        covariance = offsets.T @ offsets / len(points) + np.eye(3) / 12  # A voxel is a cube.
        variances = np.linalg.eigvalsh(to_patient.linear @ covariance @ to_patient.linear.T)
        if not region.contains(center):
            center = points[np.linalg.norm(offsets * to_patient.steps, axis=1).argmin()]
        return cls(
            region,
            to_patient(center),
            float(volume_mm3),
            float(long_axis_mm),
            np.sqrt(5 * variances),
        )

    @property
    def ellipsoid_fill(self) -> float:
        """The volume over that of the `semi_axes_mm` ellipsoid. Lobes lower it from 1."""
        return float(self.volume_mm3 / (4 / 3 * np.pi * self.semi_axes_mm.prod()))

    @property
    def sphere(self) -> Sphere:
        """The sphere with the same center and volume."""
        return Sphere.from_volume(self.center_mm, self.volume_mm3)


@dataclass(frozen=True, eq=False)
class Refinement:
    """The result of one pass of the segmenter.

    Attributes:
        membership: The voxel probability map of the central component, scaled to a peak of 1.
        peak_probability: The highest output of the segmenter in that component, before scaling.
    """

    sphere: Sphere
    membership: VoxelBlock
    peak_probability: float


def get_surface_points(region: Region) -> NDArray[np.intp]:
    """Return the indices of the voxels of `region` that touch its outside, one per row."""
    return Region(region.origin, region.mask & ~erode_mask(region.mask, 1)).points


def make_cube_grid(
    sphere: Sphere, side_voxels: int = CUBE_VOXELS, *, margin_voxels: int = 0
) -> VoxelGrid:
    """Return a cubic grid scaled to `sphere`, which makes the networks invariant to mass size.

    Its extent is independent of `side_voxels`, and `margin_voxels` are added on every side.
    """
    step_mm = (1.8 * min(sphere.diameter_mm, _MAX_DIAMETER_MM) + 5) / side_voxels
    shape = (side_voxels + 2 * margin_voxels,) * 3
    return VoxelGrid.from_center(sphere.center_mm, np.eye(3) * step_mm, shape)


def sample_cube(cube: VoxelGrid, breast: NormalizedBreast) -> Floats:
    """Return the values of `breast` on the grid `cube`, on the tissue scale."""
    return breast.sample_tissue(cube.corners_mm, cube.spacing_mm).interpolate(cube)


def refine_sphere(
    breast: NormalizedBreast, segmenter: UNet3d, initial_sphere: Sphere
) -> Refinement:
    """Refine `initial_sphere` with one pass of `segmenter`."""
    cube = make_cube_grid(initial_sphere)
    probability = special.expit(segmenter.predict_logits(sample_cube(cube, breast)))
    membership, peak_probability = _isolate_central_component(probability)
    region = Region.from_mask(membership >= 0.5)
    volume_mm3 = region.size * float(cube.to_patient.steps.prod())
    sphere = Sphere.from_volume(cube.to_patient(region.center), volume_mm3)
    return Refinement(sphere, VoxelBlock(membership, cube.to_patient), peak_probability)


def segment_mass(
    breast: NormalizedBreast, segmenter: UNet3d, initial_sphere: Sphere, *, may_grow: bool = True
) -> MassSegment:
    """Segment the mass near `initial_sphere`, iterating until its center and size converge.

    Unless `may_grow`, the cube is never scaled to more than the initial diameter.
    """
    max_diameter_mm = np.inf if may_grow else initial_sphere.diameter_mm
    previous = initial_sphere
    for _ in range(_MAX_ITERATIONS):
        refinement = refine_sphere(breast, segmenter, previous)
        diameter_mm = min(refinement.sphere.diameter_mm, max_diameter_mm)
        center_mm = refinement.sphere.center_mm
        change_mm = np.append(center_mm - previous.center_mm, diameter_mm - previous.diameter_mm)
        if np.linalg.norm(change_mm) < _CONVERGENCE_TOLERANCE * diameter_mm:
            break
        previous = Sphere(center_mm, diameter_mm)
    region = resample_to_region(refinement.membership, breast.scan.grid)
    segment = MassSegment.from_region(region, breast.scan.to_patient)
    return replace(segment, is_placeholder=refinement.peak_probability < 0.5)


def resample_to_region(membership: VoxelBlock, stored_grid: VoxelGrid) -> Region:
    """Return the voxels of `stored_grid` where `membership` reaches 0.5; always at least one."""
    support = membership.grid.crop(Region.from_mask(membership.values > 0.1).box)
    box = stored_grid.find_bounding_box(support.corners_mm)
    values = membership.resample(stored_grid.crop(box))
    return Region.from_mask(
        values >= min(0.5, float(values.max())), tuple(span.start for span in box)
    )


def _isolate_central_component(probability: Floats) -> tuple[Floats, float]:
    """Return the central component of `probability`, scaled to 1, and its unscaled maximum."""
    offsets = np.indices(probability.shape) - (CUBE_VOXELS - 1) / 2
    center_weights = np.exp(-(offsets**2).sum(axis=0) / (CUBE_VOXELS / 4) ** 2)
    peak = np.unravel_index((probability * center_weights).argmax(), probability.shape)
    scaled = np.minimum((probability + 1e-9) / (probability[peak] + 1e-9), 1)
    labels, _ = ndimage.label(scaled >= 0.5)
    component = ndimage.binary_fill_holes(labels == labels[peak])
    membership = np.where(component, np.maximum(scaled, 0.5), np.where(labels, 0, scaled))
    return membership, float(probability[component].max())
