"""Odds ratios by quintile of the score (Tan 2017, Table 3)."""

from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression

from breastcad.evaluation.estimates import Estimate, Interval
from breastcad.evaluation.sample import StatisticsError, validate_sample

_BIN_COUNT = 5


@dataclass(frozen=True, kw_only=True)
class Quintiles:
    """Counts per quintile, lowest first, and the odds ratios of the other four against the lowest.

    `trend` is the slope of a logistic regression on the quintile number; its `p` is the test.
    """

    positives: tuple[int, ...]
    negatives: tuple[int, ...]
    odds_ratios: tuple[Interval, ...]
    trend: Estimate


def odds_by_quintile(scores: ArrayLike, positive: ArrayLike) -> Quintiles:
    """Return the odds of a positive in each quintile of `scores`.

    Equal scores share a quintile. If any count is zero, 0.5 is added to all (Haldane 1956).
    """
    scores, positive = validate_sample(scores, positive)
    quintile = ((rankdata(scores) - 1) * _BIN_COUNT / scores.size).astype(int)
    counts = np.array(
        [np.bincount(quintile[k], minlength=_BIN_COUNT) for k in (positive, ~positive)]
    )
    if not counts.sum(axis=0).all():
        raise StatisticsError(
            f"scores fills only {np.unique(quintile).size} of {_BIN_COUNT} quintiles"
        )
    corrected_counts = counts if counts.all() else counts + 0.5
    log_odds, variances = (
        np.log(corrected_counts[0] / corrected_counts[1]),
        (1 / corrected_counts).sum(axis=0),
    )
    log_ratios = map(Estimate, log_odds[1:] - log_odds[0], np.sqrt(variances[1:] + variances[0]))
    return Quintiles(
        positives=tuple(counts[0].tolist()),
        negatives=tuple(counts[1].tolist()),
        odds_ratios=tuple(
            Interval(*np.exp(astuple(log_ratio.interval)).tolist()) for log_ratio in log_ratios
        ),
        trend=_fit_trend(corrected_counts),
    )


def _fit_trend(counts: NDArray) -> Estimate:
    """Return the logistic slope on the quintile number. `counts` has positives, then negatives."""
    quintiles = np.arange(_BIN_COUNT)[:, None] - _BIN_COUNT // 2
    model = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10).fit(
        np.tile(quintiles, (2, 1)), np.repeat([1, 0], _BIN_COUNT), sample_weight=counts.ravel()
    )
    variances = counts.sum(axis=0) * model.predict_proba(quintiles).prod(axis=1)
    design = np.vander(quintiles[:, 0], 2)
    covariance = np.linalg.inv(design.T * variances @ design)
    return Estimate(model.coef_.item(), float(covariance[0, 0] ** 0.5))
