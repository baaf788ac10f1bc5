import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from breastcad.core.categories import Depth, Side, View
from breastcad.mammography.position import (
    Position,
    compute_correspondence,
    compute_positions,
    locate_lesion,
)
from tests.support.synthetic_mammograms import make_mammogram


def project_point(side, *, outer_mm, upper_mm, depth_mm=50):
    oblique_mm = (outer_mm + math.sqrt(3) * upper_mm) / 2
    return [
        Position(side, View.CC, depth_mm, outer_mm, breast_depth_mm=120),
        Position(side, View.MLO, depth_mm, oblique_mm, breast_depth_mm=120),
    ]


@pytest.mark.parametrize(
    ("side", "outer_mm", "upper_mm", "expected"),
    [
        (Side.LEFT, 26, 15, "upper outer quadrant, 2 o'clock"),
        (Side.RIGHT, 26, 15, "upper outer quadrant, 10 o'clock"),
        (Side.LEFT, -15, -26, "lower inner quadrant, 7 o'clock"),
        (Side.RIGHT, -15, 26, "upper inner quadrant, 1 o'clock"),
        # Slightly above the nipple line on the MLO view, but in the lower half.
        (Side.LEFT, 26, -12, "lower outer quadrant, 4 o'clock"),
        # Clearly above the nipple line on the MLO view, so never reported as lower.
        (Side.LEFT, 80, -25, "3 o'clock"),
        (Side.RIGHT, -30, -2, "3 o'clock"),
        (Side.LEFT, -2, 30, "12 o'clock"),
        (Side.LEFT, 2, 3, "central"),
    ],
)
def test_two_projections_give_a_clock_position(side, outer_mm, upper_mm, expected):
    positions = project_point(side, outer_mm=outer_mm, upper_mm=upper_mm)
    assert locate_lesion(positions).description == expected


@given(st.sampled_from(Side), st.floats(0, 2 * math.pi), st.floats(15, 80))
def test_the_quadrant_never_contradicts_the_clock_position(side, angle, radius_mm):
    outer_mm, upper_mm = radius_mm * math.sin(angle), radius_mm * math.cos(angle)
    location = locate_lesion(project_point(side, outer_mm=outer_mm, upper_mm=upper_mm))
    if location.clock_hour in {3, 6, 9, 12}:
        assert location.quadrant is None
    else:
        vertical = "lower" if 3 < location.clock_hour < 9 else "upper"
        horizontal = "outer" if (location.clock_hour < 6) == (side is Side.LEFT) else "inner"
        assert location.quadrant == f"{vertical} {horizontal}"
        assert (vertical == "upper", horizontal == "outer") == (upper_mm > 0, outer_mm > 0)


def test_one_projection_gives_only_a_half():
    craniocaudal, oblique = project_point(Side.RIGHT, outer_mm=-20, upper_mm=50)
    assert locate_lesion([craniocaudal]).description == "inner half"
    assert locate_lesion([oblique]).description == "upper half"
    assert locate_lesion([oblique]).clock_hour is None


def test_a_mass_behind_the_nipple_is_retroareolar():
    location = locate_lesion(project_point(Side.LEFT, outer_mm=9, upper_mm=0, depth_mm=10))
    assert (location.description, location.depth) == ("retroareolar", Depth.ANTERIOR)


@pytest.mark.parametrize("spacing_mm", [0.4, 0.2])
def test_depth_is_the_third_of_the_nipple_line(spacing_mm):
    image = make_mammogram(0).resample(spacing_mm)
    centers = [np.array([0.05, fraction]) * image.pixels.shape for fraction in (0.85, 0.5, 0.15)]
    depths = [locate_lesion([point]).depth for point in compute_positions(image, centers)]
    assert depths == list(Depth)


def test_positions_correspond_only_at_a_similar_depth():
    craniocaudal, oblique = project_point(Side.LEFT, outer_mm=20, upper_mm=10)
    assert compute_correspondence(craniocaudal, oblique) > 0.9
    assert compute_correspondence(craniocaudal, Position(Side.LEFT, View.MLO, 100, 20, 120)) < 0.05
