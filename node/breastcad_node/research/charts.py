"""SVG coordinates for the report's charts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from breastcad.evaluation.curves import Curve

WIDTH, HEIGHT = 360, 300
"""The size of the plot area in SVG units. Its top left corner is the origin."""


@dataclass(frozen=True, kw_only=True)
class Chart:
    """A chart whose axes start at 0 and whose y axis ends at 1.

    An axis that ends at 1 is labeled from 0 to 100.

    Curves are drawn as lines with confidence bands, or as points with error bars if `dotted`.
    """

    title: str
    x_label: str
    y_label: str
    curves: Sequence[Curve]
    x_max: float = 1
    diagonal: bool = False
    dotted: bool = False

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        values = np.linspace(0, self.x_max, 5 if self.x_max > 1 else 6)
        return [(self.scale_x(x), f"{x if self.x_max > 1 else 100 * x:g}") for x in values]

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        return [(self.scale_y(y), f"{100 * y:g}") for y in np.linspace(0, 1, 6)]

    def scale_x(self, x: float) -> float:
        """Convert the data value `x` to SVG units."""
        return round(x / self.x_max * WIDTH, 1)

    def scale_y(self, y: float) -> float:
        """Convert the data value `y` to SVG units."""
        return round((1 - y) * HEIGHT, 1)

    def format_line(self, curve: Curve) -> str:
        """Return the `points` attribute of the polyline through `curve`."""
        return self._format_points(curve.x, curve.y)

    def format_band(self, curve: Curve) -> str:
        """Return the `points` attribute of the polygon between the limits of `curve`."""
        return self._format_points(curve.x + curve.x[::-1], curve.high + curve.low[::-1])

    def _format_points(self, x: Iterable[float], y: Iterable[float]) -> str:
        return " ".join(f"{self.scale_x(a)},{self.scale_y(b)}" for a, b in zip(x, y, strict=True))
