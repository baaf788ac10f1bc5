import time
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from breastcad_node.jobs import database as database_module
from breastcad_node.jobs import heartbeat, queue
from breastcad_node.jobs.clock import ClockStepDetector, correct_future_times
from breastcad_node.jobs.database import LEASE_DURATION
from breastcad_node.jobs.outbox import AttemptStatus
from breastcad_node.jobs.schema import processes
from breastcad_node.jobs.states import ProcessRole

LEASE_SECONDS = LEASE_DURATION.total_seconds()


def test_nothing_waits_for_a_clock_that_was_set_back(table):
    table.commit_outcome(table.start_job("undelivered"))
    undelivered = table.deliver(AttemptStatus.UNAVAILABLE)
    table.start_job("stalled")
    table.receive("queued")
    table.enqueue_complete(0)
    table.receive("receiving")
    table.receive("held by a dead listener", association="open")
    heartbeat.record_heartbeat(table.database, {ProcessRole.WORKER: []}, table.now)

    table.advance_clock(-3600)
    correct_future_times(table.database)
    with table.database.read() as connection:
        assert connection.scalar(sa.select(processes.c.seen_at)) == table.now
    assert table.deliver() == undelivered
    assert table.claim().study_uid == "queued"
    assert table.enqueue_complete(1) == 0
    table.advance_clock(LEASE_SECONDS)
    queue.recover_stalled_jobs(table.database)
    assert table.enqueue_complete(0) == 2
    assert table.list_states() == ["done", *["queued"] * 4]


def test_a_steady_clock_changes_no_time(table):
    table.commit_outcome(table.start_job("undelivered"))
    for _ in range(10):
        table.advance_clock(180)
        table.deliver(AttemptStatus.UNAVAILABLE)
    table.start_job("running")
    table.receive("awaiting the window")
    table.enqueue_complete(0, window="0 12 1 6 *")
    table.receive("receiving")
    before = [table.get_job(job_id) for job_id in range(1, 5)]
    correct_future_times(table.database)
    assert [table.get_job(job_id) for job_id in range(1, 5)] == before
    assert table.deliver() == []


def test_a_step_in_either_direction_is_detected_once(table):
    started_at = time.monotonic()
    table.database.now = lambda: table.now + timedelta(seconds=time.monotonic() - started_at)
    detector = ClockStepDetector(table.database)
    for seconds in (86_400, -3600):
        assert not detector.detect_step()
        table.advance_clock(seconds)
        assert detector.detect_step()


def test_on_postgres_the_local_wall_clock_is_not_used(database, database_url, monkeypatch):
    class SteppedDatetime(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) - timedelta(hours=1)

    monkeypatch.setattr(database_module, "datetime", SteppedDatetime)
    error = abs(database.now() - datetime.now(UTC))
    assert (error < timedelta(minutes=1)) == bool(database_url)
