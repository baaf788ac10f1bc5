"""The patient, study and request attributes by which a PACS files a result with its images.

Names and identifiers keep the bytes that were received, because the PACS filed the images by them.
A malformed date, time, sex or character set is normalized where its meaning is unambiguous, so
that the result is valid even if the images were not.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date

from pydicom import Dataset
from pydicom.charset import python_encoding

from breastcad.core.errors import UnusableImageError
from breastcad_node.dicom.attributes import get_items, get_term, get_terms, get_text
from breastcad_node.dicom.raw_text import copy_element

_REQUIRED_VERBATIM = (
    "PatientName",
    "PatientID",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
)
_OPTIONAL_VERBATIM = ("IssuerOfPatientID", "StudyDescription")
_OPTIONAL_SEQUENCES = (
    "IssuerOfPatientIDQualifiersSequence",
    "OtherPatientIDsSequence",
    "IssuerOfAccessionNumberSequence",
)
_REQUEST_KEYWORDS = (
    "AccessionNumber",
    "PlacerOrderNumberImagingServiceRequest",
    "FillerOrderNumberImagingServiceRequest",
    "RequestedProcedureID",
    "RequestedProcedureDescription",
)
_CODE_KEYWORDS = ("CodeValue", "CodingSchemeDesignator", "CodeMeaning")
_SEXES = {"F": "F", "FEMALE": "F", "M": "M", "MALE": "M", "O": "O"}
_TIME = re.compile(r"([01][0-9]|2[0-3])([0-5][0-9]([0-5][0-9](\.[0-9]{1,6})?)?)?")


def _strip_punctuation(term: str) -> str:
    return re.sub("[^A-Z0-9]", "", term)


_CHARACTER_SETS = {_strip_punctuation(name): name for name in python_encoding} | {
    "UTF8": "ISO_IR 192",
    "ISO88591": "ISO_IR 100",
}


def normalize_date(value: str) -> str:
    """Return `value` as a valid DA, or "" (unknown) if it is not an unambiguous date."""
    with suppress(ValueError):
        parsed = date.fromisoformat(_strip_punctuation(value))
        if 1000 <= parsed.year < 3000:
            return f"{parsed:%Y%m%d}"
    return ""


def normalize_time(value: str) -> str:
    """Return `value` as a valid TM, or "" (unknown) if it is not a time."""
    digits = value.replace(":", "")
    return digits if _TIME.fullmatch(digits) else ""


_NORMALIZERS: dict[str, Callable[[str], str]] = {
    "PatientBirthDate": normalize_date,
    "PatientSex": lambda value: _SEXES.get(value, ""),
    "StudyDate": normalize_date,
    "StudyTime": normalize_time,
}

REQUIRED_IDENTITY = (*_REQUIRED_VERBATIM, *_NORMALIZERS)
"""The type 2 attributes of the patient and study, which every object has even if empty."""


def copy_identity(header: Dataset, result: Dataset) -> None:
    """Copy the patient and study attributes and the character set of `header` into `result`."""
    sequences = [keyword for keyword in _OPTIONAL_SEQUENCES if get_optional_items(header, keyword)]
    for keyword in (*_REQUIRED_VERBATIM, *_OPTIONAL_VERBATIM, *sequences):
        if keyword in header:
            result.add(copy_element(header, keyword))
    for keyword, normalize in _NORMALIZERS.items():
        setattr(result, keyword, normalize(get_term(header, keyword)))
    if any(names := get_terms(header, "SpecificCharacterSet")):
        result.SpecificCharacterSet = [
            _CHARACTER_SETS.get(_strip_punctuation(name), name) for name in names
        ]


def build_referenced_requests(header: Dataset) -> list[Dataset]:
    """Return the items of a Referenced Request Sequence (PS3.3 C.17.2) for the image `header`.

    There is one for each item of its Request Attributes Sequence, or else one if `header` itself
    has an accession number or another identifier of a request.
    """
    requests = []
    for source in get_optional_items(header, "RequestAttributesSequence") or [header]:
        request = Dataset()
        for keyword in _REQUEST_KEYWORDS:
            if owner := next((item for item in (source, header) if get_text(item, keyword)), None):
                request.add(copy_element(owner, keyword))
        if not request:
            continue
        for keyword in _REQUEST_KEYWORDS:
            request.setdefault(keyword, "")
        request.StudyInstanceUID = header.StudyInstanceUID
        request.ReferencedStudySequence = []
        request.RequestedProcedureCodeSequence = [
            _copy_code(item)
            for item in get_optional_items(source, "RequestedProcedureCodeSequence")[:1]
            if all(get_text(item, keyword) for keyword in _CODE_KEYWORDS)
        ]
        requests.append(request)
    return requests


def get_optional_items(header: Dataset, keyword: str) -> list[Dataset]:
    """Return the items of a sequence that a result may omit: none if it cannot be parsed."""
    with suppress(UnusableImageError):
        return get_items(header, keyword)
    return []


def _copy_code(item: Dataset) -> Dataset:
    code = Dataset()
    for keyword in _CODE_KEYWORDS:
        code.add(copy_element(item, keyword))
    return code
