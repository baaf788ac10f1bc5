import json
from statistics import fmean

import pytest
from sklearn.metrics import roc_auc_score

from breastcad_node.admin.monitoring.challenger import compare_challenger
from breastcad_node.admin.monitoring.drift import WINDOW_EXAMS, find_model_warnings
from breastcad_node.admin.monitoring.outcomes import KnownOutcome, read_accuracy
from breastcad_node.admin.monitoring.trends import Grouping, read_trends
from breastcad_node.admin.monitoring.validation_figures import read_validation_figures
from breastcad_node.reporting.outcome import Status
from breastcad_node.settings import AnalysisSettings
from tests.support.admin_table import SQLITE_ONLY
from tests.support.exam_stream import ExamStream


@pytest.fixture
def stream(job_table):
    return ExamStream(job_table)


def list_warnings(job_table):
    with job_table.database.read() as connection:
        warnings = find_model_warnings(connection, job_table.now)
    return [(warning.kind, warning.scanner) for warning in warnings]


def build_outcomes(*rows):
    return [
        KnownOutcome(line=line, patient_id=patient_id, study=study, is_malignant=is_malignant)
        for line, (patient_id, study, is_malignant) in enumerate(rows, start=2)
    ]


def test_only_the_changed_scanner_is_flagged_until_its_baseline_is_reset(job_table, stream):
    for scanner in ("Room 1", "Room 2"):
        stream.add_exams(1000, scanner=scanner, interval_seconds=900)
    stream.add_exams(WINDOW_EXAMS, scanner="Room 1")
    stream.add_exams(WINDOW_EXAMS, scanner="Room 2", shift=0.5)
    assert list_warnings(job_table) == [("drift", "Room 2")]
    job_table.create_service().reset_baseline("Room 2")
    assert list_warnings(job_table) == []
    stream.add_exams(WINDOW_EXAMS, scanner="Room 2", shift=0.5)
    assert list_warnings(job_table) == []
    stream.add_exams(WINDOW_EXAMS, scanner="Room 2", shift=-0.5)
    assert list_warnings(job_table) == [("drift", "Room 2")]


@SQLITE_ONLY
def test_an_unchanged_scanner_and_a_new_bundle_raise_no_warning(job_table, stream):
    for index in range(60):
        stream.add_exams(50, **({"bundle": "next", "shift": 1} if index >= 45 else {}))
        assert list_warnings(job_table) == []


def test_a_new_scanner_or_software_version_is_flagged_for_a_week(job_table, stream):
    stream.add_exams(3)
    assert list_warnings(job_table) == []
    stream.add_exams(1, software_version="2.0")
    stream.add_exams(1, scanner="Room 2")
    stream.add_exams(1, scanner="Ultrasound", state="skipped", outcome="skipped", reason="other")
    assert list_warnings(job_table) == [("new_software", "Room 1"), ("new_scanner", "Room 2")]
    job_table.advance_clock(7 * 86_400)
    stream.add_exams(1, scanner="Room 2")
    stream.add_exams(1, software_version="2.0")
    assert list_warnings(job_table) == []


def test_trends_equal_the_means_of_each_day(job_table, stream):
    early = stream.add_exams(50)
    job_table.advance_clock(40 * 86_400)
    rows = stream.add_exams(300, shift=1, software_version="2.0", interval_seconds=1000)
    stream.add_exams(5, modality="CT")
    stream.add_exams(5, superseded_by=1)
    trends = read_trends(job_table.database, Grouping.SOFTWARE_VERSION, days=30, modality="MG")
    [group] = trends.groups
    assert (group.name, group.total.exam_count, trends.baseline.exam_count) == ("2.0", 300, 50)
    assert len(group.buckets) >= 4
    scored = [row for row in rows if row["exam_score"] is not None]
    for day, summary in group.buckets.items():
        exams = [row for row in scored if row["created_at"].astimezone().date() == day]
        assert summary.means["marks_per_exam"] == pytest.approx(fmean(r["cued"] for r in exams))
        assert summary.means["low_share"] == pytest.approx(
            fmean(r["exam_band"] == "low" for r in exams)
        )
        assert summary.means["report_seconds"] == 4
    assert group.total.means["failed_rate"] == pytest.approx(1 - len(scored) / 300)
    bins = [int(10 * row["exam_score"]) for row in scored]
    assert group.total.score_counts == [bins.count(index) for index in range(10)]
    assert trends.baseline.density_counts["a"] == sum(row["density"] == "a" for row in early)


