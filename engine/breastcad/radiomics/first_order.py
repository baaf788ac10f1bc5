"""First-order statistics, vectorized over consecutive groups of values."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from breastcad.core.geometry import Floats

MOMENTS = ("mean", "sd", "skewness", "kurtosis")
_MIN_SD = 1e-6  # For values of order one, a smaller SD is float32 rounding error.


def divide_or_zero(numerator: ArrayLike, denominator: ArrayLike) -> Floats:
    """Return `numerator / denominator`, or 0 where `denominator` is 0."""
    return np.divide(numerator, np.where(np.asarray(denominator) == 0, np.inf, denominator))


def compute_entropy(weights: NDArray) -> Floats:
    """Return the Shannon entropy in bits along the last axis. `weights` need not sum to one."""
    probabilities = divide_or_zero(weights, weights.sum(axis=-1, keepdims=True))
    return -np.vecdot(probabilities, np.log2(probabilities + (probabilities == 0)))


class Groups:
    """A partition of a flat array into consecutive, non-empty groups of the given `sizes`.

    Each statistic is returned with the groups along its last axis.
    """

    def __init__(self, sizes: ArrayLike) -> None:
        self.sizes = np.asarray(sizes)
        self._starts = np.cumsum(self.sizes) - self.sizes

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def labels(self) -> NDArray[np.intp]:
        """The group of each value."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def compute_sum(self, values: Floats) -> Floats:
        """Return the sum of `values` in each group."""
        return np.add.reduceat(values, self._starts)

    def compute_mean(self, values: Floats) -> Floats:
        """Return the mean of `values` in each group."""
        return self.compute_sum(values) / self.sizes

    def compute_moments(self, values: Floats) -> Floats:
        """Return `MOMENTS` as IBSI defines them: population moments, with excess kurtosis."""
        mean = self.compute_mean(values)
        centered = values - mean.astype(values.dtype).repeat(self.sizes)
        squared = centered * centered
        sd = np.sqrt(self.compute_mean(squared))
        varies = sd > _MIN_SD
        scale = np.maximum(sd, _MIN_SD)
        skewness = self.compute_mean(squared * centered) / scale**3
        kurtosis = self.compute_mean(squared * squared) / scale**4 - 3
        return np.array([mean, sd * varies, skewness * varies, kurtosis * varies])

    def compute_percentiles(self, values: Floats, percents: Sequence[float]) -> Floats:
        """Return one row for each of `percents`, interpolated linearly."""
        ordered = np.concatenate([np.sort(part) for part in np.split(values, self._starts[1:])])
        lower_indices, fraction = np.divmod(np.outer(percents, self.sizes - 1) / 100, 1)
        lower_indices = self._starts + lower_indices.astype(int)
        return (
            ordered[lower_indices] * (1 - fraction)
            + ordered[lower_indices + (fraction > 0)] * fraction
        )

    def compute_histogram(self, bins: NDArray[np.integer], bin_count: int) -> NDArray[np.intp]:
        """Count the occurrences of each bin index in `bins`, with one row per group."""
        counts = np.bincount(self.labels * bin_count + bins, minlength=len(self) * bin_count)
        return counts.reshape(len(self), bin_count)
