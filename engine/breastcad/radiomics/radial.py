"""The 18 descriptors of the radial gradient across a mass's margin."""

import numpy as np
from scipy import ndimage

from breastcad.core.geometry import Floats
from breastcad.radiomics.catalog import FeatureBlock
from breastcad.radiomics.first_order import MOMENTS, Groups, compute_entropy
from breastcad.radiomics.gabor import KERNEL_RADIUS
from breastcad.radiomics.mass_patch import MARGIN_HALF_WIDTH, MassPatch

_MEASURES = (*MOMENTS, "minimum", "maximum", "energy", "entropy", "half_maximum_width")


def _compute_radial_gradient(mass: MassPatch) -> Floats:
    """Measure the intensity drop along each normal; return the mean and SD over the contour."""
    steps = np.arange(-MARGIN_HALF_WIDTH, MARGIN_HALF_WIDTH + 1)
    coordinates = mass.contour.points[:, None] + mass.contour.normals[:, None] * steps
    profiles = ndimage.map_coordinates(
        mass.context, [coordinates.imag + KERNEL_RADIUS, coordinates.real + KERNEL_RADIUS], order=1
    )
    gradients = profiles[:, :-1] - profiles[:, 1:]
    magnitudes = np.abs(gradients)
    measures = np.vstack(
        [
            Groups(np.full(len(gradients), gradients.shape[1])).compute_moments(gradients.ravel()),
            gradients.min(axis=1),
            gradients.max(axis=1),
            np.vecdot(gradients, gradients),
            compute_entropy(magnitudes),
            (magnitudes > magnitudes.max(axis=1, keepdims=True) / 2).sum(axis=1),
        ]
    )
    return np.array([measures.mean(axis=1), measures.std(axis=1)])


RADIAL_BLOCK = FeatureBlock(
    [f"radial_{summary}.gradient.{name}" for summary in ("mean", "sd") for name in _MEASURES],
    _compute_radial_gradient,
)
