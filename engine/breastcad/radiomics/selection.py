"""Caballo's three-step descriptor selection: stability, significance, then relevance."""

from dataclasses import dataclass
from itertools import combinations

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import pdist, squareform
from scipy.stats import mannwhitneyu

from breastcad.core.errors import TrainingError
from breastcad.core.geometry import Floats, Mask
from breastcad.radiomics.contour import compute_signed_distance
from breastcad.radiomics.first_order import divide_or_zero
from breastcad.radiomics.registry import NAMES

_MIN_ICC = 0.75
_SIGNIFICANCE = 0.05
_NEIGHBOR_COUNT = 10
_READER_ERROR = 0.06  # SD of a reader's bias and local error, as a fraction of the radius.


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The selected names, best first, and the number of descriptors that passed each test.

    If `significant` is less than the number of names, the remainder was filled by rank.
    """

    names: tuple[str, ...]
    stable_across_readers: int
    stable_across_scanners: int
    significant: int


def perturbed(mask: Mask, rng: np.random.Generator) -> Mask:
    """Return `mask` as another reader might draw it, with a random bias and smooth local error."""
    distance = compute_signed_distance(np.pad(mask, 1))[1:-1, 1:-1]
    radius = np.sqrt(mask.sum() / np.pi)
    knots = np.ceil(np.divide(mask.shape, max(radius / 2, 2))).astype(int) + 1
    local_error = cv2.resize(
        rng.normal(size=knots), mask.shape[::-1], interpolation=cv2.INTER_CUBIC
    )
    shift = (rng.normal() + local_error) * max(_READER_ERROR * radius, 0.4)
    return (distance < shift) | (distance == distance.min())


def compute_icc(ratings: Floats) -> Floats:
    """Return ICC(2,1) (Shrout and Fleiss 1979) of `ratings` indexed (subject, reader, feature)."""
    n, k = ratings.shape[:2]
    centered = ratings - ratings[0, 0]  # Exactly zero for a constant, whose ICC is then 0.
    centered = centered - centered.mean(axis=(0, 1))
    subjects, readers = centered.mean(axis=1), centered.mean(axis=0)
    msr = k * (subjects**2).sum(axis=0) / (n - 1)
    msc = n * (readers**2).sum(axis=0) / (k - 1)
    mse = ((centered - subjects[:, None] - readers) ** 2).sum(axis=(0, 1)) / ((n - 1) * (k - 1))
    return divide_or_zero(msr - mse, msr + (k - 1) * mse + k * (msc - mse) / n)


def compute_relieff_weights(values: Floats, *, malignant: Mask, patients: NDArray) -> Floats:
    """Return each feature's mean difference to near misses minus near hits (Kononenko 1994).

    `values` is indexed (mass, feature). Masses of the same patient are never neighbors.
    """
    scaled = divide_or_zero(values - values.min(axis=0), np.ptp(values, axis=0))
    distances = squareform(pdist(scaled, "cityblock"))
    weights = np.zeros(values.shape[1])
    for index, row in enumerate(distances):
        others = np.argsort(row, kind="stable")
        others = others[patients[others] != patients[index]]
        same_class = malignant[others] == malignant[index]
        for sign, neighbors in (
            (-1, others[same_class][:_NEIGHBOR_COUNT]),
            (1, others[~same_class][:_NEIGHBOR_COUNT]),
        ):
            if neighbors.size:
                weights += sign * np.abs(scaled[neighbors] - scaled[index]).mean(axis=0)
    return weights / len(values)


def _compute_p_values(first: Floats, second: Floats) -> Floats:
    return np.nan_to_num(mannwhitneyu(first, second, method="asymptotic").pvalue, nan=1)


def _is_stable_across_scanners(values: Floats, malignant: Mask, scanners: NDArray) -> Mask:
    """Test that no two scanners differ within a class, by Mann–Whitney with Bonferroni's bound."""
    tests = [
        _compute_p_values(
            values[class_mask & (scanners == first)], values[class_mask & (scanners == second)]
        )
        for class_mask in (malignant, ~malignant)
        for first, second in combinations(np.unique(scanners[class_mask]), 2)
    ]
    p = np.reshape(tests, (len(tests), values.shape[1]))
    return np.all(p * p.size >= _SIGNIFICANCE, axis=0)


def select_descriptors(
    values: Floats,
    *,
    by_reader: Floats,
    malignant: ArrayLike,
    patients: ArrayLike,
    scanners: ArrayLike,
    count: int = 36,
) -> Selection:
    """Select `count` descriptors from training masses.

    If too few pass every test, those that passed the most tests fill the remainder, in order of
    their p-value between the classes.

    Args:
        values: Descriptors indexed (mass, descriptor), in the order of `NAMES`.
        by_reader: Descriptors of some patches under several masks: (patch, reader, descriptor).
        malignant: The label of each mass.
        patients: The patient of each mass.
        scanners: The scanner of each mass.
        count: The number of descriptors to select.
    """
    malignant = np.asarray(malignant, dtype=bool)
    if malignant.all() or not malignant.any():
        raise TrainingError(
            f"malignant is true for {malignant.sum()} of {malignant.size} masses; "
            "descriptor selection needs both benign and malignant masses"
        )
    if min(by_reader.shape[:2]) < 2:
        raise TrainingError(
            f"by_reader has shape {by_reader.shape}; expected at least 2 patches and 2 readers"
        )
    values = np.asarray(values, dtype=float)
    across_readers = compute_icc(np.asarray(by_reader, dtype=float)) > _MIN_ICC
    stable = across_readers & _is_stable_across_scanners(values, malignant, np.asarray(scanners))
    p = _compute_p_values(values[malignant], values[~malignant])
    significant = stable & (p * stable.sum() < _SIGNIFICANCE)

    constant = np.ptp(values, axis=0) == 0
    ranked = np.lexsort([p, ~across_readers, ~stable, constant])
    candidates = ranked[: max(count, int(significant.sum()))]
    weights = compute_relieff_weights(
        values[:, candidates], malignant=malignant, patients=np.asarray(patients)
    )
    return Selection(
        names=tuple(
            NAMES[index] for index in candidates[np.argsort(-weights, kind="stable")[:count]]
        ),
        stable_across_readers=int(across_readers.sum()),
        stable_across_scanners=int(stable.sum()),
        significant=int(significant.sum()),
    )
