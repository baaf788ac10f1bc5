"""ROC and FROC curves and their summaries, with 95% limits clustered by patient."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import brentq
from scipy.stats import binomtest

from breastcad.core.geometry import Floats
from breastcad.evaluation.auc import obuchowski
from breastcad.evaluation.bootstrap import bootstrap_each
from breastcad.evaluation.estimates import Estimate, Interval, Proportion
from breastcad.evaluation.froc import Froc, MatchResult
from breastcad.evaluation.sample import validate_sample

MAX_FALSE_MARKS_PER_IMAGE = 2.0
_FROC_POINT_COUNT = 101
_MAX_ROC_POINT_COUNT = 1000


@dataclass(frozen=True, kw_only=True)
class Curve:
    """Points (x, y), with the 95% limits `low` and `high` of each y."""

    name: str
    x: list[float]
    y: list[float]
    low: list[float]
    high: list[float]

    @classmethod
    def from_intervals(cls, name: str, x: ArrayLike, y: Sequence[Interval]) -> Self:
        """Build a curve from one interval per value of `x`, rounded to four decimals."""
        value, low, high = np.round([astuple(interval)[:3] for interval in y], 4).T.tolist()
        return cls(name=name, x=np.asarray(x).round(4).tolist(), y=value, low=low, high=high)


def estimate_auc(scores: ArrayLike, positive: ArrayLike, patients: ArrayLike) -> Interval:
    """Return the AUC with Obuchowski's limits, which equal DeLong's if no patient repeats.

    Those have zero width when the classes separate perfectly. Score limits from the Hanley–McNeil
    variance, which depend only on the numbers of patients, are returned in that case.
    """
    estimate = obuchowski(scores, positive, clusters=patients).of()
    if estimate.standard_error > 0:
        limits = estimate.interval
        return Interval(limits.value, max(limits.low, 0), min(limits.high, 1))
    is_positive, patients = np.asarray(positive, dtype=bool), np.asarray(patients)
    m, n = (np.unique(patients[rows]).size for rows in (is_positive, ~is_positive))
    value = estimate.value
    return Interval(
        value, _find_lower_auc_limit(value, m, n), 1 - _find_lower_auc_limit(1 - value, n, m)
    )


def _find_lower_auc_limit(value: float, positive_count: int, negative_count: int) -> float:
    """Return the lowest AUC within 1.96 of its own Hanley–McNeil standard errors of `value`."""

    def compute_excess(auc: float) -> float:
        positive_term = (positive_count - 1) * (1 - auc) / (2 - auc)
        negative_term = (negative_count - 1) * auc / (1 + auc)
        variance = auc * (1 - auc) * (1 + positive_term + negative_term)
        return (
            value
            - Estimate(auc, (variance / (positive_count * negative_count)) ** 0.5).interval.high
        )

    return brentq(compute_excess, 0, value * (1 - 1e-9)) if value else 0.0


def estimate_proportion(flags: ArrayLike) -> Interval | None:
    """Return the fraction of `flags` that is true with Wilson's limits, or None if it is empty."""
    if not np.size(flags):
        return None
    test = binomtest(int(np.count_nonzero(flags)), int(np.size(flags)))
    return Interval(*map(float, (test.statistic, *test.proportion_ci(method="wilson"))))


def count_proportion(flags: ArrayLike) -> Proportion | None:
    """Return `estimate_proportion` together with its numerator and denominator."""
    if (interval := estimate_proportion(flags)) is None:
        return None
    count, total = int(np.count_nonzero(flags)), int(np.size(flags))
    return Proportion(interval.value, interval.low, interval.high, count, total)


def compute_roc_curve(
    name: str, scores: ArrayLike, positive: ArrayLike, patients: ArrayLike
) -> Curve:
    """Return the ROC curve with a bootstrap band. Tied scores give a sloping segment."""
    scores, positive = validate_sample(scores, positive)
    score_ranks = np.unique(-scores, return_inverse=True)[1]

    def compute_points(rows: NDArray[np.intp]) -> Floats:
        counts = [
            np.bincount(score_ranks[rows] + 1, class_mask[rows])
            for class_mask in (~positive, positive)
        ]
        return np.cumsum(counts, axis=1) / np.sum(counts, axis=1, keepdims=True)

    points = compute_points(np.arange(scores.size))
    # Equal steps along the curve keep its shape, and bound the memory of the bootstrap.
    steps = np.floor(points.sum(axis=0) / 2 * _MAX_ROC_POINT_COUNT)
    x, y = points[:, np.diff(steps, prepend=-1) > 0]
    bands = bootstrap_each(
        lambda rows: np.interp(x, *compute_points(rows)), patients=patients, positive=positive
    )
    limits = [
        Interval(value, min(band.low, value), band.high)
        for value, band in zip(y, bands, strict=True)
    ]
    return Curve.from_intervals(name, x, limits)


def compute_froc_curve(name: str, matches: Sequence[MatchResult], patients: ArrayLike) -> Curve:
    """Return the FROC curve with a bootstrap band. `patients` has one entry per match result."""
    rates = np.linspace(0, MAX_FALSE_MARKS_PER_IMAGE, _FROC_POINT_COUNT)
    return Curve.from_intervals(
        name, rates, bootstrap_froc([matches], patients, make_sensitivity_measure(rates))
    )


def make_sensitivity_measure(
    rates: ArrayLike, *, by_case: bool = False
) -> Callable[[Froc], list[float]]:
    """Return a `measure` for `bootstrap_froc`: sensitivity at `rates` false marks per image."""
    return lambda froc: [
        froc.compute_sensitivity_at(rate, by_case=by_case) for rate in np.ravel(rates)
    ]


def bootstrap_mark_rates(
    matches: Sequence[MatchResult], patients: ArrayLike
) -> tuple[Interval, Interval]:
    """Return the fraction of targets hit and the false marks per image, with bootstrap limits."""
    counts = np.array(
        [
            (
                np.isfinite(m.lesion_scores).sum(),
                m.false_scores.size,
                m.lesion_scores.size,
                m.image_count,
            )
            for m in matches
        ]
    ).T

    def compute_rates(rows: NDArray[np.intp]) -> Floats:
        totals = counts @ np.bincount(rows, minlength=len(matches))
        return totals[:2] / np.where(totals[2:], totals[2:], np.nan)

    hit_rate, false_rate = bootstrap_each(compute_rates, patients=patients, positive=counts[2] > 0)
    return hit_rate, false_rate


def bootstrap_froc(
    matches_by_model: Sequence[Sequence[MatchResult]],
    patients: ArrayLike,
    measure: Callable[..., ArrayLike],
) -> list[Interval]:
    """Return each value of `measure` with its bootstrap limits.

    Args:
        matches_by_model: For each model, its match results on the same cases in the same order.
        patients: The patient of each case.
        measure: Receives one `Froc` per model, all built from the same resample.
    """

    def compute_statistic(rows: NDArray[np.intp]) -> ArrayLike:
        return measure(*(Froc([matches[row] for row in rows]) for matches in matches_by_model))

    has_target = [match.lesion_scores.size > 0 for match in matches_by_model[0]]
    return bootstrap_each(compute_statistic, patients=patients, positive=has_target)
