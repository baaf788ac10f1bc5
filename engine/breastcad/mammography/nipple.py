"""Localization of the nipple on the skin line of a mammogram.

A conditional logistic model scores each point of the skin line. The point that is farthest from
the chest wall is not enough: in a pendulous breast the nipple is often centimeters below it.
"""

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist
from scipy.special import softmax

from breastcad.core.categories import View
from breastcad.core.geometry import Floats
from breastcad.core.images import Mammogram

# Fitted by tests/benchmarks/nipple_position.py, in the column order of `compute_skin_features`.
_FEATURE_WEIGHTS = np.array([1.55, 2.66, 0.64, 0.51])
_MLO_TILT = np.radians(20)
_MASK_MARGIN_MM = 2  # Smoothing places the edge of the breast mask this far outside the skin.
_ANTERIOR_BAND_MM = 30


def locate_nipple(image: Mammogram) -> Floats:
    """Return the (row, column) of the base of the nipple in `image`."""
    points, features = compute_skin_features(image)
    probabilities = softmax(features @ _FEATURE_WEIGHTS)
    expected_errors = cdist(points, points) @ probabilities
    return points[expected_errors.argmin()]


def compute_skin_features(image: Mammogram) -> tuple[Floats, Floats]:
    """Return points 1 mm apart on the skin line of `image`, and four features of each.

    The features are the distance from the chest wall in cm relative to the farthest point, the
    protrusion of the contour in mm, the absolute contrast just under the skin (the nipple or its
    shadow), and the contrast of the subareolar tissue.
    """
    contour_mm = _trace_skin_line(image)
    tangents = ndimage.gaussian_filter1d(contour_mm, 10, axis=0, order=1, mode="nearest")
    normals = tangents[:, ::-1] * (-1, 1) / np.linalg.norm(tangents, axis=1, keepdims=True)

    tilt = _MLO_TILT if image.view is View.MLO else 0
    projections_mm = _smooth(contour_mm, 3) @ (np.sin(tilt), np.cos(tilt))
    setbacks_mm = projections_mm.max() - projections_mm
    offsets_mm = ((_smooth(contour_mm, 1.5) - _smooth(contour_mm, 7)) * normals).sum(axis=1)
    protrusions_mm = np.clip(offsets_mm - _smooth(offsets_mm, 12), 0, 2)

    def compute_contrast(depths_mm: range, sigma_mm: float, background_sigma_mm: float) -> Floats:
        points_mm = contour_mm.T[..., None] - normals.T[..., None] * np.array(depths_mm)
        profile = ndimage.map_coordinates(image.pixels, points_mm / image.spacing_mm, order=1)
        profile = profile.mean(axis=1)
        contrast = _smooth(profile, sigma_mm) - _smooth(profile, background_sigma_mm)
        return contrast / (contrast[setbacks_mm < _ANTERIOR_BAND_MM].std() + 0.005)

    features = [
        -setbacks_mm / 10,
        protrusions_mm,
        abs(compute_contrast(range(1, 5), 3, 15)),
        compute_contrast(range(5, 12), 4, 20),
    ]
    skin_mm = _smooth(contour_mm, 5) - _MASK_MARGIN_MM * normals
    return skin_mm / image.spacing_mm, np.column_stack(features)


def _trace_skin_line(image: Mammogram) -> Floats:
    """Return the anterior edge of the breast mask in mm, top to bottom, in steps of 1 mm."""
    rows = np.flatnonzero(image.breast.any(axis=1))
    columns = image.breast.shape[1] - 1 - image.breast[rows, ::-1].argmax(axis=1)
    edge_mm = _smooth(np.column_stack([rows, columns]) * image.spacing_mm, 0.8 / image.spacing_mm)
    arc_lengths_mm = np.append(0, np.linalg.norm(np.diff(edge_mm, axis=0), axis=1).cumsum())
    steps_mm = np.arange(arc_lengths_mm[-1])
    return np.column_stack([np.interp(steps_mm, arc_lengths_mm, axis) for axis in edge_mm.T])


def _smooth(values: Floats, sigma: float) -> Floats:
    return ndimage.gaussian_filter1d(values, sigma, axis=0, mode="nearest")
