"""Results that describe a whole breast or a whole exam."""

from collections.abc import Iterable
from dataclasses import dataclass

from breastcad.core.categories import Band, Density, Side
from breastcad.core.grouping import group_by_key


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """An algorithm's conclusion about the searched images of one breast, or of the exam.

    Attributes:
        side: The breast, or None for the exam.
        score: Suspicion of cancer from 0 to 1. It ranks exams and is not a probability.
        band: The category of `score`. It takes no account of images that were not searched.
        density: The breast composition.
        glandular_fraction: The volume of gland over that of the breast, from 0 to 1.

    A value that the algorithm does not compute is None.
    """

    side: Side | None = None
    score: float | None = None
    band: Band | None = None
    density: Density | None = None
    glandular_fraction: float | None = None


def merge_assessments(assessments: Iterable[Assessment]) -> dict[Side | None, Assessment]:
    """Combine several algorithms' assessments by `side`, keeping the highest of each value."""
    groups = group_by_key((assessment.side, assessment) for assessment in assessments)
    return {
        side: Assessment(
            side=side,
            score=max((item.score for item in group if item.score is not None), default=None),
            band=max(
                (item.band for item in group if item.band), key=list(Band).index, default=None
            ),
            density=max((item.density for item in group if item.density), default=None),
            glandular_fraction=max(
                (item.glandular_fraction for item in group if item.glandular_fraction is not None),
                default=None,
            ),
        )
        for side, group in groups.items()
    }
