"""Sorting a study's files, by their headers, into those that are read and those that are not."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace

from pydicom import Dataset

from breastcad_node.dicom.attributes import AttributeParseError, get_number, get_term, get_text
from breastcad_node.dicom.classification import Classification, InstanceKind, classify_instance
from breastcad_node.dicom.conflicts import (
    ConflictingInstance,
    describe_conflict,
    find_laterality_conflicts,
    find_patient_conflicts,
    select_identifying_files,
)
from breastcad_node.dicom.files import DicomFile
from breastcad_node.dicom.fingerprint import compute_fingerprint, compute_pixel_digest
from breastcad_node.dicom.identity import get_patient
from breastcad_node.dicom.laterality import get_side_and_view
from breastcad_node.dicom.rejections import get_rejected_uids, iterate_evidence
from breastcad_node.dicom.view_codes import has_implant_in_view, is_partial, is_synthetic
from breastcad_node.reporting.outcome import ImageRole

MAX_MAMMOGRAM_COUNT = 200

_NO_PROCESSED_TWIN = (
    "a raw (for processing) image with no processed twin; set the sender to send Digital "
    "Mammography X-Ray Image Storage - For Presentation"
)
_REJECTED = Classification(InstanceKind.OTHER, "rejected by a rejection note (IOCM)")


@dataclass(frozen=True, eq=False, kw_only=True)
class SortedStudy:
    """A study's files, grouped by what is done with them.

    Attributes:
        mammograms: In order of precedence: a later one supersedes an earlier one of its view.
        series: The files of each CT series.
        marks: Newest first, without those that a later report replaces.
        unparsable: The reason for each image whose header cannot be classified.
        skipped: The reason and role of every other file.
        identity: The header that states the patient most completely. None if there are several
            patients, or neither a breast image nor a rejection note.
        refusal: A reason to analyze no image of the study.
    """

    mammograms: tuple[DicomFile, ...]
    series: tuple[tuple[DicomFile, ...], ...]
    marks: tuple[DicomFile, ...]
    unparsable: Mapping[DicomFile, str]
    skipped: Mapping[DicomFile, Classification]
    identity: Dataset | None
    conflicts: tuple[ConflictingInstance, ...]
    refusal: str | None

    @property
    def images(self) -> list[DicomFile]:
        """The files that must either be searched or fail."""
        slices = (file for series in self.series for file in series)
        return [*self.mammograms, *slices, *self.unparsable]


def sort_study(files: Sequence[DicomFile]) -> SortedStudy:
    """Sort one study's `files`. Pixels are decoded only to compare files that share a UID."""
    rejected_uids, rejection_error = _collect_rejected_uids(files)
    unique_files, uid_conflicts = _remove_duplicates(files, rejected_uids)
    classifications = {
        file: _REJECTED if file.uid in rejected_uids else classify_instance(file.header)
        for file in unique_files
    }
    classifications |= _find_redundant_images(classifications)
    classifications |= _find_replaced_marks(classifications)
    by_kind = defaultdict(list)
    for file, classification in classifications.items():
        by_kind[classification.kind].append(file)
    series = defaultdict(list)
    for file in by_kind[InstanceKind.CT]:
        series[get_text(file.header, "SeriesInstanceUID")].append(file)

    current = {file: each for file, each in classifications.items() if each is not _REJECTED}
    patient_conflicts = find_patient_conflicts(current)
    conflicts = patient_conflicts or uid_conflicts or find_laterality_conflicts(current)
    refusal = conflicts[0].reason if conflicts else rejection_error
    if (mammogram_count := len(by_kind[InstanceKind.MAMMOGRAM])) > MAX_MAMMOGRAM_COUNT:
        refusal = (
            f"the study has {mammogram_count:,} mammograms, and the limit is {MAX_MAMMOGRAM_COUNT}"
        )
    identifying_files = select_identifying_files(current) or by_kind[InstanceKind.REJECTION_NOTE]
    return SortedStudy(
        mammograms=tuple(sorted(by_kind[InstanceKind.MAMMOGRAM], key=_get_precedence)),
        series=tuple(tuple(series[series_uid]) for series_uid in sorted(series)),
        marks=tuple(sorted(by_kind[InstanceKind.MARK], key=get_chronology, reverse=True)),
        unparsable={
            file: classifications[file].reason for file in by_kind[InstanceKind.UNPARSABLE]
        },
        skipped={
            file: each
            for file, each in classifications.items()
            if each.reason and not each.is_input_image
        },
        identity=None if patient_conflicts else _select_identity(identifying_files),
        conflicts=conflicts,
        refusal=refusal,
    )


def _collect_rejected_uids(files: Sequence[DicomFile]) -> tuple[set[str], str | None]:
    """Return the rejected UIDs, and a refusal if a rejection note cannot be parsed."""
    rejected_uids, refusal = set[str](), None
    for file in files:
        try:
            rejected_uids |= get_rejected_uids(file.header)
        except AttributeParseError as error:
            refusal = f"it is unknown which images a Key Object Selection rejects: {error}"
    return rejected_uids, refusal


