"""An admin's actions on a job or on the queue. `actor` is the name that goes on the timeline."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from enum import StrEnum

import sqlalchemy as sa

from breastcad.core.errors import BreastcadError
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.identity import get_job_identity
from breastcad_node.jobs.outbox import cancel_deliveries, enqueue_delivery
from breastcad_node.jobs.retention import remove_study
from breastcad_node.jobs.schema import instances, jobs, pauses, results, skipped_instances
from breastcad_node.jobs.states import TERMINAL_STATES, WAITING_STATES, JobState, Priority
from breastcad_node.jobs.text import sanitize_text
from breastcad_node.jobs.transitions import (
    create_job,
    lock_job,
    lock_waiting_job,
    record_note,
    transition_job,
    update_job,
)
from breastcad_node.reporting.outcome import Status
from breastcad_node.settings import Recipient
from breastcad_node.storage.spool import Spool

# These import pydicom, which the commands that only list jobs must not wait for.
lazy from breastcad_node.jobs.versions import has_patient_conflict, read_versions, resolve_versions


class ActionError(BreastcadError):
    """The action does not apply to the job in its current state."""


class SupersededError(ActionError):
    """The job's results are out of date, and sending them has not been confirmed."""

    def __init__(self, job_id: int, superseded_by: int) -> None:
        super().__init__(
            f"job {job_id} was superseded by job {superseded_by}, so its results are out of date "
            "and may name another patient; confirm to send them anyway"
        )
        self.superseded_by = superseded_by


class JobAction(StrEnum):
    """The actions on one job. The values appear in URLs and commands."""

    RETRY = "retry"
    RESEND = "resend"
    REANALYZE = "reanalyze"
    ANALYZE_NOW = "analyse-now"
    CANCEL = "cancel"
    DELETE = "delete"
    EXCLUDE = "leave-out"


# The states in which each action applies, and its participle for error messages.
_RULES = {
    JobAction.RETRY: ((JobState.FAILED, JobState.SKIPPED, JobState.CANCELLED), "retried"),
    JobAction.RESEND: ((JobState.DELIVERING, *TERMINAL_STATES), "sent again"),
    JobAction.REANALYZE: (TERMINAL_STATES, "analysed again"),
    JobAction.ANALYZE_NOW: (WAITING_STATES, "started"),
    JobAction.CANCEL: ((*WAITING_STATES, JobState.RUNNING, JobState.DELIVERING), "cancelled"),
    JobAction.DELETE: (TERMINAL_STATES, "deleted"),
    JobAction.EXCLUDE: (tuple(JobState), "analysed without an image"),
}
_FORCED_COLUMNS = {"priority": Priority.URGENT, "forced": True, "may_supersede": True}


def list_available_actions(database: Database, job_id: int) -> set[JobAction]:
    """Return the actions that apply to a job now. A job that does not exist has none."""
    with database.read() as connection:
        job = connection.execute(sa.select(jobs).where(jobs.c.id == job_id)).first()
        return {a for a in JobAction if job and not _find_blocker(connection, job, a)}


def retry_job(
    database: Database, job_id: int, destinations: Sequence[Recipient], *, actor: str
) -> int:
    """Analyze the study again in a new job, and return that job's ID.

    If only the delivery of a current result failed, it is sent again and `job_id` is returned.
    """
    with _lock_for_action(database, job_id, JobAction.RETRY) as (connection, job):
        now = database.now()
        is_current = job.outcome == Status.ANALYZED and job.superseded_by is None
        if is_current and _has_results(connection, job):
            _enqueue_results(connection, job, destinations, now, actor)
            return job_id
        detail = _format_event(f"A retry of job {job_id}", actor)
        new_id = _create_forced_job(connection, job, now, detail)
        record_note(connection, job_id, now, _format_event(f"Retried as job {new_id}", actor))
        return new_id


def reanalyze_job(database: Database, job_id: int, *, actor: str, is_batch: bool = False) -> int:
    """Analyze the study with the current bundle in a new job, and return that job's ID.

    Its report replaces the earlier one. With `is_batch`, it waits behind all live work.
    """
    with _lock_for_action(database, job_id, JobAction.REANALYZE) as (connection, job):
        now, detail = database.now(), _format_event(f"A reanalysis of job {job_id}", actor)
        new_id = _create_forced_job(connection, job, now, detail)
        priority = Priority.BATCH if is_batch else Priority.CURRENT
        update_job(connection, new_id, {"reanalysis": True, "priority": priority})
        record_note(connection, job_id, now, _format_event(f"Reanalysed as job {new_id}", actor))
        return new_id


