"""`evaluate` and `train` on a site's calcifications."""

import numpy as np
import pytest
import torch
from PIL import Image

from breastcad import Bundle, Lesion, Outcome
from breastcad_node.research.ground_truth import _apply_label_kind
from tests.support.calcified_images import SHAPE, make_stored_pixels, render_test_cluster
from tests.support.site_exports import run_breastcad, run_evaluate, write_outcomes


def write_export(directory, *, cancer_count, normal_count, coarse_count=0):
    """Write one picture per patient. Each cancer is a cluster with a mask."""
    directory.mkdir()
    mask = np.zeros(SHAPE, bool)
    mask[290:430, 110:250] = True
    Image.fromarray(mask).save(directory / "calc_mask.png")
    lines = ["patient_id,outcome,pixel_mm,file,mask"]
    for number in range(cancer_count + normal_count + coarse_count):
        is_cancer = number < cancer_count
        stored = make_stored_pixels(render_test_cluster() if is_cancer else None, seed=number)
        Image.fromarray(stored).save(directory / f"p{number}_L_CC.png", compress_level=0)
        pixel_mm = 0.1 if number < cancer_count + normal_count else 0.2
        outcome, mask_name = ("malignant", "calc_mask.png") if is_cancer else ("normal", "")
        lines.append(f"p{number},{outcome},{pixel_mm},p{number}_L_CC.png,{mask_name}")
    return write_outcomes(directory, *lines)


def test_evaluate_measures_clusters_apart_from_masses_on_the_images_searched(tmp_path):
    table = write_export(tmp_path / "site", cancer_count=2, normal_count=2, coarse_count=1)
    _, figures = run_evaluate(table.parent)
    measures = figures["modalities"]["mammography"]["measures"]
    assert measures["Malignant calcification clusters marked"]["value"] == 1
    assert measures["False calcification marks per image"]["value"] == 0
    page = (tmp_path / "site-report" / "report.html").read_text("utf-8")
    assert "Malignant calcification clusters found" in page
    assert "On the 4 images that were searched for calcifications" in page
    assert "An FROC curve needs malignant masses" in page


def test_train_fine_tunes_the_search_on_marked_clusters(tmp_path):
    table = write_export(tmp_path / "site", cancer_count=10, normal_count=10)
    options = ("--outcomes", table, "--out", tmp_path / "tuned", "--effort", 0.005)
    assert run_breastcad("train", table.parent, *options).exit_code == 0
    before, after = (
        each.calcifications for each in (Bundle.load(), Bundle.load(tmp_path / "tuned"))
    )
    assert "fine-tuned on 12 of the site's patients, 6 with a malignant" in after.spec.evidence
    assert after.spec.evidence in (tmp_path / "tuned" / "MODEL_CARD.md").read_text("utf-8")
    assert not torch.equal(before.spot_network[-1].weight, after.spot_network[-1].weight)
    assert after.spec.thresholds == before.spec.thresholds  # Six images cannot set them.


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("", (True, False)),
        ("noncalcified nodule", (True, False)),
        ("mass without calcifications", (True, False)),
        ("pleomorphic microcalcs", (False, True)),
        ("mass with calcifications", (True, True)),
        ("vascular calcification", (False, False)),
    ],
)
def test_a_marks_label_gives_its_kind(label, expected):
    lesion = _apply_label_kind(Lesion("image", None, Outcome.BENIGN), label)
    assert (lesion.is_mass, lesion.has_calcifications) == expected
