"""Confusion matrices, and thresholds for a given sensitivity."""

import math
from dataclasses import dataclass

from numpy.typing import ArrayLike
from sklearn.metrics import confusion_matrix, roc_curve

from breastcad.evaluation.sample import StatisticsError, validate_sample


@dataclass(frozen=True, kw_only=True)
class Confusion:
    """A confusion matrix and its rates. A rate with a denominator of zero is NaN."""

    true_positives: int
    false_negatives: int
    false_positives: int
    true_negatives: int

    @property
    def accuracy(self) -> float:
        correct_count = self.true_positives + self.true_negatives
        return _compute_rate(correct_count, self.false_positives + self.false_negatives)

    @property
    def sensitivity(self) -> float:
        return _compute_rate(self.true_positives, self.false_negatives)

    @property
    def specificity(self) -> float:
        return _compute_rate(self.true_negatives, self.false_positives)

    @property
    def f1(self) -> float:
        return _compute_rate(2 * self.true_positives, self.false_positives + self.false_negatives)

    @property
    def positive_predictive_value(self) -> float:
        return _compute_rate(self.true_positives, self.false_positives)

    @property
    def negative_predictive_value(self) -> float:
        return _compute_rate(self.true_negatives, self.false_negatives)


def confusion(scores: ArrayLike, positive: ArrayLike, *, threshold: float) -> Confusion:
    """Return the confusion matrix for predicting positive where `scores >= threshold`."""
    scores, positive = validate_sample(scores, positive)
    tn, fp, fn, tp = confusion_matrix(positive, scores >= threshold).ravel().tolist()
    return Confusion(true_positives=tp, false_negatives=fn, false_positives=fp, true_negatives=tn)


def find_threshold(scores: ArrayLike, positive: ArrayLike, *, sensitivity: float) -> float:
    """Return the highest threshold on `scores` that reaches `sensitivity`, from 0 to 1."""
    if not 0 < sensitivity <= 1:
        raise StatisticsError(f"sensitivity is {sensitivity}; expected above 0 and at most 1")
    scores, positive = validate_sample(scores, positive)
    _, sensitivities, thresholds = roc_curve(positive, scores, drop_intermediate=False)
    return float(thresholds[(sensitivities >= sensitivity).argmax()])


def false_positive_rate_at(scores: ArrayLike, positive: ArrayLike, *, sensitivity: float) -> float:
    """Return the lowest false-positive rate of any threshold that reaches `sensitivity`."""
    threshold = find_threshold(scores, positive, sensitivity=sensitivity)
    return 1 - confusion(scores, positive, threshold=threshold).specificity


def _compute_rate(correct_count: int, error_count: int) -> float:
    return (
        correct_count / (correct_count + error_count) if correct_count + error_count else math.nan
    )
