import csv
from pathlib import Path

import numpy as np
import pytest
from pydicom import dcmread

from breastcad.core.cases import Outcome
from breastcad_node.dicom.writers.simulated_images import build_truth_segmentation
from breastcad_node.reporting.outcome import Status
from tests.support.admin_table import SQLITE_ONLY, job_table  # noqa: F401
from tests.support.node_archive import save_analyzed_exam
from tests.support.site_exports import run_breastcad

pytestmark = SQLITE_ONLY


@pytest.fixture
def node(job_table, spool, monkeypatch):  # noqa: F811
    """Two analyzed exams of one patient, the first with a SEG of breastcad's, and a failed job."""
    monkeypatch.setenv("BREASTCAD_DATA_DIR", str(spool.root))
    for number, score in ((1, 0.9), (2, 0.1)):
        save_analyzed_exam(spool.root, number, score, marked_side="R", PatientID="SECRET")
        job_id = job_table.finish_analysis(
            Status.ANALYZED, {"exam_score": score}, patient_id="SECRET", accession="ACC77"
        )
        results_directory = Path(f"studies/{number}/results-{number}-1")
        job_table.update_job(job_id, folder=results_directory, study_date="20240317")
    job_table.finish_analysis(Status.FAILED)
    image = dcmread(spool.root / "studies/1/R.dcm")
    mask = np.zeros((1, image.Rows, image.Columns), bool)
    mask[0, 230:250, -70:-50] = True
    segmentation = build_truth_segmentation([image], mask, Outcome.MALIGNANT)
    segmentation.Manufacturer, segmentation.ContentCreatorName = "breastcad", ""
    segmentation.SegmentSequence[0].SegmentAlgorithmType = "AUTOMATIC"
    segmentation.save_as(spool.root / "studies/1/results-1-1/seg.dcm")
    return spool.root


def export(directory, *options):
    run = run_breastcad("jobs", "export", "--out", directory, "--workers", 0, *options)
    tables = {path.stem: path.read_text() for path in directory.glob("*.csv")}
    return run, tables, list(csv.DictReader(tables.get("exams", "").splitlines()))


def test_the_tables_hold_scores_and_descriptors_and_no_identifier(node, tmp_path):
    run, tables, exams = export(tmp_path / "out", "--descriptors")
    assert (run.exit_code, "such as job 3" in run.stderr) == (0, True)
    assert {(row["exam_score"], row["year"]) for row in exams} == {("0.9", "2024"), ("0.1", "2024")}
    assert len({row["patient"] for row in exams}) == 1
    (descriptors,) = csv.DictReader(tables["descriptors"].splitlines())
    first = next(row["exam"] for row in exams if row["exam_score"] == "0.9")
    assert (descriptors["exam"], descriptors["image"]) == (first, "RCC")
    assert tables["findings"].count(",mass,R,CC,") == 2
    for identifier in ("SECRET", "SIMULATED", "ACC77", "20240317", "2.25.", "1.2."):
        assert identifier not in "".join(tables.values())


def test_pseudonyms_repeat_only_under_the_same_key(node, tmp_path):
    (tmp_path / "key").write_bytes(bytes(range(32)))
    options = [("--key", tmp_path / "key")] * 2 + [()] * 2
    rows = [export(tmp_path / "out", 2, *each)[2] for each in options]
    assert [len(each) for each in rows] == [1] * 4
    assert (rows[0] == rows[1], len({each[0]["patient"] for each in rows})) == (True, 3)
    (tmp_path / "key").write_text("password")
    assert "has 8 bytes" in export(tmp_path / "out", *options[0])[0].stderr


def test_radiomics_describes_the_nodes_own_outlines(node, tmp_path):
    run = run_breastcad("radiomics", node / "studies", "--out", tmp_path / "descriptors.csv")
    (row,) = csv.DictReader((tmp_path / "descriptors.csv").read_text().splitlines())
    assert (run.exit_code, row["patient_id"], row["mass"]) == (0, "SECRET", "1")
