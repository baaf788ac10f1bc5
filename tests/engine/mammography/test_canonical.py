import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from breastcad.core.categories import Side, View
from breastcad.core.errors import UnusableImageError
from breastcad.mammography.anatomy import segment_pectoral_muscle
from breastcad.mammography.canonical import canonical_mammogram, to_canonical_region
from breastcad.mammography.nipple import locate_nipple

SPOT_MM = np.array([90.0, 40.0])


def draw_breast(spacing_mm=(0.2, 0.2), *, muscle=False):
    """Half an ellipse, 160 by 100 mm, with a bright spot."""
    rows, columns = (
        (np.arange(round(mm / step)) + 0.5) * step
        for mm, step in zip((200, 160), spacing_mm, strict=True)
    )
    rows = rows[:, None]
    breast = np.hypot((rows - 100) / 80, columns / 100) < 1
    spot = np.exp(-((rows - SPOT_MM[0]) ** 2 + (columns - SPOT_MM[1]) ** 2) / 18)
    pixels = breast * (1200 + 2000 * spot - 3 * columns)
    if muscle:
        pixels = np.where(rows / 130 + columns / 50 < 1, 2000, np.maximum(pixels, 0))
        pixels[(pixels == 0) & (rows < 100) & (columns < 80)] = 1000
    return pixels.astype(np.uint16)


def make_canonical(stored, spacing_mm=(0.2, 0.2), view=View.CC, **orientation):
    return canonical_mammogram(
        np.ascontiguousarray(stored),
        id="image",
        side=Side.LEFT,
        view=view,
        spacing_mm=spacing_mm,
        **orientation,
    )


def locate_spot(pixels):
    return np.argwhere(pixels > 0.9 * pixels.max()).mean(axis=0)


@given(st.booleans(), st.booleans(), st.booleans(), st.floats(0.15, 0.5), st.floats(0.15, 0.5))
def test_every_storage_gives_one_image_that_maps_back(mirrored, upside_down, transposed, dy, dx):
    stored = draw_breast((dy, dx))[:: -1 if upside_down else 1, :: -1 if mirrored else 1]
    stored, spacing_mm = (stored.T, (dx, dy)) if transposed else (stored, (dy, dx))
    image = make_canonical(stored, spacing_mm, transposed=transposed, upside_down=upside_down)

    assert locate_spot(image.pixels) * 0.4 == pytest.approx([70, 40], abs=1.5)
    error_mm = (image.to_stored(locate_spot(image.pixels)) - locate_spot(stored)) * spacing_mm
    assert error_mm == pytest.approx([0, 0], abs=0.25)
    region = to_canonical_region(image, stored > 0.9 * stored.max())
    assert region.center == pytest.approx(locate_spot(image.pixels), abs=0.6)


def test_a_label_and_a_film_border_change_nothing():
    labeled = draw_breast()
    labeled[20:90, 600:760] = labeled[:15] = labeled[:, -15:] = 4095
    clean, image = make_canonical(draw_breast()), make_canonical(labeled)
    assert image.pixels.shape == pytest.approx(clean.pixels.shape, abs=2)
    assert image.to_stored(locate_spot(image.pixels)) == pytest.approx(
        locate_spot(draw_breast()), abs=1
    )


@pytest.mark.parametrize("level", [0, 2000])
def test_a_blank_image_is_refused(level):
    with pytest.raises(UnusableImageError, match="no breast"):
        make_canonical(np.full((1000, 800), level, np.uint16))


def test_an_impossible_spacing_is_refused():
    with pytest.raises(UnusableImageError, match="pixel spacing"):
        make_canonical(draw_breast(), (100, 100))


def test_the_nipple_is_the_tip_of_a_craniocaudal_view():
    image = make_canonical(draw_breast())
    tip_mm = (image.to_stored(locate_nipple(image)) + 0.5) * 0.2
    assert tip_mm == pytest.approx([100, 100], abs=2)
    assert not segment_pectoral_muscle(image).any()


@pytest.mark.parametrize("is_in_profile", [True, False])
def test_a_nipple_well_below_the_most_anterior_point_is_found(is_in_profile):
    stored = draw_breast(muscle=True)
    nipple_mm = np.array([100 + 80 * np.sin(0.7), 100 * np.cos(0.7)])
    rows_mm, columns_mm = np.indices(stored.shape) * 0.2
    is_nipple = np.hypot(rows_mm - nipple_mm[0], columns_mm - nipple_mm[1]) < 6
    stored[is_nipple & (is_in_profile | (stored > 0))] = 1600
    image = make_canonical(stored, view=View.MLO)
    assert is_nipple[tuple(image.to_stored(locate_nipple(image)).astype(int))]


def test_the_pectoral_muscle_is_found_in_an_oblique_view():
    stored = draw_breast(muscle=True)
    image = make_canonical(stored, view=View.MLO)
    expected = to_canonical_region(image, stored == 2000).dense(image.breast.shape)
    segmented = segment_pectoral_muscle(image)
    assert (expected & segmented).sum() / (expected | segmented).sum() > 0.85
