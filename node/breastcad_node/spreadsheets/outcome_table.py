"""The reader of outcome tables and study lists, in xlsx or CSV."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from breastcad.core.cases import Outcome
from breastcad.core.categories import Side, View
from breastcad_node.spreadsheets.columns import (
    KEY_FIELDS,
    READER_BIRADS,
    READER_SCORE,
    Column,
    find_columns,
    normalize_heading,
)
from breastcad_node.spreadsheets.sheets import Sheet, TableError, read_sheets
from breastcad_node.spreadsheets.terms import is_birads_term

_MISSING_VALUES = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "none", "null"}
# A BI-RADS category, or a rating from 1 to 5, of at least this rank is a recall.
_MIN_RECALL_RANK = 3


@dataclass(frozen=True)
class TableProblem:
    """The reason that an input was excluded, at a `line` of the table if it has one."""

    message: str
    line: int | None = None
    sheet: str = ""

    def __str__(self) -> str:
        sheet = f"sheet {self.sheet!r}, " if self.sheet else ""
        return f"{sheet}line {self.line}: {self.message}" if self.line else self.message


@dataclass(frozen=True, eq=False, kw_only=True)
class RowKey:
    """A row's position and IDs, at least one of which is set. `sheet` is empty if there is one."""

    line: int
    sheet: str = ""
    patient: str = ""
    study_uid: str = ""
    accession: str = ""

    @property
    def study(self) -> str:
        """The study UID, or else the accession number."""
        return self.study_uid or self.accession

    def make_problem(self, message: str) -> TableProblem:
        """Return a problem at this row."""
        return TableProblem(message, self.line, self.sheet)

    def make_exclusion(self, reason: object) -> TableProblem:
        """Return the problem that this row's patient or study is excluded for `reason`."""
        subject = f"patient {self.patient!r}" if self.patient else f"study {self.study!r}"
        return self.make_problem(f"{subject} is left out: {reason}")


@dataclass(frozen=True, eq=False, kw_only=True)
class OutcomeRow(RowKey):
    """One row of the table. It applies to a whole patient unless it names a study, side or file.

    Attributes:
        readers: Each reader's score, by heading. Higher is more suspicious.
        cells: The text of every non-empty cell, by heading.
    """

    outcome: Outcome
    side: Side | None = None
    file: str = ""
    mask: str = ""
    view: View | None = None
    pixel_mm: float | None = None
    row_mm: float | None = None
    column_mm: float | None = None
    scanner: str = ""
    density: str = ""
    age: float | None = None
    is_interval: bool = False
    readers: Mapping[str, float] = field(default_factory=dict)
    cells: Mapping[str, str] = field(default_factory=dict)

    @property
    def spacing_mm(self) -> tuple[float, float] | None:
        """The spacing between rows and between columns, if the row states both."""
        row_mm, column_mm = self.row_mm or self.pixel_mm, self.column_mm or self.pixel_mm
        return (row_mm, column_mm) if row_mm and column_mm else None


@dataclass(eq=False)
class OutcomeTable:
    """The parsed table.

    Attributes:
        invalid_rows: The rows that have an ID and no valid outcome.
        recall_thresholds: The lowest score that is a recall, for readers whose scale is known.
    """

    rows: list[OutcomeRow] = field(default_factory=list)
    problems: list[TableProblem] = field(default_factory=list)
    invalid_rows: list[RowKey] = field(default_factory=list)
    headings: list[str] = field(default_factory=list)
    ignored_headings: list[str] = field(default_factory=list)
    recall_thresholds: dict[str, float] = field(default_factory=dict)


def read_outcomes(*paths: Path) -> OutcomeTable:
    """Read each row of the xlsx or CSV files `paths` that has an ID and an outcome.

    Any other invalid cell is treated as empty and reported as a problem.

    Raises:
        TableError: A file is unreadable, or has no header with an ID and an outcome.
    """
    table = OutcomeTable()
    sheets = [
        (replace(sheet, name=f"{path.name} {sheet.name}".strip()) if paths[1:] else sheet, columns)
        for path in paths
        for sheet, columns in _read_columns(path, needs_outcome=True)
    ]
    for sheet, columns in sheets:
        headings = [heading for heading in sheet.header if heading not in ("", *table.headings)]
        table.headings += headings
        table.ignored_headings += [
            heading for heading in headings if sheet.header.index(heading) not in columns
        ]
        for index, column in columns.items():
            if column is READER_SCORE and any(
                is_birads_term(cells[index]) for _, cells in sheet.rows if index < len(cells)
            ):
                columns[index] = READER_BIRADS
        for line, cells in sheet.rows:
            _add_row(table, sheet, columns, line, cells)
    for name in dict.fromkeys(name for row in table.rows for name in row.readers):
        scores = {row.readers[name] for row in table.rows if name in row.readers}
        if scores <= {0, 1} and not is_birads_term(name):
            table.recall_thresholds[name] = 1
        elif all(1 <= score <= 6 and (4 * score).is_integer() for score in scores):
            table.recall_thresholds[name] = _MIN_RECALL_RANK
    return table


