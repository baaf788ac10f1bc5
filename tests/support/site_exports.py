"""Builders of small site exports, and runners of the commands that read them."""

import json
from functools import cache

import numpy as np
import SimpleITK
from PIL import Image
from typer.testing import CliRunner

from breastcad.core.cases import Outcome
from breastcad.datasets.simulation.mammography_exams import simulate_exam
from breastcad_node.cli.main import app
from breastcad_node.dicom.writers.simulated_images import build_exam_datasets
from tests.support.dicom_studies import save_datasets, set_attributes


def run_breastcad(*arguments):
    """Run a command. A batch runs in this process unless `arguments` say otherwise."""
    if (
        arguments[0] in ("analyze", "evaluate", "train", "radiomics")
        and "--workers" not in arguments
    ):
        arguments = (*arguments, "--workers", 0)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def run_evaluate(directory, *options, output_directory=None):
    """Run `breastcad evaluate`; return its result and its figures.json."""
    output_directory = output_directory or directory.with_name(f"{directory.name}-report")
    invocation = run_breastcad(
        "evaluate",
        directory,
        "--outcomes",
        directory / "outcomes.csv",
        "--out",
        output_directory,
        *options,
    )
    return invocation, json.loads((output_directory / "figures.json").read_bytes())


def write_outcomes(directory, *lines):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "outcomes.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return directory / "outcomes.csv"


@cache
def get_simulated_exam(seed, outcome=Outcome.MALIGNANT):
    return simulate_exam(seed, outcome=outcome, shape=(480, 400))


def save_study(directory, patient, exam, *, view_filter="", **attributes):
    """Save as DICOM the views whose names, such as "LMLO", contain `view_filter`."""
    images = [
        set_attributes(image, PatientID=patient, **attributes)
        for image in build_exam_datasets(exam)
        if view_filter in image.ImageLaterality + image.ViewPosition
    ]
    save_datasets(images, directory)
    return images


def save_png(directory, patient, view):
    """Save `view` as a 16-bit PNG, with a mask file if it has a mass."""
    directory.mkdir(parents=True, exist_ok=True)
    name = f"{patient}_{view.side}_{view.view}"
    Image.fromarray(view.pixels.astype(np.uint16)).save(directory / f"{name}.png")
    for mass in view.masses:
        Image.fromarray(mass.region.dense(view.pixels.shape)).save(directory / f"{name}_mask.png")
    return directory / f"{name}.png"


def save_nifti(path, values, to_patient):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = SimpleITK.GetImageFromArray(values)
    image.SetSpacing(to_patient.steps[::-1].tolist())
    image.SetDirection((to_patient.linear / to_patient.steps)[:, ::-1].ravel().tolist())
    image.SetOrigin(to_patient.offset.tolist())
    SimpleITK.WriteImage(image, path)
    return path


def write_png_export(directory, views):
    """Write one patient per entry of `views`, malignant if the view has a mass."""
    lines = ["patient_id,outcome,row_mm,col_mm"]
    for patient, view in views.items():
        save_png(directory, patient, view)
        outcome = Outcome.MALIGNANT if view.masses else Outcome.NORMAL
        lines.append(",".join(map(str, (patient, outcome, *view.spacing_mm))))
    write_outcomes(directory, *lines)
    return directory