def test_validation_figures_follow_the_operating_point(tmp_path):
    figures = [
        {"measure": "Specific point: marks per normal exam", "value": 0.2},
        {"measure": "Balanced point: marks per normal exam", "value": 0.4},
        {"measure": "Normal exams in the elevated band", "value": 0.1},
    ]
    manifest = {"algorithms": {"mammography": {"provenance": {"figures": figures}}}}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    settings = AnalysisSettings(bundle=tmp_path, operating_point="specific")
    assert read_validation_figures(settings, "MG") == {"marks_per_exam": 0.2, "elevated_share": 0.1}
    assert read_validation_figures(settings, "CT") == {}


def test_an_outcome_needs_exactly_one_matching_study(job_table):
    for patient_id, accession in (("007", "A1"), ("P2", "A2"), ("P2", "A3"), ("", "A4")):
        job_table.finish_analysis(Status.ANALYZED, patient_id=patient_id, accession=accession)
    outcomes = build_outcomes(
        ("7", "", True),
        ("7", "", False),
        ("P2", "", True),
        ("P2", "1.2.3", False),
        ("7", "a2", True),
        ("P9", "A4", False),
        ("P9", "", False),
    )
    summary = job_table.create_service().import_outcomes(outcomes)
    assert (summary.study_count, summary.cancer_count) == (3, 1)
    assert summary.unmatched == [
        "line 4: 2 studies match; give an accession number or a study UID",
        "line 6: the study is another patient's",
        "line 8: no analysed study matches",
    ]


def test_accuracy_is_cumulative_and_a_later_import_replaces_an_outcome(job_table, stream):
    labels = {}
    for is_malignant in (False, True, False, True):
        rows = stream.add_exams(40, shift=2 * is_malignant, interval_seconds=30_000)
        labels |= {row["accession_number"]: (row, is_malignant) for row in rows}
    admin = job_table.create_service()
    admin.import_outcomes(build_outcomes(("", "A1", True)))
    assert read_accuracy(job_table.database, modality="MG")[0].auc is None
    admin.import_outcomes(build_outcomes(*(("", key, y) for key, (_, y) in labels.items())))
    latest, earlier = read_accuracy(job_table.database, modality="MG")
    scored = [(row, y) for row, y in labels.values() if row["exam_score"] is not None]
    expected_auc = roc_auc_score([y for _, y in scored], [row["exam_score"] for row, _ in scored])
    value, low, high = latest.auc
    assert low < value == pytest.approx(expected_auc)
    assert value < high
    flagged = {
        y: [r["exam_band"] == "elevated" for r, label in scored if label == y] for y in (0, 1)
    }
    assert latest.sensitivity[0] == pytest.approx(fmean(flagged[1]))
    assert latest.specificity[0] == pytest.approx(1 - fmean(flagged[0]))
    assert (latest.month, earlier.month) == ("2030-02", "2030-01")
    assert earlier.cancer_count < latest.cancer_count == len(flagged[1])


def test_a_challenger_is_compared_on_the_exams_that_it_finished(job_table, stream):
    stream.add_exams(5, exam_score=0.1, exam_band="low")
    assert compare_challenger(job_table.database, days=30, modality="MG") is None
    stream.add_challenger_result(1, 0.2, "low")
    stream.add_challenger_result(2, 0.9, "elevated")
    stream.add_challenger_result(3, None, None, outcome="failed")
    stream.add_challenger_result(4, None, None, outcome=None)
    outcomes = build_outcomes(("", "A1", False), ("", "A2", True), ("", "A4", True))
    job_table.create_service().import_outcomes(outcomes)
    comparison = compare_challenger(job_table.database, days=30, modality="MG")
    assert (comparison.exam_count, comparison.disagreement_count) == (3, 2)
    assert [(e.job_id, e.challenger_band, e.is_malignant) for e in comparison.disagreements] == [
        (3, None, None),
        (2, "elevated", True),
    ]
    rows = read_accuracy(job_table.database, modality="MG")
    assert [(row.bundle, row.use.name, row.cancer_count, row.sensitivity[0]) for row in rows] == [
        ("bundle", "LIVE", 2, 0),
        ("next", "CHALLENGER", 1, 1),
        ("bundle", "PAIRED", 1, 0),
    ]
