"""The only path from a study's files to its results, for the service and the command line."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from breastcad.bundle.model_bundle import DEFAULT_BUNDLE_DIRECTORY, Bundle
from breastcad.core.algorithm import Algorithm
from breastcad.core.categories import OperatingPoint
from breastcad.core.exam import Exam
from breastcad.core.findings import AlgorithmResult, UnsearchedImage
from breastcad_node.analysis.report_builder import AlgorithmRun, ReportInputs, build_analyzed_study
from breastcad_node.dicom.readers.study_reader import LoadedStudy, ignore_progress, read_study
from breastcad_node.dicom.study import AnalyzedStudy
from breastcad_node.dicom.writers.result_files import (
    preload_standard_tables,
    write_results,
)
from breastcad_node.reporting.errors import log_unexpected_error
from breastcad_node.reporting.outcome import (
    DEFAULT_FORMATS,
    FINDINGS_IMAGE,
    ProgressCallback,
    ResultFormat,
    ResultObject,
    SkippedInstance,
    StudyOutcome,
)
from breastcad_node.reporting.report import Report
from breastcad_node.reporting.result_json import save_report
from breastcad_node.reporting.statements import build_headline
from breastcad_node.reporting.summary_image import render_findings_image

_READING_FRACTION, _WRITING_FRACTION = 0.3, 0.1  # Of the progress bar.


class Analyzer:
    """Analyzes studies with one bundle, which stays loaded between them.

    Args:
        bundle_directory: The model bundle, or None for the default bundle.
        operating_point: The threshold at which findings are cued.
    """

    def __init__(
        self,
        bundle_directory: Path | None = None,
        *,
        operating_point: OperatingPoint = OperatingPoint.BALANCED,
    ) -> None:
        self.bundle = Bundle.load(bundle_directory or DEFAULT_BUNDLE_DIRECTORY)
        self.operating_point = operating_point
        preload_standard_tables()

    def analyze(
        self,
        files: Sequence[Path],
        output_directory: Path,
        *,
        formats: frozenset[ResultFormat] = DEFAULT_FORMATS,
        replaces: tuple[ResultObject, ...] = (),
        version: int = 1,
        progress: ProgressCallback = ignore_progress,
    ) -> StudyOutcome:
        """Write the DICOM results, result.json and findings.jpg into `output_directory`.

        Any content of `files` gives an outcome. `replaces` has the objects of the study's earlier
        results, and `version` is the number of this one.

        Raises:
            OSError, MemoryError: A fault of the machine, which a retry may not encounter.
        """
        try:
            loaded = read_study(
                files, lambda stage, done: progress(stage, done * _READING_FRACTION)
            )
            inputs = self._run_algorithms(loaded, progress)
            progress("Writing results", 1 - _WRITING_FRACTION)
            study = build_analyzed_study(replace(inputs, replaces=replaces, version=version))
            return _write_outputs(study, output_directory, formats)
        except OSError, MemoryError:
            raise
        except Exception as error:
            reason = log_unexpected_error(error)
        return self.report_failure(
            files, output_directory, reason, formats=formats, replaces=replaces, version=version
        )

    def report_failure(
        self,
        files: Sequence[Path],
        output_directory: Path,
        reason: str,
        *,
        formats: frozenset[ResultFormat] = DEFAULT_FORMATS,
        replaces: tuple[ResultObject, ...] = (),
        version: int = 1,
    ) -> StudyOutcome:
        """Write results that state that the analysis failed for `reason`, decoding no pixels.

        Missing files are ignored. The other arguments are those of `analyze`.
        """

        def build_failure(loaded: LoadedStudy) -> AnalyzedStudy:
            inputs = replace(
                self._run_algorithms(loaded), failure=reason, replaces=replaces, version=version
            )
            return build_analyzed_study(inputs)

        try:
            loaded = read_study([path for path in files if path.exists()], refusal=reason)
            return _write_outputs(build_failure(loaded), output_directory, formats)
        except OSError, MemoryError:
            raise
        except Exception as error:
            log_unexpected_error(error)
        report = build_failure(LoadedStudy(identity=None)).report
        save_report(report, output_directory)
        return _build_outcome(report, objects=())

    def analyze_images(
        self, study: LoadedStudy, progress: ProgressCallback = ignore_progress
    ) -> AnalyzedStudy:
        """Run every algorithm that accepts `study` and build the report. No file is written."""
        return build_analyzed_study(self._run_algorithms(study, progress))

    def _run_algorithms(
        self, study: LoadedStudy, progress: ProgressCallback = ignore_progress
    ) -> ReportInputs:
        exam, algorithms = study.exam, self.bundle.algorithms
        names = [name for name, algorithm in algorithms.items() if algorithm.accepts(exam)]
        runs = []
        for index, name in enumerate(names):
            fraction = (1 - _READING_FRACTION - _WRITING_FRACTION) * index / len(names)
            progress(f"Searching ({name})", _READING_FRACTION + fraction)
            result = _run_algorithm(algorithms[name], exam, self.operating_point)
            risk = self.bundle.manifest.algorithms[name].provenance.risk
            runs.append(AlgorithmRun(name, algorithms[name].finding_kinds, result, risk))
        return ReportInputs(
            study=study,
            bundle=self.bundle.label,
            bundle_kinds=frozenset().union(*(item.finding_kinds for item in algorithms.values())),
            operating_point=self.operating_point,
            runs=tuple(runs),
        )


def _run_algorithm(
    algorithm: Algorithm, exam: Exam, operating_point: OperatingPoint
) -> AlgorithmResult:
    """An exception leaves the algorithm's images unsearched, so the other results still stand."""
    try:
        return algorithm.analyze(exam, operating_point=operating_point)
    except OSError, MemoryError:
        raise
    except Exception as error:
        reason = log_unexpected_error(error)
    exams_by_image = {image.id: Exam(mammograms=(image,)) for image in exam.mammograms}
    exams_by_image |= {volume.id: Exam(volumes=(volume,)) for volume in exam.volumes}
    unsearched = tuple(
        UnsearchedImage(image_id=image_id, reason=reason)
        for image_id, single_image_exam in exams_by_image.items()
        if algorithm.accepts(single_image_exam)
    )
    return AlgorithmResult(findings=(), unsearched=unsearched, evidence=algorithm.spec.evidence)


