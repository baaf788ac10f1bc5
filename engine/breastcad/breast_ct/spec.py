"""The settings of the breast CT models. Each default is what release 0.1.0's models need."""

from pydantic import BaseModel, field_validator
from scipy import special

from breastcad.breast_ct.candidate_search import DetectionWeights
from breastcad.breast_ct.mass_segmentation import CUBE_VOXELS
from breastcad.breast_ct.mass_terms import MarginClassifier
from breastcad.characterization.characterizer import CharacterizerSpec
from breastcad.core.algorithm import AlgorithmSpec, BandThresholds
from breastcad.core.categories import OperatingPoint
from breastcad.core.labels import format_score

MalignancyWeights = tuple[float, float, float, float]
"""The logistic model's coefficients for `ExaminedMass.malignancy_features`."""

_UNFITTED_LOGIT_SHIFT = 1.0  # Between adjacent operating points, if only one threshold is fitted.


class SearchSpec(BaseModel, frozen=True, extra="forbid"):
    """The architecture of the search, which is all that precedes characterization.

    Attributes:
        widths: The channel counts of the three 3D U-Nets.
        gland_contrast: Whether the tissue scale comes from `calibrate_gland_level`, and the
            U-Nets amplify small differences from it.
        reflected_search: Whether the detector also runs on the reflected breast.
        verifier_voxels: The side of the verifier's cube.
        merges_confluent: Whether the parts of a confluent or enhancing tumor become one mass.
    """

    widths: tuple[int, ...]
    gland_contrast: bool = False
    reflected_search: bool = True
    verifier_voxels: int = CUBE_VOXELS
    merges_confluent: bool = False


class CtSpec(SearchSpec, AlgorithmSpec, frozen=True):
    """The architecture, calibration and thresholds of the breast CT models.

    Attributes:
        threshold: At the balanced operating point, findings with a higher score are cued.
        specific_threshold, sensitive_threshold: The same for the other points, if fitted.
        fitted_bands: If None, no score is low, and one above `threshold` is elevated.
        margin_classifier: If None, no margin is named.
    """

    characterizer: CharacterizerSpec
    detection_weights: DetectionWeights
    malignancy_weights: MalignancyWeights = (1, 0, 0, 0)
    threshold: float
    specific_threshold: float | None = None
    sensitive_threshold: float | None = None
    fitted_bands: BandThresholds | None = None
    margin_classifier: MarginClassifier | None = None

    @field_validator("detection_weights")
    @classmethod
    def _add_hyperdensity_weight(cls, weights: DetectionWeights) -> DetectionWeights:
        """Give the last feature a weight of 0 if it has none, as in release 0.1.0's models."""
        if len(weights) not in (4, 5):
            raise ValueError(f"expected 4 or 5 weights, got {len(weights)}")
        return (*weights, 0.0)[:5]

    @property
    def bands(self) -> BandThresholds:
        """The scores that separate the bands."""
        return self.fitted_bands or BandThresholds(low_below=0, elevated_above=self.threshold)

    def get_threshold(self, operating_point: OperatingPoint) -> float:
        """Return the score above which `operating_point` cues a finding."""
        if operating_point is OperatingPoint.BALANCED:
            return self.threshold
        is_specific = operating_point is OperatingPoint.SPECIFIC
        fitted = self.specific_threshold if is_specific else self.sensitive_threshold
        shift = _UNFITTED_LOGIT_SHIFT * (OperatingPoint.BALANCED - operating_point)
        shifted = float(special.expit(special.logit(self.threshold) + shift))
        return (max if is_specific else min)(shifted if fitted is None else fitted, self.threshold)

    def describe_settings(self) -> list[str]:
        """Return the thresholds and the bands, for the model card."""
        thresholds = ", ".join(
            f"{point.name.lower()} {format_score(self.get_threshold(point))}"
            for point in OperatingPoint
        )
        return [
            f"A finding is cued above these scores: {thresholds}.",
            f"The band is low below {format_score(self.bands.low_below)}, and elevated above "
            f"{format_score(self.bands.elevated_above)}.",
        ]
