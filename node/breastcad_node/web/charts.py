"""The geometry of the monitoring page's SVG charts. charts.html draws it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from breastcad.core.categories import Density
from breastcad_node.admin.monitoring.measures import Measure, Unit
from breastcad_node.admin.monitoring.trends import SCORE_BIN_COUNT, Summary, Trends

# The plot area within the viewBox of charts.html.
LEFT, RIGHT, TOP, BOTTOM = 44, 390, 10, 150

# A smaller sample is mostly noise, and would stretch the axis.
MIN_POINT_EXAMS = 5

_AXIS_STEPS = (1, 2, 4, 6, 8, 10)
_MIN_AXIS_TOP = {Unit.COUNT: 0.1, Unit.FRACTION: 0.02, Unit.SCORE: 0.1, Unit.SECONDS: 1}


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    tooltip: str


@dataclass(frozen=True)
class Series:
    """`style` is a CSS class: "series-0" and so on for groups, "baseline" or "validation"."""

    style: str
    points: Sequence[Point]


@dataclass(frozen=True, kw_only=True)
class Chart:
    """The ticks map a coordinate to its label. `key` is that of the measure."""

    key: str
    title: str
    caption: str
    x_ticks: Mapping[float, str]
    y_ticks: Mapping[float, str]
    series: Sequence[Series]


def build_trend_chart(trends: Trends, measure: Measure, validation: float | None) -> Chart:
    """Plot `measure` over time for each group, against the baseline and the `validation` figure."""
    key, format_value = measure.key, measure.unit.format_value
    references = {
        "baseline": ("First weeks", trends.baseline.means.get(key) if trends.baseline else None),
        "validation": ("Validation", validation),
    }
    levels = {
        style: (label, value) for style, (label, value) in references.items() if value is not None
    }
    min_count = _find_min_count(
        summary for group in trends.groups for summary in group.buckets.values()
    )
    buckets_by_group = [
        {day: s for day, s in group.buckets.items() if key in s.means and s.exam_count >= min_count}
        for group in trends.groups
    ]
    means = [summary.means[key] for buckets in buckets_by_group for summary in buckets.values()]
    top = _find_axis_top([*means, *(value for _, value in levels.values())], measure.unit)
    day_count = max((trends.last_day - trends.first_day).days, 1)
    series = [
        Series(style, [Point(x, _scale_y(value, top), "") for x in (LEFT, RIGHT)])
        for style, (_, value) in levels.items()
    ]
    for index, group in enumerate(trends.groups):
        points = [
            Point(
                _scale_x((day - trends.first_day).days / day_count),
                _scale_y(summary.means[key], top),
                f"{group.name}, {day}: {format_value(summary.means[key])} "
                f"({summary.exam_count:,} exams)",
            )
            for day, summary in buckets_by_group[index].items()
        ]
        series.append(Series(f"series-{index}", points))
    return Chart(
        key=key,
        title=measure.title,
        caption=" · ".join(f"{label} {format_value(value)}" for label, value in levels.values()),
        x_ticks={LEFT: str(trends.first_day), RIGHT: str(trends.last_day)},
        y_ticks=_build_y_ticks(top, measure.unit),
        series=series,
    )


def build_score_chart(trends: Trends) -> Chart:
    """Plot the fraction of each group's exams in each bin of the score, against the baseline."""
    bin_width = 100 // SCORE_BIN_COUNT
    labels = [f"{start} to {start + bin_width}" for start in range(0, 100, bin_width)]
    counts = {
        style: (name, each.score_counts) for style, (name, each) in _list_totals(trends).items()
    }
    x_ticks = {_scale_x(score / 100): str(score) for score in range(0, 101, 20)}
    return _build_distribution_chart("scores", "Score distribution", labels, counts, x_ticks)


def build_density_chart(trends: Trends) -> Chart:
    """Plot the fraction of each group's exams in each density category, against the baseline."""
    labels = list(Density)
    counts = {
        style: (name, list(each.density_counts.values()))
        for style, (name, each) in _list_totals(trends).items()
    }
    x_ticks = {
        _scale_x((index + 0.5) / len(labels)): str(label) for index, label in enumerate(labels)
    }
    return _build_distribution_chart("densities", "Density mix", labels, counts, x_ticks)


def _list_totals(trends: Trends) -> dict[str, tuple[str, Summary]]:
    baseline = {"baseline": ("First weeks", trends.baseline)} if trends.baseline else {}
    min_count = _find_min_count(group.total for group in trends.groups)
    return baseline | {
        f"series-{index}": (group.name, group.total)
        for index, group in enumerate(trends.groups)
        if group.total.exam_count >= min_count
    }


def _build_distribution_chart(
    key: str,
    title: str,
    bin_labels: Sequence[str],
    counts_by_style: Mapping[str, tuple[str, Sequence[int]]],
    x_ticks: Mapping[float, str],
) -> Chart:
    fractions = {
        style: [count / sum(counts) for count in counts]
        for style, (_, counts) in counts_by_style.items()
        if any(counts)
    }
    top = _find_axis_top([max(values) for values in fractions.values()], Unit.FRACTION)
    series = [
        Series(
            style,
            [
                Point(
                    _scale_x((index + 0.5) / len(values)),
                    _scale_y(value, top),
                    f"{counts_by_style[style][0]}, {bin_labels[index]}: {value:.1%}",
                )
                for index, value in enumerate(values)
            ],
        )
        for style, values in fractions.items()
    ]
    y_ticks = _build_y_ticks(top, Unit.FRACTION)
    caption = "Over the whole period"
    return Chart(
        key=key, title=title, caption=caption, x_ticks=x_ticks, y_ticks=y_ticks, series=series
    )


def _find_min_count(summaries: Iterable[Summary]) -> int:
    """Return the exam count from which a sample is drawn, which is 1 if all samples are small."""
    return MIN_POINT_EXAMS if any(each.exam_count >= MIN_POINT_EXAMS for each in summaries) else 1


def _find_axis_top(values: Sequence[float], unit: Unit) -> float:
    """Return the lowest round number that is at least each of `values`."""
    highest = max([*values, _MIN_AXIS_TOP[unit]])
    magnitude = 10 ** math.floor(math.log10(highest))
    return next(step * magnitude for step in _AXIS_STEPS if step * magnitude >= highest)


def _build_y_ticks(top: float, unit: Unit) -> dict[float, str]:
    ticks = {_scale_y(value, top): unit.format_value(value) for value in (top / 2, top)}
    return {BOTTOM: "0", **ticks}


def _scale_x(fraction: float) -> float:
    return round(LEFT + fraction * (RIGHT - LEFT), 1)


def _scale_y(value: float, top: float) -> float:
    return round(BOTTOM - value / top * (BOTTOM - TOP), 1)
