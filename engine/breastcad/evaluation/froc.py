"""The lesion matcher and the free-response ROC (FROC) scorer, for mammograms and volumes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.geometry import Floats


@dataclass(frozen=True, eq=False)
class Detection:
    """A scored point. `center` is in the array indices of the image named by `image_id`."""

    image_id: str
    center: Floats
    score: float


@dataclass(frozen=True)
class Assignment:
    """Detections assigned to lesions, as indices into the sequence of detections.

    Attributes:
        best_indices: For each lesion, its highest-scoring hit, or None if it was missed.
        false_indices: The detections that hit no lesion.
    """

    best_indices: tuple[int | None, ...]
    false_indices: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class MatchResult:
    """The contribution of one case to an FROC curve.

    Attributes:
        image_count: The number of images on which false marks were counted.
        false_scores: The score of each false mark.
        lesion_scores: The highest score on each target lesion, or minus infinity for a miss.
    """

    image_count: int
    false_scores: Floats
    lesion_scores: Floats


def is_hit(lesion: Lesion, center: Floats) -> bool:
    """Return whether `center`, in array indices, hits `lesion`.

    A traced two-dimensional lesion is hit anywhere in its bounding box, as in Tan 2017. An
    untraced or three-dimensional lesion is hit only inside its region.
    """
    region = lesion.region
    if not lesion.traced or region.mask.ndim > 2:
        return region.contains(center)
    index = np.rint(center) - region.origin
    return bool(((index >= 0) & (index < region.mask.shape)).all())


def find_hit_lesions(case: LabeledCase, image_id: str, center: Floats) -> list[Lesion]:
    """Return the lesions of `case` that `center` hits on the image `image_id`."""
    return [
        lesion for lesion in case.lesions if lesion.image_id == image_id and is_hit(lesion, center)
    ]


def assign_detections(lesions: Sequence[Lesion], detections: Sequence[Detection]) -> Assignment:
    """Assign `detections` to `lesions`. A second hit on a lesion is neither best nor false."""
    hits_by_lesion = [
        [
            index
            for index, detection in enumerate(detections)
            if detection.image_id == lesion.image_id and is_hit(lesion, detection.center)
        ]
        for lesion in lesions
    ]
    return Assignment(
        best_indices=tuple(
            max(hits, key=lambda index: detections[index].score, default=None)
            for hits in hits_by_lesion
        ),
        false_indices=tuple(sorted(set(range(len(detections))).difference(*hits_by_lesion))),
    )


def is_malignant_mass(lesion: Lesion) -> bool:
    """Return whether `lesion` is a mass with a malignant outcome."""
    return lesion.is_mass and lesion.outcome is Outcome.MALIGNANT


def is_malignant_cluster(lesion: Lesion) -> bool:
    """Return whether `lesion` has fine calcifications and a malignant outcome."""
    return lesion.has_calcifications and lesion.outcome is Outcome.MALIGNANT


def match_detections(
    case: LabeledCase,
    detections: Iterable[Detection],
    *,
    is_target: Callable[[Lesion], bool] = is_malignant_mass,
) -> MatchResult:
    """Score `detections` against the lesions of `case`.

    Args:
        case: The ground truth. False marks are not counted on its `unlocated` images.
        detections: The scored points on any of its images.
        is_target: Selects the lesions that count toward sensitivity. A detection on any other
            lesion is neither a hit nor a false mark.
    """
    detections = list(detections)
    assignment = assign_detections(case.lesions, detections)
    false_marks = (detections[index] for index in assignment.false_indices)
    lesion_scores = [
        -np.inf if index is None else detections[index].score
        for lesion, index in zip(case.lesions, assignment.best_indices, strict=True)
        if is_target(lesion)
    ]
    return MatchResult(
        image_count=len(case.images) - len(case.unlocated),
        false_scores=np.array(
            [mark.score for mark in false_marks if mark.image_id not in case.unlocated]
        ),
        lesion_scores=np.array(lesion_scores),
    )


class Froc:
    """The FROC curve of several cases. A detection counts when its score exceeds the threshold."""

    def __init__(self, matches: Sequence[MatchResult]) -> None:
        self.image_count = sum(match.image_count for match in matches)
        self.false_scores = np.sort(np.concatenate([match.false_scores for match in matches]))[::-1]
        self.lesion_scores = np.concatenate([match.lesion_scores for match in matches])
        self.case_scores = np.array(
            [match.lesion_scores.max() for match in matches if match.lesion_scores.size]
        )

    def find_threshold(self, false_per_image: float) -> float:
        """Return the threshold that gives `false_per_image` false marks, or 0 if none does."""
        ranks = np.arange(self.false_scores.size + 1)
        return float(np.interp(false_per_image * self.image_count, ranks, [*self.false_scores, 0]))

    def compute_false_mark_rate(self, threshold: float) -> float:
        """Return the mean number of false marks per image above `threshold`."""
        return float((self.false_scores > threshold).sum() / self.image_count)

    def compute_sensitivity(self, threshold: float, *, by_case: bool = False) -> float:
        """Return the fraction of target lesions hit above `threshold`, or NaN without any.

        With `by_case`, return the fraction of cases in which at least one target is hit.
        """
        scores = self.case_scores if by_case else self.lesion_scores
        return float(np.mean(scores > threshold)) if scores.size else np.nan

    def compute_sensitivity_at(self, false_per_image: float, *, by_case: bool = False) -> float:
        """Return the sensitivity at the threshold that gives `false_per_image` false marks."""
        return self.compute_sensitivity(self.find_threshold(false_per_image), by_case=by_case)
