import numpy as np
import pytest

from breastcad.core.cases import Outcome
from breastcad.datasets.simulation.mammography_exams import simulate_exam
from breastcad_node.dicom.writers.simulated_images import (
    build_exam_datasets,
    build_truth_segmentation,
)
from tests.peers.validators import run_dciodvfy
from tests.support.dicom_studies import (
    get_simulated_exam,
    make_four_views,
    make_slices,
    make_view,
    save_datasets,
)


@pytest.mark.parametrize("make_images", [make_four_views, lambda: make_slices()[:1]])
def test_simulated_images_conform(make_images, tmp_path):
    for path in save_datasets(make_images(), tmp_path):
        assert run_dciodvfy(path) == []


def test_uids_are_derived_from_the_pixels():
    normal = simulate_exam(get_simulated_exam().seed, outcome=Outcome.NORMAL, shape=(750, 600))
    first, again, other = (
        build_exam_datasets(exam)[0]
        for exam in (get_simulated_exam(), get_simulated_exam(), normal)
    )
    assert first.SOPInstanceUID == again.SOPInstanceUID
    assert first.StudyInstanceUID != other.StudyInstanceUID


def test_two_masses_on_one_image_have_distinct_marks():
    image = make_view("RCC")
    masks = np.zeros((2, 1, image.Rows, image.Columns), bool)
    masks[0, 0, 10:20, 10:20] = masks[1, 0, 50:60, 50:60] = True
    first, second, again = (
        build_truth_segmentation([image], masks[n], Outcome.BENIGN) for n in (0, 1, 0)
    )
    assert first.SOPInstanceUID == again.SOPInstanceUID != second.SOPInstanceUID
