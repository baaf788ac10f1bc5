"""The hybrid network's image branch, and the dense layers that end every branch."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from breastcad.networks.backbones import Backbone, BackboneSpec
from breastcad.networks.unet_2d import standardize_patches

EMBEDDING_WIDTH = 5


def build_dense_layers(*widths: int, dropout: float = 0.0) -> nn.Sequential:
    """Build linear layers between consecutive `widths`, with `dropout` between them.

    The activation is leaky ReLU, because a layer of five plain ReLU units often dies in training.
    """
    layers = nn.Sequential()
    for input_width, output_width in pairwise(widths):
        linear = nn.Linear(input_width, output_width)
        layers.extend([linear, nn.LeakyReLU(0.1), nn.Dropout(dropout)])
    del layers[-1]
    return layers


def make_image_backbone_spec(patch_spacing_mm: float) -> BackboneSpec:
    """Return the standard preset's backbone: a ResNet-18 up to stride 16."""
    return BackboneSpec(
        architecture="resnet18.a1_in1k",
        strides=(16,),
        input_channels=3,
        input_spacing_mm=patch_spacing_mm,
    )


class PublishedImageBranch(nn.Module):
    """Caballo's four convolutional blocks and four dense layers."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential()
        for input_width, output_width in pairwise((1, 32, 64, 128, 128)):
            convolution = nn.Conv2d(input_width, output_width, 3, padding=1)
            normalization = nn.BatchNorm2d(output_width, eps=1e-3, momentum=0.01)
            self.blocks.extend([convolution, nn.ReLU(), normalization, nn.MaxPool2d(2)])
        self.dense = build_dense_layers(128 * 8 * 8, 256, 128, 64, EMBEDDING_WIDTH)
        self.dropout = nn.Dropout(0.5)

    def forward(self, patches: Tensor, masks: Tensor) -> Tensor:
        """Return one embedding for each of `patches`, (N, 128, 128). `masks` is not used."""
        return self.dense(self.dropout(self.blocks(patches[:, None]).flatten(1)))


class BackboneImageBranch(nn.Module):
    """A backbone with three input channels, pooled over the mass and its margin.

    Its input is first downsampled by the factor `stride`.
    """

    def __init__(self, spec: BackboneSpec, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.backbone = Backbone(spec)
        self.dense = build_dense_layers(self.backbone.channels[-1], 64, EMBEDDING_WIDTH)
        self.dropout = nn.Dropout(0.3)

    def forward(self, patches: Tensor, masks: Tensor) -> Tensor:
        """Return one embedding for each of `patches` and `masks`, both (N, 128, 128)."""
        patches, masks = (functional.avg_pool2d(images, self.stride) for images in (patches, masks))
        channels = [standardize_patches(patches), (2 * patches + 0.5) * (patches > 0), masks]
        features = self.backbone(torch.stack(channels, dim=-1).permute(0, 3, 1, 2))[-1]
        stride = self.backbone.spec.strides[-1]
        weights = functional.avg_pool2d(masks[:, None], 2 * stride + 1, stride, stride) + 1e-4
        pooled = (features * weights).sum(dim=(2, 3)) / weights.sum(dim=(2, 3))
        return self.dense(self.dropout(pooled))


class EmbeddingImageBranch(nn.Module):
    """Dense layers on the embedding of a network that was trained beforehand."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.dense = build_dense_layers(width, 64, EMBEDDING_WIDTH)
        self.dropout = nn.Dropout(0.5)

    def forward(self, embeddings: Tensor, masks: Tensor) -> Tensor:
        """Reduce `embeddings`, (N, width). `masks` is not used."""
        return self.dense(self.dropout(embeddings))


def build_image_branch(
    backbone: BackboneSpec | None, stride: int = 1
) -> PublishedImageBranch | BackboneImageBranch:
    """Build the image branch on `backbone`, or Caballo's own if that is None."""
    return BackboneImageBranch(backbone, stride) if backbone else PublishedImageBranch()
