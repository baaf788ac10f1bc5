"""Each measure over time, and the distributions of score and density, for groups of exams."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from enum import StrEnum
from itertools import pairwise

import sqlalchemy as sa

from breastcad.core.categories import Density
from breastcad_node.admin.monitoring.measures import IS_CURRENT_EXAM, MEASURES
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.schema import jobs
from breastcad_node.jobs.worklist import disable_index

BASELINE_DAYS = 28
MAX_GROUPS = 6
SCORE_BIN_COUNT = 10

_MAX_DAILY_BUCKETS = 92
_DAY_SECONDS = 86_400


class Grouping(StrEnum):
    """The column of `jobs` that divides exams into groups."""

    SCANNER = "scanner"
    SOFTWARE_VERSION = "software_version"
    BUNDLE = "bundle"


@dataclass(frozen=True, kw_only=True)
class Summary:
    """A set of exams.

    Attributes:
        means: By measure key. A measure that applies to none of the exams is absent.
        score_counts: The number of exams in each of `SCORE_BIN_COUNT` equal bins of the score.
    """

    exam_count: int
    means: Mapping[str, float]
    score_counts: Sequence[int]
    density_counts: Mapping[Density, int]


@dataclass(frozen=True, kw_only=True)
class GroupTrend:
    """The exams of one group: over the whole period, and by the first day of each bucket."""

    name: str
    total: Summary
    buckets: Mapping[date, Summary]


@dataclass(frozen=True, kw_only=True)
class Trends:
    """The JSON of the monitoring page.

    Attributes:
        groups: The `MAX_GROUPS` largest, of `group_count`.
        baseline: All exams of the site's first `BASELINE_DAYS` days with a score.
    """

    first_day: date
    last_day: date
    bucket_days: int
    groups: list[GroupTrend]
    group_count: int
    baseline: Summary | None


def read_trends(database: Database, grouping: Grouping, *, days: int, modality: str) -> Trends:
    """Summarize the exams of `modality` that arrived in the last `days` local days."""
    last_day = database.now().astimezone().date()
    bucket_days = 7 if days > _MAX_DAILY_BUCKETS else 1
    first_day = last_day - timedelta(days=days - 1)
    start = datetime.combine(first_day, time.min).astimezone(UTC)
    # Only the index on the time of arrival is selective.
    is_exam = disable_index(IS_CURRENT_EXAM & (jobs.c.modality == modality))
    elapsed_seconds = sa.cast(sa.extract("epoch", jobs.c.created_at), sa.BigInteger)
    bucket = (elapsed_seconds - int(start.timestamp())) // (bucket_days * _DAY_SECONDS)
    keys = disable_index(jobs.c[grouping]).label("name"), bucket.label("bucket")
    query = sa.select(*keys, *_AGGREGATES).where(is_exam, jobs.c.created_at >= start)
    rows_by_name = defaultdict(list)
    with database.read() as connection:
        for row in connection.execute(query.group_by("name", "bucket").order_by("bucket")):
            rows_by_name[row.name or "Not stated"].append(row)
        baseline = _read_baseline(connection, is_exam)
    groups = [
        GroupTrend(
            name=name,
            total=_summarize(rows),
            buckets={
                first_day + timedelta(days=row.bucket * bucket_days): _summarize([row])
                for row in rows
            },
        )
        for name, rows in rows_by_name.items()
    ]
    groups.sort(key=lambda group: (-group.total.exam_count, group.name))
    return Trends(
        first_day=first_day,
        last_day=last_day,
        bucket_days=bucket_days,
        groups=sorted(groups[:MAX_GROUPS], key=lambda group: group.name),
        group_count=len(groups),
        baseline=baseline,
    )


def _count_where(condition: sa.ColumnElement[bool], label: str) -> sa.Label[int]:
    return sa.func.count().filter(condition).label(label)


_AGGREGATES = (
    sa.func.count().label("exam_count"),
    *(sa.func.count(each.expression).label(f"{each.key}_count") for each in MEASURES),
    *(sa.func.sum(each.expression).label(f"{each.key}_sum") for each in MEASURES),
    *(
        _count_where(jobs.c.exam_score >= index / SCORE_BIN_COUNT, f"scores_from_{index}")
        for index in range(SCORE_BIN_COUNT)
    ),
    *(_count_where(jobs.c.density == density, f"density_{density}") for density in Density),
)


def _read_baseline(connection: sa.Connection, is_exam: sa.ColumnElement[bool]) -> Summary | None:
    first_scored = sa.select(jobs.c.created_at).where(
        is_exam, disable_index(jobs.c.exam_score.is_not(None))
    )
    if not (start := connection.scalar(first_scored.order_by(jobs.c.id).limit(1))):
        return None
    is_early = jobs.c.created_at.between(start, start + timedelta(days=BASELINE_DAYS))
    return _summarize(connection.execute(sa.select(*_AGGREGATES).where(is_exam, is_early)).all())


def _summarize(rows: Sequence[sa.Row]) -> Summary:
    def add_up(label: str) -> float:
        return sum(float(getattr(row, label) or 0) for row in rows)

    tail_counts = [add_up(f"scores_from_{index}") for index in range(SCORE_BIN_COUNT)]
    return Summary(
        exam_count=int(add_up("exam_count")),
        means={
            measure.key: add_up(f"{measure.key}_sum") / count
            for measure in MEASURES
            if (count := add_up(f"{measure.key}_count"))
        },
        score_counts=[int(count - above) for count, above in pairwise([*tail_counts, 0])],
        density_counts={density: int(add_up(f"density_{density}")) for density in Density},
    )
