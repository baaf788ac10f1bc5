"""The `breastcad` command and its subcommands."""

from typing import Annotated, Any
lazy from importlib.metadata import version

import typer
from typer.core import TyperGroup

from breastcad.core.errors import BreastcadError
from breastcad_node.cli import jobs, maintenance, users
from breastcad_node.cli.analyze import analyze
from breastcad_node.cli.demo import demo
from breastcad_node.cli.evaluate import evaluate
from breastcad_node.cli.export import export_jobs
from breastcad_node.cli.pull import pull_studies
from breastcad_node.cli.radiomics import radiomics
from breastcad_node.cli.reanalyze import reanalyze_jobs
from breastcad_node.cli.route import show_routes
from breastcad_node.cli.serve import serve
from breastcad_node.cli.simulate import simulate
from breastcad_node.cli.train import train

_ADMIN_PANEL = "Administration"


class ErrorReportingGroup(TyperGroup):
    """Reports a `BreastcadError` as its message and exit status 1, without a traceback."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BreastcadError as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(1) from error


# Rich's tracebacks can print local variables, which hold patient data.
app = typer.Typer(
    cls=ErrorReportingGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"breastcad {version('breastcad')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    _version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    """Find and score lesions on mammograms and breast CT. For research use only."""


for command in (demo, serve, analyze, simulate, train, evaluate, radiomics):
    app.command()(command)

app.command("init", rich_help_panel=_ADMIN_PANEL)(maintenance.write_settings_file)
app.command("check", rich_help_panel=_ADMIN_PANEL)(maintenance.check_node)
app.command("status", rich_help_panel=_ADMIN_PANEL)(maintenance.show_status)
app.command("audit", rich_help_panel=_ADMIN_PANEL)(users.show_audit_trail)
app.command("pull", rich_help_panel=_ADMIN_PANEL)(pull_studies)
app.command("route", rich_help_panel=_ADMIN_PANEL)(show_routes)
jobs.commands.command("reanalyze")(reanalyze_jobs)
jobs.commands.command("export")(export_jobs)
app.add_typer(jobs.commands, name="jobs", rich_help_panel=_ADMIN_PANEL)
app.add_typer(users.commands, name="users", rich_help_panel=_ADMIN_PANEL)
