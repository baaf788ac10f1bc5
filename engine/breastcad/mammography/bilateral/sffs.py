"""Modified sequential floating forward selection (Ververidis and Kotropoulos 2008, 2009).

A subset is scored by its correct classification rate (CCR): that of a Bayes classifier with one
Gaussian per class, over repeated hold-outs. Both classes have equal weight, so chance is ½.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import chdtr, fdtr, stdtrit

from breastcad.core.errors import TrainingError
from breastcad.core.geometry import Floats, Mask
from breastcad.radiomics.first_order import divide_or_zero

_REPEAT_COUNT = 50
_HOLDOUT_FRACTION = 0.1
_MAX_STEPS = 250
_MAX_STEPS_WITHOUT_GAIN = 5
_RIDGE = 1e-4  # Added to each variance, for features scaled to 0–1.


@dataclass(frozen=True, kw_only=True)
class SffsVariant:
    """The parameters of the search.

    `min_gain` is the smallest CCR increase that counts as an improvement. After every `batch_size`
    hold-outs, candidates that a paired t-test shows to be worse than the best are dropped.
    """

    min_gain: float
    batch_size: int


PLAIN = SffsVariant(min_gain=0, batch_size=_REPEAT_COUNT)
FAST = SffsVariant(min_gain=0.015, batch_size=10)


@cache
def compute_information_loss(feature_count: int, sample_count: int) -> float:
    """Return the largest CDF difference between estimated Mahalanobis distances and χ².

    The Gaussian has `feature_count` dimensions and is estimated from `sample_count` cases.
    """
    d, n = feature_count, sample_count
    if d == 1:
        return 0.0
    if d >= n - 2:
        return 1.0
    r = np.linspace(0, d + 10 * np.sqrt(2 * d), 5000)
    return float(np.max(chdtr(d, r) - fdtr(d, n - d, r * n * (n - d) / (d * (n**2 - 1)))))


class HoldoutClassifier:
    """Each class's Gaussian over all features, for every hold-out, indexed (repeat, class)."""

    def __init__(self, values: Floats, positive: Mask, rng: np.random.Generator) -> None:
        scaled = divide_or_zero(values - values.min(axis=0), np.ptp(values, axis=0))
        self._centered, means, held_out = [], [], []
        for members in scaled[~positive], scaled[positive]:
            orders = rng.permuted(np.tile(np.arange(len(members)), (_REPEAT_COUNT, 1)), axis=1)
            test_rows, training_rows = np.split(
                members[orders], [max(round(_HOLDOUT_FRACTION * len(members)), 1)], 1
            )
            means.append(training_rows.mean(axis=1, keepdims=True))
            self._centered.append(
                (training_rows - means[-1]) / np.sqrt(max(training_rows.shape[1] - 1, 1))
            )
            held_out.append(test_rows)
        self._offsets = np.concatenate(held_out, axis=1)[:, None] - np.stack(means, axis=1)
        self._variances = np.stack([(c * c).sum(axis=1) for c in self._centered], axis=1) + _RIDGE
        self._covariances: dict[int, Floats] = {}
        sizes = [test_rows.shape[1] for test_rows in held_out]
        self._labels = np.repeat([False, True], sizes)
        self._weights = np.repeat(0.5 / np.array(sizes), sizes)

    def compute_rates(
        self, base: Sequence[int], candidates: Sequence[int], repeats: slice
    ) -> Floats:
        """Return the CCR of `base` plus each of `candidates`, indexed (repeat, candidate).

        A candidate adds one Gaussian factor, conditional on the base, so one Cholesky factorization
        serves all candidates.
        """
        offsets = self._offsets[repeats]
        residuals, variances = offsets[..., candidates], self._variances[repeats][..., candidates]
        shared = np.zeros((*offsets.shape[:-1], 1))
        if base:
            rows = np.stack(
                [self._get_covariance_row(feature)[repeats] for feature in base], axis=2
            )
            whitening = np.linalg.inv(np.linalg.cholesky(rows[..., base]))
            loadings = whitening @ rows[..., candidates]
            whitened = offsets[..., base] @ whitening.mT
            residuals = residuals - whitened @ loadings
            variances = variances - (loadings**2).sum(axis=2)
            log_determinant = -2 * np.log(whitening.diagonal(axis1=2, axis2=3)).sum(axis=-1)
            shared = ((whitened**2).sum(axis=-1) + log_determinant[..., None])[..., None]
        cost = shared + residuals**2 / variances[:, :, None] + np.log(variances)[:, :, None]
        return self._weights @ ((cost[:, 1] < cost[:, 0]) == self._labels[:, None])

    def _get_covariance_row(self, feature: int) -> Floats:
        if feature not in self._covariances:
            row = np.concatenate([c[:, None, :, feature] @ c for c in self._centered], axis=1)
            row[..., feature] += _RIDGE
            self._covariances[feature] = row
        return self._covariances[feature]


