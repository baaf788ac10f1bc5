"""Sampling a volume along the patient's axes, in any stored orientation, one crop at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from breastcad.core.geometry import Affine, Floats, Mask, Region
from breastcad.core.parallel import THREAD_COUNT, map_in_threads

_MAX_SINGLE_THREAD_VOXELS = 10**7


@dataclass(frozen=True, eq=False)
class VoxelGrid:
    """A grid of `shape`, whose indices `to_patient` maps to millimeters."""

    to_patient: Affine
    shape: tuple[int, ...]

    @classmethod
    def from_center(cls, center_mm: Floats, linear: Floats, shape: tuple[int, ...]) -> Self:
        """Return the grid centered on `center_mm` whose steps are the columns of `linear`."""
        return cls(Affine.of(linear, center_mm - linear @ np.subtract(shape, 1) / 2), shape)

    @property
    def corners_mm(self) -> Floats:
        """The eight outer corners in patient coordinates, one per row."""
        return self.to_patient(list(product(*((-0.5, length - 0.5) for length in self.shape))))

    @property
    def spacing_mm(self) -> float:
        """The length of a voxel's shortest side."""
        return float(self.to_patient.steps.min())

    def crop(self, box: tuple[slice, ...]) -> Self:
        """Return the subgrid that the slices in `box` select."""
        shift = Affine.of(np.eye(3), [span.start for span in box])
        shape = tuple(span.stop - span.start for span in box)
        return type(self)(shift.then(self.to_patient), shape)

    def find_bounding_box(self, points_mm: Floats) -> tuple[slice, ...]:
        """Return the non-empty slices that bound `points_mm`, clipped to this grid."""
        indices = self.to_patient.inverse(points_mm).round(6)
        low = np.clip(np.floor(indices.min(axis=0)), 0, np.subtract(self.shape, 1))
        high = np.clip(np.ceil(indices.max(axis=0)) + 1, low + 1, self.shape)
        return tuple(slice(int(start), int(stop)) for start, stop in zip(low, high, strict=True))


@dataclass(frozen=True, eq=False)
class VoxelBlock:
    """`values` on the grid that `to_patient` defines, and `fill_value` everywhere outside it."""

    values: NDArray
    to_patient: Affine
    fill_value: float = 0

    @classmethod
    def from_region(cls, region: Region, to_patient: Affine) -> Self:
        """Return the mask of `region`, whose image indices `to_patient` maps to millimeters."""
        return cls(region.mask, Affine.of(np.eye(3), region.origin).then(to_patient))

    @property
    def grid(self) -> VoxelGrid:
        """The grid of `values`."""
        return VoxelGrid(self.to_patient, self.values.shape)

    def crop_and_downsample(self, points_mm: Floats, spacing_mm: float) -> Self:
        """Return the float32 crop that bounds `points_mm`, averaged down to `spacing_mm`."""
        box = self.grid.find_bounding_box(points_mm)
        cropped = self.grid.crop(box)
        size_ratio = np.minimum(1, cropped.to_patient.steps / spacing_mm)
        shape = np.ceil((cropped.shape * size_ratio).round(3)).astype(int)
        values = _downsample(self.values[box], tuple(shape.tolist()))
        scale = cropped.shape / shape
        to_cropped = Affine.of(np.diag(scale), (scale - 1) / 2)
        # Padding makes the values ramp to `fill_value`, so rounding cannot move the edge.
        to_unpadded = Affine.of(np.eye(3), -np.ones(3))
        return type(self)(
            np.pad(np.maximum(values, self.fill_value), 1, constant_values=self.fill_value),
            to_unpadded.then(to_cropped).then(cropped.to_patient),
            self.fill_value,
        )

    def interpolate(self, grid: VoxelGrid) -> Floats:
        """Interpolate linearly on `grid`. The block must come from `crop_and_downsample`."""
        to_block = grid.to_patient.then(self.to_patient.inverse)
        if np.count_nonzero(to_block.linear.round(9)) == len(grid.shape):
            return _interpolate_separably(self.values, to_block, grid.shape)
        return ndimage.affine_transform(
            self.values, to_block.matrix, output_shape=grid.shape, order=1, cval=self.fill_value
        )

    def resample(self, grid: VoxelGrid) -> Floats:
        """Return the values on `grid`, without aliasing."""
        return self.crop_and_downsample(grid.corners_mm, grid.spacing_mm).interpolate(grid)


