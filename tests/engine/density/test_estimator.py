from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from breastcad.core.cases import LabeledCase, Outcome
from breastcad.core.categories import Density, Side, View
from breastcad.core.errors import TrainingError
from breastcad.core.exam import Exam
from breastcad.density import training
from breastcad.density.training import measure_density_agreement, train_density_estimator
from breastcad.mammography.canonical import canonical_mammogram
from breastcad.training.recipe import Schedule
from breastcad.training.run import TrainingRun
from tests.support.recipes import TRIAL_RECIPE

GLAND_FRACTIONS = {Density.A: 0.03, Density.D: 0.9}


def build_image(seed, density, side=Side.LEFT):
    rows, columns = np.mgrid[-100:100, :100]
    breast = (rows / 90) ** 2 + (columns / 80) ** 2 < 1
    field = ndimage.gaussian_filter(np.random.default_rng(seed).random(breast.shape), 3)
    gland = field > np.quantile(field, 1 - GLAND_FRACTIONS[density])
    pixels = (breast * (0.3 + 0.6 * gland)).astype(np.float32)
    return canonical_mammogram(pixels, id=str(seed), side=side, view=View.CC, spacing_mm=(0.8, 0.8))


def build_cases(seeds):
    return [
        LabeledCase(str(seed), "test", Outcome.NORMAL, (build_image(seed, label),), density=label)
        for seed in seeds
        for label in GLAND_FRACTIONS
    ]


@pytest.fixture(scope="module")
def estimator(tmp_path_factory):
    recipe = replace(TRIAL_RECIPE, density=Schedule(step_count=60, batch_size=8))
    backbone = training.DENSITY_BACKBONE.model_copy(update={"input_spacing_mm": 2.4})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "DENSITY_BACKBONE", backbone)
        patch.setattr(training, "_FIELD_SHAPE", (96, 64))
        run = TrainingRun(tmp_path_factory.mktemp("density"), recipe=recipe)
        return train_density_estimator(build_cases(range(4)), run, evidence="Synthetic.")


def test_the_estimator_learns_to_separate_fatty_from_dense_breasts(estimator):
    kappa, dense_fraction = measure_density_agreement(estimator, build_cases(range(10, 14)))
    assert kappa.value > 0.5
    assert dense_fraction.value == 0.5


def test_the_exam_gets_the_category_of_the_denser_breast(estimator):
    fatty, dense = build_image(20, Density.A), build_image(21, Density.D, Side.RIGHT)
    (assessment,) = estimator.analyze(Exam(mammograms=(fatty, dense))).assessments
    assert assessment.density == estimator.classify([dense]) > estimator.classify([fatty])


def test_training_needs_density_labels(tmp_path):
    cases = [replace(case, density=None) for case in build_cases([0])]
    with pytest.raises(TrainingError, match="density category"):
        train_density_estimator(cases, TrainingRun(tmp_path), evidence="")
