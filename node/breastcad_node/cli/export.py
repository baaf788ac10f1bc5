"""`breastcad jobs export`."""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from breastcad.core.errors import BreastcadError
from breastcad_node.cli import job_filters
from breastcad_node.cli.options import Config
from breastcad_node.cli.research_options import (
    Cluster,
    WorkerCount,
    create_progress,
    translate_os_errors,
)
from breastcad_node.cli.terminal import open_admin_service
from breastcad_node.jobs.states import MAX_JOB_ID
from breastcad_node.reporting.outcome import RESULT_JSON
lazy from breastcad_node.admin.admin_service import NotFoundError
lazy from breastcad_node.jobs.worklist import JobFilter
lazy from breastcad_node.research import pseudonymized_export
lazy from breastcad_node.research.batch import BatchOptions


def export_jobs(
    context: typer.Context,
    output_directory: Annotated[
        Path, typer.Option("--out", file_okay=False, help="The directory for the tables.")
    ],
    job_ids: Annotated[
        list[int] | None, typer.Argument(metavar="[NUMBER]...", help="Only these jobs.")
    ] = None,
    band: job_filters.ExamBand = None,
    modality: job_filters.Modality = None,
    sender: job_filters.Sender = None,
    scanner: job_filters.Scanner = None,
    since: job_filters.ArrivalDay = None,
    until: job_filters.ArrivalDay = None,
    study_since: job_filters.StudyDay = None,
    study_until: job_filters.StudyDay = None,
    key_path: Annotated[
        Path | None,
        typer.Option(
            "--key",
            exists=True,
            dir_okay=False,
            help="A secret file. Exports with the same key give a patient the same pseudonym.",
            show_default="a random key, which is not kept",
        ),
    ] = None,
    with_descriptors: Annotated[
        bool, typer.Option("--descriptors", help="Add each outline's radiomic descriptors.")
    ] = False,
    worker_count: WorkerCount = None,
    cluster: Cluster = None,
    config: Config = None,
) -> None:
    """Write each study's latest scores and findings, with no identifier or exact date."""
    job_filter = job_filters.build_job_filter(context)
    with translate_os_errors(), create_progress() as progress:
        exams = _select_exams(config, job_filter, set(job_ids or ()), _read_key(key_path))
        output_directory.mkdir(parents=True, exist_ok=True)
        (output_directory / pseudonymized_export.DESCRIPTORS_FILE_NAME).unlink(missing_ok=True)
        pseudonymized_export.write_score_tables(exams, output_directory)
        reasons = []
        if with_descriptors:
            options = BatchOptions(worker_count=worker_count, cluster=cluster, progress=progress)
            reasons = pseudonymized_export.write_descriptor_table(exams, output_directory, options)
    for reason in reasons:
        typer.echo(reason, err=True)
    typer.echo(f"Exams written to {output_directory}: {len(exams)}")
    raise typer.Exit(int(bool(reasons)))


def _read_key(path: Path | None) -> bytes:
    key = path.read_bytes() if path else secrets.token_bytes()
    if len(key) < pseudonymized_export.MIN_KEY_BYTES:
        raise BreastcadError(
            f"--key {path} has {len(key)} bytes; expected at least "
            f"{pseudonymized_export.MIN_KEY_BYTES} random ones"
        )
    return key


def _select_exams(
    config: Path | None, job_filter: JobFilter, job_ids: set[int], key: bytes
) -> list[pseudonymized_export.PseudonymizedExam]:
    """Return the chosen exams, sorted by pseudonym so that their order reveals no date."""
    exams, chosen_ids, exported_ids = [], set(job_ids), set()
    with open_admin_service(config) as admin:
        for job in admin.list_jobs(job_filter, limit=MAX_JOB_ID):
            if job_ids and job.id not in job_ids:
                continue
            chosen_ids.add(job.id)
            if job.exam_score is not None and not (job.later_job or job.removed_at):
                with suppress(NotFoundError):
                    path, _ = admin.get_file(job.id, RESULT_JSON)
                    exams.append(pseudonymized_export.pseudonymize_job(job, path.parent, key))
                    exported_ids.add(job.id)
    if omitted_ids := sorted(chosen_ids - exported_ids):
        typer.echo(
            f"Jobs left out, as they have no score, are replaced or are no longer held: "
            f"{len(omitted_ids)}, such as job {omitted_ids[0]}",
            err=True,
        )
    if not exams:
        raise BreastcadError("no chosen job has a stored result")
    return sorted(exams)
