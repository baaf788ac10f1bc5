"""Training of `SpotNetwork` on particles that are simulated in real tissue, for exact truth."""

import math

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from breastcad.calcifications.spots import (
    SPACING_MM,
    SpotNetwork,
    extract_patches,
    filter_band,
    find_peaks,
)
from breastcad.calcifications.training.tissue_tiles import (
    TILE_SHAPE,
    Tiles,
    insert_object,
    sample_tile,
)
from breastcad.datasets.simulation.calcification_shapes import (
    render_cluster,
    render_defects,
    render_particles,
)
from breastcad.training.loop import train_on_batches
from breastcad.training.run import Arrays, TrainingRun

_SAMPLES_PER_TILE = 300  # The training samples drawn per simulated tile, which sets their number.
_TILES_PER_ITEM = 100
_CONTRAST_RANGE = (6, 40)  # A particle's peak over the noise level; the band passes about a third.
_MIN_POSITIVE_RESPONSE, _MAX_NEGATIVE_RESPONSE = 1.6, 0.4
_POSITIVE_FRACTION = 0.25
# Real tissue contains unreported calcifications, which the loss must not force to be negative.
_UNREPORTED_FRACTION = 0.02
# Calcifications are rarer among a breast's peaks than in a batch.
_PRIOR_LOGIT = -1.5


def train_spot_network(network: SpotNetwork, tiles: Tiles, run: TrainingRun) -> None:
    """Train `network`, in place, on the peaks of `tiles` with simulated particles and defects."""
    schedule = run.recipe.calcification_spots
    tile_count = math.ceil(schedule.step_count * schedule.batch_size / _SAMPLES_PER_TILE)

    def simulate_item(index: int) -> Arrays:
        rng = np.random.default_rng([run.seed, index])
        patches, labels = zip(
            *(_simulate_patches(tiles, rng) for _ in range(_TILES_PER_ITEM)), strict=True
        )
        return {"patches": np.concatenate(patches), "labels": np.concatenate(labels)}

    indices = range(math.ceil(tile_count / _TILES_PER_ITEM))
    items = run.map_items("patches", simulate_item, indices, "Simulating calcifications").values()
    patches, labels = (
        np.concatenate([item[key] for item in items]) for key in ("patches", "labels")
    )
    positive_rows, negative_rows = np.flatnonzero(labels), np.flatnonzero(~labels)
    positive_count = math.ceil(_POSITIVE_FRACTION * schedule.batch_size)

    def sample_batch(step: int, rng: Generator) -> tuple[NDArray, NDArray]:
        rows = np.append(
            rng.choice(positive_rows, positive_count),
            rng.choice(negative_rows, schedule.batch_size - positive_count),
        )
        batch = np.rot90(patches[rows], rng.integers(4), axes=(1, 2))[:, :: rng.choice([-1, 1])]
        return batch.copy(), labels[rows]

    def compute_loss(inputs: Tensor, is_positive: Tensor) -> Tensor:
        logits = network(inputs.float()) - _PRIOR_LOGIT
        negative_likelihoods = 1 - (1 - _UNREPORTED_FRACTION) * logits.sigmoid()
        return -torch.where(
            is_positive, functional.logsigmoid(logits), negative_likelihoods.log()
        ).mean()

    train_on_batches(network, sample_batch, compute_loss, schedule, run)


def _simulate_patches(tiles: Tiles, rng: Generator) -> tuple[NDArray[np.float16], NDArray]:
    """Return the patches of one tile's peaks that are clearly a particle or clearly none."""
    tile, draw = sample_tile(tiles, rng), rng.random()
    if draw < 0.1:
        rendered = render_defects(rng, TILE_SHAPE, SPACING_MM)
    elif draw < 0.35:
        rendered = render_cluster(rng, TILE_SHAPE, SPACING_MM)
    else:
        centers_mm = rng.uniform(-8.5, 8.5, (rng.integers(12), 2))
        size_mm = rng.uniform(0.13, 0.45)
        rendered = render_particles(rng, centers_mm, TILE_SHAPE, SPACING_MM, size_mm=size_mm)
    contrast = np.exp(rng.uniform(*np.log(_CONTRAST_RANGE)))
    pixels, added = insert_object(tile, rendered, rng, contrast=contrast)
    peaks = find_peaks(pixels, tile != 0)
    responses = filter_band(added)[tuple(peaks.points.T)] / peaks.get_noise_levels(peaks.points)
    responses *= draw >= 0.1
    labels = responses > _MIN_POSITIVE_RESPONSE
    is_clear = labels | (responses < _MAX_NEGATIVE_RESPONSE)
    return extract_patches(pixels, peaks)[is_clear].astype(np.float16), labels[is_clear]
