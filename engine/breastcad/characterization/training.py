"""Training a characterizer: the U-Net, then descriptor selection, then the hybrid network."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from breastcad.characterization.characterizer import (
    PATCH_PIXELS,
    Characterizer,
    CharacterizerSpec,
    PatchSampling,
    describe_views,
    predict_probabilities,
    select_central_mask,
)
from breastcad.characterization.hybrid import HybridNetwork
from breastcad.characterization.image_branch import BackboneImageBranch
from breastcad.characterization.mass_examples import (
    MassExamples,
    Rendering,
    augment_batch,
    oversample_malignant,
)
from breastcad.core.errors import TrainingError
from breastcad.core.geometry import Floats, Mask
from breastcad.evaluation.auc import auc
from breastcad.evaluation.overlap import compute_overlap
from breastcad.networks.backbones import BackboneSpec
from breastcad.networks.compute import (
    autocast,
    get_inference_device,
)
from breastcad.networks.unet_2d import UNet2d
from breastcad.radiomics.registry import NAMES, describe
from breastcad.radiomics.selection import perturbed, select_descriptors
from breastcad.training.augmentation import augment_exposure
from breastcad.training.loop import train_on_batches
from breastcad.training.recipe import Schedule
from breastcad.training.run import Arrays, TrainingRun

_STABILITY_PATCH_COUNT = 60
_SIMULATED_READER_COUNT = 3
_MIN_MASSES_PER_OUTCOME = 2
_LABEL_SMOOTHING = 0.05


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """A classifier's training masses, with the masks and descriptors that it receives."""

    masses: MassExamples
    masks: Mask
    descriptors: Floats
    rendering: Rendering | None

    def sample_images(self, rows: NDArray, views: NDArray, rng: Generator) -> tuple[Tensor, Tensor]:
        """Return the image branch's augmented inputs at the indices `rows` and `views`."""
        if (embeddings := self.masses.embeddings) is not None:
            return torch.tensor(embeddings[rows, views]).float(), torch.empty(*views.shape, 0)
        patches, masks = self.masses.patches[rows, views], self.masks[rows, views]
        return augment_batch(patches, masks, self.rendering, rng)

    def sample_inputs(self, rows: NDArray, views: NDArray, rng: Generator) -> tuple[Tensor, ...]:
        """Return the result of `sample_images`, followed by the descriptors."""
        descriptors = torch.tensor(self.descriptors[rows, views]).float()
        return *self.sample_images(rows, views, rng), descriptors


def train_characterizer(
    training: MassExamples,
    validation: MassExamples,
    run: TrainingRun,
    *,
    backbone: BackboneSpec | None,
    rendering: Rendering = augment_exposure,
    patch_sampling: PatchSampling | None = None,
    unet_width: int = 16,
    unet_stride: int = 1,
    image_stride: int = 1,
) -> Characterizer:
    """Check that both sets have enough masses of each outcome, then call `fit_characterizer`."""
    for set_name, masses in (("training", training), ("validation", validation)):
        if not has_both_outcomes(masses.malignant):
            raise TrainingError(
                f"too few benign or malignant masses for {set_name}: "
                f"{(~masses.malignant).sum()} benign and {masses.malignant.sum()} malignant, "
                f"expected at least {_MIN_MASSES_PER_OUTCOME} of each"
            )
    model, _ = fit_characterizer(
        training,
        run,
        backbone=backbone,
        rendering=rendering,
        patch_sampling=patch_sampling,
        unet_width=unet_width,
        unet_stride=unet_stride,
        image_stride=image_stride,
    )
    return model


