"""Sampling, filtering and measuring in two dimensions."""

__lazy_modules__ = ["skimage.measure"]  # The listener imports this module and must start quickly.

from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.measure import find_contours

from breastcad.core.geometry import Affine, Floats, Mask


def resample_image(
    pixels: NDArray,
    spacing_mm: tuple[float, float],
    target_spacing_mm: float,
    *,
    interpolation: int = cv2.INTER_AREA,
) -> tuple[Floats, Affine]:
    """Resize `pixels`, whose row and column spacing is `spacing_mm`, to square pixels.

    Returns the float32 result and the map from its indices to those of `pixels`. uint8 input is
    first scaled to the uint16 range, so that averages are not rounded to 8 bits.
    """
    field_mm = np.multiply(pixels.shape, spacing_mm)
    row_count, column_count = np.maximum(np.rint(field_mm / target_spacing_mm), 1).astype(int)
    if pixels.dtype == np.uint8:
        pixels = pixels * np.uint16(257)
    resized = cv2.resize(pixels, (column_count, row_count), interpolation=interpolation)
    scale = np.divide(pixels.shape, resized.shape)
    return resized.astype(np.float32, copy=False), Affine.of(np.diag(scale), (scale - 1) / 2)


def warp_image(
    pixels: Floats, to_source: Affine, shape: tuple[int, ...], *, mirror: bool = False
) -> Floats:
    """Sample `pixels` bilinearly on a grid of `shape` that `to_source` maps into them.

    Samples outside `pixels` are zero or, with `mirror`, reflected at the border.
    """
    sampled = cv2.warpAffine(
        pixels,
        to_source.matrix[[1, 0]][:, [1, 0, 2]],
        (shape[1], shape[0]),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REFLECT if mirror else cv2.BORDER_CONSTANT,
    )
    return cast(Floats, sampled)


def make_patch_transform(center: Floats, linear: Floats, size: int) -> Affine:
    """Return the map from a square patch of `size` pixels, centered on `center`, to an image.

    The columns of `linear` are the patch's row and column steps in image pixels.
    """
    return Affine.of(linear, center - linear @ np.full(2, (size - 1) / 2))


def compute_local_mean(values: Floats, weights: Floats, width: int) -> Floats:
    """Return the weighted mean of `values` under a triangular kernel of 2 × `width` pixels."""

    def apply_kernel(image: Floats) -> Floats:
        box_size = (width | 1, width | 1)
        blurred = cv2.blur(image, box_size, borderType=cv2.BORDER_CONSTANT)
        return cast(Floats, cv2.blur(blurred, box_size, borderType=cv2.BORDER_CONSTANT))

    return apply_kernel(values * weights) / (apply_kernel(weights) + np.float32(1e-4))


def trace_outline(mask: Mask) -> Floats:
    """Return the (row, column) polygon around the largest component of a non-empty `mask`.

    The first vertex is not repeated at the end.
    """
    smoothed = cv2.GaussianBlur(np.pad(mask, 3).astype(np.float32), (0, 0), 1)
    contour = max(find_contours(smoothed, min(0.5, smoothed.max() / 2)), key=len)
    vertices = cv2.approxPolyDP(contour[:-1].astype(np.float32), 0.1, closed=True)
    return vertices[:, 0].astype(float) - 3


def find_longest_chord(polygon: Floats) -> Floats:
    """Return the two vertices of `polygon` that are farthest apart."""
    distances = np.linalg.norm(polygon[:, None] - polygon, axis=-1)
    return polygon[list(np.unravel_index(distances.argmax(), distances.shape))]
