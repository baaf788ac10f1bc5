"""A retrospective study of a node's data directory, with its outcomes in a workbook."""

import csv
import json
import os
import re
import shutil

import openpyxl
import pytest
from PIL import Image

from breastcad_node.research import exam_measurement
from breastcad_node.research.exam_loading import read_exam
from breastcad_node.research.export import read_export
from breastcad_node.research.node_results import find_reusable_report
from tests.support.node_archive import get_default_bundle_label, save_analyzed_exam
from tests.support.site_exports import run_breastcad, write_outcomes

HEADER = ["Accession No.", "Pathology", "Side (L/R)", "Reader 1", "Reader 2 recall"]
HEADER += ["Interval cancer", "Age", "Clinic", "Comment"]
# The exam score, the marked side, and the row.
EXAMS = [
    (0.9, "R", ["IDC", "R", "4C", "yes", "no", 45]),
    (0.8, "L", ["DCIS", "R", 1, "no", "yes", 55]),
    (0.1, None, ["ILC", "R", 0, "yes", "no", 65]),
    (0.75, "R", ["fibroadenoma", "R", "4A", "no", None, 45]),
    (0.5, None, ["normal", None, 1, "no", None, 55]),
    (0.3, None, ["normal", None, 2, "no", None, 75]),
    (0.05, None, ["normal", None, 1, "no", None, 75]),
]


def evaluate(directory, *options):
    output_directory = directory / "report"
    paths = ("--outcomes", directory / "outcomes.xlsx", "--out", output_directory)
    run = run_breastcad("evaluate", directory / "data", *paths, *options)
    return run, json.loads((output_directory / "figures.json").read_bytes())


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory, workbook = tmp_path_factory.mktemp("study"), openpyxl.Workbook()
    workbook.active.append(HEADER)
    for number, (score, side, row) in enumerate(EXAMS, 1):
        saved = save_analyzed_exam(directory / "data", number, score, sides="LR", marked_side=side)
        Image.new("L", (8, 8)).save(saved / f"results-{number}-1" / "findings.jpg")
        workbook.active.append([f"A{number}", *row, ("North", "South")[number % 2], "seen"])
    workbook.save(directory / "outcomes.xlsx")
    run, figures = evaluate(directory, "--prevalence", 0.01, "--by", "clinic")
    tables = figures["modalities"]["mammography"]["tables"]
    return directory, run, figures, {title: table["rows"] for title, table in tables.items()}


def get_values(row):
    return [cell["value"] for cell in row[1:]]


def test_the_nodes_results_are_reused_and_its_pictures_are_no_problem(study):
    _, run, figures, _ = study
    assert (figures["exams_reused"], figures["exams_scored"], figures["problems"]) == (7, 7, [])
    assert figures["ignored_headings"] == ["Comment"]
    assert "Ignored columns: 'Comment'" in run.stderr


