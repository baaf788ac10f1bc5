import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from breastcad.core.errors import TrainingError
from breastcad.radiomics.registry import NAMES
from breastcad.radiomics.selection import (
    compute_icc,
    compute_relieff_weights,
    perturbed,
    select_descriptors,
)

MASS_COUNT = 120
MALIGNANT = np.arange(MASS_COUNT) % 2 == 0
PATIENTS = np.arange(MASS_COUNT).astype(str)
SCANNERS = np.where(np.arange(MASS_COUNT) < MASS_COUNT / 2, "a", "b")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def values(rng):
    return rng.normal(size=(MASS_COUNT, len(NAMES)))


def run_selection(values, *, reader_error=0.1, malignant=MALIGNANT, count=36):
    noise = np.random.default_rng(1).normal(size=(40, 3, len(NAMES)))
    return select_descriptors(
        values,
        by_reader=values[:40, None] + noise * reader_error,
        malignant=malignant,
        patients=PATIENTS,
        scanners=SCANNERS,
        count=count,
    )


def test_icc_matches_shrout_and_fleiss_table_2():
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert compute_icc(np.array(ratings)[..., None]) == pytest.approx(0.29, abs=0.005)


def test_each_step_removes_its_own_failures(values):
    values[MALIGNANT, :7] += 2
    reader_error = np.where(np.arange(len(NAMES)) == 0, 5, 0.1)
    values[SCANNERS == "a", 1] += 3
    selection = run_selection(values, reader_error=reader_error, count=5)
    assert set(selection.names) == set(NAMES[2:7])
    assert selection.stable_across_readers == len(NAMES) - 1
    assert selection.stable_across_scanners == len(NAMES) - 2
    assert selection.significant == 5


def test_relieff_keeps_the_best_of_many_significant(values):
    values[MALIGNANT, :50] += 1.5
    values[MALIGNANT, 10:13] += 4
    assert set(run_selection(values, count=3).names) == set(NAMES[10:13])


@pytest.mark.parametrize("reader_error", [0.1, 10])
def test_a_short_selection_is_filled_with_non_constant_descriptors(values, reader_error):
    values[:, :1000] = 0.1
    values[MALIGNANT, 1000] += 3
    selection = run_selection(values, reader_error=reader_error)
    assert len(set(selection.names) & set(NAMES[1000:])) == 36
    assert selection.names[0] == NAMES[1000]
    assert selection.significant == (reader_error < 1)


def test_a_single_class_is_rejected(values):
    with pytest.raises(TrainingError, match="both benign and malignant"):
        run_selection(values, malignant=np.ones(MASS_COUNT, dtype=bool))


def test_relieff_detects_interaction_and_excludes_same_patient_neighbors(rng):
    values = rng.uniform(-1, 1, size=(100, 3)).repeat(11, axis=0)
    malignant = values[:, 0] * values[:, 1] > 0
    weights = compute_relieff_weights(
        values, malignant=malignant, patients=np.arange(100).repeat(11)
    )
    assert weights[:2].min() > 0.05 > abs(weights[2])


@given(seed=st.integers(0, 1000), radius=st.floats(0.5, 100))
def test_a_perturbed_outline_is_close_and_never_empty(seed, radius):
    mask = np.hypot(*np.ogrid[-64:64, -64:64]) < radius
    perturbed_mask = perturbed(mask, np.random.default_rng(seed))
    dice = 2 * (mask & perturbed_mask).sum() / (mask.sum() + perturbed_mask.sum())
    assert dice > (0.7 if radius > 8 else 0)
    assert dice < 1 or not 8 < radius < 60
