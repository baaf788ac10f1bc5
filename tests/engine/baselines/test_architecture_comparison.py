from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from breastcad.baselines.architecture_comparison import compare_architectures, split_by_patient
from breastcad.baselines.caballo_networks import DescriptorMlp
from breastcad.baselines.caballo_tables import (
    MassPredictions,
    build_caballo_tables,
    build_characterizer_tables,
)
from breastcad.breast_ct.located_masses import LocatedMass
from breastcad.characterization.characterizer import (
    Characterizer,
    CharacterizerSpec,
    predict_probabilities,
)
from breastcad.characterization.mass_examples import MassExamples, oversample_malignant
from breastcad.characterization.training import fit_classifier
from breastcad.core.cases import Lesion, Outcome
from breastcad.core.errors import TrainingError
from breastcad.evaluation import bootstrap
from breastcad.evaluation.auc import auc
from breastcad.radiomics.registry import NAMES
from breastcad.training.recipe import PAPER_RECIPE, Schedule
from breastcad.training.run import TrainingRun
from tests.support.recipes import TRIAL_RECIPE

ROWS, COLUMNS = np.indices((128, 128)) - 63.5
ARCHITECTURES = ["Hybrid", "MLP", "CNN", "Decision-level fusion", "Feature-level fusion"]


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLE_COUNT", 20)


def make_masses(patient_count, views=2):
    """Each patient has a benign disk and a larger malignant ellipse."""
    rng = np.random.default_rng(0)

    def make_mass(patient, outcome, width):
        mask = np.hypot(ROWS / 9, COLUMNS / width) < 1
        return LocatedMass(
            patient=str(patient),
            source="test",
            lesion=Lesion(f"{patient} {outcome}", None, outcome),
            segment=SimpleNamespace(long_axis_mm=width),
            patches=(0.2 + 0.4 * mask + 0.1 * rng.random((views, 128, 128))).astype(np.float32),
            masks=np.stack([mask] * views),
        )

    widths = {Outcome.BENIGN: 9, Outcome.MALIGNANT: 18}
    return [
        make_mass(patient, *entry) for patient in range(patient_count) for entry in widths.items()
    ]


def get_rows_by_label(table):
    return {name: cells for name, *cells in table.rows}


@pytest.mark.parametrize("as_published", [False, True])
def test_all_five_architectures_and_four_fusions_are_compared(tmp_path, as_published):
    schedule = Schedule(step_count=1, batch_size=2)
    recipe = replace(
        TRIAL_RECIPE,
        as_published=as_published,
        segmenter=schedule,
        hybrid=schedule,
        fusion=schedule,
    )
    outlines, architectures, fusions = compare_architectures(
        make_masses(20), TrainingRun(tmp_path, recipe=recipe)
    )
    assert get_rows_by_label(outlines)["All"][0] == 12
    assert list(get_rows_by_label(architectures)) == [*ARCHITECTURES, "Diameter alone"]
    assert all(0 <= cells[0].value <= 1 for cells in get_rows_by_label(architectures).values())
    assert len(fusions.rows) == 5
    assert get_rows_by_label(fusions)["Diameter alone"][0].value == 1


def test_splits_share_no_patient_and_too_few_patients_are_rejected():
    splits = [
        {mass.patient for mass in split} for split in split_by_patient(make_masses(20, 1), seed=3)
    ]
    assert [len(split) for split in splits] == [12, 2, 6]
    assert len(set.union(*splits)) == 20
    with pytest.raises(TrainingError, match="too few benign or malignant masses for validation"):
        split_by_patient(make_masses(5, 1), seed=3)


def test_the_tables_hold_the_analytic_values():
    masses = make_masses(2, views=9)
    truth = np.array([mass.masks for mass in masses])
    probabilities = np.array([0.2, 0.9, 0.6, 0.4])  # Benign, malignant, benign, malignant.
    predictions = MassPredictions(
        masses, None, truth & (ROWS < 0), None, np.tile(probabilities, (9, 1)).T, probabilities
    )
    outlines, architectures, fusions, filtered = build_caballo_tables(
        predictions, uncertain_image_ids={"1 malignant"}
    )
    assert get_rows_by_label(outlines)["Benign"] == pytest.approx([2, 2 / 3, 0, 0.5, 0, 1, 0])
    auc_interval, _, f1 = get_rows_by_label(architectures)["Hybrid"]
    assert (auc_interval.value, f1) == (0.75, 0.5)
    assert get_rows_by_label(fusions)["Mean"][2:] == [0.5, 0.8, 0.5, 0.8]
    assert get_rows_by_label(filtered)["Mean"][0].value == 1


def test_masses_of_one_outcome_give_outlines_but_no_auc():
    model = Characterizer(
        CharacterizerSpec(descriptors=NAMES[:3], backbone=None, views=2, unet_width=2)
    ).eval()
    outlines, _, fusions = build_characterizer_tables(make_masses(1)[:1], model)
    assert list(get_rows_by_label(outlines)) == ["Benign", "All"]
    assert get_rows_by_label(fusions)["Concatenation"] == [None] * 6
    assert build_characterizer_tables([], model) == []


def make_examples(malignant):
    mask = np.hypot(ROWS / 10, COLUMNS / 30) < 1
    masks = np.broadcast_to(mask, (len(malignant), 1, 128, 128))
    return MassExamples(0.3 + 0.5 * masks, masks, *[np.array(malignant)] * 4)


def test_balancing_adds_one_distorted_copy_of_each_malignant_mass():
    oversampled = oversample_malignant(
        make_examples([False, True, False]), np.random.default_rng(0)
    )
    assert oversampled.malignant.tolist() == [False, True, False, True]
    original, copy = oversampled.masks[[1, 3], 0]
    assert copy.sum() == pytest.approx(original.sum(), rel=0.03)
    assert (copy != original).sum() > 0.05 * original.sum()
    assert oversampled.patches[3, 0] == pytest.approx(0.3 + 0.5 * copy, abs=0.26)
    assert oversampled.patches[3].min() == pytest.approx(0.3)


@pytest.mark.parametrize("seed", range(8))
def test_the_published_five_unit_layer_trains_from_any_seed(tmp_path, seed):
    malignant = np.arange(60) % 2 == 1
    values = np.random.default_rng(seed).normal(malignant[:, None, None], 1, (60, 1, 36))
    torch.manual_seed(seed)
    mlp = DescriptorMlp(36, as_published=True)
    mlp.fit_descriptor_range(values)
    fit_classifier(
        mlp,
        make_examples(malignant),
        lambda rows, views, _: (torch.tensor(values[rows, views]).float(),),
        Schedule(step_count=150, batch_size=32, decay="none"),
        TrainingRun(tmp_path, seed, PAPER_RECIPE),
    )
    assert auc(predict_probabilities(mlp, values, batch_size=60), malignant) > 0.9
