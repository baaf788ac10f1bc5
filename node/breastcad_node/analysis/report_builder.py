"""Building a study's `Report` from the loaded files and the algorithms' results."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from breastcad.core.assessments import Assessment, merge_assessments
from breastcad.core.categories import Band, FindingKind, OperatingPoint, Side, View
from breastcad.core.findings import AlgorithmResult, Finding, MammographyResult, VolumeResult
from breastcad.evaluation.risk_calibration import RiskCalibration
from breastcad_node.analysis.reported_findings import convert_finding, number_lesions
from breastcad_node.dicom.attributes import get_numbers, get_text
from breastcad_node.dicom.readers.study_reader import LoadedStudy
from breastcad_node.dicom.study import AnalyzedStudy, FailedImage, SourceMammogram, SourceVolume
from breastcad_node.reporting.coverage import find_coverage_gaps, summarize_breasts
from breastcad_node.reporting.labels import KIND_LABELS
from breastcad_node.reporting.outcome import ImageRole, ResultObject, SkippedInstance, Status
from breastcad_node.reporting.report import (
    CoverageGap,
    Exclusion,
    Report,
    SearchedMammogram,
    SearchedSeries,
    UnusedInstance,
    name_images,
)
from breastcad_node.reporting.statements import describe_gaps

_MAX_REASON_COUNT = 3
_REFERENCE_KEYWORDS = ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID")
_NO_ALGORITHM = "the model bundle has no algorithm for this image"
_NO_SEARCH = "the model bundle has no algorithm for them"

type _Source = SourceMammogram | SourceVolume


@dataclass(frozen=True, eq=False)
class AlgorithmRun:
    """One algorithm's result, the kinds of finding that it searches for, and its calibration."""

    name: str
    kinds: frozenset[FindingKind]
    result: AlgorithmResult
    risk: RiskCalibration | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class ReportInputs:
    """Everything that determines a study's report.

    Attributes:
        bundle: The label of the model bundle.
        bundle_kinds: The kinds of finding that the bundle can search for.
        version: 1 for the study's first result.
        failure: The reason why the whole analysis failed, or None.
    """

    study: LoadedStudy
    bundle: str
    bundle_kinds: frozenset[FindingKind]
    operating_point: OperatingPoint
    runs: tuple[AlgorithmRun, ...] = ()
    version: int = 1
    replaces: tuple[ResultObject, ...] = ()
    failure: str | None = None

    @property
    def searches(self) -> list[AlgorithmRun]:
        """The runs that search for findings. The others only assess, and do not affect coverage."""
        return [run for run in self.runs if run.kinds]


def build_analyzed_study(inputs: ReportInputs) -> AnalyzedStudy:
    """Return the report for `inputs`, with the sources that the DICOM writers need."""
    study, runs = inputs.study, inputs.searches
    sources: dict[str, _Source] = {source.image.id: source for source in study.mammograms}
    sources |= {source.volume.id: source for source in study.volumes}
    searched_ids = {image_id for run in runs for image_id in run.result.searched_image_ids}
    searched = {key: source for key, source in sources.items() if key in searched_ids}
    failed = [*study.failed, *_list_rejected_images(sources, searched_ids, runs)]
    findings = number_lesions(run.result for run in runs)
    report = _build_report(inputs, searched, failed, findings)

    unsearched = _list_unsearched_images(study, failed, report.not_searched)
    incomplete_ids = {image.header.SOPInstanceUID for image in unsearched}
    incomplete_ids.update(key for key, source in searched.items() if source.unsearched)
    results = {kind: [run.result for run in runs if kind in run.kinds] for kind in report.looks_for}
    return AnalyzedStudy(
        report=report,
        identity=study.identity,
        mammograms=tuple(s for s in searched.values() if isinstance(s, SourceMammogram)),
        volumes=tuple(s for s in searched.values() if isinstance(s, SourceVolume)),
        unsearched_images=unsearched,
        results={run.name: run.result for run in inputs.runs},
        searched_ids={
            kind: frozenset(key for result in group for key in result.searched_image_ids)
            for kind, group in results.items()
        },
        failed_ids={
            kind: frozenset(incomplete_ids).union(
                item.image_id for result in group for item in result.unsearched if item.is_failure
            )
            for kind, group in results.items()
        },
        findings={(finding.image_id, finding.lesion): finding for finding in findings[::-1]},
        replaces=inputs.replaces,
    )


