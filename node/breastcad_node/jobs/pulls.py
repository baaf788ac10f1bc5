"""The job table's side of `pull`: which retrievals are unfinished, and how busy the queue is."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from breastcad_node.jobs.database import Database
from breastcad_node.jobs.schema import instances, jobs, pulled_studies, studies
from breastcad_node.jobs.states import JobState, Priority
from breastcad_node.jobs.transitions import lock_job, update_job
from breastcad_node.settings import Origin

# An archive continues a C-MOVE whose requestor was killed, and may first recall it from tape.
MOVE_TIMEOUT = timedelta(hours=6)
# Some archives report success when they have only queued the objects.
MOVE_GRACE_PERIOD = timedelta(minutes=10)


@dataclass(frozen=True)
class QueueLoad:
    """The numbers of live jobs that are due or running, and of pulled jobs not yet analyzed."""

    live_count: int
    pulled_count: int


def is_study_present(database: Database, study_uid: str) -> bool:
    """Return whether the node holds the study, other than from an unfinished retrieval."""
    is_open = sa.exists().where(
        pulled_studies.c.study_uid == study_uid, ~pulled_studies.c.is_complete
    )
    with database.read() as connection:
        return bool(connection.scalar(sa.select(_has_instances(study_uid) & ~is_open)))


def open_pull(database: Database, study_uid: str, *, expects_move: bool = False) -> None:
    """Record that a retrieval starts. With `expects_move`, the study's C-STOREs belong to it."""
    values: dict[str, object] = {"is_complete": False}
    if expects_move:
        values["move_expires_at"] = database.now() + MOVE_TIMEOUT
    insert = database.build_insert(pulled_studies).values(study_uid=study_uid, **values)
    with database.write() as connection:
        connection.execute(insert.on_conflict_do_update(index_elements=["study_uid"], set_=values))


def close_pull(database: Database, study_uid: str) -> bool:
    """Record that a retrieval is complete, which ends its job's quiet period.

    Returns False, and leaves the retrieval open, if the node has no object of the study.
    """
    receiving = sa.select(jobs.c.id).join(studies).where(studies.c.uid == study_uid)
    with database.write() as connection:
        if not connection.scalar(sa.select(_has_instances(study_uid))):
            return False
        job_id = connection.scalar(receiving.where(jobs.c.state == JobState.RECEIVING))
        if job_id and (job := lock_job(connection, job_id)) and job.state == JobState.RECEIVING:
            update_job(connection, job_id, {"due_at": None})
        update = pulled_studies.update().filter_by(study_uid=study_uid)
        connection.execute(update.values(is_complete=True))
        update = update.where(pulled_studies.c.move_expires_at > database.now())
        connection.execute(update.values(move_expires_at=database.now() + MOVE_GRACE_PERIOD))
    return True


def is_move_expected(connection: sa.Connection, study_uid: str, now: datetime) -> bool:
    """Return whether a C-MOVE of the study may be in progress."""
    query = sa.select(pulled_studies).filter_by(study_uid=study_uid)
    return bool(connection.execute(query.where(pulled_studies.c.move_expires_at > now)).first())


def is_pull_complete(connection: sa.Connection, job: sa.Row) -> bool:
    """Return whether `job` is from a retrieval that has brought all of its study."""
    query = sa.select(pulled_studies.c.is_complete).where(
        studies.c.id == job.study_id, pulled_studies.c.study_uid == studies.c.uid
    )
    return job.origin == Origin.PULL and bool(connection.scalar(query))


def measure_queue_load(database: Database) -> QueueLoad:
    """Count the jobs that background work must wait for."""
    is_due = (jobs.c.state == JobState.RUNNING) | (jobs.c.due_at <= database.now())
    query = sa.select(
        sa.func.count().filter(
            jobs.c.state != JobState.RECEIVING, jobs.c.priority < Priority.BATCH, is_due
        ),
        sa.func.count().filter(jobs.c.origin == Origin.PULL),
    ).where(jobs.c.state.in_((JobState.RECEIVING, JobState.QUEUED, JobState.RUNNING)))
    with database.read() as connection:
        return QueueLoad(*connection.execute(query).one())


def _has_instances(study_uid: str) -> sa.Exists:
    return sa.exists().where(
        studies.c.uid == study_uid, instances.c.study_id == studies.c.id, ~instances.c.removed
    )
