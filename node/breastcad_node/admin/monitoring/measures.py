"""The quantities that are monitored. Each is the mean of an SQL expression over exams."""

from dataclasses import dataclass
from enum import StrEnum

import sqlalchemy as sa

from breastcad.core.categories import Band, Density
from breastcad.core.labels import scale_score
from breastcad_node.admin.admin_tables import IS_EXAM
from breastcad_node.admin.display import format_duration
from breastcad_node.jobs.schema import jobs
from breastcad_node.jobs.states import JobState
from breastcad_node.reporting.outcome import Status

# A study counts once, by its current result.
IS_CURRENT_EXAM = sa.and_(IS_EXAM, jobs.c.superseded_by.is_(None))


class Unit(StrEnum):
    COUNT = "count"
    FRACTION = "fraction"
    SCORE = "score"
    SECONDS = "seconds"

    def format_value(self, value: float) -> str:
        """Format `value`, which is from 0 to 1 for a fraction or a score."""
        match self:
            case Unit.COUNT:
                return f"{value:.2f}"
            case Unit.FRACTION:
                return f"{value:.1%}".replace(".0%", "%")
            case Unit.SCORE:
                return str(scale_score(value))
            case Unit.SECONDS:
                return format_duration(value)


@dataclass(frozen=True)
class Measure:
    """One monitored quantity.

    Attributes:
        key: Its name in JSON and in metric labels.
        expression: Its value for one job, or NULL where it does not apply.
        figure_name: The `measure` of the bundle's validation figure for it. "{point}" stands for
            the operating point.
        has_control_limit: False for a quantity that depends on load and not on the images.
    """

    key: str
    title: str
    unit: Unit
    expression: sa.ColumnElement
    figure_name: str | None = None
    has_control_limit: bool = True


def _build_indicator(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[int]:
    return sa.case((condition, 1), (~condition, 0))


def _build_band_measure(band: Band) -> Measure:
    return Measure(
        f"{band}_share",
        f"Exams in the {band} band",
        Unit.FRACTION,
        _build_indicator(jobs.c.exam_band == band),
        f"Normal exams in the {band} band",
    )


_REPORT_SECONDS = sa.extract("epoch", jobs.c.finished_at) - sa.extract("epoch", jobs.c.received_at)

MEASURES = (
    Measure(
        "marks_per_exam",
        "Marks per exam",
        Unit.COUNT,
        sa.case((jobs.c.outcome == Status.ANALYZED, jobs.c.lesion_count)),
        "{point} point: marks per normal exam",
    ),
    Measure(
        "mean_score", "Mean exam score", Unit.SCORE, jobs.c.exam_score, "Mean score of normal exams"
    ),
    Measure(
        "dense_share",
        "Exams of density c or d",
        Unit.FRACTION,
        _build_indicator(jobs.c.density.in_((Density.C, Density.D))),
        "Exams of density c or d",
    ),
    *map(_build_band_measure, (Band.LOW, Band.INTERMEDIATE, Band.ELEVATED)),
    Measure(
        "partial_rate",
        "Partial results",
        Unit.FRACTION,
        _build_indicator(jobs.c.partial.is_(True)),
    ),
    Measure(
        "failed_rate",
        "Failed analyses",
        Unit.FRACTION,
        _build_indicator(jobs.c.outcome == Status.FAILED),
    ),
    Measure(
        "report_seconds",
        "Mean time to report",
        Unit.SECONDS,
        sa.case((jobs.c.state == JobState.DONE, _REPORT_SECONDS)),
        has_control_limit=False,
    ),
)
