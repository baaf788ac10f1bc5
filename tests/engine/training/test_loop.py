from dataclasses import replace

import numpy as np
import pytest
import torch

from breastcad import TrainingError, TrainingRun
from breastcad.training.loop import train_network, train_on_batches
from breastcad.training.recipe import Schedule

SCHEDULE = Schedule(step_count=250, batch_size=8, learning_rate=0.05)
TRUE_WEIGHTS = [2.0, -1.0]


def sample_batch(step, rng):
    inputs = rng.normal(size=(SCHEDULE.batch_size, 2)).astype(np.float32)
    return inputs, inputs @ np.float32(TRUE_WEIGHTS)


def build_regression():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Dropout(0.01), torch.nn.Linear(2, 1))
    return network, lambda inputs, targets: (network(inputs)[:, 0] - targets).square().mean()


def fit_regression(directory, *, schedule=SCHEDULE, interrupt_step=None):
    """Return the fitted weights, and the steps that were computed."""
    network, compute_error = build_regression()
    steps = []

    def compute_loss(step, rng):
        if step == interrupt_step:
            raise KeyboardInterrupt
        steps.append(step)
        return compute_error(*map(torch.tensor, sample_batch(step, rng)))

    train_network(network, compute_loss, schedule, TrainingRun(directory))
    return network[1].weight.flatten().tolist(), steps


def test_resumed_run_matches_an_uninterrupted_one(tmp_path):
    expected, _ = fit_regression(tmp_path / "uninterrupted")
    with pytest.raises(KeyboardInterrupt):
        fit_regression(tmp_path / "interrupted", interrupt_step=150)
    resumed, steps = fit_regression(tmp_path / "interrupted")
    assert expected == pytest.approx(TRUE_WEIGHTS, abs=0.1)
    assert resumed == expected
    assert steps[0] == 100


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("worker_count", [0, 2])
def test_worker_count_does_not_change_the_result(tmp_path, worker_count):
    expected, _ = fit_regression(tmp_path / "inline")
    network, compute_error = build_regression()
    run = TrainingRun(tmp_path / "batches", worker_count=worker_count)
    train_on_batches(network, sample_batch, compute_error, SCHEDULE, run)
    assert network[1].weight.flatten().tolist() == expected
    assert not network.training


def test_checkpoint_of_another_schedule_is_rejected(tmp_path):
    fit_regression(tmp_path)
    with pytest.raises(TrainingError, match=r"other settings.*'step_count': 250"):
        fit_regression(tmp_path, schedule=replace(SCHEDULE, step_count=300))
