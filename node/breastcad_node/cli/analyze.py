"""`breastcad analyze`: the node's analysis of files and directories, without a server."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
lazy from rich.console import Console

from breastcad.core.categories import OperatingPoint
from breastcad.core.errors import BreastcadError
from breastcad_node.cli.research_options import (
    Cluster,
    WorkerCount,
    create_progress,
    translate_os_errors,
)
from breastcad_node.reporting.outcome import DEFAULT_FORMATS, ResultFormat
lazy from breastcad.core.batch_results import BatchFailure, ResultCache
lazy from breastcad_node.dicom.readers.discovery import find_studies
lazy from breastcad_node.reporting.report import Report
lazy from breastcad_node.reporting.result_json import load_report
lazy from breastcad_node.reporting.statements import (
    WARNING_TOPICS,
    Topic,
    build_statements,
    describe_scope,
)
lazy from breastcad_node.research import file_analysis
lazy from breastcad_node.research.batch import (
    BatchOptions,
    run_batch,
    run_resumable_batch,
    share_workers,
)
lazy from breastcad_node.research.header_scan import create_summarizer

_DEFAULT_FORMATS = sorted(DEFAULT_FORMATS)
_WORK_DIRECTORY_NAME = ".work"


class OperatingPointName(StrEnum):
    """The command-line spelling of each `OperatingPoint`."""

    SPECIFIC = "specific"
    BALANCED = "balanced"
    SENSITIVE = "sensitive"


def analyze(
    paths: Annotated[
        list[Path],
        typer.Argument(
            exists=True, metavar="PATH...", help="Image files, directories or a DICOMDIR."
        ),
    ],
    output_directory: Annotated[
        Path,
        typer.Option("--out", file_okay=False, help="Each study's results get a directory here."),
    ],
    bundle: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="A model bundle other than the default."),
    ] = None,
    operating_point: Annotated[
        OperatingPointName, typer.Option(help="The threshold at which findings are marked.")
    ] = OperatingPointName.BALANCED,
    formats: Annotated[
        list[ResultFormat],
        typer.Option("--format", help="A type of DICOM result to write. Repeat it for several."),
    ] = _DEFAULT_FORMATS,
    pixel_mm: Annotated[
        float | None, typer.Option(min=0.01, max=1, help="The pixel size of PNG, TIFF and JPEG.")
    ] = None,
    worker_count: WorkerCount = None,
    cluster: Cluster = None,
) -> None:
    """Analyse the studies in files or directories. Exits with 1 if any failed or was partial."""
    stdout, stderr = Console(markup=False, highlight=False), Console(stderr=True, markup=False)
    options = file_analysis.AnalysisOptions(
        bundle_directory=bundle and bundle.resolve(),
        operating_point=OperatingPoint[operating_point.name],
        formats=tuple(formats),
        pixel_mm=pixel_mm,
    )
    with translate_os_errors(), create_progress() as progress:
        batch = BatchOptions(worker_count=worker_count, cluster=cluster, progress=progress)
        work_directory = output_directory / _WORK_DIRECTORY_NAME
        discovered = find_studies(paths, create_summarizer(batch, work_directory))
        for path, reason in discovered.unreadable.items():
            stderr.print(f"{str(path)!r}: {reason}", soft_wrap=True)
        study_tasks = [
            file_analysis.create_study_task(study_uid, files, output_directory, options)
            for study_uid, files in discovered.studies.items()
        ]
        # Beside DICOM studies, a picture is an attachment unless it is named as an argument.
        image_paths = [path for path in paths if path.is_file() or not study_tasks]
        image_tasks = []
        if discovered.non_dicom_count:
            image_tasks = file_analysis.find_image_tasks(image_paths, output_directory, options)
        if not (study_tasks or image_tasks):
            names = ", ".join(map(str, paths))
            raise BreastcadError(f"no DICOM study, NIfTI volume or picture was found in {names}")
        tasks = [task for task in (*study_tasks, *image_tasks) if task.paths]
        with share_workers(batch, len(tasks)) as shared:
            are_complete, reasons = _run_tasks(tasks, shared, work_directory)

    for task in tasks:
        if task not in reasons and (report := load_report(task.output_directory)):
            _print_report(stdout, task.output_directory, report)
    if count := discovered.non_dicom_count - sum(len(task.paths) for task in image_tasks):
        stdout.print(f"Files that are not DICOM, and were passed over: {count}")
    for task, reason in reasons.items():
        message = f"Error: {task.output_directory}: failed, with no result written: {reason}"
        stderr.print(message, soft_wrap=True)
    raise typer.Exit(int(bool(discovered.unreadable) or not are_complete))


def _run_tasks(
    tasks: Sequence[file_analysis.AnalysisTask], options: BatchOptions, work_directory: Path
) -> tuple[bool, dict[file_analysis.AnalysisTask, str]]:
    """Run `tasks`, and write a report of each failure. `work_directory` is for resuming.

    Returns:
        Whether every result is complete, and the reason for each task that has no report at all.
    """
    results = list(
        run_resumable_batch(
            file_analysis.run_task,
            tasks,
            options,
            "Analysing",
            result_cache=ResultCache(work_directory),
            get_key=file_analysis.AnalysisTask.get_cache_key,
        )
    )
    shutil.rmtree(work_directory)
    failures = [
        (task, result.reason)
        for task, result in zip(tasks, results, strict=True)
        if isinstance(result, BatchFailure)
    ]
    report_tasks = [replace(task, failure_reason=reason) for task, reason in failures]
    reported = run_batch(file_analysis.run_task, report_tasks, options, "Reporting failures")
    reasons = dict(
        failures[index] for index, result in reported if isinstance(result, BatchFailure)
    )
    return all(result is True for result in results), reasons


def _print_report(console: Console, directory: Path, report: Report) -> None:
    console.print(f"{directory}: {report.status}", style="bold", soft_wrap=True)
    if report.reason and not report.analyzed and not report.not_searched:
        console.print(f"  {report.reason}", style="yellow", soft_wrap=True)
    for statement in build_statements(report):
        if statement.topic in (Topic.USE, Topic.SOFTWARE):
            continue
        style = "yellow" if statement.topic in WARNING_TOPICS else None
        console.print(f"  {statement.topic}: {statement.text}", style=style, soft_wrap=True)
    console.print(f"  Research use only. {describe_scope(report.looks_for)}\n", soft_wrap=True)
