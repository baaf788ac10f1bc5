"""Tables of jobs' scores and descriptors that hold no identifier, free text or exact date."""

import hmac
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from breastcad.core.batch_results import BatchFailure
from breastcad.core.categories import Side
from breastcad_node.jobs.queries import JobSummary
from breastcad_node.reporting.report import Report
from breastcad_node.reporting.result_json import load_report
from breastcad_node.research.batch import BatchOptions, run_batch
from breastcad_node.research.errors import ExportError
from breastcad_node.spreadsheets import write_csv
lazy from breastcad_node.research.descriptor_export import NAMES, DescriptorTask, compute_rows

MIN_KEY_BYTES = 16
DESCRIPTORS_FILE_NAME = "descriptors.csv"
# Only these fields leave the site. Each is a number or a term from a fixed list.
_EXAM_FIELDS = ("partial", "exam_score", "exam_band", "exam_side", "density", "case_score")
_FINDING_FIELDS = (
    *("lesion", "kind", "side", "view", "depth", "shape", "margin", "score", "cued", "marked"),
    *("detection", "malignancy", "long_axis_mm", "short_axis_mm", "area_mm2", "volume_mm3"),
    *("nipple_distance_mm", "calcification_count"),
)

type Row = tuple[object, ...]


@dataclass(frozen=True, order=True)
class PseudonymizedExam:
    """An analyzed job under pseudonyms. `results_directory` is never exported."""

    patient: str
    exam: str
    year: str
    results_directory: Path

    def load_report(self) -> Report:
        """Read the job's result.json."""
        try:
            report = load_report(self.results_directory)
        except ValueError:
            report = None
        if report is None:
            raise ExportError(f"{self.results_directory} has no valid result.json")
        return report


def pseudonymize_job(job: JobSummary, results_directory: Path, key: bytes) -> PseudonymizedExam:
    """Replace the IDs of `job` by their HMAC under `key`, and its study date by the year."""

    def compute_pseudonym(prefix: str, identifier: str) -> str:
        digest = hmac.digest(key, f"{prefix}{identifier}".encode(errors="replace"), "sha256")
        return f"{prefix}{digest[:10].hex()}"

    year = job.study_date[:4]
    return PseudonymizedExam(
        patient=compute_pseudonym("patient-", job.patient_id or job.study_instance_uid),
        exam=compute_pseudonym("exam-", job.study_instance_uid),
        year=year if year.startswith(("19", "20")) and year.isdigit() else "",
        results_directory=results_directory,
    )


def write_score_tables(exams: Sequence[PseudonymizedExam], output_directory: Path) -> None:
    """Write exams.csv and findings.csv, in the order of `exams`."""
    header = ("patient", "exam", "year", "modality", "bundle", "left_score", "right_score")
    write_csv(output_directory / "exams.csv", (*header, *_EXAM_FIELDS), map(_build_row, exams))
    finding_rows = (
        (exam.exam, *_get_fields(finding, _FINDING_FIELDS))
        for exam in exams
        for finding in exam.load_report().findings
    )
    write_csv(output_directory / "findings.csv", ("exam", *_FINDING_FIELDS), finding_rows)


def write_descriptor_table(
    exams: Sequence[PseudonymizedExam], output_directory: Path, options: BatchOptions
) -> list[str]:
    """Write the radiomic descriptors of each exam's outlines; return why any exam was left out."""
    tasks, failure_reasons = list(map(_create_descriptor_task, exams)), []

    def generate_rows() -> Iterator[Row]:
        for index, rows in run_batch(compute_rows, tasks, options, "Describing"):
            exam = exams[index]
            if isinstance(rows, BatchFailure):
                failure_reasons.append(f"{exam.exam} has no descriptors: {rows.reason}")
                continue
            image_names = exam.load_report().image_names
            for _patient_id, image_uid, *cells in rows:
                if image_uid in image_names:
                    yield exam.exam, image_names[image_uid], *cells

    header = ("exam", "image", "mass", "view", *NAMES)
    write_csv(output_directory / DESCRIPTORS_FILE_NAME, header, generate_rows())
    return failure_reasons


def _create_descriptor_task(exam: PseudonymizedExam) -> DescriptorTask:
    directory = exam.results_directory.absolute()
    paths = (*sorted(directory.parent.glob("*.dcm")), *sorted(directory.glob("*.dcm")))
    return DescriptorTask(exam.exam, paths, is_study=True)


def _build_row(exam: PseudonymizedExam) -> Row:
    report = exam.load_report()
    modality = "CT" if report.series else "MG"
    scores = (report.breasts[side].score if side in report.breasts else None for side in Side)
    fields = _get_fields(report, _EXAM_FIELDS)
    return exam.patient, exam.exam, exam.year, modality, report.bundle, *scores, *fields


def _get_fields(model: object, names: Iterable[str]) -> Row:
    return tuple(getattr(model, name) for name in names)
