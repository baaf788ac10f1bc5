"""The images that the learned detector trains on, with their labels and sampling weights."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.categories import MassMargin, MassShape
from breastcad.core.geometry import Affine, Floats
from breastcad.core.images import Mammogram
from breastcad.mammography.detection.learned import LearnedDetector
from breastcad.mammography.training.mass_patches import find_sources_with_benign_cases
from breastcad.training.run import TrainingRun

_SKIN_CLEARANCE_MM = 8
_NEGATIVES_PER_CANCER = 1.4
_MIN_CANCERS_PER_SCANNER = 8  # So that a scanner without cancers still supplies normal images.
_LOCATED_WEIGHT, _NORMAL_WEIGHT = 0.7, 0.45


@dataclass(frozen=True, eq=False, kw_only=True)
class LesionLabel:
    """A lesion as an ellipse on a canonical image.

    Attributes:
        covariance: The second moments of its pixel indices.
        may_be_cancer: False only if it is known to be benign.
        grade_weight: The weight of `may_be_cancer` as a benign or malignant label; 0 if unknown.
    """

    center: Floats
    covariance: Floats
    diameter_mm: float
    is_mass: bool
    may_be_cancer: bool
    grade_weight: float
    shape: MassShape | None = None
    margin: MassMargin | None = None

    @classmethod
    def from_lesion(
        cls, lesion: Lesion, spacing_mm: float, breast_outcome: Outcome, *, is_graded: bool
    ) -> Self:
        """Fit the ellipse to `lesion`, which is in a breast with `breast_outcome`."""
        covariance = np.cov(lesion.region.points.T, bias=True) + np.eye(2) / 12
        return cls(
            center=lesion.region.center,
            covariance=covariance,
            # A filled ellipse ends two standard deviations from its center.
            diameter_mm=4 * float(np.sqrt(np.linalg.eigvalsh(covariance)[-1])) * spacing_mm,
            is_mass=lesion.is_mass,
            may_be_cancer=(lesion.outcome or breast_outcome) is Outcome.MALIGNANT,
            grade_weight=float(is_graded and lesion.outcome is not None),
            shape=lesion.shape,
            margin=lesion.margin,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingImage:
    """One preprocessed view.

    Attributes:
        fine_pixels: The view at the classifier's source spacing, scaled to 255.
        to_fine: Maps an index of `image` to an index of `fine_pixels`.
        is_bag: Whether the breast has a cancer of unknown position, which makes the image a
            positive bag for multiple-instance learning.
        domain: The source and the scanner.
        tissue_points: Indices of `image` that are clear of the skin.
    """

    image: Mammogram
    fine_pixels: NDArray[np.uint8]
    to_fine: Affine
    lesions: tuple[LesionLabel, ...]
    is_bag: bool
    domain: tuple[str, str | None]
    tissue_points: Floats
    weight: float = 1

    @property
    def is_normal(self) -> bool:
        """Whether the image is free of cancer and of any located lesion."""
        return not (self.is_bag or self.lesions)

    def sample_tissue_point(self, rng: Generator) -> Floats:
        """Return a random index of `image` that is clear of the skin."""
        return self.tissue_points[rng.integers(len(self.tissue_points))]

    def find_tissue_point(self, point: Floats) -> Floats:
        """Return the index of `image` that is clear of the skin and nearest to `point`."""
        return self.tissue_points[np.square(self.tissue_points - point).sum(axis=1).argmin()]

    def crop_fine(self, center: Floats, radius_mm: float) -> tuple[Floats, Floats]:
        """Return a copy of the fine pixels around `center`, from 0 to 1, and that point in it."""
        fine_center = self.to_fine(center)
        radius = round(radius_mm / self.image.spacing_mm * self.to_fine.steps.mean())
        top, left = np.maximum(fine_center.astype(int) - radius, 0)
        crop = self.fine_pixels[top : top + 2 * radius, left : left + 2 * radius]
        return crop * np.float32(1 / 255), fine_center - (top, left)


def has_located_masses(cases: Sequence[LabeledCase[Mammogram]]) -> bool:
    """Return whether a mass is located on an image of `cases` that has no unlocated lesion."""
    return any(
        lesion.is_mass and lesion.image_id not in case.unlocated
        for case in cases
        for lesion in case.lesions
    )


def collect_training_images(
    cases: Sequence[LabeledCase[Mammogram]], detector: LearnedDetector, run: TrainingRun
) -> list[TrainingImage]:
    """Preprocess for `detector` each image whose lesions are located or whose outcome is known."""
    graded_sources = find_sources_with_benign_cases(cases)

    def build_image(item: tuple[LabeledCase[Mammogram], Mammogram]) -> TrainingImage:
        case, image = item[0], detector.preprocess(item[1])
        outcome = case.breast_outcomes.get(image.side, case.outcome)
        is_unlocated, is_graded = image.id in case.unlocated, case.source in graded_sources
        fine = image.resample(detector.spec.classifier.source_spacing_mm)
        return TrainingImage(
            image=image,
            fine_pixels=np.rint(fine.pixels.clip(0, 1) * 255).astype(np.uint8),
            to_fine=image.get_transform_to(fine),
            lesions=tuple(
                LesionLabel.from_lesion(lesion, image.spacing_mm, outcome, is_graded=is_graded)
                for lesion in case.get_lesions(image)
                if not is_unlocated
            ),
            is_bag=is_unlocated and outcome is Outcome.MALIGNANT,
            domain=(case.source, case.scanner),
            tissue_points=_find_tissue_points(image),
        )

    items = [
        (case, image)
        for case in cases
        for image in case.images
        if image.id not in case.unlocated
        or (image.side in case.breast_outcomes and not case.calcifications_only)
    ]
    return _assign_weights(run.map_in_threads(build_image, items, "Preparing images"))


def _find_tissue_points(image: Mammogram) -> Floats:
    step = 4
    padded = np.pad(image.breast[::step, ::step], 1).view(np.uint8)
    depth_mm = cv2.distanceTransform(padded, cv2.DIST_L2, 3)[1:-1, 1:-1] * step * image.spacing_mm
    return np.argwhere(depth_mm >= min(_SKIN_CLEARANCE_MM, depth_mm.max())) * float(step)


def _assign_weights(images: Sequence[TrainingImage]) -> list[TrainingImage]:
    """Sample cancers at the same rate on every scanner, so that the scanner predicts nothing."""
    counts = Counter((image.domain, image.is_bag) for image in images)
    bag_counts = Counter(image.domain[0] for image in images if image.is_bag)
    located_counts = Counter(image.domain[0] for image in images if image.lesions)

    def compute_weight(image: TrainingImage) -> float:
        if image.is_bag:
            return 1
        if bag_counts[image.domain[0]] <= located_counts[image.domain[0]]:
            return _LOCATED_WEIGHT if image.lesions else _NORMAL_WEIGHT
        cancer_count = counts[image.domain, True] + _MIN_CANCERS_PER_SCANNER
        return _NEGATIVES_PER_CANCER * cancer_count / counts[image.domain, False]

    weights = np.array([compute_weight(image) for image in images])
    return [
        replace(image, weight=weight)
        for image, weight in zip(images, weights / weights.sum(), strict=True)
    ]
