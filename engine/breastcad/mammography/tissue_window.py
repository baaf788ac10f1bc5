"""An intensity window that depends on the breast's interior alone."""

from dataclasses import replace

import cv2
import numpy as np

from breastcad.core.images import Mammogram

_SKIN_MARGIN_MM = 5
_PERCENTILES = (1, 99.9)
_FAT_LEVEL = 0.08  # Of the window's width: keeps the darkest fat above the background's zero.


def apply_tissue_window(image: Mammogram) -> Mammogram:
    """Return `image` with the tissue more than 5 mm from the skin stretched from 0 to 1.

    The canonical window includes the skin line, where unwindowed images fall to the level of air.
    On such images it leaves the tissue a quarter of the contrast that it has on windowed ones.
    """
    depth = cv2.distanceTransform(image.breast.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3)
    interior = depth >= min(_SKIN_MARGIN_MM / image.spacing_mm, depth.max() / 2)
    low, high = map(float, np.percentile(image.pixels[interior], _PERCENTILES))
    if high <= low:
        return image
    low -= _FAT_LEVEL * (high - low)
    source = image.source
    if source:
        start, stop = source.window
        window = (start + low * (stop - start), start + high * (stop - start))
        source = replace(source, window=window)
    pixels = np.clip((image.pixels - low) / (high - low), 0, 1) * image.breast
    return replace(image, pixels=pixels, source=source)
