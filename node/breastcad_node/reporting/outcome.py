"""The outcome of analyzing one study, which the analysis process returns to the worker."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

RESULT_JSON = "result.json"
FINDINGS_IMAGE = "findings.jpg"  # Written beside result.json for every analyzed study.

type ProgressCallback = Callable[[str, float], None]
"""Receives the name of the stage that is starting, and the completed fraction from 0 to 1."""


class Status(StrEnum):
    """The state in which an analysis ended."""

    ANALYZED = "analyzed"
    SKIPPED = "skipped"
    FAILED = "failed"


class ResultFormat(StrEnum):
    """A type of DICOM result that a destination can request."""

    TID1500 = "tid1500"
    SEG = "seg"
    SEG_OHIF = "seg-ohif"
    CAD_SR = "cad-sr"
    GSPS = "gsps"
    PICTURE = "picture"


DEFAULT_FORMATS = frozenset({ResultFormat.TID1500, ResultFormat.SEG, ResultFormat.CAD_SR})


NOTIFICATION_FORMAT = "notification"
"""The outbox's format of the one result of a job that webhooks and HL7 receivers get."""


class ImageRole(StrEnum):
    """The relation of an unsearched object to breast tissue, which determines coverage."""

    OTHER = "other"
    """Not an image of the patient's breast, such as a dose report. Never a coverage gap."""
    SUPPLEMENTARY = "supplementary"
    """Adds no tissue, such as a spot view. A gap only if nothing of that breast was searched."""
    ALTERNATIVE = "alternative"
    """Another form of a view, such as tomosynthesis. A gap unless that view was searched."""
    PRIMARY = "primary"
    """Shows tissue that other images may not, such as an unreadable view. Always a gap."""


@dataclass(frozen=True)
class ResultObject:
    """A DICOM result file, for each destination that requests one of its `formats`."""

    formats: frozenset[ResultFormat]
    sop_class_uid: str
    sop_instance_uid: str
    series_instance_uid: str
    path: Path


@dataclass(frozen=True)
class SkippedInstance:
    """An object that was received and not analyzed.

    Attributes:
        reason: A lowercase clause that names the cause, and repeats no text from the sender.
        side: "L" or "R", or None if the header does not state exactly one.
        view: The projection, such as "CC", or None if it is unknown or the object has none.
    """

    sop_instance_uid: str
    reason: str
    side: str | None = None
    view: str | None = None
    role: ImageRole = ImageRole.OTHER


@dataclass(frozen=True, kw_only=True)
class StudyOutcome:
    """The values of a `Report` that the job table stores, and the files to deliver.

    Attributes:
        reason: None only if every imaged breast was searched and every format was written.
        objects: A failed or skipped study has objects too, if its PACS must be told.
        cued_count: The number of cued findings. A lesion has one on each view that shows it.
        lesion_count: The number of lesions with a cued finding.
        headline: The first line of the report.
        exam_side: "L" or "R": the breast that has the exam's score, if known.
    """

    status: Status
    reason: str | None
    bundle: str
    objects: tuple[ResultObject, ...] = ()
    skipped: tuple[SkippedInstance, ...] = ()
    cued_count: int = 0
    lesion_count: int = 0
    case_score: float | None = None
    headline: str | None = None
    partial: bool = False
    exam_score: float | None = None
    exam_band: str | None = None
    exam_side: str | None = None
    density: str | None = None
