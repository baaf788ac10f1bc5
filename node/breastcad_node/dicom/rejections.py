"""IHE IOCM rejection notes: Key Object Selection documents that withdraw other objects."""

from collections.abc import Iterator

from pydicom import Dataset, uid

from breastcad_node.dicom.attributes import (
    AttributeParseError,
    get_code_values,
    get_items,
    get_text,
)

_REJECTION_TITLES = {
    "113001",  # Rejected for Quality Reasons
    "113037",  # Rejected for Patient Safety Reasons
    "113038",  # Incorrect Modality Worklist Entry
    "113039",  # Data Retention Policy Expired
}


def is_rejection_note(header: Dataset) -> bool:
    """Whether `header` is a Key Object Selection document with an IOCM rejection title."""
    return get_text(header, "SOPClassUID") == uid.KeyObjectSelectionDocumentStorage and bool(
        get_code_values(header, "ConceptNameCodeSequence") & _REJECTION_TITLES
    )


def get_rejected_uids(header: Dataset) -> frozenset[str]:
    """Return the SOP Instance UIDs that a rejection note withdraws; none for any other object.

    Raises:
        AttributeParseError: A note's references cannot be parsed, or it has none.
    """
    if not is_rejection_note(header):
        return frozenset()
    uids = {
        get_text(reference, "ReferencedSOPInstanceUID")
        for item in get_items(header, "ContentSequence")
        for reference in get_items(item, "ReferencedSOPSequence")
    }
    # The content is the selection. The evidence repeats it, and some writers fill only that.
    uids = uids or {get_text(each, "SOPInstanceUID") for each in iterate_evidence(header)}
    if not any(uids):
        raise AttributeParseError.for_keyword("ContentSequence", "references no object")
    return frozenset(uids - {"", get_text(header, "SOPInstanceUID")})


def iterate_evidence(
    document: Dataset, keyword: str = "CurrentRequestedProcedureEvidenceSequence"
) -> Iterator[Dataset]:
    """Yield the four UIDs of each object in the hierarchical reference sequence `keyword`."""
    for study in get_items(document, keyword):
        for series in get_items(study, "ReferencedSeriesSequence"):
            for reference in get_items(series, "ReferencedSOPSequence"):
                header = Dataset()
                header.StudyInstanceUID = get_text(study, "StudyInstanceUID")
                header.SeriesInstanceUID = get_text(series, "SeriesInstanceUID")
                header.SOPClassUID = get_text(reference, "ReferencedSOPClassUID")
                header.SOPInstanceUID = get_text(reference, "ReferencedSOPInstanceUID")
                yield header
