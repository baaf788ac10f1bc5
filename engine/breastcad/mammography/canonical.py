"""Conversion of a stored mammogram to the canonical image."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from breastcad.core.categories import Side, View
from breastcad.core.errors import UnusableImageError
from breastcad.core.geometry import Affine, Mask, Region
from breastcad.core.images import MAMMOGRAM_SPACING_MM, Mammogram, PixelSource
from breastcad.core.planar import resample_image, warp_image
from breastcad.mammography.anatomy import segment_breast

_MIN_FIELD_MM, _MAX_FIELD_MM = 40, 500


def canonical_mammogram(
    stored: NDArray,
    *,
    id: str,
    side: Side,
    view: View,
    spacing_mm: tuple[float, float],
    transposed: bool = False,
    upside_down: bool = False,
) -> Mammogram:
    """Resample, orient, crop and normalize one view.

    The edge that has the chest wall is determined from the pixels. The result holds a copy of
    `stored`; see `with_pixel_loader`.

    Args:
        stored: Display values with tissue bright, as uint8, uint16 or float32.
        id: An identifier that is unique in the exam. Findings and marks refer to it.
        side: The laterality.
        view: The projection.
        spacing_mm: The spacing of `stored` between rows and between columns.
        transposed: Whether the chest wall runs along a row.
        upside_down: Whether, after any transposition, the head (in CC views, the axilla) is at
            the bottom.

    Raises:
        ValueError: If `side` or `view` is not a member of its enumeration.
        UnusableImageError: If the field size is implausible or the image shows no breast.
    """
    side, view = Side(side), View(view)
    field_mm = np.multiply(stored.shape, spacing_mm)
    if not ((field_mm >= _MIN_FIELD_MM) & (field_mm <= _MAX_FIELD_MM)).all():
        raise UnusableImageError(
            f"the pixel spacing makes the image {field_mm[0]:.0f} × {field_mm[1]:.0f} mm, and "
            f"each side of a mammogram must be {_MIN_FIELD_MM} to {_MAX_FIELD_MM} mm"
        )
    pixels, to_stored = resample_image(stored, spacing_mm, MAMMOGRAM_SPACING_MM)

    if transposed:
        pixels = np.ascontiguousarray(pixels.T)
        to_stored = Affine.of([[0, 1], [1, 0]], [0, 0]).then(to_stored)
    breast = Region.from_mask(segment_breast(pixels, MAMMOGRAM_SPACING_MM))
    pixels, mask = pixels[breast.box], breast.mask
    to_stored = Affine.of(np.eye(2), breast.origin).then(to_stored)

    flips = np.array([upside_down, _is_chest_wall_on_right(mask)])
    axes = tuple(np.flatnonzero(flips).tolist())
    pixels, mask = np.flip(pixels, axes), np.ascontiguousarray(np.flip(mask, axes))
    flip = Affine.of(np.diag(np.where(flips, -1, 1)), flips * np.subtract(mask.shape, 1))

    low, high = np.percentile(pixels[mask], [1, 99.9])
    if high <= low:
        raise UnusableImageError("the breast has no contrast: all of its pixels are equal")
    return Mammogram(
        id=id,
        side=side,
        view=view,
        pixels=(np.clip((pixels - low) / (high - low), 0, 1) * mask).astype(np.float32),
        breast=mask,
        to_stored=flip.then(to_stored),
        stored_shape=(stored.shape[0], stored.shape[1]),
        spacing_mm=MAMMOGRAM_SPACING_MM,
        source=PixelSource(
            load=partial(np.asarray, stored.copy()),
            spacing_mm=spacing_mm,
            window=(float(low), float(high)),
        ),
    )


def with_pixel_loader(image: Mammogram, load: Callable[[], NDArray] | None) -> Mammogram:
    """Return `image` without a reference to its stored array, so that the array can be freed.

    `load` must return that array again when `Mammogram.resample` needs it. With None,
    `resample` interpolates the canonical pixels instead.
    """
    return replace(
        image, source=replace(image.source, load=load) if image.source and load else None
    )


def _is_chest_wall_on_right(breast: Mask) -> bool:
    """A breast narrows towards the nipple, so its centroid lies on the chest wall's side."""
    heights = len(breast) - breast.argmax(axis=0) - breast[::-1].argmax(axis=0)
    return bool(np.average(np.arange(heights.size), weights=heights) > (heights.size - 1) / 2)


def to_canonical_region(image: Mammogram, stored_mask: Mask) -> Region | None:
    """Map `stored_mask` to the grid of `image`; return None if it is outside that grid."""
    mask = warp_image(stored_mask.astype(np.float32), image.to_stored, image.breast.shape) > 0.5
    return Region.from_mask(mask) if mask.any() else None
