"""A mask's boundary as a smooth curve, and the distance to it."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from scipy import ndimage

from breastcad.core.geometry import Floats, Mask

POINT_COUNT = 256
_UPSAMPLING_FACTOR = 3  # Tracing on a finer grid gives even a single pixel a closed boundary.


@dataclass(frozen=True, eq=False)
class Contour:
    """`POINT_COUNT` evenly spaced points, as column + i × row, in order of increasing argument."""

    points: np.ndarray
    perimeter: float

    @classmethod
    def from_mask(cls, mask: Mask) -> Self:
        """Trace the outer boundary of the largest component of `mask`, smoothed over one pixel."""
        upsampled = (
            mask.view(np.uint8)
            .repeat(_UPSAMPLING_FACTOR, axis=1)
            .repeat(_UPSAMPLING_FACTOR, axis=0)
        )
        contours, _ = cv2.findContours(upsampled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        traced = (max(contours, key=cv2.contourArea)[::-1, 0] + 0.5) / _UPSAMPLING_FACTOR - 0.5
        curve = ndimage.gaussian_filter1d(traced, _UPSAMPLING_FACTOR, axis=0, mode="wrap") @ [1, 1j]
        closed = np.append(curve, curve[0])
        arc_lengths = np.append(0, np.abs(np.diff(closed)).cumsum())
        points = np.interp(
            np.arange(POINT_COUNT) * arc_lengths[-1] / POINT_COUNT, arc_lengths, closed
        )
        return cls(points, float(arc_lengths[-1]))

    @property
    def normals(self) -> np.ndarray:
        """The outward unit normal at each point."""
        return np.exp(1j * np.angle(np.roll(self.points, -2) - np.roll(self.points, 2))) / 1j

    @property
    def polygon(self) -> Floats:
        """The points as an OpenCV polygon."""
        return np.column_stack([self.points.real, self.points.imag]).astype(np.float32)


def compute_distance_transform(mask: Mask) -> np.ndarray:
    """Return the distance in pixels from each pixel of `mask` to the nearest background pixel."""
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def compute_signed_distance(mask: Mask) -> Floats:
    """Return each pixel's distance from the edge of `mask` in pixels, positive outside."""
    return np.where(
        mask, 0.5 - compute_distance_transform(mask), compute_distance_transform(~mask) - 0.5
    )
