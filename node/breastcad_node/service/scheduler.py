"""Periodic tasks, each with its own thread, and the record of which ones are failing."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger

from breastcad.core.errors import BreastcadError
from breastcad_node.jobs.states import ProcessRole
from breastcad_node.logs import describe_error

log = logging.getLogger(__name__)


@dataclass
class PeriodicTask:
    """A task's function and run state. `error` describes the last run, if that failed."""

    role: ProcessRole | None
    function: Callable[[], object]
    error: str | None = None
    run_requested: bool = False
    run_lock: threading.Lock = field(default_factory=threading.Lock)


class _FixedDelayTrigger(IntervalTrigger):
    """Counts each interval from the current time.

    `IntervalTrigger` counts from the previous run, so after a forward clock step APScheduler
    enumerates every interval that was skipped.
    """

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return now + self.interval


class Scheduler:
    """Runs periodic tasks.

    A task never overlaps itself: one that is triggered while it runs is run once more afterwards.
    A task that raises is logged once for each distinct error, and retried at its next interval.
    """

    def __init__(self) -> None:
        self._tasks: dict[str, PeriodicTask] = {}
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            job_defaults={"coalesce": True, "misfire_grace_time": None, "max_instances": 100},
        )

    def add_task(
        self,
        name: str,
        function: Callable[[], object],
        *,
        role: ProcessRole | None,
        interval_seconds: float,
    ) -> None:
        """Run `function` at the start and then every `interval_seconds`.

        Its failures are reported under `role`, or under every role if that is None.
        """
        self._tasks[name] = PeriodicTask(role, function)
        trigger = _FixedDelayTrigger(seconds=interval_seconds, timezone=UTC)
        self._scheduler.add_job(self._run_task, trigger, (name,), next_run_time=datetime.now(UTC))

    def trigger_task(self, name: str, *, delay: timedelta = timedelta()) -> None:
        """Schedule one extra run after `delay`, replacing any extra run that is still pending.

        A `name` that this process does not run is ignored.
        """
        if name in self._tasks:
            run_at = datetime.now(UTC) + delay
            self._scheduler.add_job(
                self._run_task, "date", (name,), id=name, run_date=run_at, replace_existing=True
            )

    def list_failing_tasks(self, role: ProcessRole | None = None) -> list[str]:
        """Return the sorted names of the tasks whose last run raised, for `role` or for all."""
        return sorted(
            name
            for name, task in self._tasks.items()
            if task.error and (role is None or task.role in (role, None))
        )

    def correct_run_times(self) -> None:
        """Run each task now whose next run is over one interval away, as after a clock step back.

        APScheduler follows the wall clock, so call this from a loop timed by a monotonic one.
        """
        for job in self._scheduler.get_jobs():
            is_periodic, now = isinstance(job.trigger, _FixedDelayTrigger), datetime.now(UTC)
            if is_periodic and job.next_run_time > now + job.trigger.interval:
                job.modify(next_run_time=now)

    def start(self) -> None:
        """Start running the tasks that have been added."""
        self._executor = ThreadPoolExecutor(len(self._tasks) + 1)
        self._scheduler.add_executor(self._executor)
        self._scheduler.start()

    def stop(self) -> None:
        """Stop scheduling, and wait for the tasks that are running."""
        # `shutdown(wait=True)` holds the lock that `trigger_task` needs, and would deadlock.
        self._scheduler.shutdown(wait=False)
        self._executor.shutdown(wait=True)

    def _run_task(self, name: str) -> None:
        task = self._tasks[name]
        task.run_requested = True
        while task.run_requested and task.run_lock.acquire(blocking=False):
            task.run_requested = False
            try:
                task.function()
            except Exception as error:
                is_expected = isinstance(error, BreastcadError)
                description = str(error) if is_expected else describe_error(error)
                if task.error != description:
                    log.error("%s: %s", name, description, exc_info=not is_expected)
                task.error = description
            else:
                if task.error:
                    log.info("%s: working again", name)
                task.error = None
            finally:
                task.run_lock.release()
