import numpy as np
import pytest
from scipy import ndimage

from breastcad.core.cases import Outcome
from breastcad.core.images import Side, View
from breastcad.datasets.simulation.mammography_exams import simulate_exam

SHAPE = (480, 380)


@pytest.fixture(scope="module")
def cancer():
    return simulate_exam(3, outcome=Outcome.MALIGNANT, shape=SHAPE)


def test_an_exam_has_four_twelve_bit_views_in_standard_orientation(cancer):
    assert {(v.side, v.view) for v in cancer.views} == {
        (side, view) for side in Side for view in (View.CC, View.MLO)
    }
    for view in cancer.views:
        assert (view.pixels.shape, view.pixels.dtype) == (SHAPE, np.uint16)
        assert 1000 < view.pixels.max() <= 4095
        chest_wall, air = (-1, 0) if view.side is Side.RIGHT else (0, -1)
        assert view.pixels[:, chest_wall].any()
        assert not view.pixels[:, air].any()


def test_a_seed_always_gives_the_same_exam_and_another_seed_does_not(cancer):
    same, other = (simulate_exam(seed, outcome=Outcome.MALIGNANT, shape=SHAPE) for seed in (3, 4))
    assert np.array_equal(cancer.views[3].pixels, same.views[3].pixels)
    assert not np.array_equal(cancer.views[3].pixels, other.views[3].pixels)


def test_cancer_and_normal_exams_of_one_seed_differ_only_at_the_mass(cancer):
    normal = simulate_exam(3, outcome=Outcome.NORMAL, shape=SHAPE)
    assert not normal.labelled().lesions
    for before, after in zip(normal.views, cancer.views, strict=True):
        change = after.pixels.astype(int) - before.pixels
        truth = np.zeros(SHAPE, bool)
        for mass in after.masses:
            truth |= mass.region.dense(SHAPE)
            assert change[truth].mean() > 500
        assert not change[~ndimage.maximum_filter(truth, 70)].any()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("outcome", [Outcome.BENIGN, Outcome.MALIGNANT])
def test_a_mass_lies_in_one_breast_at_one_depth_in_both_views(seed, outcome):
    case = simulate_exam(seed, outcome=outcome, shape=SHAPE).labelled()
    observations = [(image, lesion) for image in case.images for lesion in case.get_lesions(image)]
    assert [image.view for image, _ in observations] == [View.CC, View.MLO]
    assert len({image.side for image, _ in observations}) == 1
    depths = [lesion.region.center[1] / image.pixels.shape[1] for image, lesion in observations]
    assert depths[0] == pytest.approx(depths[1], abs=0.03)
    for image, lesion in observations:
        assert lesion.outcome is outcome
        mask = lesion.region.dense(image.pixels.shape)
        assert image.pixels[mask].mean() > image.pixels[image.breast].mean() + 0.2