def resend_results(
    database: Database,
    job_id: int,
    destinations: Sequence[Recipient],
    *,
    actor: str,
    confirm_superseded: bool = False,
) -> None:
    """Send the job's results, under their existing UIDs, to the `destinations` that request them.

    Raises SupersededError if a later job has superseded them, unless `confirm_superseded` is set.
    """
    with _lock_for_action(database, job_id, JobAction.RESEND) as (connection, job):
        if job.superseded_by and not confirm_superseded:
            raise SupersededError(job_id, job.superseded_by)
        _enqueue_results(connection, job, destinations, database.now(), actor)


def exclude_instances(
    database: Database, job_id: int, instance_ids: Collection[int], *, actor: str
) -> int:
    """Analyze the study without the instances, and return the ID of the job that does so.

    `instance_ids` are from `list_job_instances`. A copy of an excluded instance stays excluded;
    a changed version of it is an input again.
    """
    with _lock_for_action(database, job_id, JobAction.EXCLUDE) as (connection, job):
        now, versions = database.now(), read_versions(connection, job.study_id)
        last_id = sa.select(sa.func.max(jobs.c.id)).where(jobs.c.study_id == job.study_id)
        included = resolve_versions(versions, connection.execute(last_id).scalar_one()).included
        unknown_ids = set(instance_ids) - {version.id for version in included}
        if unknown_ids or not instance_ids:
            raise ActionError(
                f"instance_ids must name current inputs of job {job_id}'s study, "
                f"but has {sorted(unknown_ids) or 'none'}"
            )
        detail = _format_event(f"Left out {len(set(instance_ids))} of the study's objects", actor)
        if waiting := lock_waiting_job(connection, job.study_id):
            new_id = waiting.id
            _force_job(connection, new_id, now, detail)
        else:
            new_id = _create_forced_job(connection, job, now, detail)
        if new_id != job_id:
            record_note(connection, job_id, now, f"{detail} Job {new_id} analyses the rest.")
        reason = sanitize_text(f"left out by {actor}")
        update = instances.update().where(instances.c.id.in_(instance_ids))
        connection.execute(update.values(excluded_job_id=new_id, exclusion_reason=reason))
        return new_id


def analyze_now(database: Database, job_id: int, *, actor: str) -> None:
    """Put a waiting job first in the queue, without its quiet period or the batch window."""
    with _lock_for_action(database, job_id, JobAction.ANALYZE_NOW) as (connection, _):
        detail = _format_event("Moved to the front of the queue", actor)
        _force_job(connection, job_id, database.now(), detail)


def cancel_job(database: Database, job_id: int, *, actor: str) -> None:
    """End a job. Its analysis is stopped, and its pending deliveries are cancelled.

    The earlier results that it was holding back are sent, unless it had brought a correction.
    """
    with _lock_for_action(database, job_id, JobAction.CANCEL) as (connection, job):
        now = database.now()
        cancel_deliveries(connection, jobs.c.id == job_id, now)
        detail = _format_event("Cancelled", actor)
        transition_job(connection, job_id, JobState.CANCELLED, now, detail=detail)
        if job.outcome or not _may_correct_study(connection, job):
            return
        is_earlier = (jobs.c.study_id == job.study_id) & (jobs.c.id < job_id)
        cancel_deliveries(connection, is_earlier, now)
        unfinished = sa.select(jobs.c.id).where(is_earlier, jobs.c.state.not_in(TERMINAL_STATES))
        detail = _format_event(f"Cancelled with job {job_id}, which had a correction", actor)
        for earlier_id in connection.scalars(unfinished).all():
            transition_job(connection, earlier_id, JobState.CANCELLED, now, detail=detail)


def delete_study(database: Database, spool: Spool, job_id: int, *, actor: str) -> None:
    """Delete the images, results and identity of the job's study. Its timelines stay.

    Unlike retention, this deletes the instances' UIDs, so the study is analyzed if it is resent.
    """
    with _lock_for_action(database, job_id, JobAction.DELETE) as (connection, job):
        now, is_of_study = database.now(), jobs.c.study_id == job.study_id
        cancel_deliveries(connection, is_of_study, now)
        job_ids = sa.select(jobs.c.id).where(is_of_study)
        for table in (instances, skipped_instances):
            connection.execute(table.delete().where(table.c.job_id.in_(job_ids)))
        connection.execute(
            jobs.update().where(is_of_study).values(accession_number="", input_ids=[])
        )
        detail = _format_event("The study's data was deleted", actor)
        remove_study(connection, spool, job.study_id, now, detail)
    spool.empty_trash()


