"""Images from closed formulas. Only NumPy is imported, so any release can load this module."""

import numpy as np

MAMMOGRAM_SPACING_MM = (0.2, 0.2)
MASS_CENTER = (330, 170)
VOLUME_SPACING_MM = 0.8


def _make_texture(shape, seed):
    """Return a sum of plane waves with a standard deviation of about 1."""
    rng = np.random.RandomState(seed)  # The legacy generator's stream is frozen across versions.
    indices = np.indices(shape, sparse=True)
    texture = np.zeros(shape, np.float32)
    for _ in range(18):
        frequencies = rng.normal(0, 0.12, len(shape))
        phase = sum(frequency * axis for frequency, axis in zip(frequencies, indices, strict=True))
        texture += np.sin(phase + rng.uniform(0, 6))
    return texture / 3


def make_mammogram_pixels(seed, *, has_mass=False):
    """Return a uint16 view with the chest wall on the left, and a lobulated mass if requested."""
    rows, columns = np.indices((600, 450))
    thickness = np.sqrt(np.maximum(1 - ((rows - 300) / 280) ** 2 - (columns / 380) ** 2, 0))
    pixels = (0.45 + 0.012 * _make_texture(rows.shape, seed)) * thickness**0.5
    if has_mass:
        offsets = rows - MASS_CENTER[0], columns - MASS_CENTER[1]
        radius = 42 + 5 * np.sin(7 * np.arctan2(*offsets))
        pixels += 0.2 * np.sqrt(np.maximum(1 - (np.hypot(*offsets) / radius) ** 2, 0))
    return np.rint(pixels * 65535).astype(np.uint16)


def make_volume_hu():
    """Return a ball of fat with islands of gland and an ellipsoidal mass, in int16 HU."""
    shape = (80, 80, 80)
    offsets_mm = (np.moveaxis(np.indices(shape), 0, -1) - 39.5) * VOLUME_SPACING_MM
    radii_mm = np.linalg.norm(offsets_mm, axis=-1)
    is_mass = np.linalg.norm((offsets_mm - (5, -3, 2)) / (7, 5, 6), axis=-1) < 1
    is_gland = (_make_texture((240, 80, 80), 0)[::3] > 1) & (radii_mm < 24)
    return np.select([is_mass, is_gland, radii_mm < 28], [70, 30, -120], -1000).astype(np.int16)
