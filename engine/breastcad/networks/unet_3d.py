"""The small three-dimensional U-Net that detects, segments and verifies masses."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from breastcad.core.geometry import Floats
from breastcad.networks.compute import autocast, get_device, to_array, to_tensor


class _ConvolutionBlock(nn.Module):
    """Convolution, batch normalization and ReLU.

    The kernel is stored as a matrix, so it stays channels-last through saving and loading.
    """

    def __init__(
        self, input_width: int, output_width: int, *, size: int = 3, stride: int = 1
    ) -> None:
        super().__init__()
        kernel = torch.empty(output_width, size**3 * input_width)
        self.kernel = nn.Parameter(nn.init.kaiming_uniform_(kernel))
        self.norm = nn.BatchNorm3d(output_width)
        self.size, self.stride = size, stride

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.kernel.unflatten(1, (self.size, self.size, self.size, -1)).movedim(-1, 1)
        x = functional.conv3d(x, kernel, stride=self.stride, padding=(self.size - 1) // 2)
        return self.norm(x.contiguous(memory_format=torch.channels_last_3d)).relu_()


def _amplify_contrast(volumes: Tensor) -> Tensor:
    """Return three channels: `volumes`, and two saturating functions of their excess over 1."""
    excess = volumes - 1
    total = functional.pad(excess[:, None], (1,) * 6, mode="replicate")[:, 0]
    for axis, length in enumerate(volumes.shape[1:], start=1):
        first, second, third = (total.narrow(axis, start, length) for start in range(3))
        total = first + second + third
    channels = volumes, (3 * excess).clamp(-1, 1.5), (total * (7 / 27)).clamp(-1, 2)
    return torch.stack(channels, dim=-1).movedim(-1, 1)


class UNet3d(nn.Module):
    """Maps a volume to one logit per voxel.

    All computation is at half resolution or less: the first layer is strided, and the last
    predicts each cell's eight voxels.

    Args:
        widths: The channel count at each resolution.
        background: The input value with which `predict_logits` pads a volume.
        amplifies: Whether two more input channels magnify small differences from the value 1,
            per voxel and smoothed. A network otherwise needs many steps to learn that.
        reflects: Whether `predict_logits` averages with the volume's point reflection.
    """

    def __init__(
        self,
        widths: tuple[int, ...],
        *,
        background: float,
        amplifies: bool = False,
        reflects: bool = True,
    ) -> None:
        super().__init__()
        self.background, self.amplifies, self.reflects = background, amplifies, reflects
        self.encoders = nn.ModuleList(
            nn.Sequential(
                _ConvolutionBlock(previous, width, size=2 if level else 4, stride=2),
                _ConvolutionBlock(width, width),
            )
            for level, (previous, width) in enumerate(pairwise((3 if amplifies else 1, *widths)))
        )
        self.bottleneck = _ConvolutionBlock(widths[-1], widths[-1])
        decoder_widths = list(pairwise(widths[::-1]))
        self.projections = nn.ModuleList(
            _ConvolutionBlock(previous, width, size=1) for previous, width in decoder_widths
        )
        self.decoders = nn.ModuleList(
            _ConvolutionBlock(width, width) for _, width in decoder_widths
        )
        self.output = nn.Linear(widths[0], 8)
        nn.init.constant_(self.output.bias, -3)

    def forward(self, volumes: Tensor) -> Tensor:
        """Return logits for a batch of `volumes`, whose sides are multiples of 2 ** len(widths)."""
        x, skips = _amplify_contrast(volumes) if self.amplifies else volumes[:, None], []
        for encoder in self.encoders:
            x = encoder(x)
            skips.append(x)
        x = skips.pop() + self.bottleneck(x)
        for projection, decoder in zip(self.projections, self.decoders, strict=True):
            x = decoder(skips.pop() + functional.interpolate(projection(x), scale_factor=2))
        cells = self.output(x.movedim(1, -1)).unflatten(-1, (2, 2, 2))
        return cells.permute(0, 1, 4, 2, 5, 3, 6).reshape(volumes.shape).float()

    @torch.inference_mode()
    def predict_logits(self, volume: Floats) -> Floats:
        """Return the logits of one `volume` of any shape."""
        device, axes = get_device(self), (1, 2, 3)
        padding = [(0, -length % 2 ** len(self.encoders)) for length in volume.shape]
        batch = to_tensor(np.pad(volume, padding, constant_values=self.background), device)[None]
        with autocast(device):
            logits = self(batch)
            if self.reflects:
                logits = (logits + self(batch.flip(axes)).flip(axes)) / 2
        return to_array(logits[0])[tuple(slice(length) for length in volume.shape)]