def _write_outputs(
    study: AnalyzedStudy, output_directory: Path, formats: frozenset[ResultFormat]
) -> StudyOutcome:
    output_directory.mkdir(parents=True, exist_ok=True)
    report, objects = write_results(study, output_directory, formats)
    if report.failed_formats and not objects:
        raise RuntimeError(f"none of the formats {sorted(formats)} could be written")
    if report.analyzed:
        try:
            image = render_findings_image(report, study.images, study.findings)
            image.save(output_directory / FINDINGS_IMAGE, quality=92)
        except OSError, MemoryError:
            raise
        except Exception as error:
            log_unexpected_error(error)
    save_report(report, output_directory)
    return _build_outcome(report, objects)


def _build_outcome(report: Report, objects: tuple[ResultObject, ...]) -> StudyOutcome:
    """An unplaced mark changes an analyzed study's report, so it is then not listed as skipped."""
    used = set(report.unplaced_marks) if report.analyzed else set()
    return StudyOutcome(
        status=report.status,
        reason=report.reason,
        bundle=report.bundle,
        objects=objects,
        skipped=tuple(
            SkippedInstance(item.sop_instance_uid, item.reason)
            for item in report.skipped
            if item not in used
        ),
        cued_count=len(report.cued_findings),
        lesion_count=len(report.lesions),
        case_score=report.case_score,
        headline=build_headline(report),
        partial=report.partial,
        exam_score=report.exam_score,
        exam_band=report.exam_band,
        exam_side=report.exam_side,
        density=report.density,
    )
