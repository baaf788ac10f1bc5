"""The detector's first stage: a backbone and feature pyramid over the whole breast."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from scipy import ndimage
from scipy.special import expit
from torch import Tensor, nn
from torch.nn import functional

from breastcad.core.geometry import Affine, Floats, Mask
from breastcad.core.images import Mammogram
from breastcad.core.planar import compute_local_mean, warp_image
from breastcad.mammography.anatomy import CRANIOCAUDAL_VIEWS
from breastcad.networks.backbones import Backbone, BackboneSpec
from breastcad.networks.compute import autocast, get_device, to_array, to_tensor

STRIDE = 8
REFERENCE_DIAMETER_MM = 20
"""The size map holds the logarithm of a mass's diameter over this value."""

_MARGIN = 16  # Pixels of empty border, so that a mass at the edge looks as it did in training.
_BACKGROUND_MM = 25
_MIN_PEAK_DISTANCE_MM = 10
_NEIGHBOR_OFFSETS = np.argwhere(np.ones((3, 3))) - 1


def build_input_planes(image: Mammogram) -> list[Floats]:
    """Return new arrays of the pixels, the breast mask and the proximity to the axilla."""
    rows, columns = (np.linspace(0, 1, n, dtype=np.float32) for n in image.pixels.shape)
    axilla = np.outer(np.exp(-((rows / 0.35) ** 2)), np.exp(-((columns / 0.5) ** 2)))
    axilla *= image.view not in CRANIOCAUDAL_VIEWS
    return [image.pixels.copy(), image.breast.astype(np.float32), axilla]


def normalize_input_planes(planes: list[Floats], spacing_mm: float) -> Floats:
    """Stack the network's input, channels last, from `planes` on pixels of `spacing_mm`.

    The first channel is local contrast over its local deviation, which varies little by vendor.
    """
    pixels, breast, axilla = planes
    width = round(_BACKGROUND_MM / spacing_mm)
    contrast = (pixels - compute_local_mean(pixels, breast, width)) * breast
    variance = compute_local_mean(contrast**2, breast, 2 * width).clip(0) + np.float32(0.02**2)
    channels = [contrast / np.sqrt(variance), (2 * pixels + 0.5) * breast, 2 * axilla * breast]
    return np.asarray(cv2.merge(channels))


@dataclass(frozen=True, eq=False)
class ProposalHeatmap:
    """The network's output on a grid of cells that `to_image` maps to the image.

    Attributes:
        maps: The logits of mass and of malignancy and, if the network has one, the size map.
            The sum of the two logits is the logit of cancer.
    """

    maps: Floats
    tissue: Mask
    to_image: Affine
    image_spacing_mm: float

    def find_peaks(self, count: int) -> Floats:
        """Return the centers of the `count` strongest separated peaks, strongest first."""
        mass = expit(self.maps[0]) * self.tissue
        peaks = np.argwhere((mass == ndimage.maximum_filter(mass, 3)) & (mass > 0))
        centers_found: list[Floats] = []
        for peak in peaks[np.argsort(-mass[tuple(peaks.T)])]:
            cells = np.clip(peak + _NEIGHBOR_OFFSETS, 0, np.subtract(mass.shape, 1))
            weights = mass[tuple(cells.T)].astype(float) ** 2
            center = self.to_image(np.average(cells, axis=0, weights=weights))
            distances = [np.linalg.norm(center - other) for other in centers_found]
            if min(distances, default=np.inf) * self.image_spacing_mm >= _MIN_PEAK_DISTANCE_MM:
                centers_found.append(center)
            if len(centers_found) == count:
                break
        return np.reshape(centers_found, (-1, 2))

    def sample_maps(self, centers: Floats) -> Floats:
        """Return one row of every map's value for each of `centers`."""
        cells = self.to_image.inverse(centers).T
        planes = [ndimage.map_coordinates(plane, cells, mode="nearest") for plane in self.maps]
        return np.column_stack(planes)


