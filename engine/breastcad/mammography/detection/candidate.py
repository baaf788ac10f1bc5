"""The output of every detector."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from breastcad.core.categories import MassMargin, MassShape
from breastcad.core.geometry import Floats


@dataclass(frozen=True, eq=False)
class MassCandidate:
    """A point of the canonical image that may be the center of a mass.

    Attributes:
        detection: The confidence, from 0 to 1, that a mass is present.
        suspicion: The detector's estimate that such a mass is malignant, or 0.5 if it has none.
        diameter_mm: The estimated or measured diameter, or None.
        logits: Further outputs by name, which the score fusion may weigh. A higher value must
            never indicate a lower suspicion of cancer.
        shape, margin: None if undetermined.
        embedding: The candidate classifier's features, which the hybrid network reads.
    """

    center: Floats
    detection: float
    suspicion: float = 0.5
    diameter_mm: float | None = None
    logits: Mapping[str, float] = field(default_factory=dict)
    shape: MassShape | None = None
    margin: MassMargin | None = None
    embedding: Floats | None = None
