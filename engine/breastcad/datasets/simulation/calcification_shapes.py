"""Calcifications, and the objects that resemble them, as images to add to a mammogram.

Each function returns a float32 image of `shape`, on pixels of `spacing_mm`, with one object near
its middle. A value of 1 is the peak of a typical fine calcification.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from breastcad.core.geometry import Floats
from breastcad.datasets.simulation.random_fields import generate_random_path

type Renderer = Callable[[Generator, tuple[int, int], float], Floats]

_DETECTOR_BLUR_MM = 0.06
_SUBPIXEL_BITS = 4


def render_particles(
    rng: Generator, centers_mm: Floats, shape: tuple[int, int], spacing_mm: float, *, size_mm: float
) -> Floats:
    """Render a pleomorphic particle, about `size_mm` wide, at each of `centers_mm`.

    The centers are (row, column) offsets from the middle of the image.
    """
    radius = round(1.2 / spacing_mm)
    canvas = np.zeros(np.add(shape, 2 * radius), np.float32)
    offsets = np.arange(-radius, radius + 1, dtype=np.float32)
    for center in centers_mm / spacing_mm + np.divide(shape, 2):
        row, column = np.floor(center).astype(int)
        if not (0 <= row < shape[0] and 0 <= column < shape[1]):
            continue
        width_mm = size_mm * np.exp(rng.normal(0, 0.3))
        length_mm = min(width_mm * np.exp(abs(rng.normal(0, 0.5))), 1.4)
        particle = np.zeros((len(offsets),) * 2, np.float32)
        for _ in range(rng.choice([1, 1, 2, 3])):
            angle = rng.uniform(0, np.pi)
            shift = center % 1 + rng.normal(0, width_mm / 3 / spacing_mm, 2)
            rows, columns = offsets[:, None] - shift[0], offsets - shift[1]
            along, across = (
                (rows * np.cos(turn) + columns * np.sin(turn))
                * (spacing_mm / np.hypot(extent_mm / 3, _DETECTOR_BLUR_MM))
                for turn, extent_mm in ((angle, length_mm), (angle + np.pi / 2, width_mm))
            )
            particle = np.maximum(particle, np.exp(-np.minimum(along**2 + across**2, 40) / 2))
        contrast = (width_mm / size_mm) ** 0.7 * np.exp(rng.normal(0, 0.25))
        canvas[row : row + len(offsets), column : column + len(offsets)] += contrast * particle
    return canvas[radius:-radius, radius:-radius]


def sample_cluster(rng: Generator, *, count: int, extent_mm: float) -> Floats:
    """Return `count` centers about 0, in mm: grouped, or along ducts of length `extent_mm`."""
    if rng.random() < 0.7:
        return rng.normal(0, extent_mm / 4, (count, 2)) * rng.uniform(0.6, 1, 2)
    heading = rng.normal(size=2)
    ducts = np.concatenate(
        [
            generate_random_path(rng, (0, 0), heading, length_mm=extent_mm, step_mm=0.3, bend=0.3)
            for _ in range(3)
        ]
    )
    centers = rng.choice(ducts, count) + rng.normal(0, 0.6, (count, 2))
    return centers - centers.mean(axis=0)


def render_cluster(rng: Generator, shape: tuple[int, int], spacing_mm: float) -> Floats:
    """Render a cluster of fine calcifications, of random count, extent and particle size."""
    count = round(5 * 16 ** rng.random())
    centers_mm = sample_cluster(rng, count=count, extent_mm=rng.uniform(1.2, 3) * count**0.5)
    return render_particles(rng, centers_mm, shape, spacing_mm, size_mm=rng.uniform(0.15, 0.45))


def render_vessel(rng: Generator, shape: tuple[int, int], spacing_mm: float) -> Floats:
    """Render an artery whose wall is calcified in patches, which project as parallel tracks."""
    heading, length_mm = rng.normal(size=2), max(shape) * spacing_mm
    first, second = (
        generate_random_path(rng, (0, 0), sign * heading, length_mm=length_mm, step_mm=1, bend=0.1)
        for sign in (1, -1)
    )
    path_mm = np.concatenate([first[::-1], second])
    distances_mm = _measure_distances_mm(path_mm, shape, spacing_mm)
    radius_mm = rng.uniform(0.35, 1.5)
    lumen, outer = (
        np.sqrt(np.maximum(radius**2 - distances_mm**2, 0))
        for radius in (radius_mm, radius_mm + 0.2)
    )
    plaques = _generate_field(rng, shape, rng.uniform(0.08, 0.25) / spacing_mm)
    plaques += _generate_field(rng, shape, rng.uniform(0.8, 3) / spacing_mm)
    wall = (outer - lumen) / (outer - lumen).max()
    calcified = np.clip(plaques * 0.6 + rng.uniform(-0.6, 0.9), 0, 1.5)
    blood = rng.uniform(0.1, 0.6) * outer
    return _blur(1.5 * wall ** rng.uniform(1, 2) * calcified + blood, spacing_mm)


def render_coarse(rng: Generator, shape: tuple[int, int], spacing_mm: float) -> Floats:
    """Render a dense, lobulated calcification of several millimeters, as in a fibroadenoma."""
    radius_mm = rng.uniform(1, 4)
    distances_mm = _measure_distances_mm(np.zeros((1, 2)), shape, spacing_mm)
    lobes = _generate_field(rng, shape, rng.uniform(0.3, 0.7) / spacing_mm)
    body = np.clip((1 - distances_mm / radius_mm + 0.3 * lobes) * 5, 0, 1)
    body *= distances_mm < 1.6 * radius_mm
    texture = 1 + 0.15 * _generate_field(rng, shape, 0.2 / spacing_mm)
    return _blur(rng.uniform(2, 6) * body * texture, spacing_mm)


def render_rim(rng: Generator, shape: tuple[int, int], spacing_mm: float) -> Floats:
    """Render the calcified wall of an oil cyst."""
    shell = _render_shell(np.zeros(2), rng.uniform(1.2, 5), shape, spacing_mm)
    texture = np.maximum(1 + 0.4 * _generate_field(rng, shape, 0.25 / spacing_mm), 0)
    return _blur(rng.uniform(1, 3) * shell * texture, spacing_mm)


def render_skin_calcifications(rng: Generator, shape: tuple[int, int], spacing_mm: float) -> Floats:
    """Render a group of calcified sebaceous glands, each a small ring with a lucent center."""
    rings = [
        _render_shell(center_mm, rng.uniform(0.35, 0.7), shape, spacing_mm)
        for center_mm in rng.normal(0, 2, (rng.integers(3, 8), 2))
    ]
    return _blur(rng.uniform(1, 2) * np.max(rings, axis=0), spacing_mm)


def render_metal(rng: Generator, shape: tuple[int, int], spacing_mm: float) -> Floats:
    """Render clips, a wire, a bead, or a row or ring of beads that marks a scar or a mole."""
    heading = rng.normal(size=2)
    length_mm, bend, radius_mm, period = rng.choice(
        [(5, 1.5, 0.15, 0), (5, 0.1, 0.4, 0), (40, 0.05, 0.2, 0), (0, 0, 0.9, 0), (25, 0.2, 0.3, 9)]
    )
    path_mm = generate_random_path(
        rng, (0, 0), heading, length_mm=length_mm, step_mm=0.2, bend=bend
    )
    path_mm -= path_mm[len(path_mm) // 2]
    parts = path_mm[:: int(period), None] if period else [path_mm]
    distances_mm = np.min([_measure_distances_mm(part, shape, spacing_mm) for part in parts], 0)
    body = np.clip((radius_mm * rng.uniform(0.8, 1.3) - distances_mm) / spacing_mm + 0.5, 0, 1)
    return _blur(rng.uniform(5, 12) * body, spacing_mm)


def render_defects(rng: Generator, shape: tuple[int, int], spacing_mm: float) -> Floats:
    """Render dust and dead pixels, which no focal spot blurs: scattered, or along a line."""
    count = rng.integers(4, 40)
    spread = np.full(2, rng.uniform(1.5, 6) / spacing_mm)
    if rng.random() < 0.3:
        spread[rng.integers(2)] = 0
    indices = rng.normal(np.divide(shape, 2), spread, (count, 2)).astype(int) % shape
    canvas = np.zeros(shape, np.float32)
    canvas[tuple(indices.T)] = rng.uniform(2.5, 10) * rng.uniform(0.7, 1.3, count)
    # Resampling from the detector's pitch shares a pixel among up to four.
    shares = rng.uniform(0, 0.5, 2) * rng.integers(2)
    across, down = (np.array([1 - share, share]) for share in shares)
    return np.asarray(cv2.sepFilter2D(canvas, -1, across, down))


MIMIC_RENDERERS: dict[str, Renderer] = {
    "vascular": render_vessel,
    "coarse": render_coarse,
    "rim": render_rim,
    "skin": render_skin_calcifications,
    "metal": render_metal,
    "defects": render_defects,
}
"""The objects that are bright and small, and must not be cued."""


def _measure_distances_mm(path_mm: Floats, shape: tuple[int, int], spacing_mm: float) -> Floats:
    """Return each pixel's distance from a path whose origin is the middle of the image."""
    vertices = (path_mm / spacing_mm + np.divide(shape, 2))[:, ::-1] * 2**_SUBPIXEL_BITS
    polyline = np.rint(np.concatenate([vertices[:1], vertices])).astype(np.int32)
    canvas = cv2.polylines(np.ones(shape, np.uint8), [polyline], False, (0,), shift=_SUBPIXEL_BITS)
    distances = cv2.distanceTransform(canvas, cv2.DIST_L2, cv2.DIST_MASK_5)
    return np.asarray(distances, np.float32) * np.float32(spacing_mm)


def _render_shell(
    center_mm: Floats, radius_mm: float, shape: tuple[int, int], spacing_mm: float
) -> Floats:
    squared_mm2 = np.minimum(_measure_distances_mm(center_mm[None], shape, spacing_mm), 99) ** 2
    inner, outer = (
        np.sqrt(np.maximum(radius**2 - squared_mm2, 0)) for radius in (radius_mm - 0.15, radius_mm)
    )
    return (outer - inner) / np.maximum((outer - inner).max(), 1e-6)


def _generate_field(rng: Generator, shape: tuple[int, int], sigma_px: float) -> Floats:
    """Return smooth noise of about unit variance, with a correlation length of `sigma_px`."""
    grid = np.ceil(np.divide(shape, 2.5 * sigma_px)).astype(int) + 1
    noise = rng.standard_normal(tuple(grid), dtype=np.float32)
    return np.asarray(cv2.resize(noise, shape[::-1], interpolation=cv2.INTER_CUBIC))


def _blur(image: Floats, spacing_mm: float) -> Floats:
    sigma_px = _DETECTOR_BLUR_MM / spacing_mm
    return np.asarray(cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma_px))
