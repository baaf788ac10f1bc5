"""The 28 descriptors of a mass's shape and contour. Lengths are in pixels."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from breastcad.core.geometry import Floats
from breastcad.radiomics.catalog import FeatureBlock
from breastcad.radiomics.contour import POINT_COUNT, compute_distance_transform
from breastcad.radiomics.first_order import MOMENTS, Groups, compute_entropy, divide_or_zero
from breastcad.radiomics.mass_patch import MassPatch

_GEOMETRY = (
    "area",
    "perimeter",
    "circularity",
    "eccentricity",
    "solidity",
    "convexity",
    "extent",
    "axis_ratio",
)
_DISTANCE = (*MOMENTS, "entropy", "mean_crossings", "roughness", "area_ratio")
_BANDS = {"low": 0, "middle": 4, "high": 12}  # The first harmonic of each band.
_DEPTHS = ("count", "mean_depth", "maximum_depth")
_SPICULE_DISC = (np.hypot(*np.ogrid[-3:4, -3:4]) <= 3).astype(np.uint8)
_MIN_DEPTH_PX = 1.5  # Smaller protrusions and concavities are artifacts of the pixel grid.


def _compute_geometry(mass: MassPatch) -> list[float]:
    moments, polygon, perimeter = mass.moments, mass.contour.polygon, mass.contour.perimeter
    area, hull, enclosed = moments["m00"], cv2.convexHull(polygon), cv2.contourArea(polygon)
    # A pixel is a unit square, whose own variance is 1/12 along any axis.
    mean_variance = (moments["mu20"] + moments["mu02"]) / (2 * area) + 1 / 12
    half_difference = np.hypot((moments["mu20"] - moments["mu02"]) / 2, moments["mu11"]) / area
    squared_ratio = (mean_variance - half_difference) / (mean_variance + half_difference)
    _, _, width, height = cv2.boundingRect(mass.mask.view(np.uint8))
    return [
        area,
        perimeter,
        4 * np.pi * enclosed / perimeter**2,
        np.sqrt(1 - squared_ratio),
        enclosed / cv2.contourArea(hull),
        cv2.arcLength(hull, closed=True) / perimeter,
        area / (width * height),
        np.sqrt(squared_ratio),
    ]


def _compute_radii(mass: MassPatch) -> Floats:
    """Return the contour's distances from the centroid, as fractions of their maximum."""
    radii = np.abs(mass.contour.points - mass.centroid)
    return radii / radii.max()


def _compute_centroid_distance(mass: MassPatch) -> list[float]:
    """Kilday's (1993) measures of normalized radial length."""
    radii = _compute_radii(mass)
    excess = radii - radii.mean()
    return [
        *Groups([POINT_COUNT]).compute_moments(radii)[:, 0],
        float(compute_entropy(np.bincount((radii * 99.999).astype(int)))),
        float(np.sum((excess > 0) != np.roll(excess > 0, 1))),
        float(np.abs(radii - np.roll(radii, 1)).mean()),
        float(np.maximum(excess, 0).mean() / radii.mean()),
    ]


def _compute_fourier_bands(mass: MassPatch) -> Floats:
    """Return the non-circular energy per band, of the contour and of the centroid distance."""
    energy = np.abs(np.fft.fft([mass.contour.points, _compute_radii(mass)])) ** 2
    energy[:, 0] = energy[0, 1] = 0
    harmonics = np.abs(np.fft.fftfreq(POINT_COUNT, 1 / POINT_COUNT))
    bands = energy @ np.eye(len(_BANDS))[np.digitize(harmonics, list(_BANDS.values())) - 1]
    return divide_or_zero(bands, bands.sum(axis=1, keepdims=True))


def _summarize_depths(depths: Floats) -> list[float]:
    depths = depths[depths >= _MIN_DEPTH_PX]
    return [depths.size, float(depths.mean()), float(depths.max())] if depths.size else [0, 0, 0]


def _measure_spicules(mass: MassPatch) -> list[float]:
    """Measure the components that a morphological opening removes, by distance from the rest."""
    mask = mass.mask.view(np.uint8)
    opened = cv2.morphologyEx(mask, cv2.MORPH_OPEN, _SPICULE_DISC)
    if not opened.any():
        return _summarize_depths(np.empty(0))
    count, labels = cv2.connectedComponents(mask - opened)
    removed = labels > 0
    depths = np.zeros(count, dtype=np.float32)
    np.maximum.at(
        depths, labels[removed].astype(int), compute_distance_transform(opened == 0)[removed]
    )
    return _summarize_depths(depths)


def _measure_lobes(mass: MassPatch) -> list[float]:
    """Measure the concavities between lobes, by depth below each edge of the convex hull."""
    points = mass.contour.points
    corners = np.sort(cv2.convexHull(mass.contour.polygon, returnPoints=False).astype(int).ravel())
    points, corners = np.roll(points, -corners[0]), corners - corners[0]
    edges = np.roll(points[corners], -1) - points[corners]
    edge = np.searchsorted(corners, np.arange(POINT_COUNT), side="right") - 1
    depths = ((points - points[corners][edge]) * np.exp(-1j * np.angle(edges))[edge]).imag
    return _summarize_depths(np.maximum.reduceat(np.abs(depths), corners))


def build_shape_blocks() -> Iterator[FeatureBlock[MassPatch]]:
    """Yield the feature blocks of the `shape` scope."""

    def qualify_names(family: str, measures: Sequence[str]) -> list[str]:
        return [f"shape.{family}.{measure}" for measure in measures]

    fractions = [f"{curve}.{band}" for curve in ("contour", "centroid_distance") for band in _BANDS]
    yield FeatureBlock(qualify_names("geometry", _GEOMETRY), _compute_geometry)
    yield FeatureBlock(qualify_names("centroid_distance", _DISTANCE), _compute_centroid_distance)
    yield FeatureBlock(qualify_names("fourier", fractions), _compute_fourier_bands)
    yield FeatureBlock(qualify_names("spicules", _DEPTHS), _measure_spicules)
    yield FeatureBlock(qualify_names("lobes", _DEPTHS), _measure_lobes)
