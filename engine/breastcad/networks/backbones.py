"""Convolutional backbones from timm, described by a specification in the bundle's manifest."""

from typing import Any

import timm
from pydantic import BaseModel, Field, field_validator
from torch import Tensor, nn
from torch.nn import functional

PRETRAINED_REVISIONS = {
    "resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "convnext_pico.d1_in1k": "0d879cb0cfd9b851a13f007d3ed170dd049f1476",
}
"""The Hugging Face commit of each architecture's ImageNet weights. Others use the main branch."""


class BackboneSpec(BaseModel, frozen=True, extra="forbid"):
    """A timm feature extractor.

    Attributes:
        architecture: A timm model name with its weight tag, such as "resnet18.a1_in1k".
        strides: The stride of each stage to return, ascending. Later stages are removed.
        input_channels: The channel count of the input. The first channel is the grayscale image.
        input_spacing_mm: The pixel spacing of the input; its finest value, if it varies.
        drop_path_rate: The stochastic depth rate of the full architecture's last block.
    """

    architecture: str
    strides: tuple[int, ...] = Field(min_length=1)
    input_channels: int = Field(gt=0)
    input_spacing_mm: float = Field(gt=0)
    drop_path_rate: float = Field(default=0, ge=0, lt=1)

    @field_validator("architecture")
    @classmethod
    def _check_architecture(cls, architecture: str) -> str:
        """Reject a name with a source prefix, for which timm would download a configuration."""
        if ":" in architecture or not timm.is_model(architecture):
            raise ValueError(f"architecture {architecture!r} is not in timm's registry")
        return architecture


class Backbone(nn.Module):
    """The network that `spec` describes, with random weights. Building it downloads nothing.

    Attributes:
        channels: The channel count of each feature map, in the order of `spec.strides`.
    """

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        self.spec = spec
        model: Any = timm.create_model(
            spec.architecture,
            num_classes=0,
            in_chans=spec.input_channels,
            drop_path_rate=spec.drop_path_rate,
        )
        stages = model.feature_info
        stage_indices = {stage["reduction"]: index for index, stage in enumerate(stages)}
        if list(spec.strides) != sorted(stage_indices.keys() & spec.strides):
            raise ValueError(
                f"strides is {spec.strides}, expected ascending values among "
                f"{tuple(stage_indices)} for {spec.architecture}"
            )
        self._indices = [stage_indices[stride] for stride in spec.strides]
        self.channels: tuple[int, ...] = tuple(stages[index]["num_chs"] for index in self._indices)
        model.prune_intermediate_layers(self._indices, prune_norm=True, prune_head=True)
        model.head = nn.Identity()  # Pruning keeps the normalization in ConvNeXt's head.
        self.model = model

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map `images`, (N, channels, rows, columns), to one NCHW feature map per stride."""
        return self.model.forward_intermediates(images, self._indices, intermediates_only=True)

    def freeze_generic_layers(self) -> None:
        """Stop training the layers up to stride 4, and the depthwise filters.

        On a processor they take about half of a training step, and they need little adaptation
        once the backbone has been trained on images of the same kind.
        """
        last_stage = [stage for stage in self.model.feature_info if stage["reduction"] <= 4][-1]
        is_early = True
        for name, module in self.model.named_modules():
            if name == last_stage["module"]:
                module.requires_grad_(False)
                is_early = False
            elif is_early or getattr(module, "groups", 1) > 1:
                for parameter in module.parameters(recurse=False):
                    parameter.requires_grad_(False)

    def load_pretrained_weights(self) -> None:
        """Load the ImageNet weights from Hugging Face, or from its local cache.

        The first input channel gets the sum of the RGB filters, and any others start at zero.
        """
        architecture = self.spec.architecture
        hub_id = f"timm/{architecture}@{PRETRAINED_REVISIONS.get(architecture, 'main')}"
        pretrained: Any = timm.create_model(
            architecture, pretrained=True, pretrained_cfg_overlay={"hf_hub_id": hub_id}, in_chans=1
        )
        weights = pretrained.state_dict()
        stem_key = f"{pretrained.pretrained_cfg['first_conv']}.weight"
        channel_padding = (0, 0, 0, 0, 0, self.spec.input_channels - 1)
        weights[stem_key] = functional.pad(weights[stem_key], channel_padding)
        self.model.load_state_dict({key: weights[key] for key in self.model.state_dict()})