def _remove_duplicates(
    files: Sequence[DicomFile], rejected_uids: set[str]
) -> tuple[list[DicomFile], tuple[ConflictingInstance, ...]]:
    """Keep one of each set of copies. Different images under one UID are kept, as a conflict."""
    first_by_uid: dict[str, DicomFile] = {}
    unique_files, reasons = [], {}
    for file in files:
        first = first_by_uid.setdefault(file.uid, file) if file.uid else file
        if first is file:
            unique_files.append(file)
        elif file.uid in rejected_uids:
            continue
        elif compute_fingerprint(file.path) != compute_fingerprint(first.path):
            unique_files.append(file)
            if any(classify_instance(each.header).is_breast_image for each in (first, file)):
                reasons[first] = reasons[file] = _describe_shared_uid(first, file)
    return unique_files, tuple(
        describe_conflict(file.header, reason) for file, reason in reasons.items()
    )


def _describe_shared_uid(first: DicomFile, second: DicomFile) -> str:
    digest = compute_pixel_digest(first.path)
    if digest and digest == compute_pixel_digest(second.path):
        return (
            "two versions of an image, whose headers differ, share one SOP Instance UID; "
            "keep only the correct one"
        )
    return "different images share one SOP Instance UID; give each its own"


def _find_redundant_images(
    classifications: Mapping[DicomFile, Classification],
) -> dict[DicomFile, Classification]:
    """Of the forms of one view, true 2D outranks synthetic, and a native class a converted one."""
    kinds = (InstanceKind.MAMMOGRAM, InstanceKind.RAW_MAMMOGRAM)
    views = {
        file: get_side_and_view(file.header)
        for file, each in classifications.items()
        if each.kind in kinds
    }
    ranks = {
        file: (classifications[file].is_converted, is_synthetic(file.header))
        for file in views
        if classifications[file].kind is InstanceKind.MAMMOGRAM
    }
    best_ranks = {views[file]: ranks[file] for file in sorted(ranks, key=ranks.__getitem__)[::-1]}
    redundant = {}
    for file, view in views.items():
        if view not in best_ranks:
            redundant[file] = replace(classifications[file], reason=_NO_PROCESSED_TWIN)
        elif file in ranks and ranks[file] != best_ranks[view]:
            reason = (
                "a secondary capture, or other converted copy, of a view that has a native image"
                if ranks[file][0] != best_ranks[view][0]
                else "a synthetic 2D image of a view that has a true 2D image"
            )
            redundant[file] = Classification(InstanceKind.OTHER, reason, ImageRole.ALTERNATIVE)
    return redundant


def _find_replaced_marks(
    classifications: Mapping[DicomFile, Classification],
) -> dict[DicomFile, Classification]:
    marks = [file for file, each in classifications.items() if each.kind is InstanceKind.MARK]
    replaced_uids = set()
    for file in marks:
        with suppress(AttributeParseError):  # Both reports' marks are then used.
            predecessors = iterate_evidence(file.header, "PredecessorDocumentsSequence")
            replaced_uids |= {each.SOPInstanceUID for each in predecessors} - {file.uid}
    replaced = Classification(InstanceKind.OTHER, "marks that a later report replaces")
    return {file: replaced for file in marks if file.uid in replaced_uids}


def _select_identity(files: Sequence[DicomFile]) -> Dataset | None:
    def get_completeness(file: DicomFile) -> list[object]:
        return [*map(bool, astuple(get_patient(file.header))), file.uid]

    return max(files, key=get_completeness).header if files else None


def _get_precedence(file: DicomFile) -> tuple[object, ...]:
    """A whole view outranks a tile, a view without an implant one with, and then the latest."""
    is_unobstructed = not has_implant_in_view(file.header)
    return not is_partial(file.header), is_unobstructed, *get_chronology(file)


def get_chronology(file: DicomFile) -> tuple[str, list[float], str]:
    """Return a sort key by time, whatever its punctuation, then by series and instance number."""
    header = file.header
    stages = ("Acquisition", "Content", "PresentationCreation", "Series", "Study")
    date = next(filter(None, (get_term(header, f"{stage}Date") for stage in stages)), "")
    time = next(filter(None, (get_term(header, f"{stage}Time") for stage in stages)), "")
    timestamp = re.split("[+-]", get_term(header, "AcquisitionDateTime"))[0] or date + time
    numbers = []
    with suppress(AttributeParseError):  # The numbers only break ties.
        numbers = [get_number(header, "SeriesNumber"), get_number(header, "InstanceNumber")]
    return re.sub("[^0-9]", "", timestamp).ljust(20, "0"), numbers, file.uid
