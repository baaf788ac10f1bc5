"""`breastcad jobs`. The commands work whether or not the node is running."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from breastcad.core.categories import Side
from breastcad.core.labels import format_score, scale_score
from breastcad_node.admin.display import format_dicom_date, format_duration, format_person_name
from breastcad_node.cli import job_filters
from breastcad_node.cli.options import AsJson, Config
from breastcad_node.cli.terminal import open_admin_service, print_json, print_table
from breastcad_node.jobs.sorting import SortKey, SortOrder
from breastcad_node.jobs.states import MAX_JOB_ID
lazy from breastcad.core.cases import Outcome
lazy from breastcad_node.admin.admin_service import ActionOptions, ActionResult
lazy from breastcad_node.admin.job_view import JobView
lazy from breastcad_node.admin.monitoring.outcomes import KnownOutcome
lazy from breastcad_node.jobs.actions import JobAction, SupersededError
lazy from breastcad_node.jobs.queries import JobSummary, describe_result
lazy from breastcad_node.spreadsheets.outcome_table import read_outcomes

commands = typer.Typer(
    no_args_is_help=True, help="Find jobs, see what became of them, and fix them."
)

JobId = Annotated[
    int, typer.Argument(metavar="NUMBER", min=1, max=MAX_JOB_ID, help="The job's number.")
]
SkipPrompt = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]

_LIST_HEADINGS = (
    *("Job", "Received", "Patient ID", "Accession", "Study date", "Modality", "Images"),
    *("Scanner", "Band", "Score", "Side", "State", "Result"),
)


@commands.command("list")
def list_jobs(
    context: typer.Context,
    config: Config = None,
    search: job_filters.Search = None,
    state: job_filters.State = None,
    band: job_filters.ExamBand = None,
    side: Annotated[
        Side | None, typer.Option(case_sensitive=False, help="The breast with the exam's score.")
    ] = None,
    min_score: job_filters.Score = None,
    max_score: job_filters.Score = None,
    modality: job_filters.Modality = None,
    sender: job_filters.Sender = None,
    scanner: job_filters.Scanner = None,
    since: job_filters.ArrivalDay = None,
    until: job_filters.ArrivalDay = None,
    study_since: job_filters.StudyDay = None,
    study_until: job_filters.StudyDay = None,
    sort: Annotated[SortKey, typer.Option(help="What to sort by.")] = SortKey.JOB,
    order: Annotated[SortOrder, typer.Option(help="The direction.")] = SortOrder.DESCENDING,
    before: Annotated[
        int | None, typer.Option(min=1, max=MAX_JOB_ID, help="Start below this job's row.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=MAX_JOB_ID, help="At most this many.")] = 50,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every match as CSV.")] = False,
) -> None:
    """List jobs, by default the newest first."""
    with open_admin_service(config) as admin:
        job_filter = job_filters.build_job_filter(context)
        if as_csv:
            for chunk in admin.export_jobs(job_filter):
                typer.echo(chunk.encode(), nl=False)
            return
        jobs = admin.list_jobs(job_filter, limit=limit)
    if as_json:
        print_json(jobs)
    elif jobs:
        print_table(_LIST_HEADINGS, map(_build_list_row, jobs))
    else:
        typer.echo("No jobs.")


@commands.command("show")
def show_job(job_id: JobId, config: Config = None, as_json: AsJson = False) -> None:
    """Show one job: its patient, report, timeline, conflicting images and deliveries."""
    with open_admin_service(config) as admin:
        job = admin.get_job(job_id)
    if as_json:
        print_json(job)
        return
    properties = _list_properties(job, admin.settings.data_dir).items()
    print_table((), ((name, value) for name, value in properties if value not in (None, "", [])))
    for headings, rows in _build_detail_tables(job).items():
        if rows:
            typer.echo()
            print_table(headings, rows)


@commands.command("retry")
def retry_job(job_id: JobId, config: Config = None, as_json: AsJson = False) -> None:
    """Analyse a failed, skipped or cancelled job's study again."""
    _apply_action(JobAction.RETRY, job_id, config, as_json)


