from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from breastcad import Side, View, canonical_mammogram

STORED_SPACING_MM = 0.1
SPECK_INDEX = (410, 157)


def make_stored_pixels():
    """Return a half ellipse with a gradient and one very bright pixel at `SPECK_INDEX`."""
    rows, columns = np.indices((903, 701))
    is_breast = np.hypot((rows - 450) / 400, columns / 560) < 1
    pixels = (is_breast * (12_000 + 6 * rows + 4 * columns)).astype(np.uint16)
    pixels[SPECK_INDEX] = 40_000
    return pixels


def make_canonical(stored, spacing_mm=(STORED_SPACING_MM,) * 2, **orientation):
    return canonical_mammogram(
        stored, id="image", side=Side.LEFT, view=View.CC, spacing_mm=spacing_mm, **orientation
    )


def find_maximum(pixels):
    return np.unravel_index(pixels.argmax(), pixels.shape)


@settings(max_examples=16)
@given(
    transposed=st.booleans(),
    upside_down=st.booleans(),
    mirrored=st.booleans(),
    spacing_mm=st.sampled_from([0.1, 0.15, 0.2]),
)
def test_resampling_keeps_position_orientation_and_scale(
    transposed, upside_down, mirrored, spacing_mm
):
    stored = make_stored_pixels()[:: -1 if upside_down else 1, :: -1 if mirrored else 1]
    stored = np.ascontiguousarray(stored.T if transposed else stored)
    image = make_canonical(stored, transposed=transposed, upside_down=upside_down)
    fine = image.resample(spacing_mm)

    assert (fine.spacing_mm, fine.pixels.dtype) == (spacing_mm, np.float32)
    assert fine.to_stored(find_maximum(fine.pixels)) == pytest.approx(find_maximum(stored), abs=1)
    to_fine, ratio = image.get_transform_to(fine), image.spacing_mm / spacing_mm
    assert to_fine.linear == pytest.approx(np.eye(2) * ratio, abs=0.02)
    assert fine.breast.sum() == pytest.approx(image.breast.sum() * ratio**2, rel=0.02)
    assert not fine.pixels[~fine.breast].any()
    for index in [(60, 20), (150, 70)]:
        fine_index = tuple(np.rint(to_fine(index)).astype(int))
        assert fine.pixels[fine_index] == pytest.approx(image.pixels[index], abs=0.01)


def test_stored_spacing_preserves_a_single_bright_pixel():
    image = make_canonical(make_stored_pixels())
    low, high = image.source.window
    assert image.native_spacing_mm == STORED_SPACING_MM
    peak = image.resample(STORED_SPACING_MM).pixels.max()
    assert peak == pytest.approx((40_000 - low) / (high - low), rel=1e-4)
    assert peak > 1


def test_resampling_is_unaffected_by_later_writes_to_the_callers_array():
    stored = make_stored_pixels()
    image = make_canonical(stored)
    expected = image.resample(0.2).pixels
    stored[:] = 0
    assert np.array_equal(image.resample(0.2).pixels, expected)


def test_anisotropic_uint8_pixels_resample_to_square_pixels_on_the_same_scale():
    stored = np.ascontiguousarray((make_stored_pixels()[::2] >> 8).astype(np.uint8))
    image = make_canonical(stored, spacing_mm=(0.2, 0.1))
    fine = image.resample(0.2)
    assert image.native_spacing_mm == 0.2
    assert fine.pixels.shape == pytest.approx(np.multiply(image.pixels.shape, 2), abs=2)
    assert fine.pixels.mean() == pytest.approx(image.pixels.mean(), rel=0.03)


def test_image_without_a_source_is_resampled_from_its_own_pixels():
    image = replace(make_canonical(make_stored_pixels()), source=None)
    fine = image.resample(image.spacing_mm / 2)
    assert image.native_spacing_mm == image.spacing_mm
    assert fine.pixels.shape == tuple(np.multiply(image.pixels.shape, 2))
    assert fine.to_stored((0.5, 0.5)) == pytest.approx(image.to_stored((0, 0)))


def test_invalid_spacing_is_rejected():
    with pytest.raises(ValueError, match="spacing_mm must be positive, got 0"):
        make_canonical(make_stored_pixels()).resample(0)
