import pytest

from breastcad_node.jobs import actions
from breastcad_node.jobs.actions import ActionError, list_available_actions
from breastcad_node.jobs.outbox import AttemptStatus
from breastcad_node.jobs.queue import LeaseLostError
from breastcad_node.reporting.outcome import Status
from tests.support.job_table import PACS


def test_the_available_actions_follow_the_job(table, spool):
    job_id = table.receive()

    def list_actions():
        return {action.value for action in list_available_actions(table.database, job_id)}

    assert list_actions() == {"analyse-now", "cancel", "leave-out"}
    table.enqueue_complete(0)
    claim = table.claim()
    assert list_actions() == {"cancel", "leave-out"}
    table.commit_outcome(claim)
    assert list_actions() == {"cancel", "resend", "leave-out"}
    table.deliver()
    assert list_actions() == {"resend", "reanalyze", "delete", "leave-out"}
    actions.delete_study(table.database, spool, job_id, actor="ada")
    assert list_actions() == list_available_actions(table.database, 99) == set()
    job = table.get_job(job_id)
    assert (job.patient_name, job.events[-1].detail) == (
        "",
        "The study's data was deleted, by ada.",
    )


def test_a_second_retry_starts_nothing(table, spool):
    claim = table.start_job()
    table.commit_outcome(claim, Status.FAILED)
    new_id = actions.retry_job(table.database, claim.job_id, [PACS], actor="ada")
    with pytest.raises(ActionError, match=f"job {new_id}, of the same study, has not ended"):
        actions.retry_job(table.database, claim.job_id, [PACS], actor="ada")
    with pytest.raises(ActionError, match="cannot be deleted"):
        actions.delete_study(table.database, spool, claim.job_id, actor="ada")
    assert table.claim().job_id == new_id


def test_results_that_were_refused_are_retried_without_a_second_analysis(table):
    claim = table.start_job()
    table.commit_outcome(claim)
    refused = table.deliver(AttemptStatus.UNSUPPORTED)
    assert actions.retry_job(table.database, claim.job_id, [PACS], actor="ada") == claim.job_id
    assert table.deliver() == refused
    assert table.list_states() == ["done"]


def test_a_resend_reaches_a_new_destination_and_no_other(table):
    claim = table.start_job()
    table.commit_outcome(claim)
    first = table.deliver()
    actions.resend_results(
        table.database, claim.job_id, [PACS.model_copy(update={"name": "new"})], actor="ada"
    )
    assert table.deliver() == []
    assert [d.path for d in table.deliver(destination="new")] == [d.path for d in first]
    assert table.list_states() == ["done"]
    with pytest.raises(ActionError, match="no destination asks"):
        actions.resend_results(table.database, claim.job_id, [], actor="ada")


def test_analyze_now_bypasses_the_quiet_period_and_the_queue(table):
    table.receive("earlier")
    table.enqueue_complete(0)
    actions.analyze_now(table.database, table.receive("requested", association="open"), actor="ada")
    assert table.claim().study_uid == "requested"


def test_a_cancelled_job_sends_nothing(table):
    running, delivering = table.start_job("a"), table.start_job("b")
    table.commit_outcome(delivering)
    for claim in (running, delivering):
        actions.cancel_job(table.database, claim.job_id, actor="ada")
    with pytest.raises(LeaseLostError):
        table.commit_outcome(running)
    assert table.deliver() == []
    assert table.list_states() == ["cancelled"] * 2


def test_a_paused_queue_receives_and_does_not_analyze(table):
    actions.pause_queue(table.database, actor="ada")
    actions.pause_queue(table.database, actor="ada")
    assert table.start_job() is None
    actions.resume_queue(table.database)
    assert table.claim()
