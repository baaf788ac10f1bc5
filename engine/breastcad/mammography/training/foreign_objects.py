"""Drawn pacemakers, ports and skin markers, as negatives: the collections have too few of them."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from breastcad.core.geometry import Floats
from breastcad.training.augmentation import sample_pose

_DEVICE_RATE = 0.7  # The rest are skin markers.
_DEVICE_RADIUS_MM, _MARKER_RADIUS_MM = (8, 28), (1, 7)


def draw_foreign_object(pixels: Floats, center: Floats, spacing_mm: float, rng: Generator) -> None:
    """Draw a random radiopaque object at the index `center` of `pixels`, in place.

    `pixels` are from 0 to 1, and 0 outside the breast. A device takes the top of an image's
    window, so the tissue is darkened too.
    """
    opacity = np.zeros(pixels.shape, np.uint8)
    if rng.random() < _DEVICE_RATE:
        _draw_device(opacity, center, rng.uniform(*_DEVICE_RADIUS_MM) / spacing_mm, rng)
        pixels *= rng.uniform(0.4, 1)
    else:
        radius = round(rng.uniform(*_MARKER_RADIUS_MM) / spacing_mm)
        thickness = cv2.FILLED if radius * spacing_mm < 2 else 2
        cv2.circle(opacity, _to_point(center), radius, 255, thickness)
    blurred = cv2.GaussianBlur(opacity, (0, 0), rng.uniform(0.15, 0.5) / spacing_mm)
    pixels += blurred * np.float32(1 / 255) * (1 - pixels) * (pixels > 0)


def _draw_device(opacity: NDArray[np.uint8], center: Floats, radius: float, rng: Generator) -> None:
    """Draw a case between an ellipse and a rectangle, with any leads and inner components."""
    for _ in range(rng.integers(3)):
        lead_radius = radius * rng.uniform(1, 2.5)
        lead_center = _to_point(rng.normal(center, lead_radius / 2))
        axes = round(lead_radius), round(lead_radius * rng.uniform(0.5, 1))
        cv2.ellipse(opacity, lead_center, axes, rng.uniform(0, 360), 0, 250, 230, 3)
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    outline = np.sign(circle) * np.abs(circle) ** rng.uniform(0.3, 1) * (1, rng.uniform(0.5, 1))
    pose = radius * sample_pose(rng, zoom=1)
    vertices = np.array([_to_point(point) for point in outline @ pose.T + center])
    cv2.fillPoly(opacity, [vertices], int(rng.choice([255, 255, 215])))
    for _ in range(rng.choice([0, 0, 2, 4])):
        first, second = map(_to_point, rng.uniform(-0.5, 0.5, (2, 2)) @ pose.T + center)
        cv2.rectangle(opacity, first, second, int(rng.integers(160, 256)), cv2.FILLED)


def _to_point(index: Floats) -> tuple[int, int]:
    """Convert a (row, column) index to OpenCV's (x, y)."""
    return round(index[1]), round(index[0])
