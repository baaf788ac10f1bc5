"""Ground truth: the labeled case that follows from an exam's outcome rows and marks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.categories import Side
from breastcad.core.geometry import Region
from breastcad.core.grouping import group_by_key
from breastcad.core.images import Mammogram, Volume
from breastcad.core.marks import Mark
from breastcad.datasets.collection_files import get_worst_outcome
from breastcad.datasets.simulation.ct_scans import SOURCE as SIMULATOR
from breastcad_node.dicom.readers.study_reader import LoadedStudy
from breastcad_node.research.errors import ExportError
from breastcad_node.research.exam_loading import get_images
from breastcad_node.research.exam_record import ExamRecord
from breastcad_node.spreadsheets.outcome_table import OutcomeRow

Image = Mammogram | Volume

_POINT_DIAMETER_MM = 15
_UNCERTAINTY_PATTERN = re.compile(
    r"\b(not?|non|rule)\b|probabl|possibl|likely|susp|\?", re.IGNORECASE
)
_CALCIFICATION_PATTERN = re.compile(r"(?<!\bno )(?<!without )\b(micro|macro)?calc(s?\b|ification)")
_TYPICALLY_BENIGN_PATTERN = re.compile("macro|vascular|arterial|coarse|popcorn|\\brim\\b|skin")


def build_labeled_case(
    exam: ExamRecord, study: LoadedStudy, mask_outcomes: Mapping[Mark, Outcome]
) -> LabeledCase:
    """Return the labeled case of `exam`. An unmarked breast that no row covers is normal.

    Args:
        exam: The exam with its outcome rows.
        study: Its images and marks.
        mask_outcomes: The outcomes of the marks whose mask file has its own row.
    """
    images = get_images(study)
    marks = group_by_key((mark.image_id, mark) for mark in study.marks)
    images_by_rows = group_by_key((_find_rows(exam, image), image) for image in images)
    if not any(images_by_rows):
        raise ExportError("the rows are for one breast, and the images show the other")

    lesions, unlocated, outcomes = [], set(), []
    side_outcomes: list[tuple[Side, Outcome]] = []
    for rows, scope_images in images_by_rows.items():
        outcome = get_worst_outcome(row.outcome for row in rows) if rows else None
        outcomes.append(outcome or Outcome.NORMAL)
        scope_lesions = []
        if outcome is not Outcome.NORMAL:
            scope_lesions = _build_lesions(
                scope_images, marks, outcome, mask_outcomes, study.mark_labels
            )
        lesions += scope_lesions
        side_outcomes += _list_side_outcomes(scope_images, scope_lesions, outcome)
        if outcome is Outcome.NORMAL:
            continue
        # A lesion shows on every view of its breast, whether or not each view was marked.
        sides = {image.side for image in scope_images if image.id in marks}
        is_explained = outcome is None or any(
            lesion.outcome in (outcome, None) for lesion in scope_lesions
        )
        for image in scope_images:
            unmarked = (
                isinstance(image, Mammogram) and image.side in sides and image.id not in marks
            )
            if unmarked or study.unplaced or not is_explained:
                unlocated.add(image.id)
    cancers = [lesion for lesion in lesions if lesion.outcome is Outcome.MALIGNANT]
    source = SIMULATOR if exam.simulated else exam.scanner_name or "site"
    return LabeledCase(
        exam.patient,
        source,
        get_worst_outcome(outcomes),
        tuple(images),
        tuple(lesions),
        frozenset(unlocated),
        calcifications_only=bool(cancers) and not any(lesion.is_mass for lesion in cancers),
        breast_outcomes={
            side: get_worst_outcome(values) for side, values in group_by_key(side_outcomes).items()
        },
    )


def list_label_problems(study: LoadedStudy, case: LabeledCase) -> list[str]:
    """Return a message for each way in which marks could not be used as ground truth."""
    messages = [f"a mark cannot be used ({mark.reason})" for mark in study.unplaced]
    if len(case.lesions) < len(study.marks):
        messages.append("marks on a breast whose outcome is normal are ignored")
    if any(lesion.outcome is None for lesion in case.lesions):
        messages.append(
            "some marks count neither as cancers nor as benign, since no row or label says which"
        )
    return list(dict.fromkeys(messages))


def get_mark_region(mark: Mark, image: Image) -> tuple[Region, bool]:
    """Return the region of `mark` on `image`, and whether it is a traced outline.

    A point, a line or a single slice of a volume gives an untraced disk or sphere.
    """
    if mark.region and (isinstance(image, Mammogram) or min(mark.region.mask.shape) > 1):
        return mark.region, True
    if isinstance(image, Mammogram):
        shape, steps_mm = image.pixels.shape, np.full(2, image.spacing_mm)
    else:
        shape, steps_mm = image.hu.shape, image.to_patient.steps
    center = np.clip(np.rint(mark.center), 0, np.subtract(shape, 1)).astype(int)
    radius_mm = (mark.diameter_mm or _POINT_DIAMETER_MM) / 2
    radius_px = np.ceil(radius_mm / steps_mm).astype(int)
    low, high = np.maximum(center - radius_px, 0), np.minimum(center + radius_px + 1, shape)
    offsets = np.moveaxis(np.indices(high - low), 0, -1) + low - center
    sphere = np.linalg.norm(offsets * steps_mm, axis=-1) <= radius_mm
    return Region.from_mask(sphere, tuple(low.tolist())), False


def _list_side_outcomes(
    images: Sequence[Image], lesions: Sequence[Lesion], outcome: Outcome | None
) -> list[tuple[Side, Outcome]]:
    """Return each breast's outcome that follows from one `outcome` for all of `images`.

    If the images show both breasts, an abnormal outcome applies only where its lesion is located.
    """
    if outcome is None and lesions:
        return []
    sides = {image.side for image in images}
    if len(sides) > 1 and outcome in (Outcome.BENIGN, Outcome.MALIGNANT):
        image_ids = {lesion.image_id for lesion in lesions if lesion.outcome is outcome}
        sides = {image.side for image in images if image.id in image_ids}
    return [(side, outcome or Outcome.NORMAL) for side in sides if side]


def _find_rows(exam: ExamRecord, image: Image) -> tuple[OutcomeRow, ...]:
    """Return the most specific rows that apply to `image`."""
    general_rows = [row for row in exam.rows if exam.dicom_paths or not row.file]
    choices: list[Sequence[OutcomeRow]] = [
        *(file.rows for file in exam.files if str(file.path) == image.id),
        [row for row in general_rows if row.side and image.side in (row.side, None)],
        [row for row in general_rows if not row.side],
    ]
    return tuple(next(filter(None, choices), ()))


def _build_lesions(
    images: Sequence[Image],
    marks: Mapping[str, list[Mark]],
    outcome: Outcome | None,
    mask_outcomes: Mapping[Mark, Outcome],
    labels: Mapping[Mark, str],
) -> list[Lesion]:
    """Under one malignant outcome, several lesions are told apart only by their labels."""
    counts = group_by_key((image.side, len(marks.get(image.id, ()))) for image in images)
    has_several = sum(map(max, counts.values())) > 1
    is_unambiguous = outcome is Outcome.BENIGN or (outcome is Outcome.MALIGNANT and not has_several)
    lesions = []
    for image in images:
        for mark in marks.get(image.id, ()):
            lesion_outcome = (
                outcome
                if is_unambiguous
                else outcome and _parse_label_outcome(labels.get(mark, ""))
            )
            region, traced = get_mark_region(mark, image)
            lesion = Lesion(
                image.id, region, mask_outcomes.get(mark, lesion_outcome), traced=traced
            )
            if isinstance(image, Mammogram):
                lesion = _apply_label_kind(lesion, labels.get(mark, "").lower())
            lesions.append(lesion)
    return lesions


def _apply_label_kind(lesion: Lesion, label: str) -> Lesion:
    """A mark is a mass unless its `label` names calcifications, and both if it names both."""
    if not _CALCIFICATION_PATTERN.search(label):
        return lesion
    is_fine = lesion.outcome is Outcome.MALIGNANT or not _TYPICALLY_BENIGN_PATTERN.search(label)
    return replace(lesion, is_mass="mass" in label, has_calcifications=is_fine)


def _parse_label_outcome(label: str) -> Outcome | None:
    words = set(re.findall("benign|malignant", label.lower()))
    return Outcome(*words) if len(words) == 1 and not _UNCERTAINTY_PATTERN.search(label) else None
