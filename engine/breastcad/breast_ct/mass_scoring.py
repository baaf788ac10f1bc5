"""The characterization of a detected mass, and its conversion to a scored finding."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from breastcad.breast_ct.mass_detection import DetectedMass
from breastcad.breast_ct.mass_terms import classify_shape, measure_visible_margin
from breastcad.breast_ct.nine_views import extract_view_patches, make_view_grids
from breastcad.breast_ct.normalization import NormalizedBreast
from breastcad.breast_ct.spec import CtSpec
from breastcad.characterization.characterizer import (
    Characterizer,
    describe_views,
    select_central_mask,
)
from breastcad.core.categories import OperatingPoint
from breastcad.core.findings import VolumeFinding
from breastcad.core.geometry import Floats
from breastcad.networks.compute import autocast

_DIAMETER_RANGE_MM = (6, 25)  # Beyond it, size says no more about malignancy.
_TYPICAL_DIAMETER_MM = 10
# The change of the malignancy's logit at each enhancement, with linear interpolation between.
_LOGIT_SHIFT_BY_ENHANCEMENT_HU = {0: -2.0, 35: 0.0, 80: 2.5, 200: 3.5}


@dataclass(frozen=True, eq=False, kw_only=True)
class ExaminedMass:
    """All that is measured of a mass, before any calibration.

    Attributes:
        hybrid_logit: The output of the nine views' fusion.
        descriptors: The characterizer's descriptors, averaged over the views.
        visible_margin: The result of `measure_visible_margin`.
        enhancement_hu: None without a registered unenhanced scan.
    """

    detected: DetectedMass
    hybrid_logit: float
    descriptors: Floats
    visible_margin: float
    enhancement_hu: float | None = None

    @property
    def malignancy_features(self) -> Floats:
        """The hybrid network's logit, the log of the relative diameter, 1, and implied uptake.

        The last is attenuation that only contrast agent explains, unless enhancement is measured.
        """
        diameter_mm = np.clip(self.detected.segment.sphere.diameter_mm, *_DIAMETER_RANGE_MM)
        uptake = max(self.detected.hyperdensity - 1, 0) if self.enhancement_hu is None else 0
        return np.array([self.hybrid_logit, np.log(diameter_mm / _TYPICAL_DIAMETER_MM), 1, uptake])

    @property
    def margin_features(self) -> Floats:
        """The input of `MarginClassifier`."""
        return np.append(self.descriptors, self.hybrid_logit)


def examine_mass(
    breast: NormalizedBreast, mass: DetectedMass, characterizer: Characterizer
) -> ExaminedMass:
    """Segment, describe and classify the nine views of `mass`."""
    segment = mass.segment
    patches = extract_view_patches(breast, make_view_grids(segment.center_mm, segment.long_axis_mm))
    with autocast():
        masks = np.stack(list(map(select_central_mask, characterizer.segment_patches(patches))))
        descriptors = describe_views(patches[None], masks[None], characterizer.spec.descriptors)
        logit = characterizer.predict_logits(patches[None], masks[None], descriptors).item()
    return ExaminedMass(
        detected=mass,
        hybrid_logit=logit,
        descriptors=descriptors[0].mean(axis=0),
        visible_margin=measure_visible_margin(breast, segment),
    )


def build_finding(
    mass: ExaminedMass,
    spec: CtSpec,
    image_id: str,
    operating_point: OperatingPoint = OperatingPoint.BALANCED,
) -> VolumeFinding:
    """Score `mass` with the calibration in `spec`. The finding's `lesion` number is 0."""
    segment, is_marked = mass.detected.segment, mass.detected.is_marked
    detection = mass.detected.predict_detection(spec.detection_weights)
    logit = mass.malignancy_features @ spec.malignancy_weights
    if mass.enhancement_hu is not None:
        logit += np.interp(
            mass.enhancement_hu, *np.array([*_LOGIT_SHIFT_BY_ENHANCEMENT_HU.items()]).T
        )
    malignancy = float(special.expit(logit))
    # A certain mass scores 0.7 if it appears benign, and 1 if it appears malignant.
    score = detection * (0.7 + 0.3 * malignancy)
    cueing_points = [
        point for point in OperatingPoint if is_marked or score > spec.get_threshold(point)
    ]
    is_point, margin = segment.is_placeholder, None
    if spec.margin_classifier and not is_point:
        margin = spec.margin_classifier.classify(mass.margin_features, mass.visible_margin)
    return VolumeFinding(
        image_id=image_id,
        lesion=0,
        detection=detection,
        malignancy=malignancy,
        score=score,
        cued=operating_point in cueing_points,
        marked=is_marked,
        center_mm=segment.center_mm,
        long_axis_mm=None if is_point else segment.long_axis_mm,
        region=None if is_point else segment.region,
        volume_mm3=None if is_point else segment.volume_mm3,
        enhancement_hu=None if is_point else mass.enhancement_hu,
        operating_point=min(cueing_points, default=None),
        shape=None if is_point else classify_shape(segment),
        margin=margin,
    )
