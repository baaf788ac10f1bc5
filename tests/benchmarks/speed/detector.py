"""The inference time of the nearest open peer's detector on this machine.

orthanc-mammography runs RetinaNet (Lin 2017) on a ResNet-50, in float32, on each view scaled to
2,048 rows. This times torchvision's implementation of that network, with random weights: the
operations are the same, but no box passes the score threshold, so the time is a lower bound.
"""

from functools import partial

import torch
from torchvision.models.detection import retinanet_resnet50_fpn

from tests.benchmarks.speed.harness import measure_seconds

VIEW_COUNT = 4


@torch.inference_mode()
def measure_detector_seconds(rows=2048, columns=1600):
    """Return the time for one four-view exam, after a warm-up on one view."""
    network = retinanet_resnet50_fpn(
        weights=None, weights_backbone=None, num_classes=2, min_size=columns, max_size=rows
    ).eval()
    detect = partial(network, [torch.rand(3, rows, columns)])
    detect()
    return sum(measure_seconds(detect) for _ in range(VIEW_COUNT))
