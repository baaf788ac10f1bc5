"""The density algorithm: a network that regresses each view's BI-RADS composition category."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from breastcad.core.algorithm import AlgorithmSpec
from breastcad.core.assessments import Assessment
from breastcad.core.categories import Density, FindingKind, OperatingPoint
from breastcad.core.exam import Exam
from breastcad.core.findings import AlgorithmResult
from breastcad.core.geometry import Floats
from breastcad.core.grouping import group_by_key
from breastcad.core.images import Mammogram
from breastcad.core.parallel import map_in_threads
from breastcad.mammography.implants import exclude_implant
from breastcad.mammography.tissue_window import apply_tissue_window
from breastcad.networks.backbones import Backbone, BackboneSpec
from breastcad.networks.compute import autocast, get_device, to_tensor

CATEGORIES = tuple(Density)

_BORDER_PIXELS = 16


class DensitySpec(AlgorithmSpec, frozen=True):
    """The architecture of a `DensityEstimator`."""

    backbone: BackboneSpec


class DensityEstimator(nn.Module):
    """An `Algorithm` that assesses the exam's density and returns no findings."""

    finding_kinds: frozenset[FindingKind] = frozenset()

    def __init__(self, spec: DensitySpec) -> None:
        super().__init__()
        self.spec = spec
        self.backbone = Backbone(spec.backbone)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(self.backbone.channels[-1], 1))

    @property
    def spacings_mm(self) -> tuple[float, ...]:
        return (self.spec.backbone.input_spacing_mm,)

    def accepts(self, exam: Exam) -> bool:
        return bool(exam.mammograms)

    def analyze(
        self, exam: Exam, *, operating_point: OperatingPoint = OperatingPoint.BALANCED
    ) -> AlgorithmResult:
        return AlgorithmResult(
            findings=(),
            assessments=(Assessment(density=self.classify(exam.mammograms)),),
            searched_image_ids=tuple(image.id for image in exam.mammograms),
            evidence=self.spec.evidence,
        )

    def classify(self, images: Sequence[Mammogram]) -> Density:
        """Return the category of the denser breast, as BI-RADS requires, averaging its views."""
        grades = map_in_threads(self._predict_grade, images)
        by_side = group_by_key(zip((image.side for image in images), grades, strict=True))
        grade = max(np.mean(side_grades) for side_grades in by_side.values())
        return CATEGORIES[int(np.clip(np.rint(grade), 0, len(CATEGORIES) - 1))]

    def extract_planes(self, image: Mammogram) -> Floats:
        """Return the pixels and the breast mask of `image` at the input spacing, channels last."""
        tissue = apply_tissue_window(exclude_implant(image))
        planes = np.dstack([tissue.pixels, tissue.breast])
        spacing_mm = self.spec.backbone.input_spacing_mm
        rows, columns = np.maximum(
            np.multiply(image.breast.shape, image.spacing_mm / spacing_mm), 1
        )
        return np.asarray(
            cv2.resize(planes, (int(columns), int(rows)), interpolation=cv2.INTER_AREA)
        )

    def forward(self, planes: Tensor) -> Tensor:
        """Map `planes`, (N, rows, columns, 2), to continuous indices into `CATEGORIES`."""
        pixels, breast = planes.unbind(-1)
        features = self.backbone(torch.stack([(4 * pixels - 1.5) * breast, breast], dim=1))[-1]
        weights = functional.adaptive_avg_pool2d(breast[:, None], features.shape[2:]) + 1e-6
        pooled = (features * weights).sum(dim=(2, 3)) / weights.sum(dim=(2, 3))
        return self.head(pooled)[:, 0].float() + (len(CATEGORIES) - 1) / 2

    @torch.no_grad()
    def _predict_grade(self, image: Mammogram) -> float:
        planes = np.pad(self.extract_planes(image), [(_BORDER_PIXELS,) * 2] * 2 + [(0, 0)])
        device = get_device(self)
        with autocast(device):
            return self(to_tensor([planes, planes[::-1]], device)).mean().item()
