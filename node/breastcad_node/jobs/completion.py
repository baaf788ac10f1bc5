"""When a study is complete. DICOM never says, so a job waits for a quiet period.

A report cannot be withdrawn from a PACS, and modalities send views minutes apart, so the period
depends on how complete the study looks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from breastcad_node.dicom.arrival import Arrival, Readiness, assess_readiness
from breastcad_node.jobs import triage
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.intake import expire_transfers
from breastcad_node.jobs.pulls import is_pull_complete
from breastcad_node.jobs.schema import jobs, results, transfers
from breastcad_node.jobs.states import JobState, Priority
from breastcad_node.jobs.transitions import lock_job, transition_job, update_job
from breastcad_node.jobs.versions import (
    InstanceVersion,
    has_patient_conflict,
    read_versions,
    resolve_versions,
)
from breastcad_node.settings import Origin, ScheduleSettings

QUIET_SECONDS = {
    Readiness.FULL_EXAM: 0.1,  # enough for a sender that opens an association for each image
    Readiness.GAPLESS_CT: 30.0,
    Readiness.INCOMPLETE: 300.0,
}
# A viewer may save one reading as several objects.
MARK_QUIET_SECONDS = 2.0
# Time for the rest of a correction to arrive, while a wrong report may be at the PACS.
CORRECTION_QUIET_SECONDS = 30.0

_IS_RELEASED = (jobs.c.state == JobState.RECEIVING) & ~sa.exists().where(
    transfers.c.job_id == jobs.c.id
)


@dataclass(frozen=True)
class _WaitingStudy:
    """A receiving job's inputs: those from `earlier` jobs, and its own `new` ones."""

    job: sa.Row
    earlier: Sequence[InstanceVersion]
    new: Sequence[InstanceVersion]
    has_results: bool

    @property
    def arrivals(self) -> list[Arrival]:
        return [version.arrival for version in (*self.earlier, *self.new) if version.arrival]

    @property
    def is_second_look(self) -> bool:
        """Whether a radiologist has marked a study that an earlier job had."""
        return bool(self.earlier) and any(v.arrival and v.arrival.mark for v in self.new)


def enqueue_complete_studies(
    database: Database, schedule: ScheduleSettings, *, quiet_seconds: float | None = None
) -> int:
    """Advance each job whose quiet period is over, and return their count.

    `quiet_seconds` replaces the period that a study's contents would give.
    """
    expire_transfers(database)
    now = database.now()
    earliest_end = now - _get_min_quiet_period(quiet_seconds)
    is_unassessed = jobs.c.due_at.is_(None) & (jobs.c.quiet_since <= earliest_end)
    candidates = sa.select(jobs.c.id).where(_IS_RELEASED, is_unassessed | (jobs.c.due_at <= now))
    with database.read() as connection:
        job_ids = connection.scalars(candidates.order_by(jobs.c.id)).all()
    advanced_count = 0
    for job_id in job_ids:
        with database.write() as connection:
            job = lock_job(connection, job_id)
            if not job or not connection.scalar(candidates.where(jobs.c.id == job_id)):
                continue
            study = _read_waiting_study(connection, job)
            seconds = _compute_quiet_seconds(study) if quiet_seconds is None else quiet_seconds
            if is_pull_complete(connection, job):
                seconds = 0
            due_at, now = job.quiet_since + timedelta(seconds=seconds), database.now()
            if due_at <= now:
                _enqueue_job(connection, study, schedule, due_at=due_at, now=now)
                advanced_count += 1
            else:
                update_job(connection, job_id, {"due_at": due_at})
    return advanced_count


def find_next_completion(database: Database, *, quiet_seconds: float | None) -> datetime | None:
    """Return the earliest time at which a quiet period may end, or None if no job is in one."""
    query = sa.select(
        sa.func.min(jobs.c.due_at), sa.func.min(jobs.c.quiet_since).filter(jobs.c.due_at.is_(None))
    )
    with database.read() as connection:
        due_at, unassessed_since = connection.execute(query.where(_IS_RELEASED)).one()
    assess_at = unassessed_since and unassessed_since + _get_min_quiet_period(quiet_seconds)
    return min(filter(None, (due_at, assess_at)), default=None)


def _get_min_quiet_period(quiet_seconds: float | None) -> timedelta:
    seconds = min(QUIET_SECONDS.values()) if quiet_seconds is None else quiet_seconds
    return timedelta(seconds=seconds)


def _read_waiting_study(connection: sa.Connection, job: sa.Row) -> _WaitingStudy:
    included = resolve_versions(read_versions(connection, job.study_id), job.id).included
    result_ids = sa.select(results.c.id).join(jobs).where(jobs.c.study_id == job.study_id)
    return _WaitingStudy(
        job,
        earlier=[version for version in included if version.job_id != job.id],
        new=[version for version in included if version.job_id == job.id],
        has_results=connection.scalar(result_ids.limit(1)) is not None,
    )


def _compute_quiet_seconds(study: _WaitingStudy) -> float:
    new_images = [version for version in study.new if version.is_image]
    earlier_images = [version for version in study.earlier if version.is_image]
    if study.is_second_look and not new_images:
        return MARK_QUIET_SECONDS
    readiness = assess_readiness(study.arrivals)
    # Half a series has no gaps either, and a sender that was cut off will send the rest.
    if study.job.cut_short and readiness is Readiness.GAPLESS_CT:
        readiness = Readiness.INCOMPLETE
    seconds = QUIET_SECONDS[readiness]
    if study.has_results and not new_images and any(v.is_rejection_note for v in study.new):
        return min(seconds, CORRECTION_QUIET_SECONDS)
    # A corrected patient looks like two patients until each image has been sent again.
    is_partly_corrected = any(v.resent_job_id for v in new_images) and has_patient_conflict(
        [*earlier_images, *new_images]
    )
    return max(seconds, CORRECTION_QUIET_SECONDS) if is_partly_corrected else seconds


def _enqueue_job(
    connection: sa.Connection,
    study: _WaitingStudy,
    schedule: ScheduleSettings,
    *,
    due_at: datetime,
    now: datetime,
) -> None:
    job, max_age_days = study.job, schedule.skip_after_days
    is_pulled = job.origin == Origin.PULL
    is_requested = job.forced or is_pulled or study.is_second_look
    age_days = 0 if is_requested else triage.compute_age_days(job.study_date, now)
    # A study that has been reported may be correcting its report, so no age limit applies.
    if max_age_days is not None and age_days > max_age_days and not study.has_results:
        reason = (
            f"The study is more than {max_age_days} days old. Retry the job to analyse it anyway."
        )
        transition_job(connection, job.id, JobState.SKIPPED, now, detail=reason)
        return
    urgent = job.forced or any(arrival.urgent for arrival in study.arrivals)
    priority = triage.compute_priority(schedule, age_days=age_days, urgent=urgent)
    bypasses_window = priority == Priority.URGENT or job.sender in schedule.bypass_senders
    if is_pulled and not job.forced:
        priority, bypasses_window = Priority.BATCH, False
    window_start = now if bypasses_window else triage.find_window_start(schedule.window, now)
    awaits_window = window_start > now
    changes = {
        "due_at": window_start if awaits_window else due_at,
        "priority": priority,
        "awaits_window": awaits_window,
    }
    detail = "Waiting for the batch window." if awaits_window else None
    transition_job(connection, job.id, JobState.QUEUED, now, detail=detail, changes=changes)
