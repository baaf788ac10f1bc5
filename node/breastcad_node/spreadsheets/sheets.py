"""The header and rows of an xlsx workbook or a CSV file, as text."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

lazy import openpyxl

from breastcad.core.errors import BreastcadError

MAX_TITLE_ROWS = 50
_DELIMITERS = ",;\t|"
_ZIP_SIGNATURE, _XLS_SIGNATURE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# Spreadsheets keep an ID as text in the forms ="007" and '007.
_TEXT_WRAPPER = re.compile(r"""^="(.*)"$|^'""")
_INVISIBLE = re.compile("[\u200b-\u200f\u202a-\u202e\ufeff]")

type NumberedRow = tuple[int, list[str]]
type HeaderScorer = Callable[[Sequence[str]], int]


class TableError(BreastcadError):
    """A table cannot be read."""


@dataclass(frozen=True)
class Sheet:
    """A header and the non-empty rows below it. `name` is empty for a CSV file."""

    name: str
    header: list[str]
    rows: list[NumberedRow]


def read_sheets(path: Path, score_header: HeaderScorer) -> list[Sheet]:
    """Return each visible sheet of the xlsx or CSV file `path` that has a header.

    The header is the row that `score_header` rates highest, above 0, among the first rows.
    """
    try:
        content = path.read_bytes()
        if content.startswith(_XLS_SIGNATURE):
            raise TableError(f"{path} is an .xls or encrypted workbook; save it as xlsx or CSV")
        if content.startswith(_ZIP_SIGNATURE):
            rows_by_sheet = _read_workbook(content)
        else:
            rows_by_sheet = {"": _read_csv(content, score_header)}
    except OSError as error:
        raise TableError(f"cannot read {path}: {error.strerror or error}") from error
    except (csv.Error, BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise TableError(f"{path} is not a readable xlsx or CSV file: {error}") from error
    sheets = []
    for name, rows in rows_by_sheet.items():
        (score, _), index = _find_header(rows, score_header)
        if score:
            header = rows[index][1]
            body = [row for row in rows[index + 1 :] if any(row[1]) and row[1] != header]
            sheets.append(Sheet(name, header, body))
    return sheets


def _find_header(
    rows: Iterable[NumberedRow], score_header: HeaderScorer
) -> tuple[tuple[int, int], int]:
    """Return the best header's score and cell count, and its index in `rows`."""
    ranks = [(score_header(cells), len(cells)) for _, cells in islice(rows, MAX_TITLE_ROWS + 1)]
    return (max(ranks), ranks.index(max(ranks))) if ranks else ((0, 0), 0)


def _read_csv(content: bytes, score_header: HeaderScorer) -> list[NumberedRow]:
    text = content.decode(json.detect_encoding(content), errors="replace")
    delimiter = max(
        _DELIMITERS, key=lambda option: _find_header(_iter_rows(text, option), score_header)[0]
    )
    return list(_iter_rows(text, delimiter))


def _iter_rows(text: str, delimiter: str) -> Iterator[NumberedRow]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        yield line, [_clean_text(cell) for cell in cells]
        line = reader.line_num + 1


def _read_workbook(content: bytes) -> dict[str, list[NumberedRow]]:
    rows_by_sheet = {}
    for sheet in openpyxl.load_workbook(io.BytesIO(content), data_only=True).worksheets:
        if sheet.sheet_state != "visible":
            continue
        rows = [[_format_cell(cell) for cell in cells] for cells in sheet.iter_rows()]
        # A cell that is merged downwards, such as a patient's ID, applies to each of its rows.
        for merged in sheet.merged_cells.ranges:
            for row in rows[merged.min_row : merged.max_row]:
                row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
        rows_by_sheet[sheet.title] = list(enumerate(rows, start=1))
    return rows_by_sheet


def _format_cell(cell: Any) -> str:
    """Return the value of `cell` as text, with the leading zeros that its number format shows."""
    match cell.value:
        case None:
            return ""
        case datetime() as value:
            return value.date().isoformat()
        case int() | float() as value if value == int(value) and not isinstance(value, bool):
            width = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
            return str(int(value)).zfill(width)
    return _clean_text(str(cell.value))


def _clean_text(text: str) -> str:
    return _TEXT_WRAPPER.sub(r"\1", _INVISIBLE.sub("", text).strip())
