"""The single-view networks that Caballo 2021 compares with the hybrid network.

Their inputs have the hybrid's shape, with one view per mass.
"""

from torch import Tensor, nn

from breastcad.characterization.hybrid import RadiomicNetwork
from breastcad.characterization.image_branch import EMBEDDING_WIDTH, build_image_branch
from breastcad.networks.backbones import BackboneSpec


class DescriptorMlp(RadiomicNetwork):
    """The radiomic branch alone. Given the CNN's activations too, it is feature-level fusion."""

    def __init__(self, descriptor_count: int, *, as_published: bool) -> None:
        super().__init__(descriptor_count, as_published=as_published)
        self.output = nn.Linear(EMBEDDING_WIDTH, 1)

    def forward(self, descriptors: Tensor) -> Tensor:
        return self.output(self.radiomic(self.scale_descriptors(descriptors[:, 0])))[:, 0].float()


class ImageCnn(nn.Module):
    """The image branch alone. With no `backbone`, it has the published architecture."""

    def __init__(self, backbone: BackboneSpec | None) -> None:
        super().__init__()
        self.image = build_image_branch(backbone)
        self.output = nn.Linear(EMBEDDING_WIDTH, 1)

    def forward(self, patches: Tensor, masks: Tensor) -> Tensor:
        return self.output(self.image(patches[:, 0], masks[:, 0]))[:, 0].float()

    def compute_activations(self, patches: Tensor, masks: Tensor) -> Tensor:
        """Return the 64 inputs of the image branch's last layer, for each mass."""
        captured: list[Tensor] = []
        last_layer = [layer for layer in self.image.modules() if isinstance(layer, nn.Linear)][-1]
        with last_layer.register_forward_pre_hook(lambda _, inputs: captured.append(inputs[0])):
            self(patches, masks)
        return captured[0].float()
