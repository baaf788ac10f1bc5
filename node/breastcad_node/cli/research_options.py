"""Options and helpers that `evaluate`, `train` and `radiomics` share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
lazy from rich.console import Console
lazy from rich.progress import Progress

from breastcad.core.errors import BreastcadError
lazy from breastcad_node.research.batch import BatchOptions
lazy from breastcad_node.research.export import Export, read_export
lazy from breastcad_node.research.header_scan import create_summarizer

_MAX_PRINTED_PROBLEMS = 100

OUTCOMES_OPTION = typer.Option(
    exists=True,
    dir_okay=False,
    help="An xlsx or CSV table of patient IDs or accession numbers, and outcomes. Repeat it for "
    "several.",
)
WorkerCount = Annotated[
    int | None,
    typer.Option(
        "--workers",
        min=0,
        help="The number of worker processes. With 0, the command does the work itself.",
        show_default="one for each core, as far as memory allows",
    ),
]
Cluster = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="A Dask scheduler, whose workers replace the local ones."),
]


def load_export(
    directory: Path,
    outcomes: Sequence[Path],
    options: BatchOptions,
    work_directory: Path,
    *,
    print_all: bool = False,
) -> Export:
    """Match the tables `outcomes` with `directory`, and print mismatches before any analysis.

    The headers of a large export are read as `options` specify, and cached in `work_directory`.
    """
    with translate_os_errors(), create_progress(transient=True) as progress:
        progress.add_task("Matching the table", total=None)
        summarizer = create_summarizer(replace(options, progress=progress), work_directory)
        export = read_export(directory, *outcomes, summarizer=summarizer)
    printed = export.problems if print_all else export.problems[:_MAX_PRINTED_PROBLEMS]
    for problem in printed:
        typer.echo(problem, err=True)
    if remaining_count := len(export.problems) - len(printed):
        typer.echo(f"More problems: {remaining_count}. `evaluate --check` lists all.", err=True)
    if not export.exams:
        tables = ", ".join(map(str, outcomes))
        raise BreastcadError(f"no exam in {directory} has a usable row in {tables}")
    typer.echo(f"Matched {len(export.patients)} patients, with {len(export.exams)} exams.")
    return export


def print_ignored_headings(export: Export) -> None:
    """List the columns of the outcome tables that have no effect."""
    if headings := export.table.ignored_headings:
        typer.echo(f"Ignored columns: {', '.join(map(repr, headings))}", err=True)


def create_progress(*, transient: bool = False) -> Progress:
    """Return a progress display on standard error that shows the remaining time."""
    console = Console(stderr=True, highlight=False)
    return Progress(
        console=console, transient=transient, disable=transient and not console.is_terminal
    )


@contextmanager
def translate_os_errors() -> Iterator[None]:
    """Re-raise an `OSError` as a `BreastcadError` that names the file."""
    try:
        yield
    except OSError as error:
        raise BreastcadError(f"{error.filename or 'a file'}: {error.strerror or error}") from error
