"""The enumerations of results. Only the standard library is imported, for a fast start-up."""

from enum import IntEnum, StrEnum


class Side(StrEnum):
    """The laterality of a breast."""

    LEFT = "L"
    RIGHT = "R"


class View(StrEnum):
    """A mammographic projection."""

    CC = "CC"
    MLO = "MLO"
    ML = "ML"
    LM = "LM"
    XCC = "XCC"
    XCCL = "XCCL"
    XCCM = "XCCM"


class OperatingPoint(IntEnum):
    """A cueing threshold. Each point cues every finding that the lower points cue."""

    SPECIFIC = 1
    BALANCED = 2
    SENSITIVE = 3


class FindingKind(StrEnum):
    """The type of abnormality that a finding represents."""

    MASS = "mass"
    CALCIFICATIONS = "calcifications"


class Measurement(StrEnum):
    """A quantity that a finding may have. Each value is the name of the finding's attribute."""

    LONG_AXIS_MM = "long_axis_mm"
    SHORT_AXIS_MM = "short_axis_mm"
    AREA_MM2 = "area_mm2"
    VOLUME_MM3 = "volume_mm3"
    NIPPLE_DISTANCE_MM = "nipple_distance_mm"
    CALCIFICATION_COUNT = "calcification_count"
    ENHANCEMENT_HU = "enhancement_hu"


class Band(StrEnum):
    """A triage category of a score, in ascending order of suspicion."""

    LOW = "low"
    INTERMEDIATE = "intermediate"
    ELEVATED = "elevated"


class Density(StrEnum):
    """A BI-RADS breast composition category, in ascending order of density."""

    A = "a"
    B = "b"
    C = "c"
    D = "d"


class MassShape(StrEnum):
    """A BI-RADS mass shape."""

    OVAL = "oval"
    ROUND = "round"
    IRREGULAR = "irregular"


class MassMargin(StrEnum):
    """A BI-RADS mass margin."""

    CIRCUMSCRIBED = "circumscribed"
    OBSCURED = "obscured"
    MICROLOBULATED = "microlobulated"
    INDISTINCT = "indistinct"
    SPICULATED = "spiculated"


class Depth(StrEnum):
    """The third of the breast, between the nipple and the chest wall, that contains a lesion."""

    ANTERIOR = "anterior"
    MIDDLE = "middle"
    POSTERIOR = "posterior"
