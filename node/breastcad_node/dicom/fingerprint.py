"""Digests that distinguish a resent object, even a transcoded one, from a corrected one."""

import hashlib
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.datadict import dictionary_VR, keyword_for_tag

from breastcad.core.errors import BreastcadError
from breastcad_node.dicom.attributes import (
    AttributeParseError,
    build_frame_headers,
    get_items,
    get_numbers,
    get_term,
    get_text,
    get_uint16_array,
)
from breastcad_node.dicom.classification import SPACING_KEYWORDS, InstanceKind, classify_instance
from breastcad_node.dicom.files import DicomFile, read_file
from breastcad_node.dicom.marks.digest import compute_marks_digest
from breastcad_node.dicom.pixel_data import check_size, decode_frames
from breastcad_node.dicom.rejections import get_rejected_uids
from breastcad_node.dicom.view_codes import DESCRIPTION_KEYWORDS

# The attributes that results copy, by which a PACS files them.
FILING_KEYWORDS = (
    *("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID"),
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "IssuerOfPatientID"),
    *("IssuerOfPatientIDQualifiersSequence", "OtherPatientIDsSequence"),
    *("StudyID", "StudyDate", "StudyTime", "StudyDescription", "ReferringPhysicianName"),
    *("AccessionNumber", "IssuerOfAccessionNumberSequence", "RequestAttributesSequence"),
    *("ReferencedStudySequence", "RequestedProcedureID", "RequestedProcedureDescription"),
    *("RequestedProcedureCodeSequence", "PlacerOrderNumberImagingServiceRequest"),
    "FillerOrderNumberImagingServiceRequest",
)
# The attributes that select, order, orient and render an image. Those that only describe the
# encoding of the pixel data are represented by the decoded pixels.
READING_KEYWORDS = (
    *("Modality", "ImageType", "PresentationIntentType", "DerivationDescription"),
    *("QualityControlImage", "QualityControlSubject", "BodyPartExamined"),
    *("AnatomicRegionSequence", "ImageLaterality", "FrameLaterality", "Laterality"),
    *("ViewPosition", "ViewCodeSequence", "ViewModifierCodeSequence", "PartialView"),
    *("BreastImplantPresent", "PaddleDescription", "EstimatedRadiographicMagnificationFactor"),
    *("Rows", "Columns", "PatientOrientation", "ImagePositionPatient", "ImageOrientationPatient"),
    *("FrameOfReferenceUID", "SliceThickness", "ImagesInAcquisition"),
    *("ContrastBolusAgent", "ContrastBolusAgentSequence", "ConvolutionKernel"),
    *("RescaleSlope", "RescaleIntercept", "ModalityLUTSequence", "PresentationLUTShape"),
    *("WindowCenter", "WindowWidth", "VOILUTFunction", "VOILUTSequence"),
    *("PixelPaddingValue", "PixelPaddingRangeLimit", "SeriesNumber", "InstanceNumber"),
    *("AcquisitionDateTime", "AcquisitionDate", "AcquisitionTime", "ContentDate", "ContentTime"),
    *("SeriesDate", "SeriesTime", "PresentationCreationDate", "PresentationCreationTime"),
    *("PredecessorDocumentsSequence", "CurrentRequestedProcedureEvidenceSequence"),
    *SPACING_KEYWORDS,
    *DESCRIPTION_KEYWORDS,
)

# Transcoders append to Derivation Description. The classification covers its effect.
_HASHED_KEYWORDS = sorted({*FILING_KEYWORDS, *READING_KEYWORDS} - {"DerivationDescription"})
_NUMERIC_VRS = {"DS", "IS", "FD", "FL", "SL", "SS", "UL", "US"}
_IMAGE_KINDS = (InstanceKind.MAMMOGRAM, InstanceKind.CT)
_MAX_SEQUENCE_DEPTH = 8


def compute_fingerprint(path: Path) -> str:
    """Return a SHA-256 digest of all that reading and filing use of the DICOM file at `path`.

    It does not depend on the transfer syntax or the character set. Pixels that are never analyzed
    are not decoded. A file that cannot be parsed or decoded is hashed as bytes, so that an intact
    copy of it differs.
    """
    try:
        return _hash_content(read_file(path))
    except BreastcadError:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()


def compute_pixel_digest(path: Path) -> str | None:
    """Return a SHA-256 digest of the decoded pixels; None unless a decodable mammogram or CT."""
    try:
        file = read_file(path)
        return _hash_pixels(file) if classify_instance(file.header).kind in _IMAGE_KINDS else None
    except BreastcadError:
        return None


def _hash_content(file: DicomFile) -> str:
    header, classification = file.header, classify_instance(file.header)
    content: list[object] = [
        classification.kind.name,
        classification.reason,
        get_term(header, "PhotometricInterpretation") == "MONOCHROME1",
        sorted(get_rejected_uids(header)),
    ]
    has_frames = classification.kind in (*_IMAGE_KINDS, InstanceKind.MARK)
    for frame_header in build_frame_headers(header)[: None if has_frames else 1]:
        content.append(_canonicalize_attributes(frame_header, _HASHED_KEYWORDS))
    if classification.kind in _IMAGE_KINDS:
        content.append(_hash_pixels(file))
    if classification.kind is InstanceKind.MARK:
        content.append(compute_marks_digest(file))
    return hashlib.sha256(ascii(content).encode()).hexdigest()


def _hash_pixels(file: DicomFile) -> str:
    check_size([file])
    digest = hashlib.sha256(ascii(file.shape).encode())
    for pixels in decode_frames(file, range(len(build_frame_headers(file.header)))):
        digest.update(np.ascontiguousarray(pixels, f"{pixels.dtype.kind}2").data)
    return digest.hexdigest()


def _canonicalize_attributes(
    header: Dataset, keywords: Iterable[str], depth: int = 0
) -> list[tuple[str, object]]:
    """Return (keyword, value) pairs. An empty attribute is omitted, like an absent one."""
    pairs = ((keyword, _canonicalize_value(header, keyword, depth)) for keyword in keywords)
    return [(keyword, value) for keyword, value in pairs if value]


def _canonicalize_value(header: Dataset, keyword: str, depth: int) -> object:
    vr = dictionary_VR(keyword)
    try:
        if vr == "SQ":
            return depth < _MAX_SEQUENCE_DEPTH and [
                _canonicalize_attributes(item, _list_keywords(item), depth + 1)
                for item in get_items(header, keyword)
            ]
        if " or " in vr or vr == "OW":  # An implicit VR does not state the signedness.
            return get_uint16_array(header, keyword).tobytes()
        if vr in _NUMERIC_VRS:  # Adding zero converts -0.0 to 0.0.
            return [round(value, 6) + 0 for value in get_numbers(header, keyword)]
    except AttributeParseError:
        return header.get_item(keyword).value
    text = unicodedata.normalize("NFC", get_text(header, keyword))
    if vr == "PN":
        return text.casefold().rstrip("^= ")
    return text.upper().rstrip("\\") if vr == "CS" else text


def _list_keywords(item: Dataset) -> list[str]:
    """Return the keywords of an item's public attributes, without its character set."""
    keywords = {keyword_for_tag(tag) for tag in item.keys() if not tag.is_private}  # noqa: SIM118
    return sorted(keywords - {"", "SpecificCharacterSet"})
