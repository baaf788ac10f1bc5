from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.ndimage import binary_fill_holes
from skimage.draw import polygon2mask

from breastcad.core.categories import Side, View
from breastcad.core.geometry import Affine, Region
from breastcad.mammography.canonical import canonical_mammogram
from breastcad_node.dicom import coordinates
from tests.support import reports


def build_image(to_stored):
    image = reports.build_positive_exam().study.mammograms[0].image
    return replace(image, to_stored=to_stored, stored_shape=(100, 60))


def test_first_pixel_center_is_at_one_half_and_columns_come_first():
    image = build_image(Affine.of(np.eye(2), (0, 0)))
    assert coordinates.to_stored_points(image, [[0, 0], [7, 2]]).tolist() == [
        [0.5, 0.5],
        [2.5, 7.5],
    ]


def test_points_are_clamped_to_the_stored_image():
    image = build_image(Affine.of(np.eye(2), (0, 0)))
    outline = np.array([[-9, -9], [-9, 70], [120, 70], [120, -9]])
    points = coordinates.to_stored_points(image, outline)
    expected = [[0, 0], [60, 0], [60, 100], [0, 100], [0, 0]]
    assert coordinates.close_polygon(points).tolist() == expected
    assert coordinates.rasterize_outline(points, (100, 60)).dense((100, 60)).all()


@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_bright_spot_maps_to_its_stored_position(quarter_turns, mirrored):
    view = reports.get_simulated_exam().views[0]
    pixels, spot = view.pixels // 2, np.zeros(view.pixels.shape, dtype=bool)
    row, column = view.masses[0].region.center.astype(int)
    spot[row : row + 12, column : column + 18] = True
    pixels[spot] = 4095
    pixels, spot = (
        np.rot90(np.fliplr(a) if mirrored else a, quarter_turns) for a in (pixels, spot)
    )
    image = canonical_mammogram(
        np.ascontiguousarray(pixels),
        id="1",
        side=Side.RIGHT,
        view=View.CC,
        spacing_mm=view.spacing_mm,
        transposed=quarter_turns % 2 == 1,
    )

    actual = coordinates.to_stored_points(image, Region.from_mask(image.pixels > 0.85).center)

    assert actual == pytest.approx(reports.get_pixel_centers(spot).mean(axis=0), abs=0.8)


@given(arrays(bool, (6, 7)).filter(np.any), st.tuples(st.integers(0, 4), st.integers(0, 3)))
def test_slice_outlines_enclose_exactly_its_pixels(section, origin):
    region = Region((5, *origin), section[np.newaxis])
    inside = np.zeros((10, 10), dtype=bool)
    for outline in coordinates.trace_slice_outlines(region, 5):
        assert (outline[0] == outline[-1]).all()
        assert ((outline >= 0) & (outline <= 10)).all()
        inside |= polygon2mask(inside.shape, outline[:, ::-1] - 0.5)
    assert (inside == binary_fill_holes(region.dense((6, 10, 10))[5])).all()
