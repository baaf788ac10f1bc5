"""Training presets: which architectures a run builds, and the schedule of each network."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The optimizer settings of one network.

    Attributes:
        decay: The learning rate schedule: a cosine after a short warm-up, four halvings at equal
            intervals, or constant.
    """

    step_count: int
    batch_size: int
    learning_rate: float = 1e-3
    decay: Literal["cosine", "halving", "none"] = "cosine"
    weight_decay: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A training preset.

    Attributes:
        as_published: Use the papers' own detector and architectures.
        pretrained: Initialize the backbones with ImageNet weights, which are downloaded.
        effort: The factor that has been applied to every step count. Algorithms with schedules of
            their own apply it to those.
        detector: The learned detector's proposal network on whole breasts, or the published one.
        proposal_refinement: The proposal network on crops around its own peaks.
    """

    name: str
    as_published: bool = False
    pretrained: bool = True
    effort: float = 1
    detector: Schedule
    proposal_refinement: Schedule = Schedule(step_count=0, batch_size=0)
    candidate_classifier: Schedule
    segmenter: Schedule
    hybrid: Schedule
    fusion: Schedule
    density: Schedule = Schedule(
        step_count=500, batch_size=16, learning_rate=1e-3, weight_decay=0.05
    )
    calcification_spots: Schedule = Schedule(
        step_count=8000, batch_size=256, learning_rate=4e-3, weight_decay=0.02
    )
    calcification_windows: Schedule = Schedule(
        step_count=2700, batch_size=48, learning_rate=3e-3, weight_decay=0.1
    )


STANDARD_RECIPE = Recipe(
    name="standard",
    detector=Schedule(step_count=350, batch_size=6, learning_rate=5e-4, weight_decay=0.05),
    proposal_refinement=Schedule(
        step_count=1200, batch_size=16, learning_rate=8e-4, weight_decay=0.05
    ),
    candidate_classifier=Schedule(
        step_count=1100, batch_size=32, learning_rate=3e-4, weight_decay=0.05
    ),
    segmenter=Schedule(step_count=900, batch_size=16, learning_rate=3e-3),
    hybrid=Schedule(step_count=700, batch_size=32, learning_rate=1e-3, weight_decay=0.05),
    fusion=Schedule(step_count=100, batch_size=6, learning_rate=2e-4),
)

PAPER_RECIPE = Recipe(
    name="paper",
    as_published=True,
    pretrained=False,
    detector=Schedule(step_count=3000, batch_size=256, learning_rate=1e-2),
    candidate_classifier=Schedule(step_count=0, batch_size=0),
    segmenter=Schedule(step_count=3300, batch_size=16, decay="halving"),
    hybrid=Schedule(step_count=2500, batch_size=128, decay="none"),
    fusion=Schedule(step_count=2500, batch_size=14, decay="none"),
)

FINE_TUNE_RECIPE = Recipe(
    name="fine-tune",
    detector=Schedule(step_count=160, batch_size=4, learning_rate=5e-5, weight_decay=0.05),
    candidate_classifier=Schedule(
        step_count=160, batch_size=16, learning_rate=2e-5, weight_decay=0.05
    ),
    segmenter=Schedule(step_count=100, batch_size=16, learning_rate=5e-4),
    hybrid=Schedule(step_count=120, batch_size=32, learning_rate=2e-4, weight_decay=0.05),
    fusion=Schedule(step_count=30, batch_size=6, learning_rate=1e-4),
    calcification_spots=Schedule(step_count=300, batch_size=256, learning_rate=2e-4),
    calcification_windows=Schedule(step_count=100, batch_size=32, learning_rate=2e-4),
)

RECIPES = {recipe.name: recipe for recipe in (STANDARD_RECIPE, PAPER_RECIPE)}
