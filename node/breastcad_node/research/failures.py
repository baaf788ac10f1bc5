"""Exams that could not be read or analyzed. They are listed, and never given a score."""

from dataclasses import dataclass
from typing import Self

from breastcad.core.cases import Outcome
from breastcad_node.research.exam_record import ExamRecord


@dataclass(frozen=True)
class ExamFailure:
    """An entry of `failed` in figures.json."""

    patient_id: str
    study: str
    outcome: Outcome
    reason: str
    accession_number: str = ""

    def __str__(self) -> str:
        return f"an exam of patient {self.patient_id!r} is left out: {self.reason}"

    @classmethod
    def from_exam(cls, exam: ExamRecord, reason: str) -> Self:
        """Return the failure of `exam` for `reason`."""
        return cls(exam.patient, exam.study_uid, exam.outcome, reason, exam.accession)
