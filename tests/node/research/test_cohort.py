"""The evidence and probability that a site's bundle may state."""

from types import SimpleNamespace

import numpy as np
import pytest

from breastcad.bundle.model_bundle import Bundle
from breastcad.bundle.provenance import Evidence, Modality
from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.categories import Side, View
from breastcad.core.errors import TrainingError
from breastcad.core.images import Mammogram
from breastcad.training.run import TrainingRun
from breastcad_node.research.cohort import (
    Cohort,
    build_provenance,
    check_cohort_labels,
    format_evidence,
)
from breastcad_node.research.training_mode import TrainingMode


@pytest.fixture(scope="module")
def default_bundle():
    return Bundle.load()


def make_cohort(cancer, *, exams_per_patient=1, simulated=False):
    validation = [
        SimpleNamespace(
            patient=str(index),
            outcome=Outcome.MALIGNANT if is_cancer else Outcome.NORMAL,
            exam=SimpleNamespace(simulated=simulated),
            lesion_count=0,
            image_hashes=[],
        )
        for index, is_cancer in enumerate(cancer)
        for _ in range(exams_per_patient)
    ]
    return Cohort(Modality.CT, TrainingMode.RECALIBRATE, [], validation)


def test_evidence_states_the_auc_its_limits_and_the_number_of_patients():
    cancer = np.arange(25) >= 15
    scores = np.where(cancer, np.arange(25) - 5.5, np.arange(25)) / 25  # 15 of 150 pairs inverted.
    evidence = format_evidence(make_cohort(cancer, exams_per_patient=2), scores.repeat(2))
    assert "25 of the site's patients, 10 with cancer" in evidence
    assert "AUC of 0.90 (95% limits 0.78 to 1.00)" in evidence
    assert "chance" not in evidence


def test_ten_cancers_scored_at_chance_are_not_called_validated(default_bundle, tmp_path):
    cohort, scores = make_cohort(np.arange(20) % 2), np.linspace(0, 1, 20)
    provenance = build_provenance(
        cohort, default_bundle.ct, default_bundle, TrainingRun(tmp_path), [], scores
    )
    assert provenance.evidence is Evidence.MEASURED
    assert not provenance.risk.is_demonstrated
    assert "not been shown to do better than chance" in format_evidence(cohort, scores)


@pytest.mark.parametrize("simulated", [False, True])
def test_only_real_exams_demonstrate_calibration(default_bundle, tmp_path, simulated):
    rng = np.random.default_rng(0)
    cancer = np.arange(400) % 2
    cohort, scores = make_cohort(cancer, simulated=simulated), rng.normal(0.4 + 0.2 * cancer, 0.1)
    provenance = build_provenance(
        cohort, default_bundle.ct, default_bundle, TrainingRun(tmp_path), [], scores
    )
    assert provenance.risk.is_demonstrated is not simulated
    assert (
        "not been validated on patients' breast CT" in format_evidence(cohort, scores)
    ) is simulated


@pytest.mark.parametrize(
    ("mode", "is_located", "message"),
    [
        (TrainingMode.RECALIBRATE, False, "add normal exams"),
        (TrainingMode.SCRATCH, False, "add normal exams"),
        (TrainingMode.SCRATCH, True, "needs both breasts of 4 validation patients"),
    ],
)
def test_labels_that_a_late_stage_needs_are_checked_before_training(mode, is_located, message):
    image, summaries = Mammogram("a", Side.LEFT, View.CC, *[None] * 4), []
    for outcome in [Outcome.BENIGN, Outcome.MALIGNANT] * 20:
        labels = {"lesions": (Lesion("a", None, outcome),)} if is_located else {"unlocated": {"a"}}
        case = LabeledCase("", "", outcome, (image,), **labels)
        summaries.append(SimpleNamespace(load_case=lambda case=case: case))
    with pytest.raises(TrainingError, match=message):
        check_cohort_labels(Cohort(Modality.MAMMOGRAPHY, mode, summaries, summaries))
