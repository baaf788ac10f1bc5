"""Training of breast CT's three 3D U-Nets: the detector, the segmenter and the verifier."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from breastcad.breast_ct.mass_segmentation import CUBE_VOXELS
from breastcad.breast_ct.training.ct_recipes import (
    DETECTOR_SCHEDULE,
    HARD_EXAMPLE_SCHEDULE,
    SEGMENTER_SCHEDULE,
    VERIFIER_SCHEDULE,
    adapt_voxel_schedule,
)
from breastcad.breast_ct.training.hard_examples import (
    mine_detector_errors,
    weigh_masses,
    weigh_negatives,
)
from breastcad.breast_ct.training.scan_examples import EXAMPLE_CUBE_VOXELS, dequantize_tissue
from breastcad.core.geometry import Floats
from breastcad.networks.compute import autocast
from breastcad.networks.unet_3d import UNet3d
from breastcad.training.loop import train_on_batches
from breastcad.training.recipe import Schedule
from breastcad.training.run import Arrays, TrainingRun

# Small crops learn most per second. Larger ones then adapt the network to whole breasts.
_INITIAL_CROP_VOXELS, _CROP_VOXELS = 32, 40
_TYPICAL_MASS_VOXELS = 600

Example = tuple[Floats, NDArray, Floats]  # Each voxel's tissue value, target and loss weight.


def train_detector(
    network: UNet3d, scans: Sequence[Arrays], run: TrainingRun, *, fine_tuning: bool
) -> None:
    """Train for sensitivity, unless `fine_tuning`, then mostly on its errors in `scans`."""
    if not fine_tuning:
        sampler = _make_crop_sampler(scans, _INITIAL_CROP_VOXELS, errors={}, mass_weight=2.5)
        initial_run = run.for_stage("detector")
        _fit_voxel_network(network, sampler, DETECTOR_SCHEDULE, initial_run, fine_tuning=False)
    errors = run.map_items(
        "detector-errors",
        partial(mine_detector_errors, detector=network),
        [{name: scan[name] for name in ("tissue", "mass_labels", "traced")} for scan in scans],
        "Mining hard examples",
    )
    sampler = _make_crop_sampler(scans, _CROP_VOXELS, errors=errors, mass_weight=1.5)
    refinement_run = run.for_stage("detector-refinement")
    _fit_voxel_network(
        network, sampler, HARD_EXAMPLE_SCHEDULE, refinement_run, fine_tuning=fine_tuning
    )


def train_segmenter(
    network: UNet3d, cubes: Sequence[NDArray[np.uint8]], run: TrainingRun, *, fine_tuning: bool
) -> None:
    """Train on `cubes` of masses, jittered in center and scale as much as a detector's peak is."""

    def sample_example(rng: Generator) -> Example:
        cube = cubes[int(rng.integers(len(cubes)))]
        tissue, mass = _augment_cube(cube, rng, CUBE_VOXELS, jitter=0.9)
        return dequantize_tissue(tissue), mass / 255, np.ones_like(mass)

    _fit_voxel_network(network, sample_example, SEGMENTER_SCHEDULE, run, fine_tuning=fine_tuning)


def train_verifier(
    network: UNet3d,
    masses: Sequence[tuple[NDArray[np.uint8], float]],
    negatives: Sequence[tuple[NDArray[np.uint8], float]],
    run: TrainingRun,
    *,
    cube_voxels: int,
    fine_tuning: bool,
) -> None:
    """Train to segment `masses` and nothing in `negatives`: each is a cube and a detector logit."""
    mass_weights = weigh_masses(np.array([logit for _, logit in masses]))
    negative_weights = weigh_negatives(np.array([logit for _, logit in negatives]))
    offsets = np.indices((cube_voxels,) * 3) - (cube_voxels - 1) / 2
    # Inference reads only the center, and a hard negative may be adjacent to a true mass.
    weights = 0.02 + 6 * np.exp(-(offsets**2).sum(axis=0) / (cube_voxels / 5) ** 2)

    def sample_example(rng: Generator) -> Example:
        if rng.random() < 0.5:
            cube, _ = masses[rng.choice(len(masses), p=mass_weights)]
            tissue, mass = _augment_cube(cube, rng, cube_voxels, jitter=0.6)
            return dequantize_tissue(tissue), mass / 255, weights
        cube, _ = negatives[rng.choice(len(negatives), p=negative_weights)]
        (tissue,) = _augment_cube(cube[None], rng, cube_voxels, jitter=0.6)
        return dequantize_tissue(tissue), np.zeros_like(tissue), weights

    _fit_voxel_network(network, sample_example, VERIFIER_SCHEDULE, run, fine_tuning=fine_tuning)