def _build_report(
    inputs: ReportInputs,
    searched: Mapping[str, _Source],
    failed: Sequence[FailedImage],
    findings: Sequence[Finding],
) -> Report:
    study, runs = inputs.study, inputs.runs if searched else ()
    images, series = _summarize_sources(searched.values(), runs)
    names = name_images(images, series)
    failures = [_to_skipped_instance(image) for image in failed]
    gaps = find_coverage_gaps([*failures, *study.skipped], images, series)
    gaps += _find_gaps_in_searched_images(searched, names, inputs.searches)

    assessments = merge_assessments(item for run in runs for item in run.result.assessments)
    exam = assessments.pop(None, Assessment())
    scores = {side: item.score for side, item in assessments.items() if side}
    leading_sides = [side for side, score in scores.items() if score == exam.score]
    can_be_low = not gaps and not any(finding.cued for finding in findings)
    evidence = dict.fromkeys(run.result.evidence for run in runs if run.result.searched_image_ids)
    kinds = frozenset().union(*(run.kinds for run in inputs.runs)) or inputs.bundle_kinds

    status = Status.FAILED if failed or inputs.failure else Status.SKIPPED
    report = Report(
        status=Status.ANALYZED if searched else status,
        partial=bool(searched and gaps),
        exam_score=exam.score,
        exam_band=Band.INTERMEDIATE if exam.band is Band.LOW and not can_be_low else exam.band,
        exam_side=leading_sides[0] if len(leading_sides) == 1 else None,
        density=exam.density,
        glandular_fraction=exam.glandular_fraction,
        breasts=summarize_breasts(images, series, gaps, scores),
        not_searched=tuple(gaps),
        looks_for=tuple(kind for kind in KIND_LABELS if kind in kinds),
        not_looked_for=(
            *_find_exclusions(names, inputs.searches),
            *_exclude_absent_kinds([names[image.sop_instance_uid] for image in images], kinds),
        ),
        version=max(inputs.version, 2) if inputs.replaces else inputs.version,
        replaces=tuple(result.sop_instance_uid for result in inputs.replaces),
        bundle=inputs.bundle,
        evidence=" ".join(evidence) or None,
        operating_point=inputs.operating_point.name.lower() if searched else None,
        findings=tuple(convert_finding(finding, searched) for finding in findings),
        images=images,
        series=series,
        failed=_to_unused(failures),
        skipped=_to_unused([*failures, *study.skipped, *study.unplaced]),
        unplaced_marks=_to_unused(study.unplaced),
        **_get_bilateral_scores(runs),
        **({} if gaps else _estimate_probabilities(runs)),
    )
    return report.model_copy(update={"reason": inputs.failure or _explain_status(report)})


def _summarize_sources(
    sources: Iterable[_Source], runs: Sequence[AlgorithmRun]
) -> tuple[tuple[SearchedMammogram, ...], tuple[SearchedSeries, ...]]:
    unregistered = {
        volume_id: reason
        for run in runs
        if isinstance(run.result, VolumeResult)
        for volume_id, reason in run.result.unregistered.items()
    }
    images, series = [], []
    for source in sources:
        if isinstance(source, SourceMammogram):
            image = source.image
            images.append(
                SearchedMammogram(
                    sop_instance_uid=image.id,
                    side=image.side,
                    view=image.view,
                    synthetic=source.synthetic,
                )
            )
        else:
            numbers = get_numbers(source.headers[0], "SeriesNumber")
            unenhanced, failure = source.volume.unenhanced, unregistered.get(source.volume.id)
            series.append(
                SearchedSeries(
                    series_instance_uid=source.volume.id,
                    series_number=int(numbers[0]) if numbers else None,
                    side=source.volume.side,
                    slices=len(source.volume.hu),
                    contrast=source.has_contrast,
                    unenhanced_series_uid=unenhanced.id if unenhanced and not failure else None,
                    enhancement_failure=failure,
                )
            )
    return tuple(images), tuple(series)


def _list_rejected_images(
    sources: Mapping[str, _Source], searched_ids: set[str], runs: Sequence[AlgorithmRun]
) -> Iterator[FailedImage]:
    """Yield each file of the sources that were read and that no algorithm searched."""
    reasons = {item.image_id: item.reason for run in runs[::-1] for item in run.result.unsearched}
    for image_id, source in sources.items():
        if image_id in searched_ids:
            continue
        reason = reasons.get(image_id, _NO_ALGORITHM)
        if isinstance(source, SourceMammogram):
            yield FailedImage(source.header, reason, source.image.side, source.image.view)
        else:
            files = {get_text(header, "SOPInstanceUID"): header for header in source.headers}
            yield from (FailedImage(item, reason, source.volume.side) for item in files.values())


