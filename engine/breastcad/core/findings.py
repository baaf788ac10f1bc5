"""Findings, and the results that algorithms return. Every score is in the range 0 to 1."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from breastcad.core.assessments import Assessment
from breastcad.core.categories import (
    Depth,
    FindingKind,
    MassMargin,
    MassShape,
    Measurement,
    OperatingPoint,
    View,
)
from breastcad.core.geometry import Floats, Region


@dataclass(frozen=True, eq=False, kw_only=True)
class Finding:
    """A candidate lesion on one image, cued or not.

    A finding that could not be segmented is a point: its outline and sizes are None.

    Attributes:
        lesion: A number from 1, shared by the findings of one kind that show the same lesion.
        detection: The detector's confidence that a lesion of this kind is present.
        malignancy: The classifier's output, given that the lesion is present.
        score: The combination of all stages, which ranks findings and determines `cued`.
        marked: Whether a radiologist marked the finding, in which case it is always cued.
        shape, margin: None if undetermined.
        drivers: Always empty.
    """

    image_id: str
    kind: FindingKind = FindingKind.MASS
    lesion: int
    detection: float
    malignancy: float
    score: float
    cued: bool
    long_axis_mm: float | None
    short_axis_mm: float | None = None
    marked: bool = False
    shape: MassShape | None = None
    margin: MassMargin | None = None
    drivers: tuple[str, ...] = ()

    @property
    def measurements(self) -> dict[Measurement, float]:
        """The measurements that this finding has, in the order of `Measurement`."""
        values = {measurement: getattr(self, measurement, None) for measurement in Measurement}
        return {measurement: value for measurement, value in values.items() if value is not None}


@dataclass(frozen=True, eq=False, kw_only=True)
class MammogramFinding(Finding):
    """A finding whose points are (row, column) indices of the `Mammogram` that was analyzed.

    Attributes:
        outline: A polygon that does not repeat its first vertex.
        long_axis, short_axis: The two end points of each axis.
        operating_point: The lowest operating point that cues the finding, or None.
        location: The position in words, such as "upper outer quadrant, 2 o'clock".
        quadrant, clock_hour, depth: The parts of the position that are known.
        calcifications: The center of each calcification in a cluster, the most certain first.
        mass_lesion: For a cluster, the `lesion` of the cued mass that contains it, once
            `link_to_masses` has combined the algorithms' findings.
    """

    center: Floats
    outline: Floats | None
    long_axis: Floats | None
    short_axis: Floats | None = None
    area_mm2: float | None
    operating_point: OperatingPoint | None
    location: str
    quadrant: str | None = None
    clock_hour: int | None = None
    depth: Depth | None = None
    nipple_distance_mm: float
    calcification_count: int | None = None
    calcifications: Floats | None = None
    mass_lesion: int | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class VolumeFinding(Finding):
    """A finding whose `center_mm` is in patient coordinates and `region` in stored voxels.

    Attributes:
        enhancement_hu: The mean rise from the unenhanced scan, or None without one.
        operating_point: The lowest operating point that cues the finding, or None.
    """

    center_mm: Floats
    region: Region | None
    volume_mm3: float | None
    enhancement_hu: float | None = None
    operating_point: OperatingPoint | None = None


@dataclass(frozen=True, kw_only=True)
class UnsearchedImage:
    """An image that an algorithm accepted but did not search.

    Attributes:
        reason: A lowercase clause that names the cause, suitable for a report.
        is_failure: False if the algorithm does not apply to the image, for example because its
            pixels are too coarse. Only a failure makes a result partial.
    """

    image_id: str
    reason: str
    is_failure: bool = True


@dataclass(frozen=True, eq=False, kw_only=True)
class AlgorithmResult:
    """The output of one algorithm for one exam.

    Every image of the algorithm's modality is in either `searched_image_ids` or `unsearched`.

    Attributes:
        findings: In descending order of score.
        assessments: One for each searched breast of known side, and one for the exam.
        evidence: A plain statement of what the models have been shown to do.
    """

    findings: tuple[Finding, ...]
    assessments: tuple[Assessment, ...] = ()
    searched_image_ids: tuple[str, ...] = ()
    unsearched: tuple[UnsearchedImage, ...] = ()
    evidence: str


@dataclass(frozen=True, eq=False, kw_only=True)
class MammographyResult(AlgorithmResult):
    """The result of the mammographic mass search, with its bilateral scores.

    Attributes:
        case_score: None if no standard view has a left and right pair.
        view_scores: An entry for each standard view that has a left and right pair.
        missing_scores: A sentence for each score that could not be computed.
    """

    findings: tuple[MammogramFinding, ...]
    case_score: float | None
    view_scores: Mapping[View, float]
    missing_scores: tuple[str, ...]
    operating_point: OperatingPoint


@dataclass(frozen=True, eq=False, kw_only=True)
class VolumeResult(AlgorithmResult):
    """The result of the breast CT mass search.

    Attributes:
        unregistered: By volume ID, why its unenhanced scan gave no enhancement.
    """

    findings: tuple[VolumeFinding, ...]
    operating_point: OperatingPoint = OperatingPoint.BALANCED
    unregistered: Mapping[str, str] = field(default_factory=dict)
