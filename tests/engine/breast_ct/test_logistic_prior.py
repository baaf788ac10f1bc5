import numpy as np
import pytest
from scipy import optimize, special

from breastcad.breast_ct.training.logistic_prior import fit_logistic_weights

PRIOR_WEIGHTS = (0.25, 0, -1, 0.5)
PRIOR_STANDARD_DEVIATIONS = (0.2, 0.5, 1.5, 0.3)


@pytest.mark.parametrize(
    ("candidate_count", "mass_fraction"),
    [(0, 0), (12, 0), (12, 0.5), (400, 0.3)],
    ids=["no candidate", "one class", "few candidates", "many candidates"],
)
def test_weights_are_the_posterior_mode_under_the_gaussian_prior(candidate_count, mass_fraction):
    rng = np.random.default_rng(0)
    is_mass = rng.random(candidate_count) < mass_fraction
    features = rng.normal((-3, 2, 1, -2), (3, 0.4, 0, 3), (candidate_count, 4))
    features += is_mass[:, None] * np.array([4, 0.3, 0, 5])

    def compute_negative_log_posterior(weights):
        z_scores = (weights - PRIOR_WEIGHTS) / PRIOR_STANDARD_DEVIATIONS
        log_likelihood = special.log_expit(np.where(is_mass, 1, -1) * (features @ weights)).sum()
        return z_scores @ z_scores / 2 - log_likelihood

    expected = optimize.minimize(compute_negative_log_posterior, PRIOR_WEIGHTS).x
    weights = fit_logistic_weights(features, is_mass, PRIOR_WEIGHTS, PRIOR_STANDARD_DEVIATIONS)
    assert weights == pytest.approx(expected, abs=2e-3)
