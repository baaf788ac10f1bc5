"""What training costs: describing a set of masses, and one pass over it by each of its networks."""

from dataclasses import replace

import numpy as np

from breastcad.bundle.model_bundle import Bundle
from breastcad.characterization.characterizer import describe_views
from breastcad.characterization.mass_examples import MassExamples
from breastcad.characterization.training import tune_characterizer
from breastcad.radiomics.registry import NAMES
from breastcad.training.recipe import FINE_TUNE_RECIPE, Schedule
from breastcad.training.run import TrainingRun
from tests.benchmarks.speed.descriptors import create_mass
from tests.benchmarks.speed.harness import Measurement, format_seconds, measure_seconds

BATCH_SIZE = 32


def measure_epoch(benchmark):
    count = BATCH_SIZE * (1 if benchmark.is_small else 32)
    patches, masks = (np.tile(plane, (count, 1, 1, 1)) for plane in create_mass())
    names, is_malignant = np.arange(count).astype(str), np.arange(count) % 2 == 1
    masses = MassExamples(patches, masks, is_malignant, names, names, np.ones(count, bool))
    seconds = measure_seconds(lambda: describe_views(patches, masks, NAMES))
    yield Measurement(f"`train`: every descriptor of {count:,} masses", format_seconds(seconds))

    one_epoch = Schedule(step_count=count // BATCH_SIZE, batch_size=BATCH_SIZE)
    run = TrainingRun(
        benchmark.work_directory / "training",
        recipe=replace(FINE_TUNE_RECIPE, segmenter=one_epoch, hybrid=one_epoch),
    )
    start = Bundle.load().mammography.characterizer
    seconds = measure_seconds(lambda: tune_characterizer(start, masses, run))
    work = "`train`: an epoch of the U-Net and the hybrid network, with their outlining"
    yield Measurement(work, format_seconds(seconds))
