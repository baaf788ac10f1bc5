"""Validation of scores and labels, shared by every statistic."""

import numpy as np
from numpy.typing import ArrayLike

from breastcad.core.errors import BreastcadError
from breastcad.core.geometry import Floats, Mask


class StatisticsError(BreastcadError):
    """The requested statistic cannot be computed from the sample."""


def validate_sample(scores: ArrayLike, positive: ArrayLike) -> tuple[Floats, Mask]:
    """Return `scores` as floats and `positive` as booleans, with observations on the last axis.

    Raises:
        StatisticsError: The lengths differ, a score is NaN, a label is not boolean, or one of the
            two classes is absent.
    """
    scores, positive = np.asarray(scores, dtype=float), np.asarray(positive)
    if scores.shape[-1:] != positive.shape:
        raise StatisticsError(
            f"scores has shape {scores.shape} but positive has shape {positive.shape}; "
            "expected one label per score"
        )
    if nan_count := np.isnan(scores).sum():
        raise StatisticsError(f"scores has NaN in {nan_count} of {scores.size} entries")
    if (invalid_labels := positive[~np.isin(positive, (0, 1))]).size:
        raise StatisticsError(f"positive holds {invalid_labels.tolist()[0]!r}; expected booleans")
    if positive.all() or not positive.any():
        raise StatisticsError(
            f"positive is true for {int(positive.sum())} of {positive.size} observations; "
            "expected both classes"
        )
    return scores, positive.astype(bool)
