"""The schedules of the breast CT networks under each recipe."""

import math
from dataclasses import replace

from breastcad.training.recipe import RECIPES, STANDARD_RECIPE, Recipe, Schedule
from breastcad.training.run import TrainingRun

UNET_WIDTH = 8  # Sufficient because masses have high contrast on CT, and each has nine views.

DETECTOR_SCHEDULE = Schedule(step_count=4000, batch_size=8, learning_rate=6e-3, weight_decay=0.05)
HARD_EXAMPLE_SCHEDULE = replace(DETECTOR_SCHEDULE, step_count=3000, learning_rate=4e-3)
SEGMENTER_SCHEDULE = replace(DETECTOR_SCHEDULE, step_count=2200, batch_size=6, learning_rate=5e-3)
VERIFIER_SCHEDULE = replace(DETECTOR_SCHEDULE, step_count=3500, batch_size=10, learning_rate=3e-3)

CT_STANDARD_RECIPE = replace(
    STANDARD_RECIPE,
    segmenter=Schedule(step_count=700, batch_size=16, learning_rate=4e-3),
    hybrid=Schedule(step_count=1000, batch_size=32, learning_rate=1e-3, weight_decay=0.05),
    fusion=Schedule(step_count=80, batch_size=8, learning_rate=2e-4),
)

# The architecture comparison trains on a few hundred masses, at the patches' full resolution.
CT_COMPARISON_RECIPE = replace(
    STANDARD_RECIPE,
    segmenter=Schedule(step_count=900, batch_size=16, learning_rate=4e-3),
    hybrid=Schedule(step_count=260, batch_size=32, learning_rate=1e-3, weight_decay=0.05),
    fusion=Schedule(step_count=50, batch_size=8, learning_rate=2e-4),
)

_FINE_TUNING_RATE_FACTOR = 0.15


def apply_ct_recipe(run: TrainingRun, ct_recipe: Recipe) -> TrainingRun:
    """Return `run` with the characterizer's schedules of `ct_recipe`, if its preset is standard.

    They are scaled by the effort of `run`. Other presets apply unchanged.
    """
    if _get_preset_name(run.recipe) != STANDARD_RECIPE.name:
        return run
    segmenter, hybrid, fusion = (
        _scale_schedule(schedule, run.recipe.effort)
        for schedule in (ct_recipe.segmenter, ct_recipe.hybrid, ct_recipe.fusion)
    )
    return replace(
        run, recipe=replace(run.recipe, segmenter=segmenter, hybrid=hybrid, fusion=fusion)
    )


def adapt_voxel_schedule(schedule: Schedule, recipe: Recipe, *, fine_tuning: bool) -> Schedule:
    """Return a 3D U-Net's `schedule` under `recipe`.

    A preset for training from scratch scales it by its effort. Any other recipe, such as that of
    fine-tuning, gives every U-Net the step count of its own detector.
    """
    if _get_preset_name(recipe) in RECIPES:
        schedule = _scale_schedule(schedule, recipe.effort)
    else:
        schedule = replace(schedule, step_count=recipe.detector.step_count)
    rate_factor = _FINE_TUNING_RATE_FACTOR if fine_tuning else 1
    return replace(schedule, learning_rate=schedule.learning_rate * rate_factor)


def _get_preset_name(recipe: Recipe) -> str:
    """Return the name of `recipe` without the effort that follows it."""
    return recipe.name.split()[0]


def _scale_schedule(schedule: Schedule, effort: float) -> Schedule:
    return replace(schedule, step_count=math.ceil(effort * schedule.step_count))
