import csv

import numpy as np
import pytest
from PIL import Image

from breastcad.core.cases import Outcome
from breastcad.radiomics.registry import NAMES, describe
from breastcad_node.dicom.writers.simulated_images import build_truth_segmentation
from tests.support.dicom_studies import get_simulated_scan, make_slices, save_datasets
from tests.support.site_exports import get_simulated_exam, run_breastcad, save_nifti, save_study


def run_radiomics(tmp_path, *arguments):
    run = run_breastcad("radiomics", *arguments, "--out", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        return run, list(csv.DictReader(file))


def parse_values(rows):
    return np.array([[float(row[name]) for name in NAMES] for row in rows])


def test_a_png_gives_the_same_descriptors_as_the_python_api(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(90, 120), dtype=np.uint8)
    rows, columns = np.indices(pixels.shape)
    masses = [np.hypot(rows - 30, columns - 30) < 12, np.hypot(rows - 60, columns - 85) < 15]
    Image.fromarray(pixels).save(tmp_path / "film.png")
    Image.fromarray(masses[0] | masses[1]).save(tmp_path / "drawn.png")
    _, rows = run_radiomics(tmp_path, tmp_path / "film.png", "--mask", tmp_path / "drawn.png")
    assert list(rows[0]) == ["patient_id", "image", "mass", "view", *NAMES]
    expected = [describe(pixels / np.float32(255), mask) for mask in masses]
    assert parse_values(rows) == pytest.approx(np.array(expected))


def test_a_directory_gives_nine_views_per_ct_mass_and_one_per_mammographic_mass(tmp_path):
    directory, (volume,), (mass,) = (
        tmp_path / "export",
        get_simulated_scan().images,
        get_simulated_scan().lesions,
    )
    mask = mass.region.dense(volume.hu.shape)
    save_nifti(directory / "scan.nii.gz", volume.hu, volume.to_patient)
    save_nifti(directory / "scan_mask.nii.gz", mask.astype(np.uint8), volume.to_patient)
    images = make_slices(PatientID="ct")
    save_datasets([*images, build_truth_segmentation(images, mask, Outcome.MALIGNANT)], directory)
    view = next(view for view in get_simulated_exam(1).views if view.masses)
    images = save_study(directory, "mg", get_simulated_exam(1), view_filter=view.side + view.view)
    outline = view.masses[0].region.dense(view.pixels.shape)[None]
    save_datasets([build_truth_segmentation(images, outline, Outcome.MALIGNANT)], directory)
    for name in ("broken.nii", "broken_mask.nii"):
        (directory / name).write_text("not NIfTI")

    run, rows = run_radiomics(tmp_path, directory)
    assert (run.exit_code, "'broken.nii' is damaged" in run.stderr) == (1, True)
    assert [row["patient_id"] for row in rows] == [""] * 9 + ["ct"] * 9 + ["mg"]
    assert np.isfinite(parse_values(rows)).all()
    areas = parse_values(rows)[:, NAMES.index("shape.geometry.area")]
    assert areas[:9] == pytest.approx(areas[9:18], rel=0.01)


def test_nothing_to_describe_is_an_error_and_writes_nothing(tmp_path):
    run = run_breastcad("radiomics", tmp_path, "--out", tmp_path / "out.csv")
    assert (run.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert "no outlined mass" in run.stderr
