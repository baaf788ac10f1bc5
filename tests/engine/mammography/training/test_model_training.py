from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from breastcad.bundle.model_bundle import Bundle
from breastcad.core.cases import Outcome
from breastcad.core.categories import Band, View
from breastcad.core.errors import TrainingError
from breastcad.core.grouping import group_by_key
from breastcad.datasets.simulation.mammography_exams import simulate_exam
from breastcad.mammography.detection.learned import LearnedDetector
from breastcad.mammography.detection.topographic import TopographicDetector
from breastcad.mammography.pipeline import analyze_mammograms
from breastcad.mammography.training import case_score_training, learned_detector
from breastcad.mammography.training.lesion_insertion import LesionDonor
from breastcad.mammography.training.model_training import recalibrate_mammography, train_mammography
from breastcad.mammography.training.training_images import collect_training_images
from breastcad.training.recipe import PAPER_RECIPE, Schedule
from breastcad.training.run import TrainingRun
from tests.support.recipes import TRIAL_RECIPE


@pytest.fixture(scope="module")
def cases():
    """The MLO pairs of 18 simulated women."""
    pairs = []
    for seed in range(18):
        exam = simulate_exam(seed, outcome=list(Outcome)[seed % 3], shape=(600, 480))
        oblique = tuple(view for view in exam.views if view.view is View.MLO)
        pairs.append(replace(exam, views=oblique).labelled())
    return pairs


def test_the_published_scheme_trains_from_cases_to_cues(cases, tmp_path, monkeypatch):
    monkeypatch.setattr(case_score_training, "_EPOCH_COUNT", 20)
    recipe = replace(
        TRIAL_RECIPE, as_published=True, detector=replace(PAPER_RECIPE.detector, step_count=200)
    )
    run = TrainingRun(tmp_path, recipe=recipe)
    models, figures = train_mammography(cases[:9], cases[9:], run, evidence="Simulated.")

    assert models.spec.detector == "topographic"
    assert (
        next(figure for figure in figures if figure.measure.startswith("Sensitivity")).value > 0.5
    )
    cancer = cases[-1]
    best = analyze_mammograms(cancer.images, models).findings[0]
    assert best.cued
    assert cancer.lesions[0].region.contains(best.center)


@pytest.fixture
def small_detector(monkeypatch):
    """Replaces the standard architectures with ones that train in seconds."""
    standard = learned_detector.STANDARD_DETECTOR
    proposal_backbone, classifier_backbone = (
        backbone.model_copy(update={"architecture": "resnet10t", "input_spacing_mm": 1.2})
        for backbone in (standard.proposal_backbone, standard.classifier.backbone)
    )
    classifier = standard.classifier.model_copy(
        update={"backbone": classifier_backbone, "patch_pixels": 64, "source_spacing_mm": 0.4}
    )
    spec = standard.model_copy(
        update={"proposal_backbone": proposal_backbone, "classifier": classifier}
    )
    monkeypatch.setattr(learned_detector, "STANDARD_DETECTOR", spec)


@pytest.mark.usefixtures("small_detector")
def test_the_learned_scheme_trains_on_masses_bags_and_donors(cases, tmp_path, monkeypatch):
    monkeypatch.setattr(case_score_training, "_EPOCH_COUNT", 20)
    recipe = replace(
        TRIAL_RECIPE,
        detector=Schedule(step_count=90, batch_size=6, learning_rate=2e-3),
        proposal_refinement=Schedule(step_count=6, batch_size=6, learning_rate=1e-4),
        candidate_classifier=Schedule(step_count=6, batch_size=8),
    )
    disk = (np.hypot(*np.mgrid[-60:61, -60:61]) < 35).astype(np.float32)
    donors = [
        LesionDonor(patient=outcome, pixels=0.3 + 0.4 * disk, mask=disk, outcome=outcome)
        for outcome in (Outcome.BENIGN, Outcome.MALIGNANT)
    ]
    training = [*cases[:8], convert_to_bags(cases[8])]
    run = TrainingRun(tmp_path, recipe=recipe)
    models, _ = train_mammography(training, cases[9:], run, evidence="", donors=donors)

    hits = [
        any(lesion.region.contains(found.center) for found in models.detector.detect(image, 2))
        for case in cases[9:]
        for image in case.images
        for lesion in case.get_lesions(image)
    ]
    assert np.mean(hits) > 0.5
    assert models.spec.characterizer.embedding_width > 0
    assert analyze_mammograms(cases[-1].images, models).findings


