"""`breastcad jobs reanalyze`."""

from typing import Annotated

import typer

from breastcad_node.cli import job_filters
from breastcad_node.cli.jobs import SkipPrompt
from breastcad_node.cli.options import AsJson, Config
from breastcad_node.cli.terminal import open_admin_service, print_json
from breastcad_node.jobs.states import MAX_JOB_ID
lazy from breastcad_node.jobs.actions import JobAction
lazy from breastcad_node.jobs.worklist import JobFilter


def reanalyze_jobs(
    context: typer.Context,
    job_id: Annotated[
        int | None,
        typer.Argument(metavar="[NUMBER]", min=1, max=MAX_JOB_ID, help="One job's number."),
    ] = None,
    search: job_filters.Search = None,
    state: job_filters.State = None,
    band: job_filters.ExamBand = None,
    modality: job_filters.Modality = None,
    sender: job_filters.Sender = None,
    scanner: job_filters.Scanner = None,
    since: job_filters.ArrivalDay = None,
    until: job_filters.ArrivalDay = None,
    study_since: job_filters.StudyDay = None,
    study_until: job_filters.StudyDay = None,
    everything: Annotated[bool, typer.Option("--all", help="Every study still held.")] = False,
    skip_prompt: SkipPrompt = False,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Analyse one job's study again, or all that match a filter. New reports replace the old."""
    job_filter = job_filters.build_job_filter(context)
    if [bool(job_id), job_filter != JobFilter(), everything].count(True) != 1:
        raise typer.BadParameter("give exactly one of NUMBER, a filter and --all")
    with open_admin_service(config) as admin:
        if job_id:
            result = admin.apply_action(JobAction.REANALYZE, job_id)
        else:
            if not skip_prompt and (job_ids := admin.list_reanalyzable_jobs(job_filter)):
                effect = "" if admin.settings.shadow_mode else ", and send their new reports"
                question = f"Studies that match: {len(job_ids)}. Analyse them again{effect}?"
                typer.confirm(question, abort=True, err=True)
            result = admin.reanalyze_jobs(job_filter)
    if as_json:
        print_json(result)
    else:
        typer.echo(result.message)
