"""The tasks that a worker runs in its `AnalysisProcess`, where the lazy imports resolve."""

import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from breastcad.core.categories import OperatingPoint
from breastcad_node.analysis.process import LoadedAnalyzer
from breastcad_node.reporting.outcome import ResultFormat, ResultObject, StudyOutcome
from breastcad_node.settings import AnalysisSettings
lazy from breastcad_node.analysis.analyzer import Analyzer


@dataclass(frozen=True, kw_only=True)
class AnalysisRequest:
    """The arguments of `Analyzer.analyze`, in a form that can be pickled."""

    files: tuple[Path, ...]
    output_directory: Path
    formats: frozenset[ResultFormat]
    replaces: tuple[ResultObject, ...]
    version: int = 1


def load_analyzer(settings: AnalysisSettings) -> LoadedAnalyzer:
    """Load the bundle that `settings` names, at its operating point."""
    operating_point = OperatingPoint[settings.operating_point.upper()]
    analyzer = Analyzer(settings.bundle, operating_point=operating_point)
    return LoadedAnalyzer(analyzer.bundle.label, analyzer.analyze, analyzer.report_failure)


def analyze_study(
    request: AnalysisRequest, analyzer: LoadedAnalyzer
) -> tuple[StudyOutcome, dict[str, float]]:
    """Analyze `request.files`; return the outcome and each stage's duration in seconds."""
    start_times: dict[str, float] = {}

    def record_stage_start(stage: str, _completed_fraction: float) -> None:
        start_times.setdefault(stage, time.perf_counter())

    outcome = analyzer.analyze(
        request.files,
        request.output_directory,
        formats=request.formats,
        replaces=request.replaces,
        version=request.version,
        progress=record_stage_start,
    )
    intervals = pairwise([*start_times.values(), time.perf_counter()])
    durations = (round(end - start, 3) for start, end in intervals)
    return outcome, dict(zip(start_times, durations, strict=True))


def report_failure(request: AnalysisRequest, reason: str, analyzer: LoadedAnalyzer) -> StudyOutcome:
    """Write results that state that the analysis of `request.files` failed for `reason`."""
    return analyzer.report_failure(
        request.files,
        request.output_directory,
        reason,
        formats=request.formats,
        replaces=request.replaces,
        version=request.version,
    )
