"""The 327 texture measures, each taken in the mass, in its margin and across margin sectors."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product

import cv2
import numpy as np

from breastcad.core.geometry import Floats
from breastcad.radiomics.catalog import FeatureBlock
from breastcad.radiomics.first_order import MOMENTS
from breastcad.radiomics.gabor import KERNEL_RADIUS, ORIENTATION_COUNT, SCALE_COUNT
from breastcad.radiomics.mass_patch import MassPatch
from breastcad.radiomics.matrices import COOCCURRENCE, DIRECTIONS, HARALICK, RUN_LENGTH

SCOPES = ("mass", "margin", "sector_mean", "sector_sd")

_PERCENTILES = {
    "minimum": 0,
    "p5": 5,
    "p25": 25,
    "median": 50,
    "p75": 75,
    "p95": 95,
    "maximum": 100,
}
_INTENSITY = (*MOMENTS, *_PERCENTILES, "range", "interquartile_range", "energy", "entropy")
_RING = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1))
_PATTERNS = (*(f"uniform_{ones}" for ones in range(9)), "non_uniform")
_HESSIAN_SIGMAS = (1, 2)
_LAWS = {
    "level": (1, 4, 6, 4, 1),
    "edge": (-1, -2, 0, 2, 1),
    "spot": (-1, 0, 2, 0, -1),
    "wave": (-1, 2, 0, -2, 1),
    "ripple": (1, -4, 6, -4, 1),
}
_BOX_SIDES = np.array([2, 4, 8])


def _compute_intensity(mass: MassPatch) -> Floats:
    zones, values = mass.zones, mass.values
    percentiles = zones.compute_percentiles(values, tuple(_PERCENTILES.values()))
    minimum, _, lower, _, upper, _, maximum = percentiles
    spreads = maximum - minimum, upper - lower
    energy = zones.compute_sum(values * values)
    return np.vstack(
        [zones.compute_moments(values), percentiles, *spreads, energy, mass.levels.entropy]
    )


def _compute_cooccurrence(mass: MassPatch) -> Floats:
    return np.vstack([COOCCURRENCE[name](mass.levels.cooccurrence) for name in HARALICK])


def _compute_run_length(mass: MassPatch) -> Floats:
    return np.vstack([measure(mass.levels.runs) for measure in RUN_LENGTH.values()])


def _compute_binary_patterns(mass: MassPatch) -> Floats:
    """The share of each rotation-invariant uniform pattern of eight neighbors (Ojala 2002)."""
    brighter = np.array(
        [mass.crop(np.roll(mass.context, step, axis=(0, 1))) >= mass.pixels for step in _RING]
    )
    changes = (brighter != np.roll(brighter, 1, axis=0)).sum(axis=0, dtype=np.uint8)
    patterns = np.where(changes <= 2, brighter.sum(axis=0, dtype=np.uint8), len(_PATTERNS) - 1)
    return (
        mass.zones.compute_histogram(mass.zones.sample(patterns), len(_PATTERNS)).T
        / mass.zones.sizes
    )


def _compute_hessian(mass: MassPatch, *, sigma: int) -> Floats:
    """Moments and median of the lower, then the upper, eigenvalue, normalized for scale."""
    smooth = cv2.GaussianBlur(mass.context, (0, 0), sigma)
    xx, xy, yy = (
        mass.zones.sample(mass.crop(cv2.Sobel(smooth, -1, dx, 2 - dx, scale=sigma**2 / 4)))
        for dx in (2, 1, 0)
    )
    middle, half_difference = (xx + yy) / 2, np.sqrt((xx - yy) ** 2 / 4 + xy**2)
    return np.vstack(
        [
            rows
            for eigenvalue in (middle - half_difference, middle + half_difference)
            for rows in (
                mass.zones.compute_moments(eigenvalue),
                mass.zones.compute_percentiles(eigenvalue, [50]),
            )
        ]
    )


def _compute_laws(mass: MassPatch, *, column_kernel: str) -> Floats:
    """The mean absolute response to each of Laws' 5 × 5 masks with the given column vector."""
    padded = mass.context[
        KERNEL_RADIUS - 2 : 2 - KERNEL_RADIUS, KERNEL_RADIUS - 2 : 2 - KERNEL_RADIUS
    ]
    responses = (
        cv2.sepFilter2D(padded, -1, np.array(row_kernel) / 16, np.array(_LAWS[column_kernel]) / 16)[
            2:-2, 2:-2
        ]
        for row_kernel in _LAWS.values()
    )
    return np.array(
        [mass.zones.compute_mean(mass.zones.sample(np.abs(response))) for response in responses]
    )


