"""The algorithms that a bundle can contain. A new algorithm needs one row here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from breastcad.breast_ct.pipeline import CtModels
from breastcad.breast_ct.spec import CtSpec
from breastcad.calcifications.pipeline import CalcificationModels
from breastcad.calcifications.spec import CalcificationSpec
from breastcad.core.algorithm import Algorithm, AlgorithmSpec
from breastcad.density.estimator import DensityEstimator, DensitySpec
from breastcad.mammography.pipeline import MammographyModels, MammographySpec

CALCIFICATIONS = "calcifications"


class TrainedAlgorithm(Algorithm, Protocol):
    """An `Algorithm` that is also a torch module, whose weights a bundle stores."""

    def state_dict(self) -> Mapping[str, Tensor]:
        """Return the weights by key."""


@dataclass(frozen=True)
class AlgorithmType:
    """How to rebuild an algorithm from a manifest.

    Attributes:
        title: Its heading in the model card.
        build: Maps an instance of `spec_type` to an `nn.Module` that implements `Algorithm`.
    """

    title: str
    spec_type: type[AlgorithmSpec]
    build: Callable[[Any], Any]


ALGORITHM_TYPES = {
    "mammography": AlgorithmType("Mammography", MammographySpec, MammographyModels),
    CALCIFICATIONS: AlgorithmType("Calcifications", CalcificationSpec, CalcificationModels),
    "density": AlgorithmType("Breast density", DensitySpec, DensityEstimator),
    "ct": AlgorithmType("Breast CT", CtSpec, CtModels),
}
"""By algorithm name, in the order in which the algorithms run."""
