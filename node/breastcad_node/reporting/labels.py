"""The words and the standard codes of each category of result.

`KIND_LABELS` is the only place in the node that distinguishes the kinds of finding.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import NamedTuple

from breastcad.core.categories import Density, FindingKind, MassMargin, MassShape, Side
from breastcad_node.reporting.outcome import ResultFormat

SOFTWARE_NAME = "breastcad"
SOFTWARE_VERSION = version(SOFTWARE_NAME)
RESEARCH_USE = "research use only"
LOCAL_SCHEME = "99BREASTCAD"
MARK_RGB = (255, 196, 0)


class Concept(NamedTuple):
    """A coded concept, in the order of the arguments of pydicom's `Code`."""

    value: str
    scheme: str
    meaning: str


@dataclass(frozen=True, kw_only=True)
class KindLabels:
    """The presentation of one kind of finding.

    Attributes:
        title: Precedes the lesion number, as in "Mass 1".
        search_target: Completes "Looks for".
        finding: The code in measurement reports and segmentations.
        cad_finding: The code of a finding on one image, in a CAD SR (CID 6014).
        cad_feature: The code of a lesion on several images, in a CAD SR (CID 6016).
        crop_field_mm: The smallest and the largest side of the summary image's enlarged crop.
    """

    title: str
    singular: str
    plural: str
    search_target: str
    finding: Concept
    cad_finding: Concept
    cad_feature: Concept
    crop_field_mm: tuple[float, float]


_CALCIFICATION_CLUSTER = Concept("129769006", "SCT", "Calcification Cluster")

KIND_LABELS: Mapping[FindingKind, KindLabels] = {
    FindingKind.MASS: KindLabels(
        title="Mass",
        singular="mass",
        plural="masses",
        search_target="masses",
        finding=Concept("4147007", "SCT", "Mass"),
        cad_finding=Concept("129793001", "SCT", "Mammography breast density"),
        cad_feature=Concept("129788004", "SCT", "Mammographic breast mass"),
        crop_field_mm=(30, math.inf),
    ),
    FindingKind.CALCIFICATIONS: KindLabels(
        title="Calcifications",
        singular="calcification cluster",
        plural="calcification clusters",
        search_target="calcifications",
        finding=_CALCIFICATION_CLUSTER,
        cad_finding=_CALCIFICATION_CLUSTER,
        cad_feature=_CALCIFICATION_CLUSTER,
        crop_field_mm=(20, 40),  # Any more would shrink a calcification to under a pixel.
    ),
}

UNSUPPORTED_TARGETS = ("distortion", "asymmetry")
"""The mammographic signs that have no `FindingKind`."""

SIDE_NAMES: Mapping[Side | None, str] = {
    Side.RIGHT: "right breast",
    Side.LEFT: "left breast",
    None: "breast of unknown side",
}
BREAST_CONCEPTS: Mapping[Side | None, Concept] = {
    Side.RIGHT: Concept("73056007", "SCT", "Right breast"),
    Side.LEFT: Concept("80248007", "SCT", "Left breast"),
    None: Concept("76752008", "SCT", "Breast"),
}
LATERALITY_CONCEPTS = {
    Side.RIGHT: Concept("24028007", "SCT", "Right"),
    Side.LEFT: Concept("7771000", "SCT", "Left"),
}
DENSITY_CONCEPTS = {
    Density.A: Concept("129716005", "SCT", "Almost entirely fat"),
    Density.B: Concept("129717001", "SCT", "Scattered fibroglandular densities"),
    Density.C: Concept("129718006", "SCT", "Heterogeneously dense"),
    Density.D: Concept("129719003", "SCT", "Extremely dense"),
}
SHAPE_CONCEPTS = {
    MassShape.OVAL: Concept("84360004", "SCT", "Ovoid shape (Oval)"),
    MassShape.ROUND: Concept("42700002", "SCT", "Round shape"),
    MassShape.IRREGULAR: Concept("49608001", "SCT", "Irregular"),
}
MARGIN_CONCEPTS = {
    MassMargin.CIRCUMSCRIBED: Concept("129738007", "SCT", "Circumscribed lesion"),
    MassMargin.OBSCURED: Concept("129740002", "SCT", "Obscured lesion"),
    MassMargin.MICROLOBULATED: Concept("129739004", "SCT", "Microlobulated lesion"),
    MassMargin.INDISTINCT: Concept("129741003", "SCT", "Indistinct lesion"),
    MassMargin.SPICULATED: Concept("129742005", "SCT", "Spiculated lesion"),
}
ENHANCEMENT_CONCEPT = Concept("ENHANCEMENT_HU", LOCAL_SCHEME, "Enhancement")
HOUNSFIELD_UNIT = Concept("[hnsf'U]", "UCUM", "Hounsfield unit")
FORMAT_LABELS = {
    ResultFormat.TID1500: "Structured report",
    ResultFormat.SEG: "Segmentation",
    ResultFormat.SEG_OHIF: "Segmentation for OHIF",
    ResultFormat.CAD_SR: "Mammography CAD report",
    ResultFormat.GSPS: "Overlay",
    ResultFormat.PICTURE: "Summary image",
}
