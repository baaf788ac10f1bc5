from breastcad_node.jobs import actions, outbox
from breastcad_node.jobs.database import LEASE_DURATION
from breastcad_node.jobs.outbox import (
    MAX_REFUSALS,
    AttemptResult,
    AttemptStatus,
    compute_retry_delay,
)
from breastcad_node.reporting.outcome import Status
from tests.support.job_table import PACS


def test_retries_start_at_a_second_and_back_off_to_minutes():
    delays = [compute_retry_delay(tries).total_seconds() for tries in (1, 2, 3, 8, 9, 100_000)]
    assert delays == [1, 2, 4, 128, 180, 180]


def test_a_destination_that_is_down_is_never_given_up(table):
    claim = table.start_job()
    table.commit_outcome(claim)
    first = table.deliver(AttemptStatus.UNAVAILABLE)
    for tries in range(1, 2 * MAX_REFUSALS):
        table.advance_clock(compute_retry_delay(tries).total_seconds() - 0.5)
        assert outbox.claim_deliveries(table.database, "pacs") == []
        table.advance_clock(0.5)
        assert table.deliver(AttemptStatus.UNAVAILABLE) == first
    table.advance_clock(180)
    table.deliver(AttemptStatus.STORED)
    job = table.get_job(claim.job_id)
    assert (job.state, job.tries) == ("done", 1)
    assert len(job.events) < 15


def test_a_job_fails_when_a_destination_keeps_refusing_everything(table):
    claim = table.start_job()
    table.commit_outcome(claim)
    for _ in range(MAX_REFUSALS):
        assert table.list_states() == ["delivering"]
        table.deliver(AttemptStatus.REFUSED)
        table.advance_clock(180)
    job = table.get_job(claim.job_id)
    assert (job.state, job.reason) == ("failed", "Analysed, but every result was refused by pacs.")


def test_a_dead_senders_deliveries_are_claimed_again(table):
    table.commit_outcome(table.start_job())
    first = outbox.claim_deliveries(table.database, "pacs")
    assert outbox.claim_deliveries(table.database, "pacs") == []
    table.advance_clock(LEASE_DURATION.total_seconds())
    assert table.deliver(AttemptStatus.STORED) == first
    outbox.record_attempt(table.database, first[0], AttemptResult(AttemptStatus.UNAVAILABLE))
    assert table.list_states() == ["done"]


def test_a_job_is_done_only_once_every_destination_has_answered(table):
    viewer = PACS.model_copy(update={"name": "viewer", "formats": frozenset({"seg"})})
    table.commit_outcome(table.start_job(), destinations=(PACS, viewer))
    assert len(table.deliver(AttemptStatus.STORED)) == 3
    assert table.list_states() == ["delivering"]
    assert [d.sop_class_uid for d in table.deliver(AttemptStatus.STORED, "viewer")] == ["seg"]
    assert table.list_states() == ["done"]


def test_a_failure_report_is_delivered_and_the_job_stays_failed(table):
    claim = table.start_job()
    table.commit_outcome(claim, Status.FAILED)
    assert len(table.deliver(AttemptStatus.STORED)) == 3
    job = table.get_job(claim.job_id)
    assert (job.state, job.cued) == ("failed", None)


def test_without_a_destination_the_job_says_so(table):
    claim = table.start_job()
    table.commit_outcome(claim, destinations=())
    assert table.get_job(claim.job_id).reason == "No destination asks for these results."


def test_expediting_skips_the_retry_delay(table):
    table.commit_outcome(table.start_job())
    first = table.deliver(AttemptStatus.UNAVAILABLE)
    assert outbox.expedite_deliveries(table.database, "other") == 0
    assert table.deliver() == []
    assert outbox.expedite_deliveries(table.database, "pacs") == len(first)
    assert table.deliver() == first


def test_a_peer_comment_is_shown_but_never_logged_or_kept(table, spool, caplog):
    claim = table.start_job()
    table.commit_outcome(claim)
    attempt = AttemptResult(AttemptStatus.UNSUPPORTED, "refused", "SIM-1 is locked")
    for delivery in outbox.claim_deliveries(table.database, "pacs"):
        outbox.record_attempt(table.database, delivery, attempt)
    assert table.get_job(claim.job_id).deliveries[0].detail == "refused: SIM-1 is locked"
    actions.delete_study(table.database, spool, claim.job_id, actor="ada")
    assert "pacs: refused" in caplog.text
    assert "SIM-1" not in caplog.text + str(table.get_job(claim.job_id))
