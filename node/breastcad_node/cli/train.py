"""`breastcad train`."""

import math
from dataclasses import replace
from enum import StrEnum
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from breastcad_node.cli.research_options import (
    OUTCOMES_OPTION,
    Cluster,
    WorkerCount,
    create_progress,
    load_export,
    print_ignored_headings,
    translate_os_errors,
)
from breastcad_node.research.training_mode import TrainingMode
lazy from breastcad.bundle.default_training import iterate_collection_contents, train_default_bundle
lazy from breastcad.bundle.model_bundle import MANIFEST_FILE_NAME
lazy from breastcad.training.loop import choose_worker_count
lazy from breastcad.training.recipe import FINE_TUNE_RECIPE, RECIPES, Recipe, Schedule
lazy from breastcad.training.run import TrainingRun
lazy from breastcad_node.research.batch import BatchOptions, map_closure, share_workers
lazy from breastcad_node.research.collection_downloads import prepare_collections
lazy from breastcad_node.research.patient_manifest import get_patient_manifest_path
lazy from breastcad_node.research.site_training import TrainingPlan, train_on_export


class Preset(StrEnum):
    """The recipes for training from scratch."""

    STANDARD = "standard"
    PAPER = "paper"


def train(
    output_directory: Annotated[
        Path, typer.Option("--out", file_okay=False, help="The bundle directory to write.")
    ],
    directory: Annotated[
        Path | None,
        typer.Argument(exists=True, file_okay=False, help="A site's export, as for `evaluate`."),
    ] = None,
    outcomes: Annotated[list[Path] | None, OUTCOMES_OPTION] = None,
    mode: Annotated[
        TrainingMode | None,
        typer.Option(
            help="Recalibrating sets only the scores and operating points.",
            show_default=TrainingMode.FINE_TUNE,
        ),
    ] = None,
    start: Annotated[
        Path | None,
        typer.Option(
            "--from",
            exists=True,
            file_okay=False,
            help="The bundle to start from. With --collections, only its mass detector's weights "
            "are used.",
            show_default="the default bundle, or ImageNet weights with --collections",
        ),
    ] = None,
    hold_out: Annotated[
        float,
        typer.Option(min=0, max=0.9, help="The share of patients kept for `evaluate --held-out`."),
    ] = 0,
    collections: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="Build the default bundle, from the public collections in this directory, as "
            "downloaded or as reduced copies.",
        ),
    ] = None,
    max_normal_count: Annotated[
        int,
        typer.Option(
            "--max-normal",
            min=1,
            help="With --collections: the most patients without a biopsy to take from a download.",
        ),
    ] = 2000,
    kept_algorithms: Annotated[
        list[str] | None,
        typer.Option(
            "--keep",
            metavar="NAME",
            help="With --collections: copy this algorithm from the default bundle instead of "
            "training it, such as ct. Repeat it for several.",
        ),
    ] = None,
    preset: Annotated[
        Preset | None,
        typer.Option(help="Train from scratch. `paper` builds the networks as published."),
    ] = None,
    effort: Annotated[
        float, typer.Option(min=0.001, max=100, help="Multiplies each network's training steps.")
    ] = 1,
    work_directory: Annotated[
        Path | None,
        typer.Option(
            "--work", file_okay=False, help="Checkpoints to resume from.", show_default="OUT.work"
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 0,
    worker_count: WorkerCount = None,
    cluster: Cluster = None,
) -> None:
    """Train a model bundle. Run the same command again to resume after an interruption."""
    if collections and (directory or outcomes or hold_out):
        raise typer.BadParameter("--collections takes no DIRECTORY, --outcomes or --hold-out")
    if kept_algorithms and not collections:
        raise typer.BadParameter("--keep needs --collections")
    if not (collections or (directory and outcomes)):
        raise typer.BadParameter("give DIRECTORY and --outcomes, or else --collections")
    if collections or preset:
        if mode not in (None, TrainingMode.SCRATCH):
            raise typer.BadParameter(
                f"--collections and --preset train from scratch, but --mode is {mode}"
            )
        mode = TrainingMode.SCRATCH
    mode = mode or TrainingMode.FINE_TUNE
    output_directory = output_directory.resolve()
    work_directory = work_directory or output_directory.with_name(f"{output_directory.name}.work")
    options, export = BatchOptions(worker_count=worker_count, cluster=cluster), None
    if directory and outcomes:
        export = load_export(directory, outcomes, options, work_directory)
        print_ignored_headings(export)

    with (
        translate_os_errors(),
        create_progress() as progress,
        share_workers(replace(options, progress=progress)) as batch,
    ):
        run = TrainingRun(
            work_directory.absolute(),
            seed,
            _build_recipe(mode, preset, effort),
            progress,
            worker_count=choose_worker_count(),
            mapper=partial(map_closure, options=batch, directory=work_directory / "functions"),
        )
        if export:
            plan = TrainingPlan(mode=mode, start=start, hold_out=hold_out, batch=batch)
            train_on_export(export, output_directory, plan, run, log=progress.console.out)
        elif collections:
            prepared = prepare_collections(collections, run, max_normal_count, progress.console.out)
            start_inputs = [(start / MANIFEST_FILE_NAME).read_bytes()] if start else []
            run = run.key_by_inputs(chain(iterate_collection_contents(prepared), start_inputs))
            train_default_bundle(
                prepared,
                output_directory,
                run,
                name=output_directory.name,
                kept_algorithms=kept_algorithms or (),
                start=start,
            )
    typer.echo(f"Wrote the bundle and its model card to {output_directory}")
    if export:
        typer.echo(
            f"Keep {get_patient_manifest_path(output_directory)} at the site, and delete "
            f"{work_directory}: both hold patient data."
        )


def _build_recipe(mode: TrainingMode, preset: Preset | None, effort: float) -> Recipe:
    """Return the recipe of `mode` and `preset`, with every step count multiplied by `effort`."""
    recipe = (
        RECIPES[preset or Preset.STANDARD] if mode is TrainingMode.SCRATCH else FINE_TUNE_RECIPE
    )
    if effort == 1:
        return recipe
    scaled_schedules: dict = {
        name: replace(schedule, step_count=math.ceil(effort * schedule.step_count))
        for name, schedule in vars(recipe).items()
        if isinstance(schedule, Schedule)
    }
    return replace(recipe, name=f"{recipe.name} × {effort:g}", effort=effort, **scaled_schedules)
