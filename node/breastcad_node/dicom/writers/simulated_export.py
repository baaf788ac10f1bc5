"""Simulated patients as a site would export them: DICOM, the truth, and a table of outcomes."""

import csv
import json
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.categories import FindingKind
from breastcad.core.geometry import Region
from breastcad.core.images import Volume
from breastcad.datasets.simulation.mammography_exams import SimulatedView, simulate_exam
from breastcad_node.dicom.coordinates import to_image_points
from breastcad_node.dicom.writers.simulated_images import (
    build_exam_datasets,
    build_scan_datasets,
    build_truth_segmentation,
)

_COLUMNS = ("patient_id", "outcome")


def export_exam(
    output_directory: Path,
    seed: int,
    *,
    outcome: Outcome,
    shape: tuple[int, ...],
    write_marks: bool,
) -> tuple[str, Outcome]:
    """Simulate a four-view exam, write the patient's directory, and return her ID and outcome.

    Args:
        shape: The rows and columns of each image.
        write_marks: Also write each lesion's true outline as a SEG.
    """
    exam = simulate_exam(seed, outcome=outcome, shape=(shape[0], shape[1]))
    images = build_exam_datasets(exam)
    directory = output_directory / images[0].PatientID
    uids = _save_datasets(images, _clear_directory(directory), "image")
    masses, clusters, marks = [], [], []
    for view, image, uid in zip(exam.views, images, uids, strict=True):
        masses += [_describe_region(view, uid, mass.region, outcome) for mass in view.masses]
        clusters += [
            _describe_region(view, uid, item.region, outcome) | {"calcification_count": item.count}
            for item in view.clusters
        ]
        marks += [(view, image, mass.region, FindingKind.MASS) for mass in view.masses]
        marks += [(view, image, item.region, FindingKind.CALCIFICATIONS) for item in view.clusters]
    if write_marks:
        segmentations = (
            build_truth_segmentation([image], region.dense(view.pixels.shape)[None], outcome, kind)
            for view, image, region, kind in marks
        )
        _save_datasets(segmentations, directory, "mark")
    _write_truth(directory, images[0].StudyInstanceUID, exam.outcome, masses, clusters)
    return directory.name, exam.outcome


def export_scan(
    output_directory: Path, case: LabeledCase[Volume], *, write_marks: bool
) -> tuple[str, Outcome]:
    """Write `case` as a patient's directory, like `export_exam`, and return her ID and outcome."""
    (volume,), directory = case.images, output_directory / case.patient
    uids = _save_datasets(build_scan_datasets(case), _clear_directory(directory), "image")
    masses = [
        {
            "sop_instance_uid": uids[round(lesion.region.center[0])],
            "side": volume.side,
            "outcome": lesion.outcome,
            "center": to_image_points(lesion.region.center[1:]).round(2).tolist(),
            "center_mm": volume.to_patient(lesion.region.center).round(2).tolist(),
            "volume_mm3": round(lesion.region.size * float(volume.to_patient.steps.prod()), 2),
        }
        for lesion in case.lesions
    ]
    if write_marks:
        _save_datasets(
            (_build_scan_mark(case, lesion) for lesion in case.lesions), directory, "mark"
        )
    _write_truth(directory, next(build_scan_datasets(case)).StudyInstanceUID, case.outcome, masses)
    return directory.name, case.outcome


def record_outcome(output_directory: Path, patient_id: str, outcome: Outcome) -> None:
    """Add or replace one row of outcomes.csv, so that several runs can fill one directory."""
    path = output_directory / "outcomes.csv"
    rows = list(csv.reader(path.read_text("utf-8-sig").splitlines())) if path.exists() else []
    other_rows = [row for row in rows if row and row[0] != patient_id] or [list(_COLUMNS)]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([*other_rows, [patient_id, outcome]])


def _describe_region(
    view: SimulatedView, uid: str, region: Region, outcome: Outcome
) -> dict[str, Any]:
    return {
        "sop_instance_uid": uid,
        "side": view.side,
        "view": view.view,
        "outcome": outcome,
        "center": to_image_points(region.center).round(2).tolist(),
        "area_mm2": round(region.size * float(np.prod(view.spacing_mm)), 2),
    }


def _build_scan_mark(case: LabeledCase[Volume], lesion: Lesion) -> Dataset:
    slice_range = lesion.region.box[0]
    images = list(islice(build_scan_datasets(case), slice_range.start, slice_range.stop))
    mask = lesion.region.dense(case.images[0].hu.shape)[slice_range]
    return build_truth_segmentation(images, mask, lesion.outcome or case.outcome)


def _clear_directory(directory: Path) -> Path:
    """Create `directory` or delete the objects of an earlier run from it, and return it."""
    directory.mkdir(parents=True, exist_ok=True)
    for path in (*directory.glob("image-*.dcm"), *directory.glob("mark-*.dcm")):
        path.unlink()
    return directory


def _save_datasets(images: Iterable[Dataset], directory: Path, prefix: str) -> list[str]:
    """Save `images` under numbered names, and return their SOP Instance UIDs."""
    uids = []
    for number, image in enumerate(images, start=1):
        image.save_as(directory / f"{prefix}-{number:04}.dcm")
        uids.append(image.SOPInstanceUID)
    return uids


def _write_truth(
    directory: Path,
    study_uid: str,
    outcome: Outcome,
    masses: Sequence[dict[str, Any]],
    clusters: Sequence[dict[str, Any]] = (),
) -> None:
    truth = {
        "patient_id": directory.name,
        "study_instance_uid": study_uid,
        "outcome": outcome,
        "masses": masses,
        "calcifications": clusters,
    }
    (directory / "truth.json").write_text(json.dumps(truth, indent=2) + "\n")
