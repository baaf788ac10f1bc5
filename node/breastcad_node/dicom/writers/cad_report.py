"""The Mammography CAD SR (PS3.16 TID 4000), which breast workstations read.

Cued findings are Presentation Required, so a workstation that ignores operating points still shows
them. The findings that a more sensitive point would add are Presentation Optional, with that point.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pydicom import Dataset, uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from breastcad.core.categories import Density, OperatingPoint
from breastcad.core.grouping import group_by_key
from breastcad.core.labels import scale_score
from breastcad_node.dicom.attributes import get_term
from breastcad_node.dicom.coordinates import close_polygon
from breastcad_node.dicom.study import AnalyzedStudy
from breastcad_node.dicom.writers import content
from breastcad_node.dicom.writers.cad_library import build_library_entry
from breastcad_node.dicom.writers.content import (
    CONTAINS,
    INFERRED_FROM,
    MODIFIER,
    PROPERTY,
    build_algorithm_items,
    build_code,
    build_container,
    build_graphic,
    build_number,
)
from breastcad_node.dicom.writers.instance import add_shared_attributes
from breastcad_node.reporting.labels import DENSITY_CONCEPTS, KIND_LABELS, Concept
from breastcad_node.reporting.report import Report, ReportedFinding
from breastcad_node.reporting.statements import build_statements, join_statements

DCM = codes.DCM

_SERIES_NUMBER = 9003
_LIBRARY_POSITION = (1, 2)
_COMPOSITION = Code("129715009", "SCT", "Breast composition")
_COMPOSITION_ANALYSIS = Concept("133890006", "SCT", "Breast composition analysis")
# pydicom's meanings of these two codes contain a zero-width space.
_IMPRESSION = Code("111034", "DCM", "Individual Impression/Recommendation")
_OVERALL_ANALYSIS = Concept("111234", "DCM", "Overall Impression/Recommendation Analysis")
_CALCIFICATION = Concept("129770007", "SCT", "Individual Calcification")
_MASS_WITH_CALCIFICATIONS = Concept("111459", "DCM", "Mass with calcifications")

_MAX_CALCIFICATION_COUNT = 30  # Listed for each cluster, which may have hundreds.
_MAX_POINT = max(OperatingPoint).value
_PERCENT = Code("%", "UCUM", "Percent")
_ARBITRARY_UNIT = Code("[arb'U]", "UCUM", "arbitrary unit")
_RANGE_FROM_0, _RANGE_FROM_1 = (
    Code(f"{{{first}:{_MAX_POINT}}}", "UCUM", f"range: {first}:{_MAX_POINT}") for first in (0, 1)
)

# Keyed by whether presentation is required.
_RENDERING_INTENTS = {
    True: DCM.PresentationRequiredRenderingDeviceIsExpectedToPresent,
    False: DCM.PresentationOptionalRenderingDeviceMayPresent,
}
# Keyed by whether all of a feature's findings are on one image.
_FEATURE_SCOPES = {
    True: DCM.FeatureDetectedOnOnlyOneOfTheImages,
    False: DCM.FeatureDetectedOnMultipleImages,
}
# Keyed by (any image succeeded, any image failed).
_TASK_STATUSES = {
    (True, False): DCM.Succeeded,
    (True, True): DCM.PartiallySucceeded,
    (False, True): DCM.Failed,
    (False, False): DCM.NotAttempted,
}
# Keyed by (the result is partial, any lesion is reported), where some mammogram was searched.
_PROCESSING_SUMMARIES = {
    (False, False): DCM.AllAlgorithmsSucceededWithoutFindings,
    (False, True): DCM.AllAlgorithmsSucceededWithFindings,
    (True, False): DCM.NotAllAlgorithmsSucceededWithoutFindings,
    (True, True): DCM.NotAllAlgorithmsSucceededWithFindings,
}

type _Findings = Sequence[ReportedFinding]
type _Library = Mapping[str, tuple[int, ...]]
"""The position of each image in the content tree, by SOP Instance UID."""


@dataclass(frozen=True)
class _Task:
    """A detection or analysis, and the images on which it succeeded and failed."""

    concept: Concept
    succeeded_ids: Collection[str]
    failed_ids: Collection[str]
    parameters: Sequence[Dataset] = ()


def build_cad_reports(study: AnalyzedStudy) -> Iterator[Dataset]:
    """Yield one report if `study` has a mammogram, searched or not."""
    images = [
        *((source.header, source.image.side, source.image.view) for source in study.mammograms),
        *((i.header, i.side, i.view) for i in study.unsearched_images if _is_mammogram(i.header)),
    ]
    if not images:
        return
    headers = [header for header, _, _ in images]
    library = {
        header.SOPInstanceUID: (*_LIBRARY_POSITION, number)
        for number, header in enumerate(headers, 1)
    }
    items = [
        content.build_language(),
        build_container(CONTAINS, DCM.ImageLibrary, (build_library_entry(*i) for i in images)),
        _build_findings_summary(study.report, library),
        _build_detections_summary(study, library),
        _build_analyses_summary(study, library),
    ]
    document = content.build_document(
        study,
        content.declare_template("4000", build_container(None, DCM.MammographyCADReport, items)),
        sop_class_uid=uid.MammographyCADSRStorage,
        series_number=_SERIES_NUMBER,
        evidence=headers,
    )
    yield add_shared_attributes(document, study, "CAD")


def _is_mammogram(header: Dataset) -> bool:
    is_mammogram_class = header.SOPClassUID == uid.DigitalMammographyXRayImageStorageForPresentation
    return is_mammogram_class or get_term(header, "Modality") == "MG"


def _build_findings_summary(report: Report, library: _Library) -> Dataset:
    """TID 4001. The standard has no concept for an exam score, so only the text gives it."""
    lesions = defaultdict(list)
    for finding in report.findings:
        if finding.image_id in library and (finding.cued or finding.operating_point):
            lesions[finding.lesion].append(finding)
    # A cued cluster that lies in a mass is reported in that mass's impression.
    impressions = group_by_key(
        (group[0].mass_lesion if group[0].cued and group[0].mass_lesion else number, group)
        for number, group in lesions.items()
    )
    text = join_statements(build_statements(report))
    items = [
        content.build_text(PROPERTY, DCM.ImpressionDescription, text),
        *build_algorithm_items(PROPERTY, report),
        *(_build_lesion_impression(report, library, group) for group in impressions.values()),
    ]
    if not report.images:
        summary = DCM.NoAlgorithmsSucceededWithoutFindings
    else:
        summary = _PROCESSING_SUMMARIES[report.partial, bool(lesions)]
        if report.density:
            items.append(_build_composition_impression(report, report.density))
    return build_code(CONTAINS, DCM.CADProcessingAndFindingsSummary, summary, items)


def _build_lesion_impression(
    report: Report, library: _Library, lesions: Sequence[_Findings]
) -> Dataset:
    """TID 4003 for one lesion, or for the `lesions` that are a mass and the clusters in it."""
    findings = [finding for lesion in lesions for finding in lesion]
    if len(lesions) == 1:
        item = _build_lesion(CONTAINS, report, library, findings)
    else:
        parts = [_build_lesion(INFERRED_FROM, report, library, lesion) for lesion in lesions]
        item = _build_composite(CONTAINS, report, _MASS_WITH_CALCIFICATIONS, findings, parts)
    intent = _build_rendering_intent(is_required=any(finding.cued for finding in findings))
    return build_container(INFERRED_FROM, _IMPRESSION, [intent, item])


def _build_lesion(
    relationship: str, report: Report, library: _Library, findings: _Findings
) -> Dataset:
    """A lesion on several images is a composite feature."""
    if len(findings) == 1:
        return _build_single_finding(relationship, report, library, findings[0])
    parts = [_build_single_finding(INFERRED_FROM, report, library, item) for item in findings]
    feature = KIND_LABELS[findings[0].kind].cad_feature
    return _build_composite(relationship, report, feature, findings, parts)


def _build_composite(
    relationship: str, report: Report, feature: Concept, findings: _Findings, parts: list[Dataset]
) -> Dataset:
    """TID 4004, inferred from `parts`, which contain `findings`."""
    is_on_one_image = len({finding.image_id for finding in findings}) == 1
    items = [
        _build_rendering_intent(is_required=any(finding.cued for finding in findings)),
        build_code(PROPERTY, DCM.CompositeType, DCM.TargetContentItemsAreRelatedSpatially),
        build_code(PROPERTY, DCM.ScopeOfFeature, _FEATURE_SCOPES[is_on_one_image]),
        *build_algorithm_items(PROPERTY, report),
        *parts,
    ]
    return build_code(relationship, DCM.CompositeFeature, feature, items)


def _build_single_finding(
    relationship: str, report: Report, library: _Library, finding: ReportedFinding
) -> Dataset:
    """TID 4006, with the rows of TID 4010 or 4011 for which `finding` has values."""
    image = content.build_item_reference(content.SELECTED_FROM, library[finding.image_id])
    score = scale_score(report.get_lesion_score(finding))
    intent = _build_rendering_intent(is_required=finding.cued, point=finding.operating_point)
    algorithm = build_algorithm_items(PROPERTY, report)
    items = [
        intent,
        *content.build_tracking_items(finding),
        *algorithm,
        build_number(PROPERTY, DCM.CertaintyOfFinding, score, _PERCENT),
        build_graphic(PROPERTY, DCM.Center, finding.center, image),
    ]
    if finding.outline:
        items.append(build_graphic(PROPERTY, DCM.Outline, close_polygon(finding.outline), image))
    items += content.build_morphology_items(PROPERTY, finding)
    if count := finding.calcification_count:
        items.append(build_number(PROPERTY, content.CALCIFICATION_COUNT, count, content.NO_UNITS))
    if finding.long_axis and (length_mm := finding.long_axis_mm):
        path = build_graphic(INFERRED_FROM, DCM.Path, finding.long_axis, image)
        items.append(
            build_number(PROPERTY, content.LONG_AXIS, length_mm, content.MILLIMETER, [path])
        )
    for center in finding.calcifications[:_MAX_CALCIFICATION_COUNT] if finding.cued else ():
        parts = [intent, *algorithm, build_graphic(PROPERTY, DCM.Center, center, image)]
        items.append(build_code(INFERRED_FROM, DCM.SingleImageFinding, _CALCIFICATION, parts))
    return build_code(
        relationship, DCM.SingleImageFinding, KIND_LABELS[finding.kind].cad_finding, items
    )


def _build_composition_impression(report: Report, density: Density) -> Dataset:
    """TID 4003 around TID 4007."""
    intent = _build_rendering_intent(is_required=True)
    items = [
        intent,
        *build_algorithm_items(PROPERTY, report),
        build_code(PROPERTY, _COMPOSITION, DENSITY_CONCEPTS[density]),
    ]
    finding = build_code(CONTAINS, DCM.SingleImageFinding, _COMPOSITION, items)
    return build_container(INFERRED_FROM, _IMPRESSION, [intent, finding])


def _build_rendering_intent(*, is_required: bool, point: OperatingPoint | None = None) -> Dataset:
    items = []
    if point and not is_required:
        items.append(build_number(PROPERTY, DCM.CADOperatingPoint, point, _RANGE_FROM_1))
    return build_code(MODIFIER, DCM.RenderingIntent, _RENDERING_INTENTS[is_required], items)


def _build_detections_summary(study: AnalyzedStudy, library: _Library) -> Dataset:
    """TID 4015, with one detection for each kind of finding."""
    report, parameters = study.report, []
    if report.operating_point:
        point = OperatingPoint[report.operating_point.upper()]
        parameters = [
            build_number(PROPERTY, DCM.MaximumCADOperatingPoint, _MAX_POINT, _ARBITRARY_UNIT),
            build_number(PROPERTY, DCM.RecommendedCADOperatingPoint, point, _RANGE_FROM_0),
        ]
    tasks = [
        _Task(KIND_LABELS[k].cad_finding, study.searched_ids[k], study.failed_ids[k], parameters)
        for k in report.looks_for
    ]
    names = DCM.SummaryOfDetections, DCM.SuccessfulDetections, DCM.FailedDetections
    return _build_task_summary(report, library, tasks, DCM.DetectionPerformed, names)


def _build_analyses_summary(study: AnalyzedStudy, library: _Library) -> Dataset:
    """TID 4016, with one analysis for each assessment that the report has."""
    report = study.report
    searched_ids = [image.sop_instance_uid for image in report.images]
    failed_ids = frozenset().union(*study.failed_ids.values())
    assessments = {_OVERALL_ANALYSIS: report.exam_score, _COMPOSITION_ANALYSIS: report.density}
    tasks = [
        _Task(concept, searched_ids, failed_ids)
        for concept, value in assessments.items()
        if value is not None
    ]
    names = DCM.SummaryOfAnalyses, DCM.SuccessfulAnalyses, DCM.FailedAnalyses
    return _build_task_summary(report, library, tasks, DCM.AnalysisPerformed, names)


def _build_task_summary(
    report: Report,
    library: _Library,
    tasks: Sequence[_Task],
    task_name: Code,
    names: tuple[Code, Code, Code],
) -> Dataset:
    """`names` has the concept names of the summary and of its two containers."""

    def build_task_items(
        concept: Concept, image_ids: Collection[str], parameters: Sequence[Dataset] = ()
    ) -> list[Dataset]:
        positions = [position for key, position in library.items() if key in image_ids]
        images = [content.build_item_reference(PROPERTY, position) for position in positions]
        items = [*build_algorithm_items(PROPERTY, report), *images, *parameters]
        return [build_code(CONTAINS, task_name, concept, items)] if images else []

    successes, failures = [], []
    for task in tasks:
        successes += build_task_items(task.concept, task.succeeded_ids, task.parameters)
        failures += build_task_items(task.concept, task.failed_ids)
    summary_name, success_name, failure_name = names
    containers = (
        build_container(INFERRED_FROM, name, items)
        for name, items in ((success_name, successes), (failure_name, failures))
        if items
    )
    status = _TASK_STATUSES[bool(successes), bool(failures)]
    return build_code(CONTAINS, summary_name, status, containers)
