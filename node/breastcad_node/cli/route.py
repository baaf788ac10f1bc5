"""`breastcad route`: the test of the routing rules."""

from typing import Annotated, Literal

import typer

from breastcad.core.categories import Band
from breastcad_node.cli.options import AsJson, Config
from breastcad_node.cli.terminal import open_admin_service, print_json, print_table
from breastcad_node.jobs.states import MAX_JOB_ID
lazy from breastcad_node.jobs.routing import RoutedStudy, read_routed_study, route_study
lazy from breastcad_node.settings import load_settings

_STUDY_PANEL = "In place of a job: an imagined study"


def show_routes(
    job_id: Annotated[
        int | None,
        typer.Argument(metavar="[NUMBER]", min=1, max=MAX_JOB_ID, help="A job's number."),
    ] = None,
    sender: Annotated[str, typer.Option(rich_help_panel=_STUDY_PANEL)] = "ANY",
    modality: Annotated[str, typer.Option(rich_help_panel=_STUDY_PANEL)] = "MG",
    age_days: Annotated[int, typer.Option(min=0, rich_help_panel=_STUDY_PANEL)] = 0,
    band: Annotated[Band, typer.Option(rich_help_panel=_STUDY_PANEL)] = Band.LOW,
    origin: Annotated[
        Literal["c-store", "stow-rs", "pull"], typer.Option(rich_help_panel=_STUDY_PANEL)
    ] = "c-store",
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Say where a study's results would go under the settings file's rules. Nothing is sent."""
    settings = load_settings(config)
    study = RoutedStudy(
        sender=sender, modality=modality.upper(), age_days=age_days, band=band, origin=origin
    )
    if job_id:
        with open_admin_service(config) as admin:
            admin.get_job(job_id)
            with admin.database.read() as connection:
                study = read_routed_study(connection, job_id, admin.database.now())
    routes = route_study(study, settings.recipients, shadow_mode=settings.shadow_mode)
    if as_json:
        print_json(routes)
        return
    typer.echo(
        f"{study.modality} from {study.sender} by {study.origin}, {study.age_days} days old, "
        f"band {study.band or 'none'}:"
    )
    rows = ((each.destination, "yes" if each.is_sent else "no", each.reason) for each in routes)
    print_table(("Destination", "Sent", "Why"), rows)
