"""The detector's second stage, which classifies a foveated patch around each peak."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from pydantic import BaseModel
from scipy.special import softmax
from torch import Tensor, nn

from breastcad.core.categories import MassMargin, MassShape
from breastcad.core.geometry import Floats
from breastcad.core.images import Mammogram
from breastcad.networks.backbones import Backbone, BackboneSpec
from breastcad.networks.compute import autocast, get_device, to_array, to_tensor

SHAPES, MARGINS = tuple(MassShape), tuple(MassMargin)
SHAPE_COLUMNS = slice(2, 2 + len(SHAPES))
MARGIN_COLUMNS = slice(SHAPE_COLUMNS.stop, SHAPE_COLUMNS.stop + len(MARGINS))

_MIN_TERM_ODDS = 1.5  # A term is given if it is this many times as probable as by chance.


class ClassifierSpec(BaseModel, frozen=True, extra="forbid"):
    """The architecture and input of a `CandidateClassifier`.

    Attributes:
        backbone: Its `input_spacing_mm` is the spacing at the patch's center.
        patch_pixels: The side length of a patch.
        radius_mm: The distance from the patch's center to the middle of its edge.
        source_spacing_mm: The spacing of the image from which patches are sampled.
        predicts_terms: Whether the network has outputs for BI-RADS shape and margin.
    """

    backbone: BackboneSpec
    patch_pixels: int
    radius_mm: float
    source_spacing_mm: float
    predicts_terms: bool


@dataclass(frozen=True, eq=False)
class Classification:
    """The classifier's output for one patch. A term is None where the network is unsure."""

    mass_logit: float
    malignancy_logit: float
    shape: MassShape | None
    margin: MassMargin | None
    embedding: Floats


class CandidateClassifier(nn.Module):
    """A backbone, pooled over the patch and over its center, and a linear head."""

    def __init__(self, spec: ClassifierSpec) -> None:
        super().__init__()
        self.spec = spec
        self.backbone = Backbone(spec.backbone)
        (channel_count,) = self.backbone.channels
        self.embedding_width = 2 * channel_count
        self.norm = nn.LayerNorm(channel_count)
        output_count = MARGIN_COLUMNS.stop if spec.predicts_terms else 2
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(self.embedding_width, output_count))
        self.grid_mm = _build_foveated_grid(spec)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of mass, malignancy and any terms, and the embedding under them."""
        variance, mean = torch.var_mean(patches[:, 16:-16, 16:-16], dim=(1, 2), keepdim=True)
        standardized = ((patches - mean) / (variance + 0.03**2).sqrt()).clamp(-4, 4)
        (features,) = self.backbone(standardized[:, None])
        features = self.norm(features.permute(0, 2, 3, 1))
        borders = (1, features.shape[1] // 2 - 1)
        embeddings = torch.cat([features[:, n:-n, n:-n].mean(dim=(1, 2)) for n in borders], dim=1)
        return self.head(embeddings).float(), embeddings.float()

    def sample_patch(self, pixels: Floats, center: Floats, pose: Floats | None = None) -> Floats:
        """Sample the patch at `center` from `pixels`, which have `spec.source_spacing_mm`.

        `pose` is a 2 × 2 matrix that transforms the grid.
        """
        linear = (np.eye(2) if pose is None else pose) / self.spec.source_spacing_mm
        rows, columns = cv2.split(cv2.transform(self.grid_mm, np.column_stack([linear, center])))
        return np.asarray(cv2.remap(pixels, columns, rows, cv2.INTER_LINEAR))

    def sample_patches(self, image: Mammogram, centers: Floats) -> Floats:
        """Sample one patch at each of `centers`, which are indices of `image`."""
        source = image.resample(self.spec.source_spacing_mm)
        pixels = source.pixels.clip(0, 1)
        points = image.get_transform_to(source)(centers)
        return np.array([self.sample_patch(pixels, point) for point in points])

    @torch.no_grad()
    def classify(self, patches: Floats) -> list[Classification]:
        """Classify `patches`, averaging the outputs for each and for its transpose."""
        device = get_device(self)
        inputs = to_tensor(patches, device)
        with autocast(device):
            outputs = self(torch.cat([inputs, inputs.transpose(1, 2)]))
        logits, embeddings = (to_array(part.unflatten(0, (2, -1)).mean(dim=0)) for part in outputs)
        return [
            Classification(
                mass_logit=float(row[0]),
                malignancy_logit=float(row[1]),
                shape=_choose_term(SHAPES, row[SHAPE_COLUMNS]),
                margin=_choose_term(MARGINS, row[MARGIN_COLUMNS]),
                embedding=embedding,
            )
            for row, embedding in zip(logits, embeddings, strict=True)
        ]


def _build_foveated_grid(spec: ClassifierSpec) -> Floats:
    """Return each pixel's offset in mm. The spacing grows outwards, to cover all mass sizes."""
    size, central_spacing_mm = spec.patch_pixels, spec.backbone.input_spacing_mm
    offsets = np.moveaxis(np.indices((size, size)) - (size - 1) / 2, 0, -1)
    squares = np.square(offsets / (size / 2)).sum(axis=-1, keepdims=True)
    spacing_mm = central_spacing_mm + (2 * spec.radius_mm / size - central_spacing_mm) * squares
    return np.ascontiguousarray(offsets * spacing_mm, np.float32)


def _choose_term[Term](terms: tuple[Term, ...], logits: Floats) -> Term | None:
    if not logits.size or softmax(logits).max() < _MIN_TERM_ODDS / len(terms):
        return None
    return terms[int(logits.argmax())]
