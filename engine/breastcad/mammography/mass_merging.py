"""Merging of outlines that are pieces of one confluent mass."""

import cv2
import numpy as np
from scipy import ndimage
from skimage.draw import polygon2mask

from breastcad.core.geometry import Floats, Mask
from breastcad.core.images import Mammogram

_MAX_GAP_MM = 2
_SMOOTHING_SIGMA_MM = 1
# Between two separate masses, the intensity falls by more than this fraction of their contrast.
_MAX_INTENSITY_DROP = 0.6


def merge_confluent_outlines(image: Mammogram, first: Floats, second: Floats) -> Mask | None:
    """Return the mask of one mass that has both outlines as pieces, or None if they are separate.

    Two pieces are confluent if they touch and no fat lies on the line between their centroids.
    """
    max_gap = _MAX_GAP_MM / image.spacing_mm
    masks = [polygon2mask(image.pixels.shape, outline) for outline in (first, second)]
    if not all(mask.any() for mask in masks):
        return None
    if ndimage.distance_transform_edt(~masks[0])[masks[1]].min() > max_gap:
        return None

    smoothed = cv2.GaussianBlur(image.pixels, (0, 0), _SMOOTHING_SIGMA_MM / image.spacing_mm)
    level = min(float(smoothed[mask].mean()) for mask in masks)
    contrast = level - np.median(image.pixels[image.breast])
    start, end = (np.argwhere(mask).mean(axis=0) for mask in masks)
    profile = ndimage.map_coordinates(smoothed, np.linspace(start, end, 100).T, order=1)
    if profile.min() < level - _MAX_INTENSITY_DROP * contrast:
        return None

    # Closing with a disk much wider than the gap joins the pieces by a broad neck.
    union, radius = masks[0] | masks[1], 3 * max_gap
    dilated = ndimage.distance_transform_edt(~union) <= radius
    return ndimage.binary_fill_holes(union | (ndimage.distance_transform_edt(dilated) > radius))
