"""Removal of finished studies. Their jobs stay in the table, without the patient."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

import sqlalchemy as sa

from breastcad_node.jobs.database import Database
from breastcad_node.jobs.schema import deliveries, instances, jobs, results, studies
from breastcad_node.jobs.states import DeliveryState, JobState
from breastcad_node.jobs.text import normalize_search_text
from breastcad_node.jobs.transitions import record_note, update_job
from breastcad_node.storage.spool import Spool


def remove_expired_studies(
    database: Database,
    spool: Spool,
    *,
    days: float,
    before_removal: Callable[[int], None] = lambda study_id: None,
) -> Iterator[int]:
    """Remove each done or skipped study that ended over `days` ago, and yield its ID.

    `before_removal` is called with the ID, outside any transaction, while the files still exist.
    """
    cutoff = database.now() - timedelta(days=days)
    candidates = sa.select(jobs.c.study_id).where(
        jobs.c.removed_at.is_(None),
        jobs.c.finished_at <= cutoff,
        jobs.c.state.in_((JobState.DONE, JobState.SKIPPED)),
    )
    with database.read() as connection:
        study_ids = connection.scalars(candidates.distinct()).all()
    spool.empty_trash()
    for study_id in study_ids:
        with database.read() as connection:
            if not _is_expired(connection, study_id, cutoff):
                continue
        before_removal(study_id)
        with database.write() as connection:
            connection.execute(sa.select(studies).where(studies.c.id == study_id).with_for_update())
            if not _is_expired(connection, study_id, cutoff):
                continue
            detail = f"The study's files were removed after {days:g} days."
            remove_study(connection, spool, study_id, database.now(), detail)
        spool.empty_trash()
        yield study_id


def remove_study(
    connection: sa.Connection, spool: Spool, study_id: int, now: datetime, detail: str
) -> None:
    """Erase a locked study's patient and move its files to the trash.

    Each job keeps its accession number, to be found by, and gets `detail` on its timeline.
    """
    for job in connection.execute(sa.select(jobs).where(jobs.c.study_id == study_id)).all():
        changes = {
            "patient_id": "",
            "patient_name": "",
            "search_text": normalize_search_text(job.accession_number),
            "removed_at": job.removed_at or now,
        }
        update_job(connection, job.id, changes)
        record_note(connection, job.id, now, detail)
    update = instances.update().where(instances.c.study_id == study_id)
    connection.execute(update.values(removed=True, identity=None))
    # A destination's error comment may name the patient. The timelines keep our own text.
    result_ids = sa.select(results.c.id).join(jobs).where(jobs.c.study_id == study_id)
    update = deliveries.update().where(deliveries.c.result_id.in_(result_ids))
    connection.execute(update.values(detail=None, commitment_due_at=None))
    study_uid = sa.select(studies.c.uid).where(studies.c.id == study_id)
    spool.discard_study(connection.execute(study_uid).scalar_one())


def _is_expired(connection: sa.Connection, study_id: int, cutoff: datetime) -> bool:
    """Whether all jobs ended before `cutoff`, and the last decisive one is done and delivered."""
    is_kept = (jobs.c.study_id == study_id) & jobs.c.removed_at.is_(None)
    history = connection.execute(sa.select(jobs).where(is_kept).order_by(jobs.c.id.desc())).all()
    if not history or not all(job.finished_at and job.finished_at <= cutoff for job in history):
        return False
    sent = connection.execute(
        sa.select(results.c.job_id, *deliveries.c["state", "refusals", "commitment_due_at"])
        .join_from(deliveries, results)
        .join(jobs)
        .where(is_kept)
    ).all()
    if any(each.state == DeliveryState.PENDING or each.commitment_due_at for each in sent):
        return False
    decisive = (j for j in history if j.state != JobState.SKIPPED and j.superseded_by is None)
    if not (last_job := next(decisive, None)):
        return True
    return last_job.state == JobState.DONE and all(
        _is_settled(delivery) for delivery in sent if delivery.job_id == last_job.id
    )


def _is_settled(delivery: sa.Row) -> bool:
    """A result of a class that the destination never accepts is no reason to keep a study."""
    is_unsupported = delivery.state == DeliveryState.REFUSED and not delivery.refusals
    return delivery.state == DeliveryState.DELIVERED or is_unsupported
