import csv
import json

import numpy as np
import pytest

from breastcad.core.cases import Outcome
from breastcad.evaluation.auc import auc, delong
from breastcad_node.dicom.writers.simulated_images import build_truth_segmentation
from tests.peers.chromium import launch_chromium
from tests.support.dicom_studies import get_simulated_scan, make_slices, save_datasets
from tests.support.site_exports import (
    get_simulated_exam,
    run_breastcad,
    run_evaluate,
    save_nifti,
    save_study,
    write_outcomes,
)

INJECTION_ID = "=<img src=x onerror=alert(1)>"
PATIENTS = {
    "001": (1, Outcome.MALIGNANT, 5),
    "002": (2, Outcome.MALIGNANT, 3),
    "003": (3, Outcome.BENIGN, 4),
    INJECTION_ID: (4, Outcome.NORMAL, 1),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """MLO pairs with outlines, an occult cancer, and two exams that fail."""
    directory = tmp_path_factory.mktemp("site") / "export"
    lines = ["Audit", "Patient ID;Outcome;Density;Reader A"]
    for patient, (seed, outcome, rating) in PATIENTS.items():
        images = save_study(
            directory / str(seed), patient, get_simulated_exam(seed, outcome), view_filter="MLO"
        )
        views = [view for view in get_simulated_exam(seed, outcome).views if view.view == "MLO"]
        for image, view in zip(images, views, strict=True):
            masks = [mass.region.dense(view.pixels.shape)[None] for mass in view.masses]
            save_datasets(
                [build_truth_segmentation([image], mask, outcome) for mask in masks],
                directory / "marks",
            )
        lines.append(f"{patient};{outcome};{'AB'[seed % 2]};{rating}")

    hidden = get_simulated_exam(5, Outcome.NORMAL)
    image, *_ = save_study(directory / "hidden", "hidden", hidden, view_filter="MLO")
    mask = np.zeros((1, *image.pixel_array.shape), bool)
    row, column = 230, 50 if image.ImageLaterality == "L" else -70
    mask[0, row : row + 20, column : column + 20] = True
    save_datasets([build_truth_segmentation([image], mask, Outcome.MALIGNANT)], directory / "marks")
    save_study(
        directory / "a",
        "sideless",
        get_simulated_exam(1),
        view_filter="LCC",
        StudyInstanceUID="2.25.1",
        ImageLaterality="",
        SeriesDescription=None,
    )
    save_study(
        directory / "b", "cut", get_simulated_exam(1), view_filter="CC", StudyInstanceUID="2.25.2"
    )
    truncated = min((directory / "b").iterdir())
    truncated.write_bytes(truncated.read_bytes()[:-5000])
    write_outcomes(
        directory,
        *lines,
        "hidden;malignant;A;",
        "sideless;normal;;",
        "cut;malignant;;",
        "gone;normal;;",
    )
    run, figures = run_evaluate(directory)
    output_directory = directory.with_name("export-report")
    with (output_directory / "scores.csv").open() as file:
        return directory, output_directory, run, figures, list(csv.DictReader(file))


def test_scores_are_those_of_analyze_without_the_outlines(site, tmp_path):
    directory, _, _, figures, scores = site
    run_breastcad(
        "analyze", directory / "1", directory / "hidden", "--out", tmp_path, "--format", "cad-sr"
    )
    by_study = {row["study_uid"]: float(row["score"]) for row in scores}
    results = list(tmp_path.glob("*/result.json"))
    assert len(results) == 2
    for path in results:
        expected = json.loads(path.read_bytes())["exam_score"]
        assert by_study[path.parent.name] == pytest.approx(expected, abs=1e-3)
    cancer = [row["outcome"] == "malignant" for row in scores]
    assert figures["exam_auc"] == pytest.approx(auc(list(by_study.values()), cancer))


def test_an_exam_that_fails_in_whole_or_in_part_is_listed_and_never_scored(site):
    _, _, run, figures, scores = site
    assert run.exit_code == 0
    assert (figures["patients"], figures["exams_scored"], figures["held_out"]) == (7, 5, True)
    assert {failure["patient_id"] for failure in figures["failed"]} == {"sideless", "cut"}
    assert {row["patient_id"] for row in scores} == {
        "001",
        "002",
        "003",
        f"'{INJECTION_ID}",
        "hidden",
    }
    assert [problem["line"] for problem in figures["problems"]] == [10]
    assert "'sideless'" in run.stderr


def test_the_report_files_are_readable_only_by_their_owner(site):
    modes = {path.name: path.stat().st_mode & 0o777 for path in site[1].iterdir()}
    del modes["work"]
    assert modes == dict.fromkeys(("report.html", "figures.json", "scores.csv"), 0o600)
    assert (site[1] / "work" / "exams").stat().st_mode & 0o777 == 0o700


def test_a_reader_is_compared_on_the_commonly_scored_exams(site):
    *_, figures, scores = site
    by_patient = {row["patient_id"].lstrip("'"): float(row["score"]) for row in scores}
    _, outcomes, ratings = zip(*PATIENTS.values(), strict=True)
    paired_scores = [[by_patient[patient] for patient in PATIENTS], ratings]
    difference = delong(
        paired_scores, [outcome is Outcome.MALIGNANT for outcome in outcomes]
    ).difference(0, 1)
    name, exams, auc_interval, _, gain, p = figures["modalities"]["mammography"]["tables"][
        "Exam AUC"
    ]["rows"][1]
    assert (name, exams, auc_interval["value"]) == ("Reader A", 4, 0.75)
    assert (gain["value"], p["p"]) == pytest.approx((difference.value, difference.p))


def test_the_report_is_self_contained_and_escapes_user_text(site):
    _, output_directory, _, figures, _ = site
    with launch_chromium() as browser:
        page, requested = browser.new_page(viewport={"width": 400, "height": 800}), []
        page.on("request", lambda request: requested.append(request.url))
        page.goto((output_directory / "report.html").as_uri())
        text = page.inner_text("body")
        assert page.locator("svg polyline").count() == 3
        assert page.evaluate("[...document.images].every(image => image.naturalWidth == 200)")
        assert (
            "hidden" in page.locator("figure", has=page.get_by_alt_text("Missed")).last.inner_text()
        )
        assert page.evaluate("document.documentElement.scrollWidth") == 400
    assert [url for url in requested if not url.startswith("data:")] == [requested[0]]
    for phrase in (
        *(figures["bundles"][0], "Held out.", "on simulated exams", "Research use only"),
        *("By density", "AUC by view and fused", "cueing angle", "are not probabilities of cancer"),
        *("sideless", "line 10: patient 'gone'"),
    ):
        assert phrase in text


def test_a_scan_scores_the_same_from_dicom_and_from_nifti(tmp_path):
    (volume,), (mass,) = get_simulated_scan().images, get_simulated_scan().lesions
    directory = tmp_path / "export"
    save_datasets(make_slices(PatientID="dicom"), directory)
    save_nifti(directory / "nifti" / "image.nii", volume.hu, volume.to_patient)
    mask = mass.region.dense(volume.hu.shape).astype(np.uint8)
    save_nifti(directory / "nifti" / "mask.nii", mask, volume.to_patient)
    write_outcomes(directory, "patient_id,outcome", "dicom,benign", "nifti,malignant")
    _, figures = run_evaluate(directory, output_directory=tmp_path)

    with (tmp_path / "scores.csv").open() as file:
        first, second = (float(row["score"]) for row in csv.DictReader(file))
    assert first == pytest.approx(second, abs=0.01)
    ct = figures["modalities"]["ct"]
    assert ct["measures"]["Malignant masses marked"]["value"] == 1
    assert ct["tables"]["Table 2. The U-Net's outlines"]["rows"][0][2] > 0.7
