"""A measured figure, as model cards and reports show it."""

from typing import Self

from pydantic import BaseModel

from breastcad.evaluation.estimates import Interval
from breastcad.evaluation.tables import format_cell


class Figure(BaseModel, frozen=True, extra="forbid"):
    """A named measurement. `data` describes its sample, and `limits` are 95% confidence limits."""

    measure: str
    data: str
    value: float
    limits: tuple[float, float] | None = None

    @classmethod
    def from_interval(cls, measure: str, data: str, interval: Interval) -> Self:
        """Build a figure from the value and limits of `interval`."""
        limits = (interval.low, interval.high)
        return cls(measure=measure, data=data, value=interval.value, limits=limits)

    def __str__(self) -> str:
        return format_cell(Interval(self.value, *self.limits) if self.limits else self.value)
