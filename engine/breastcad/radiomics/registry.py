"""The 1,354 descriptors of a mass (Caballo 2020), by name.

A name reads scope.family.measure, as in `margin.cooccurrence.contrast.45deg`. Bundles store
these names, so a name's meaning never changes.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from breastcad.core.errors import UnusableImageError
from breastcad.core.geometry import Floats, Mask
from breastcad.radiomics.catalog import FeatureCatalog
from breastcad.radiomics.mass_patch import MassPatch
from breastcad.radiomics.radial import RADIAL_BLOCK
from breastcad.radiomics.shape import build_shape_blocks
from breastcad.radiomics.texture import SCOPES, build_texture_blocks

_CATALOG = FeatureCatalog([*build_shape_blocks(), RADIAL_BLOCK, *build_texture_blocks()])
NAMES = _CATALOG.names
_VALUE_RANGE = (-0.5, 1.5)  # Interpolation overshoots the nominal range of 0 to 1.


def describe(patch: Floats, mask: Mask, names: Sequence[str] = NAMES) -> NDArray[np.float64]:
    """Return radiomic descriptors of one mass, in the order of `names`.

    Every value is finite, and the other names requested affect at most its last digit.

    Args:
        patch: A two-dimensional image with values from 0 to 1.
        mask: The mass, as a boolean array of the same shape.
        names: The descriptors to compute, from `NAMES`.
    """
    if patch.ndim != 2 or mask.shape != patch.shape:
        raise UnusableImageError(
            f"patch has shape {patch.shape} and mask has {mask.shape}; expected equal 2D shapes"
        )
    if not (patch.min() >= _VALUE_RANGE[0] and patch.max() <= _VALUE_RANGE[1]):
        raise UnusableImageError(
            f"patch has values from {patch.min():g} to {patch.max():g}; expected 0 to 1, so divide "
            "8-bit pixels by 255"
        )
    mask = mask.astype(bool, copy=False)
    if not mask.any():
        raise UnusableImageError(f"mask of shape {mask.shape} is empty, so it has no descriptors")
    inside_only = not any(name.startswith(SCOPES[1:]) for name in names)
    return _CATALOG.evaluate(MassPatch(patch, mask, inside_only=inside_only), names)