@pytest.mark.usefixtures("small_detector")
def test_cancers_are_sampled_at_one_rate_on_every_scanner(cases):
    cancer = convert_to_bags(cases[2])
    cancer = replace(cancer, images=tuple(i for i in cancer.images if i.id in cancer.unlocated))
    normal = replace(cases[0], images=cases[0].images[:1])
    counts = {"first": (30, 3), "second": (30, 30)}
    cohort = [
        replace(case, scanner=scanner)
        for scanner, (cancer_count, normal_count) in counts.items()
        for case in [cancer] * cancer_count + [normal] * normal_count
    ]
    detector = LearnedDetector(learned_detector.STANDARD_DETECTOR)
    images = collect_training_images(cohort, detector, TrainingRun(Path()))
    rates = [
        np.average([image.is_bag for image in group], weights=[image.weight for image in group])
        for group in group_by_key((image.domain, image) for image in images).values()
    ]
    assert rates[0] == pytest.approx(rates[1])
    assert 0.3 < rates[0] < 0.5


def test_earlier_detector_keeps_its_outputs_in_the_standard_architecture(cases):
    standard = learned_detector.STANDARD_DETECTOR
    classifier = standard.classifier.model_copy(update={"predicts_terms": False})
    source = LearnedDetector(
        standard.model_copy(update={"classifier": classifier, "predicts_size": False})
    )
    converted = learned_detector.convert_to_standard_detector(source)
    (expected,), (actual,) = (d.eval().detect(cases[0].images[0], 1) for d in (source, converted))
    assert actual.logits == pytest.approx(expected.logits, abs=1e-2)
    assert actual.diameter_mm == pytest.approx(20)


def test_published_detector_cannot_start_the_standard_one():
    with pytest.raises(TrainingError, match="not the standard preset's"):
        learned_detector.convert_to_standard_detector(TopographicDetector())


def have_equal_weights(first, other):
    return all(
        map(torch.equal, first.state_dict().values(), other.state_dict().values(), strict=True)
    )


def remove_lesion_positions(case):
    return replace(
        case,
        lesions=(),
        unlocated=frozenset(lesion.image_id for lesion in case.lesions),
    )


def convert_to_bags(case):
    """Keep only the side of each lesion."""
    sides = {image.side: case.outcome for image in case.images if case.get_lesions(image)}
    return replace(remove_lesion_positions(case), breast_outcomes=sides)


def test_fine_tuning_changes_what_the_cases_can_teach_and_not_the_start(cases, tmp_path):
    start = Bundle.load().mammography
    tuned, figures = train_mammography(
        cases[:6],
        cases[6:9],
        TrainingRun(tmp_path, recipe=TRIAL_RECIPE),
        evidence="Tuned.",
        start=start,
    )
    assert not have_equal_weights(tuned.detector, start.detector)
    assert not have_equal_weights(tuned.characterizer, start.characterizer)
    assert have_equal_weights(tuned.case_scorer, start.case_scorer)
    assert have_equal_weights(start, Bundle.load().mammography)
    assert tuned.spec.evidence == "Tuned."
    assert any(figure.measure.endswith("Dice") for figure in figures)


def test_outcomes_alone_set_thresholds_and_keep_the_lesion_scorer(cases, tmp_path):
    start = Bundle.load().mammography
    site = [remove_lesion_positions(case) for case in cases[:6]]
    models, figures = recalibrate_mammography(start, site, TrainingRun(tmp_path), evidence="")
    values = {figure.measure: figure.value for figure in figures}
    assert sum(values[f"Normal exams in the {band} band"] for band in Band) == pytest.approx(1)
    assert (
        values["Specific point: marks per normal exam"]
        <= values["Sensitive point: marks per normal exam"]
    )
    assert have_equal_weights(models, start)
    assert models.spec.lesion_scorer == start.spec.lesion_scorer
    assert models.spec.cueing != start.spec.cueing


def test_thresholds_are_not_set_on_images_whose_marks_cannot_be_judged(cases, tmp_path):
    cancers = [
        replace(case, lesions=(), unlocated=frozenset(image.id for image in case.images))
        for case in (cases[2], cases[5])
    ]
    with pytest.raises(TrainingError, match="thresholds need"):
        recalibrate_mammography(
            Bundle.load().mammography, cancers, TrainingRun(tmp_path), evidence=""
        )
