"""The learned detector: a proposal network finds peaks, and a classifier scores each again."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from scipy.special import expit
from torch import nn

from breastcad.core.geometry import Floats
from breastcad.core.images import Mammogram
from breastcad.mammography.detection.candidate import MassCandidate
from breastcad.mammography.detection.candidate_classifier import (
    CandidateClassifier,
    Classification,
    ClassifierSpec,
)
from breastcad.mammography.detection.proposal_network import REFERENCE_DIAMETER_MM, ProposalNetwork
from breastcad.mammography.tissue_window import apply_tissue_window
from breastcad.networks.backbones import BackboneSpec

# Focal loss makes the proposal network's mass logit a third as steep as the classifier's.
_PROPOSAL_WEIGHTS, _CLASSIFIER_WEIGHTS = np.array([0.5, 0.5]), np.array([0.2, 0.5])


class LearnedDetectorSpec(BaseModel, frozen=True, extra="forbid"):
    """The architecture of both stages.

    Attributes:
        predicts_size: Whether the proposal network estimates each mass's diameter.
        tissue_window: Whether the networks' input passes through `apply_tissue_window`.
        extra_peak_count: The number of peaks that are classified beyond those requested.
    """

    proposal_backbone: BackboneSpec
    classifier: ClassifierSpec
    predicts_size: bool
    tissue_window: bool
    extra_peak_count: int


class LearnedDetector(nn.Module):
    """The two networks that `spec` describes."""

    def __init__(self, spec: LearnedDetectorSpec) -> None:
        super().__init__()
        self.spec = spec
        self.proposal_network = ProposalNetwork(
            spec.proposal_backbone, predicts_size=spec.predicts_size
        )
        self.candidate_classifier = CandidateClassifier(spec.classifier)

    @property
    def spacings_mm(self) -> tuple[float, ...]:
        """The input spacing of each network."""
        return self.spec.proposal_backbone.input_spacing_mm, self.spec.classifier.source_spacing_mm

    def preprocess(self, image: Mammogram) -> Mammogram:
        """Return `image` on the intensity scale that the networks expect."""
        return apply_tissue_window(image) if self.spec.tissue_window else image

    def detect(
        self, image: Mammogram, count: int, marked: Sequence[Floats] = ()
    ) -> list[MassCandidate]:
        """Return a candidate at each `marked` point, then the `count` strongest detections."""
        image, classifier = self.preprocess(image), self.candidate_classifier
        heatmap = self.proposal_network.predict_heatmap(image)
        centers = np.vstack([*marked, heatmap.find_peaks(count + self.spec.extra_peak_count)])
        centers = np.clip(centers, 0, np.subtract(image.pixels.shape, 1))
        classifications = classifier.classify(classifier.sample_patches(image, centers))
        candidates = list(
            map(self._build_candidate, centers, heatmap.sample_maps(centers), classifications)
        )
        detections = sorted(candidates[len(marked) :], key=lambda candidate: -candidate.detection)
        return candidates[: len(marked)] + detections[:count]

    def _build_candidate(
        self, center: Floats, proposal: Floats, classification: Classification
    ) -> MassCandidate:
        classifier_logits = np.array([classification.mass_logit, classification.malignancy_logit])
        pooled_logits = _PROPOSAL_WEIGHTS * proposal[:2] + _CLASSIFIER_WEIGHTS * classifier_logits
        detection, suspicion = expit(pooled_logits).tolist()
        has_size = self.spec.predicts_size
        return MassCandidate(
            center=center,
            detection=detection,
            suspicion=suspicion,
            diameter_mm=REFERENCE_DIAMETER_MM * float(np.exp(proposal[2])) if has_size else None,
            logits={
                "proposal_mass": float(proposal[0]),
                "proposal_malignancy": float(proposal[1]),
                "classifier_mass": classification.mass_logit,
                "classifier_malignancy": classification.malignancy_logit,
            },
            shape=classification.shape,
            margin=classification.margin,
            embedding=classification.embedding,
        )
