import csv
import io
import random
import time
from datetime import UTC, date, datetime
from functools import partial
from itertools import product

import pytest

from breastcad.core.labels import scale_score
from breastcad_node.admin.display import format_person_name
from breastcad_node.jobs import queries, worklist
from breastcad_node.jobs.sorting import SortKey, SortOrder
from breastcad_node.jobs.states import JobState
from breastcad_node.jobs.worklist import JobFilter
from tests.support.admin_table import SQLITE_ONLY

BANDS = ["low", "intermediate", "elevated"]


def list_job_ids(job_table, limit=100, **criteria):
    return [
        job.id for job in queries.list_jobs(job_table.database, JobFilter(**criteria), limit=limit)
    ]


@pytest.mark.parametrize("max_lookup_jobs", [2000, 1], ids=["lookup", "scan"])
def test_search_ignores_case_accents_and_punctuation(job_table, monkeypatch, max_lookup_jobs):
    monkeypatch.setattr(worklist, "_MAX_LOOKUP_JOBS", max_lookup_jobs)
    job_table.add_study("SIM-100", "SIMULÉE^Größe", "A_1")
    job_table.add_study("SIM-200", "ОБРАЗЕЦ^Два", "AB1")
    job_table.add_study("50%", "O'BRIEN^Three")
    job_table.add_study("P-1001", "Sørensen^Łucja")
    job_table.add_study("P1002", "Müller^Anne-Marie")
    job_table.add_study("7", "MUELLER^Æsa")
    expected = {
        "sim-": [2, 1],
        " 200\t": [2],
        "grosse simulee": [1],
        "Simulée, Größe": [1],
        "образец^два": [2],
        "a_1": [1],
        "%": [3],
        "obrien": [3],
        "o’brien": [3],
        "sorensen lucja": [4],
        "soerensen": [4],
        "p1001": [4],
        "p-1002": [5],
        "mueller": [6, 5],
        "mu\u0308ller": [6, 5],
        "muller marie": [5],
        "aesa": [6],
        "1.2.2": [2],
        "simulee два": [],
        "^": [],
        "-": [],
        "\0": [],
        " ": [6, 5, 4, 3, 2, 1],
    }
    assert {text: list_job_ids(job_table, search=text) for text in expected} == expected


def test_filters_combine_and_pages_meet(job_table):
    job_table.finish_analysis()
    for sender, modality in (("A", "MG"), ("B", "CT"), ("A", "CT"), ("A", "CT")):
        job_table.add_study(sender=sender, modality=modality)
    assert list_job_ids(job_table, state=JobState.FAILED) == [1]
    assert list_job_ids(job_table, state=JobState.RECEIVING, sender="A", modality="CT") == [5, 4]
    assert list_job_ids(job_table, sender="B", modality="MG") == []
    assert [
        list_job_ids(job_table, 2),
        list_job_ids(job_table, 2, before=4),
        list_job_ids(job_table, 2, after=1),
    ] == [
        [5, 4],
        [3, 2],
        [3, 2],
    ]
    assert queries.list_distinct_values(job_table.database, "sender") == ["A", "B", "SCANNER"]


@pytest.fixture
def auckland_time_zone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "NZST-12")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("auckland_time_zone")
def test_days_are_local_and_both_included(job_table):
    for day, hour in ((1, 11), (1, 12), (2, 11), (2, 12)):
        job_table.add_study(created_at=datetime(2030, 1, day, hour, 30, tzinfo=UTC))
    assert list_job_ids(job_table, since=date(2030, 1, 2), until=date(2030, 1, 2)) == [3, 2]
    assert list_job_ids(job_table, since=date.min, until=date.max) == [4, 3, 2, 1]


