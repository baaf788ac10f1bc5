import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from breastcad_node.dicom.arrival import Arrival
from breastcad_node.jobs import actions
from breastcad_node.jobs.triage import find_window_start, reschedule_for_window
from tests.support.job_table import ONE_VIEW

URGENT = replace(ONE_VIEW, urgent=True)
MARK = Arrival(modality="PR", mark=True)
LAST_YEAR = "20290101"
AT_TWO = "0 2 * * *"


@pytest.fixture(autouse=True)
def _berlin_time_zone(monkeypatch):
    """The table's clock starts at midnight UTC, which is one o'clock here."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def claim_all(table):
    return [claim.study_uid for claim in iter(table.claim, None)]


@pytest.mark.parametrize(
    ("window", "now", "expected"),
    [
        (None, "2030-01-01 12:00:30", "2030-01-01 12:00:30"),
        ("* 22-23,0-5 * * *", "2030-01-01 04:59:59", "2030-01-01 04:59:59"),
        ("* 22-23,0-5 * * *", "2030-01-01 05:00:00", "2030-01-01 21:00:00"),
        (AT_TWO, "2030-01-01 01:00:40", "2030-01-01 01:00:40"),
        (AT_TWO, "2030-07-01 01:00:00", "2030-07-02 00:00:00"),
        ("0 12 * * 0", "2030-01-01 00:00:00", "2030-01-06 11:00:00"),  # 0 is Sunday, as in cron
        # Local time repeats 02:00 to 03:00 on 27 October, and skips it on 31 March.
        ("30 2 * * *", "2030-10-27 00:05:00", "2030-10-27 00:30:00"),
        ("30 2 * * *", "2030-10-27 01:05:00", "2030-10-27 01:30:00"),
        ("30 2 * * *", "2030-10-27 01:30:20", "2030-10-27 01:30:20"),
        ("30 2 * * *", "2030-10-27 01:45:00", "2030-10-28 01:30:00"),
        ("30 2 * * *", "2030-03-31 00:05:00", "2030-03-31 01:30:00"),
    ],
)
def test_the_window_is_cron_in_local_time(window, now, expected):
    now, expected = (datetime.fromisoformat(text).replace(tzinfo=UTC) for text in (now, expected))
    assert find_window_start(window, now) == expected


def test_urgent_studies_go_first_and_priors_last(table):
    table.receive("prior", date=LAST_YEAR)
    table.receive("urgent prior", date=LAST_YEAR, arrival=URGENT)
    table.receive("yesterday's", date="20291231")
    table.receive("undated", date="n/a")
    table.receive("urgent", date="20300101", arrival=URGENT)
    table.enqueue_complete(0)
    assert claim_all(table) == ["urgent", "yesterday's", "undated", "prior", "urgent prior"]


def test_urgent_studies_and_chosen_senders_bypass_the_window(table):
    table.receive("routine")
    table.receive("urgent", arrival=URGENT)
    table.enqueue_complete(0, window=AT_TWO)
    table.receive("chosen")
    table.enqueue_complete(0, window=AT_TWO, bypass_senders=["SCANNER"])
    assert claim_all(table) == ["urgent", "chosen"]
    table.advance_clock(3599)
    assert claim_all(table) == []
    table.advance_clock(1)
    assert claim_all(table) == ["routine"]


def test_dropping_the_window_releases_the_jobs_that_wait_for_it(table):
    table.receive()
    table.enqueue_complete(0, window=AT_TWO)
    reschedule_for_window(table.database, AT_TWO)
    assert claim_all(table) == []
    reschedule_for_window(table.database, None)
    assert claim_all(table) == ["1"]


def test_an_age_limit_skips_a_prior_until_someone_asks_for_it(table):
    skipped = table.receive("retried", date=LAST_YEAR)
    table.receive("marked", date=LAST_YEAR)
    table.receive("at the limit", date="20291202")
    table.enqueue_complete(0, skip_after_days=30)
    assert "more than 30 days old" in table.get_job(skipped).reason
    assert claim_all(table) == ["at the limit"]

    table.receive("marked", date=LAST_YEAR, arrival=MARK)
    actions.retry_job(table.database, skipped, [], actor="tester")
    table.advance_clock(2)  # a mark does not wait as an incomplete exam does
    table.enqueue_complete(skip_after_days=30)
    assert claim_all(table) == ["retried", "marked"]
