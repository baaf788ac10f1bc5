"""A table of measurements, as reports show it and figures.json stores it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from breastcad.evaluation.estimates import Interval, Percentage, Proportion, Rate
from breastcad.evaluation.sample import StatisticsError


@dataclass(frozen=True)
class PValue:
    """A p-value, which is formatted differently from other floats."""

    p: float


Cell = str | int | float | Interval | PValue | None
"""None, like NaN, stands for a value that cannot be computed from the sample."""


@dataclass(frozen=True, kw_only=True)
class Table:
    """A titled table. Each row starts with its label, and `note` states the sample and method."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    def __str__(self) -> str:
        """Return the table as Markdown."""
        rows = [self.columns, ["---"] * len(self.columns), *self.rows]
        lines = "\n".join(f"| {' | '.join(map(format_cell, row))} |" for row in rows)
        return f"**{self.title}**\n\n{lines}\n\n{self.note}".rstrip()


def format_cell(cell: Cell) -> str:
    """Return `cell` as text, with two decimals for a float and a dash for a missing value."""
    match cell:
        case Interval():
            return " ".join(format_cell_parts(cell)).strip()
        case PValue(p):
            return "< 0.001" if p < 0.001 else f"{p:.3f}"
        case float() if not math.isnan(cell):
            return f"{cell:z.2f}".replace("-", "−")
        case None | float():
            return "–"
    return str(cell)


def format_cell_parts(cell: Cell) -> tuple[str, str]:
    """Return the value of `cell` and its bracketed limits. Limits of zero width are omitted."""
    if not isinstance(cell, Interval):
        return format_cell(cell), ""
    value, low, high = (_format_number(cell, float(x)) for x in (cell.value, cell.low, cell.high))
    if isinstance(cell, Proportion):
        return f"{cell.count:,} of {cell.total:,}", f"({value}; {low[:-1]}–{high})"
    separator = " to " if cell.low < 0 else "–"
    return value, f"({low.rstrip('%')}{separator}{high})" if cell.low < cell.high else ""


def _format_number(cell: Interval, number: float) -> str:
    if isinstance(cell, Rate):
        return f"{number:.{int(number < 10)}f}"
    return format_percentage(number) if isinstance(cell, Percentage) else format_cell(number)


def format_percentage(fraction: float) -> str:
    """Return `fraction` in percent, with a decimal where rounding would hide it near 0 or 100."""
    if math.isnan(fraction):
        return "–"
    decimal_count = int(0 < abs(fraction) < 0.1 or 0.99 < fraction < 1)
    return f"{fraction:z.{decimal_count}%}".replace("-", "−")


def try_statistic[Value](measure: Callable[[], Value]) -> Value | None:
    """Return `measure()`, or None if the sample is too small or has only one class."""
    try:
        return measure()
    except StatisticsError:
        return None
