"""Removal of a breast implant from the searched part of a view."""

from dataclasses import replace

import cv2
import numpy as np

from breastcad.core.geometry import Mask
from breastcad.core.images import Mammogram
from breastcad.mammography.anatomy import dilate_mask, select_largest_component

_MIN_INTENSITY = 0.8  # An implant sets the top of the canonical window.
_MIN_THICKNESS_MM, _MIN_LENGTH_MM = 20, 50
_MAX_CHEST_WALL_DISTANCE_MM = 5
_MIN_SOLIDITY = 0.9
_MARGIN_MM = 2  # Covers the bright rim, where the implant thins out.


def exclude_implant(image: Mammogram) -> Mammogram:
    """Return `image` with its implant outside the breast mask, so that only tissue is searched.

    An image without `has_implant` is returned unchanged: by its pixels alone, a very large and
    dense mass could be taken for an implant.
    """
    if not image.has_implant or (implant := _segment_implant(image)) is None:
        return image
    tissue = image.breast & ~implant
    return replace(image, pixels=image.pixels * tissue, breast=tissue) if tissue.any() else image


def _segment_implant(image: Mammogram) -> Mask | None:
    """Return the large, convex and opaque region at the chest wall, or None if there is none."""
    thickness = _MIN_THICKNESS_MM / image.spacing_mm
    is_opaque = cv2.medianBlur(image.pixels, 5) > _MIN_INTENSITY
    opened = dilate_mask(~dilate_mask(~is_opaque, thickness), thickness)
    if not opened.any():
        return None
    region = select_largest_component(opened).astype(np.uint8)
    hull = cv2.convexHull(cv2.findNonZero(region))
    left, _, _, height = np.multiply(cv2.boundingRect(hull), image.spacing_mm)
    if (
        left > _MAX_CHEST_WALL_DISTANCE_MM
        or height < _MIN_LENGTH_MM
        or region.sum() < _MIN_SOLIDITY * cv2.contourArea(hull)
    ):
        return None
    return dilate_mask(cv2.fillConvexPoly(region, hull, 1) > 0, 2 * _MARGIN_MM / image.spacing_mm)
