"""The proposal network's strongest peaks on the training images, for the classifier's training."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from breastcad.core.geometry import Floats
from breastcad.core.grouping import group_by_key
from breastcad.mammography.detection.proposal_network import ProposalNetwork
from breastcad.mammography.training.training_images import TrainingImage
from breastcad.networks.compute import get_inference_device, get_training_device
from breastcad.training.loop import iterate_in_workers
from breastcad.training.run import Arrays, TrainingRun

_PEAKS_PER_IMAGE = 6
_GPU_BATCH_SIZE, _GPU_SHAPE_MULTIPLE = 16, 128  # A GPU plans its kernels anew for each shape.


@dataclass(frozen=True, eq=False)
class Peak:
    """A peak of the mass map, with the logit of cancer there."""

    center: Floats
    cancer_logit: float


def mine_peaks(
    network: ProposalNetwork, images: Sequence[TrainingImage], run: TrainingRun
) -> list[list[Peak]]:
    """Return the peaks of each of `images`, in descending order of the cancer logit."""
    arrays = run.load_or_compute("peaks", lambda: _find_peaks(network, images, run))
    peaks: list[list[Peak]] = [[] for _ in images]
    for row in np.argsort(-arrays["cancer_logits"]):
        peak = Peak(arrays["centers"][row], float(arrays["cancer_logits"][row]))
        peaks[arrays["image_indices"][row]].append(peak)
    return peaks


def _find_peaks(
    network: ProposalNetwork, images: Sequence[TrainingImage], run: TrainingRun
) -> Arrays:
    device = get_training_device()
    batch_size, multiple = (
        (1, 16) if device.type == "cpu" else (_GPU_BATCH_SIZE, _GPU_SHAPE_MULTIPLE)
    )
    indices_by_shape = group_by_key(
        (network.get_input_shape(example.image, multiple), index)
        for index, example in enumerate(images)
    )
    batches = [
        (shape, indices)
        for shape, group in indices_by_shape.items()
        for indices in batched(group, batch_size)
    ]

    def prepare_batch(batch_index: int) -> list[NDArray]:
        shape, indices = batches[batch_index]
        inputs = np.zeros((batch_size, *shape, 3), np.float16)
        inputs[: len(indices)] = [network.prepare_input(images[i].image, shape) for i in indices]
        return [inputs]

    network.eval().to(device)
    rows = []
    prepared = iterate_in_workers(prepare_batch, range(len(batches)), run)
    for (_, indices), (inputs,) in zip(run.track(batches, "Mining peaks"), prepared, strict=True):
        for index, maps in zip(indices, network.predict_maps(inputs.float()), strict=False):
            heatmap = network.build_heatmap(images[index].image, maps)
            centers = heatmap.find_peaks(_PEAKS_PER_IMAGE)
            logits = heatmap.sample_maps(centers)[:, :2].sum(axis=1)
            rows += [(index, *peak) for peak in zip(centers, logits, strict=True)]
    network.to(get_inference_device())
    columns = map(np.array, zip(*rows, strict=True))
    return dict(zip(("image_indices", "centers", "cancer_logits"), columns, strict=True))
