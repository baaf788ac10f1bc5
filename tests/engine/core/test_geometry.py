import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from breastcad.core.geometry import Affine, Region
from breastcad.core.planar import (
    compute_local_mean,
    find_longest_chord,
    make_patch_transform,
    trace_outline,
    warp_image,
)

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def sample_affine(rng, dimensions):
    linear = np.eye(dimensions) + rng.uniform(-0.3, 0.3, (dimensions, dimensions))
    return Affine.of(linear, rng.uniform(-50, 50, dimensions))


@given(generators, st.sampled_from([2, 3]))
def test_affine_maps_compose_in_order_and_invert(rng, dimensions):
    first, second = sample_affine(rng, dimensions), sample_affine(rng, dimensions)
    points = rng.uniform(-100, 100, (5, dimensions))
    assert first.then(second)(points) == pytest.approx(second(first(points)))
    assert first.inverse(first(points)) == pytest.approx(points)


@given(generators, st.sampled_from([2, 3]))
def test_region_contains_exactly_its_mask(rng, dimensions):
    mask = rng.random((6,) * dimensions) < 0.1
    mask[(2,) * dimensions] = True
    region = Region.from_mask(mask)
    assert (region.dense(mask.shape) == mask).all()
    assert all(region.contains(index) == mask[index] for index in np.ndindex(mask.shape))
    assert not region.contains((-1,) * dimensions)


@given(generators)
def test_warp_samples_each_pixel_at_its_mapped_position(rng):
    rows, columns = np.indices((200, 300), dtype=np.float32)
    to_source = make_patch_transform(np.array([100.0, 150.0]), sample_affine(rng, 2).linear, 32)
    sampled = np.stack([warp_image(ramp, to_source, (32, 32)) for ramp in (rows, columns)], axis=-1)
    assert sampled == pytest.approx(to_source(np.moveaxis(np.indices((32, 32)), 0, -1)), abs=0.05)


def test_local_mean_ignores_zero_weight_pixels():
    weights = np.zeros((60, 60), np.float32)
    weights[:, :30] = 1
    values = np.where(weights > 0, 0.5, 9).astype(np.float32)
    assert compute_local_mean(values, weights, 9)[:, :30] == pytest.approx(0.5, abs=1e-3)


@given(st.floats(10, 40), st.floats(0.4, 1))
def test_longest_chord_of_an_ellipse_is_its_major_axis(radius, ratio):
    rows, columns = np.indices((101, 101)) - 50
    outline = trace_outline(np.hypot(rows / radius, columns / (radius * ratio)) <= 1)
    assert np.hypot(*np.subtract(*find_longest_chord(outline))) == pytest.approx(2 * radius, abs=2)
    assert (outline.min(axis=0) + outline.max(axis=0)) / 2 == pytest.approx([50, 50], abs=0.2)