def pause_queue(database: Database, *, actor: str) -> None:
    """Stop workers from claiming jobs. Receiving, delivery and running analyses continue."""
    row = {"id": 1, "since": database.now(), "admin": sanitize_text(actor)}
    with database.write() as connection:
        connection.execute(database.build_insert(pauses).on_conflict_do_nothing(), row)


def resume_queue(database: Database) -> None:
    """Let workers claim jobs again."""
    with database.write() as connection:
        connection.execute(pauses.delete())


@contextmanager
def _lock_for_action(
    database: Database, job_id: int, action: JobAction
) -> Iterator[tuple[sa.Connection, sa.Row]]:
    with database.write() as connection:
        if not (job := lock_job(connection, job_id)):
            raise ActionError(f"there is no job {job_id}")
        if blocker := _find_blocker(connection, job, action):
            raise ActionError(f"job {job_id} cannot be {_RULES[action][1]}: {blocker}")
        yield connection, job


def _find_blocker(connection: sa.Connection, job: sa.Row, action: JobAction) -> str | None:
    if job.state not in _RULES[action][0]:
        return f"its state is {job.state}"
    if job.removed_at and action != JobAction.DELETE:
        return "its images and results have been deleted"
    if action == JobAction.RESEND and not _has_results(connection, job):
        return "it has no results"
    if action in (JobAction.EXCLUDE, JobAction.REANALYZE) and job.superseded_by:
        return f"job {job.superseded_by} has superseded it"
    if action == JobAction.REANALYZE and not _has_results(connection, job):
        return "it has no results, so retry it instead"
    if action in (JobAction.RETRY, JobAction.REANALYZE, JobAction.DELETE):
        unfinished = sa.select(jobs.c.id).where(
            jobs.c.study_id == job.study_id, jobs.c.state.not_in(TERMINAL_STATES)
        )
        if other_id := connection.scalar(unfinished):
            return f"job {other_id}, of the same study, has not ended"
    has_instances = sa.select(sa.exists().where(instances.c.study_id == job.study_id))
    if job.removed_at and not connection.scalar(has_instances):
        return "its data has been deleted already"
    return None


def _has_results(connection: sa.Connection, job: sa.Row) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(results.c.job_id == job.id))))


def _may_correct_study(connection: sa.Connection, job: sa.Row) -> bool:
    """Whether the job brought a rejection note, a new version of an image or another patient."""
    versions = read_versions(connection, job.study_id, job.id)
    earlier_uids = {v.sop_instance_uid for v in versions if v.job_id < job.id and v.is_image}
    included = resolve_versions(versions, job.id).included
    return has_patient_conflict([version for version in included if version.is_image]) or any(
        version.is_rejection_note or version.sop_instance_uid in earlier_uids
        for version in versions
        if version.job_id == job.id
    )


def _create_forced_job(connection: sa.Connection, job: sa.Row, now: datetime, detail: str) -> int:
    """Queue a job for `job`'s study, under the identity of the study's latest job."""
    query = sa.select(jobs).where(jobs.c.study_id == job.study_id).order_by(jobs.c.id.desc())
    identity = get_job_identity(connection.execute(query.limit(1)).one())
    values = {"study_id": job.study_id, "modality": job.modality, "sender": job.sender}
    values |= {
        "origin": job.origin,
        "due_at": now,
        **_FORCED_COLUMNS,
        **identity.build_job_columns(),
    }
    return create_job(connection, JobState.QUEUED, now, values=values, detail=detail)


def _force_job(connection: sa.Connection, job_id: int, now: datetime, detail: str) -> None:
    changes = {"due_at": now, **_FORCED_COLUMNS}
    transition_job(connection, job_id, JobState.QUEUED, now, detail=detail, changes=changes)


def _enqueue_results(
    connection: sa.Connection,
    job: sa.Row,
    destinations: Sequence[Recipient],
    now: datetime,
    actor: str,
) -> None:
    rows = connection.execute(sa.select(results).where(results.c.job_id == job.id)).all()
    pairs = [(r.id, d.name) for r in rows for d in destinations if d.formats & set(r.formats)]
    if not pairs:
        raise ActionError(f"no destination asks for the formats that job {job.id} wrote")
    for result_id, name in pairs:
        enqueue_delivery(connection, result_id, name, now)
    detail = _format_event("Resent", actor)
    if job.outcome == Status.ANALYZED:
        changes = {"reason": job.outcome_reason}
        transition_job(connection, job.id, JobState.DELIVERING, now, detail=detail, changes=changes)
    else:  # a report that the study was not analyzed
        record_note(connection, job.id, now, detail)


def _format_event(action: str, actor: str) -> str:
    return sanitize_text(f"{action}, by {actor}.")
