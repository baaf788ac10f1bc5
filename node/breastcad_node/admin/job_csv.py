"""Jobs as CSV, escaped so that no text from a sender is evaluated as a formula."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from datetime import datetime

from breastcad_node.jobs.queries import JobSummary
from breastcad_node.spreadsheets import escape_formula

_COLUMNS = [field.name for field in fields(JobSummary)]
_BYTE_ORDER_MARK = "\ufeff"  # Excel needs it to detect UTF-8


def generate_job_csv(batches: Iterable[Sequence[JobSummary]]) -> Iterator[str]:
    """Yield the header, and then one chunk of CSV text for each of `batches`."""
    yield _BYTE_ORDER_MARK + _format_rows([_COLUMNS])
    for batch in batches:
        yield _format_rows([_format_cell(getattr(job, name)) for name in _COLUMNS] for job in batch)


def _format_rows(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(buffer := io.StringIO()).writerows(rows)
    return buffer.getvalue()


def _format_cell(value: object) -> object:
    match value:
        case str():
            return escape_formula(value)
        case datetime():
            return value.astimezone().isoformat(timespec="seconds")
    return value
