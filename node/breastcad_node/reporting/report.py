"""The `Report`: everything that a study's results state, independent of any format.

These models are also the schema of result.json. They import no array, DICOM or network library,
so the dashboard and the admin commands can load a report. Scores are in the range 0 to 1. Points
are (column, row) in the stored image, with the center of the first pixel at (0.5, 0.5).
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer

from breastcad.core.categories import (
    Band,
    Density,
    Depth,
    FindingKind,
    MassMargin,
    MassShape,
    OperatingPoint,
    Side,
    View,
)
from breastcad_node.reporting.labels import KIND_LABELS, RESEARCH_USE, SOFTWARE_VERSION
from breastcad_node.reporting.outcome import ResultFormat, Status

type Point = tuple[float, float]

_MAMMOGRAM_KEYS = ("area_mm2", "nipple_distance_mm")
_VOLUME_KEYS = ("series_instance_uid", "frame", "center_mm", "volume_mm3", "enhancement_hu")


class ReportedFinding(BaseModel, frozen=True):
    """A finding on one mammogram, or in one CT series at the slice through its center.

    A finding that could not be segmented is a point, with an empty `outline` and no sizes.

    Attributes:
        lesion: A number from 1, unique in the study, shared by the views of one lesion.
        long_axis: The two end points of the long axis, on mammograms.
        operating_point: The lowest operating point that cues the finding.
        center_mm: The position in patient coordinates, in CT.
        enhancement_hu: The mean rise from the series without contrast agent, in CT.
        frame: The frame number from 1, in a multi-frame CT object.
        calcifications: The center of each calcification in a cluster, the most certain first.
        mass_lesion: For a cluster, the `lesion` of the cued mass that contains it.
        drivers: Always empty.
    """

    kind: FindingKind = FindingKind.MASS
    lesion: int
    sop_instance_uid: str
    series_instance_uid: str | None = None
    frame: int | None = None
    side: Side | None
    view: View | None = None
    location: str | None = None
    depth: Depth | None = None
    shape: MassShape | None = None
    margin: MassMargin | None = None
    score: float
    cued: bool
    marked: bool
    operating_point: OperatingPoint | None = None
    detection: float
    malignancy: float
    drivers: tuple[str, ...] = ()
    long_axis_mm: float | None = None
    short_axis_mm: float | None = None
    area_mm2: float | None = None
    volume_mm3: float | None = None
    enhancement_hu: float | None = None
    nipple_distance_mm: float | None = None
    calcification_count: int | None = None
    mass_lesion: int | None = None
    center_mm: tuple[float, float, float] | None = None
    center: Point
    long_axis: tuple[Point, ...] = ()
    outline: tuple[Point, ...] = ()
    calcifications: tuple[Point, ...] = ()

    @property
    def image_id(self) -> str:
        """The Series Instance UID in CT, and the SOP Instance UID on a mammogram."""
        return self.series_instance_uid or self.sop_instance_uid

    @property
    def name(self) -> str:
        """The name of the lesion, such as "Mass 1"."""
        return f"{KIND_LABELS[self.kind].title} {self.lesion}"

    @model_serializer(mode="wrap")
    def _omit_other_modality(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        omitted = _MAMMOGRAM_KEYS if self.series_instance_uid else _VOLUME_KEYS
        return {key: value for key, value in serialize(self).items() if key not in omitted}


class SearchedMammogram(BaseModel, frozen=True):
    """A mammogram that at least one algorithm searched."""

    sop_instance_uid: str
    side: Side
    view: View
    synthetic: bool = False


class SearchedSeries(BaseModel, frozen=True):
    """A CT series that at least one algorithm searched.

    Attributes:
        contrast: Whether its header states that contrast agent was given.
        unenhanced_series_uid: The series from which enhancement was measured.
        enhancement_failure: Why that failed, although there was such a series.
    """

    series_instance_uid: str
    series_number: int | None = None
    side: Side | None
    slices: int
    contrast: bool = False
    unenhanced_series_uid: str | None = None
    enhancement_failure: str | None = None

    @property
    def name(self) -> str:
        """The name in reports, such as "CT series 2"."""
        return "CT" if self.series_number is None else f"CT series {self.series_number}"


class UnusedInstance(BaseModel, frozen=True, from_attributes=True):
    """An object that was received and not analyzed. The UID of a damaged file is empty."""

    sop_instance_uid: str
    reason: str


class CoverageGap(BaseModel, frozen=True):
    """Images of one breast that were not searched, in whole or in part, for one reason.

    Attributes:
        side: None if the images do not state exactly one side.
        images: The distinct names, such as "RCC", of those images that can be named.
        sop_instance_uids: One for each object. Empty if the gap is a part of a searched image.
    """

    side: Side | None
    images: tuple[str, ...] = ()
    reason: str
    sop_instance_uids: tuple[str, ...] = ()


class BreastReport(BaseModel, frozen=True):
    """The score and the coverage of one breast. `searched` has names such as "RCC"."""

    score: float | None = None
    imaged: bool = False
    searched: tuple[str, ...] = ()
    not_searched: tuple[CoverageGap, ...] = ()


class Exclusion(BaseModel, frozen=True):
    """Searched images to which one algorithm does not apply. It is not a coverage gap."""

    kinds: tuple[FindingKind, ...]
    images: tuple[str, ...]
    reason: str


class ResultFile(BaseModel, frozen=True):
    """A DICOM result in the directory of result.json."""

    file: str
    formats: tuple[ResultFormat, ...]
    sop_instance_uid: str


@dataclass(frozen=True)
class Lesion:
    """The cued findings that show one lesion, best first, and the names of their images."""

    findings: tuple[ReportedFinding, ...]
    image_names: tuple[str, ...]

    @property
    def best(self) -> ReportedFinding:
        """The finding with the highest score, which describes the lesion."""
        return self.findings[0]

    @property
    def score(self) -> float:
        """The only score that is displayed for the lesion, on every view."""
        return self.best.score

    @property
    def marked(self) -> bool:
        """Whether a radiologist indicated the lesion on any view."""
        return any(finding.marked for finding in self.findings)


class Report(BaseModel, frozen=True):
    """The result of one analysis of one study. docs/analyze.md describes each field."""

    status: Status
    reason: str | None = None
    partial: bool = False
    exam_score: float | None = None
    exam_band: Band | None = None
    exam_side: Side | None = None
    density: Density | None = None
    glandular_fraction: float | None = None
    breasts: dict[Side, BreastReport]
    not_searched: tuple[CoverageGap, ...] = ()
    looks_for: tuple[FindingKind, ...] = (FindingKind.MASS,)
    not_looked_for: tuple[Exclusion, ...] = ()
    version: int = 1
    replaces: tuple[str, ...] = ()
    use: str = RESEARCH_USE
    software_version: str = SOFTWARE_VERSION
    bundle: str
    evidence: str | None = None
    operating_point: str | None = None
    case_score: float | None = None
    view_scores: dict[View, float] = {}
    missing_scores: tuple[str, ...] = ()
    cancer_probability: dict[str, float] | None = None
    probability_basis: dict[str, str] = {}
    findings: tuple[ReportedFinding, ...] = ()
    images: tuple[SearchedMammogram, ...] = ()
    series: tuple[SearchedSeries, ...] = ()
    failed: tuple[UnusedInstance, ...] = ()
    skipped: tuple[UnusedInstance, ...] = ()
    unplaced_marks: tuple[UnusedInstance, ...] = ()
    failed_formats: dict[ResultFormat, str] = {}
    objects: tuple[ResultFile, ...] = ()

    @property
    def analyzed(self) -> bool:
        """Whether any image was searched."""
        return self.status is Status.ANALYZED

    @property
    def image_names(self) -> dict[str, str]:
        """The name of each searched mammogram and CT series, by its UID."""
        return name_images(self.images, self.series)

    @property
    def cued_findings(self) -> list[ReportedFinding]:
        """The findings that are displayed, in descending order of score."""
        return [finding for finding in self.findings if finding.cued]

    @property
    def lesions(self) -> list[Lesion]:
        """The lesions that have a cued finding, in the order of their numbers."""
        names, groups = self.image_names, defaultdict(list)
        for finding in self.cued_findings:
            groups[finding.lesion].append(finding)
        return [
            Lesion(tuple(group), tuple(sorted(names[finding.image_id] for finding in group)))
            for _, group in sorted(groups.items())
        ]

    def get_cued_findings(self, image_id: str) -> list[ReportedFinding]:
        """Return the cued findings of the mammogram or CT series whose UID is `image_id`."""
        return [finding for finding in self.cued_findings if finding.image_id == image_id]

    def get_lesion_score(self, finding: ReportedFinding) -> float:
        """Return the score to display for `finding`: its lesion's if cued, else its own."""
        if not finding.cued:
            return finding.score
        return max(view.score for view in self.cued_findings if view.lesion == finding.lesion)


def name_images(
    mammograms: tuple[SearchedMammogram, ...], series: tuple[SearchedSeries, ...]
) -> dict[str, str]:
    """Return a name such as "LCC" for each UID. Repeated views are numbered in the given order."""
    totals = Counter(image.side + image.view for image in mammograms)
    counts: Counter[str] = Counter()
    names = {}
    for image in mammograms:
        name = image.side + image.view
        counts[name] += 1
        names[image.sop_instance_uid] = name if totals[name] == 1 else f"{name} {counts[name]}"
    return names | {item.series_instance_uid: item.name for item in series}
