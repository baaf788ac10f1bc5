"""Point estimates with their uncertainty."""

import math
from dataclasses import dataclass

from scipy.special import ndtr, ndtri

_Z_95 = float(ndtri(0.975))


@dataclass(frozen=True)
class Interval:
    """A value and its 95% confidence limits."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Rate(Interval):
    """A number of exams in 1,000, which is displayed with at most one decimal."""


@dataclass(frozen=True)
class Percentage(Interval):
    """A fraction that is displayed as a percentage."""


@dataclass(frozen=True)
class Proportion(Percentage):
    """The fraction `count` / `total`, which is displayed with both numbers."""

    count: int
    total: int


@dataclass(frozen=True)
class Estimate:
    """A value whose sampling distribution is taken to be normal."""

    value: float
    standard_error: float

    @property
    def interval(self) -> Interval:
        """The value with its 95% Wald limits."""
        half_width = _Z_95 * self.standard_error
        return Interval(self.value, self.value - half_width, self.value + half_width)

    @property
    def z(self) -> float:
        """The value in standard errors."""
        if self.standard_error == 0:
            return math.copysign(math.inf, self.value) if self.value else 0.0
        return self.value / self.standard_error

    @property
    def p(self) -> float:
        """The two-sided p-value against a true value of zero."""
        return float(2 * ndtr(-abs(self.z)))
