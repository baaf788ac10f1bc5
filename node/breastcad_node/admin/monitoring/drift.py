"""Warnings that a scanner's results have left their control limits, or that a scanner is new.

Each scanner's latest exams are compared with its first ones under the same bundle, by a two-sample
z statistic for each measure.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from weakref import WeakKeyDictionary

import sqlalchemy as sa

from breastcad_node.admin.admin_tables import IS_EXAM, scanner_baselines
from breastcad_node.admin.monitoring.measures import IS_CURRENT_EXAM, MEASURES
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.queries import iterate_distinct_values
from breastcad_node.jobs.schema import events, jobs
from breastcad_node.jobs.worklist import disable_index

WINDOW_EXAMS = 200
MIN_BASELINE_EXAMS, MAX_BASELINE_EXAMS = 200, 1000
# Wide, because eight measures are tested again after every exam.
CONTROL_LIMIT_SIGMAS = 4.5
# How long a scanner counts as new, and how long an idle one keeps its warnings.
WARNING_DAYS = 7

_CONTROLLED_MEASURES = [measure for measure in MEASURES if measure.has_control_limit]


class WarningKind(StrEnum):
    DRIFT = "drift"
    NEW_SCANNER = "new_scanner"
    NEW_SOFTWARE = "new_software"


@dataclass(frozen=True, kw_only=True)
class ModelWarning:
    """`measures` has the keys of the measures that are beyond their limits, for a drift."""

    kind: WarningKind
    scanner: str
    message: str
    measures: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Sums:
    """The count, sum and sum of squares of a measure's values."""

    count: float
    total: float
    total_of_squares: float

    @property
    def mean(self) -> float:
        return self.total / self.count


_cached_warnings = WeakKeyDictionary[sa.Engine, tuple[object, list[ModelWarning]]]()


def find_model_warnings(connection: sa.Connection, now: datetime) -> list[ModelWarning]:
    """Return the warnings for each scanner that has sent an exam within `WARNING_DAYS`.

    Every page shows them, so they are cached until a job or a baseline changes, or a minute ends.
    """
    key = (
        now.replace(second=0, microsecond=0),
        [connection.scalar(sa.select(sa.func.max(table.c.id))) for table in (jobs, events)],
        set(connection.execute(sa.select(scanner_baselines))),
    )
    cached_key, warnings = _cached_warnings.get(connection.engine, (None, []))
    if key != cached_key:
        warnings = _compute_warnings(connection, now)
        _cached_warnings[connection.engine] = key, warnings
    return list(warnings)


def _compute_warnings(connection: sa.Connection, now: datetime) -> list[ModelWarning]:
    cutoff = now - timedelta(days=WARNING_DAYS)
    scanners = list(iterate_distinct_values(connection, jobs.c.scanner, IS_EXAM))
    first_exams = {name: _read_first_exam(connection, jobs.c.scanner == name) for name in scanners}
    first_scanner = min(scanners, key=lambda name: first_exams[name].id, default=None)
    warnings = []
    for scanner in ("", *scanners):
        query = sa.select(jobs.c.bundle, jobs.c.created_at).where(
            IS_EXAM, jobs.c.scanner == scanner
        )
        latest = connection.execute(query.order_by(jobs.c.id.desc()).limit(1)).first()
        if not latest or latest.created_at < cutoff:
            continue
        if scanner and scanner != first_scanner and first_exams[scanner].created_at >= cutoff:
            message = f"{scanner} was not seen before job {first_exams[scanner].id}."
            warnings.append(
                ModelWarning(kind=WarningKind.NEW_SCANNER, scanner=scanner, message=message)
            )
        if scanner:
            warnings += _find_new_software(connection, scanner, first_exams[scanner].id, cutoff)
        warnings += _find_drift(connection, scanner, latest.bundle)
    return warnings


def reset_baseline(database: Database, scanner: str) -> None:
    """Make the latest `WINDOW_EXAMS` exams of `scanner` the start of its baseline."""
    window = sa.select(jobs.c.id).where(IS_CURRENT_EXAM, jobs.c.scanner == scanner)
    recent = window.order_by(jobs.c.id.desc()).limit(WINDOW_EXAMS).subquery()
    with database.write() as connection:
        values = {"first_job_id": connection.scalar(sa.select(sa.func.min(recent.c.id))) or 0}
        insert = database.build_insert(scanner_baselines).values(scanner=scanner, **values)
        connection.execute(insert.on_conflict_do_update(index_elements=["scanner"], set_=values))


