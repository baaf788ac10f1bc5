"""Claims and their leases: claiming a job, renewing the lease, and requeuing the job."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from breastcad.core.errors import BreastcadError
from breastcad_node.jobs.database import LEASE_DURATION, Database
from breastcad_node.jobs.schema import jobs, pauses, studies
from breastcad_node.jobs.states import JobState
from breastcad_node.jobs.transitions import (
    lock_job,
    lock_waiting_job,
    record_transition,
    transition_job,
    update_job,
)

MAX_CRASHES = 3
# A stall is seldom the study's fault, but a study that kills the whole node needs a limit.
MAX_STALLS = 10
RETRY_DELAY = timedelta(seconds=1)


class LeaseLostError(BreastcadError):
    """The job was requeued or cancelled, so this worker may no longer change it."""


@dataclass(frozen=True, kw_only=True)
class Claim:
    """One attempt at a job. `attempt` tells its lease from those of earlier attempts."""

    job_id: int
    study_id: int
    study_uid: str
    modality: str
    attempt: int
    crashes: int
    stalls: int
    forced: bool
    is_reanalysis: bool = False


def claim_job(database: Database, *, worker: str, bundle: str) -> Claim | None:
    """Lease the due job of highest priority whose study has no running job, unless paused.

    `worker` is the process's name and `bundle` the label of its models.
    """
    now = database.now()
    queued, other = jobs.alias("queued"), jobs.alias("other")
    is_study_running = sa.exists().where(
        other.c.study_id == queued.c.study_id, other.c.state == JobState.RUNNING
    )
    next_id = (
        sa.select(queued.c.id)
        .where(queued.c.state == JobState.QUEUED, queued.c.due_at <= now, ~is_study_running)
        .where(~sa.exists(pauses.select()))
        .order_by(queued.c.priority, queued.c.due_at, queued.c.id)
        .limit(1)
        .with_for_update(skip_locked=True)
    )
    lease = {"worker": worker, "bundle": bundle, "due_at": now + LEASE_DURATION}
    update = (
        jobs.update()
        .where(jobs.c.id == next_id.scalar_subquery())
        .values(state=JobState.RUNNING, tries=jobs.c.tries + 1, **lease)
    )
    with database.write() as connection:
        if not (job := connection.execute(update.returning(jobs)).first()):
            return None
        detail = f"Try {job.tries}, by {worker}."
        record_transition(connection, job.id, JobState.RUNNING, now, detail=detail)
        study_uid = sa.select(studies.c.uid).where(studies.c.id == job.study_id)
        return Claim(
            job_id=job.id,
            study_id=job.study_id,
            study_uid=connection.execute(study_uid).scalar_one(),
            modality=job.modality,
            attempt=job.tries,
            crashes=job.crashes,
            stalls=job.stalls,
            forced=job.forced,
            is_reanalysis=job.reanalysis,
        )


@contextmanager
def lock_claim(database: Database, claim: Claim) -> Iterator[sa.Connection]:
    """Yield a transaction with the claimed job locked, or raise LeaseLostError."""
    with database.write() as connection:
        job = lock_job(connection, claim.job_id)
        if not job or (job.state, job.tries) != (JobState.RUNNING, claim.attempt):
            raise LeaseLostError(f"job {claim.job_id}: attempt {claim.attempt} has lost its lease")
        yield connection


def renew_lease(database: Database, claim: Claim) -> bool:
    """Extend the claim's lease. Returns False if it has been lost, which is permanent."""
    update = jobs.update().where(
        jobs.c.id == claim.job_id, jobs.c.state == JobState.RUNNING, jobs.c.tries == claim.attempt
    )
    with database.write() as connection:
        due_at = database.now() + LEASE_DURATION
        return bool(connection.execute(update.values(due_at=due_at)).rowcount)


def release_job(
    database: Database, claim: Claim, *, reason: str, delay: timedelta = timedelta()
) -> None:
    """Requeue a job after `delay`, without counting a crash or a stall against it."""
    with lock_claim(database, claim) as connection:
        now = database.now()
        _requeue_job(connection, claim.job_id, now, reason, {"due_at": now + delay})


def requeue_crashed_job(database: Database, claim: Claim, *, reason: str) -> None:
    """Count a crash, and requeue the job behind those that are already due."""
    with lock_claim(database, claim) as connection:
        now = database.now()
        changes = {"due_at": now + RETRY_DELAY, "crashes": claim.crashes + 1}
        _requeue_job(connection, claim.job_id, now, reason, changes)


def recover_stalled_jobs(database: Database) -> None:
    """Count a stall for each running job whose lease has expired, and requeue it."""
    now = database.now()
    stalled = sa.select(jobs.c.id).where(jobs.c.state == JobState.RUNNING, jobs.c.due_at <= now)
    with database.read() as connection:
        job_ids = connection.scalars(stalled).all()
    for job_id in job_ids:
        with database.write() as connection:
            job = lock_job(connection, job_id)
            if job and job.state == JobState.RUNNING and job.due_at <= now:
                changes = {"due_at": now, "stalls": job.stalls + 1}
                _requeue_job(connection, job_id, now, "The worker stopped answering.", changes)


def _requeue_job(
    connection: sa.Connection,
    job_id: int,
    now: datetime,
    reason: str,
    changes: Mapping[str, object],
) -> None:
    """A study has one waiting job at most, so a successor takes this job's place."""
    job = connection.execute(sa.select(jobs).where(jobs.c.id == job_id)).one()
    if not (successor := lock_waiting_job(connection, job.study_id)):
        transition_job(connection, job_id, JobState.QUEUED, now, detail=reason, changes=changes)
        return
    inherited = {
        "may_supersede": job.may_supersede or successor.may_supersede,
        "forced": job.forced or successor.forced,
        "reanalysis": job.reanalysis or successor.reanalysis,
    }
    update_job(connection, successor.id, inherited)
    detail = f"{reason} More of the study has arrived, and job {successor.id} covers all of it."
    transition_job(connection, job_id, JobState.SKIPPED, now, detail=detail)
