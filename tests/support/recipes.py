"""A recipe that runs every stage for a few steps."""

from dataclasses import replace

from breastcad.training.recipe import STANDARD_RECIPE, Schedule

_SHORT_SCHEDULE = Schedule(step_count=6, batch_size=4)
TRIAL_RECIPE = replace(
    STANDARD_RECIPE,
    name="trial",
    pretrained=False,
    detector=Schedule(step_count=3, batch_size=2),
    proposal_refinement=Schedule(step_count=2, batch_size=2),
    candidate_classifier=_SHORT_SCHEDULE,
    segmenter=_SHORT_SCHEDULE,
    hybrid=_SHORT_SCHEDULE,
    fusion=_SHORT_SCHEDULE,
    density=_SHORT_SCHEDULE,
    calcification_spots=_SHORT_SCHEDULE,
    calcification_windows=_SHORT_SCHEDULE,
)