def test_a_mark_on_the_other_breast_does_not_flag_a_cancer(study):
    directory, _, _, tables = study
    with (directory / "report" / "scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    columns = ("accession_number", "cancer_side", "flagged")
    assert [tuple(map(row.get, columns)) for row in rows[:2]] == [
        ("A1", "R", "1"),
        ("A2", "R", "0"),
    ]
    assert len(rows[0]["study_date"]) == 8
    assert get_values(tables["Interval cancers"][0]) == [0, 1, 0]


def test_rates_are_weighted_to_the_stated_prevalence(study):
    *_, tables = study
    band_low = tables["Reading saved against cancers lost"][0]
    assert get_values(band_low) == pytest.approx([0.01 / 3 + 0.99 / 4, 1 / 3, 10 / 3])
    with_elevated, *_, two_readers = tables["breastcad as second reader"]
    assert get_values(with_elevated) == pytest.approx([20 / 3, 10 / 3 + 990 / 4, *[1 / 3] * 3])
    assert get_values(two_readers) == pytest.approx([990 / 4, 20 / 3, 2 / 3, 0, 0])


def test_sensitivity_is_compared_at_each_readers_specificity(study):
    first, second = study[3]["Sensitivity at the readers' specificity"]
    assert get_values(first) == pytest.approx([3 / 4, 2 / 3, 2 / 3, 0])
    assert get_values(second) == pytest.approx([1, 2 / 3, 2 / 3, 0])


def test_results_are_given_by_age_and_by_a_named_column(study):
    *_, tables = study
    assert [row[:3] for row in tables["By clinic"]] == [["North", 3, 1], ["South", 4, 2]]
    assert [row[1] for row in tables["By age"]] == [2, 2, 1, 2]


def test_the_report_opens_with_the_sample_and_states_counts(study):
    page = (study[0] / "report" / "report.html").read_text("utf-8")
    phrases = ("Exams scored: 7, of 7 patients", "A small sample", "Exam AUC", "Rule-out")
    assert sorted(phrases, key=page.index) == list(phrases)
    assert "<dt>Cancers flagged</dt><dd>1 of 3<small>(33%; 6.1–79%)" in page


def test_the_summary_compares_with_the_readers_and_counts_interval_cancers(study):
    summary = " ".join(study[2]["modalities"]["mammography"]["summary"])
    assert "Reader 1 recalled 2 of 3 cancers; with no more false recalls, breastcad" in summary
    assert "marked 0 of 1 interval cancers" in summary
    assert get_values(study[3]["Interval cancers"][2]) == [1 / 4, 1 / 4, 1 / 4]


def test_yes_or_no_decisions_are_a_point_on_the_roc_chart_and_have_no_auc(study):
    _, _, figures, tables = study
    assert [row[0] for row in tables["Exam AUC"][1:]] == ["Reader 1"]
    point = figures["modalities"]["mammography"]["curves"]["ROC"][-1]
    assert (point["name"], point["x"], point["y"]) == ("Reader 2 recall", [0], [0.6667])


def test_a_missed_cancer_shows_its_own_breast_and_no_empty_column_is_shown(study):
    page = (study[0] / "report" / "report.html").read_text("utf-8")
    misses = re.findall(r"(\d+)</strong>\s+(\w) CC, location unknown · score (\d+)", page)
    assert misses == [("000003", "R", "10"), ("000002", "R", "80")]
    assert "Malignant masses marked" not in page


def test_a_second_run_reads_no_image_and_weights_an_enriched_sample(study, monkeypatch):
    directory, _, figures, _ = study
    monkeypatch.delattr(exam_measurement, "read_exam")
    run, resumed = evaluate(directory)
    assert "Resuming: 7 of 7" in run.stderr
    assert resumed["exam_auc"] == figures["exam_auc"]
    assert resumed["modalities"]["mammography"]["prevalence"] == 0.008


def test_an_unknown_subgroup_column_is_refused(study):
    run, _ = evaluate(study[0], "--by", "ward")
    assert (run.exit_code, "'ward' is none of the columns" in run.stderr) == (1, True)


@pytest.mark.parametrize(
    "change",
    [
        {"bundle": "another 0123abcd"},
        {"software_version": "0.0.1"},
        {"operating_point": "sensitive"},
        {"partial": True},
        "an image was added",
        "an image was replaced",
    ],
)
def test_a_result_for_other_inputs_or_settings_is_not_reused(tmp_path, change):
    fields = change if isinstance(change, dict) else None
    saved = save_analyzed_exam(tmp_path, 1, 0.5, sides="LR", report_fields=fields)
    if change == "an image was added":
        shutil.rmtree(saved / "results-1-1")
        other = save_analyzed_exam(tmp_path / "other", 1, 0.5)
        shutil.move(other / "results-1-1", saved)
        shutil.rmtree(tmp_path / "other")
    if change == "an image was replaced":
        os.utime(saved / "results-1-1" / "result.json", (0, 0))
    (exam,) = read_export(tmp_path, write_outcomes(tmp_path, "patient,outcome", "1,normal")).exams
    assert find_reusable_report(exam, read_exam(exam)[0], get_default_bundle_label()) is None