def fit_characterizer(
    training: MassExamples,
    run: TrainingRun,
    *,
    backbone: BackboneSpec | None,
    rendering: Rendering,
    unet_width: int,
    patch_sampling: PatchSampling | None = None,
    unet_stride: int = 1,
    image_stride: int = 1,
) -> tuple[Characterizer, TrainingSet]:
    """Train a characterizer from scratch; return it and its classifier's training set.

    A recipe that is `as_published` ignores `backbone` and `rendering`. Its only
    augmentation is one distorted copy of each malignant mass.

    Args:
        backbone: The architecture of the image branch; None if `training` has embeddings.
        rendering: Simulates the variation among the modality's scanners.
        patch_sampling: How the patches were sampled, for the model's specification.
        unet_stride, image_stride: As in `CharacterizerSpec`. As published, both are 1.
    """
    as_published = run.recipe.as_published
    masses, augmentation = training, None if as_published else rendering
    if as_published:
        masses = oversample_malignant(training, np.random.default_rng(run.seed))
        unet_stride = image_stride = 1
    torch.manual_seed(run.seed)
    unet = UNet2d(unet_width, as_published=as_published, stride=unet_stride)
    _fit_unet(unet, masses, augmentation, run)
    masks = _get_classifier_masks(unet, masses, run)
    cached = run.load_or_compute("descriptors", lambda: _compute_descriptors(masses, masks, run))
    selection = select_descriptors(
        cached["values"][: len(training.malignant)].mean(axis=1),
        by_reader=cached["by_reader"],
        malignant=training.malignant,
        patients=training.patients,
        scanners=training.sources,
    )
    descriptors = cached["values"][..., [NAMES.index(name) for name in selection.names]]

    torch.manual_seed(run.seed)
    model = Characterizer(
        CharacterizerSpec(
            descriptors=selection.names,
            backbone=None if as_published else backbone,
            views=training.patches.shape[1],
            unet_width=unet_width,
            unet_stride=unet_stride,
            image_stride=image_stride,
            embedding_width=0 if training.embeddings is None else training.embeddings.shape[-1],
            patch_sampling=patch_sampling,
        )
    )
    model.unet = unet
    initialize_image_branch(model.hybrid.image, run)
    model.hybrid.fit_descriptor_range(descriptors)
    training_set = TrainingSet(masses, masks, descriptors, augmentation)
    _fit_hybrid(model.hybrid, training_set, run)
    return model.eval().to(get_inference_device()), training_set


def tune_characterizer(
    start: Characterizer,
    masses: MassExamples,
    run: TrainingRun,
    *,
    rendering: Rendering = augment_exposure,
) -> Characterizer:
    """Return a copy of `start`, with the same descriptors, fine-tuned on `masses`.

    The U-Net is trained only if some masses are traced, and the classifier only if there are
    both benign and malignant ones.
    """
    model = deepcopy(start)
    if masses.traced.any():
        _fit_unet(model.unet, masses, rendering, run)
    if has_both_outcomes(masses.malignant):
        masks = _get_classifier_masks(model.unet, masses, run)
        descriptors = describe_views(masses.patches, masks, model.spec.descriptors)
        _fit_hybrid(model.hybrid, TrainingSet(masses, masks, descriptors, rendering), run)
    return model.eval()


def has_both_outcomes(malignant: Mask) -> bool:
    """Return whether `malignant` has enough true and false entries to train a classifier."""
    return bool(min(malignant.sum(), (~malignant).sum()) >= _MIN_MASSES_PER_OUTCOME)


def evaluate_characterizer(model: Characterizer, masses: MassExamples) -> dict[str, float]:
    """Return "masses" (their count), "dice" if any is traced, and "auc" if both outcomes occur."""
    figures: dict[str, float] = {"masses": len(masses.masks)}
    if not len(masses.masks):
        return figures
    masks = predict_masks(model.unet, masses)
    if masses.traced.any():
        figures["dice"] = float(compute_overlap(masks, masses.masks).dice[masses.traced].mean())
    has_inputs = masses.embeddings is not None or not model.spec.embedding_width
    if has_inputs and has_both_outcomes(masses.malignant):
        scores = model.predict_malignancy(masses.patches, masks, masses.embeddings)
        figures["auc"] = auc(scores, masses.malignant)
    return figures


def predict_masks(unet: UNet2d, masses: MassExamples) -> Mask:
    """Return the classifier's input mask for every view, in the shape of `masses.masks`."""
    patches = masses.patches.reshape(-1, PATCH_PIXELS, PATCH_PIXELS)
    with autocast():
        probabilities = predict_probabilities(unet, patches, batch_size=16)
    return np.array(list(map(select_central_mask, probabilities))).reshape(masses.masks.shape)


def initialize_image_branch(branch: nn.Module, run: TrainingRun) -> None:
    """Load ImageNet weights into `branch`, if it has a backbone and the recipe uses them."""
    if isinstance(branch, BackboneImageBranch) and run.recipe.pretrained:
        branch.backbone.load_pretrained_weights()


