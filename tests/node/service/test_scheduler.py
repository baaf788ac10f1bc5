import queue
import threading
from datetime import datetime, timedelta

import pytest
from apscheduler.schedulers import base as apscheduler_base

from breastcad.core.errors import BreastcadError
from breastcad_node.jobs.states import ProcessRole
from breastcad_node.service import scheduler as scheduler_module
from breastcad_node.service.scheduler import Scheduler
from tests.support.environment import wait_until


@pytest.fixture
def scheduler():
    scheduler = Scheduler()
    yield scheduler
    scheduler.stop()


def test_a_task_that_is_triggered_while_it_runs_runs_again(scheduler):
    runs, proceed = queue.Queue(), threading.Event()

    def run_task():
        runs.put(proceed.is_set())
        proceed.wait(60)

    scheduler.add_task("task", run_task, role=None, interval_seconds=3600)
    scheduler.start()
    assert runs.get(timeout=60) is False
    scheduler.trigger_task("task")
    wait_until(lambda: scheduler._tasks["task"].run_requested)
    proceed.set()
    assert runs.get(timeout=60) is True


def test_a_failure_is_reported_under_its_role_until_the_task_succeeds(scheduler):
    errors = [BreastcadError("down")]

    def run_task():
        if errors:
            raise errors.pop()

    scheduler.add_task("task", run_task, role=ProcessRole.SENDER, interval_seconds=3600)
    scheduler.start()
    assert wait_until(scheduler.list_failing_tasks) == ["task"]
    assert scheduler.list_failing_tasks(ProcessRole.SENDER) == ["task"]
    assert scheduler.list_failing_tasks(ProcessRole.WORKER) == []
    scheduler.trigger_task("task")
    wait_until(lambda: not scheduler.list_failing_tasks())


@pytest.mark.parametrize("step", [timedelta(hours=-1), timedelta(days=3650)], ids=str)
def test_tasks_keep_running_after_a_clock_step(scheduler, monkeypatch, step):
    """Enumerating the runs that ten years skip would not end within the timeout."""

    class SteppedDatetime(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + step

    runs = []
    scheduler.add_task("task", lambda: runs.append(None), role=None, interval_seconds=0.05)
    scheduler.start()
    wait_until(lambda: runs)
    for module in (apscheduler_base, scheduler_module):
        monkeypatch.setattr(module, "datetime", SteppedDatetime)
    expected_count = len(runs) + 5
    wait_until(lambda: scheduler.correct_run_times() or len(runs) >= expected_count)
