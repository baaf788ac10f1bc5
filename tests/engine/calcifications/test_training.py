from dataclasses import replace

import numpy as np
import pytest
import torch

from breastcad import FindingKind, OperatingPoint, Outcome, TrainingError, TrainingRun
from breastcad.calcifications.spec import WindowScorer
from breastcad.calcifications.training.calibration import MARKS_PER_NEGATIVE_IMAGE, fit_thresholds
from breastcad.calcifications.training.default_data import read_calcification_data
from breastcad.calcifications.training.labeled_images import (
    Label,
    blend_crop,
    convert_cases,
    measure_noise,
)
from breastcad.calcifications.training.model_training import CalcificationData, train_calcifications
from breastcad.calcifications.training.window_examples import ImageWindows
from breastcad.datasets.cmmd import LesionCrop
from breastcad.mammography.score_fusion import LogisticModel
from tests.support import calcified_images
from tests.support.calcified_images import make_case
from tests.support.recipes import TRIAL_RECIPE


def make_crop(index, outcome):
    stored = calcified_images.make_stored_pixels(calcified_images.render_test_cluster())
    return LesionCrop(
        id=f"crop-{index}",
        patient=f"crop-{index}",
        pixels=(stored[300:420, 120:240] >> 4).astype(np.uint8),
        spacing_mm=0.094,
        mask=np.ones((120, 120), bool),
        outcome=outcome,
        kinds=frozenset({FindingKind.CALCIFICATIONS}),
    )


def test_training_from_scratch_resumes_and_fits_nothing_on_validation_patients(tmp_path):
    outcomes = [Outcome.NORMAL] * 20 + [Outcome.BENIGN, Outcome.MALIGNANT] * 2
    crops = {"crops": [make_crop(*item) for item in enumerate(outcomes[-2:])]}
    training = CalcificationData([make_case(*item) for item in enumerate(outcomes)], crops)
    validation = CalcificationData([make_case(99, Outcome.MALIGNANT)])
    run = TrainingRun(tmp_path, recipe=TRIAL_RECIPE)
    models, figures = train_calcifications(training, validation, run, evidence="A trial.")
    assert {figure.data for figure in figures} == {
        "`test`: 24 women under cross-validation",
        "`crops`: 2 women under cross-validation",
        "Simulated objects in real tissue, under cross-validation",
        "`test`: 1 women who set no threshold",
    }
    thresholds = [models.spec.thresholds[point] for point in OperatingPoint]
    assert thresholds == sorted(thresholds, reverse=True)

    resumed, _ = train_calcifications(training, CalcificationData([]), run, evidence="A trial.")
    assert resumed.spec == models.spec
    torch.testing.assert_close(resumed.state_dict(), models.state_dict())


def test_training_names_the_data_that_it_lacks(tmp_path):
    run = TrainingRun(tmp_path, recipe=TRIAL_RECIPE)
    cancers = CalcificationData([make_case(0, Outcome.MALIGNANT)])
    with pytest.raises(TrainingError, match="fine pixels and no cluster"):
        train_calcifications(cancers, cancers, run, evidence="")
    with pytest.raises(TrainingError, match="cdd-cesm; without it, give --keep calcifications"):
        read_calcification_data(tmp_path, "train", run)


def test_only_fine_images_with_located_lesions_are_used():
    case = make_case(0, Outcome.MALIGNANT)
    coarse = replace(case, images=(replace(case.images[0], source=None),))
    unlocated = replace(case, unlocated=frozenset({case.images[0].id}))
    (image,) = convert_cases([coarse, case, unlocated])
    loaded = image.load()
    assert image.label is Label.MALIGNANT_CLUSTER
    assert set(np.unique(loaded.labels)) == {Label.UNKNOWN, Label.MALIGNANT_CLUSTER}
    brightest = np.unravel_index(loaded.pixels.argmax(), loaded.pixels.shape)
    assert loaded.labels[brightest] == Label.MALIGNANT_CLUSTER


def test_a_blended_crop_shows_neither_its_border_nor_its_gray_scale():
    background = calcified_images.make_stored_pixels()[260:460, 80:280].astype(np.float32)
    crop = calcified_images.make_stored_pixels(seed=1)[260:460, 80:280] * np.float32(7) + 900
    blended = blend_crop(background, crop)
    assert measure_noise(blended) == pytest.approx(measure_noise(background), rel=0.1)
    assert np.abs(blended - background)[[0, -1]].mean() < 20  # The noise of one pixel.


def test_thresholds_give_the_stated_rates_on_the_noisier_rendering():
    identity = LogisticModel(bias=0, weights={"logit": 1})
    scorer = WindowScorer(
        detection=identity, malignancy=LogisticModel(bias=0, weights={"logit": 0})
    )
    no_mimic = dict.fromkeys(("isotropy", "morphology_network"), np.zeros(1))
    logits = np.random.default_rng(0).exponential(size=3000)
    examples = [
        ImageWindows(
            patient="",
            source="test",
            label=Label.NEGATIVE,
            is_whole=True,
            is_original=shift == 0,
            planes=np.empty(0),
            features={"logit": np.array([logit + shift]), **no_mimic},
            groups=np.zeros(1, int),
            labels=np.zeros(1, np.uint8),
        )
        for logit in logits
        for shift in (0, 1)
    ]
    thresholds = fit_thresholds(examples, scorer, prior=None)
    for point, rate in MARKS_PER_NEGATIVE_IMAGE.items():
        assert np.mean(logits + 1 > thresholds[point]) == pytest.approx(rate, rel=0.25)
    assert fit_thresholds(examples[:38], scorer, prior=thresholds) == thresholds
    with pytest.raises(TrainingError, match=r"need 20 images .* got 19"):
        fit_thresholds(examples[:38], scorer, prior=None)
