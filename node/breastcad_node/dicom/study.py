"""A study's images as the readers produce them, and its result as the writers receive it."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydicom import Dataset

from breastcad.core.categories import FindingKind, Side, View
from breastcad.core.findings import AlgorithmResult, Finding, VolumeFinding
from breastcad.core.geometry import Region
from breastcad.core.images import Mammogram, Volume
from breastcad_node.reporting.outcome import ResultObject
from breastcad_node.reporting.report import Report, ReportedFinding


@dataclass(frozen=True, eq=False)
class SourceMammogram:
    """A canonical image, whose `id` is its SOP Instance UID, and its header without pixel data.

    Attributes:
        unsearched: The reason why a part of the breast is missing from `image`, or None.
    """

    header: Dataset
    image: Mammogram
    synthetic: bool = False
    unsearched: str | None = None


@dataclass(frozen=True, eq=False)
class SourceVolume:
    """A canonical volume, whose `id` is its Series Instance UID, and one header for each slice.

    Attributes:
        unsearched: The reason why a part of the breast is missing from `volume`, or None.
        has_contrast: Whether the header states that contrast agent was given.
        equivalent_headers: The files of the other series of this breast, which were not searched.
    """

    headers: tuple[Dataset, ...]
    volume: Volume
    unsearched: str | None = None
    has_contrast: bool = False
    equivalent_headers: tuple[Dataset, ...] = ()


@dataclass(frozen=True, eq=False)
class FailedImage:
    """A breast image that should have been searched and was not.

    The header of a damaged file is empty. `side` and `view` are None if absent or in conflict.
    """

    header: Dataset
    reason: str
    side: Side | None = None
    view: View | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class AnalyzedStudy:
    """A `Report`, and the headers, pixels and masks that the DICOM writers need beside it.

    Attributes:
        identity: The source of patient and study attributes, or None if no result can be filed.
        mammograms, volumes: The searched images.
        unsearched_images: The other images in a coverage gap that a result can reference.
        results: The output of each algorithm that ran, by algorithm name.
        searched_ids: For each kind of finding, the ids of the images that were searched for it.
        failed_ids: For each kind of finding, the ids of the images whose search is incomplete.
        findings: The engine's form of each reported finding, by image id and lesion number.
        replaces: The objects of the study's earlier results.
    """

    report: Report
    identity: Dataset | None
    mammograms: tuple[SourceMammogram, ...]
    volumes: tuple[SourceVolume, ...]
    unsearched_images: tuple[FailedImage, ...]
    results: Mapping[str, AlgorithmResult]
    searched_ids: Mapping[FindingKind, frozenset[str]]
    failed_ids: Mapping[FindingKind, frozenset[str]]
    findings: Mapping[tuple[str, int], Finding]
    replaces: tuple[ResultObject, ...]

    @property
    def headers(self) -> list[Dataset]:
        """The header of every image that the report describes, searched or not."""
        return [
            *(source.header for source in self.mammograms),
            *(header for source in self.volumes for header in source.headers),
            *(image.header for image in self.unsearched_images),
        ]

    @property
    def images(self) -> dict[str, Mammogram | Volume]:
        """The searched mammograms and volumes, by id."""
        mammograms = {source.image.id: source.image for source in self.mammograms}
        return {**mammograms, **{source.volume.id: source.volume for source in self.volumes}}

    def get_region(self, finding: ReportedFinding) -> Region | None:
        """Return the voxels of `finding`, or None if it is a point or is not in a volume."""
        source = self.findings[finding.image_id, finding.lesion]
        return source.region if isinstance(source, VolumeFinding) else None
