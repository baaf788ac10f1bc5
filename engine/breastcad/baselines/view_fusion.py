"""The three fusions of Caballo 2021 that need no training. The hybrid network holds the fourth.

At least N views exceed a threshold exactly when the Nth highest does. So that probability is the
score of N of nine, and the median is the score of a majority vote, whatever the threshold.
"""

import numpy as np

from breastcad.core.geometry import Floats, Mask
from breastcad.evaluation.auc import auc

PUBLISHED_N = 1


def fuse_views(view_probabilities: Floats, n: int) -> dict[str, Floats]:
    """Return one score per mass for each fusion, from probabilities indexed (mass, view)."""
    return {
        "Mean": view_probabilities.mean(axis=1),
        "Majority vote": _get_nth_highest(view_probabilities, view_probabilities.shape[1] // 2 + 1),
        f"N of nine (N = {n})": _get_nth_highest(view_probabilities, n),
    }


def select_best_n(view_probabilities: Floats, malignant: Mask) -> int:
    """Return the N of the N-of-nine fusion that maximizes the AUC on these masses."""
    choices = range(1, view_probabilities.shape[1] + 1)
    return max(choices, key=lambda n: auc(_get_nth_highest(view_probabilities, n), malignant))


def _get_nth_highest(view_probabilities: Floats, n: int) -> Floats:
    return np.sort(view_probabilities, axis=1)[:, -n]
