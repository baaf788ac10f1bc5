"""The BI-RADS shape and margin of a mass on breast CT."""

import numpy as np
from pydantic import BaseModel
from scipy import special

from breastcad.breast_ct.mass_segmentation import MassSegment
from breastcad.breast_ct.normalization import NormalizedBreast
from breastcad.core.categories import MassMargin, MassShape
from breastcad.core.geometry import Floats
from breastcad.core.volumetric import dilate_mask

# A smooth mass with up to three gentle lobes, which BI-RADS calls oval, fills more than this.
_MIN_REGULAR_ELLIPSOID_FILL = 0.96
_MIN_ROUND_AXIS_RATIO = 0.8
_MIN_TERM_PROBABILITY = 0.55
_MAX_VISIBLE_MARGIN_FRACTION = 0.25
_MIN_EDGE_CONTRAST = 0.3  # On the tissue scale.


class MarginClassifier(BaseModel, frozen=True, extra="forbid"):
    """A multinomial logistic model, with one row of `weights` and one intercept for each term."""

    terms: tuple[MassMargin, ...]
    weights: tuple[tuple[float, ...], ...]
    intercepts: tuple[float, ...]

    def classify(self, features: Floats, visible_fraction: float) -> MassMargin | None:
        """Return the margin of a mass with `features`, or None if no term is probable enough.

        `visible_fraction` comes from `measure_visible_margin`.
        """
        if visible_fraction < _MAX_VISIBLE_MARGIN_FRACTION:
            return MassMargin.OBSCURED
        probabilities = special.softmax(np.array(self.weights) @ features + self.intercepts)
        is_certain = probabilities.max() >= _MIN_TERM_PROBABILITY
        return self.terms[probabilities.argmax()] if is_certain else None


def classify_shape(segment: MassSegment) -> MassShape:
    """Return the shape of `segment`, by comparison with the ellipsoid of equal second moments."""
    if segment.ellipsoid_fill < _MIN_REGULAR_ELLIPSOID_FILL:
        return MassShape.IRREGULAR
    short_mm, _, long_mm = segment.semi_axes_mm
    return MassShape.ROUND if short_mm >= _MIN_ROUND_AXIS_RATIO * long_mm else MassShape.OVAL


def measure_visible_margin(breast: NormalizedBreast, segment: MassSegment) -> float:
    """Return the fraction of the tissue 1 to 2 mm around `segment` that contrasts with it."""
    box, mask = breast.rasterize_region(segment.region, margin_voxels=2)
    shell, tissue = dilate_mask(mask, 2) & ~dilate_mask(mask, 1), breast.tissue[box]
    if not shell.any():
        return 1.0
    return float(np.mean(tissue[shell] < np.median(tissue[mask]) - _MIN_EDGE_CONTRAST))
