"""Filtering, sorting and paging of jobs. Each order follows an index, so that pages are fast."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from itertools import groupby

import sqlalchemy as sa

from breastcad.core.categories import Band, Side
from breastcad.core.labels import scale_score
from breastcad_node.jobs.schema import jobs, studies
from breastcad_node.jobs.sorting import SortKey, SortOrder
from breastcad_node.jobs.states import JobState
from breastcad_node.jobs.text import list_spellings, sanitize_text, split_search_words

_MAX_SEARCH_WORDS = 10
_MAX_LOOKUP_JOBS = 2000
# A criterion with fewer matches than this is applied through its index, and its rows are sorted.
_MAX_SORTED_ROWS = 25_000

type _Condition = sa.ColumnElement[bool]


@dataclass(frozen=True, kw_only=True)
class JobFilter:
    """Which jobs to list, and in what order. Both ends of every range are included.

    Attributes:
        search: A Study Instance UID, or words that are each part of the patient's ID or name or
            of the accession number.
        side: The breast that has the exam's score.
        min_score, max_score: The exam score as it is displayed, from 0 to 100.
        since, until: Local days of arrival.
        study_since, study_until: The Study Date.
        before: For the next page, the ID of the last job of this one.
        after: For the previous page, the ID of the first job of this one.
    """

    search: str | None = None
    state: JobState | None = None
    band: Band | None = None
    side: Side | None = None
    min_score: int | None = None
    max_score: int | None = None
    modality: str | None = None
    sender: str | None = None
    scanner: str | None = None
    since: date | None = None
    until: date | None = None
    study_since: date | None = None
    study_until: date | None = None
    sort: SortKey = SortKey.JOB
    order: SortOrder = SortOrder.DESCENDING
    before: int | None = None
    after: int | None = None


@dataclass(frozen=True)
class _Segment:
    """Jobs that are consecutive in an order, and the columns that order them before their ID."""

    condition: _Condition
    columns: tuple[sa.Column, ...] = ()


_SCORE = jobs.c.exam_score
# For each key: the segments of the jobs that have a value, descending, and then the rest.
_SEGMENTS: Mapping[SortKey, tuple[Sequence[_Segment], Sequence[_Segment]]] = {
    SortKey.JOB: ([_Segment(sa.true())], []),
    SortKey.SCORE: ([_Segment(_SCORE.is_not(None), (_SCORE,))], [_Segment(_SCORE.is_(None))]),
    SortKey.BAND: (
        [
            _Segment(jobs.c.exam_band == band, (_SCORE,))
            for band in (Band.ELEVATED, Band.INTERMEDIATE, Band.LOW)
        ],
        [_Segment(jobs.c.exam_band.is_(None))],
    ),
    SortKey.SIDE: (
        [_Segment(jobs.c.exam_side == side) for side in (Side.RIGHT, Side.LEFT)],
        [_Segment(jobs.c.exam_side.is_(None))],
    ),
    **{
        key: ([_Segment(column > "", (column,))], [_Segment(column == "")])
        for key, column in (
            (SortKey.STUDY_DATE, jobs.c.study_date),
            (SortKey.SCANNER, jobs.c.scanner),
        )
    },
}
# The columns whose index yields their matches in the order of each key.
_COLUMNS_INDEXED_IN_ORDER: Mapping[SortKey, Sequence[str]] = {
    SortKey.JOB: ("state", "exam_side", "modality", "sender", "scanner"),
    SortKey.SCORE: ("exam_score", "exam_band"),
    SortKey.BAND: ("exam_score", "exam_band"),
    SortKey.SIDE: ("exam_side",),
    SortKey.STUDY_DATE: ("study_date",),
    SortKey.SCANNER: ("scanner",),
}


def find_page_ids(connection: sa.Connection, job_filter: JobFilter, limit: int) -> list[int]:
    """Return the IDs of up to `limit` jobs that match `job_filter`, in its order."""
    is_backward = job_filter.after is not None
    cursor_id = job_filter.after if is_backward else job_filter.before
    is_ascending = job_filter.order is SortOrder.ASCENDING
    with_value, without_value = _SEGMENTS[job_filter.sort]
    segments = [*(reversed(with_value) if is_ascending else with_value), *without_value]
    if is_backward:
        segments.reverse()
    follows, direct = (
        (operator.lt, sa.desc) if is_ascending == is_backward else (operator.gt, sa.asc)
    )
    conditions, is_selective = _plan_conditions(connection, job_filter)
    job_ids: list[int] = []
    for segment in segments:
        key: Sequence[sa.ColumnElement] = (*segment.columns, jobs.c.id)
        bounds = [segment.condition]
        if cursor_id is not None:
            if not (cursor := _read_cursor(connection, job_filter.sort, segment, cursor_id)):
                continue  # The page starts in a later segment.
            bounds.append(follows(sa.tuple_(*key), cursor))
            cursor_id = None
        if is_selective:
            key, bounds = [*map(disable_index, key)], [*map(disable_index, bounds)]
        query = sa.select(jobs.c.id).where(*bounds, *conditions).order_by(*map(direct, key))
        job_ids += connection.scalars(query.limit(limit - len(job_ids)))
        if len(job_ids) == limit:
            break
    return job_ids[::-1] if is_backward else job_ids


def _read_cursor(
    connection: sa.Connection, sort_key: SortKey, segment: _Segment, job_id: int
) -> tuple[object, ...]:
    """Return the position of `job_id` in `segment`, or () if the job is not in it."""
    if sort_key is SortKey.JOB:
        return (job_id,)
    query = sa.select(*segment.columns, jobs.c.id).where(jobs.c.id == job_id, segment.condition)
    return tuple(connection.execute(query).first() or ())


def _plan_conditions(
    connection: sa.Connection, job_filter: JobFilter
) -> tuple[list[_Condition], bool]:
    """Choose the index that drives the query, since SQLite has no statistics to choose by.

    Returns the conditions, and whether one of them is selective enough to drive it. Otherwise all
    are frequent, and a scan in the requested order soon fills a page.
    """
    criteria = {
        name: sa.and_(*(condition for _, condition in group))
        for name, group in groupby(_build_criteria(job_filter), lambda pair: pair[0].name)
    }
    counts = {name: _count_matches(connection, condition) for name, condition in criteria.items()}
    if text := sanitize_text(" ".join((job_filter.search or "").split())):
        criteria["search"], counts["search"] = _build_search_criterion(connection, text)
    rarest = min(counts, key=counts.__getitem__, default="")
    is_selective = bool(rarest) and counts[rarest] < _MAX_SORTED_ROWS
    indexed = (rarest,) if is_selective else _COLUMNS_INDEXED_IN_ORDER[job_filter.sort]
    conditions = [
        condition if name in indexed else disable_index(condition)
        for name, condition in criteria.items()
    ]
    return conditions, is_selective


def _build_criteria(job_filter: JobFilter) -> Iterator[tuple[sa.Column, _Condition]]:
    """Yield each condition but the search with its column, those of one column consecutively."""
    for column, value in (
        (jobs.c.state, job_filter.state),
        (jobs.c.exam_band, job_filter.band),
        (jobs.c.exam_side, job_filter.side),
        (jobs.c.modality, job_filter.modality),
        (jobs.c.sender, job_filter.sender),
        (jobs.c.scanner, job_filter.scanner),
    ):
        if value:
            yield column, column == sanitize_text(value)
    if job_filter.min_score is not None:
        yield _SCORE, _find_lowest_score(job_filter.min_score) <= _SCORE
    if job_filter.max_score is not None:
        yield _SCORE, _find_lowest_score(job_filter.max_score + 1) > _SCORE
    if job_filter.since:
        yield jobs.c.created_at, jobs.c.created_at >= _convert_to_utc(job_filter.since, time.min)
    if job_filter.until:
        yield jobs.c.created_at, jobs.c.created_at <= _convert_to_utc(job_filter.until, time.max)
    if job_filter.study_since or job_filter.study_until:
        days = job_filter.study_since or date.min, job_filter.study_until or date.max
        first, last = (day.isoformat().replace("-", "") for day in days)
        yield jobs.c.study_date, jobs.c.study_date.between(first, last)


def _build_search_criterion(connection: sa.Connection, text: str) -> tuple[_Condition, int]:
    """Return the condition, as a list of IDs if it is rare, and its capped number of matches."""
    if study_id := connection.scalar(sa.select(studies.c.id).where(studies.c.uid == text)):
        return jobs.c.study_id == study_id, 1
    words = [list_spellings(word) for word in split_search_words(text)[:_MAX_SEARCH_WORDS]]
    is_match = sa.and_(
        sa.true() if any(words) else sa.false(),
        *(
            sa.or_(*(jobs.c.search_text.contains(each, autoescape=True) for each in spellings))
            for spellings in words
            if spellings
        ),
    )
    job_ids = connection.scalars(sa.select(jobs.c.id).where(is_match).limit(_MAX_LOOKUP_JOBS)).all()
    if len(job_ids) < _MAX_LOOKUP_JOBS:
        return jobs.c.id.in_(job_ids), len(job_ids)
    return is_match, _MAX_SORTED_ROWS


def _count_matches(connection: sa.Connection, condition: _Condition) -> int:
    matches = sa.select(jobs.c.id).where(condition).limit(_MAX_SORTED_ROWS).subquery()
    return connection.execute(sa.select(sa.func.count()).select_from(matches)).scalar_one()


def disable_index[T](expression: sa.ColumnElement[T]) -> sa.ColumnElement[T]:
    """Return an equal expression that matches no index."""
    return sa.func.coalesce(expression, sa.null())


def _find_lowest_score(displayed_score: int) -> float:
    """Return the lowest score that `scale_score` displays as `displayed_score` or more."""
    score = (displayed_score - 0.5) / 100
    while scale_score(score) >= displayed_score:
        score = math.nextafter(score, -math.inf)
    while scale_score(score) < displayed_score:
        score = math.nextafter(score, math.inf)
    return score


def _convert_to_utc(day: date, local_time: time) -> datetime:
    """Years at the ends of the calendar have no time zone, and mean the same as nearer ones."""
    day = min(max(day, date(1971, 1, 1)), date(9000, 1, 1))
    return datetime.combine(day, local_time).astimezone(UTC)