class ProposalNetwork(nn.Module):
    """A fully convolutional network with one output cell per `STRIDE` input pixels."""

    def __init__(self, backbone: BackboneSpec, *, predicts_size: bool) -> None:
        super().__init__()
        self.backbone = Backbone(backbone)
        self.spacing_mm = backbone.input_spacing_mm
        fine_channels, coarse_channels = self.backbone.channels
        self.context = _build_convolution_block(coarse_channels, 128, dilation=2)
        self.merge = _build_convolution_block(fine_channels + 128, 96, dilation=1)
        initial_biases = [-4.0, 0.0, 0.0] if predicts_size else [-4.0, 0.0]
        self.maps = nn.Conv2d(96, len(initial_biases), 1)
        self.maps.bias = nn.Parameter(torch.tensor(initial_biases))

    def forward(self, inputs: Tensor) -> Tensor:
        """Map `inputs`, (N, 16i + 1, 16j + 1, 3), to the maps of `ProposalHeatmap`.

        The result is (N, maps, 2i + 1, 2j + 1), with cell (i, j) on pixel `STRIDE` × (i, j).
        """
        fine, coarse = self.backbone(inputs.permute(0, 3, 1, 2))
        context = functional.interpolate(
            self.context(coarse), size=fine.shape[2:], mode="bilinear", align_corners=True
        )
        maps = self.maps(self.merge(torch.cat([fine, context.to(fine.dtype)], dim=1))).float()
        if maps.shape[2] % 2 == 0:  # An unpadded stem, as ConvNeXt's, puts cells between these.
            maps = functional.avg_pool2d(maps, 2, 1, padding=1, count_include_pad=False)
        return maps

    def get_input_shape(self, image: Mammogram, multiple: int = 16) -> tuple[int, ...]:
        """Return the smallest shape, one over a `multiple`, that holds `image` and a margin."""
        extent = np.multiply(image.pixels.shape, image.spacing_mm / self.spacing_mm) + 2 * _MARGIN
        return tuple((multiple * np.ceil(extent / multiple).astype(int) + 1).tolist())

    def prepare_input(self, image: Mammogram, shape: tuple[int, ...]) -> Floats:
        """Return the network's input of `shape` for `image`."""
        to_image = self._get_input_transform(image)
        planes = [warp_image(plane, to_image, shape) for plane in build_input_planes(image)]
        return normalize_input_planes(planes, self.spacing_mm)

    def build_heatmap(self, image: Mammogram, maps: Floats) -> ProposalHeatmap:
        """Place `maps`, the output for `prepare_input(image, …)`, on `image`."""
        to_input = Affine.of(STRIDE * np.eye(2), np.zeros(2))
        to_image = to_input.then(self._get_input_transform(image))
        breast = warp_image(image.breast.astype(np.float32), to_image, maps.shape[1:]) > 0.5
        return ProposalHeatmap(maps, ndimage.binary_dilation(breast), to_image, image.spacing_mm)

    @torch.no_grad()
    def predict_maps(self, inputs: Tensor) -> Floats:
        """Return the maps of `inputs`, as an array."""
        with autocast(inputs.device):
            return to_array(self(inputs))

    def predict_heatmap(self, image: Mammogram) -> ProposalHeatmap:
        """Run the network on the whole of `image` and on its vertical flip, and average."""
        inputs = self.prepare_input(image, self.get_input_shape(image))
        upright, flipped = self.predict_maps(to_tensor([inputs, inputs[::-1]], get_device(self)))
        return self.build_heatmap(image, (upright + flipped[:, ::-1]) / 2)

    def _get_input_transform(self, image: Mammogram) -> Affine:
        scale = self.spacing_mm / image.spacing_mm
        return Affine.of(scale * np.eye(2), np.full(2, -_MARGIN * scale))


def _build_convolution_block(inputs: int, outputs: int, *, dilation: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )
