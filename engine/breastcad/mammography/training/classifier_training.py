"""Training of the candidate classifier on located masses, mined negatives and bags of peaks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from breastcad.core.geometry import Floats
from breastcad.mammography.detection.candidate_classifier import (
    MARGIN_COLUMNS,
    MARGINS,
    SHAPE_COLUMNS,
    SHAPES,
    CandidateClassifier,
)
from breastcad.mammography.training.foreign_objects import draw_foreign_object
from breastcad.mammography.training.peak_mining import Peak
from breastcad.mammography.training.training_images import LesionLabel, TrainingImage
from breastcad.mammography.training.training_set import DetectorTrainingSet, sample_index
from breastcad.networks.compute import autocast
from breastcad.training.augmentation import augment_rendering, sample_pose
from breastcad.training.loop import train_on_batches
from breastcad.training.run import TrainingRun

_PATCHES_PER_BAG_IN_BATCH = 6
_RUNNER_UP_RANKS = (1, 1, 1, 2, 2, 3)
_LOCATED_RATE, _INSERTED_RATE, _NORMAL_TISSUE_RATE = 0.3, 0.16, 0.06  # The rest are mined.
_FOREIGN_OBJECT_RATE, _FOREIGN_OBJECT_SD_MM = 0.04, 4
_CROP_RADIUS_MM = 60
_CENTER_SD_MM, _CENTER_SD_FRACTION = 1.5, 0.06
_LESION_CLEARANCE_MM = 5
_OCCULT_RATE = 0.05
_LABEL_SMOOTHING = 0.02
_TERM_WEIGHT = 0.4
_NO_TERM = -1


class _Label(NamedTuple):
    """The targets of one patch. The default describes a negative, which is certainly no cancer."""

    is_mass: float = 0
    is_malignant: float = 0
    malignant_weight: float = 1
    shape_index: int = _NO_TERM
    margin_index: int = _NO_TERM


class _PatchSampler:
    """Draws augmented patches from the training set and from its mined `peaks`."""

    def __init__(
        self,
        classifier: CandidateClassifier,
        training_set: DetectorTrainingSet,
        peaks: Sequence[Sequence[Peak]],
    ) -> None:
        self.classifier, self.training_set = classifier, training_set
        mined = list(zip(training_set.images, peaks, strict=True))
        self.bags = [(image, found) for image, found in mined if image.is_bag and found]
        self.masses = [
            (image, lesion) for image, _ in mined for lesion in image.lesions if lesion.is_mass
        ]
        self.negatives = [
            (image, peak)
            for image, found in mined
            for peak in found
            if not image.is_bag and _is_clear_of_lesions(peak, image)
        ]
        weights = [image.weight * np.exp(peak.cancer_logit / 2) for image, peak in self.negatives]
        # The cap keeps a few unlabeled lesions from dominating the negatives.
        self.cumulative_weights = np.minimum(weights, np.percentile(weights, 97)).cumsum()

    def sample_bag(self, rng: Generator) -> tuple[list[Floats], list[float]]:
        """Return the patches and logits of a cancer image's best peak and of a runner-up."""
        image, found = self.bags[rng.integers(len(self.bags))]
        chosen = [found[0], found[min(rng.choice(_RUNNER_UP_RANKS), len(found) - 1)]]
        patches = [self._render(*image.crop_fine(p.center, _CROP_RADIUS_MM), rng) for p in chosen]
        return patches, [peak.cancer_logit for peak in chosen]

    def sample_labeled(self, rng: Generator) -> tuple[Floats, _Label]:
        """Return the patch of a located mass, an insertion or a mined negative, and its label."""
        draw, lesion = rng.random() - _LOCATED_RATE, None
        spacing_mm = self.classifier.spec.source_spacing_mm
        if draw < 0:
            image, lesion = self.masses[rng.integers(len(self.masses))]
            center_sd = _CENTER_SD_FRACTION * lesion.diameter_mm / image.image.spacing_mm
            crop = image.crop_fine(rng.normal(lesion.center, center_sd), _CROP_RADIUS_MM)
        elif draw < _INSERTED_RATE + _NORMAL_TISSUE_RATE and self.training_set.donors:
            image = self.training_set.sample_normal_image(rng)
            crop = image.crop_fine(image.sample_tissue_point(rng), _CROP_RADIUS_MM)
            if draw < _INSERTED_RATE:
                lesion = self.training_set.insert_lesion(*crop, spacing_mm, rng)
            else:
                self.training_set.insert_normal_tissue(*crop, spacing_mm, rng)
        else:
            image, peak = self.negatives[sample_index(self.cumulative_weights, rng)]
            crop = image.crop_fine(peak.center, _CROP_RADIUS_MM)
            if rng.random() < _FOREIGN_OBJECT_RATE:
                center = rng.normal(crop[1], _FOREIGN_OBJECT_SD_MM / spacing_mm)
                draw_foreign_object(crop[0], center, spacing_mm, rng)
        return self._render(*crop, rng), _label_mass(lesion) if lesion else _Label()

    def _render(self, pixels: Floats, center: Floats, rng: Generator) -> Floats:
        center = rng.normal(center, _CENTER_SD_MM / self.classifier.spec.source_spacing_mm)
        patch = self.classifier.sample_patch(pixels, center, sample_pose(rng, zoom=1.25))
        return augment_rendering(patch, (patch > 0).astype(np.float32), rng)