def _compute_fractal_dimension(mass: MassPatch) -> Floats:
    """Differential box counting (Sarkar 1994) with sliding boxes: 2 when flat, 3 when rough."""
    boxes = []
    for side in _BOX_SIDES:
        window = np.ones((side + 1, side + 1), dtype=np.uint8)
        local_range = mass.crop(cv2.morphologyEx(mass.quantized, cv2.MORPH_GRADIENT, window))
        boxes.append(mass.zones.compute_mean(mass.zones.sample(local_range) / side + 1) / side**2)
    scales = np.log(_BOX_SIDES) - np.log(_BOX_SIDES).mean()
    return (-scales @ np.log(boxes) / (scales @ scales))[None]


def _compute_gabor(mass: MassPatch, *, scale: int, orientation: int) -> Floats:
    return mass.zones.compute_moments(
        mass.zones.sample(np.abs(mass.gabor.compute_response(scale, orientation)))
    )


def _build_block(
    family: str, measures: Sequence[str], compute_by_zone: Callable[[MassPatch], Floats]
) -> FeatureBlock[MassPatch]:
    """Turn measures indexed (measure, zone) into descriptors for each of `SCOPES`."""

    def compute(mass: MassPatch) -> list[Floats]:
        values = compute_by_zone(mass)
        if values.shape[1] == 1:  # Only the `mass` scope was requested.
            return [values[:, 0]]
        sectors = values[:, 2:]
        mean = sectors.sum(axis=1) / sectors.shape[1]
        deviations = sectors - mean[:, None]
        return [*values.T[:2], mean, np.sqrt(np.vecdot(deviations, deviations) / sectors.shape[1])]

    return FeatureBlock(
        [f"{scope}.{family}.{name}" for scope in SCOPES for name in measures], compute
    )


def build_texture_blocks() -> Iterator[FeatureBlock[MassPatch]]:
    """Yield the feature blocks of the four texture `SCOPES`."""

    def add_directions(measures: Sequence[str]) -> list[str]:
        return [f"{measure}.{angle}deg" for measure in measures for angle in DIRECTIONS]

    yield _build_block("intensity", _INTENSITY, _compute_intensity)
    yield _build_block("cooccurrence", add_directions(HARALICK), _compute_cooccurrence)
    yield _build_block("run_length", add_directions(tuple(RUN_LENGTH)), _compute_run_length)
    yield _build_block("binary_pattern", _PATTERNS, _compute_binary_patterns)
    for sigma in _HESSIAN_SIGMAS:
        names = [f"{e}.{m}" for e in ("lower", "upper") for m in (*MOMENTS, "median")]
        yield _build_block(f"hessian.sigma{sigma}", names, partial(_compute_hessian, sigma=sigma))
    for column_kernel in _LAWS:
        yield _build_block(
            "laws",
            [f"{column_kernel}_{row_kernel}" for row_kernel in _LAWS],
            partial(_compute_laws, column_kernel=column_kernel),
        )
    yield _build_block("fractal", ["dimension"], _compute_fractal_dimension)
    for scale, orientation in product(range(SCALE_COUNT), range(ORIENTATION_COUNT)):
        magnitude = partial(_compute_gabor, scale=scale, orientation=orientation)
        yield _build_block(f"gabor.scale{scale}.orientation{orientation}", MOMENTS, magnitude)
