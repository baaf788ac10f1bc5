"""Segmentation of the breast and the pectoral muscle on a mammogram."""

import cv2
import numpy as np
from scipy import ndimage

from breastcad.core.categories import View
from breastcad.core.errors import UnusableImageError
from breastcad.core.geometry import Floats, Mask
from breastcad.core.images import Mammogram

CRANIOCAUDAL_VIEWS = frozenset({View.CC, View.XCC, View.XCCL, View.XCCM})

_MIN_BREAST_AREA_MM2 = 1000
_SMOOTHING_MM = 2
_GAP_MM = 5  # Black fat between strands of tissue is narrower than this.
_BRIDGE_MM = 14  # Labels and film borders join the breast by bridges narrower than this.


def segment_breast(pixels: Floats, spacing_mm: float) -> Mask:
    """Return the breast mask of `pixels`, without labels or film borders.

    `pixels` are square, of `spacing_mm`, with tissue bright. Raises `UnusableImageError` if no
    region is large enough to be a breast.
    """
    gap_px, bridge_px = _GAP_MM / spacing_mm, _BRIDGE_MM / spacing_mm
    smoothed = cv2.blur(pixels, (round(_SMOOTHING_MM / spacing_mm),) * 2)
    low, high = np.percentile(smoothed[::2, ::2], [1, 97])
    threshold = low + 0.08 * (high - low)
    # Processed digital images show fat nearly black, so lower the threshold to the background.
    air = ~dilate_mask(smoothed > threshold, bridge_px)
    if air.any():
        threshold = min(threshold, np.percentile(smoothed[air], 95) + 0.025 * (high - low))
    gaps = dilate_mask(~dilate_mask(smoothed > threshold, gap_px), gap_px)
    core = select_largest_component(~dilate_mask(gaps, bridge_px, border_value=True))
    breast = ndimage.binary_fill_holes(dilate_mask(core, bridge_px))
    if breast.sum() * spacing_mm**2 < _MIN_BREAST_AREA_MM2:
        raise UnusableImageError("no breast was found in the image")
    return breast


def segment_pectoral_muscle(image: Mammogram) -> Mask:
    """Return the triangular mask of the pectoral muscle, which is empty in craniocaudal views."""
    edge = find_pectoral_edge(image)
    if edge is None:
        return np.zeros_like(image.breast)
    rows, columns = np.ogrid[: image.breast.shape[0], : image.breast.shape[1]]
    return image.breast & (rows / edge[0] + columns / edge[1] < 1)


def find_pectoral_edge(image: Mammogram) -> Floats | None:
    """Return the row and column intercepts of the muscle's edge, or None in craniocaudal views.

    The edge is the straight line across which the intensity most consistently decreases.
    """
    if image.view in CRANIOCAUDAL_VIEWS:
        return None
    smoothed = cv2.GaussianBlur(image.pixels, (0, 0), 1.5 / image.spacing_mm)
    inner = ~dilate_mask(~image.breast, 20 / image.spacing_mm)
    darkening = -np.stack(np.gradient(smoothed), axis=-1) * inner[..., None]
    darkening /= np.linalg.norm(darkening, axis=-1, keepdims=True) + 0.004

    height, width = image.breast.shape
    fractions = np.meshgrid(np.linspace(0.25, 0.95, 36), np.linspace(0.08, 0.7, 48))
    edges = np.stack(fractions, axis=-1).reshape(-1, 2) * (height - 1, width - 1)
    edge_fractions = np.linspace(0.05, 0.95, 40)
    points = np.rint(
        edges[:, None] * np.stack([edge_fractions, 1 - edge_fractions], axis=-1)
    ).astype(int)
    normals = edges[:, ::-1] / np.linalg.norm(edges, axis=1, keepdims=True)
    strength = np.einsum("lpd,ld->l", darkening[points[..., 0], points[..., 1]], normals)
    return edges[strength.argmax()]


def compute_outward_axis(view: View, pectoral_edge: Floats | None) -> Floats:
    """Return the unit (row, column) direction from the chest wall to the nipple."""
    edge = pectoral_edge if view is View.MLO else None
    tilt = 0.0 if edge is None else np.clip(np.arctan2(edge[1], edge[0]), *np.radians([10, 30]))
    return np.array([np.sin(tilt), np.cos(tilt)])


def dilate_mask(mask: Mask, diameter_px: float, *, border_value: bool = False) -> Mask:
    """Dilate `mask` with a disk of `diameter_px`. Pixels beyond the image have `border_value`."""
    padded = np.pad(~mask, 1, constant_values=not border_value).view(np.uint8)
    distance = cv2.distanceTransform(padded, cv2.DIST_L2, cv2.DIST_MASK_5)[1:-1, 1:-1]
    return distance <= diameter_px / 2


def select_largest_component(mask: Mask) -> Mask:
    """Return the largest 4-connected component of `mask`."""
    label_count, labels, stats, _ = cv2.connectedComponentsWithStats(
        mask.view(np.uint8), connectivity=4
    )
    return mask if label_count == 1 else labels == 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
