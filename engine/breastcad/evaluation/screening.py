"""Estimates for a screening programme, from a sample in which cancers may be over-represented.

`prevalence` is the fraction of the programme's exams that have cancer. A rate is the mean of its
value among cancers and among other exams, weighted by that fraction.
"""

from dataclasses import astuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from breastcad.evaluation.bootstrap import bootstrap_each
from breastcad.evaluation.curves import estimate_proportion
from breastcad.evaluation.estimates import Interval
from breastcad.evaluation.sample import validate_sample


def estimate_weighted_rate(flags: ArrayLike, positive: ArrayLike, prevalence: float) -> Interval:
    """Return the fraction of exams for which `flags` holds, at `prevalence`.

    The limits combine each class's Wilson limits by Zou and Donner's method (MOVER).
    """
    values, positive = validate_sample(np.asarray(flags, dtype=float), positive)
    intervals = (estimate_proportion(values[rows]) for rows in (positive, ~positive))
    weights = np.array([[prevalence], [1 - prevalence]])
    value, low, high = (weights * [astuple(each) for each in intervals if each]).T
    total = float(value.sum())
    return Interval(
        total,
        max(total - float(np.hypot(*(value - low))), 0),
        total + float(np.hypot(*(high - value))),
    )


def find_rule_out_threshold(
    scores: ArrayLike, positive: ArrayLike, prevalence: float, saved_fraction: float
) -> float:
    """Return the highest score with at most `saved_fraction` of the exams strictly below it."""
    scores, positive = validate_sample(scores, positive)
    weights = np.where(positive, prevalence / positive.sum(), (1 - prevalence) / (~positive).sum())
    values, ranks = np.unique(scores, return_inverse=True)
    fractions_up_to = np.bincount(ranks, weights).cumsum()[:-1]
    return float(values[np.searchsorted(fractions_up_to, saved_fraction + 1e-9)])


def find_matched_threshold(
    scores: NDArray[np.floating], positive: NDArray[np.bool_], recalled: NDArray[np.bool_]
) -> float:
    """Return the threshold that no more negatives exceed than a reader has `recalled`."""
    descending = np.append(-np.sort(-scores[~positive]), -np.inf)
    return float(descending[recalled[~positive].sum()])


def estimate_matched_sensitivity(
    scores: ArrayLike, positive: ArrayLike, recalled: ArrayLike, patients: ArrayLike
) -> tuple[Interval, Interval]:
    """Return the sensitivity of `scores` at a reader's specificity, and its lead over the reader.

    The threshold is matched again in each resample of patients. The sensitivity's limits are
    widened to Wilson's, as a bootstrap gives none where every cancer is found.
    """
    scores, positive = validate_sample(scores, positive)
    recalled = np.asarray(recalled, dtype=bool)

    def find_detected(rows: NDArray[np.intp]) -> NDArray[np.bool_]:
        threshold = find_matched_threshold(scores[rows], positive[rows], recalled[rows])
        return scores[rows][positive[rows]] > threshold

    def compute_statistic(rows: NDArray[np.intp]) -> tuple[float, float]:
        sensitivity = find_detected(rows).mean()
        return sensitivity, sensitivity - recalled[rows][positive[rows]].mean()

    sensitivity, lead = bootstrap_each(compute_statistic, patients=patients, positive=positive)
    wilson = estimate_proportion(find_detected(np.arange(scores.size))) or sensitivity
    low, high = min(sensitivity.low, wilson.low), max(sensitivity.high, wilson.high)
    return Interval(sensitivity.value, low, high), lead
