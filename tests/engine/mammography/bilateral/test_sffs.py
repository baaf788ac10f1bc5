import numpy as np
import pytest
from scipy.special import ndtr

from breastcad.core.errors import TrainingError
from breastcad.mammography.bilateral.sffs import (
    FAST,
    PLAIN,
    HoldoutClassifier,
    compute_information_loss,
    select_features,
)

pytestmark = pytest.mark.filterwarnings("error")

POSITIVE = np.arange(600) % 3 == 0
VARIANTS = pytest.mark.parametrize("variant", [PLAIN, FAST], ids=["plain", "fast"])


@pytest.fixture
def values():
    return np.random.default_rng(0).normal(size=(600, 20))


def test_information_loss_matches_the_closed_form(shared_data):
    table = shared_data / "statistics/sffs_information_loss_derived.csv"
    for feature_count, sample_count, loss in np.loadtxt(table, delimiter=",", skiprows=1):
        assert compute_information_loss(int(feature_count), int(sample_count)) == pytest.approx(
            loss, abs=1e-6
        )


def test_information_loss_at_the_dimension_limits():
    assert (compute_information_loss(1, 50), compute_information_loss(48, 50)) == (0, 1)


def test_the_rate_nears_the_bayes_rate_in_any_order_of_features(values):
    values[POSITIVE, :3] += 1
    mixed = values[:, :3] @ [[1, 0.5, 0], [0, 1, 0.8], [0.3, 0, 1]]
    classifier = HoldoutClassifier(mixed, POSITIVE, np.random.default_rng(0))
    rates = classifier.compute_rates([0, 1], [2], slice(None))
    assert rates == pytest.approx(classifier.compute_rates([2, 0], [1], slice(None)))
    assert rates.mean() == pytest.approx(ndtr(np.sqrt(3) / 2), abs=0.03)


@VARIANTS
def test_features_that_help_only_together_or_by_their_spread_are_found(values, variant):
    values[:, 4] = 0.3 * values[:, 4] + values[:, 9] + 0.7 * POSITIVE
    values[POSITIVE, 15] *= 3
    assert set(select_features(values, POSITIVE, variant=variant)[:3]) == {4, 9, 15}


@VARIANTS
def test_the_best_single_feature_floats_out_once_others_replace_it(variant):
    rng = np.random.default_rng(0)
    positive = np.arange(40) % 2 == 0
    shared, noise = rng.normal(size=(2, 40))
    feature_with_two_errors = 0.02 * noise + (positive ^ (np.arange(40) < 2))
    values = np.column_stack([feature_with_two_errors, shared + 0.5 * positive, shared])
    assert select_features(values[:, :2], positive, variant=variant) == [0]
    assert set(select_features(values, positive, variant=variant)) == {1, 2}


@VARIANTS
def test_constant_and_duplicate_features_and_tiny_classes_are_tolerated(values, variant):
    values[:, 0], values[:, 1] = 7, values[:, 2]
    values[POSITIVE, 5] += 50
    assert select_features(values[:6], POSITIVE[:6], variant=variant) == [5]


def test_a_class_of_one_is_refused(values):
    with pytest.raises(TrainingError, match="two or more"):
        select_features(values[:3], POSITIVE[:3])
