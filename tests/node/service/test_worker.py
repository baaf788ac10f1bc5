"""Studies that harm the analysis process. A real child process runs the stub."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from breastcad_node.jobs import actions, queue
from breastcad_node.service import worker as worker_module
from tests.support import stub_analyzer
from tests.support.environment import wait_until
from tests.support.scanner import create_exam, modify_pixels

pytestmark = pytest.mark.parametrize("database_url", [None], ids=["sqlite"])


@pytest.fixture
def node(create_node):
    return create_node(inline=False)


def disable_faults(node):
    (node.spool.root / "cured").touch()


def run_one_attempt(node, behavior):
    """Return the last event of a job after its first attempt."""
    node.receive(create_exam(behavior=behavior))
    node.enqueue_complete()
    assert node.worker.run_next_job()
    return node.list_jobs()[0].events[-1].detail


def test_a_study_that_crashes_fails_alone_is_reported_once_and_can_be_resent(node):
    crashing = create_exam(behavior="crash")
    reports = node.process([*crashing, *create_exam()])
    failed, done = node.list_jobs()
    assert (failed.state, failed.tries, failed.bundle) == ("failed", 3, stub_analyzer.BUNDLE)
    assert failed.reason.startswith("The analysis was killed")
    assert done.state == "done"
    assert sorted(report.ContentLabel for report in reports) == ["ANALYSIS", "FAILURE"]

    assert node.process(crashing) == []
    assert node.list_states()[-1] == "failed"

    disable_faults(node)
    assert [report.ContentLabel for report in node.process(crashing)] == ["ANALYSIS"]


def test_an_error_message_reaches_neither_the_table_nor_the_log(node, capfd):
    assert run_one_attempt(node, "raise").endswith("unexpected error (ValueError).")
    log = capfd.readouterr().err
    assert "_inject_fault" in log
    assert "SIMULATED" not in log


def test_an_analysis_that_hangs_times_out(create_node):
    node = create_node(inline=False, analysis={"time_limit_seconds": 0.2})
    node.process(create_exam(behavior="hang"))
    [job] = node.list_jobs()
    assert job.state == "failed"
    assert "within 0.2 seconds, on the last of 3" in job.reason


def test_an_analysis_past_the_memory_limit_is_killed(create_node):
    node = create_node(inline=False, analysis={"memory_limit_gb": 0.25})
    assert "more than 0.25 GB of memory" in run_one_attempt(node, "allocate")


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_an_image_that_arrives_during_the_analysis_gives_one_result(create_node, is_cancelled):
    node, images = create_node(), create_exam(behavior="wait")
    node.receive(images[:3])
    with ThreadPoolExecutor() as executor:
        running = executor.submit(node.run_jobs)
        wait_until(lambda: list(node.spool.root.glob("waiting-*")))
        node.receive(images[3:])
        if is_cancelled:
            actions.cancel_job(node.database, node.list_jobs()[1].id, actor="tester")
        disable_faults(node)
    running.result()
    [report] = node.deliver() + node.process([])
    assert len(report.ImageComments.split()) == (3 if is_cancelled else 4)
    assert node.list_states() == (["done", "cancelled"] if is_cancelled else ["skipped", "done"])


def test_a_retry_analyzes_a_study_that_was_given_up(node):
    node.process(create_exam(behavior="raise"))
    disable_faults(node)
    actions.retry_job(node.database, node.list_jobs()[0].id, [], actor="tester")
    node.process([])
    assert node.list_states() == ["failed", "done"]


def test_a_deleted_study_is_analyzed_when_it_is_resent(create_node):
    node, images = create_node(), create_exam()
    [first] = node.process(images)
    actions.delete_study(node.database, node.spool, node.list_jobs()[0].id, actor="tester")
    assert list(node.spool.root.rglob("*.dcm")) == []
    [second] = node.process(images)
    assert (second.SeriesDescription, second.DerivationDescription) == ("v2", first.SOPInstanceUID)


def test_a_full_disk_does_not_count_as_a_crash(node):
    assert "No space left" in run_one_attempt(node, "disk full")
    assert node.list_states() == ["queued"]
    assert queue.claim_job(node.database, worker="w", bundle="b") is None
    node.advance_clock(60)
    assert queue.claim_job(node.database, worker="w", bundle="b").crashes == 0


def test_a_study_that_keeps_killing_the_node_is_given_up(create_node):
    node = create_node()
    node.receive(create_exam())
    node.enqueue_complete()
    for _ in range(queue.MAX_STALLS):
        queue.claim_job(node.database, worker="w", bundle="b")
        node.restart()
    node.run_jobs()
    [job] = node.list_jobs()
    assert job.state == "failed"
    assert job.reason.startswith("The node stopped 10 times")


def test_a_study_that_is_altered_forever_stops_being_reported(create_node, monkeypatch):
    monkeypatch.setattr(worker_module, "MAX_REPORTS", 2)
    node, [image] = create_node(), create_exam(["LCC"])
    report_counts = [len(node.process([image := modify_pixels(image)])) for _ in range(3)]
    assert report_counts == [1, 1, 0]
    assert "has had 2 reports" in node.list_jobs()[-1].reason