def read_keys(path: Path) -> tuple[list[RowKey], list[TableProblem]]:
    """Return the IDs of each row of the xlsx or CSV file `path`, which needs no outcome column.

    Raises:
        TableError: The file is unreadable, or has no header with an ID.
    """
    keys, problems = [], []
    for sheet, columns in _read_columns(path, needs_outcome=False):
        for line, cells in sheet.rows:
            if ids := _get_ids(cells, columns):
                keys.append(RowKey(line=line, sheet=sheet.name, **ids))
            else:
                problems.append(TableProblem("the ID is empty", line, sheet.name))
    return keys, problems


def _read_columns(path: Path, *, needs_outcome: bool) -> list[tuple[Sheet, dict[int, Column]]]:
    sheets = read_sheets(path, partial(_score_header, needs_outcome=needs_outcome))
    if not sheets:
        raise TableError(
            f"{path}: no row has the headings patient_id{' and outcome' if needs_outcome else ''}; "
            "accession_number or study_uid may replace patient_id"
        )
    if len(sheets) == 1:
        sheets = [replace(sheets[0], name="")]
    found = [(sheet, find_columns(sheet.header)) for sheet in sheets]
    for sheet, columns in found:
        names = [normalize_heading(heading) for heading in sheet.header]
        for index, column in columns.items():
            spellings = sheet.header if column.field == "readers" else names
            if spellings.count(spellings[index]) > 1:
                raise TableError(f"{path}: two columns are named {sheet.header[index]!r}")
    return found


def _score_header(header: Sequence[str], *, needs_outcome: bool) -> int:
    fields = {column.field for column in find_columns(header).values()}
    is_header = fields & {*KEY_FIELDS} and ("outcome" in fields or not needs_outcome)
    return len(fields) if is_header else 0


def _get_ids(cells: Sequence[str], columns: Mapping[int, Column]) -> dict[str, str]:
    return {
        column.field: cells[index]
        for index, column in columns.items()
        if column.field in KEY_FIELDS
        and index < len(cells)
        and cells[index].lower() not in _MISSING_VALUES
    }


def _add_row(
    table: OutcomeTable, sheet: Sheet, columns: Mapping[int, Column], line: int, cells: list[str]
) -> None:
    if not (ids := _get_ids(cells, columns)):
        table.problems.append(TableProblem("the ID is empty", line, sheet.name))
        return
    key = RowKey(line=line, sheet=sheet.name, **ids)
    values: dict[str, Any] = {"readers": {}, "cells": {}}
    errors = []
    for index, (heading, text) in enumerate(zip(sheet.header, cells, strict=False)):
        if text.lower() in _MISSING_VALUES:
            continue
        values["cells"][heading] = text
        if column := columns.get(index):
            try:
                if column.field == "readers":
                    values["readers"][heading] = column.parse(text)
                else:
                    values[column.field] = column.parse(text)
            except ValueError, KeyError:
                errors.append((column.field, f"{heading!r} is {text!r}, not {column.expected}"))
            if column.field == "outcome" and "interval" in text.lower():
                values.setdefault("is_interval", True)
    if any(cells[len(sheet.header) :]):
        reason = f"the row has {len(cells)} cells, but the header has {len(sheet.header)}"
    elif "outcome" not in values:
        reason = dict(errors).get("outcome", "the outcome is empty")
    else:
        table.rows.append(OutcomeRow(line=line, sheet=sheet.name, **values))
        table.problems += [key.make_problem(f"{message}; it is ignored") for _, message in errors]
        return
    table.problems.append(key.make_exclusion(reason))
    table.invalid_rows.append(key)
