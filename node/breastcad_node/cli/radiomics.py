"""`breastcad radiomics`."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from breastcad.core.errors import BreastcadError
from breastcad_node.cli.research_options import (
    Cluster,
    WorkerCount,
    create_progress,
    translate_os_errors,
)
lazy from breastcad.core.batch_results import BatchFailure, ResultCache
lazy from breastcad_node.research.batch import BatchOptions, run_resumable_batch
lazy from breastcad_node.research.descriptor_export import (
    COLUMNS,
    DescriptorTask,
    compute_rows,
    find_tasks,
)
lazy from breastcad_node.research.header_scan import create_summarizer
lazy from breastcad_node.spreadsheets import write_csv


def radiomics(
    paths: Annotated[
        list[Path],
        typer.Argument(
            exists=True,
            metavar="PATH...",
            help="NIfTI or PNG with masks, DICOM with outlines, or directories of them.",
        ),
    ],
    output_path: Annotated[Path, typer.Option("--out", dir_okay=False, help="The CSV to write.")],
    mask: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="A single image's mask, by any name."),
    ] = None,
    worker_count: WorkerCount = None,
    cluster: Cluster = None,
) -> None:
    """Write all 1,354 descriptors of each outlined mass. Exits with 1 if any image was left out."""
    if mask and (len(paths) > 1 or paths[0].is_dir()):
        raise typer.BadParameter("it needs exactly one image file as PATH", param_hint="--mask")

    failed_names: list[str] = []
    work_directory = output_path.with_name(f".{output_path.name}.work")

    def generate_rows() -> Iterator[tuple[object, ...]]:
        options = BatchOptions(worker_count=worker_count, cluster=cluster, progress=progress)
        has_rows, tasks = False, find_tasks(paths, mask, create_summarizer(options, work_directory))
        results = run_resumable_batch(
            compute_rows,
            tasks,
            options,
            "Describing",
            result_cache=ResultCache(work_directory),
            get_key=DescriptorTask.get_cache_key,
        )
        for task, rows in zip(tasks, results, strict=True):
            if isinstance(rows, BatchFailure):
                failed_names.append(task.name)
                progress.console.out(f"{task.name!r} is left out: {rows.reason}")
            else:
                has_rows |= bool(rows)
                yield from rows
        shutil.rmtree(work_directory)
        if not has_rows:
            raise BreastcadError("no outlined mass was found")

    with translate_os_errors(), create_progress() as progress:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        write_csv(output_path, COLUMNS, generate_rows())
    typer.echo(f"Wrote {output_path}")
    raise typer.Exit(1 if failed_names else 0)
