"""TID 1500 measurement reports (PS3.16), in the forms that OHIF displays.

OHIF draws the graphics of a report titled Imaging Measurement Report and hides its text, and does
the opposite for any other title. Every study therefore gets a summary of text, and a study with
cued findings gets a second report that contains them.
"""

from collections.abc import Iterator, Sequence

import highdicom as hd
from numpy.typing import ArrayLike
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import ComprehensiveSRStorage

from breastcad.core.labels import scale_score
from breastcad_node.dicom.coordinates import close_polygon, find_largest_slice, trace_slice_outlines
from breastcad_node.dicom.study import AnalyzedStudy
from breastcad_node.dicom.uids import derive_tracking_uid
from breastcad_node.dicom.writers import content
from breastcad_node.dicom.writers.content import (
    CONTAINS,
    MILLIMETER,
    MODIFIER,
    OBSERVATION,
    build_code,
    build_container,
    build_number,
    build_text,
)
from breastcad_node.dicom.writers.instance import DEVICE_UID, add_shared_attributes
from breastcad_node.dicom.writers.references import build_dataset, is_image_of
from breastcad_node.reporting.labels import (
    BREAST_CONCEPTS,
    ENHANCEMENT_CONCEPT,
    HOUNSFIELD_UNIT,
    KIND_LABELS,
    LATERALITY_CONCEPTS,
    LOCAL_SCHEME,
    SOFTWARE_NAME,
)
from breastcad_node.reporting.report import Report, ReportedFinding
from breastcad_node.reporting.statements import build_statements

DCM, SCT = codes.DCM, codes.SCT

_SUMMARY_SERIES_NUMBER, _MARKS_SERIES_NUMBER = 9001, 9002
_SCORE = Code("246262008", "SCT", "Score")
_SHORT_AXIS = Code("103340004", "SCT", "Short axis")
_SCORE_UNIT = Code("{0:100}", "UCUM", "range: 0:100")
_CUBIC_MILLIMETER = Code("mm3", "UCUM", "cubic millimeter")
_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
_IMAGING_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")


def build_summary_report(study: AnalyzedStudy) -> Dataset:
    """Return the report's statements as an SR, whatever the status of the analysis."""
    title = DCM.OncologyMeasurementReport
    document = _build_document(study, title, _SUMMARY_SERIES_NUMBER, [], study.headers)
    return add_shared_attributes(document, study, "Summary")


def build_marks_reports(
    study: AnalyzedStudy, segmentations: Sequence[Dataset]
) -> Iterator[Dataset]:
    """Yield an SR of the cued findings, if any. Each references its segment in `segmentations`."""
    report = study.report
    segments = {
        segment.TrackingUID: (segmentation, segment.SegmentNumber)
        for segmentation in segmentations
        for segment in segmentation.SegmentSequence
    }
    groups, evidence = [], []
    for finding in report.cued_findings:
        header, points = _select_graphic(study, finding)
        groups.append(_build_planar_group(report, finding, header, points))
        evidence.append(header)
        if segment := segments.get(derive_tracking_uid(finding)):
            groups.append(_build_volumetric_group(report, finding, *segment))
            evidence.append(segment[0])
    if groups:
        title = DCM.ImagingMeasurementReport
        document = _build_document(study, title, _MARKS_SERIES_NUMBER, groups, evidence)
        yield add_shared_attributes(document, study, "Marks")


def _select_graphic(study: AnalyzedStudy, finding: ReportedFinding) -> tuple[Dataset, ArrayLike]:
    """Return the image to draw `finding` on, and its outline there or else its center."""
    if region := study.get_region(finding):
        (source,) = (item for item in study.volumes if item.volume.id == finding.image_id)
        slice_index = find_largest_slice(region)
        return source.headers[slice_index], trace_slice_outlines(region, slice_index)[0]
    header = next(header for header in study.headers if is_image_of(header, finding))
    return header, close_polygon(finding.outline) if finding.outline else finding.center


