"""The hybrid network of Caballo 2021: a radiomic branch and an image branch under one head."""

import numpy as np
import torch
from torch import Tensor, nn

from breastcad.characterization.image_branch import (
    EMBEDDING_WIDTH,
    EmbeddingImageBranch,
    build_dense_layers,
    build_image_branch,
)
from breastcad.core.geometry import Floats
from breastcad.networks.backbones import BackboneSpec


class RadiomicNetwork(nn.Module):
    """The base of a network with a `radiomic` branch, which reads `descriptor_count` values."""

    descriptor_minimum: Tensor
    descriptor_range: Tensor

    def __init__(self, descriptor_count: int, *, as_published: bool) -> None:
        super().__init__()
        self.register_buffer("descriptor_minimum", torch.zeros(descriptor_count))
        self.register_buffer("descriptor_range", torch.ones(descriptor_count))
        self.radiomic = build_dense_layers(
            descriptor_count, 64, 64, 32, EMBEDDING_WIDTH, dropout=0.5 if as_published else 0.2
        )
        if as_published:
            for layer in (layer for layer in self.radiomic if isinstance(layer, nn.Linear)):
                nn.init.uniform_(layer.weight, -0.05, 0.05)
                nn.init.zeros_(layer.bias)

    def fit_descriptor_range(self, descriptors: Floats) -> None:
        """Set the input scaling from the training `descriptors`, (masses, views, descriptors)."""
        low, high = np.percentile(descriptors, [0.5, 99.5], axis=(0, 1))
        self.descriptor_minimum.copy_(torch.tensor(low))
        self.descriptor_range.copy_(torch.tensor(np.where(high > low, high - low, 1)))

    def scale_descriptors(self, descriptors: Tensor) -> Tensor:
        """Map `descriptors` to 0–1, clamping them to the range of the training set."""
        return ((descriptors - self.descriptor_minimum) / self.descriptor_range).clamp(0, 1)


class HybridNetwork(RadiomicNetwork):
    """Scores one view of a mass, or `view_count` views by multi-view concatenation.

    The first two axes of every input are mass and view. With an `embedding_width`, the images are
    another network's embeddings. With neither that nor a `backbone`, it is as published.
    """

    def __init__(
        self,
        *,
        descriptor_count: int,
        view_count: int,
        backbone: BackboneSpec | None,
        embedding_width: int = 0,
        image_stride: int = 1,
    ) -> None:
        super().__init__(descriptor_count, as_published=not (backbone or embedding_width))
        self.image = (
            EmbeddingImageBranch(embedding_width)
            if embedding_width
            else build_image_branch(backbone, image_stride)
        )
        self.head = build_dense_layers(2 * EMBEDDING_WIDTH, EMBEDDING_WIDTH, EMBEDDING_WIDTH)
        self.output = nn.Linear(EMBEDDING_WIDTH, 1)
        self.fusion = nn.Linear(view_count * EMBEDDING_WIDTH, 2) if view_count > 1 else None

    def forward(self, images: Tensor, masks: Tensor, descriptors: Tensor) -> Tensor:
        """Return one malignancy logit per mass."""
        return self.fuse_views(self.encode_views(self.encode_images(images, masks), descriptors))

    def encode_images(self, images: Tensor, masks: Tensor) -> Tensor:
        """Return the image branch's embedding of each view."""
        embeddings = self.image(images.flatten(0, 1), masks.flatten(0, 1))
        return embeddings.unflatten(0, images.shape[:2])

    def encode_views(self, image_embeddings: Tensor, descriptors: Tensor) -> Tensor:
        """Return the head's embedding of each view, which combines both branches."""
        radiomic_embeddings = self.radiomic(self.scale_descriptors(descriptors))
        return self.head(torch.cat([radiomic_embeddings, image_embeddings], dim=-1))

    def fuse_views(self, embeddings: Tensor) -> Tensor:
        """Return one logit per mass from the `embeddings` of one view, or of all its views.

        The views' embeddings are concatenated in order, under a two-way softmax.
        """
        if self.fusion is None or embeddings.shape[1] == 1:
            return self.output(embeddings)[:, 0, 0].float()
        benign, malignant = self.fusion(embeddings.flatten(1)).float().unbind(-1)
        return malignant - benign

    def initialize_fusion(self) -> None:
        """Set the fusion layer so that it computes the mean of the single-view logits."""
        if self.fusion is not None:
            view_count = self.fusion.in_features // EMBEDDING_WIDTH
            signs = self.output.weight.new_tensor([-0.5, 0.5])
            weights = self.output.weight.data.repeat(1, view_count) / view_count
            self.fusion.weight.data = signs[:, None] * weights
            self.fusion.bias.data = signs * self.output.bias.data
