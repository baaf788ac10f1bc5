"""Fusion of the stages' outputs into a score for each candidate, each breast and the case.

Evidence from another view enters a lesion score only through that view's suspicious candidates.
A missing view, an unremarkable view and a repeated view therefore all give the same score.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel
from scipy.special import expit, logit

from breastcad.core.categories import Side
from breastcad.core.geometry import Floats
from breastcad.mammography.position import compute_correspondence
from breastcad.mammography.view_candidates import ViewCandidate

type FeatureColumns = Mapping[str, Floats]

CASE_FEATURES = ("bilateral_texture", "strongest_mass", "mass_asymmetry")


class LogisticModel(BaseModel, frozen=True, extra="forbid"):
    """A logistic model over named features."""

    bias: float
    weights: dict[str, float]

    def predict_scores(self, features: FeatureColumns) -> Floats:
        """Return a score from 0 to 1 for each row of `features`."""
        terms = (weight * features[name] for name, weight in self.weights.items())
        return expit(self.bias + sum(terms))

    def describe_weights(self) -> str:
        """List the weights in words, for the model card."""
        return ", ".join(
            f"{name.replace('_', ' ')} {weight:.2f}" for name, weight in self.weights.items()
        )


class LesionScorer(BaseModel, frozen=True, extra="forbid"):
    """The model that scores each candidate.

    Attributes:
        support_floor: The detection below which a candidate does not affect other views.
        single_projection_model: The separate model that a format-1 bundle has for a breast with
            one projection. Training does not produce one.
    """

    model: LogisticModel
    support_floor: float = 0
    single_projection_model: LogisticModel | None = None

    def score_candidates(self, candidates: Sequence[ViewCandidate]) -> Floats:
        """Return the score, from 0 to 1, of each of one exam's `candidates`."""
        if not candidates:
            return np.empty(0)
        features = compute_lesion_features(candidates, self.support_floor)
        scores = self.model.predict_scores(features)
        if self.single_projection_model is None:
            return scores
        has_two_projections = [
            any(_is_other_projection(candidate, other) for other in candidates)
            for candidate in candidates
        ]
        return np.where(
            has_two_projections, scores, self.single_projection_model.predict_scores(features)
        )


def compute_lesion_features(
    candidates: Sequence[ViewCandidate], support_floor: float
) -> FeatureColumns:
    """Compute the features of one exam's `candidates`. None decreases with suspicion of cancer.

    Besides the logits of the per-image stages, there are three features of the other candidates'
    support, which is their detection above `support_floor`:

    - `agreement`: the most support at a corresponding position on the other projection.
    - `other_view`: the most support anywhere on the other projection.
    - `asymmetry`: minus the most support at the mirrored position in the other breast.
    """
    detections = np.array([candidate.detection for candidate in candidates])
    support = np.maximum(detections - support_floor, 0)
    correspondence, is_other_projection, is_mirrored = np.reshape(
        [
            (
                compute_correspondence(candidate.position, other.position),
                _is_other_projection(candidate, other),
                _is_mirrored_view(candidate, other),
            )
            for candidate in candidates
            for other in candidates
        ],
        (len(candidates), len(candidates), 3),
    ).transpose(2, 0, 1)
    return {
        "detection": compute_logits(detections),
        "suspicion": compute_logits([candidate.suspicion for candidate in candidates]),
        **{
            name: np.array([candidate.logits[name] for candidate in candidates])
            for name in (candidates[0].logits if candidates else ())
        },
        "malignancy": compute_logits([candidate.malignancy for candidate in candidates]),
        "agreement": (is_other_projection * correspondence * support).max(axis=1, initial=0),
        "other_view": (is_other_projection * support).max(axis=1, initial=0),
        "asymmetry": -(is_mirrored * correspondence * support).max(axis=1, initial=0),
    }


def compute_breast_scores(
    candidates: Sequence[ViewCandidate], lesion_scores: Floats, sides: Iterable[Side]
) -> dict[Side, float]:
    """Return the highest of `lesion_scores` on each of `sides`, or 0 for one without candidates."""
    candidate_sides = np.array([candidate.position.side for candidate in candidates], dtype=str)
    return {side: float(lesion_scores[candidate_sides == side].max(initial=0)) for side in sides}


def compute_case_features(
    texture_score: float, candidates: Sequence[ViewCandidate], lesion_scores: Floats
) -> FeatureColumns:
    """Return `CASE_FEATURES` as one row: Tan's score, and the breast scores' maximum and range."""
    breast_scores = compute_breast_scores(candidates, lesion_scores, Side)
    breast_logits = compute_logits(list(breast_scores.values()))
    values = (compute_logits(texture_score), breast_logits.max(), np.ptp(breast_logits))
    return {name: np.array([value]) for name, value in zip(CASE_FEATURES, values, strict=True)}


def compute_logits(probabilities: ArrayLike) -> Floats:
    """Return the log-odds of `probabilities`, clipped so that 0 and 1 stay finite."""
    return logit(np.clip(np.asarray(probabilities, dtype=float), 1e-4, 1 - 1e-4))


def _is_other_projection(candidate: ViewCandidate, other: ViewCandidate) -> bool:
    first, second = candidate.position, other.position
    return first.side is second.side and first.is_craniocaudal != second.is_craniocaudal


def _is_mirrored_view(candidate: ViewCandidate, other: ViewCandidate) -> bool:
    first, second = candidate.position, other.position
    return first.side is not second.side and first.view is second.view
