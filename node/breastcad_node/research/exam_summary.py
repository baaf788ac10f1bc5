"""A first pass over an export, which finds the usable exams without keeping scans in memory."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import overload

import numpy as np

from breastcad.breast_ct.normalization import find_breast
from breastcad.core.cases import LabeledCase, Outcome
from breastcad.core.images import Mammogram, Volume
from breastcad.evaluation.image_index import compute_perceptual_hash
from breastcad.mammography.canonical import with_pixel_loader
from breastcad_node.dicom.files import read_file
from breastcad_node.research.exam_loading import read_exam
from breastcad_node.research.exam_record import ExamRecord
from breastcad_node.research.ground_truth import build_labeled_case, list_label_problems
from breastcad_node.spreadsheets.outcome_table import TableProblem


@dataclass(frozen=True, eq=False, kw_only=True)
class ExamSummary:
    """A readable exam. `cached_case` is None for CT, whose volumes are too large to keep."""

    exam: ExamRecord
    outcome: Outcome
    lesion_count: int
    image_hashes: Sequence[str]
    digest: bytes
    problems: Sequence[TableProblem]
    cached_case: LabeledCase[Mammogram] | None

    @property
    def patient(self) -> str:
        return self.exam.patient

    def load_case(self) -> LabeledCase:
        """Return the labeled case, reading it again if it is not cached."""
        return self.cached_case or build_labeled_case(self.exam, *read_exam(self.exam))


def summarize_exam(exam: ExamRecord) -> ExamSummary:
    """Read `exam` once, raising now any error that would otherwise interrupt training."""
    study, mask_outcomes = read_exam(exam)
    case = build_labeled_case(exam, study, mask_outcomes)
    for source in study.volumes:
        find_breast(source.volume)
    return ExamSummary(
        exam=exam,
        outcome=case.outcome,
        lesion_count=len(case.lesions),
        image_hashes=[compute_perceptual_hash(image) for image in case.images],
        digest=_compute_digest(case),
        problems=list(map(exam.make_problem, list_label_problems(study, case))),
        cached_case=None if study.volumes else _release_stored_pixels(case, exam),
    )


class LazyScanSequence(Sequence[LabeledCase[Volume]]):
    """Each series of some exams as a separate case, which is read on access."""

    def __init__(self, exams: Sequence[ExamSummary]) -> None:
        self._entries = [
            (exam, series_index) for exam in exams for series_index in range(len(exam.image_hashes))
        ]

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> LabeledCase[Volume]: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[LabeledCase[Volume]]: ...
    def __getitem__(self, index: int | slice) -> LabeledCase | Sequence[LabeledCase]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        exam, series_index = self._entries[index]
        case = exam.load_case()
        volume = case.images[series_index]
        lesions, unlocated = tuple(case.get_lesions(volume)), case.unlocated & {volume.id}
        return replace(case, images=(volume,), lesions=lesions, unlocated=unlocated)


def _release_stored_pixels(
    case: LabeledCase[Mammogram], exam: ExamRecord
) -> LabeledCase[Mammogram]:
    """Return `case` with images that reload their full-resolution pixels from `exam` on demand."""
    # Each loader reads an exam of one file, so that it decodes no other image.
    base = replace(exam, dicom_paths=(), mark_paths=(), files=(), rows=())
    exams_by_image = {
        str(file.path): replace(base, files=(replace(file, masks=(), rows=()),))
        for file in exam.files
    } | {read_file(path).uid: replace(base, dicom_paths=(path,)) for path in exam.dicom_paths}
    images = (
        with_pixel_loader(image, partial(_load_stored_pixels, exams_by_image[image.id]))
        for image in case.images
    )
    return replace(case, images=tuple(images))


def _load_stored_pixels(exam: ExamRecord) -> np.ndarray:
    study, _ = read_exam(exam)
    source = study.mammograms[0].image.source
    assert source is not None
    return source.load()


def _compute_digest(case: LabeledCase) -> bytes:
    """Return the SHA-256 of everything in `case` that training reads."""
    digest = hashlib.sha256(repr((case.patient, case.source, case.outcome)).encode())
    digest.update(repr(sorted(case.breast_outcomes.items())).encode())

    def add_array(array: np.ndarray, *attributes: object) -> None:
        digest.update(repr((array.shape, attributes)).encode())
        digest.update(np.ascontiguousarray(array).data)

    for image in case.images:
        attributes = (image.id, image.side, image.id in case.unlocated)
        if isinstance(image, Mammogram):
            add_array(image.pixels, *attributes, image.view)
        else:
            add_array(image.hu, *attributes, image.to_patient.matrix.tolist())
        for lesion in case.get_lesions(image):
            truth = (lesion.outcome, lesion.traced, lesion.is_mass, lesion.has_calcifications)
            add_array(lesion.region.mask, lesion.region.origin, *truth)
    return digest.digest()