def fit_classifier(
    network: nn.Module,
    masses: MassExamples,
    sample_inputs: Callable[[NDArray, NDArray, Generator], tuple[Tensor, ...]],
    schedule: Schedule,
    run: TrainingRun,
    *,
    view_count: int = 1,
) -> None:
    """Train `network` to predict `masses.malignant` from `sample_inputs(rows, views, rng)`.

    Each example is `view_count` cyclically consecutive views from a random start. Unless the
    recipe is `as_published`, both outcomes are sampled equally and the labels are smoothed.
    """
    mass_count, total_view_count = masses.patches.shape[:2]
    balanced = 0.5 / np.bincount(masses.malignant)[masses.malignant.astype(int)]
    probabilities = None if run.recipe.as_published else balanced
    smoothing = 0.0 if run.recipe.as_published else _LABEL_SMOOTHING

    def sample_batch(step: int, rng: Generator) -> tuple[Tensor, ...]:
        rows = rng.choice(mass_count, (schedule.batch_size, 1), p=probabilities)
        first_views = rng.integers(total_view_count, size=rows.shape)
        views = (first_views + np.arange(view_count)) % total_view_count
        return torch.tensor(masses.malignant[rows[:, 0]]).float(), *sample_inputs(rows, views, rng)

    def compute_loss(labels: Tensor, *inputs: Tensor) -> Tensor:
        with autocast(labels.device):
            logits = network(*inputs)
        return binary_cross_entropy_with_logits(logits, smoothing + (1 - 2 * smoothing) * labels)

    train_on_batches(network, sample_batch, compute_loss, schedule, run)


def _fit_hybrid(hybrid: HybridNetwork, training_set: TrainingSet, run: TrainingRun) -> None:
    """Train both branches on single views, and then on all views if a mass has several."""
    masses, sample_inputs, recipe = training_set.masses, training_set.sample_inputs, run.recipe
    fit_classifier(hybrid, masses, sample_inputs, recipe.hybrid, run.for_stage("hybrid"))
    if (view_count := masses.patches.shape[1]) > 1:
        hybrid.initialize_fusion()
        fusion_run = run.for_stage("fusion")
        fit_classifier(
            hybrid, masses, sample_inputs, recipe.fusion, fusion_run, view_count=view_count
        )


def _fit_unet(
    unet: UNet2d, masses: MassExamples, rendering: Rendering | None, run: TrainingRun
) -> None:
    traced_rows = np.flatnonzero(masses.traced)

    def sample_batch(step: int, rng: Generator) -> tuple[Tensor, Tensor]:
        rows = rng.choice(traced_rows, run.recipe.segmenter.batch_size)
        views = rng.integers(masses.patches.shape[1], size=len(rows))
        return augment_batch(masses.patches[rows, views], masses.masks[rows, views], rendering, rng)

    def compute_loss(patches: Tensor, masks: Tensor) -> Tensor:
        with autocast(patches.device):
            logits = unet(patches)
        loss = binary_cross_entropy_with_logits(logits, masks)
        if run.recipe.as_published:
            return loss
        predicted = logits.sigmoid()
        dice = 2 * (predicted * masks).sum(dim=(1, 2)) / ((predicted + masks).sum(dim=(1, 2)) + 1)
        return loss + 1 - dice.mean()

    train_on_batches(
        unet, sample_batch, compute_loss, run.recipe.segmenter, run.for_stage("segmenter")
    )


def _get_classifier_masks(unet: UNet2d, masses: MassExamples, run: TrainingRun) -> Mask:
    """Return the U-Net's masks, as at inference; or the ground truth's, as published."""
    if run.recipe.as_published:
        return np.array([[select_central_mask(mask) for mask in views] for views in masses.masks])
    return run.load_or_compute("masks", lambda: {"masks": predict_masks(unet, masses)})["masks"]


def _compute_descriptors(masses: MassExamples, masks: Mask, run: TrainingRun) -> Arrays:
    """Compute every descriptor of every view, and of a sample again with perturbed masks."""
    by_row = run.map_items(
        "descriptors-by-mass",
        lambda item: describe_views(item[0][None], item[1][None], NAMES)[0],
        list(zip(masses.patches, masks, strict=True)),
        "Describing masses",
    )
    median = np.median(list(by_row.values()), axis=0)
    values = [by_row.get(row, median) for row in range(len(masks))]
    rng = np.random.default_rng(run.seed)
    by_reader = [
        [
            describe(masses.patches[row, 0], perturbed(masks[row, 0], rng))
            for _ in range(_SIMULATED_READER_COUNT)
        ]
        for row in rng.permutation(len(masks))[:_STABILITY_PATCH_COUNT]
    ]
    return {"values": np.array(values), "by_reader": np.array(by_reader)}
