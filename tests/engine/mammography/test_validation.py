"""Only an image of a whole breast passes validation."""

from functools import cache

import cv2
import numpy as np
import pytest

from breastcad.core.cases import Outcome
from breastcad.core.categories import Side, View
from breastcad.core.errors import UnusableImageError
from breastcad.datasets.simulation.mammography_exams import simulate_exam
from breastcad.mammography.canonical import canonical_mammogram
from breastcad.mammography.validation import check_breast, check_completeness

SHAPE, SPACING_MM = (375, 300), (0.64, 0.64)
ROWS, COLUMNS = np.indices(SHAPE)


@cache
def get_views():
    return simulate_exam(3, outcome=Outcome.MALIGNANT, shape=SHAPE).views


def validate(stored, spacing_mm=SPACING_MM, *, transposed=False):
    stored = np.ascontiguousarray(stored, np.float32)
    check_completeness(stored, spacing_mm, transposed=transposed)
    check_breast(
        canonical_mammogram(
            stored,
            id="",
            side=Side.LEFT,
            view=View.CC,
            spacing_mm=spacing_mm,
            transposed=transposed,
        )
    )


def generate_noise(deviation, blur_px=0):
    noise = np.random.default_rng(0).normal(size=SHAPE)
    noise = cv2.GaussianBlur(noise, (0, 0), blur_px) if blur_px else noise
    return deviation * noise / noise.std()


def draw_object(mask, interior):
    return np.where(mask, 2000 + interior, 100) + generate_noise(10)


HALF_DISK = np.hypot(ROWS - 187, COLUMNS) < 140
INSERTS = 300 * (np.hypot(ROWS % 40 - 20, COLUMNS % 40 - 20) < 5)
TEXTURE = generate_noise(150, blur_px=3)
NON_BREASTS = {
    "blank": np.zeros(SHAPE),
    "unexposed": 100 + generate_noise(2),
    "flat field with heel effect": 2000 - COLUMNS + generate_noise(10),
    "correlated noise": 2000 + TEXTURE,
    "square test block": draw_object((abs(ROWS - 187) < 80) & (COLUMNS < 160), INSERTS),
    "semicircular test block": draw_object(HALF_DISK, INSERTS),
    "noise-free block": 2000.0 * HALF_DISK,
    "skull": draw_object(np.hypot(ROWS - 187, COLUMNS - 150) < 120, TEXTURE),
    "hip": draw_object(np.minimum(260, 290 - 0.4 * ROWS) > COLUMNS, TEXTURE),
    "limb": draw_object(
        70 + 60 * np.sin(ROWS / 120) > COLUMNS, TEXTURE / 5 + 500 * np.sin(COLUMNS / 9)
    ),
}


@pytest.mark.parametrize("name", NON_BREASTS)
def test_an_image_of_something_else_is_refused(name):
    with pytest.raises(UnusableImageError, match="breast"):
        validate(NON_BREASTS[name])


@pytest.mark.parametrize("index", range(4))
def test_a_whole_breast_passes_padded_transposed_or_noisy(index):
    view = get_views()[index]
    validate(view.pixels, view.spacing_mm)
    validate(np.pad(view.pixels, ((0, 0), (70, 70))), view.spacing_mm)
    validate(view.pixels.T, view.spacing_mm, transposed=True)
    validate(view.pixels + generate_noise(40), view.spacing_mm)


@pytest.mark.parametrize("index", range(4))
@pytest.mark.parametrize("fill_value", [0, 4095])
@pytest.mark.parametrize("band", [np.s_[187:], np.s_[:150], np.s_[170:210]])
def test_a_blank_band_across_the_breast_is_refused(index, fill_value, band):
    view = get_views()[index]
    stored = view.pixels.copy()
    stored[band] = fill_value
    with pytest.raises(UnusableImageError, match="part of the breast is missing"):
        validate(stored, view.spacing_mm)


def test_a_blank_anterior_half_is_refused():
    view = next(view for view in get_views() if view.side is Side.LEFT)
    stored = view.pixels.copy()
    stored[:, np.flatnonzero(stored.any(axis=0))[-1] // 2 :] = 0
    with pytest.raises(UnusableImageError, match="part of the breast is missing"):
        validate(stored, view.spacing_mm)
