from breastcad_node.admin import destination_status
from breastcad_node.admin.destination_status import DestinationMonitor
from breastcad_node.admin.health import Health
from breastcad_node.admin.loaded_settings import record_loaded_settings
from breastcad_node.admin.status import read_status
from breastcad_node.jobs import actions, heartbeat
from breastcad_node.jobs.outbox import AttemptStatus
from breastcad_node.jobs.states import JobState, ProcessRole
from breastcad_node.reporting.outcome import Status
from breastcad_node.settings import AnalysisSettings, StorageSettings
from tests.support.admin_table import SQLITE_ONLY
from tests.support.job_table import PACS


def get_status(job_table, **changes):
    return read_status(job_table.settings.model_copy(update=changes), job_table.database)


def test_the_queue_and_the_time_to_report(job_table):
    for seconds in (2, 4, 60):
        job_id = job_table.finish_analysis(Status.ANALYZED)
        job_table.advance_clock(seconds)
        job_table.deliver()
    job_table.advance_clock(1000)
    actions.resend_results(job_table.database, job_id, [PACS], actor="tester")
    job_table.deliver()
    job_table.add_study()
    job_table.enqueue_complete(0)
    job_table.advance_clock(30)
    job_table.add_study()
    status = get_status(job_table)
    assert (status.median_report_seconds, status.p95_report_seconds) == (4, 60)
    assert (status.jobs[JobState.QUEUED], status.jobs[JobState.RECEIVING], status.held) == (1, 1, 0)
    assert status.oldest_queued_seconds == 30


def test_a_failure_is_open_until_it_is_retried_or_deleted(job_table, spool):
    first, second, _ = (job_table.finish_analysis() for _ in range(3))
    assert get_status(job_table).open_failures == 3
    actions.delete_study(job_table.database, spool, first, actor="tester")
    retry = actions.retry_job(job_table.database, second, [PACS], actor="tester")
    assert (get_status(job_table).open_failures, job_table.get_job(second).later_job) == (1, retry)
    actions.cancel_job(job_table.database, retry, actor="tester")
    assert get_status(job_table).open_failures == 2


def test_a_destination_is_judged_by_its_last_answer(job_table):
    def list_health(**changes):
        return [(d.health, d.pending) for d in get_status(job_table, **changes).destinations]

    assert list_health() == [(Health.IDLE, 0)]
    job_table.finish_analysis(Status.ANALYZED)
    assert list_health(destinations=()) == [(Health.BAD, 3)]
    job_table.deliver(AttemptStatus.UNAVAILABLE)
    assert list_health() == [(Health.BAD, 3)]
    job_table.advance_clock(5)
    job_table.deliver()
    assert list_health() == [(Health.GOOD, 0)]
    job_table.advance_clock(5)
    job_table.finish_analysis(Status.ANALYZED)
    job_table.deliver(AttemptStatus.UNSUPPORTED)
    assert list_health() == [(Health.WARN, 0)]


@SQLITE_ONLY
def test_what_stops_the_node_is_a_problem(job_table):
    heartbeat.record_heartbeat(
        job_table.database, {role: [] for role in ProcessRole}, job_table.now
    )
    assert get_status(job_table).problems == []
    [full] = get_status(job_table, storage=StorageSettings(reserve_gb=1_000_000)).problems
    assert "images are refused" in full
    heartbeat.record_heartbeat(
        job_table.database,
        {ProcessRole.LISTENER: ["completion"], ProcessRole.SENDER: []},
        job_table.now,
    )
    status = get_status(job_table)
    assert status.problems == ["No worker is running, so no study is analysed."]
    assert [process.health for process in status.processes] == [Health.BAD]
    job_table.advance_clock(60)
    assert len(get_status(job_table).problems) == 3
    assert get_status(job_table).processes[0].summary == "Silent for 60 s"


def test_an_outage_shows_with_nothing_pending_and_recovery_ends_the_backoff(job_table, monkeypatch):
    monkeypatch.setattr(destination_status, "CHECK_INTERVAL_SECONDS", 0)
    errors = iter([None, "no answer", None])
    monitor = DestinationMonitor(job_table.database, "pacs", lambda: next(errors))
    for expected in (Health.GOOD, Health.BAD):
        monitor.check_if_due()
        assert get_status(job_table).destinations[0].health is expected
    job_table.finish_analysis(Status.ANALYZED)
    job_table.deliver(AttemptStatus.UNAVAILABLE)
    [destination] = get_status(job_table).destinations
    assert destination.next_attempt_at > job_table.now
    assert "Next try at" in destination.summary
    assert job_table.deliver() == []
    monitor.check_if_due()
    assert len(job_table.deliver()) == 3
    assert get_status(job_table).destinations[0].health is Health.GOOD
    job_table.advance_clock(3600)
    assert get_status(job_table).destinations[0].health is Health.IDLE


@SQLITE_ONLY
def test_a_study_that_keeps_receiving_is_reported_as_overdue(job_table):
    for _ in range(4):
        assert get_status(job_table).warnings == []
        job_id = job_table.receive("1.2.1", "same instance")
        job_table.advance_clock(500)
    status = get_status(job_table)
    assert status.overdue_jobs == [job_id]
    assert "1 job still receiving after 30 minutes (1)" in status.warnings[0]
    assert "No destination" in get_status(job_table, destinations=()).warnings[-1]


def test_settings_that_the_running_node_has_not_loaded_are_named(job_table):
    record_loaded_settings(job_table.database, job_table.settings, "default 0123")
    job_table.record_heartbeat()
    status = get_status(job_table)
    assert (status.warnings, status.unloaded_settings) == ([], [])
    assert [vars(model) for model in status.models] == [
        {"bundle": "default 0123", "operating_point": "balanced"}
    ]
    changes = {
        "analysis": AnalysisSettings(operating_point="specific"),
        "destinations": (PACS, PACS.model_copy(update={"name": "viewer"})),
    }
    status = get_status(job_table, **changes)
    assert status.unloaded_settings == ["analysis.operating_point", "destinations.viewer"]
    assert [each.health for each in status.destinations] == [Health.IDLE, Health.BAD]
    assert status.models[0].operating_point == "balanced"
    job_table.advance_clock(60)
    status = get_status(job_table, **changes)
    assert (status.models, status.unloaded_settings) == ([], [])
