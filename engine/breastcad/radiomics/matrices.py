"""Gray-level co-occurrence and run-length matrices, and the measures taken from them.

Definitions follow IBSI (Zwanenburg 2020) in two dimensions, at a distance of one pixel. A zone's
edge breaks pairs and runs. Every measure is an array indexed (direction, zone).
"""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from breastcad.core.geometry import Floats
from breastcad.radiomics.first_order import compute_entropy, divide_or_zero
from breastcad.radiomics.zones import Zones

LEVEL_COUNT = 32
DIRECTIONS = (0, 45, 90, 135)  # Degrees counterclockwise from a row.


def quantize(image: Floats, low: float, high: float) -> NDArray[np.uint8]:
    """Return `image` in `LEVEL_COUNT` equal bins from `low` to `high`, numbered from 0."""
    return np.clip(
        (image - low) * float(divide_or_zero(LEVEL_COUNT, high - low)), 0, LEVEL_COUNT - 1
    ).astype(np.uint8)


class GrayLevels:
    """A quantized image within its zones: the source of both kinds of matrix."""

    def __init__(
        self, image: NDArray[np.uint8], zones: Zones, level_count: int = LEVEL_COUNT
    ) -> None:
        self._zones, self._level_count = zones, level_count
        self._levels = zones.sample(image)

    @property
    def entropy(self) -> Floats:
        return compute_entropy(self._zones.compute_histogram(self._levels, self._level_count))

    @cached_property
    def _lines(self) -> list[NDArray[np.int16]]:
        """For each direction, every line of pixels end to end, with -1 between zones' lines.

        A pixel is coded as zone × level_count + level. One step in a direction is a fixed stride
        through the flattened layers, so folding them at that stride puts its lines in columns.
        """
        layers = self._zones.scatter(self._zones.labels * self._level_count + self._levels)
        depth, rows, width = np.add(layers.shape, (0, 2, 2))
        size = depth * rows * width
        flat = np.full(size + width + 1, -1, dtype=np.int16)
        flat[:size].reshape(depth, rows, width)[:, 1:-1, 1:-1] = layers
        strides = (1, width - 1, width, width + 1)
        return [flat[: (size // s + 1) * s].reshape(-1, s).T.ravel() for s in strides]

    @cached_property
    def cooccurrence(self) -> "Cooccurrence":
        zones, level_count = len(self._zones), self._level_count
        matrices = []
        for line in self._lines:
            zone = line // level_count
            paired = np.flatnonzero((zone[1:] == zone[:-1]) & (zone[1:] >= 0))
            first, second = line[paired].astype(np.intp), (line - zone * level_count)[1:][paired]
            matrices.append(
                np.bincount(first * level_count + second, minlength=zones * level_count**2)
            )
        return Cooccurrence(np.reshape(matrices, (-1, zones, level_count, level_count)))

    @cached_property
    def runs(self) -> "Runs":
        runs_by_direction = []
        for line in self._lines:
            last = np.flatnonzero(line[1:] != line[:-1])
            codes, lengths = line[last[1:]].astype(np.intp), last[1:] - last[:-1]
            inside = np.flatnonzero(codes >= 0)
            runs_by_direction.append((codes[inside], lengths[inside]))
        max_length = max(int(lengths.max()) for _, lengths in runs_by_direction)
        shape = (len(self._zones), self._level_count, max_length)
        matrices = [
            np.bincount(codes * max_length + lengths - 1, minlength=np.prod(shape))
            for codes, lengths in runs_by_direction
        ]
        return Runs(np.reshape(matrices, (-1, *shape)).astype(float))


@cache
def _build_diagonal_matrix(level_count: int) -> Floats:
    """Build the matrix that sums a flattened square by |i − j|, and then by i + j."""
    i, j = np.indices((level_count, level_count)).reshape(2, -1)
    return np.hstack([np.eye(level_count)[abs(i - j)], np.eye(2 * level_count - 1)[i + j]]).astype(
        np.float32
    )


def _compute_variance(probabilities: Floats) -> Floats:
    """The variance of a distribution over consecutive integers."""
    values = np.arange(probabilities.shape[-1])
    return np.vecdot(probabilities, (values - (probabilities @ values)[..., None]) ** 2)


class Cooccurrence:
    """Symmetric co-occurrence probabilities, and the distributions that Haralick derives."""

    def __init__(self, counts: NDArray[np.intp]) -> None:
        self.level_count = counts.shape[-1]
        pairs = (counts + counts.swapaxes(-1, -2)).astype(np.float32)
        flat = pairs.reshape(-1, self.level_count**2)
        normalizer = divide_or_zero(1, flat.sum(axis=-1, dtype=float)).reshape(*pairs.shape[:2], 1)
        diagonals = (flat @ _build_diagonal_matrix(self.level_count)).reshape(
            *pairs.shape[:2], -1
        ) * normalizer
        self.joint = flat.reshape(*pairs.shape[:2], -1) * normalizer
        self.marginal = pairs.sum(axis=-1) * normalizer
        self.differences, self.sums = np.split(diagonals, [self.level_count], axis=-1)
        self.gaps = np.arange(self.level_count)

    @cached_property
    def entropy(self) -> Floats:
        return compute_entropy(self.joint)

    @cached_property
    def information(self) -> Floats:
        """Mutual information in bits. Haralick's HXY1 and HXY2 are both twice HX."""
        return np.maximum(2 * compute_entropy(self.marginal) - self.entropy, 0)

    @property
    def correlation(self) -> Floats:
        """From var(i + j) = 2σ² + 2 cov(i, j)."""
        variance = _compute_variance(self.marginal)
        return divide_or_zero(_compute_variance(self.sums) / 2 - variance, variance)

    def compute_homogeneity(self, *, power: int, scale: int = 1) -> Floats:
        """Return Σ p / (1 + (|i − j| / scale)^power)."""
        return self.differences @ (1 / (1 + (self.gaps / scale) ** power))


COOCCURRENCE: dict[str, Callable[[Cooccurrence], Floats]] = {
    "energy": lambda matrix: np.vecdot(matrix.joint, matrix.joint),
    "contrast": lambda matrix: matrix.differences @ matrix.gaps**2,
    "correlation": lambda matrix: matrix.correlation,
    "variance": lambda matrix: _compute_variance(matrix.marginal),
    "inverse_difference_moment": lambda matrix: matrix.compute_homogeneity(power=2),
    "sum_average": lambda matrix: matrix.sums @ np.arange(2, 2 * matrix.level_count + 1),
    "sum_variance": lambda matrix: _compute_variance(matrix.sums),
    "sum_entropy": lambda matrix: compute_entropy(matrix.sums),
    "entropy": lambda matrix: matrix.entropy,
    "difference_variance": lambda matrix: _compute_variance(matrix.differences),
    "difference_entropy": lambda matrix: compute_entropy(matrix.differences),
    "information_correlation_1": lambda matrix: (
        -divide_or_zero(matrix.information, compute_entropy(matrix.marginal))
    ),
    "information_correlation_2": lambda matrix: np.sqrt(1 - np.exp(-2 * matrix.information)),
    "maximum_probability": lambda matrix: matrix.joint.max(axis=-1),
    "inverse_difference": lambda matrix: matrix.compute_homogeneity(power=1),
    "normalised_inverse_difference": lambda matrix: matrix.compute_homogeneity(
        power=1, scale=matrix.level_count
    ),
    "normalised_inverse_difference_moment": lambda matrix: matrix.compute_homogeneity(
        power=2, scale=matrix.level_count
    ),
}
HARALICK = tuple(COOCCURRENCE)[:13]


class Runs:
    """Counts of runs, indexed (direction, zone, level, length − 1)."""

    def __init__(self, counts: Floats) -> None:
        self._counts = counts
        self.by_level = counts.sum(axis=-1)
        self.by_length = counts.sum(axis=-2)
        self.total = self.by_level.sum(axis=-1)

    def compute_emphasis(self, *, level: int = 0, length: int = 0) -> Floats:
        """Return the mean over runs of level^`level` × length^`length`."""
        levels, lengths = (np.arange(1.0, n + 1) for n in self._counts.shape[-2:])
        return self._counts @ lengths**length @ levels**level / self.total


RUN_LENGTH: dict[str, Callable[[Runs], Floats]] = {
    "short_run_emphasis": lambda runs: runs.compute_emphasis(length=-2),
    "long_run_emphasis": lambda runs: runs.compute_emphasis(length=2),
    "low_grey_emphasis": lambda runs: runs.compute_emphasis(level=-2),
    "high_grey_emphasis": lambda runs: runs.compute_emphasis(level=2),
    "short_run_low_grey_emphasis": lambda runs: runs.compute_emphasis(level=-2, length=-2),
    "short_run_high_grey_emphasis": lambda runs: runs.compute_emphasis(level=2, length=-2),
    "long_run_low_grey_emphasis": lambda runs: runs.compute_emphasis(level=-2, length=2),
    "long_run_high_grey_emphasis": lambda runs: runs.compute_emphasis(level=2, length=2),
    "grey_non_uniformity": lambda runs: np.vecdot(runs.by_level, runs.by_level) / runs.total,
    "length_non_uniformity": lambda runs: np.vecdot(runs.by_length, runs.by_length) / runs.total,
    "run_percentage": lambda runs: 1 / runs.compute_emphasis(length=1),
}
