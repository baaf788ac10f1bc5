"""The notification: a report and the order that it belongs to, for systems that take no DICOM."""

import json
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel

from breastcad_node.reporting.report import Report
from breastcad_node.reporting.result_json import build_report_json

NOTIFICATION_FILE = "notification.json"


class Order(BaseModel, frozen=True, from_attributes=True):
    """The patient and order that the images state, in DICOM's formats. An absent value is empty."""

    patient_id: str = ""
    patient_name: str = ""
    patient_birth_date: str = ""
    accession_number: str = ""
    study_date: str = ""


class Notification(Order, frozen=True):
    """One result, as it is stored for the outbox.

    Attributes:
        id: The same in every retry, so that a recipient can discard duplicates.
        previous_order: The order of the report that this one replaces, if that was another.
    """

    id: str
    created_at: datetime
    job_id: int
    study_instance_uid: str
    modality: str
    previous_order: Order | None = None
    report: Report


def save_notification(notification: Notification, directory: Path) -> Path:
    """Write `notification` to a job's results `directory`, and return the file's path."""
    path = directory / NOTIFICATION_FILE
    path.write_text(notification.model_dump_json(), encoding="utf-8")
    return path


def load_notification(path: Path) -> Notification:
    """Read the file at `path`. Raises `OSError`, or `ValueError` if it is damaged."""
    return Notification.model_validate_json(path.read_bytes())


def encode_webhook_body(notification: Notification, *, is_correction: bool) -> bytes:
    """Return one JSON object with the keys of `notification` and those of result.json."""
    content = notification.model_dump(mode="json", exclude={"report"})
    content |= {"correction": is_correction, **build_report_json(notification.report)}
    return json.dumps(content).encode()
