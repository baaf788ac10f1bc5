"""The record of how an algorithm's models were trained and what was measured of them."""

from enum import StrEnum

from pydantic import BaseModel

from breastcad.evaluation.figures import Figure
from breastcad.evaluation.image_index import TrainingImageIndex
from breastcad.evaluation.risk_calibration import RiskCalibration


class Modality(StrEnum):
    """An imaging modality. Each value is also the name of that modality's mass algorithm."""

    MAMMOGRAPHY = "mammography"
    CT = "ct"


class Evidence(StrEnum):
    """The kind of data on which the models were evaluated."""

    VALIDATED = "validated on patients of this modality"
    MEASURED = "measured on the site's patients"
    PUBLIC = "measured on public collections of this modality"
    TRANSFERRED = "transferred from another modality"
    SIMULATED = "simulated"


class Provenance(BaseModel, frozen=True, extra="forbid"):
    """How one algorithm's models were trained, and their validation figures.

    Attributes:
        recipe: The name of the training preset.
        data: One line for each data source.
        risk: The map from scores to a probability of cancer, fitted on a site's own cases.
            No other output of a bundle is a probability of cancer.
        seen: The perceptual hashes of the training and validation images.
    """

    evidence: Evidence
    recipe: str
    seed: int
    data: tuple[str, ...]
    figures: tuple[Figure, ...]
    risk: RiskCalibration | None = None
    seen: TrainingImageIndex
