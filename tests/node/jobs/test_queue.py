from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby, pairwise

import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from breastcad_node.jobs import outbox, queries, queue
from breastcad_node.jobs.database import LEASE_DURATION, Database
from breastcad_node.jobs.inputs import read_inputs
from breastcad_node.jobs.outbox import AttemptResult, AttemptStatus
from breastcad_node.jobs.queue import LeaseLostError
from breastcad_node.jobs.schema import deliveries, studies
from breastcad_node.reporting.outcome import Status
from tests.support.job_table import JobTable

LEASE_SECONDS = LEASE_DURATION.total_seconds()


def test_jobs_are_claimed_in_order_and_once(table):
    for study in "abc":
        table.receive(study)
        table.advance_clock(1)
    table.enqueue_complete(0)
    assert [table.claim().study_uid for _ in "abc"] == ["a", "b", "c"]
    assert table.claim() is None


def test_listeners_and_workers_racing_on_their_own_connections(table):
    peers = [JobTable(Database(table.database.engine.url)) for _ in range(4)]

    def receive_studies(peer):
        return [peer.receive(str(study)) for study in range(15)]

    def claim_all(peer):
        return [claim.job_id for claim in iter(peer.claim, None)]

    with ThreadPoolExecutor(len(peers)) as executor:
        job_ids = list(executor.map(receive_studies, peers))
        assert sum(executor.map(lambda peer: peer.enqueue_complete(0), peers)) == 15
        claimed = [job_id for share in executor.map(claim_all, peers) for job_id in share]
    for peer in peers:
        peer.database.close()
    assert job_ids == [job_ids[0]] * len(peers)
    assert sorted(claimed) == sorted(job_ids[0])


def test_a_renewed_lease_holds(table):
    claim = table.start_job()
    for _ in range(3):
        table.advance_clock(LEASE_SECONDS - 1)
        queue.recover_stalled_jobs(table.database)
        queue.renew_lease(table.database, claim)
    assert table.list_states() == ["running"]


def test_a_stalled_job_returns_and_its_first_worker_cannot_commit(table):
    first = table.start_job()
    table.advance_clock(LEASE_SECONDS)
    queue.recover_stalled_jobs(table.database)
    queue.renew_lease(table.database, first)
    second = table.claim()
    assert (second.job_id, second.stalls) == (first.job_id, 1)
    with pytest.raises(LeaseLostError):
        table.commit_outcome(first)
    assert table.get_job(first.job_id).deliveries == []
    table.commit_outcome(second)
    assert table.list_states() == ["delivering"]


def test_a_late_image_waits_for_the_running_job_and_then_covers_its_inputs(table):
    first = table.start_job()
    assert table.start_job() is None
    assert len(read_inputs(table.database, first).available) == 1
    objects = table.commit_outcome(first)
    inputs = read_inputs(table.database, table.claim())
    assert (len(inputs.available), inputs.next_version) == (2, 1)
    assert [job.objects for job in inputs.current_jobs] == [objects]


def test_a_requeued_job_is_covered_by_its_successor(table):
    first = table.start_job()
    successor = table.receive()
    queue.requeue_crashed_job(table.database, first, reason="It crashed.")
    assert f"job {successor} covers" in table.get_job(first.job_id).reason
    table.enqueue_complete(0)
    assert len(read_inputs(table.database, table.claim()).available) == 2


def test_a_crashed_job_goes_behind_the_others(table):
    crashed = table.start_job("a")
    queue.requeue_crashed_job(table.database, crashed, reason="It crashed.")
    table.receive("b")
    table.advance_clock(5)
    table.enqueue_complete(0)
    assert [(c.study_uid, c.crashes) for c in iter(table.claim, None)] == [("b", 0), ("a", 1)]


NEXT_STATES = {
    "receiving": {"queued"},
    "queued": {"receiving", "running"},
    "running": {"queued", "delivering", "skipped", "failed"},
    "delivering": {"done", "failed", "skipped"},
}
STEPS = st.lists(
    st.tuples(
        st.sampled_from(["arrive", "arrive", "claim", "claim", "finish", "crash", "stall", "send"]),
        st.integers(0, 5),
    ),
    min_size=15,
    max_size=40,
)


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(steps=STEPS)
def test_in_any_order_of_events_nothing_is_lost_or_duplicated(table, steps):
    database = table.database
    with database.write() as connection:
        connection.execute(studies.delete())
    sent, analyzed, claims, commits, stored = {}, {}, [], Counter(), Counter()

    def finish_job(claim, status):
        inputs = read_inputs(database, claim).available
        table.commit_outcome(claim, status)
        analyzed[claim.study_uid] = {version.sop_instance_uid for version in inputs}
        commits[claim.job_id] += 1

    def send_deliveries(status):
        for delivery in outbox.claim_deliveries(database, "pacs"):
            outbox.record_attempt(database, delivery, AttemptResult(status))
            stored[delivery.id] += status == AttemptStatus.STORED

    for index, (step, choice) in enumerate(steps):
        table.advance_clock(1)
        # Claims are never forgotten, so workers that lost theirs keep trying to use them.
        claim = claims[-1 - choice % 2 % len(claims)] if claims else None
        with suppress(LeaseLostError):
            if step == "arrive":
                table.receive(str(choice % 2), str(index))
                sent.setdefault(str(choice % 2), set()).add(str(index))
            elif step == "claim":
                table.enqueue_complete(0)
                claims += filter(None, [table.claim()])
            elif step == "stall":
                table.advance_clock(LEASE_SECONDS)
                queue.recover_stalled_jobs(database)
            elif step == "send":
                send_deliveries([AttemptStatus.STORED, AttemptStatus.UNAVAILABLE][choice % 2])
            elif claim and step == "crash":
                queue.requeue_crashed_job(database, claim, reason="It crashed.")
            elif claim:
                finish_job(claim, list(Status)[choice % 3])

    table.advance_clock(3600)
    queue.recover_stalled_jobs(database)
    table.enqueue_complete(0)
    for claim in iter(table.claim, None):
        finish_job(claim, Status.ANALYZED)
    for _ in range(3):
        send_deliveries(AttemptStatus.STORED)

    assert analyzed == sent
    assert set(commits.values()) <= {1}
    with database.read() as connection:
        rows = connection.execute(sa.select(deliveries)).all()
    assert +stored == {row.id: 1 for row in rows if row.state == "delivered"}
    assert {row.state for row in rows} <= {"delivered", "cancelled"}
    for job in queries.list_jobs(database):
        detail = table.get_job(job.id)
        states = [state for state, _ in groupby(event.state for event in detail.events)]
        assert (states[0], states[-1]) == ("receiving", job.state)
        assert job.state not in NEXT_STATES
        assert job.superseded_by or {d.state for d in detail.deliveries} <= {"delivered"}
        assert all(after in NEXT_STATES[before] for before, after in pairwise(states))
