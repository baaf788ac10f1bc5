"""Primitives of simulated tissue: random fields, random paths and tubes."""

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy import fft

from breastcad.core.geometry import Floats


def generate_power_law_noise(
    rng: Generator,
    shape: tuple[int, ...],
    spacing_mm: ArrayLike,
    *,
    beta: float,
    scales_mm: tuple[float, float],
) -> Floats:
    """Generate a unit-variance field whose power spectrum falls as 1/f^`beta`.

    `scales_mm` has the shortest and the longest wavelength of that power law.
    """
    padded = [fft.next_fast_len(n, real=True) for n in shape]
    steps = np.broadcast_to(spacing_mm, len(shape))
    axes = [fft.fftfreq(n, step).astype(np.float32) for n, step in zip(padded, steps, strict=True)]
    axes[-1] = axes[-1][: padded[-1] // 2 + 1]
    squared_frequency = sum(f**2 for f in np.meshgrid(*axes, indexing="ij", sparse=True))
    finest, coarsest = map(float, scales_mm)
    gain = (squared_frequency + coarsest**-2) ** (-beta / 4) * np.exp(
        -squared_frequency * finest**2
    )
    white = rng.standard_normal((*gain.shape, 2), dtype=np.float32).view(np.complex64)[..., 0]
    field = fft.irfftn(white * gain, padded)[tuple(slice(n) for n in shape)]
    return (field - field.mean()) / field.std()


def apply_ramp(values: Floats, width: float) -> Floats:
    """Map `values` linearly from [-`width`/2, `width`/2] to [0, 1], and clip the result."""
    return np.clip(values / float(width) + 0.5, 0, 1)


def normalize_vectors(vectors: ArrayLike) -> Floats:
    """Scale each vector along the last axis of `vectors` to unit length."""
    return np.asarray(vectors) / np.linalg.norm(vectors, axis=-1, keepdims=True)


def generate_random_path(
    rng: Generator,
    start: ArrayLike,
    heading: ArrayLike,
    *,
    length_mm: float,
    step_mm: float,
    bend: float,
) -> Floats:
    """Generate points `step_mm` apart from `start`, initially in the direction `heading`.

    The direction follows a random walk with a standard deviation of `bend` per √mm.
    """
    point_count = max(2, round(length_mm / step_mm))
    drift = rng.normal(0, bend * step_mm**0.5, (point_count, np.size(start))).cumsum(axis=0)
    return np.asarray(start) + (
        normalize_vectors(normalize_vectors(heading) + drift) * step_mm
    ).cumsum(axis=0)


def rasterize_tube(
    path_mm: Floats, radii_mm: Floats, spacing_mm: Floats, shape: tuple[int, ...]
) -> tuple[tuple[np.ndarray, ...], Floats]:
    """Return the indices of the voxels that a tube intersects, and the fraction filled of each.

    The tube has radius `radii_mm[i]` at `path_mm[i]`. An index may occur more than once.
    """
    radius_voxels = np.ceil(radii_mm.max() / spacing_mm).astype(int)
    offsets = np.argwhere(np.ones(2 * radius_voxels + 1)) - radius_voxels
    voxels = np.rint(path_mm / spacing_mm).astype(int)[:, None] + offsets
    distance = np.linalg.norm(voxels * spacing_mm - path_mm[:, None], axis=-1)
    voxel_mm, radii = float(spacing_mm.mean()), radii_mm[:, None]
    fill_fraction = apply_ramp(radii - distance, voxel_mm) * np.minimum(1, 2 * radii / voxel_mm)
    is_inside = (fill_fraction > 0) & ((voxels >= 0) & (voxels < shape)).all(axis=-1)
    return tuple(voxels[is_inside].T), fill_fraction[is_inside].astype(np.float32)
