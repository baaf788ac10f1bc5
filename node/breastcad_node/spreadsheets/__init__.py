"""Tables as people keep them. This module writes CSV in which no text can become a formula."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

# Also matches after a semicolon, the cell delimiter in most European locales. Text that already
# starts with an apostrophe gets a second one, so that escaping is reversible.
_FORMULA = re.compile(r"""(^|;)(?=['\t\r]|[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")
_ESCAPE = re.compile("(^|;)'")


def escape_formula(text: str) -> str:
    """Return `text` with an apostrophe wherever a spreadsheet could start a formula."""
    return _FORMULA.sub(r"\1'", text)


def unescape_formula(cell: str) -> str:
    """Return the text that `escape_formula` converted to `cell`."""
    return _ESCAPE.sub(r"\1", cell)


@contextmanager
def open_private_file(path: Path) -> Iterator[IO[str]]:
    """Open a UTF-8 file of mode 0600 that replaces `path` atomically if the block succeeds."""
    with NamedTemporaryFile(
        "w", encoding="utf-8", errors="replace", newline="", dir=path.parent, delete_on_close=False
    ) as file:
        yield file
        file.close()
        Path(file.name).replace(path)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `header` and `rows` to `path` with `open_private_file`, escaping every text cell."""
    with open_private_file(path) as file:
        csv.writer(file).writerows(map(_escape_cell, row) for row in chain([header], rows))


def _escape_cell(cell: object) -> object:
    return escape_formula(cell) if isinstance(cell, str) else cell
