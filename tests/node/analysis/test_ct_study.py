"""A clinical breast CT protocol, from its files to every result."""

import json
from dataclasses import replace

import numpy as np
import pytest
from pydicom import dcmread

from breastcad.datasets.simulation.ct_scans import reorient_scan
from breastcad_node.analysis.analyzer import Analyzer
from tests.support.breast_ct.protocols import CASE, VOLUME, enhance_mass, make_series
from tests.support.dicom_marks import make_length_report
from tests.support.dicom_studies import save_datasets
from tests.support.reports import ALL_FORMATS, find_items


@pytest.fixture(scope="module")
def analyzed(tmp_path_factory):
    """The left breast is scanned before and after contrast, and the right only after it."""
    contrast = enhance_mass(70)
    (sagittal,) = reorient_scan(replace(CASE, images=(contrast,)), axes=(2, 1, 0), flips=()).images
    plain = make_series(VOLUME, 1)
    index, row, column = CASE.lesions[0].region.center
    datasets = [
        *plain,
        *make_series(contrast, 2, ContrastBolusAgent="Iodine"),
        *make_series(sagittal, 3, ImageType=["DERIVED", "SECONDARY", "MPR"]),
        *make_series(replace(VOLUME, hu=contrast.hu - VOLUME.hu), 4, SeriesDescription="L SUB"),
        *make_series(contrast, 5, ContrastBolusAgent="Iodine", Laterality="R"),
        make_length_report(plain[round(index)], [(column - 6, row), (column + 6, row)]),
    ]
    directory = tmp_path_factory.mktemp("study")
    files = save_datasets(datasets, directory)
    outcome = Analyzer().analyze(files, directory / "out", formats=ALL_FORMATS)
    return outcome, json.loads((directory / "out" / "result.json").read_text())


def test_each_mass_is_reported_once_and_numbered_across_both_breasts(analyzed):
    outcome, result = analyzed
    assert (result["headline"], result["partial"], outcome.reason) == (
        "2 masses marked.",
        False,
        None,
    )
    assert [lesion["lesion"] for lesion in result["lesions"]] == [1, 2]
    assert {lesion["side"] for lesion in result["lesions"]} == {"L", "R"}
    assert [series["series_number"] for series in result["series"]] == [2, 5]


def test_mark_on_the_plain_series_reaches_the_searched_one(analyzed):
    _, result = analyzed
    assert [item["side"] for item in result["findings"] if item["marked"]] == ["L"]


def test_study_has_the_assessments_and_terms_of_a_mammogram(analyzed):
    _, result = analyzed
    assert result["exam_score"] == max(breast["score"] for breast in result["breasts"].values())
    assert (result["exam_band"], result["density"] in "abcd") == ("elevated", True)
    assert 0.05 < result["glandular_fraction"] < 0.25
    assert result["findings"][0]["shape"] in ("oval", "round", "irregular")
    assert result["findings"][0]["operating_point"] == 1
    assert "not been validated on patients' breast CT" in result["evidence"]


def test_enhancement_is_reported_or_its_absence_explained(analyzed):
    outcome, result = analyzed
    by_side = {item["side"]: item["enhancement_hu"] for item in result["findings"] if item["cued"]}
    assert by_side == {"L": pytest.approx(70, abs=6), "R": None}
    assert result["series"][0]["unenhanced_series_uid"] == "2.25.31"
    reports = [dcmread(item.path) for item in outcome.objects if "tid1500" in item.formats]
    marks = next(report for report in reports if report.SeriesNumber == 9002)
    number, text = find_items(marks, "Enhancement")
    assert float(number.MeasuredValueSequence[0].NumericValue) == np.round(by_side["L"], 1)
    assert "Not measured on CT series 5" in text.TextValue
