from dataclasses import replace
from datetime import timedelta

import pytest

from breastcad_node.dicom.arrival import Arrival
from breastcad_node.jobs import intake
from breastcad_node.jobs.completion import find_next_completion
from breastcad_node.jobs.database import LEASE_DURATION

FOUR_VIEWS = [
    Arrival(modality="MG", image=True, view=view) for view in ("LCC", "RCC", "LMLO", "RMLO")
]


def create_slices(*positions_mm):
    return [Arrival(modality="CT", series_uid="1.2", position_mm=mm) for mm in positions_mm]


@pytest.mark.parametrize(
    ("arrivals", "quiet_seconds", "expected_seconds"),
    [
        (FOUR_VIEWS, None, 0.1),
        (FOUR_VIEWS[:3], None, 300),
        (create_slices(*range(40)), None, 30),
        (create_slices(*range(20), *range(21, 40)), None, 300),
        ([replace(each, slice_count=170) for each in create_slices(*range(45))], None, 300),
        (FOUR_VIEWS, 7, 7),
        (FOUR_VIEWS[:1], 7, 7),
    ],
)
def test_the_quiet_period_depends_on_how_complete_the_study_looks(
    table, arrivals, quiet_seconds, expected_seconds
):
    for arrival in arrivals:
        table.receive(arrival=arrival)
    table.advance_clock(expected_seconds - 0.1)
    assert table.enqueue_complete(quiet_seconds) == 0
    table.advance_clock(0.1)
    assert table.enqueue_complete(quiet_seconds) == 1
    assert table.list_states() == ["queued"]


@pytest.mark.parametrize("copy", [False, True])
def test_each_image_restarts_the_quiet_period(table, copy):
    table.receive()
    for _ in range(3):
        table.advance_clock(9)
        assert table.enqueue_complete(10) == 0
        table.receive(copy=copy)
    table.advance_clock(10)
    assert table.enqueue_complete(10) == 1


def test_the_end_of_the_next_quiet_period_is_known_in_advance(table):
    started_at = table.now
    assert find_next_completion(table.database, quiet_seconds=None) is None
    table.receive()
    assert find_next_completion(table.database, quiet_seconds=None) == started_at + timedelta(
        seconds=0.1
    )
    table.advance_clock(1)
    table.enqueue_complete()
    assert find_next_completion(table.database, quiet_seconds=None) == started_at + timedelta(
        seconds=300
    )


def test_the_last_view_ends_the_long_wait(table):
    for arrival in FOUR_VIEWS:
        table.advance_clock(200)
        assert table.enqueue_complete() == 0
        table.receive(arrival=arrival)
    table.advance_clock(1)
    assert table.enqueue_complete() == 1


def test_an_image_takes_a_queued_job_back_to_receiving(table):
    job_id = table.receive()
    table.enqueue_complete(0)
    assert table.receive() == job_id
    assert table.claim() is None
    assert [event.state for event in table.get_job(job_id).events] == [
        "receiving",
        "queued",
        "receiving",
    ]


def test_a_study_waits_for_every_open_transfer_and_then_for_quiet(table):
    job_id = table.receive(association="a")
    table.receive(association="b")
    intake.close_transfers(table.database, "a")
    for _ in range(5):
        table.advance_clock(10)
        intake.renew_transfers(table.database, [(job_id, "b")])
        assert table.enqueue_complete(1) == 0
    intake.close_transfers(table.database, "b")
    assert table.enqueue_complete(1) == 0
    table.advance_clock(1)
    assert table.enqueue_complete(1) == 1


def test_a_dead_listeners_lease_expires(table):
    table.receive(association="a")
    table.advance_clock(LEASE_DURATION.total_seconds())
    assert table.enqueue_complete(0) == 1


def test_time_while_the_node_was_down_is_not_quiet(table):
    table.receive()
    table.enqueue_complete()
    table.advance_clock(3600)
    intake.restart_quiet_periods(table.database)
    assert table.enqueue_complete() == 0
    table.advance_clock(300)
    assert table.enqueue_complete() == 1


@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize("association", [None, "kept open"])
@pytest.mark.parametrize("arrival", [FOUR_VIEWS[0], *create_slices(0)], ids=["MG", "CT"])
def test_an_image_that_is_stored_repeatedly_cannot_hold_its_study(
    table, arrival, association, copy
):
    job_id = table.receive(instance="1.2", arrival=arrival)
    table.receive(instance="1.2", arrival=arrival, copy=copy)
    for _ in range(30):
        assert table.enqueue_complete() == 0
        table.advance_clock(10)
        table.receive(instance="1.2", arrival=arrival, association=association, copy=copy)
    assert table.enqueue_complete() == 1
    table.receive(instance="1.2", arrival=arrival, copy=copy)
    assert table.claim().job_id == job_id


@pytest.mark.parametrize("is_rejection", [False, True])
def test_a_correction_in_progress_gets_a_short_quiet_period(table, is_rejection):
    for arrival in FOUR_VIEWS:
        table.receive(instance=arrival.view, arrival=arrival)
    table.enqueue_complete(0)
    table.commit_outcome(table.claim())
    if is_rejection:
        table.receive(arrival=Arrival(modality="KO", rejected_uids=("LCC",)))
    else:
        table.receive(instance="LCC", arrival=FOUR_VIEWS[0], patient_id="SIM-2")
    table.advance_clock(29)
    assert table.enqueue_complete() == 0
    table.advance_clock(1)
    assert table.enqueue_complete() == 1
