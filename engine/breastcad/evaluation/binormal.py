"""The binormal ROC curve, fitted by maximum likelihood (Dorfman and Alf 1969)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from breastcad.core.geometry import Floats, Mask
from breastcad.evaluation.sample import StatisticsError, validate_sample

_MAX_CATEGORIES = 20


@dataclass(frozen=True)
class Binormal:
    """The curve TPR = Φ(a + b Φ⁻¹(FPR))."""

    a: float
    b: float

    @property
    def auc(self) -> float:
        """The area under the curve."""
        return float(ndtr(self.a / np.hypot(1, self.b)))

    def compute_sensitivity(self, false_positive_rate: ArrayLike) -> Floats:
        """Return the true-positive rate at each `false_positive_rate`."""
        return ndtr(self.a + self.b * ndtri(false_positive_rate))


def fit_binormal(scores: ArrayLike, positive: ArrayLike) -> Binormal:
    """Fit a binormal curve to `scores`. More than 20 distinct scores go into 20 equal bins."""
    counts = _count_categories(*validate_sample(scores, positive))
    cumulative = counts.cumsum(axis=1)[:, :-1] / counts.sum(axis=1, keepdims=True)
    interior_point_count = ((cumulative > 0) & (cumulative < 1)).all(axis=0).sum()
    if interior_point_count < 2:
        raise StatisticsError(
            f"the classes overlap too little: scores gives {interior_point_count} interior ROC "
            "points, and a binormal fit needs at least 2"
        )

    def compute_loss(parameters: Floats) -> float:
        a, b = parameters[0], np.exp(parameters[1])
        cuts = parameters[2] + np.append(0, np.exp(parameters[3:]).cumsum())
        probabilities = np.diff(ndtr([cuts, b * cuts - a]), prepend=0, append=1)
        return -np.sum(counts * np.log(np.maximum(probabilities, 1e-300))) / counts.sum()

    pooled = ndtri(counts.sum(axis=0).cumsum()[:-1] / counts.sum())
    initial_parameters = [0, 0, pooled[0], *np.log(np.diff(pooled))]
    solution = minimize(
        compute_loss, initial_parameters, method="BFGS", jac="3-point", options={"gtol": 1e-9}
    ).x
    return Binormal(float(solution[0]), float(np.exp(solution[1])))


def _count_categories(scores: Floats, positive: Mask) -> Floats:
    """Count the negatives (row 0) and positives (row 1) in each category, lowest first."""
    if np.unique(scores).size > _MAX_CATEGORIES:
        scores = (rankdata(scores, "min") - 1) * _MAX_CATEGORIES // scores.size
    category = np.unique(scores, return_inverse=True)[1]
    return np.array([np.bincount(category, class_mask) for class_mask in (~positive, positive)])
