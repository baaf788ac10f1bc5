from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from breastcad.core.categories import Side, View
from breastcad.mammography.canonical import canonical_mammogram
from breastcad.mammography.implants import exclude_implant
from breastcad.mammography.tissue_window import apply_tissue_window

ROWS_MM, COLUMNS_MM = 0.4 * np.mgrid[-250:250, :300]
BREAST = np.hypot(ROWS_MM / 90, COLUMNS_MM / 100) < 1
TEXTURE = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(BREAST.shape), 3)


def build_image(*, center_mm, radius_mm):
    """Return a view, stated to have an implant, with an opaque disk `center_mm` from the wall."""
    disk = np.hypot(ROWS_MM, COLUMNS_MM - center_mm) < radius_mm
    pixels = np.where(disk, 1, BREAST * (0.3 + 0.3 * TEXTURE)).astype(np.float32)
    image = canonical_mammogram(pixels, id="", side=Side.LEFT, view=View.CC, spacing_mm=(0.4, 0.4))
    return replace(image, has_implant=True)


@pytest.mark.parametrize(("center_mm", "radius_mm"), [(0, 60), (-20, 55), (30, 35)])
def test_implant_is_removed_and_the_tissue_regains_its_contrast(center_mm, radius_mm):
    image = build_image(center_mm=center_mm, radius_mm=radius_mm)
    tissue, implant = exclude_implant(image), image.pixels == 1
    assert not tissue.breast[implant].any()
    assert tissue.breast.sum() > 0.9 * (image.breast & ~implant).sum()
    contrasts = [apply_tissue_window(item).pixels[tissue.breast].std() for item in (tissue, image)]
    assert contrasts[0] > 2 * contrasts[1]


@pytest.mark.parametrize(("center_mm", "radius_mm"), [(50, 30), (10, 15)])
def test_mass_in_a_view_stated_to_have_an_implant_is_kept(center_mm, radius_mm):
    image = build_image(center_mm=center_mm, radius_mm=radius_mm)
    assert exclude_implant(image) is image


def test_nothing_is_removed_from_a_view_not_stated_to_have_an_implant():
    image = replace(build_image(center_mm=0, radius_mm=60), has_implant=False)
    assert exclude_implant(image) is image