def _make_crop_sampler(
    scans: Sequence[Arrays], crop_voxels: int, *, errors: dict[int, Arrays], mass_weight: float
) -> Callable[[Generator], Example]:
    """Sample crops around masses, false peaks, and random dense tissue including skin.

    Args:
        errors: The result of `mine_detector_errors`, by index in `scans`.
    """
    masses, mass_logits, label_weights = [], [], []
    for scan_index, scan in enumerate(scans):
        sizes = []
        for mass_index, box in enumerate(ndimage.find_objects(scan["mass_labels"])):
            sizes.append(np.sum(scan["mass_labels"][box] == mass_index + 1) if box else 0)
            if box:
                masses.append((scan_index, box))
                is_mined = scan_index in errors
                mass_logits.append(errors[scan_index]["mass_logits"][mass_index] if is_mined else 0)
        # Voxel weights fall with mass size, so that small and large masses contribute similarly.
        inverse_sizes = _TYPICAL_MASS_VOXELS / (np.array(sizes) + 1)
        label_weights.append(np.append(1, mass_weight * inverse_sizes.clip(0.15, 8) ** 0.8))
    negatives = [(index, center) for index in errors for center in errors[index]["centers"]]
    mass_weights = weigh_masses(np.array(mass_logits))
    negative_weights = weigh_negatives(
        np.array([logit for item in errors.values() for logit in item["logits"]])
    )
    max_shift = crop_voxels // 2 - 8

    def sample_example(rng: Generator) -> Example:
        draw = rng.random()
        if draw < 0.35 and negatives:
            scan_index, center = negatives[rng.choice(len(negatives), p=negative_weights)]
        elif draw < (0.85 if negatives else 0.65):
            scan_index, box = masses[rng.choice(len(masses), p=mass_weights)]
            center = np.array([round(s.start + rng.beta(4, 4) * (s.stop - s.start)) for s in box])
        else:
            scan_index = int(rng.integers(len(scans)))
            points = rng.integers(scans[scan_index]["tissue"].shape, size=(12, 3))
            center = points[scans[scan_index]["tissue"][tuple(points.T)].argmax()]
        corner = center + rng.integers(-max_shift, max_shift + 1, 3) - crop_voxels // 2
        axes, flips = rng.permutation(3), tuple(np.flatnonzero(rng.random(3) < 0.5).tolist())
        tissue, labels = (
            np.flip(_crop_with_padding(scans[scan_index][name], corner, crop_voxels), flips)
            .transpose(*axes)
            .copy()
            for name in ("tissue", "mass_labels")
        )
        return dequantize_tissue(tissue), labels > 0, label_weights[scan_index][labels]

    return sample_example


def _augment_cube(
    cube: NDArray[np.uint8], rng: Generator, side_voxels: int, *, jitter: float
) -> Floats:
    """Rotate, scale and translate the channels of an example `cube`; return its center crop."""
    zoom = np.exp(rng.normal(0, 0.2 * jitter) + rng.uniform(-0.1, 0.1, 3))
    linear = Rotation.random(rng=rng).as_matrix() * zoom * rng.choice([-1, 1])
    pose = np.column_stack([linear, rng.normal(0, 0.08 * jitter, 3)])
    points = functional.affine_grid(
        torch.tensor(pose[None] * CUBE_VOXELS / EXAMPLE_CUBE_VOXELS, dtype=torch.float32),
        [1, len(cube), *[side_voxels] * 3],
        align_corners=False,
    )
    channels = torch.from_numpy(cube)[None].float()
    return functional.grid_sample(channels, points, "bilinear", "border", False)[0].numpy()


def _fit_voxel_network(
    network: UNet3d,
    sample_example: Callable[[Generator], Example],
    schedule: Schedule,
    run: TrainingRun,
    *,
    fine_tuning: bool,
) -> None:
    """Minimize weighted cross-entropy plus Dice loss, on `schedule` as the recipe adapts it."""
    schedule = adapt_voxel_schedule(schedule, run.recipe, fine_tuning=fine_tuning)
    gain_deviation = 0.025 if network.amplifies else 0.1  # The error of the gland level.

    def sample_batch(step: int, rng: Generator) -> list[Floats]:
        examples = [sample_example(rng) for _ in range(schedule.batch_size)]
        return [np.stack(arrays, dtype=np.float32) for arrays in zip(*examples, strict=True)]

    def compute_loss(tissue: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        with autocast(tissue.device):
            logits = network(_jitter_tissue_levels(tissue, gain_deviation))
        predicted = logits.sigmoid()
        overlap = (weights * predicted * targets).sum()
        dice = 2 * overlap / ((weights * (predicted + targets)).sum() + 1)
        return 4 * functional.binary_cross_entropy_with_logits(logits, targets, weights) + 1 - dice

    train_on_batches(network, sample_batch, compute_loss, schedule, run)


def _jitter_tissue_levels(tissue: Tensor, gain_deviation: float) -> Tensor:
    """Simulate small errors in the estimated fat and gland levels of a batch of `tissue`."""
    gain, shift = torch.randn(2, len(tissue), 1, 1, 1, device=tissue.device)
    fat_weight = (1 - tissue.abs()).relu_()
    return tissue + gain_deviation * gain * tissue.relu() + 0.04 * shift * fat_weight


def _crop_with_padding(
    volume: NDArray[np.uint8], corner: NDArray, side_voxels: int
) -> NDArray[np.uint8]:
    """Return the cube of `volume` that starts at the index `corner`, zero-padded at the edges."""
    start, stop = np.clip(corner, 0, volume.shape), np.clip(corner + side_voxels, 0, volume.shape)
    crop = np.zeros((side_voxels,) * 3, np.uint8)
    crop[tuple(map(slice, start - corner, stop - corner))] = volume[tuple(map(slice, start, stop))]
    return crop