def _build_document(
    study: AnalyzedStudy,
    title: Code,
    series_number: int,
    groups: Sequence[Dataset],
    evidence: Sequence[Dataset],
) -> Dataset:
    paragraphs = (
        build_text(CONTAINS, Code(item.topic.name, LOCAL_SCHEME, item.topic), item.text_with_uids)
        for item in build_statements(study.report)
    )
    items = [
        content.build_language(),
        build_code(OBSERVATION, DCM.ObserverType, DCM.Device),
        content.build_uid(OBSERVATION, DCM.DeviceObserverUID, DEVICE_UID),
        build_text(OBSERVATION, DCM.DeviceObserverName, SOFTWARE_NAME),
        build_code(MODIFIER, DCM.ProcedureReported, _IMAGING_PROCEDURE),
    ]
    if groups:
        items.append(build_container(CONTAINS, DCM.ImagingMeasurements, groups))
    items.append(build_container(CONTAINS, _EVALUATIONS, paragraphs))
    document = content.build_document(
        study,
        content.declare_template("1500", build_container(None, title, items)),
        sop_class_uid=ComprehensiveSRStorage,
        series_number=series_number,
        evidence=evidence,
    )
    scheme = {"CodingSchemeDesignator": LOCAL_SCHEME, "CodingSchemeName": SOFTWARE_NAME}
    document.CodingSchemeIdentificationSequence = [build_dataset(scheme)]
    return document


def _build_planar_group(
    report: Report, finding: ReportedFinding, header: Dataset, points: ArrayLike
) -> Dataset:
    """TID 1410. OHIF labels the graphic with every number in the group, so there are few."""
    image = content.build_image(content.SELECTED_FROM, header)
    numbers = [
        (content.LONG_AXIS, finding.long_axis_mm, MILLIMETER),
        (_SHORT_AXIS, finding.short_axis_mm, MILLIMETER),
        (content.CALCIFICATION_COUNT, finding.calcification_count, content.NO_UNITS),
        (Code(*ENHANCEMENT_CONCEPT), finding.enhancement_hu, Code(*HOUNSFIELD_UNIT)),
        (_SCORE, scale_score(report.get_lesion_score(finding)), _SCORE_UNIT),
    ]
    region = [content.build_graphic(CONTAINS, DCM.ImageRegion, points, image)]
    return _build_group("1410", report, finding, region, numbers)


def _build_volumetric_group(
    report: Report, finding: ReportedFinding, segmentation: Dataset, segment_number: int
) -> Dataset:
    """TID 1411. It shares the planar group's tracking UID: OHIF needs a graphic for each."""
    region = [
        hd.sr.ImageContentItem(
            DCM.ReferencedSegment,
            segmentation.SOPClassUID,
            segmentation.SOPInstanceUID,
            referenced_segment_numbers=segment_number,
            relationship_type=CONTAINS,
        ),
        content.build_uid(CONTAINS, DCM.SourceSeriesForSegmentation, finding.image_id),
    ]
    numbers = [(SCT.Volume, finding.volume_mm3, _CUBIC_MILLIMETER)]
    return _build_group("1411", report, finding, region, numbers)


def _build_group(
    template: str,
    report: Report,
    finding: ReportedFinding,
    region: Sequence[Dataset],
    numbers: Sequence[tuple[Code, float | None, Code]],
) -> Dataset:
    """`numbers` has the name, value and unit of each measurement. A value of None is omitted."""
    laterality = []
    if finding.side:
        laterality.append(build_code(MODIFIER, SCT.Laterality, LATERALITY_CONCEPTS[finding.side]))
    algorithm = content.build_algorithm_items(MODIFIER, report)
    items = [
        *content.build_tracking_items(finding),
        build_code(CONTAINS, DCM.Finding, KIND_LABELS[finding.kind].finding),
        *region,
        build_code(MODIFIER, SCT.FindingSite, BREAST_CONCEPTS[None], laterality),
        *algorithm,
        *(
            build_number(CONTAINS, name, value, unit)
            for name, value, unit in numbers
            if value is not None
        ),
        *content.build_morphology_items(CONTAINS, finding),
    ]
    return content.declare_template(
        template, build_container(CONTAINS, DCM.MeasurementGroup, items)
    )
