import pytest

from breastcad_node.jobs import actions, outbox
from breastcad_node.jobs.outbox import MAX_REFUSALS, AttemptResult, AttemptStatus
from breastcad_node.jobs.retention import remove_expired_studies
from breastcad_node.reporting.outcome import Status

DAY_SECONDS = 86_400


def add_delivered_job(table, study):
    table.commit_outcome(table.start_job(study))
    table.deliver()


def add_skipped_job(table, study):
    table.commit_outcome(table.start_job(study), Status.SKIPPED)


def add_failed_job(table, study):
    table.commit_outcome(table.start_job(study), Status.FAILED)
    table.deliver()


def deliver_partly(table, study, status):
    table.commit_outcome(table.start_job(study))
    first, *others = outbox.claim_deliveries(table.database, "pacs")
    for delivery in others:
        outbox.record_attempt(table.database, delivery, AttemptResult(AttemptStatus.STORED))
    for _ in range(MAX_REFUSALS):
        outbox.record_attempt(table.database, first, AttemptResult(status))


REMOVED = {
    "no destination": [
        lambda table, study: table.commit_outcome(table.start_job(study), destinations=())
    ],
    "delivered": [add_delivered_job],
    "skipped": [add_skipped_job],
    "recovered": [add_failed_job, add_delivered_job, add_skipped_job],
    "one class unsupported": [
        lambda table, study: deliver_partly(table, study, AttemptStatus.UNSUPPORTED)
    ],
}
KEPT = {
    "failed": [add_failed_job],
    "failed later": [add_delivered_job, add_failed_job, add_skipped_job],
    "one object refused": [
        lambda table, study: deliver_partly(table, study, AttemptStatus.REFUSED)
    ],
    "undelivered": [
        lambda table, study: deliver_partly(table, study, AttemptStatus.UNAVAILABLE),
        add_skipped_job,
    ],
    "cancelled": [
        lambda table, study: actions.cancel_job(table.database, table.receive(study), actor="x")
    ],
    "receiving again": [add_delivered_job, lambda table, study: table.receive(study)],
}


def store_file(spool, study):
    (file := spool.root / "incoming" / "object").write_text(study)
    spool.commit_file(file, study)


def list_stored_studies(spool):
    return {file.read_text() for file in spool.root.rglob("object")}


def test_only_done_and_skipped_studies_are_ever_removed(table, spool):
    for study, steps in (REMOVED | KEPT).items():
        store_file(spool, study)
        for step in steps:
            step(table, study)
    for wait_days, expected in [(29.9, REMOVED | KEPT), (0.2, KEPT), (3650, KEPT)]:
        table.advance_clock(wait_days * DAY_SECONDS)
        list(remove_expired_studies(table.database, spool, days=30))
        assert list_stored_studies(spool) == expected.keys()
    job = table.get_job(1)
    assert (job.state, job.patient_name, job.patient_id) == ("done", "", "")
    assert [event.detail for event in job.events].count(
        "The study's files were removed after 30 days."
    ) == 1


@pytest.mark.parametrize("days_later", [0, 20])
def test_an_object_that_arrives_during_retention_keeps_its_study(table, spool, days_later):
    for study in "ab":
        store_file(spool, study)
        add_delivered_job(table, study)
    table.advance_clock(31 * DAY_SECONDS)
    removals = remove_expired_studies(table.database, spool, days=30)
    next(removals)
    [other] = list_stored_studies(spool)
    add_skipped_job(table, other) if days_later else table.receive(other)
    table.advance_clock(days_later * DAY_SECONDS)
    assert list(removals) == []
    assert list_stored_studies(spool) == {other}