def train_candidate_classifier(
    classifier: CandidateClassifier,
    training_set: DetectorTrainingSet,
    peaks: Sequence[Sequence[Peak]],
    run: TrainingRun,
) -> None:
    """Train `classifier` in place; `peaks` has the mined peaks of each training image."""
    schedule = run.recipe.candidate_classifier
    sampler = _PatchSampler(classifier, training_set, peaks)
    bag_count = schedule.batch_size // _PATCHES_PER_BAG_IN_BATCH if sampler.bags else 0
    labeled_count = schedule.batch_size - 2 * bag_count

    def sample_batch(step: int, rng: Generator) -> tuple[NDArray, ...]:
        labeled = [sampler.sample_labeled(rng) for _ in range(labeled_count)]
        bags = [sampler.sample_bag(rng) for _ in range(bag_count)]
        patches = [patch for patch, _ in labeled] + [patch for bag, _ in bags for patch in bag]
        return (
            np.array(patches, np.float16),
            np.array([label for _, label in labeled], np.float32),
            np.array([logits for _, logits in bags], np.float32).reshape(-1, 2),
        )

    def compute_loss(patches: Tensor, labels: Tensor, peak_logits: Tensor) -> Tensor:
        with autocast(patches.device):
            logits, _ = classifier(patches.float())
        bag_logits = logits[labeled_count:, :2].reshape(-1, 2, 2)
        priors = (peak_logits / 2).softmax(dim=1)[..., None]
        bag_probabilities = (priors * bag_logits.sigmoid()).sum(dim=1)
        bag_loss = -torch.log(_OCCULT_RATE + (1 - _OCCULT_RATE) * bag_probabilities).sum()
        return (_compute_labeled_loss(logits[:labeled_count], labels) + bag_loss) / len(patches)

    train_on_batches(classifier, sample_batch, compute_loss, schedule, run)


def _compute_labeled_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Sum the losses of `logits` against `labels`, whose rows are `_Label` values."""
    targets = _LABEL_SMOOTHING + (1 - 2 * _LABEL_SMOOTHING) * labels[:, :2]
    losses = functional.binary_cross_entropy_with_logits(logits[:, :2], targets, reduction="none")
    loss = (losses[:, 0] + labels[:, 2] * losses[:, 1]).sum()
    for columns, indices in ((SHAPE_COLUMNS, labels[:, 3]), (MARGIN_COLUMNS, labels[:, 4])):
        if columns.stop <= logits.shape[1]:
            loss = loss + _TERM_WEIGHT * functional.cross_entropy(
                logits[:, columns], indices.long(), ignore_index=_NO_TERM, reduction="sum"
            )
    return loss


def _label_mass(lesion: LesionLabel) -> _Label:
    return _Label(
        is_mass=1,
        is_malignant=lesion.may_be_cancer,
        malignant_weight=lesion.grade_weight,
        shape_index=SHAPES.index(lesion.shape) if lesion.shape else _NO_TERM,
        margin_index=MARGINS.index(lesion.margin) if lesion.margin else _NO_TERM,
    )


def _is_clear_of_lesions(peak: Peak, image: TrainingImage) -> bool:
    return all(
        np.linalg.norm(peak.center - lesion.center) * image.image.spacing_mm
        > 0.6 * lesion.diameter_mm + _LESION_CLEARANCE_MM
        for lesion in image.lesions
    )