def _find_best_addition(
    classifier: HoldoutClassifier, subset: list[int], candidates: list[int], batch_size: int
) -> tuple[float, int]:
    rates = np.empty((0, len(candidates)))
    for start in range(0, _REPEAT_COUNT, batch_size):
        if start:
            deficits = rates[:, [rates.mean(axis=0).argmax()]] - rates
            margins = stdtrit(start - 1, 0.975) * deficits.std(axis=0, ddof=1) / np.sqrt(start)
            surviving = np.flatnonzero(deficits.mean(axis=0) <= margins)
            rates, candidates = rates[:, surviving], [candidates[index] for index in surviving]
        rates = np.vstack(
            [rates, classifier.compute_rates(subset, candidates, slice(start, start + batch_size))]
        )
    means = rates.mean(axis=0)
    return float(means.max()), candidates[means.argmax()]


def _find_best_removal(classifier: HoldoutClassifier, subset: list[int]) -> tuple[float, list[int]]:
    """Return the CCR and members of the best subset without one feature, except the newest."""
    *older, newest = subset
    bases = [[feature for feature in older if feature != dropped] for dropped in older]
    return max(
        (float(classifier.compute_rates(b, [newest], slice(None)).mean()), [*b, newest])
        for b in bases
    )


def select_features(
    values: Floats, positive: Mask, *, variant: SffsVariant = FAST, seed: int = 0
) -> list[int]:
    """Return the columns of `values` whose CCR is highest after the dimensionality discount.

    `values` is indexed (case, feature), and `positive` has the class of each case.
    """
    if min(positive.sum(), (~positive).sum()) < 2:
        raise TrainingError(
            "feature selection needs two or more cases of each class, but positive has "
            f"{positive.sum()} true and {(~positive).sum()} false entries"
        )
    classifier = HoldoutClassifier(values, positive, np.random.default_rng(seed))
    best_by_size: dict[int, tuple[float, list[int]]] = {}

    def is_best_for_size(rate: float, size: int) -> bool:
        return size not in best_by_size or rate > best_by_size[size][0]

    subset: list[int] = []
    best_rate, step_count, steps_without_gain = 0.0, 0, 0
    while (
        step_count < _MAX_STEPS
        and steps_without_gain < _MAX_STEPS_WITHOUT_GAIN
        and len(subset) < values.shape[1]
    ):
        candidates = [column for column in range(values.shape[1]) if column not in subset]
        rate, added = _find_best_addition(classifier, subset, candidates, variant.batch_size)
        subset = [*subset, added]
        while True:
            step_count += 1
            if is_best_for_size(rate, len(subset)):
                best_by_size[len(subset)] = rate, subset
            if len(subset) <= 2:
                break
            reduced_rate, reduced = _find_best_removal(classifier, subset)
            if reduced_rate <= rate + variant.min_gain or not is_best_for_size(
                reduced_rate, len(reduced)
            ):
                break
            rate, subset = reduced_rate, reduced
        best_rate, steps_without_gain = (
            (rate, 0)
            if rate > best_rate + variant.min_gain
            else (best_rate, steps_without_gain + 1)
        )

    sample_count = int((1 - _HOLDOUT_FRACTION) * len(values) / 2)
    discounted = {
        size: rate - compute_information_loss(size, sample_count) * (rate - 0.5)
        for size, (rate, _) in best_by_size.items()
    }
    return best_by_size[max(discounted, key=discounted.__getitem__)][1]
