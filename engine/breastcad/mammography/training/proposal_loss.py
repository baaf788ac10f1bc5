"""The proposal network's targets and loss, from positions and from outcomes alone.

A located mass is a peak in the mass map. A cancer of unknown position requires only that the
pooled cancer logit of its image be high, and a breast without cancer that it be low, which makes
every step a search for that image's hardest negative.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from breastcad.core.geometry import Floats
from breastcad.mammography.detection.proposal_network import REFERENCE_DIAMETER_MM
from breastcad.mammography.training.training_images import LesionLabel, TrainingImage

_LABEL_BLUR_MM = 2
_OCCULT_RATE, _LABEL_ERROR_RATE = 0.08, 0.01
_POOLING_SHARPNESS = 2
_PEAK_RADIUS_CELLS, _LESION_RADIUS_CELLS = 2, 8


class _Targets[Map](NamedTuple):
    """One value per output cell. `positive` and `negative` are the cells of each kind of bag."""

    mass: Map
    mass_weight: Map
    malignant: Map
    malignant_weight: Map
    size: Map
    size_weight: Map
    positive: Map
    negative: Map


def compute_proposal_loss(maps: Tensor, stacked_targets: Tensor, bag_weight: Tensor) -> Tensor:
    """Return the mean loss of a batch of `maps`; `bag_weight` scales that of unlocated cancers."""
    targets = _Targets(*stacked_targets.unbind(1))
    loss = _compute_cell_loss(maps, targets) + _compute_bag_loss(maps, targets, bag_weight)
    return loss / len(maps)


def build_proposal_targets(
    example: TrainingImage,
    lesions: Sequence[LesionLabel],
    cells: Floats,
    tissue: NDArray[np.bool_],
    magnification: float,
) -> Floats:
    """Return the stacked targets of `cells`, which are indices of the image of `example`.

    `tissue` marks the cells that belong to a bag, and `magnification` is the input's zoom.
    """
    targets = _Targets(*np.zeros((len(_Targets._fields), *tissue.shape), np.float32))
    if example.is_bag:
        targets.positive[:] = tissue
        return np.stack(targets)
    targets.mass_weight[:], targets.negative[:] = 1, tissue
    blur = np.eye(2) * (_LABEL_BLUR_MM / example.image.spacing_mm) ** 2
    for lesion in lesions:
        offsets = cells - lesion.center
        # The squared Mahalanobis distance is 4 on the outline.
        squares = ((offsets @ np.linalg.inv(lesion.covariance + blur)) * offsets).sum(axis=-1)
        inside = squares < 4
        if lesion.may_be_cancer:
            targets.negative[squares < 9] = 0
            targets.positive[squares < 2 if lesion.is_mass else inside] = 1
        if not lesion.is_mass:
            targets.mass_weight[squares < 6] *= 0 if lesion.may_be_cancer else 0.2
            continue
        peak = np.exp(-squares / 1.5)
        np.maximum(targets.mass, peak, out=targets.mass)
        weight = peak * inside / max(peak.sum(), 1)
        targets.malignant[inside] = lesion.may_be_cancer
        targets.malignant_weight[:] += lesion.grade_weight * weight
        targets.size[inside] = np.log(magnification * lesion.diameter_mm / REFERENCE_DIAMETER_MM)
        targets.size_weight[:] += weight
    return np.stack(targets)


def _compute_cell_loss(maps: Tensor, targets: _Targets[Tensor]) -> Tensor:
    """Sum the losses of the mass map, of each located mass's grade, and of its size."""
    mass_loss = (_compute_focal_loss(maps[:, 0], targets.mass) * targets.mass_weight).sum()
    grade_loss = functional.binary_cross_entropy_with_logits(
        maps[:, 1], 0.05 + 0.9 * targets.malignant, targets.malignant_weight, reduction="sum"
    )
    size_errors = (maps[:, 2:] - targets.size[:, None]).abs()  # Empty without a size map.
    return (mass_loss + grade_loss) / 2 + (size_errors * targets.size_weight[:, None]).sum()


def _compute_bag_loss(maps: Tensor, targets: _Targets[Tensor], bag_weight: Tensor) -> Tensor:
    """Sum the losses of the pooled cancer logits, and shape the mass map of unlocated cancers."""
    mass, cancer = maps[:, 0], maps[:, 0] + maps[:, 1]
    has_positive, has_negative = targets.positive.any((1, 2)), targets.negative.any((1, 2))
    is_unlocated = has_positive & ~has_negative
    floor = torch.where(is_unlocated, _OCCULT_RATE, _LABEL_ERROR_RATE)

    def compute_positive_loss(logits: Tensor, cells: Tensor) -> Tensor:
        """The floor bounds the loss of a cancer that does not show, which limits memorization."""
        return -torch.log(floor + (1 - floor) * _pool_logits(logits, cells).sigmoid())

    best = cancer.detach().masked_fill(targets.positive == 0, -torch.inf).flatten(1).argmax(dim=1)
    rows, columns = (torch.arange(size, device=maps.device) for size in cancer.shape[1:])
    best = best[:, None, None]
    distances = torch.hypot(
        (rows[:, None] - best // len(columns)).float(), (columns - best % len(columns)).float()
    )
    elsewhere = targets.positive * (distances > _LESION_RADIUS_CELLS)
    unlocated_loss = (
        compute_positive_loss(cancer, targets.positive)
        + 0.5 * compute_positive_loss(mass, targets.positive * (distances <= _PEAK_RADIUS_CELLS))
    ) * bag_weight + 0.15 * (_compute_focal_loss(mass, targets.mass) * elsewhere).sum(dim=(1, 2))
    located_loss = compute_positive_loss(cancer, targets.positive) * has_positive
    negative_loss = functional.softplus(_pool_logits(cancer, targets.negative)) * has_negative
    return (torch.where(is_unlocated, unlocated_loss, located_loss) + negative_loss).sum()


def _compute_focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the quality focal loss (Li 2020) of each cell."""
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return entropy * (logits.sigmoid() - targets).square()


def _pool_logits(logits: Tensor, cells: Tensor) -> Tensor:
    """Return each image's smooth maximum of `logits` over the nonzero `cells`."""
    masked = (_POOLING_SHARPNESS * logits).masked_fill(cells == 0, -60)
    return masked.flatten(1).logsumexp(dim=1) / _POOLING_SHARPNESS
