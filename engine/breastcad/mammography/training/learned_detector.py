"""Training of the learned detector: the proposal network, then the candidate classifier."""

from collections.abc import Sequence
from copy import deepcopy

import torch

from breastcad.core.cases import LabeledCase
from breastcad.core.errors import TrainingError
from breastcad.core.images import Mammogram
from breastcad.mammography.detection.candidate_classifier import ClassifierSpec
from breastcad.mammography.detection.learned import LearnedDetector, LearnedDetectorSpec
from breastcad.mammography.detection.proposal_network import STRIDE
from breastcad.mammography.training.classifier_training import train_candidate_classifier
from breastcad.mammography.training.lesion_insertion import LesionDonor
from breastcad.mammography.training.peak_mining import mine_peaks
from breastcad.mammography.training.proposal_training import (
    refine_proposal_network,
    train_proposal_network,
)
from breastcad.mammography.training.training_images import (
    collect_training_images,
    has_located_masses,
)
from breastcad.mammography.training.training_set import DetectorTrainingSet
from breastcad.mammography.view_candidates import Detector
from breastcad.networks.backbones import BackboneSpec
from breastcad.training.run import TrainingRun

STANDARD_DETECTOR = LearnedDetectorSpec(
    proposal_backbone=BackboneSpec(
        architecture="resnet18.a1_in1k",
        strides=(STRIDE, 2 * STRIDE),
        input_channels=3,
        input_spacing_mm=0.5,
    ),
    classifier=ClassifierSpec(
        backbone=BackboneSpec(
            architecture="convnext_pico.d1_in1k",
            strides=(16,),
            input_channels=1,
            input_spacing_mm=0.32,
            drop_path_rate=0.1,
        ),
        patch_pixels=128,
        radius_mm=33,
        source_spacing_mm=0.4,
        predicts_terms=True,
    ),
    predicts_size=True,
    tissue_window=True,
    extra_peak_count=1,
)


def train_learned_detector(
    cases: Sequence[LabeledCase[Mammogram]],
    run: TrainingRun,
    start: LearnedDetector | None = None,
    donors: Sequence[LesionDonor] = (),
) -> LearnedDetector:
    """Train a detector on `cases`, or continue to train a copy of `start`.

    `donors` are further lesions, which are inserted into the normal images of `cases`.
    """
    if not has_located_masses(cases):
        raise TrainingError("the detector needs training images on which a mass is located")
    torch.manual_seed(run.seed)
    detector = deepcopy(start) if start else LearnedDetector(STANDARD_DETECTOR)
    proposal_network, classifier = detector.proposal_network, detector.candidate_classifier
    for backbone in (proposal_network.backbone, classifier.backbone):
        if start:
            backbone.freeze_generic_layers()
        elif run.recipe.pretrained:
            backbone.load_pretrained_weights()
    training_set = DetectorTrainingSet(collect_training_images(cases, detector, run), donors)
    train_proposal_network(proposal_network, training_set, run.for_stage("proposal-network"))
    peaks = mine_peaks(proposal_network, training_set.images, run)
    refine_proposal_network(
        proposal_network, training_set, peaks, run.for_stage("proposal-refinement")
    )
    train_candidate_classifier(
        classifier, training_set, peaks, run.for_stage("candidate-classifier")
    )
    return detector


def convert_to_standard_detector(source: Detector) -> LearnedDetector:
    """Return a standard detector with the weights of `source`. Outputs that it lacks start at 0.

    Raises:
        TrainingError: If `source` has other backbones than the standard detector.
    """
    detector = LearnedDetector(STANDARD_DETECTOR)
    weights, source_weights = detector.state_dict(), source.state_dict()
    if source_weights.keys() != weights.keys():
        raise TrainingError("the starting bundle's mass detector is not the standard preset's")
    for key, tensor in source_weights.items():
        torch.atleast_1d(weights[key]).zero_()[: len(torch.atleast_1d(tensor))] = tensor
    return detector
