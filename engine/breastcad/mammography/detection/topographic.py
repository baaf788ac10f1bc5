"""The detector of Tan 2017, after Zheng: difference of Gaussians, topographic growth, a network."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from skimage.feature import peak_local_max
from torch import Tensor, nn

from breastcad.core.geometry import Floats, Mask
from breastcad.core.images import Mammogram
from breastcad.mammography.detection.candidate import MassCandidate
from breastcad.networks.compute import get_device, to_array, to_tensor

REGION_FEATURE_NAMES = (
    "breast_mean",
    "breast_fluctuation_mean",
    "breast_fluctuation_sd",
    "conspicuity",
    "radial_length_mean",
    "radial_length_sd",
    "radial_length_skewness",
    "perimeter_squared_over_area",
    "intensity_sd",
    "boundary_gradient_sd",
    "boundary_gradient_skewness",
    "surround_sd",
    "surround_fluctuation",
    "peak_offset",
)

TOPOGRAPHIC_SPACING_MM = 0.4  # The published kernel sizes are in pixels of this spacing.

_KERNEL_PIXELS = (7, 51)
_MAX_PEAK_COUNT, _MIN_PEAK_DISTANCE_MM = 50, 5
_RING_MM = (15, 20)
_LAYER_DEPTHS = (0.3, 0.5, 0.7)
_DIAMETER_MM = (4, 50)
_SURROUND_PIXELS = 10
_MAX_RADIUS_PX = round(0.7 * _DIAMETER_MM[1] / TOPOGRAPHIC_SPACING_MM)


@dataclass(frozen=True, eq=False)
class GrownRegion:
    """The centroid of a region, and its values of `REGION_FEATURE_NAMES`."""

    center: Floats
    features: Floats


class TopographicDetector(nn.Module):
    """The network that scores grown regions from their standardized features."""

    mean: Tensor
    spread: Tensor
    spacings_mm = (TOPOGRAPHIC_SPACING_MM,)

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(len(REGION_FEATURE_NAMES)))
        self.register_buffer("spread", torch.ones(len(REGION_FEATURE_NAMES)))
        self.network = nn.Sequential(
            nn.Linear(len(REGION_FEATURE_NAMES), 7), nn.Tanh(), nn.Linear(7, 1)
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.network((features - self.mean) / self.spread)[:, 0]

    @torch.no_grad()
    def detect(
        self, image: Mammogram, count: int, marked: Sequence[Floats] = ()
    ) -> list[MassCandidate]:
        """Return a candidate at each `marked` point, then the `count` highest-scoring regions."""
        regions = grow_regions(image)
        features = np.reshape(
            [region.features for region in regions], (-1, len(REGION_FEATURE_NAMES))
        )
        scores = to_array(self(to_tensor(features, get_device(self))).sigmoid())
        centers = np.reshape([region.center for region in regions], (-1, 2))

        def score_marked_point(point: Floats) -> MassCandidate:
            distances_mm = np.linalg.norm(centers - point, axis=1) * image.spacing_mm
            return MassCandidate(
                point, float(scores.max(where=distances_mm < _MIN_PEAK_DISTANCE_MM, initial=0))
            )

        detected = [
            MassCandidate(centers[row], float(scores[row])) for row in np.argsort(-scores)[:count]
        ]
        return [*map(score_marked_point, marked), *detected]


def grow_regions(image: Mammogram) -> list[GrownRegion]:
    """Grow regions from the strongest difference-of-Gaussians peaks, and compute their features."""
    original, image = image, image.resample(TOPOGRAPHIC_SPACING_MM)
    to_original = image.get_transform_to(original)
    weights = image.breast.astype(np.float32)
    smoothed, background = (
        cv2.GaussianBlur(image.pixels, (width, width), width / 6)
        / (cv2.GaussianBlur(weights, (width, width), width / 6) + 1e-6)
        * weights
        for width in _KERNEL_PIXELS
    )
    peaks = peak_local_max(
        smoothed - background,
        min_distance=round(_MIN_PEAK_DISTANCE_MM / TOPOGRAPHIC_SPACING_MM),
        threshold_abs=0,
        exclude_border=False,
        num_peaks=_MAX_PEAK_COUNT,
    )
    fluctuation = ndimage.morphological_gradient(image.pixels, size=5)
    gradient = np.hypot(*np.gradient(smoothed))
    breast_fluctuation = fluctuation[image.breast]
    breast_features = [
        image.pixels[image.breast].mean(),
        breast_fluctuation.mean(),
        breast_fluctuation.std(),
    ]

    regions = []
    is_claimed = np.zeros_like(image.breast)
    for peak in peaks:
        corner = np.maximum(peak - _MAX_RADIUS_PX, 0)
        box = tuple(
            slice(low, high + _MAX_RADIUS_PX + 1) for low, high in zip(corner, peak, strict=True)
        )
        if is_claimed[tuple(peak)]:
            continue
        mask = _grow_region(smoothed[box], image.breast[box], peak - corner)
        if mask is None or (is_claimed[box] & mask).any():
            continue
        is_claimed[box] |= mask
        maps = (plane[box] for plane in (image.pixels, fluctuation, gradient))
        features = _compute_region_features(mask, image.breast[box], peak - corner, *maps)
        center = to_original(corner + np.argwhere(mask).mean(axis=0))
        regions.append(GrownRegion(center, np.array([*breast_features, *features])))
    return regions


def _grow_region(smoothed: Floats, breast: Mask, peak: Floats) -> Mask | None:
    """Return the outermost of up to three nested layers, or None unless two are mass-sized."""
    rows, columns = np.ogrid[: smoothed.shape[0], : smoothed.shape[1]]
    radii_mm = np.hypot(rows - peak[0], columns - peak[1]) * TOPOGRAPHIC_SPACING_MM
    ring = breast & (radii_mm >= _RING_MM[0]) & (radii_mm <= _RING_MM[1])
    peak_value = smoothed[tuple(peak)]
    if not ring.any() or (contrast := peak_value - np.median(smoothed[ring])) <= 0:
        return None

    layers: list[Mask] = []
    for depth in _LAYER_DEPTHS:
        _, labels = cv2.connectedComponents(
            (smoothed >= peak_value - depth * contrast).view(np.uint8)
        )
        layer = labels == labels[tuple(peak)]
        if _compute_compactness(layer) > 4 * np.pi / 0.3 or (
            layers and _has_leaked(layers[-1], layer)
        ):
            break
        layers.append(layer)
    if len(layers) < 2:
        return None
    diameter_mm = 2 * _compute_equivalent_radius(layers[-1]) * TOPOGRAPHIC_SPACING_MM
    return layers[-1] if _DIAMETER_MM[0] <= diameter_mm <= _DIAMETER_MM[1] else None


def _has_leaked(inner: Mask, outer: Mask) -> bool:
    shift = np.argwhere(outer).mean(axis=0) - np.argwhere(inner).mean(axis=0)
    return bool(
        outer.sum() > 4 * inner.sum() or np.linalg.norm(shift) > _compute_equivalent_radius(inner)
    )


def _compute_region_features(
    mask: Mask, breast: Mask, peak: Floats, pixels: Floats, fluctuation: Floats, gradient: Floats
) -> list[float | np.floating]:
    surround = ndimage.binary_dilation(mask, iterations=_SURROUND_PIXELS) & ~mask & breast
    boundary = _trace_boundary(mask)
    center = np.argwhere(mask).mean(axis=0)
    radial = np.linalg.norm(boundary - center, axis=1)
    radial /= radial.max()
    boundary_gradients = gradient[tuple(boundary.T)]
    contrast = pixels[mask].mean() - pixels[surround].mean()
    return [
        contrast / (fluctuation[surround].mean() + 1e-3),
        radial.mean(),
        radial.std(),
        _compute_skewness(radial),
        _compute_compactness(mask),
        pixels[mask].std(),
        boundary_gradients.std(),
        _compute_skewness(boundary_gradients),
        pixels[surround].std(),
        fluctuation[surround].mean(),
        float(np.linalg.norm(peak - center)) / _compute_equivalent_radius(mask),
    ]


def _trace_boundary(mask: Mask) -> NDArray:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return contours[0][:, 0, ::-1]


def _compute_compactness(mask: Mask) -> float:
    return cv2.arcLength(_trace_boundary(mask).copy(), closed=True) ** 2 / float(mask.sum())


def _compute_equivalent_radius(mask: Mask) -> float:
    return float(np.sqrt(mask.sum() / np.pi))


def _compute_skewness(values: Floats) -> float:
    return float(np.mean((values - values.mean()) ** 3) / (values.std() ** 3 + 1e-12))
