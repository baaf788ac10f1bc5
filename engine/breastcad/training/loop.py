"""The optimization loop. Each step is seeded, so resuming from a checkpoint changes no result."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any, cast

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from breastcad.core.errors import TrainingError
from breastcad.networks.compute import get_inference_device, get_training_device
from breastcad.training.recipe import Schedule
from breastcad.training.run import TrainingRun

BatchSampler = Callable[[int, Generator], Sequence[Tensor | NDArray]]

_CHECKPOINT_FILE_NAME = "checkpoint.pt"
_STEPS_PER_CHECKPOINT = 100
_MAX_GRADIENT_NORM = 5.0

_LEARNING_RATE_FACTORS: dict[str, Callable[[float], float]] = {
    "cosine": lambda progress: (
        min(1.0, 0.05 + progress / 0.04) * (1 + math.cos(math.pi * progress)) / 2
    ),
    "halving": lambda progress: 0.5 ** int(5 * progress),
    "none": lambda progress: 1.0,
}


def choose_worker_count() -> int:
    """Return the `TrainingRun.worker_count` that keeps a GPU busy, or 0 for a CPU."""
    return 0 if get_training_device().type == "cpu" else (os.cpu_count() or 1) - 1


def train_network(
    network: nn.Module,
    compute_loss: Callable[[int, Generator], Tensor],
    schedule: Schedule,
    run: TrainingRun,
) -> None:
    """Minimize `compute_loss(step, rng)` with AdamW, resuming from a checkpoint of `run`.

    `compute_loss` must put its tensors on `get_training_device()`. Afterwards `network` is in
    evaluation mode on the inference device.
    """

    def generate_arguments(steps: range) -> Iterator[tuple[int, Generator]]:
        return ((step, _seed_step(run.seed, step)) for step in steps)

    _optimize(network, generate_arguments, compute_loss, schedule, run)


def train_on_batches(
    network: nn.Module,
    sample_batch: BatchSampler,
    compute_loss: Callable[..., Tensor],
    schedule: Schedule,
    run: TrainingRun,
) -> None:
    """Like `train_network`, with batches prepared by `run.worker_count` forked processes.

    Args:
        sample_batch: Maps a step and its generator to CPU tensors or arrays. It must keep no
            state between calls.
        compute_loss: Takes the items of a batch, as tensors on the training device.
    """

    def generate_arguments(steps: range) -> Iterator[list[Tensor]]:
        batches = iterate_in_workers(
            lambda step: sample_batch(step, _seed_step(run.seed, step)), steps, run
        )
        for step, batch in zip(steps, batches, strict=True):
            _seed_step(run.seed, step)  # A worker's seed does not reach this process's dropout.
            yield batch

    _optimize(network, generate_arguments, compute_loss, schedule, run)


def _seed_step(seed: int, step: int) -> Generator:
    """Seed torch for `step`, and return that step's NumPy generator."""
    rng = np.random.default_rng([seed, step])
    torch.manual_seed(int(rng.integers(2**63)))
    return rng


def iterate_in_workers(
    prepare: Callable[[int], Sequence[Tensor | NDArray]], indices: range, run: TrainingRun
) -> Iterator[list[Tensor]]:
    """Yield `prepare(index)` for each of `indices`, as tensors on the training device.

    The calls run in `run.worker_count` forked processes, or in this one if that is 0.
    """
    device = get_training_device()
    batches = DataLoader(
        cast(Dataset, indices),
        batch_size=None,
        collate_fn=cast(Any, lambda index: list(map(torch.as_tensor, prepare(index)))),
        num_workers=run.worker_count,
        pin_memory=device.type == "cuda",
        worker_init_fn=lambda worker_index: cv2.setNumThreads(0),
        multiprocessing_context="fork" if run.worker_count else None,
    )
    for batch in batches:
        yield [tensor.to(device, non_blocking=True) for tensor in batch]


def _optimize(
    network: nn.Module,
    generate_arguments: Callable[[range], Iterable[Sequence[Any]]],
    compute_loss: Callable[..., Tensor],
    schedule: Schedule,
    run: TrainingRun,
) -> None:
    network.to(get_training_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(
        network.parameters(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    steps = range(_restore_checkpoint(network, optimizer, schedule, run), schedule.step_count)
    network.train()
    if steps:
        tracked_steps = run.track(steps, f"Training {' '.join(run.directory.parts[-2:])}")
        for step, arguments in zip(tracked_steps, generate_arguments(steps), strict=True):
            factor = _LEARNING_RATE_FACTORS[schedule.decay](step / schedule.step_count)
            for group in optimizer.param_groups:
                group["lr"] = schedule.learning_rate * factor
            optimizer.zero_grad()
            compute_loss(*arguments).backward()
            nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
            optimizer.step()
            if (step + 1) % _STEPS_PER_CHECKPOINT == 0 or step + 1 == schedule.step_count:
                checkpoint = {
                    "step_count": step + 1,
                    "schedule": asdict(schedule),
                    "network": network.state_dict(),
                }
                if step + 1 < schedule.step_count:
                    checkpoint["optimizer"] = optimizer.state_dict()
                with run.open_atomic(_CHECKPOINT_FILE_NAME) as file:
                    torch.save(checkpoint, file)
    network.eval().to(get_inference_device())


def _restore_checkpoint(
    network: nn.Module, optimizer: torch.optim.Optimizer, schedule: Schedule, run: TrainingRun
) -> int:
    """Load the run's checkpoint, if it has one, and return the number of completed steps."""
    path = run.directory / _CHECKPOINT_FILE_NAME
    if not path.exists():
        return 0
    checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    if checkpoint["schedule"] != asdict(schedule):
        raise TrainingError(
            f"{path} belongs to a run with other settings: its schedule is "
            f"{checkpoint['schedule']}, expected {asdict(schedule)}; delete it"
        )
    network.load_state_dict(checkpoint["network"])
    if checkpoint["step_count"] < schedule.step_count:
        optimizer.load_state_dict(checkpoint["optimizer"])
    return checkpoint["step_count"]
