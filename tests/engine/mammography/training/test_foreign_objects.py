import numpy as np
import pytest

from breastcad.mammography.training.foreign_objects import draw_foreign_object
from tests.support.synthetic_mammograms import BREAST, make_mammogram


@pytest.mark.parametrize("seed", range(20))
def test_object_is_brighter_than_tissue_and_stays_inside_the_breast(seed):
    tissue = make_mammogram(seed).pixels
    pixels = tissue.copy()
    draw_foreign_object(pixels, np.array([60.0, 30.0]), 0.4, np.random.default_rng(seed))
    assert tissue.max() < pixels.max() <= 1
    assert not pixels[~BREAST].any()