@commands.command("resend")
def resend_results(
    job_id: JobId,
    destination: Annotated[str | None, typer.Option(help="Only to this one.")] = None,
    skip_prompt: SkipPrompt = False,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Send a job's results again, with the same UIDs. For superseded results it asks first."""
    confirmed = ActionOptions(destination=destination, confirm_superseded=True)
    try:
        options = confirmed if skip_prompt else ActionOptions(destination=destination)
        _apply_action(JobAction.RESEND, job_id, config, as_json, options)
    except SupersededError as error:
        question = (
            f"Job {error.superseded_by} superseded job {job_id}. Send its old results anyway?"
        )
        typer.confirm(question, abort=True, err=True)
        _apply_action(JobAction.RESEND, job_id, config, as_json, confirmed)


@commands.command("analyse-now")
def analyze_now(job_id: JobId, config: Config = None, as_json: AsJson = False) -> None:
    """Put a waiting job first, without its quiet period or the batch window."""
    _apply_action(JobAction.ANALYZE_NOW, job_id, config, as_json)


@commands.command("leave-out")
def exclude_inputs(
    job_id: JobId,
    input_ids: Annotated[
        list[int],
        typer.Argument(metavar="INPUT...", help="Numbers from `jobs show`'s Input table."),
    ],
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Analyse a job's study without some of its images, such as another patient's."""
    _apply_action(JobAction.EXCLUDE, job_id, config, as_json, ActionOptions(input=input_ids))


@commands.command("cancel")
def cancel_job(job_id: JobId, config: Config = None, as_json: AsJson = False) -> None:
    """Stop a job that has not ended."""
    _apply_action(JobAction.CANCEL, job_id, config, as_json)


@commands.command("delete")
def delete_study(
    job_id: JobId, skip_prompt: SkipPrompt = False, config: Config = None, as_json: AsJson = False
) -> None:
    """Delete the images, results and patient of a job's study from this node."""
    if not skip_prompt:
        typer.confirm(f"Delete the data of job {job_id}'s study for good?", abort=True, err=True)
    _apply_action(JobAction.DELETE, job_id, config, as_json)


@commands.command("pause")
def pause_queue(config: Config = None, as_json: AsJson = False) -> None:
    """Start no more analyses. Receiving and delivery go on."""
    with open_admin_service(config) as admin:
        _print_result(admin.pause_queue(), as_json)


@commands.command("resume")
def resume_queue(config: Config = None, as_json: AsJson = False) -> None:
    """End a pause."""
    with open_admin_service(config) as admin:
        _print_result(admin.resume_queue(), as_json)


@commands.command("import-outcomes")
def import_outcomes(
    table_path: Annotated[
        Path, typer.Argument(metavar="TABLE", help="An outcome table, as `evaluate` reads it.")
    ],
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Attach known outcomes to analysed studies, for the dashboard's running accuracy."""
    table = read_outcomes(table_path)
    outcomes = [
        KnownOutcome(
            line=row.line,
            patient_id=row.patient,
            study=row.study,
            is_malignant=row.outcome is Outcome.MALIGNANT,
        )
        for row in table.rows
    ]
    with open_admin_service(config) as admin:
        summary = admin.import_outcomes(outcomes)
    if table.ignored_headings:
        typer.echo(f"Ignored columns: {', '.join(table.ignored_headings)}", err=True)
    for problem in (*table.problems, *summary.unmatched):
        typer.echo(problem, err=True)
    if as_json:
        print_json(summary)
    else:
        typer.echo(f"Studies matched: {summary.study_count}. Malignant: {summary.cancer_count}.")
    raise typer.Exit(int(not summary.study_count))


def _apply_action(
    action: JobAction,
    job_id: int,
    config_path: Path | None,
    as_json: bool,
    options: ActionOptions | None = None,
) -> None:
    with open_admin_service(config_path) as admin:
        _print_result(admin.apply_action(action, job_id, options or ActionOptions()), as_json)


def _print_result(result: ActionResult, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        typer.echo(result.message)


def _build_list_row(job: JobSummary) -> Iterable[object]:
    return (
        *(job.id, job.created_at, job.patient_id, job.accession_number),
        *(format_dicom_date(job.study_date), job.modality, job.images, job.scanner, job.exam_band),
        None if job.exam_score is None else scale_score(job.exam_score),
        job.exam_side,
        _describe_state(job),
        " ".join(filter(None, (describe_result(job), job.reason))),
    )


def _describe_state(job: JobSummary) -> list[str]:
    qualifiers = {"partial": job.partial, "superseded": job.superseded_by}
    return [job.state, *(name for name, applies in qualifiers.items() if applies)]


def _list_properties(job: JobView, data_directory: Path) -> Mapping[str, object]:
    return {
        "Job": job.id,
        "State": _describe_state(job),
        "Result": describe_result(job),
        "Reason": job.waiting or job.reason,
        "Superseded by": job.superseded_by,
        "Later job": job.later_job,
        "Patient": format_person_name(job.patient_name),
        "Patient ID": job.patient_id,
        "Accession": job.accession_number,
        "Study date": format_dicom_date(job.study_date),
        "Study UID": job.study_instance_uid,
        "Images": f"{job.images} {job.modality}, from {job.sender}",
        "Scanner": job.scanner,
        "Band": job.exam_band,
        "Exam score": None if job.exam_score is None else format_score(job.exam_score),
        "Side": job.exam_side,
        "Models": job.bundle,
        "Results": data_directory / job.folder if job.folder and job.analysis else None,
        "Actions": job.actions,
    }


def _build_detail_tables(job: JobView) -> Mapping[Sequence[str], Sequence[Sequence[object]]]:
    return {
        ("Report", ""): [(line.topic, line.text) for line in job.report],
        ("Input", "Image", "Patient", "Patient ID", "UID", "Problem"): [
            (
                *(each.id, each.description, format_person_name(each.patient_name)),
                *(each.patient_id, each.sop_instance_uids[0], each.exclusion or each.conflict),
            )
            for each in job.inputs
        ],
        ("Left out", "Reason"): [(each.sop_instance_uid, each.reason) for each in job.left_out],
        ("Timeline", "State", "Detail"): [
            (each.at, each.state, each.detail) for each in job.events
        ],
        ("Stage", "Time"): [
            (name, format_duration(seconds)) for name, seconds in (job.stages or {}).items()
        ],
        ("Destination", "Result", "State", "Tries", "Answer"): [
            (each.destination, each.formats, each.state, each.tries, each.detail)
            for each in job.deliveries
        ],
    }
