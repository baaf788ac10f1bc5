"""A complete study's priority in the queue, and the batch window."""

from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from cronsim import CronSim

from breastcad_node.jobs.database import Database
from breastcad_node.jobs.schema import jobs
from breastcad_node.jobs.states import JobState, Priority
from breastcad_node.settings import ScheduleSettings


def compute_age_days(study_date: str, now: datetime) -> int:
    """Return the local days from the DICOM `study_date` to `now`, or 0 if it is not a date."""
    with suppress(ValueError):
        return (now.astimezone().date() - date.fromisoformat(study_date.replace(".", ""))).days
    return 0


def compute_priority(schedule: ScheduleSettings, *, age_days: int, urgent: bool) -> Priority:
    """Return a study's priority. Age overrides `urgent`, which a prior's header still states."""
    if age_days > schedule.old_after_days:
        return Priority.OLD
    return Priority.URGENT if urgent else Priority.CURRENT


def find_window_start(window: str | None, now: datetime) -> datetime:
    """Return the first time from `now` on whose local minute matches the cron `window`."""
    if window is None:
        return now
    minute = now.replace(second=0, microsecond=0)
    local_minute = minute.astimezone().replace(tzinfo=None)
    match = next(CronSim(window, local_minute - timedelta(seconds=1)))
    # When daylight saving time ends, a local minute occurs twice, and the first may be over.
    first, second = (match.replace(fold=fold).astimezone(UTC) for fold in (0, 1))
    return max(now, first if first >= minute else second)


def reschedule_for_window(database: Database, window: str | None) -> None:
    """Bring forward the queued jobs that are due after the next start of `window`."""
    starts_at = find_window_start(window, database.now())
    update = jobs.update().where(jobs.c.state == JobState.QUEUED, jobs.c.due_at > starts_at)
    with database.write() as connection:
        connection.execute(update.values(due_at=starts_at))
