"""Training and validation of the density estimator."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from sklearn.metrics import cohen_kappa_score
from torch import Tensor
from torch.nn import functional

from breastcad.core.cases import LabeledCase
from breastcad.core.categories import Density
from breastcad.core.errors import TrainingError
from breastcad.core.geometry import Affine, Floats
from breastcad.core.grouping import group_by_key
from breastcad.core.images import Mammogram
from breastcad.core.planar import warp_image
from breastcad.density.estimator import CATEGORIES, DensityEstimator, DensitySpec
from breastcad.evaluation.figures import Figure
from breastcad.networks.backbones import BackboneSpec
from breastcad.networks.compute import autocast
from breastcad.training.augmentation import augment_rendering, sample_pose
from breastcad.training.loop import train_on_batches
from breastcad.training.run import TrainingRun

type Cases = Sequence[LabeledCase[Mammogram]]

DENSITY_BACKBONE = BackboneSpec(
    architecture="resnet18.a1_in1k", strides=(16,), input_channels=2, input_spacing_mm=1.6
)

_FIELD_SHAPE = (144, 80)
_MAX_ROTATION = 0.3
_MAX_SHIFT = 6


def train_density_estimator(cases: Cases, run: TrainingRun, *, evidence: str) -> DensityEstimator:
    """Train on every view of those `cases` that have a density; `evidence` goes into reports."""
    labeled = [
        (image, CATEGORIES.index(case.density))
        for case in cases
        if case.density
        for image in case.images
    ]
    if not labeled:
        raise TrainingError("the density estimator needs cases with a density category")
    torch.manual_seed(run.seed)
    estimator = DensityEstimator(DensitySpec(evidence=evidence, backbone=DENSITY_BACKBONE))
    if run.recipe.pretrained:
        estimator.backbone.load_pretrained_weights()
    images = [image for image, _ in labeled]
    planes = run.map_in_threads(estimator.extract_planes, images, "Preparing images")
    grades = np.array([grade for _, grade in labeled])
    # Without this, regression to the mean would almost never give the rare categories a and d.
    weights = np.bincount(grades)[grades] ** -0.5

    def sample_batch(step: int, rng: Generator) -> tuple[NDArray, NDArray]:
        rows = rng.choice(len(planes), run.recipe.density.batch_size, p=weights / weights.sum())
        inputs = np.array([_augment_planes(planes[row], rng) for row in rows], np.float16)
        return inputs, grades[rows].astype(np.float32)

    def compute_loss(inputs: Tensor, targets: Tensor) -> Tensor:
        with autocast(inputs.device):
            return functional.mse_loss(estimator(inputs.float()), targets)

    train_on_batches(estimator, sample_batch, compute_loss, run.recipe.density, run)
    return estimator


def measure_density_agreement(estimator: DensityEstimator, cases: Cases) -> list[Figure]:
    """Return, for each source in `cases`, the agreement with its radiologists' categories."""
    figures = []
    by_source = group_by_key((case.source, case) for case in cases if case.density)
    for source, source_cases in by_source.items():
        predicted = [estimator.classify(case.images) for case in source_cases]
        expected = [case.density for case in source_cases]
        data = f"`{source}`: {len(source_cases)} women"
        if len(set(expected)) > 1:
            kappa = cohen_kappa_score(expected, predicted, labels=CATEGORIES, weights="linear")
            figures.append(Figure(measure="Linearly weighted kappa", data=data, value=kappa))
        dense_fraction = float(np.mean([density >= Density.C for density in predicted]))
        figures.append(Figure(measure="Exams of density c or d", data=data, value=dense_fraction))
    return figures


def _augment_planes(planes: Floats, rng: Generator) -> Floats:
    linear = sample_pose(rng, zoom=1.15, max_angle=_MAX_ROTATION)
    center = np.divide(planes.shape[:2], 2) + rng.uniform(-_MAX_SHIFT, _MAX_SHIFT, 2)
    to_planes = Affine.of(linear, center - linear @ _FIELD_SHAPE / 2)
    field = warp_image(planes, to_planes, _FIELD_SHAPE)
    field[..., 0] = augment_rendering(field[..., 0].copy(), field[..., 1].copy(), rng)
    return field
