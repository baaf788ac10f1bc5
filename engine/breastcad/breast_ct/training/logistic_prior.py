"""Logistic regression with a Gaussian prior, for calibrating on few scans."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from breastcad.core.geometry import Floats

# The change of a pseudo-observation's logit per standard deviation of its weight. It is small
# so that the log-likelihood is quadratic, as that of a Gaussian prior is.
_PSEUDO_LOGIT_SCALE = 0.02


def fit_logistic_weights(
    features: Sequence[Floats],
    labels: Sequence[bool],
    prior_mean: tuple[float, ...],
    prior_deviations: tuple[float, ...],
) -> tuple[float, ...]:
    """Return the posterior mode of the weights, given one row of `features` for each label.

    The prior is a positive and a negative pseudo-observation for each weight, because
    scikit-learn's own penalty is centered on zero. That also allows a sample with only one class.
    """
    rows = np.reshape(features, (-1, len(prior_mean)))
    pseudo_features = np.diag(np.divide(_PSEUDO_LOGIT_SCALE, prior_deviations))
    rates = expit(pseudo_features @ prior_mean)
    pseudo_counts = 1 / (rates * (1 - rates) * _PSEUDO_LOGIT_SCALE**2)
    model = LogisticRegression(alpha=0, fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    model.fit(
        np.vstack([rows, pseudo_features, pseudo_features]),
        np.append(np.array(labels, bool), np.repeat([True, False], len(prior_mean))),
        sample_weight=np.concatenate(
            [np.ones(len(labels)), pseudo_counts * rates, pseudo_counts * (1 - rates)]
        ),
    )
    return tuple(model.coef_[0].round(4).tolist())
