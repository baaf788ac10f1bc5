"""Random changes of pose and intensity that preserve a mass's label."""

import cv2
import numpy as np

from breastcad.core.geometry import Floats
from breastcad.core.planar import compute_local_mean


def sample_pose(rng: np.random.Generator, *, zoom: float, max_angle: float = np.pi) -> Floats:
    """Sample a 2×2 matrix that rotates, reflects, stretches slightly and scales.

    The scale is from 1/`zoom` to `zoom`, and the rotation within `max_angle` radians.
    """
    angle = rng.uniform(-max_angle, max_angle)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    stretch = np.exp(rng.uniform(-0.08, 0.08, 2)) * rng.choice([-1, 1], 2)
    return rotation * stretch * zoom ** rng.uniform(-1, 1)


def augment_exposure(pixels: Floats, tissue: Floats, rng: np.random.Generator) -> Floats:
    """Apply random gain, offset and noise to `pixels`, from 0 to 1, within the mask `tissue`."""
    noise = rng.standard_normal(pixels.shape, dtype=np.float32) * (0.02 * rng.random())
    return (pixels * rng.uniform(0.9, 1.1) + rng.uniform(-0.03, 0.03) + noise).clip(0, 1) * tissue


def augment_rendering(pixels: Floats, tissue: Floats, rng: np.random.Generator) -> Floats:
    """Simulate a vendor's processing of `pixels`, from 0 to 1, within the mask `tissue`.

    It varies the tone curve, thickness equalization, sharpening, blur and noise.
    """
    pixels = pixels.clip(0, 1) ** np.float32(np.exp(rng.uniform(-0.45, 0.5)))
    draw = rng.random()
    if draw < 0.35:
        background = compute_local_mean(pixels, tissue, int(rng.integers(15, 60)))
        detail = pixels - cv2.GaussianBlur(pixels, (0, 0), rng.uniform(1, 3))
        level = background + rng.uniform(0.2, 0.8) * (rng.uniform(0.2, 0.5) - background)
        pixels = level + rng.uniform(0.9, 1.6) * (pixels - background + rng.random() * detail)
    elif draw < 0.6:
        pixels = np.asarray(cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.4, 1)))
    if rng.random() < 0.5:
        noise = rng.random(pixels.shape, dtype=np.float32) - 0.5
        pixels = pixels + noise * (0.1 * rng.random() ** 2)
    return (pixels * rng.uniform(0.8, 1.15)).clip(0, 1) * tissue
