"""Ridge logistic regression whose weights cannot be negative."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from breastcad.core.geometry import Floats, Mask
from breastcad.mammography.score_fusion import FeatureColumns, LogisticModel

_PRIOR_SAMPLE_SIZE = 200
_INDICATOR_SCALE = (
    100  # Large enough that the ridge penalty on the prior's intercept is negligible.
)


def fit_logistic_model(
    features: FeatureColumns,
    labels: Mask,
    sample_weights: Floats,
    prior_scores: Floats | None = None,
) -> LogisticModel | None:
    """Fit a model in which no feature can lower the score as it rises.

    The feature with the most negative weight is removed, until no weight is negative.

    Args:
        features: One column per feature.
        labels: The class of each row.
        sample_weights: The weight of each row. Rows of weight 0 are ignored.
        prior_scores: An earlier model's score for each row. They are fitted as additional soft
            labels with their own intercept, so a small sample moves the weights only a little.

    Returns:
        The model, or None if the rows have only one class.
    """
    rows = sample_weights > 0
    if np.unique(labels[rows]).size < 2:
        return None
    values = np.column_stack([*features.values(), np.zeros(len(labels))])[rows]
    labels, sample_weights = labels[rows], sample_weights[rows]
    if prior_scores is not None:
        prior_values = values.copy()
        prior_values[:, -1] = _INDICATOR_SCALE
        soft_labels = np.concatenate([prior_scores[rows], 1 - prior_scores[rows]])
        values = np.vstack([values, prior_values, prior_values])
        sample_weights = np.append(sample_weights, soft_labels * _PRIOR_SAMPLE_SIZE / len(labels))
        labels = np.append(labels, np.repeat([True, False], len(labels)))

    is_active = np.ones(values.shape[1], dtype=bool)
    while True:
        regression = LogisticRegression(solver="newton-cholesky")
        regression.fit(values[:, is_active], labels, sample_weight=sample_weights)
        weights = np.zeros(values.shape[1])
        weights[is_active] = regression.coef_[0]
        if weights[:-1].min() >= 0:
            return LogisticModel(
                bias=float(regression.intercept_[0]),
                weights=dict(zip(features, weights[:-1].tolist(), strict=True)),
            )
        is_active[weights[:-1].argmin()] = False
