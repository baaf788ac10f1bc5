"""The public API accepts the obvious form of an argument, and refuses a wrong one."""

import numpy as np
import pytest

from breastcad import Bundle, canonical_mammogram, describe
from breastcad.bundle.model_bundle import DEFAULT_BUNDLE_DIRECTORY
from breastcad.core.errors import UnusableImageError

MASK = np.pad(np.ones((8, 8), bool), 4)


def test_a_bundle_loads_from_a_string():
    assert Bundle.load(str(DEFAULT_BUNDLE_DIRECTORY)).label == Bundle.load().label


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        (200 * MASK.astype(np.uint8), "values from 0 to 200"),
        (np.where(MASK, 40.0, -100.0), "values from -100 to 40"),
        (np.where(MASK, np.nan, 0), "values from nan"),
        (np.zeros((4, 4)), "expected equal 2D shapes"),
    ],
)
def test_describe_refuses_a_patch_on_another_scale_or_grid(patch, message):
    with pytest.raises(UnusableImageError, match=message):
        describe(patch, MASK)


@pytest.mark.parametrize(("side", "view"), [("left", "CC"), ("L", "oblique")])
def test_an_unknown_side_or_view_is_refused(side, view):
    with pytest.raises(ValueError, match=r"'left'|'oblique'"):
        canonical_mammogram(np.zeros((9, 9)), id="a", side=side, view=view, spacing_mm=(20, 20))