def _list_unsearched_images(
    study: LoadedStudy, failed: Sequence[FailedImage], gaps: Sequence[CoverageGap]
) -> tuple[FailedImage, ...]:
    """Return, once each, the images in `gaps` whose headers have the UIDs of a reference."""
    gap_uids = {uid for gap in gaps for uid in gap.sop_instance_uids}
    skipped = {item.sop_instance_uid: item for item in study.skipped}
    images = list(failed)
    for header in study.skipped_headers:
        item = skipped.get(get_text(header, "SOPInstanceUID"))
        if item and item.sop_instance_uid in gap_uids:
            side = Side(item.side) if item.side else None
            images.append(
                FailedImage(header, item.reason, side, View(item.view) if item.view else None)
            )
    by_uid = {
        image.header.SOPInstanceUID: image
        for image in images
        if all(get_text(image.header, keyword) for keyword in _REFERENCE_KEYWORDS)
    }
    return tuple(by_uid.values())


def _find_gaps_in_searched_images(
    searched: Mapping[str, _Source], names: Mapping[str, str], runs: Sequence[AlgorithmRun]
) -> Iterator[CoverageGap]:
    """Yield the images that show only part of the breast, or on which one algorithm failed."""
    reasons = [(key, source.unsearched) for key, source in searched.items() if source.unsearched]
    for run in runs:
        targets = " and ".join(KIND_LABELS[kind].search_target for kind in sorted(run.kinds))
        reasons += [
            (item.image_id, f"the search for {targets} failed: {item.reason}")
            for item in run.result.unsearched
            if item.is_failure and item.image_id in searched
        ]
    for image_id, reason in reasons:
        source = searched[image_id]
        yield CoverageGap(
            side=source.image.side if isinstance(source, SourceMammogram) else source.volume.side,
            images=(names[image_id],),
            reason=reason,
        )


def _find_exclusions(names: Mapping[str, str], runs: Sequence[AlgorithmRun]) -> Iterator[Exclusion]:
    for run in runs:
        groups = defaultdict(list)
        for item in run.result.unsearched:
            if not item.is_failure and item.image_id in names:
                groups[item.reason].append(names[item.image_id])
        for reason, images in groups.items():
            yield Exclusion(kinds=tuple(sorted(run.kinds)), images=tuple(images), reason=reason)


def _exclude_absent_kinds(
    mammogram_names: Sequence[str], kinds: frozenset[FindingKind]
) -> Iterator[Exclusion]:
    """Yield the kinds of finding that a mammogram can show and that are not among `kinds`."""
    if mammogram_names and (absent_kinds := tuple(k for k in KIND_LABELS if k not in kinds)):
        yield Exclusion(kinds=absent_kinds, images=tuple(mammogram_names), reason=_NO_SEARCH)


def _get_bilateral_scores(runs: Sequence[AlgorithmRun]) -> dict[str, Any]:
    for result in (run.result for run in runs):
        if isinstance(result, MammographyResult):
            return {
                "case_score": result.case_score,
                "view_scores": dict(result.view_scores),
                "missing_scores": result.missing_scores,
            }
    return {}


def _estimate_probabilities(runs: Sequence[AlgorithmRun]) -> dict[str, Any]:
    """A calibration applies only to whole exams, and to what the models detect without marks.

    Its input is the highest score of all the algorithms that searched its modality's images.
    """
    probabilities, bases = {}, {}
    for run in runs:
        image_ids = set(run.result.searched_image_ids)
        assessments = merge_assessments(
            assessment
            for other in runs
            if image_ids.intersection(other.result.searched_image_ids)
            for assessment in other.result.assessments
        )
        score = assessments.get(None, Assessment()).score
        has_marks = any(finding.marked for finding in run.result.findings)
        if run.risk and run.risk.is_demonstrated and score is not None and not has_marks:
            probabilities[run.name] = run.risk(score)
            bases[run.name] = run.risk.basis
    return {"cancer_probability": probabilities or None, "probability_basis": bases}


def _explain_status(report: Report) -> str | None:
    if report.partial:
        return f"partial result: {describe_gaps(report)}: {_join_reasons(report.not_searched)}"
    if report.status is Status.FAILED:
        return _join_reasons(report.failed)
    if report.status is Status.SKIPPED:
        return f"nothing to analyse: {_join_reasons(report.skipped) or 'no files'}"
    return None


def _join_reasons(items: Iterable[CoverageGap | UnusedInstance]) -> str:
    """Join the distinct reasons, longest first, because the long ones state a remedy."""
    reasons = sorted({item.reason for item in items}, key=lambda reason: (-len(reason), reason))
    if len(reasons) > _MAX_REASON_COUNT:
        reasons[_MAX_REASON_COUNT:] = ["and more"]
    return " | ".join(reasons)


def _to_skipped_instance(image: FailedImage) -> SkippedInstance:
    uid = get_text(image.header, "SOPInstanceUID")
    return SkippedInstance(uid, image.reason, image.side, image.view, ImageRole.PRIMARY)


def _to_unused(instances: Iterable[SkippedInstance]) -> tuple[UnusedInstance, ...]:
    return tuple(map(UnusedInstance.model_validate, instances))
