import cv2
import numpy as np

from breastcad.bundle.model_bundle import Bundle
from breastcad.core.cases import Outcome
from breastcad.core.images import Side, View
from breastcad.datasets.collection_files import read_grayscale_image, read_table
from breastcad.datasets.simulation.ct_scans import reorient_scan, simulate_scan
from breastcad.datasets.simulation.mammography_exams import simulate_exam
from breastcad.evaluation.image_index import DataSplit, TrainingImageIndex, compute_perceptual_hash
from breastcad.mammography.canonical import canonical_mammogram


def hash_after_lossy_export(pixels, spacing_mm):
    """Hash `pixels` after resampling, mirroring, a gamma change and JPEG compression."""
    square = cv2.resize(pixels / pixels.max(), None, fx=spacing_mm[1] / 0.3, fy=spacing_mm[0] / 0.3)
    jpeg = cv2.imencode(".jpg", np.rint(255 * square[:, ::-1] ** 0.9).astype(np.uint8))[1]
    stored = cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)
    return compute_perceptual_hash(
        canonical_mammogram(stored, id="", side=Side.LEFT, view=View.CC, spacing_mm=(0.3, 0.3))
    )


def test_only_indexed_mammograms_match_after_a_lossy_export():
    exams = [simulate_exam(seed, outcome=Outcome.NORMAL, shape=(480, 400)) for seed in range(3)]
    index = TrainingImageIndex.from_cases([exams[0].labelled()], [exams[1].labelled()])
    for exam, expected in zip(exams, (DataSplit.TRAINING, DataSplit.VALIDATION, None), strict=True):
        for view in exam.views:
            assert (
                index.find_split([hash_after_lossy_export(view.pixels, view.spacing_mm)])
                is expected
            )


def test_a_scan_matches_in_any_axis_order():
    known, other = (
        simulate_scan(seed, outcome=Outcome.NORMAL, shape=(48, 60, 64), spacing_mm=1.2)
        for seed in range(2)
    )
    index = TrainingImageIndex.from_cases([known], [])
    assert index.find_split(
        map(compute_perceptual_hash, reorient_scan(known, axes=(2, 0, 1), flips=(1,)).images)
    )
    assert not index.find_split(map(compute_perceptual_hash, other.images))


def test_the_default_bundle_indexes_its_training_and_validation_films(shared_data):
    index, directory = (
        Bundle.load().manifest.provenance["mammography"].seen,
        shared_data / "cbis-ddsm",
    )
    rows = {row["split"]: row for row in read_table(directory / "images.csv")}
    for split, expected in (("train", DataSplit.TRAINING), ("validation", DataSplit.VALIDATION)):
        row = rows[split]
        pixels = read_grayscale_image(directory / "images" / f"{row['image']}.jpg")
        spacing_mm = float(row["row_mm"]), float(row["col_mm"])
        assert index.find_split([hash_after_lossy_export(pixels, spacing_mm)]) is expected
