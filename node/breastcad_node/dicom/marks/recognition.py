"""Distinguishing, by header, an object with a radiologist's marks from others of its class."""

import re

from pydicom import Dataset, uid

from breastcad_node.dicom.attributes import get_code_values, get_items, get_term, get_text
from breastcad_node.dicom.marks.graphics import (
    Graphic,
    iterate_content_items,
    iterate_report_graphics,
    iterate_state_graphics,
)
from breastcad_node.dicom.marks.segments import get_lesion_segments, get_manual_segments

_CAD_REPORT_CLASSES = {uid.MammographyCADSRStorage, uid.ChestCADSRStorage, uid.ColonCADSRStorage}
_REPORT_CLASSES = {
    uid.EnhancedSRStorage,
    uid.ComprehensiveSRStorage,
    uid.Comprehensive3DSRStorage,
    uid.ExtensibleSRStorage,
}
_STATE_CLASSES = {uid.GrayscaleSoftcopyPresentationStateStorage}
SEGMENTATION_CLASSES = {uid.SegmentationStorage, "1.2.840.10008.5.1.4.1.1.66.7"}  # And label maps.
MARK_CLASSES = _CAD_REPORT_CLASSES | _REPORT_CLASSES | _STATE_CLASSES | SEGMENTATION_CLASSES

_PERSON_CODES = {"121006", "121008"}  # Person; Person Observer Name.
_SOFTWARE_CODES = {"121007", "121012", "111001"}  # Device; its Observer UID; Algorithm Name.
# No attribute of a presentation state says that software drew it, so its labels are searched.
_CAD_PATTERN = re.compile(
    r"(?<![A-Z^])(CAD[EX]?|AI|COMPUTER.AIDED|ARTIFICIAL INTELLIGENCE|LUNIT|ICAD|SCREENPOINT"
    r"|TRANSPARA|THERAPIXEL|MAMMOSCREEN|KHEIRON|CUREMETRIX|DEEPHEALTH|IMAGECHECKER)(?![A-Z^])"
)
_LABEL_KEYWORDS = (
    *("Manufacturer", "ManufacturerModelName", "SeriesDescription"),
    *("ContentLabel", "ContentDescription", "ContentCreatorName"),
    *("GraphicLayer", "GraphicLayerDescription"),
)
_CAD_RESULT = "another program's CAD result, not a radiologist's mark"


def get_non_mark_reason(header: Dataset) -> str | None:
    """Return why an object of `MARK_CLASSES` holds no manual mark, or None if it holds one."""
    sop_class = get_text(header, "SOPClassUID")
    if sop_class in SEGMENTATION_CLASSES:
        if not get_manual_segments(header):
            return _CAD_RESULT
        return None if get_lesion_segments(header) else "a segmentation of anatomy, not of a lesion"
    if sop_class in _CAD_REPORT_CLASSES:
        return _CAD_RESULT
    if not get_graphics(header):
        name = "presentation state" if sop_class in _STATE_CLASSES else "structured report"
        return f"a {name} with no point, line or outline"
    return _CAD_RESULT if _has_software_author(header) and not has_human_author(header) else None


def get_graphics(header: Dataset) -> list[Graphic]:
    """Return the graphics of a structured report or presentation state."""
    return [*iterate_report_graphics(header), *iterate_state_graphics(header)]


def has_human_author(header: Dataset) -> bool:
    """Whether the header states that a person made the object, or a part of it."""
    creator = get_term(header, "ContentCreatorName").strip("^")
    authors = {
        get_term(each, "ObserverType") for each in get_items(header, "AuthorObserverSequence")
    }
    return bool(
        (creator and not _CAD_PATTERN.search(creator))
        or "PSN" in authors
        or get_manual_segments(header)
        or _collect_concept_codes(header) & _PERSON_CODES
    )


def _has_software_author(header: Dataset) -> bool:
    parts = (header, *get_items(header, "GraphicLayerSequence"))
    labels = " ".join(get_term(part, keyword) for part in parts for keyword in _LABEL_KEYWORDS)
    return bool(_CAD_PATTERN.search(labels) or _collect_concept_codes(header) & _SOFTWARE_CODES)


def _collect_concept_codes(report: Dataset) -> set[str]:
    return {
        value
        for item, _ in iterate_content_items(report)
        for keyword in ("ConceptNameCodeSequence", "ConceptCodeSequence")
        for value in get_code_values(item, keyword)
    }
