"""The only conversions between the engine's array indices and DICOM's image coordinates.

DICOM measures (column, row) from the top left corner of the image, so the center of the first
pixel is at (0.5, 0.5) (PS3.3 C.18.6.1.2).
"""

import cv2
import numpy as np
from numpy.typing import ArrayLike
from skimage.measure import find_contours

from breastcad.core.geometry import Floats, Region
from breastcad.core.images import Mammogram

_SUBPIXEL_BITS = 4


def to_image_points(indices: ArrayLike) -> Floats:
    """Convert (row, column) indices of the stored pixels to DICOM's (column, row)."""
    return np.asarray(indices, dtype=float)[..., ::-1] + 0.5


def to_array_indices(points: ArrayLike) -> Floats:
    """Convert DICOM's (column, row) points to (row, column) indices of the stored pixels."""
    return np.asarray(points, dtype=float)[..., ::-1] - 0.5


def to_stored_points(image: Mammogram, indices: ArrayLike) -> Floats:
    """Convert (row, column) indices of the canonical `image` to DICOM's (column, row).

    A point outside the stored image, which DICOM does not allow, is clamped to its edge.
    """
    return np.clip(to_image_points(image.to_stored(indices)), 0, image.stored_shape[::-1])


def get_stored_spacing_mm(image: Mammogram) -> Floats:
    """Return the spacing between the stored rows and between the stored columns of `image`."""
    return image.spacing_mm * image.to_stored.inverse.steps


def close_polygon(vertices: ArrayLike) -> Floats:
    """Return `vertices` as a closed DICOM polyline, which repeats its first point."""
    points = np.asarray(vertices, dtype=float)
    return np.vstack([points, points[:1]])


def rasterize_outline(outline: ArrayLike, shape: tuple[int, int]) -> Region:
    """Return the pixels of an image of `shape` inside `outline`, a polygon of DICOM points."""
    indices = np.clip(to_array_indices(outline), 0, np.subtract(shape, 1))
    origin = np.floor(indices.min(axis=0)).astype(int)
    mask = np.zeros(np.ceil(indices.max(axis=0)).astype(int) - origin + 1, dtype=np.uint8)
    vertices = np.rint((indices - origin)[:, ::-1] * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.fillPoly(mask, [vertices], 1, shift=_SUBPIXEL_BITS)
    return Region.from_mask(mask.astype(bool), tuple(origin))


def get_slice_range(region: Region) -> range:
    """Return the indices of the stored slices that the bounding box of `region` spans."""
    return range(region.origin[0], region.origin[0] + len(region.mask))


def trace_slice_outlines(region: Region, slice_index: int) -> list[Floats]:
    """Return the closed DICOM polylines around `region` on one stored slice, longest first."""
    section = np.pad(region.mask[slice_index - region.origin[0]], 1)
    origin = np.subtract(region.origin[1:], 1)
    contours = sorted(find_contours(section, 0.5, fully_connected="high"), key=len, reverse=True)
    return [to_image_points(contour + origin) for contour in contours]


def find_largest_slice(region: Region) -> int:
    """Return the index of the stored slice that contains the most voxels of `region`."""
    return region.origin[0] + int(region.mask.sum(axis=(1, 2)).argmax())
