"""`breastcad pull`."""

from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Annotated

import typer
lazy from rich.console import Console
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from breastcad.core.errors import BreastcadError
from breastcad_node.cli.options import AsJson, Config
from breastcad_node.cli.terminal import open_admin_service, print_json
lazy from breastcad_node.settings import Settings, Source
lazy from breastcad_node.spreadsheets.outcome_table import read_keys
lazy from breastcad_node.transport import pull

_Day = Annotated[
    datetime | None,
    typer.Option(formats=["%Y-%m-%d"], help="In place of a table: a Study Date, itself included."),
]


def pull_studies(
    source_name: Annotated[
        str, typer.Option("--source", metavar="NAME", help="The archive's name in the settings.")
    ],
    table_path: Annotated[
        Path | None,
        typer.Argument(
            metavar="[TABLE]", help="CSV or xlsx with accession numbers, patient IDs or study UIDs."
        ),
    ] = None,
    since: _Day = None,
    until: _Day = None,
    modalities: Annotated[
        list[str] | None,
        typer.Option(
            "--modality",
            help="Only studies with this modality. Repeat it for several.",
            show_default="MG for dates; MG, DX, CR and CT for a table",
        ),
    ] = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Fetch studies from an archive. Their results go to no destination unless a rule says so."""
    if table_path and not (since or until):
        requests, default_modalities = _read_requests(table_path), ["MG", "DX", "CR", "CT"]
    elif since and not table_path:
        last_day = until.date() if until else date.today()
        requests, default_modalities = pull.list_daily_requests(since.date(), last_day), ["MG"]
        if not requests:
            raise typer.BadParameter(f"--since {since.date()} is after {last_day}")
    else:
        raise typer.BadParameter("give either TABLE, or --since with an optional --until")
    progress = Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=not as_json,
    )
    task, results = progress.add_task("", total=len(requests)), []

    def show_wait(cause: str) -> None:
        if progress.tasks[0].description != (description := f"Waiting: {cause}."):
            progress.update(task, description=description)
            if not progress.console.is_terminal:
                typer.echo(description, err=True)

    with open_admin_service(config, create=True) as admin, progress:
        source = _get_source(admin.settings, source_name)
        admin.authorize_pull(f"{len(requests)} queries to {source.name}")
        puller = pull.Puller(
            admin.settings,
            admin.database,
            source,
            modalities=[each.upper() for each in modalities or default_modalities],
            on_wait=show_wait,
        )
        for number, request in enumerate(requests, start=1):
            for result in puller.pull_request(request):
                results.append(result)
                line = f"[{number}/{len(requests)}] {_describe_result(result)}"
                progress.console.out(line, highlight=False)
            progress.update(task, completed=number, description="")
    if as_json:
        print_json(results)
    else:
        _print_summary(results)
    raise typer.Exit(int(any(result.status == pull.PullStatus.FAILED for result in results)))


def _read_requests(table_path: Path) -> list[pull.PullRequest]:
    """Return one request for each distinct set of IDs. A study must match all of a row's IDs."""
    rows, problems = read_keys(table_path)
    for problem in problems:
        typer.echo(problem, err=True)
    requests: dict[str, pull.PullRequest] = {}
    for row in rows:
        ids = {
            ("AccessionNumber", "accession"): row.accession,
            ("PatientID", "patient"): row.patient,
            ("StudyInstanceUID", "study"): row.study_uid,
        }
        label = ", ".join(f"{name} {value!r}" for (_, name), value in ids.items() if value)
        keys = {keyword: value for (keyword, _), value in ids.items() if value}
        requests[label] = pull.PullRequest(label, keys)
    if not requests:
        raise BreastcadError(f"{table_path} has no row with an ID")
    return list(requests.values())


def _get_source(settings: Settings, name: str) -> Source:
    sources = {source.name: source for source in settings.sources}
    if name not in sources:
        known_names = ", ".join(sources) or "none"
        raise BreastcadError(f"there is no source {name!r}; [[sources]] has {known_names}")
    return sources[name]


def _describe_result(result: pull.PullResult) -> str:
    parts = (result.status, result.label, result.study_instance_uid, result.detail)
    return ": ".join(filter(None, parts))


def _print_summary(results: Sequence[pull.PullResult]) -> None:
    counts = Counter(result.status for result in results)
    for result in results:
        if result.status in (pull.PullStatus.NOT_FOUND, pull.PullStatus.FAILED):
            typer.echo(_describe_result(result))
    typer.echo(" ".join(f"{status.capitalize()}: {counts[status]}." for status in pull.PullStatus))
    if counts[pull.PullStatus.FAILED]:
        typer.echo("Run the same command again to fetch the rest.")