def _read_first_exam(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> sa.Row:
    query = sa.select(jobs.c.id, jobs.c.created_at).where(IS_EXAM, condition)
    return connection.execute(query.order_by(jobs.c.id).limit(1)).one()


def _find_new_software(
    connection: sa.Connection, scanner: str, first_job_id: int, cutoff: datetime
) -> Iterator[ModelWarning]:
    is_scanner, column = jobs.c.scanner == scanner, jobs.c.software_version
    for version in iterate_distinct_values(connection, column, sa.and_(IS_EXAM, is_scanner)):
        first = _read_first_exam(connection, is_scanner & (column == version))
        if first.id != first_job_id and first.created_at >= cutoff:
            message = f"{scanner} has software version {version}, not seen before job {first.id}."
            yield ModelWarning(kind=WarningKind.NEW_SOFTWARE, scanner=scanner, message=message)


def _find_drift(
    connection: sa.Connection, scanner: str, bundle: str | None
) -> Iterator[ModelWarning]:
    start = sa.select(scanner_baselines.c.first_job_id).filter_by(scanner=scanner)
    exams = sa.select(jobs.c.id, *(m.expression.label(m.key) for m in _CONTROLLED_MEASURES)).where(
        IS_CURRENT_EXAM,
        jobs.c.scanner == scanner,
        jobs.c.bundle == bundle,
        jobs.c.id >= (connection.scalar(start) or 0),
    )
    window = exams.order_by(jobs.c.id.desc()).limit(WINDOW_EXAMS).subquery()
    window_start = connection.scalar(sa.select(sa.func.min(window.c.id))) or 0
    earlier = (
        exams.where(disable_index(jobs.c.id < window_start))
        .order_by(jobs.c.id)
        .limit(MAX_BASELINE_EXAMS)
    )
    baseline_count, baseline_sums = _read_sums(connection, earlier.subquery())
    if baseline_count < MIN_BASELINE_EXAMS:
        return
    _, window_sums = _read_sums(connection, window)
    changes = {
        measure.key: (
            f"{measure.title.lower()} {measure.unit.format_value(recent.mean)}, "
            f"was {measure.unit.format_value(baseline.mean)}"
        )
        for measure, recent, baseline in zip(
            _CONTROLLED_MEASURES, window_sums, baseline_sums, strict=True
        )
        if abs(_compute_z_score(recent, baseline)) > CONTROL_LIMIT_SIGMAS
    }
    if changes:
        yield ModelWarning(
            kind=WarningKind.DRIFT,
            scanner=scanner,
            message=(
                f"The last {WINDOW_EXAMS} exams of {scanner or 'unnamed scanners'} differ from "
                f"the first {baseline_count:,}: {'; '.join(changes.values())}."
            ),
            measures=tuple(changes),
        )


def _read_sums(connection: sa.Connection, exams: sa.Subquery) -> tuple[int, list[_Sums]]:
    """Return the number of `exams`, and the sums of each controlled measure."""
    aggregates = (
        aggregate
        for value in (exams.c[measure.key] for measure in _CONTROLLED_MEASURES)
        for aggregate in (sa.func.count(value), sa.func.sum(value), sa.func.sum(value * value))
    )
    exam_count, *row = connection.execute(sa.select(sa.func.count(), *aggregates)).one()
    values = [float(value or 0) for value in row]
    return exam_count, [_Sums(*values[index : index + 3]) for index in range(0, len(values), 3)]


def _compute_z_score(first: _Sums, second: _Sums) -> float:
    """Return the difference of the means in standard errors, by the variance of both together."""
    if not (first.count and second.count):
        return 0
    count, total = first.count + second.count, first.total + second.total
    variance = (first.total_of_squares + second.total_of_squares) / count - (total / count) ** 2
    if variance < 1e-12:  # constant, but for rounding
        return 0
    return (first.mean - second.mean) / math.sqrt(variance * (1 / first.count + 1 / second.count))
