from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from breastcad.core.images import View
from breastcad.mammography.bilateral.features import BILATERAL_FEATURE_NAMES, describe_pair
from breastcad.mammography.bilateral.tissue import BreastTissue, find_largest_rectangle
from tests.support.synthetic_mammograms import BREAST, COLUMNS, ROWS, make_mammogram

pytestmark = pytest.mark.filterwarnings("error")

SIMILARITY = np.array([name.startswith("similarity") for name in BILATERAL_FEATURE_NAMES])
WITHOUT_MASS, WITH_MASS = make_mammogram(0), make_mammogram(1, has_mass=True)


@pytest.fixture(scope="module")
def all_features():
    return dict(zip(BILATERAL_FEATURE_NAMES, describe_pair(WITHOUT_MASS, WITH_MASS), strict=True))


def test_the_groups_have_the_published_sizes():
    families = Counter(name.split(".")[1] for name in BILATERAL_FEATURE_NAMES)
    assert len(BILATERAL_FEATURE_NAMES) == 158
    assert families["whole"] + families["dense"] == 8
    assert SIMILARITY.sum() == 8 + 40
    assert families["cooccurrence"] + families["run_length"] == 80


@given(names=st.lists(st.sampled_from(BILATERAL_FEATURE_NAMES), max_size=6))
def test_a_subset_equals_the_same_features_of_the_full_set(names, all_features):
    assert describe_pair(WITHOUT_MASS, WITH_MASS, names).tolist() == [
        all_features[name] for name in names
    ]


def test_the_sides_may_be_swapped(all_features):
    assert describe_pair(WITH_MASS, WITHOUT_MASS) == pytest.approx(
        list(all_features.values()), abs=1e-5
    )


def test_a_breast_resembles_itself_and_other_features_take_the_greater_side(all_features):
    self_paired = np.array([describe_pair(image, image) for image in (WITHOUT_MASS, WITH_MASS)])
    assert self_paired[:, SIMILARITY] == pytest.approx(1, abs=1e-4)
    paired = np.array(list(all_features.values()))
    assert (paired == self_paired.max(axis=0))[~SIMILARITY].all()


def test_names_label_the_right_values(all_features):
    values = WITH_MASS.pixels[BREAST]
    assert all_features["whole.intensity.p95"] == pytest.approx(np.percentile(values, 95))
    assert all_features["dense.intensity.mean"] == pytest.approx(
        values[values >= np.median(values)].mean()
    )
    assert all_features["whole.area_mm2"] == pytest.approx(BREAST.sum() * 0.16)
    [density] = describe_pair(WITH_MASS, WITH_MASS, ["whole.percent_density"])
    assert density == pytest.approx(100 * np.pi * 15**2 / BREAST.sum(), rel=0.02)
    striped = replace(WITHOUT_MASS, pixels=np.float32(ROWS % 2 * 10 / 32 * BREAST))
    names = [f"whole.cooccurrence.contrast.{summary}" for summary in ("mean", "maximum")]
    assert describe_pair(striped, striped, names) == pytest.approx([75, 100])


def test_weber_maps_of_a_ramp():
    ramp = BreastTissue(replace(WITHOUT_MASS, pixels=np.float32(0.2 + ROWS / 200)))
    assert ramp.compute_weber_excitation(radius=2)[2:-2] == pytest.approx(0.5, abs=1e-5)
    assert ramp.compute_weber_orientation(radius=2)[2:-2] == pytest.approx(0.75)


def test_the_pectoral_muscle_is_left_out_of_an_oblique_view():
    muscle = ROWS / 80 + COLUMNS / 40 < 1
    square = np.ones_like(BREAST)
    image = replace(
        WITHOUT_MASS, breast=square, pixels=np.where(muscle, 0.9, 0.3).astype(np.float32)
    )
    oblique = replace(image, view=View.MLO)
    assert describe_pair(image, image, ["whole.intensity.p95"]) == pytest.approx(0.9)
    assert describe_pair(oblique, oblique, ["whole.intensity.p95"]) == pytest.approx(0.3)


@pytest.mark.parametrize("view", [View.CC, View.MLO])
@pytest.mark.parametrize("gray_level", [0, 1])
def test_a_flat_breast_gives_finite_values(view, gray_level):
    flat = replace(WITHOUT_MASS, view=view, pixels=np.float32(gray_level * BREAST))
    assert np.isfinite([describe_pair(flat, flat), describe_pair(flat, WITHOUT_MASS)]).all()


@given(arrays(bool, (6, 7), elements=st.booleans(), fill=st.nothing()).filter(np.any))
def test_the_central_rectangle_is_the_largest(mask):
    boxes = (
        mask[slice(*rows), slice(*columns)]
        for rows in combinations(range(7), 2)
        for columns in combinations(range(8), 2)
    )
    rectangle = mask[find_largest_rectangle(mask)]
    assert rectangle.all()
    assert rectangle.size == max(box.size for box in boxes if box.all())
