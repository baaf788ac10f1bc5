"""Finding and naming the objects of a study whose patients or sides contradict each other."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

from pydicom import Dataset

from breastcad_node.dicom.attributes import AttributeParseError, build_frame_headers, get_text
from breastcad_node.dicom.classification import Classification, InstanceKind, classify_instance
from breastcad_node.dicom.files import DamagedFileError, DicomFile, NotDicomError, read_file
from breastcad_node.dicom.identity import get_patient, list_differences
from breastcad_node.dicom.laterality import LateralityConflictError, get_side, get_side_and_view
from breastcad_node.dicom.rejections import get_rejected_uids

_MAX_COMPARED_PATIENT_COUNT = 100


@dataclass(frozen=True, kw_only=True)
class ConflictingInstance:
    """An object that takes part in a conflict. It holds patient data, so it is never logged."""

    sop_instance_uid: str
    patient_id: str
    patient_name: str
    birth_date: str
    side: str | None
    view: str | None
    reason: str


def describe_conflict(header: Dataset, reason: str) -> ConflictingInstance:
    """Return what `header` states of its patient, side and view, with the conflict's `reason`."""
    patient, (side, view) = get_patient(header), get_side_and_view(header)
    return ConflictingInstance(
        sop_instance_uid=get_text(header, "SOPInstanceUID"),
        patient_id=patient.id,
        patient_name=patient.name,
        birth_date=patient.birth_date,
        side=side and side.value,
        view=view and view.value,
        reason=reason,
    )


def list_conflicts(paths: Iterable[Path]) -> tuple[ConflictingInstance, ...]:
    """Return the conflicts that the headers of one study's files show, without decoding pixels."""
    files, rejected_uids = [], set[str]()
    for path in paths:
        with suppress(DamagedFileError, NotDicomError, AttributeParseError, FileNotFoundError):
            files.append(read_file(path))
            rejected_uids |= get_rejected_uids(files[-1].header)
    classifications = {
        file: classify_instance(file.header) for file in files if file.uid not in rejected_uids
    }
    return find_patient_conflicts(classifications) or find_laterality_conflicts(classifications)


def select_identifying_files(
    classifications: Mapping[DicomFile, Classification],
) -> list[DicomFile]:
    """Return the images that identify the patient: the inputs, or else the other breast images."""
    inputs = [file for file, each in classifications.items() if each.is_input_image]
    return inputs or [file for file, each in classifications.items() if each.is_breast_image]


def find_patient_conflicts(
    classifications: Mapping[DicomFile, Classification],
) -> tuple[ConflictingInstance, ...]:
    """Return every compared object if they are of more than one patient, and otherwise none.

    Other devices and software respell names, so only the patient ID of their objects is compared.
    A rejection note may have been issued under the correct patient, so it is not compared.
    """
    patients = {
        file: get_patient(file.header) for file in select_identifying_files(classifications)
    }
    if not patients:
        return ()
    ignored_kinds = (InstanceKind.OWN_RESULT, InstanceKind.REJECTION_NOTE)
    for file, classification in classifications.items():
        if file not in patients and classification.kind not in ignored_kinds:
            patients[file] = replace(get_patient(file.header), name="", birth_date="")
    distinct = list(dict.fromkeys(patients.values()))
    differences = {
        attribute: None
        for pair in combinations(distinct[:_MAX_COMPARED_PATIENT_COUNT], 2)
        for attribute in list_differences(*pair)
    }
    if not differences and len(distinct) <= _MAX_COMPARED_PATIENT_COUNT:
        return ()
    reason = (
        f"two patients share this study's UID: its objects differ in "
        f"{' and '.join(differences) or 'name'}; correct them at the sender, or exclude those "
        "of the wrong patient"
    )
    return tuple(describe_conflict(file.header, reason) for file in patients)


def find_laterality_conflicts(
    classifications: Mapping[DicomFile, Classification],
) -> tuple[ConflictingInstance, ...]:
    """Return the mammograms whose own header states both sides."""
    conflicts = []
    for file, classification in classifications.items():
        if classification.kind is InstanceKind.MAMMOGRAM:
            try:
                with suppress(AttributeParseError):  # The image's reader reports that.
                    get_side(build_frame_headers(file.header)[:1])
            except LateralityConflictError as error:
                conflicts.append(describe_conflict(file.header, str(error)))
    return tuple(conflicts)
