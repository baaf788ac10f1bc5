"""The only way in which a job changes state, so that every change leaves an event."""

import logging
from collections.abc import Mapping
from datetime import datetime

import sqlalchemy as sa

from breastcad_node.jobs.schema import events, jobs, studies
from breastcad_node.jobs.states import TERMINAL_STATES, WAITING_STATES, JobState

log = logging.getLogger(__name__)


def lock_job(connection: sa.Connection, job_id: int) -> sa.Row | None:
    """Lock a job's study and then the job, as every writer must, and return the job's row."""
    study_id = sa.select(jobs.c.study_id).where(jobs.c.id == job_id).scalar_subquery()
    connection.execute(sa.select(studies.c.id).where(studies.c.id == study_id).with_for_update())
    return connection.execute(sa.select(jobs).where(jobs.c.id == job_id).with_for_update()).first()


def lock_waiting_job(connection: sa.Connection, study_id: int) -> sa.Row | None:
    """Lock and return the receiving or queued job of a locked study, if it has one."""
    query = sa.select(jobs).where(jobs.c.study_id == study_id, jobs.c.state.in_(WAITING_STATES))
    return connection.execute(query.with_for_update()).first()


def create_job(
    connection: sa.Connection,
    state: JobState,
    now: datetime,
    *,
    values: Mapping[str, object],
    detail: str | None = None,
) -> int:
    """Insert a job with these column `values` for a locked study, and return its ID."""
    times = dict.fromkeys(("created_at", "received_at", "quiet_since"), now)
    row = {"state": state, **times, **values}
    job_id = connection.execute(jobs.insert().returning(jobs.c.id), row).scalar_one()
    record_transition(connection, job_id, state, now, detail=detail)
    return job_id


def update_job(connection: sa.Connection, job_id: int, changes: Mapping[str, object]) -> None:
    """Set columns of a locked job, other than its state."""
    connection.execute(jobs.update().where(jobs.c.id == job_id).values(dict(changes)))


def transition_job(
    connection: sa.Connection,
    job_id: int,
    state: JobState,
    now: datetime,
    *,
    detail: str | None = None,
    changes: Mapping[str, object] | None = None,
) -> None:
    """Move a locked job to `state`, and set the columns in `changes`.

    `detail` goes on the timeline. From `delivering` on, it is also the job's reason.
    """
    values = {
        "state": state,
        "reason": detail if state in (JobState.DELIVERING, *TERMINAL_STATES) else None,
        "due_at": None,
        "awaits_window": False,
        "finished_at": now if state in TERMINAL_STATES else None,
    }
    update_job(connection, job_id, values | dict(changes or {}))
    record_transition(connection, job_id, state, now, detail=detail)


def record_transition(
    connection: sa.Connection,
    job_id: int,
    state: JobState,
    now: datetime,
    *,
    detail: str | None = None,
) -> None:
    """Add the event for a job that has just entered `state`."""
    connection.execute(
        events.insert(), {"job_id": job_id, "at": now, "state": state, "detail": detail}
    )
    log.info("job %d: %s", job_id, state)


def record_note(connection: sa.Connection, job_id: int, now: datetime, detail: str) -> None:
    """Add an event to the timeline of a job whose state does not change."""
    state = sa.select(jobs.c.state).where(jobs.c.id == job_id).scalar_subquery()
    connection.execute(events.insert().values(job_id=job_id, at=now, state=state, detail=detail))