@SQLITE_ONLY
def test_an_export_holds_every_match_and_no_formula(job_table, monkeypatch):
    monkeypatch.setattr(queries, "_BATCH_SIZE", 2)
    cells = {
        "=1+1": "'=1+1",
        " +1": "' +1",
        "-1": "'-1",
        "@SUM(A1)": "'@SUM(A1)",
        "a;=1+1": "a;'=1+1",
        'Größe-1, "b"': 'Größe-1, "b"',
    }
    for name in cells:
        job_table.add_study(name=name)
    job_table.add_study(sender="OTHER")
    exported = "".join(
        job_table.create_service().export_jobs(JobFilter(sender="SCANNER", before=2))
    )
    rows = list(csv.DictReader(io.StringIO(exported.encode().decode("utf-8-sig"))))
    assert [row["patient_name"] for row in reversed(rows)] == list(cells.values())
    assert rows[-1]["id"] == "1"


def build_random_columns(rng):
    score = rng.choice([None, 0.005, 0.145, 0.5, 0.505, 0.865, 1.0, rng.random()])
    band = None if score is None else BANDS[min(int(3 * score), 2)]
    return {
        "exam_score": score,
        "exam_band": band,
        "exam_side": band and rng.choice([None, "L", "R"]),
        "study_date": rng.choice(["", "20291231", "20300101", "20300102"]),
        "scanner": rng.choice(["", "A", "B"]),
    }


def sort_reference(rows, sort, order):
    """Sort `rows`, a mapping from job ID to columns, in Python."""

    def get_key(job_id):
        row = rows[job_id]
        return {
            SortKey.JOB: 0,
            SortKey.BAND: row["exam_band"] and (BANDS.index(row["exam_band"]), row["exam_score"]),
            SortKey.SCORE: row["exam_score"],
            SortKey.SIDE: row["exam_side"],
            SortKey.STUDY_DATE: row["study_date"] or None,
            SortKey.SCANNER: row["scanner"] or None,
        }[sort]

    job_ids = sorted(rows, reverse=order is SortOrder.DESCENDING)
    present = [job_id for job_id in job_ids if get_key(job_id) is not None]
    present.sort(key=get_key, reverse=order is SortOrder.DESCENDING)
    return present + [job_id for job_id in job_ids if get_key(job_id) is None]


def is_score_within(row, lowest, highest):
    return row["exam_score"] is not None and lowest <= scale_score(row["exam_score"]) <= highest


@pytest.mark.parametrize("max_sorted_rows", [25_000, 1], ids=["selective", "scanned"])
def test_every_order_and_filter_pages_like_a_sorted_list(job_table, monkeypatch, max_sorted_rows):
    monkeypatch.setattr(worklist, "_MAX_SORTED_ROWS", max_sorted_rows)
    rng = random.Random(1)
    all_columns = [build_random_columns(rng) for _ in range(24)]
    rows = {job_table.add_study(**columns): columns for columns in all_columns}
    filters = [
        ({}, lambda row: True),
        ({"band": "low"}, lambda row: row["exam_band"] == "low"),
        (
            {"side": "L", "scanner": "A"},
            lambda row: (row["exam_side"], row["scanner"]) == ("L", "A"),
        ),
        ({"min_score": 14, "max_score": 86}, lambda row: is_score_within(row, 14, 86)),
        ({"max_score": 0}, lambda row: is_score_within(row, 0, 0)),
        ({"study_until": date(2030, 1, 1)}, lambda row: "" < row["study_date"] <= "20300101"),
    ]
    for sort, order, (criteria, matches) in product(SortKey, SortOrder, filters):
        expected = [each for each in sort_reference(rows, sort, order) if matches(rows[each])]
        list_page = partial(list_job_ids, job_table, 7, sort=sort, order=order, **criteria)
        assert list_page() == expected[:7], (sort, order, criteria)
        if expected:
            index = rng.randrange(len(expected))
            assert list_page(before=expected[index]) == expected[index + 1 :][:7]
            assert list_page(after=expected[index]) == expected[:index][-7:]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("A^B^C^^", "A, B C"), ("A", "A"), ("^B", "B"), ("A^B=甲^乙=", "A, B=甲, 乙"), ("^^", "")],
)
def test_person_names_are_formatted(name, expected):
    assert format_person_name(name) == expected
