"""The empirical area under the ROC curve, and tests between models scored on one sample."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from breastcad.core.geometry import Floats, Mask
from breastcad.evaluation.estimates import Estimate
from breastcad.evaluation.sample import StatisticsError, validate_sample


@dataclass(frozen=True, eq=False, kw_only=True)
class AucEstimates:
    """Several models' AUCs, with the terms of their covariance in Obuchowski's (1997) notation."""

    values: Floats
    s10: Floats
    s01: Floats
    s11: Floats
    positive_count: int
    negative_count: int

    @property
    def covariance(self) -> Floats:
        """The covariance matrix of the models' AUCs."""
        m, n = self.positive_count, self.negative_count
        return self.s10 / m + self.s01 / n + (self.s11 + self.s11.T) / (m * n)

    def of(self, model: int = 0) -> Estimate:
        """Return the AUC of the model at index `model`."""
        return self._estimate_contrast(np.eye(len(self.values))[model])

    def difference(self, model: int, baseline: int) -> Estimate:
        """Return the AUC of `model` minus that of `baseline`. Its `p` is the paired test."""
        identity = np.eye(len(self.values))
        return self._estimate_contrast(identity[model] - identity[baseline])

    def _estimate_contrast(self, weights: Floats) -> Estimate:
        variance = max(float(weights @ self.covariance @ weights), 0)
        return Estimate(float(weights @ self.values), variance**0.5)


def auc(scores: ArrayLike, positive: ArrayLike) -> float:
    """Return the probability that a positive outscores a negative. A tie counts as half."""
    scores, positive = validate_sample(scores, positive)
    return float(_compute_placements(scores, positive)[positive].mean())


def delong(scores: ArrayLike, positive: ArrayLike) -> AucEstimates:
    """Estimate AUCs and their covariance from independent observations (DeLong 1988).

    Args:
        scores: One score per observation, or one such row per model.
        positive: The label of each observation.
    """
    return obuchowski(scores, positive, clusters=np.arange(np.size(positive)))


def obuchowski(scores: ArrayLike, positive: ArrayLike, *, clusters: ArrayLike) -> AucEstimates:
    """Estimate AUCs and their covariance from clustered observations (Obuchowski 1997).

    Args:
        scores: One score per observation, or one such row per model.
        positive: The label of each observation.
        clusters: The cluster of each observation, such as its patient ID.
    """
    scores, positive = validate_sample(np.atleast_2d(scores), positive)
    placements = _compute_placements(scores, positive)
    auc_values = placements[:, positive].mean(axis=1)
    cluster_ids, cluster_indices = np.unique(clusters, return_inverse=True)
    positive_cluster_count, negative_cluster_count = (
        np.unique(cluster_indices[class_mask]).size for class_mask in (positive, ~positive)
    )
    if min(positive_cluster_count, negative_cluster_count) < 2:
        raise StatisticsError(
            f"clusters has {positive_cluster_count} clusters with positives and "
            f"{negative_cluster_count} with negatives; a variance needs at least 2 of each"
        )
    positive_sums, negative_sums = (
        np.array(
            [
                np.bincount(cluster_indices, row * class_mask)
                for row in placements - auc_values[:, None]
            ]
        )
        for class_mask in (positive, ~positive)
    )
    positive_count, negative_count = int(positive.sum()), int((~positive).sum())
    positive_scale = positive_cluster_count / ((positive_cluster_count - 1) * positive_count)
    negative_scale = negative_cluster_count / ((negative_cluster_count - 1) * negative_count)
    return AucEstimates(
        values=auc_values,
        s10=positive_scale * positive_sums @ positive_sums.T,
        s01=negative_scale * negative_sums @ negative_sums.T,
        s11=cluster_ids.size / (cluster_ids.size - 1) * positive_sums @ negative_sums.T,
        positive_count=positive_count,
        negative_count=negative_count,
    )


def _compute_placements(scores: Floats, positive: Mask) -> Floats:
    """Return, per observation, the fraction of the other class that it is concordant with."""
    ranks = rankdata(scores, axis=-1)
    for class_mask in positive, ~positive:
        ranks[..., class_mask] -= rankdata(scores[..., class_mask], axis=-1)
    return np.where(positive, ranks / (~positive).sum(), 1 - ranks / positive.sum())
