"""Affine maps between grids, and regions of a grid.

Throughout the engine a point is an array index, in array order: (row, column) or
(slice, row, column), with each pixel's center on an integer. Patient coordinates are
(x, y, z) in millimeters, towards the patient's left, back and head.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating]
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Affine:
    """A map between two coordinate systems, as a homogeneous matrix."""

    matrix: Floats

    @classmethod
    def of(cls, linear: ArrayLike, offset: ArrayLike) -> Self:
        """Return the map `point -> linear @ point + offset`."""
        matrix = np.eye(np.size(offset) + 1)
        matrix[:-1, :-1] = linear
        matrix[:-1, -1] = offset
        return cls(matrix)

    @property
    def linear(self) -> Floats:
        """The linear part; each column is one step along an input axis."""
        return self.matrix[:-1, :-1]

    @property
    def offset(self) -> Floats:
        """The image of the origin."""
        return self.matrix[:-1, -1]

    @property
    def steps(self) -> Floats:
        """The length, in output units, of one step along each input axis."""
        return np.linalg.norm(self.linear, axis=0)

    @property
    def inverse(self) -> Self:
        """The map in the opposite direction."""
        return type(self)(np.linalg.inv(self.matrix))

    def then(self, other: Self) -> Self:
        """Return the composition that applies this map first and `other` second."""
        return type(self)(other.matrix @ self.matrix)

    def __call__(self, points: ArrayLike) -> Floats:
        """Map one point, or an array whose last axis holds the coordinates."""
        return np.asarray(points, dtype=float) @ self.linear.T + self.offset


@dataclass(frozen=True, eq=False)
class Region:
    """A set of pixels or voxels: a cropped `mask`, whose first element is at index `origin`."""

    origin: tuple[int, ...]
    mask: Mask

    @classmethod
    def from_mask(cls, mask: Mask, origin: tuple[int, ...] | None = None) -> Self:
        """Crop a non-empty `mask`, whose first element is at `origin`, to its bounding box."""
        axes = range(mask.ndim)
        spans = [
            np.flatnonzero(mask.any(axis=tuple(other for other in axes if other != axis)))
            for axis in axes
        ]
        box = tuple(slice(span[0], span[-1] + 1) for span in spans)
        corner = np.add([span[0] for span in spans], origin or 0)
        return cls(tuple(corner.tolist()), mask[box].copy())

    @property
    def box(self) -> tuple[slice, ...]:
        """The slices of the image that `mask` covers."""
        extents = zip(self.origin, self.mask.shape, strict=True)
        return tuple(slice(start, start + length) for start, length in extents)

    @property
    def size(self) -> int:
        """The number of pixels or voxels in the region."""
        return int(self.mask.sum())

    @property
    def points(self) -> NDArray[np.intp]:
        """The image index of every member, one per row."""
        return np.argwhere(self.mask) + self.origin

    @property
    def center(self) -> Floats:
        """The centroid, as an image index."""
        return self.points.mean(axis=0)

    def contains(self, point: ArrayLike) -> bool:
        """Return whether the pixel nearest to the image index `point` is in the region."""
        index = np.rint(np.asarray(point)).astype(int) - self.origin
        is_in_box = (index >= 0).all() and (index < self.mask.shape).all()
        return bool(is_in_box and self.mask[tuple(index)])

    def dense(self, shape: tuple[int, ...]) -> Mask:
        """Return the region as a mask of the whole image, which has `shape`."""
        image_mask = np.zeros(shape, dtype=bool)
        image_mask[self.box] = self.mask
        return image_mask
