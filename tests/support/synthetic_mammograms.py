"""Small canonical mammograms and candidates whose content is known exactly."""

import cv2
import numpy as np

from breastcad.core.categories import Side, View
from breastcad.core.geometry import Affine
from breastcad.core.images import Mammogram
from breastcad.mammography.position import Position
from breastcad.mammography.view_candidates import ViewCandidate

ROWS, COLUMNS = np.mgrid[:120, :70]
BREAST = np.hypot((ROWS - 59.5) / 60, COLUMNS / 70) < 1


def make_mammogram(seed, *, side=Side.LEFT, view=View.CC, has_mass=False):
    noise = np.random.default_rng(seed).random(BREAST.shape, dtype=np.float32)
    pixels = cv2.GaussianBlur(noise, (0, 0), 1.5) * 0.8
    pixels[np.hypot(ROWS - 75, COLUMNS - 30) < 15] += 0.4 * has_mass
    return Mammogram(
        id=f"{seed}-{side}{view}",
        side=side,
        view=view,
        pixels=pixels * BREAST,
        breast=BREAST,
        to_stored=Affine(np.eye(3)),
        stored_shape=BREAST.shape,
    )


def make_candidate(side=Side.LEFT, view=View.CC, *, detection, depth_mm=40, across_mm=0):
    """Return a candidate on the image named after its side and view, such as "LCC"."""
    return ViewCandidate(
        image_id=f"{side}{view}",
        center=np.array([across_mm, depth_mm], float),
        position=Position(side, view, depth_mm, across_mm, breast_depth_mm=120),
        detection=detection,
        suspicion=0.5,
        malignancy=0.5,
    )
