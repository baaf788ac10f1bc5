"""Writes a job's notification: its report, with the order that a RIS files it under."""

import uuid
from pathlib import Path

import sqlalchemy as sa

from breastcad_node.jobs.database import Database
from breastcad_node.jobs.inputs import JobInputs
from breastcad_node.jobs.queue import Claim
from breastcad_node.jobs.schema import jobs
from breastcad_node.reporting.notification import Notification, Order, save_notification
from breastcad_node.reporting.result_json import load_report


def write_notification(
    database: Database, claim: Claim, inputs: JobInputs, directory: Path
) -> tuple[str, Path] | None:
    """Write the notification of the report in `directory`, if any; return its ID and path."""
    if not (report := load_report(directory)):
        return None
    order = Order.model_validate(inputs.find_identity() or _read_order(database, claim.job_id))
    replaced_jobs = inputs.list_replaced_jobs(withdraws=True)
    previous = _read_order(database, replaced_jobs[-1].id) if replaced_jobs else order
    # An empty value is no difference: retention erases the patient.
    has_moved = any(
        getattr(previous, name) not in ("", getattr(order, name))
        for name in ("patient_id", "accession_number")
    )
    notification = Notification(
        **order.model_dump(),
        id=uuid.uuid4().hex,
        created_at=database.now(),
        job_id=claim.job_id,
        study_instance_uid=claim.study_uid,
        modality=claim.modality,
        previous_order=previous if has_moved else None,
        report=report,
    )
    return notification.id, save_notification(notification, directory)


def _read_order(database: Database, job_id: int) -> Order:
    with database.read() as connection:
        return Order.model_validate(connection.execute(sa.select(jobs).filter_by(id=job_id)).one())
