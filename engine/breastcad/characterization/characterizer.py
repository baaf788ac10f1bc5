"""Mass characterization for both modalities: U-Net segmentation, radiomics, hybrid network."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from pydantic import BaseModel
from scipy import ndimage, special
from torch import Tensor, nn

from breastcad.characterization.hybrid import HybridNetwork
from breastcad.core.geometry import Floats, Mask
from breastcad.networks.backbones import BackboneSpec
from breastcad.networks.compute import get_device, get_inference_device, to_array, to_tensor
from breastcad.networks.unet_2d import UNet2d
from breastcad.radiomics.registry import describe

PATCH_PIXELS = 128

_PATCHES_PER_BATCH = 18
_CENTER_DISTANCES = np.hypot(*np.indices((PATCH_PIXELS, PATCH_PIXELS)) - (PATCH_PIXELS - 1) / 2)
_MAX_CENTER_DISTANCE = PATCH_PIXELS / 8
_PLACEHOLDER_RADIUS = PATCH_PIXELS / 16


class PatchSampling(BaseModel, frozen=True, extra="forbid"):
    """How a patch is sampled from a mammogram.

    Attributes:
        spacings_mm: The available pixel spacings, ascending.
        source_spacing_mm: The spacing of the image from which fine patches are interpolated.
        mass_fraction: The largest fraction of the patch's side that an estimated diameter may be.
        tissue_window: Whether the image first passes through `apply_tissue_window`.
    """

    spacings_mm: tuple[float, ...]
    source_spacing_mm: float
    mass_fraction: float
    tissue_window: bool


class CharacterizerSpec(BaseModel, frozen=True, extra="forbid"):
    """The architecture of a `Characterizer`.

    Attributes:
        descriptors: The names of the radiomic branch's inputs.
        backbone: The image branch's backbone, if it has one of its own.
        embedding_width: If not 0, the image branch is the detector's candidate classifier, whose
            embedding has this length. With neither, the networks are Caballo's own throughout.
        patch_sampling: None if the modality's default sampling applies.
        views: The number of views of each mass.
        unet_stride, image_stride: The factors by which the U-Net and the image branch's backbone
            downsample a patch.
    """

    descriptors: tuple[str, ...]
    backbone: BackboneSpec | None
    embedding_width: int = 0
    patch_sampling: PatchSampling | None = None
    views: int = 1
    unet_width: int = 16
    unet_stride: int = 1
    image_stride: int = 1

    @property
    def as_published(self) -> bool:
        """Whether the U-Net and the hybrid network have Caballo's architectures."""
        return self.backbone is None and not self.embedding_width


class Characterizer(nn.Module):
    """Segments and classifies the mass at the center of 128 × 128 patches with values 0–1."""

    def __init__(self, spec: CharacterizerSpec) -> None:
        super().__init__()
        self.spec = spec
        self.unet = UNet2d(spec.unet_width, as_published=spec.as_published, stride=spec.unet_stride)
        self.hybrid = HybridNetwork(
            descriptor_count=len(spec.descriptors),
            view_count=spec.views,
            backbone=spec.backbone,
            embedding_width=spec.embedding_width,
            image_stride=spec.image_stride,
        )

    def segment_patches(self, patches: Floats) -> Floats:
        """Return the probability that each pixel of `patches`, (N, 128, 128), is in the mass."""
        return predict_probabilities(self.unet, patches, batch_size=_PATCHES_PER_BATCH)

    def predict_malignancy(
        self, patches: Floats, masks: Mask, embeddings: Floats | None = None
    ) -> Floats:
        """Return a score from 0 to 1 per mass, from images of shape (masses, views, 128, 128).

        `embeddings`, (masses, views, width), is required if `spec.embedding_width` is set.
        """
        descriptors = describe_views(patches, masks, self.spec.descriptors)
        return special.expit(self.predict_logits(patches, masks, descriptors, embeddings))

    @torch.no_grad()
    def predict_logits(
        self, patches: Floats, masks: Mask, descriptors: Floats, embeddings: Floats | None = None
    ) -> Floats:
        """Return the logits of `predict_malignancy`, given the `descriptors` of every view.

        The layers after the image branch always run in float32.
        """
        hybrid, device = self.hybrid, get_device(self)
        batch_size = max(_PATCHES_PER_BATCH // patches.shape[1], 1)
        images = patches if embeddings is None else embeddings
        encoded = predict_in_batches(hybrid.encode_images, images, masks, batch_size=batch_size)
        with torch.autocast(device.type, enabled=False):
            view_embeddings = hybrid.encode_views(encoded.float(), to_tensor(descriptors, device))
            return to_array(hybrid.fuse_views(view_embeddings))


def find_central_mask(probability: Floats) -> Mask | None:
    """Return the filled component of `probability` > 0.5 that is nearest the patch's center.

    Returns None if no component is near the center, which means that no mass was segmented.
    """
    labels, _ = ndimage.label(probability > 0.5)
    distances = np.where(labels > 0, _CENTER_DISTANCES, np.inf)
    if distances.min() > _MAX_CENTER_DISTANCE:
        return None
    return ndimage.binary_fill_holes(labels == labels.flat[distances.argmin()])


def select_central_mask(probability: Floats) -> Mask:
    """Return the classifier's input mask: `find_central_mask`, or else a small central disk.

    The disk only tells the classifier where to pool. It must not be reported or measured.
    """
    mask = find_central_mask(probability)
    return _CENTER_DISTANCES < _PLACEHOLDER_RADIUS if mask is None else mask


def describe_views(patches: Floats, masks: Mask, names: Sequence[str]) -> Floats:
    """Compute the descriptors in `names` for every view; the result is (masses, views, names)."""
    values = np.empty((*patches.shape[:2], len(names)))
    for index in np.ndindex(patches.shape[:2]):
        values[index] = describe(patches[index], masks[index], names)
    return values


@torch.no_grad()
def predict_in_batches(
    network: Callable[..., Tensor], *inputs: Floats | Mask, batch_size: int
) -> Tensor:
    """Apply `network`, which is on the inference device, to `batch_size` rows at a time."""
    device = get_inference_device()
    outputs = [
        network(*(to_tensor(array[start : start + batch_size], device) for array in inputs))
        for start in range(0, max(len(inputs[0]), 1), batch_size)
    ]
    return torch.cat(outputs)


def predict_probabilities(
    network: Callable[..., Tensor], *inputs: Floats | Mask, batch_size: int
) -> Floats:
    """Return the sigmoid of `predict_in_batches`, as an array."""
    return to_array(predict_in_batches(network, *inputs, batch_size=batch_size).sigmoid())
