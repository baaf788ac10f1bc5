"""The attributes that all result objects share: patient, study, series and equipment."""

import textwrap
from collections.abc import Sequence
from typing import Any

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes

from breastcad_node.dicom.study import AnalyzedStudy
from breastcad_node.dicom.uids import derive_uid, generate_uid
from breastcad_node.dicom.writers.patient_study import copy_identity
from breastcad_node.dicom.writers.references import build_dataset
from breastcad_node.reporting.labels import MARK_RGB, RESEARCH_USE, SOFTWARE_NAME, SOFTWARE_VERSION
from breastcad_node.reporting.report import Report, ReportedFinding
from breastcad_node.reporting.statements import (
    Topic,
    build_series_description,
    build_statements,
    join_statements,
    to_ascii,
)

MARK_COLOR = hd.color.CIELabColor.from_rgb(*MARK_RGB)
CONTENT_LABEL = "FINDINGS"
CONTENT_DESCRIPTION = f"Findings, {RESEARCH_USE}"
DEVICE_UID = derive_uid(SOFTWARE_NAME)

_PROVENANCE_TOPICS = (Topic.USE, Topic.SOFTWARE, Topic.EVIDENCE, Topic.REPLACES)
_MAX_LO_LENGTH, _MAX_ST_LENGTH, _MAX_LT_LENGTH = 64, 1024, 10240


def build_instance_arguments(series_number: int) -> dict[str, Any]:
    """Return the arguments that make a highdicom object the only instance of a new series."""
    return {
        "series_instance_uid": generate_uid(),
        "series_number": series_number,
        "sop_instance_uid": generate_uid(),
        "instance_number": 1,
        "manufacturer": SOFTWARE_NAME,
        "manufacturer_model_name": SOFTWARE_NAME,
        "software_versions": SOFTWARE_VERSION,
        "device_serial_number": "0",
        "content_qualification": "RESEARCH",
    }


def get_algorithm_version(report: Report) -> str:
    """Return the version of the software and of the model bundle, as one ASCII value."""
    return to_ascii(f"{SOFTWARE_VERSION}, model bundle {report.bundle}")


def add_shared_attributes(
    result: Dataset,
    study: AnalyzedStudy,
    subject: str,
    findings: Sequence[ReportedFinding] | None = None,
) -> Dataset:
    """Add the patient, study, series description and provenance to `result`, and return it.

    `subject` and `findings` are as for `build_series_description`.
    """
    assert study.identity is not None
    report = study.report
    copy_identity(study.identity, result)
    statements = build_statements(report)
    result.SeriesDescription = build_series_description(report, subject, findings)
    result.SeriesDate, result.SeriesTime = result.InstanceCreationDate, result.InstanceCreationTime
    result.SoftwareVersions = [SOFTWARE_VERSION, to_ascii(report.bundle)[:_MAX_LO_LENGTH]]
    result.ContributingEquipmentSequence = [
        _build_contribution(join_statements([statement]), result.SoftwareVersions)
        for statement in statements
        if statement.topic in _PROVENANCE_TOPICS
    ]
    if "PixelData" in result:
        result.ImageComments = join_statements(statements)[:_MAX_LT_LENGTH]
    return result


def _build_contribution(description: str, software_versions: Sequence[str]) -> Dataset:
    """Identify the algorithm. The description is the only free text that every SOP class has."""
    purpose = hd.sr.CodedConcept.from_code(codes.DCM.ProcessingEquipment)
    return build_dataset(
        {
            "PurposeOfReferenceCodeSequence": [purpose],
            "Manufacturer": SOFTWARE_NAME,
            "ManufacturerModelName": SOFTWARE_NAME,
            "SoftwareVersions": list(software_versions),
            "DeviceUID": DEVICE_UID,
            "ContributionDescription": textwrap.shorten(description, _MAX_ST_LENGTH),
        }
    )
