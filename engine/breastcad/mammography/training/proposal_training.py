"""Training of the proposal network: on whole breasts, then on crops around its own peaks.

A crop has a quarter of a breast's pixels and nearly all of its gradient, which is concentrated
on the lesion or on the hardest negative. The peaks must come from a network that has seen whole
breasts.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor

from breastcad.core.geometry import Affine, Floats
from breastcad.core.planar import make_patch_transform, warp_image
from breastcad.mammography.detection.proposal_network import (
    STRIDE,
    ProposalNetwork,
    build_input_planes,
    normalize_input_planes,
)
from breastcad.mammography.training.foreign_objects import draw_foreign_object
from breastcad.mammography.training.peak_mining import Peak
from breastcad.mammography.training.proposal_loss import (
    build_proposal_targets,
    compute_proposal_loss,
)
from breastcad.mammography.training.training_images import TrainingImage
from breastcad.mammography.training.training_set import DetectorTrainingSet
from breastcad.networks.compute import autocast
from breastcad.training.augmentation import augment_rendering, sample_pose
from breastcad.training.loop import train_on_batches
from breastcad.training.recipe import Schedule
from breastcad.training.run import TrainingRun

type _Example = tuple[NDArray[np.float16], Floats]

_FIELD_MM = np.array([205, 122])
_MAX_ZOOM, _MAX_ROTATION = 1.2, 0.3
_MAX_EXTRA_ZOOM_OUT = 1.25
_LESION_RATE, _NORMAL_TISSUE_RATE = 0.35, 0.35  # Of insertions into a normal image.
_BAG_WARMUP_FRACTION = 0.15  # Located masses first teach what a bag's best cell should look like.

_CROP_PIXELS = 161
_CONTEXT_PIXELS = 48  # Around a crop, so that it is normalized as in the whole breast.
_CROP_MAX_ROTATION, _CROP_MAX_SHIFT_MM = 0.6, 14
_LESION_FOCUS_RATE, _RANDOM_FOCUS_RATE = 0.7, 0.15
_FOREIGN_OBJECT_RATE = 0.05
_INSERTION_DISTANCE_MM = 20  # From the focus, which an insertion should not cover.


def train_proposal_network(
    network: ProposalNetwork, training_set: DetectorTrainingSet, run: TrainingRun
) -> None:
    """Train `network` in place on whole breasts, on the schedule `run.recipe.detector`."""
    shape = 16 * np.rint(_FIELD_MM / network.spacing_mm / 16).astype(int) + 1

    def sample_example(rng: Generator) -> _Example:
        image = training_set.images[training_set.sample_image_index(rng)]
        to_image = _sample_field(image, shape, network.spacing_mm, rng)
        points = [image.sample_tissue_point(rng) for _ in range(2)]
        return _render_example(
            training_set, image, points, to_image, tuple(shape), network.spacing_mm, rng
        )

    _train_on_examples(network, sample_example, run.recipe.detector, run, _BAG_WARMUP_FRACTION)


def refine_proposal_network(
    network: ProposalNetwork,
    training_set: DetectorTrainingSet,
    peaks: Sequence[Sequence[Peak]],
    run: TrainingRun,
) -> None:
    """Train `network` in place on crops; `peaks` has its peaks on each training image."""
    size, spacing_mm = _CROP_PIXELS + 2 * _CONTEXT_PIXELS, network.spacing_mm

    def sample_example(rng: Generator) -> _Example:
        index = training_set.sample_image_index(rng)
        image = training_set.images[index]
        focus, step_mm = _sample_focus(image, peaks[index], rng), image.image.spacing_mm
        has_object = image.is_normal and rng.random() < _FOREIGN_OBJECT_RATE
        if has_object:
            pixels = image.image.pixels.copy()
            draw_foreign_object(pixels, focus, step_mm, rng)
            image = replace(image, image=replace(image.image, pixels=pixels))
        center = focus + rng.uniform(-1, 1, 2) * _CROP_MAX_SHIFT_MM / step_mm
        pose = sample_pose(rng, zoom=_MAX_ZOOM, max_angle=_CROP_MAX_ROTATION)
        to_image = make_patch_transform(center, pose * spacing_mm / step_mm, size)
        # Opposite points, shifted with the crop, so that both insertions are inside it.
        angle = rng.uniform(0, 2 * np.pi)
        offset = np.array([np.cos(angle), np.sin(angle)]) * _INSERTION_DISTANCE_MM / step_mm
        points = [image.find_tissue_point((focus + center) / 2 + sign * offset) for sign in (-1, 1)]
        points = [] if has_object else points
        return _render_example(
            training_set, image, points, to_image, (size, size), spacing_mm, rng, _CONTEXT_PIXELS
        )

    _train_on_examples(network, sample_example, run.recipe.proposal_refinement, run)


def _train_on_examples(
    network: ProposalNetwork,
    sample_example: Callable[[Generator], _Example],
    schedule: Schedule,
    run: TrainingRun,
    bag_warmup_fraction: float = 0,
) -> None:
    def sample_batch(step: int, rng: Generator) -> tuple[NDArray, ...]:
        examples = [sample_example(rng) for _ in range(schedule.batch_size)]
        bag_weight = (step + 1) / max(step + 1, bag_warmup_fraction * schedule.step_count)
        return *map(np.stack, zip(*examples, strict=True)), np.array(bag_weight, np.float32)

    def compute_loss(inputs: Tensor, targets: Tensor, bag_weight: Tensor) -> Tensor:
        with autocast(inputs.device):
            maps = network(inputs.float())
        return compute_proposal_loss(maps, targets, bag_weight)

    train_on_batches(network, sample_batch, compute_loss, schedule, run)


def _sample_focus(example: TrainingImage, peaks: Sequence[Peak], rng: Generator) -> Floats:
    """Return the point that a crop must contain: a lesion, a peak or random tissue."""
    if example.lesions and rng.random() < _LESION_FOCUS_RATE:
        return example.lesions[rng.integers(len(example.lesions))].center
    if not peaks or (not example.is_bag and rng.random() < _RANDOM_FOCUS_RATE):
        return example.sample_tissue_point(rng)
    logits = np.array([peak.cancer_logit for peak in peaks]) * (1.5 if example.is_bag else 1)
    return peaks[rng.choice(len(peaks), p=softmax(logits))].center


def _render_example(
    training_set: DetectorTrainingSet,
    example: TrainingImage,
    insertion_points: Sequence[Floats],
    to_image: Affine,
    shape: tuple[int, ...],
    spacing_mm: float,
    rng: Generator,
    context_pixels: int = 0,
) -> _Example:
    """Return the input and targets of the field `to_image`, less `context_pixels` on each side."""
    planes, lesions = build_input_planes(example.image), list(example.lesions)
    if insertion_points and example.is_normal and training_set.donors:
        host, host_spacing_mm = planes[0], example.image.spacing_mm
        if rng.random() < _NORMAL_TISSUE_RATE:
            training_set.insert_normal_tissue(host, insertion_points[0], host_spacing_mm, rng)
        if rng.random() < _LESION_RATE:
            lesion = training_set.insert_lesion(host, insertion_points[1], host_spacing_mm, rng)
            lesions += [lesion] if lesion else []

    planes = [warp_image(plane, to_image, shape) for plane in planes]
    planes[0] = augment_rendering(planes[0], planes[1], rng)
    box = tuple(slice(context_pixels, size - context_pixels) for size in shape)
    tissue = cv2.dilate(planes[1][box][::STRIDE, ::STRIDE], np.ones((3, 3))) > 0.5
    magnification = spacing_mm / example.image.spacing_mm / float(to_image.steps.mean())
    cells = to_image(context_pixels + STRIDE * np.moveaxis(np.indices(tissue.shape), 0, -1))
    targets = build_proposal_targets(example, lesions, cells, tissue, magnification)
    return normalize_input_planes(planes, spacing_mm)[box].astype(np.float16), targets


def _sample_field(
    example: TrainingImage, shape: NDArray, spacing_mm: float, rng: Generator
) -> Affine:
    """Return a random map from the input to the image. A bag stays as whole as possible."""
    image_shape = np.array(example.image.pixels.shape)
    linear = sample_pose(rng, zoom=_MAX_ZOOM, max_angle=_MAX_ROTATION)
    linear *= spacing_mm / example.image.spacing_mm
    excess = (image_shape / (shape * np.abs(np.diag(linear)))).max()
    linear *= np.clip(0.9 * excess, 1, _MAX_EXTRA_ZOOM_OUT)
    slack = np.abs(image_shape - shape * np.abs(np.diag(linear))) / 2
    center = image_shape / 2 + rng.uniform(-1, 1, 2) * (slack * (0.3 if example.is_bag else 1) + 6)
    return Affine.of(linear, center - linear @ shape / 2)
