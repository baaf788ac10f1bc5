"""Training of one `WindowNetwork`."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from breastcad.calcifications.spots import Indices
from breastcad.calcifications.training.labeled_images import Label
from breastcad.calcifications.training.window_examples import ImageWindows
from breastcad.calcifications.windows import INPUT_SIZE, LOCAL_COUNT, PLANE_SIZE, WindowNetwork
from breastcad.core.geometry import Floats
from breastcad.training.loop import train_on_batches
from breastcad.training.run import TrainingRun

# By label, the target of each output, or NaN for none.
_TARGETS = {
    Label.NEGATIVE: (0, np.nan, np.nan),
    Label.TYPICALLY_BENIGN: (0, 0, 0),
    Label.BENIGN_CLUSTER: (1, 0, 1),
    Label.MALIGNANT_CLUSTER: (1, 1, 1),
    Label.SIMULATED_CLUSTER: (1, np.nan, 1),
}
_MIN_RELATIVE_COUNT = 0.5  # Of an outline's densest window; sparser ones may miss the cluster.
_LABEL_SMOOTHING = 0.03
_WHOLE_IMAGE_WEIGHT = 3


def train_window_network(
    network: WindowNetwork, examples: Sequence[ImageWindows], run: TrainingRun
) -> None:
    """Train `network`, in place, on the labeled windows of `examples`."""
    selected = [(item, rows) for item in examples if (rows := _select_windows(item)).size]
    planes = [item.planes[row] for item, rows in selected for row in rows]
    targets = np.array(
        [_TARGETS[Label(label)] for item, rows in selected for label in item.labels[rows]],
        np.float32,
    )
    weights = _compute_sampling_weights(selected)
    loss_weights = np.isfinite(targets).astype(np.float32)
    loss_weights[:, 1] = _balance_outcomes(
        [item.source for item, rows in selected for _ in rows], targets[:, 1], weights
    )
    schedule = run.recipe.calcification_windows

    def sample_batch(step: int, rng: Generator) -> tuple[NDArray, ...]:
        rows = rng.choice(len(planes), schedule.batch_size, p=weights)
        inputs = np.array([_augment_planes(planes[row], rng) for row in rows])
        gains = np.exp(rng.normal(0, (0.25, 0.4, 0.1), (len(rows), 1, 1, 3))).astype(np.float32)
        return inputs, gains, np.nan_to_num(targets[rows]), loss_weights[rows]

    def compute_loss(inputs: Tensor, gains: Tensor, labels: Tensor, scales: Tensor) -> Tensor:
        smoothed = torch.lerp(labels, 1 - labels, _LABEL_SMOOTHING)
        logits = network(inputs * gains)
        return functional.binary_cross_entropy_with_logits(logits, smoothed, scales)

    train_on_batches(network, sample_batch, compute_loss, schedule, run)


def _select_windows(item: ImageWindows) -> Indices:
    """Return the windows with a known label. In a cluster's outline, only the densest count."""
    counts = np.exp(item.features[LOCAL_COUNT])
    is_cluster = item.labels >= Label.BENIGN_CLUSTER
    is_sparse = counts < _MIN_RELATIVE_COUNT * counts[is_cluster].max(initial=0)
    return np.flatnonzero((item.labels != Label.UNKNOWN) & ~(is_cluster & is_sparse))


def _compute_sampling_weights(selected: Sequence[tuple[ImageWindows, Indices]]) -> Floats:
    """Weight each source and label by the root of its size, and each image about equally."""
    sizes = Counter((item.source, item.label) for item, _ in selected)
    weights = []
    for item, rows in selected:
        weight = sizes[item.source, item.label] ** -0.5
        weight *= _WHOLE_IMAGE_WEIGHT if item.is_whole else 1
        # Among negatives, the windows with most calcifications are those that could be cued.
        counts = np.exp(item.features[LOCAL_COUNT][rows] / 2)
        weights.append(weight * counts / counts.sum())
    return np.concatenate(weights) / np.concatenate(weights).sum()


def _balance_outcomes(sources: Sequence[str], is_malignant: Floats, weights: Floats) -> Floats:
    """Return loss weights under which no source predicts the outcome. One-sided sources get 0."""
    loss_weights = np.zeros(len(weights))
    for source in set(sources):
        classes = [np.equal(sources, source) & (is_malignant == value) for value in (0, 1)]
        totals = [weights[rows].sum() for rows in classes]
        for rows, total in zip(classes, totals, strict=True):
            loss_weights[rows] = np.sqrt(np.prod(totals)) / max(total, 1e-9)
    return loss_weights


def _augment_planes(planes: NDArray[np.int8], rng: Generator) -> NDArray[np.int8]:
    top, left = rng.integers(PLANE_SIZE - INPUT_SIZE + 1, size=2)
    shifted = planes[top : top + INPUT_SIZE, left : left + INPUT_SIZE]
    return np.rot90(shifted, rng.integers(4))[:: 1 - 2 * rng.integers(2)]
