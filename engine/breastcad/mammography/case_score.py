"""The bilateral score of Tan 2017: a network for each view's pair, and a third that fuses them."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from breastcad.core.categories import Side, View
from breastcad.core.geometry import Floats
from breastcad.core.images import STANDARD_VIEWS, Mammogram
from breastcad.mammography.bilateral.features import describe_pair
from breastcad.mammography.score_fusion import compute_logits
from breastcad.mammography.view_candidates import ViewCandidate
from breastcad.networks.compute import get_device, to_array, to_tensor

type BilateralPair = tuple[Mammogram, Mammogram]
type BilateralPairs = Mapping[View, BilateralPair]

VIEW_UNITS = 8
FUSION_UNITS = 3
LEARNED_FEATURE_NAMES = (
    "learned.mass.maximum",
    "learned.mass.difference",
    "learned.malignant_mass.maximum",
    "learned.malignant_mass.difference",
)
"""The maximum and the left–right difference of each image's highest detector logits."""

_MAX_Z_SCORE = 4


class CaseScorerSpec(BaseModel, frozen=True, extra="forbid"):
    """The inputs and the provenance of each view's network.

    Attributes:
        trained_views: The views that had pairs to learn from. Any other has a copied network.
        validated_views: The views whose cross-validated AUC is significantly above 0.5. Results
            include only their scores.
    """

    features: dict[View, tuple[str, ...]]
    trained_views: tuple[View, ...]
    validated_views: tuple[View, ...] = ()


class ScoreNetwork(nn.Module):
    """Standardized and clipped inputs, one hidden layer of tanh units, and a logit."""

    mean: Tensor
    sd: Tensor

    def __init__(self, input_count: int, unit_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(input_count))
        self.register_buffer("sd", torch.ones(input_count))
        self.hidden = nn.Linear(input_count, unit_count)
        self.output = nn.Linear(unit_count, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        z_scores = ((inputs - self.mean) / self.sd).clamp(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        return self.output(self.hidden(z_scores).tanh()).squeeze(-1)

    @torch.inference_mode()
    def predict_scores(self, inputs: Floats) -> Floats:
        """Return a score from 0 to 1 for each row of `inputs`."""
        return to_array(self(to_tensor(inputs, get_device(self))).sigmoid()).astype(float)


class CaseScorer(nn.Module):
    """The three networks that `spec` describes."""

    def __init__(self, spec: CaseScorerSpec) -> None:
        super().__init__()
        self.spec = spec
        self.cc = ScoreNetwork(len(spec.features[View.CC]), VIEW_UNITS)
        self.mlo = ScoreNetwork(len(spec.features[View.MLO]), VIEW_UNITS)
        self.fusion = ScoreNetwork(len(STANDARD_VIEWS), FUSION_UNITS)

    @property
    def networks(self) -> dict[View, ScoreNetwork]:
        """The network of each standard view."""
        return {View.CC: self.cc, View.MLO: self.mlo}

    def score_pairs(
        self, pairs: BilateralPairs, candidates: Sequence[ViewCandidate] = ()
    ) -> tuple[float | None, dict[View, float]]:
        """Return the fused score, which is None if `pairs` is empty, and each pair's score.

        `candidates` are those of the exam. They are needed if `spec` has learned features.
        """
        view_scores = {}
        for view, pair in pairs.items():
            features = compute_pair_features(pair, candidates, self.spec.features[view])
            view_scores[view] = float(self.networks[view].predict_scores(features))
        return self.fuse_view_scores(view_scores), view_scores

    def fuse_view_scores(self, view_scores: Mapping[View, float]) -> float | None:
        """Fuse the two `view_scores`. Return a single score unchanged, and None for none."""
        if len(view_scores) < len(STANDARD_VIEWS):
            return next(iter(view_scores.values()), None)
        inputs = np.array([view_scores[view] for view in STANDARD_VIEWS])
        return float(self.fusion.predict_scores(inputs))


def find_bilateral_pairs(images: Iterable[Mammogram]) -> BilateralPairs:
    """Return each standard view's left and right image, using the last of any repeated view."""
    latest = {(image.view, image.side): image for image in images}
    return {
        view: (latest[view, Side.LEFT], latest[view, Side.RIGHT])
        for view in STANDARD_VIEWS
        if all((view, side) in latest for side in Side)
    }


def compute_pair_features(
    pair: BilateralPair, candidates: Sequence[ViewCandidate], names: Sequence[str]
) -> Floats:
    """Compute `names`, which are Tan's features or `LEARNED_FEATURE_NAMES`, in that order."""
    texture_names = [name for name in names if name not in LEARNED_FEATURE_NAMES]
    values = dict(zip(texture_names, describe_pair(*pair, texture_names), strict=True))
    logits = np.array([_get_highest_logits(image, candidates) for image in pair])
    learned_values = np.column_stack([logits.max(axis=0), np.ptp(logits, axis=0)]).ravel()
    values.update(zip(LEARNED_FEATURE_NAMES, learned_values, strict=True))
    return np.array([values[name] for name in names])


def _get_highest_logits(image: Mammogram, candidates: Sequence[ViewCandidate]) -> Floats:
    """Return the highest logit of a mass and of a malignant mass on `image`, ignoring marks."""
    probabilities = [
        (candidate.detection, candidate.detection * candidate.suspicion)
        for candidate in candidates
        if candidate.image_id == image.id and not candidate.marked
    ]
    return compute_logits(np.max([(0, 0), *probabilities], axis=0))
