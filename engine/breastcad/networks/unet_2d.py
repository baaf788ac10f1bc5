"""The U-Net that segments the mass at the center of a patch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_LEVEL_COUNT = 4


class UNet2d(nn.Module):
    """Four encoder blocks, a bottleneck and four decoder blocks.

    Args:
        width: The channel count of the first block, which doubles at each level.
        as_published: Use Caballo's architecture. Otherwise batch normalization replaces dropout,
            and the input is the standardized patch and each pixel's distance from the center,
            which converges in far fewer steps.
        stride: The input's downsampling factor. Above 1 it is faster and suits coarse masks.
    """

    def __init__(self, width: int, *, as_published: bool, stride: int = 1) -> None:
        super().__init__()
        self.as_published, self.stride = as_published, stride
        widths = [width * 2**level for level in range(_LEVEL_COUNT + 1)]
        input_widths, decoder_widths = [1 if as_published else 2, *widths[:-1]], widths[-2::-1]
        self.encoders = nn.ModuleList(map(self._build_block, input_widths, widths))
        self.up_convolutions = nn.ModuleList(nn.Conv2d(2 * n, n, 2) for n in decoder_widths)
        self.decoders = nn.ModuleList(self._build_block(2 * n, n) for n in decoder_widths)
        self.dropout = nn.Dropout(0.5 if as_published else 0.0)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
        self.output = nn.Conv2d(width, 1, 1)

    def forward(self, patches: Tensor) -> Tensor:
        """Return logits with the shape of `patches`, (N, rows, columns)."""
        x = patches[:, None]
        if not self.as_published:
            axis = torch.linspace(-2, 2, patches.shape[-1], device=patches.device)
            radius = torch.hypot(axis[:, None], axis) - 1
            x = torch.stack([standardize_patches(patches), radius.expand_as(patches)], dim=1)
        x = functional.avg_pool2d(x, self.stride).contiguous(memory_format=torch.channels_last)
        skips = []
        for level, encoder in enumerate(self.encoders):
            x = encoder(functional.max_pool2d(x, 2) if level else x)
            x = self.dropout(x) if level >= _LEVEL_COUNT - 1 else x
            skips.append(x)
        levels = zip(self.up_convolutions, self.decoders, skips[-2::-1], strict=True)
        for up_convolution, decoder, skip in levels:
            upsampled = functional.interpolate(x, scale_factor=2)
            x = up_convolution(functional.pad(upsampled, (0, 1, 0, 1)))
            x = decoder(torch.cat([skip, x.relu_()], dim=1))
        logits = self.output(x).float()
        return functional.interpolate(logits, patches.shape[1:], mode="bilinear")[:, 0]

    def _build_block(self, input_width: int, output_width: int) -> nn.Sequential:
        block = nn.Sequential()
        for width in (input_width, output_width):
            block.append(nn.Conv2d(width, output_width, 3, padding=1, bias=self.as_published))
            if not self.as_published:
                block.append(nn.BatchNorm2d(output_width))
            block.append(nn.ReLU(inplace=True))
        return block


def standardize_patches(patches: Tensor) -> Tensor:
    """Scale each patch to zero mean and unit variance, ignoring the zeros outside the breast."""
    tissue = patches > 0
    count = tissue.sum(dim=(-2, -1), keepdim=True).clamp(min=1)
    centered = (patches - patches.sum(dim=(-2, -1), keepdim=True) / count) * tissue
    return centered / (centered.square().sum(dim=(-2, -1), keepdim=True) / count + 0.02**2).sqrt()