def resize_volume(
    values: NDArray, shape: tuple[int, ...], interpolation: int = cv2.INTER_LINEAR
) -> NDArray:
    """Resize `values` to `shape`, over the same extent, with OpenCV's method `interpolation`."""
    resize = partial(cv2.resize, interpolation=interpolation)
    planes = np.stack([resize(plane.astype(np.float32, "C"), shape[:0:-1]) for plane in values])
    rows = planes.reshape(len(values), -1)
    return resize(rows, (rows.shape[1], shape[0])).reshape(shape)


def filter_maximum(values: NDArray, radius: int) -> NDArray:
    """Return the maximum of `values` over a cube of side 2 × `radius` + 1 around each voxel.

    Shifted views make this several times faster than SciPy's filter.
    """
    values = np.pad(values, radius, mode="edge")
    for axis in range(values.ndim):
        values = values.swapaxes(0, axis)
        width = 1
        while step := min(width, 2 * radius + 1 - width):
            values = np.maximum(values[step:], values[:-step])
            width += step
        values = values.swapaxes(0, axis)
    return values


def dilate_mask(mask: Mask, radius: int) -> Mask:
    """Dilate `mask` with a cube of side 2 × `radius` + 1."""
    return filter_maximum(mask, radius)


def erode_mask(mask: Mask, radius: int, *, border: bool = False) -> Mask:
    """Erode `mask` with a cube of side 2 × `radius` + 1. Outside the array it equals `border`."""
    outside = dilate_mask(np.pad(~mask, 1, constant_values=not border), radius)
    return ~outside[(slice(1, -1),) * mask.ndim]


def _downsample(values: NDArray, shape: tuple[int, ...]) -> Floats:
    """Average `values` down to `shape`, converting only a few slices to float32 at a time."""
    result = np.empty(shape, np.float32)
    bounds = np.linspace(0, len(values), shape[0] + 1)

    def fill_slices(indices: Iterable[int]) -> None:
        for index in indices:
            start, stop = bounds[index : index + 2]
            edges = np.arange(int(start), int(np.ceil(stop)) + 1)
            weights = np.diff(edges.clip(start, stop)) / (stop - start)
            slab = np.zeros(values.shape[1:], np.float32)
            for weight, plane in zip(weights, values[edges[0] : edges[-1]], strict=True):
                cv2.scaleAdd(plane.astype(np.float32, "C"), weight, slab, slab)
            result[index] = cv2.resize(slab, shape[:0:-1], interpolation=cv2.INTER_AREA)

    chunk_count = THREAD_COUNT if values.size > _MAX_SINGLE_THREAD_VOXELS else 1
    map_in_threads(fill_slices, np.array_split(np.arange(shape[0]), chunk_count))
    return result


def _interpolate_separably(values: Floats, to_values: Affine, shape: tuple[int, ...]) -> Floats:
    """Interpolate linearly on a grid whose axes are a permutation of those of `values`."""
    source_axes = np.abs(to_values.linear).argmax(axis=0)
    for axis, source_axis in enumerate(source_axes):
        step, length = to_values.linear[source_axis, axis], values.shape[source_axis]
        positions = to_values.offset[source_axis] + step * np.arange(shape[axis])
        positions = positions.clip(0, length - 1)
        lower = np.minimum(positions.astype(int), length - 2)
        fractions = (positions - lower).astype(values.dtype).reshape(-1, *[1] * (2 - source_axis))
        low, high = values.take(lower, source_axis), values.take(lower + 1, source_axis)
        values = low + fractions * (high - low)
    return np.ascontiguousarray(values.transpose(source_axes))
