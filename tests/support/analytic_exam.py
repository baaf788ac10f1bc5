"""The images of `analytic_images` as canonical images."""

import numpy as np

from breastcad import Affine, Side, View, Volume, canonical_mammogram
from tests.support import analytic_images


def make_mammograms():
    """Return a left MLO view with a mass and a right one without, with the IDs "L" and "R"."""
    return tuple(
        canonical_mammogram(
            analytic_images.make_mammogram_pixels(seed, has_mass=side is Side.LEFT),
            id=side.value,
            side=side,
            view=View.MLO,
            spacing_mm=analytic_images.MAMMOGRAM_SPACING_MM,
        )
        for seed, side in enumerate(Side)
    )


def make_volume():
    """Return a left breast CT with one mass, with the ID "ct"."""
    to_patient = Affine.of(np.eye(3) * analytic_images.VOLUME_SPACING_MM, np.zeros(3))
    return Volume("ct", Side.LEFT, analytic_images.make_volume_hu(), to_patient)
