import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from breastcad.core.planar import find_longest_chord
from breastcad.mammography.outline_axes import find_short_axis, measure_axis_mm


@given(st.floats(0, np.pi), st.floats(0.2, 0.95))
def test_the_short_axis_of_an_ellipse_is_its_minor_axis(angle, aspect_ratio):
    phases = np.linspace(0, 2 * np.pi, 80, endpoint=False)
    points = (50 * np.cos(phases) + 50j * aspect_ratio * np.sin(phases)) * np.exp(1j * angle)
    outline = np.column_stack([points.real, points.imag]) + 200
    long_axis = find_longest_chord(outline)
    short_axis = find_short_axis(outline, long_axis)
    assert measure_axis_mm(short_axis, 0.4) == pytest.approx(40 * aspect_ratio, rel=0.01)
    assert np.subtract(*short_axis) @ np.subtract(*long_axis) == pytest.approx(0, abs=1e-6)
    assert short_axis.mean(axis=0) == pytest.approx([200, 200], abs=1)
