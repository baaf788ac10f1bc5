"""The interface between the algorithms and the code that runs them."""

from typing import Protocol, runtime_checkable

from pydantic import BaseModel

from breastcad.core.categories import Band, FindingKind, OperatingPoint
from breastcad.core.exam import Exam
from breastcad.core.findings import AlgorithmResult


class BandThresholds(BaseModel, frozen=True, extra="forbid"):
    """The scores that separate the bands. With a `low_below` of 0, no score is `Band.LOW`."""

    low_below: float
    elevated_above: float

    def classify(self, score: float) -> Band:
        """Return the band of a breast or exam `score`, from 0 to 1."""
        if score > self.elevated_above:
            return Band.ELEVATED
        return Band.LOW if score < self.low_below else Band.INTERMEDIATE


class AlgorithmSpec(BaseModel, frozen=True, extra="forbid"):
    """The base of each algorithm's settings in a bundle's manifest.

    Attributes:
        evidence: A plain statement of what the models have been shown to do.
    """

    evidence: str

    def describe_settings(self) -> list[str]:
        """Return one sentence for each fitted setting, for the model card."""
        return []


@runtime_checkable
class Algorithm(Protocol):
    """A trained analysis that turns an `Exam` into findings and assessments."""

    @property
    def spec(self) -> AlgorithmSpec:
        """The settings and thresholds."""

    @property
    def finding_kinds(self) -> frozenset[FindingKind]:
        """The kinds of finding that the algorithm searches for."""

    @property
    def spacings_mm(self) -> tuple[float, ...]:
        """The pixel or voxel spacings at which the algorithm samples its input."""

    def accepts(self, exam: Exam) -> bool:
        """Return whether `exam` has an image of the algorithm's modality."""

    def analyze(
        self, exam: Exam, *, operating_point: OperatingPoint = OperatingPoint.BALANCED
    ) -> AlgorithmResult:
        """Search an `exam` that the algorithm accepts, and cue findings at `operating_point`.

        An unusable image is listed in the result's `unsearched`, and raises no exception. The
        result is deterministic, and `exam` is not modified.
        """
