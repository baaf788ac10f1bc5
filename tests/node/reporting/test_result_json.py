import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from breastcad_node.reporting.outcome import RESULT_JSON
from breastcad_node.reporting.result_json import load_report, save_report
from breastcad_node.reporting.statements import build_headline, build_statements
from tests.support import reports

# Written by release 0.1.0 for one simulated study: two right views, an undecodable left view and
# two CT series.
FIRST_RELEASE_RESULT = Path(__file__).with_name("result-0.1.0.json")


@pytest.mark.parametrize(
    "build",
    [
        reports.build_calcification_exam,
        reports.build_partial_exam,
        reports.build_point_exam,
        reports.build_tomosynthesis_exam,
        reports.build_enhanced_scan,
        reports.build_failed_scan,
    ],
)
def test_report_round_trips(build, tmp_path):
    report = reports.build_report(build())
    save_report(report, tmp_path)
    assert load_report(tmp_path) == report


def test_every_key_of_the_first_release_remains(tmp_path):
    old = json.loads(FIRST_RELEASE_RESULT.read_text())
    for build, is_ct in ((reports.build_positive_exam, False), (reports.build_positive_scan, True)):
        save_report(reports.build_report(build()), tmp_path)
        new = json.loads((tmp_path / RESULT_JSON).read_text())
        old_finding = next(item for item in old["findings"] if ("center_mm" in item) == is_ct)
        assert new.keys() >= old.keys()
        assert new["findings"][0].keys() >= old_finding.keys()
        assert ("center_mm" in new["findings"][0]) == is_ct


def test_file_has_the_assessments_and_lesion_sentences(tmp_path):
    save_report(reports.build_report(reports.build_positive_exam()), tmp_path)
    result = json.loads((tmp_path / RESULT_JSON).read_text())
    keys = ("headline", "exam_score", "exam_band", "exam_side", "density", "partial")
    assert [result[key] for key in keys] == ["1 mass marked.", 0.866, "elevated", "R", "c", False]
    assert result["breasts"]["L"] == {
        "score": 0.04,
        "imaged": True,
        "searched": ["LCC", "LMLO"],
        "not_searched": [],
    }
    keys = ("kind", "shape", "margin", "drivers")
    assert [result["findings"][0][key] for key in keys] == ["mass", "irregular", "spiculated", []]
    (lesion,) = result["lesions"]
    assert lesion["description"].startswith("Mass 1: 21 x 15 mm irregular mass")


def test_result_of_the_first_release_loads_with_its_lesions_and_failure(tmp_path):
    shutil.copy(FIRST_RELEASE_RESULT, tmp_path / RESULT_JSON)
    old = json.loads(FIRST_RELEASE_RESULT.read_text())
    report = load_report(tmp_path)
    assert [item.score for item in report.findings] == [item["score"] for item in old["findings"]]
    assert build_headline(report) == (
        "PARTIAL RESULT. 1 image of unknown side was not searched; 3 masses marked on the rest."
    )
    assert (report.exam_score, report.exam_band, report.software_version) == (None, None, "0.1.0")
    assert sum(item.topic == "Finding" for item in build_statements(report)) == 3


def test_missing_file_gives_none_and_a_damaged_one_raises(tmp_path):
    assert load_report(tmp_path) is None
    for content in ("{", "[]", "{}"):
        (tmp_path / RESULT_JSON).write_text(content)
        with pytest.raises(ValueError, match=r"Expecting|validation error"):
            load_report(tmp_path)


def test_report_loads_and_renders_without_heavy_libraries(tmp_path):
    shutil.copy(FIRST_RELEASE_RESULT, tmp_path / RESULT_JSON)
    script = """
import pathlib, sys
from breastcad_node.reporting.result_json import load_report
from breastcad_node.reporting.statements import build_statements
assert build_statements(load_report(pathlib.Path(sys.argv[1])))
print(sorted({"numpy", "pydicom", "torch", "PIL"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "[]\n"
