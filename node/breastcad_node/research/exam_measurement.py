"""Measuring bundles on one exam, in a worker, with the ground truth withheld from the models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from breastcad.breast_ct.located_masses import LocatedMass
from breastcad.bundle.provenance import Modality
from breastcad.core.cases import LabeledCase, Outcome
from breastcad.core.errors import BreastcadError
from breastcad.evaluation.image_index import DataSplit, compute_perceptual_hash
from breastcad_node.analysis.analyzer import Analyzer
from breastcad_node.dicom.readers.study_reader import LoadedStudy
from breastcad_node.reporting.report import Report
from breastcad_node.research.batch import describe_files
from breastcad_node.research.ct_masses import extract_ct_masses
from breastcad_node.research.errors import ExportError
from breastcad_node.research.exam_loading import read_exam
from breastcad_node.research.exam_record import ExamRecord
from breastcad_node.research.exam_results import ExamResult, build_exam_result, build_paired_exam
from breastcad_node.research.gallery import Tile, build_tiles
from breastcad_node.research.ground_truth import build_labeled_case, list_label_problems
from breastcad_node.research.node_results import find_reusable_report
from breastcad_node.research.patient_manifest import select_split


@dataclass(frozen=True)
class BundleReference:
    """A bundle's directory, or None for the default bundle, and its expected label."""

    directory: Path | None
    label: str


@dataclass(frozen=True, kw_only=True)
class MeasurementTask:
    """One exam to measure.

    Attributes:
        splits_by_id: For each bundle, the split that its patient manifest lists the patient in.
        held_out_only: Whether to skip the analysis if any bundle used the patient.
    """

    exam: ExamRecord
    bundles: tuple[BundleReference, ...]
    splits_by_id: tuple[DataSplit | None, ...]
    held_out_only: bool

    def get_cache_key(self) -> str:
        """Return all that the measurement depends on. Other rows and columns may change."""
        exam = self.exam
        truth = [(row.outcome, row.side, row.file, row.mask) for row in exam.rows]
        files = [(file.side, file.view, file.spacing_mm, file.masks) for file in exam.files]
        labels = [bundle.label for bundle in self.bundles]
        settings = (labels, self.splits_by_id, self.held_out_only)
        inputs = (exam.patient, exam.modality, exam.scanner_name, describe_files(exam.paths))
        return repr((inputs, truth, files, settings))


@dataclass(frozen=True, eq=False, kw_only=True)
class ExamMeasurement:
    """The measurement of one readable exam. `splits` and `results` have one entry per bundle.

    Attributes:
        results: Empty if the exam is not held out and was skipped, or has a `failure_reason`.
        masses: The outlined CT masses.
        is_reused: Whether a result of the node replaced the analysis by the first bundle.
    """

    outcome: Outcome
    splits: Sequence[DataSplit | None]
    problems: Sequence[str] = ()
    results: Sequence[ExamResult] = ()
    tiles: Sequence[Tile] = ()
    masses: Sequence[LocatedMass] = ()
    failure_reason: str = ""
    is_reused: bool = False


@lru_cache(maxsize=2)
def load_analyzer(reference: BundleReference) -> Analyzer:
    """Load a bundle once in each process."""
    analyzer = Analyzer(reference.directory)
    if analyzer.bundle.label != reference.label:
        raise ExportError(f"a worker has the bundle {analyzer.bundle.label}, not {reference.label}")
    return analyzer


def measure_exam(task: MeasurementTask) -> ExamMeasurement:
    """Read the exam of `task`, analyze it with each bundle, and compare with its truth."""
    exam, analyzers = task.exam, list(map(load_analyzer, task.bundles))
    study, mask_outcomes = read_exam(exam)
    case = build_labeled_case(exam, study, mask_outcomes)
    hashes = list(map(compute_perceptual_hash, case.images))
    indexes = [analyzer.bundle.manifest.provenance[exam.modality].seen for analyzer in analyzers]
    splits = [
        select_split([split_by_id, index.find_split(hashes)])
        for split_by_id, index in zip(task.splits_by_id, indexes, strict=True)
    ]
    measurement = ExamMeasurement(outcome=case.outcome, splits=splits)
    if task.held_out_only and any(splits):
        return measurement
    measurement = replace(measurement, problems=list_label_problems(study, case))
    if exam.modality is Modality.CT:
        outlined = tuple(lesion for lesion in case.lesions if lesion.traced and lesion.outcome)
        masses = extract_ct_masses(replace(case, lesions=outlined))
        measurement = replace(measurement, masses=masses)

    stored_reports = [find_reusable_report(exam, study, bundle.label) for bundle in task.bundles]
    try:
        reports = [
            stored or _analyze_without_marks(analyzer, study)
            for stored, analyzer in zip(stored_reports, analyzers, strict=True)
        ]
    except BreastcadError as error:
        return replace(measurement, failure_reason=str(error))
    return replace(
        measurement,
        results=[_build_result(case, *pair) for pair in zip(reports, analyzers, strict=True)],
        tiles=list(build_tiles(case, reports[0].findings, reports[0].exam_score)),
        is_reused=stored_reports[0] is not None,
    )


def _analyze_without_marks(analyzer: Analyzer, study: LoadedStudy) -> Report:
    report = analyzer.analyze_images(replace(study, mark_labels={}, unplaced=())).report
    if report.partial or report.exam_score is None:
        raise ExportError(report.reason or "the bundle gave no exam score")
    return report


def _build_result(case: LabeledCase, report: Report, analyzer: Analyzer) -> ExamResult:
    result = build_exam_result(case, report)
    paired = build_paired_exam(case, result.matches, report, analyzer.bundle.mammography)
    return replace(result, paired=paired)
