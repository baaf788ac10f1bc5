import json

import numpy as np
import pytest
from typer.testing import CliRunner

from breastcad_node.cli.main import app
from breastcad_node.dicom.readers.study_reader import read_study


def run_simulate(directory, options):
    return CliRunner().invoke(app, ["simulate", "--out", str(directory), *options.split()])


def read_export(directory):
    return read_study(sorted(directory.glob("*.dcm"))), json.loads(
        (directory / "truth.json").read_text()
    )


def test_exams_are_written_with_truth_and_outcome_table(tmp_path):
    assert run_simulate(tmp_path, "--count 3 --seed 7 --size 400x500").exit_code == 0
    assert (tmp_path / "outcomes.csv").read_text().split() == [
        "patient_id,outcome",
        "simulated-exam-7,malignant",
        "simulated-exam-8,benign",
        "simulated-exam-9,normal",
    ]
    study, truth = read_export(tmp_path / "simulated-exam-7")
    images = {source.image.id: source.image for source in study.mammograms}
    assert [image.stored_shape for image in images.values()] == [(500, 400)] * 4
    assert study.identity.PatientID == truth["patient_id"]
    assert len(truth["masses"]) == 2
    for mass in truth["masses"]:
        image = images[mass["sop_instance_uid"]]
        index = np.rint(image.to_stored.inverse(np.subtract(mass["center"], 0.5)[::-1])).astype(int)
        assert image.pixels[tuple(index)] > np.percentile(image.pixels[image.breast], 80)


def test_scan_replaces_the_earlier_scan_of_its_patient(tmp_path):
    assert run_simulate(tmp_path, "--modality ct --size 64x64x80 --outcome normal").exit_code == 0
    assert run_simulate(tmp_path, "--modality ct --size 72x64x56 --outcome benign").exit_code == 0
    assert (tmp_path / "outcomes.csv").read_text().split()[1:] == ["simulated-scan-1,benign"]
    study, truth = read_export(tmp_path / "simulated-scan-1")
    (source,), (mass,) = study.volumes, truth["masses"]
    assert source.volume.hu.shape == (56, 64, 72)
    index, row, column = source.volume.to_patient.inverse(mass["center_mm"])
    assert source.headers[round(index)].SOPInstanceUID == mass["sop_instance_uid"]
    assert mass["center"] == pytest.approx([column + 0.5, row + 0.5], abs=0.02)


@pytest.mark.parametrize("size", ["huge", "700x700x500", "10x10", "99999x500"])
def test_invalid_size_is_rejected(size, tmp_path):
    run = run_simulate(tmp_path, f"--size {size}")
    assert (run.exit_code, list(tmp_path.iterdir())) == (2, [])


@pytest.mark.parametrize(
    ("options", "count"),
    [("--size 400x500", 2), ("--modality ct --size 72x64x56 --scanner spiral", 1)],
)
def test_truth_is_written_as_marks_that_the_node_reads(tmp_path, options, count):
    assert run_simulate(tmp_path, f"{options} --outcome benign --marks").exit_code == 0
    (directory,) = tmp_path.glob("simulated-*")
    study, truth = read_export(directory)
    assert ["benign" in label for label in study.mark_labels.values()] == [True] * count
    for source in study.volumes:
        center_mm = source.volume.to_patient(study.marks[0].center)
        assert center_mm == pytest.approx(truth["masses"][0]["center_mm"], abs=0.1)
    assert run_simulate(tmp_path, f"{options} --outcome benign").exit_code == 0
    assert not read_export(directory)[0].marks


def test_varied_scan_has_a_mark_for_each_mass(tmp_path):
    assert run_simulate(tmp_path, "--modality ct --varied 3 --seed 100000 --marks").exit_code == 0
    study, truth = read_export(tmp_path / "varied-scan-100000")
    centers_mm = [study.volumes[0].volume.to_patient(mark.center) for mark in study.marks]
    expected = [mass["center_mm"] for mass in truth["masses"]]
    assert np.sort(centers_mm, axis=0) == pytest.approx(np.sort(expected, axis=0), abs=0.1)
    assert run_simulate(tmp_path, "--varied 3").exit_code == 2


def test_a_malignant_exam_with_fine_pixels_has_a_cluster_on_both_views(tmp_path):
    assert run_simulate(tmp_path, "--size 800x1600 --outcome malignant --marks").exit_code == 0
    study, truth = read_export(tmp_path / "simulated-exam-1")
    assert sorted(cluster["view"] for cluster in truth["calcifications"]) == ["CC", "MLO"]
    assert sum("calcification" in label for label in study.mark_labels.values()) == 2
    images = {source.image.id: source.image for source in study.mammograms}
    for cluster in truth["calcifications"]:
        column, row = map(round, cluster["center"])
        stored = images[cluster["sop_instance_uid"]].source.load().astype(float)
        inside, beside = (
            stored[row - 40 : row + 40, c - 40 : c + 40] for c in (column, column + 90)
        )
        assert np.abs(np.diff(inside)).max() > 2 * np.abs(np.diff(beside)).max()
