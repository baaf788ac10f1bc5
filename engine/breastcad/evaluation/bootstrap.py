"""Confidence limits for any statistic, by resampling whole patients."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from breastcad.evaluation.estimates import Interval
from breastcad.evaluation.sample import StatisticsError

RESAMPLE_COUNT = 1000


def bootstrap(
    statistic: Callable[[NDArray[np.intp]], float],
    *,
    patients: ArrayLike,
    positive: ArrayLike,
    seed: int = 0,
) -> Interval:
    """Return `statistic` with its 95% percentile limits.

    Args:
        statistic: Computes the value from the indices of a resample's observations.
        patients: The patient of each observation. Whole patients are resampled.
        positive: The label of each observation, which stratifies the resampling.
        seed: The seed of the random generator.
    """
    return bootstrap_each(statistic, patients=patients, positive=positive, seed=seed)[0]


def bootstrap_each(
    statistic: Callable[[NDArray[np.intp]], ArrayLike],
    *,
    patients: ArrayLike,
    positive: ArrayLike,
    seed: int = 0,
) -> list[Interval]:
    """Apply `bootstrap` to a `statistic` with several values, on the same resamples."""
    resamples = draw_resamples(patients=patients, positive=positive, seed=seed)
    values = np.array([np.ravel(statistic(rows)) for rows in resamples])
    low, high = np.percentile(values, [2.5, 97.5], axis=0).tolist()
    estimates = np.ravel(statistic(np.arange(np.size(patients)))).astype(float).tolist()
    return list(map(Interval, estimates, low, high))


def draw_resamples(
    *, patients: ArrayLike, positive: ArrayLike, seed: int = 0
) -> Iterator[NDArray[np.intp]]:
    """Yield the observation indices of `RESAMPLE_COUNT` resamples of whole patients.

    Patients with only positives, only negatives or both form separate strata, so every resample
    holds each class of the sample.
    """
    patient_indices = np.unique(patients, return_inverse=True)[1]
    if not patient_indices.size or patient_indices.shape != np.shape(positive):
        raise StatisticsError(
            f"patients has shape {patient_indices.shape} and positive has {np.shape(positive)}; "
            "expected equal, non-empty shapes"
        )
    observation_counts, positive_counts = (
        np.bincount(patient_indices),
        np.bincount(patient_indices, np.asarray(positive, dtype=bool)),
    )
    stratum_ids = np.sign(positive_counts) + (positive_counts == observation_counts)
    strata = [np.flatnonzero(stratum_ids == stratum_id) for stratum_id in np.unique(stratum_ids)]
    rows, rng = np.arange(patient_indices.size), np.random.default_rng(seed)
    for _ in range(RESAMPLE_COUNT):
        sampled = np.concatenate([rng.choice(stratum, stratum.size) for stratum in strata])
        yield rows.repeat(np.bincount(sampled, minlength=observation_counts.size)[patient_indices])
