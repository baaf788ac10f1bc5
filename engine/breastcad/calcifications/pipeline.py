"""The calcification search of one exam: spots, windows, clusters, cueing and linking."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from torch import nn

from breastcad.calcifications.spec import (
    DEFAULT_SCORE_SCALE,
    MAX_SPACING_MM,
    CalcificationSpec,
    ScoreScale,
)
from breastcad.calcifications.spots import SPACING_MM, SpotNetwork
from breastcad.calcifications.windows import (
    WindowNetwork,
    find_windows,
    predict_features,
    select_best_windows,
)
from breastcad.core.assessments import Assessment, merge_assessments
from breastcad.core.categories import Band, FindingKind, OperatingPoint, Side
from breastcad.core.exam import Exam
from breastcad.core.findings import AlgorithmResult, MammogramFinding, UnsearchedImage
from breastcad.core.geometry import Floats
from breastcad.core.images import Mammogram
from breastcad.core.parallel import map_in_threads
from breastcad.core.planar import find_longest_chord
from breastcad.mammography.implants import exclude_implant
from breastcad.mammography.lesion_linking import link_lesions
from breastcad.mammography.outline_axes import find_short_axis, measure_axis_mm
from breastcad.mammography.position import Position, compute_positions, locate_lesion
from breastcad.mammography.spec import MammographySpec

_MAX_CLUSTERS_PER_IMAGE = 4
_MIN_DETECTION = 0.005
_OUTLINE_MARGIN_MM = 1.5  # So that the outline hides no calcification.
_MARGIN_DIRECTIONS = np.array([(np.cos(a), np.sin(a)) for a in np.arange(12) * np.pi / 6])


@dataclass(frozen=True, eq=False, kw_only=True)
class _Cluster:
    """A scored cluster. `center` and `points`, its calcifications, are indices of `image`."""

    image: Mammogram
    position: Position
    center: Floats
    points: Floats
    detection: float
    malignancy: float
    suspicion: float

    @property
    def image_id(self) -> str:
        return self.image.id


class CalcificationModels(nn.Module):
    """The `Algorithm` that searches mammograms for clusters of fine calcifications.

    Attributes:
        score_scale: Loading a bundle sets it to the scale of that bundle's mass search.
    """

    finding_kinds = frozenset({FindingKind.CALCIFICATIONS})
    spacings_mm = (SPACING_MM,)

    def __init__(self, spec: CalcificationSpec) -> None:
        super().__init__()
        self.spec = spec
        self.score_scale = DEFAULT_SCORE_SCALE
        self.spot_network = SpotNetwork()
        self.window_networks = nn.ModuleList(
            WindowNetwork() for _ in range(spec.window_network_count)
        )

    def adopt_score_scale(self, mass_spec: MammographySpec) -> None:
        """Put scores and bands on the scale of the mass search that has `mass_spec`."""
        thresholds = mass_spec.cueing.without_case_score
        self.score_scale = ScoreScale(thresholds=thresholds, bands=mass_spec.bands)

    def accepts(self, exam: Exam) -> bool:
        """Return whether `exam` has a mammogram."""
        return bool(exam.mammograms)

    def analyze(
        self, exam: Exam, *, operating_point: OperatingPoint = OperatingPoint.BALANCED
    ) -> AlgorithmResult:
        """Search the mammograms of `exam` whose pixels are fine enough, and cue clusters."""
        images = [image for image in exam.mammograms if has_fine_pixels(image)]
        clusters = [item for found in map_in_threads(self._find_clusters, images) for item in found]
        clusters.sort(key=lambda cluster: -cluster.suspicion)
        findings = self._build_findings(clusters, operating_point)
        sides = {image.id: image.side for image in images}
        breasts = [
            self._assess_breast(side, [item for item in findings if sides[item.image_id] is side])
            for side in dict.fromkeys(sides.values())
        ]
        whole = merge_assessments(Assessment(score=item.score, band=item.band) for item in breasts)
        return AlgorithmResult(
            findings=findings,
            assessments=(*breasts, *whole.values()),
            searched_image_ids=tuple(sides),
            unsearched=tuple(
                _exclude_coarse_image(image) for image in exam.mammograms if image.id not in sides
            ),
            evidence=self.spec.evidence,
        )

    def _find_clusters(self, image: Mammogram) -> list[_Cluster]:
        fine = exclude_implant(image).resample(SPACING_MM)
        windows = find_windows(fine.pixels, fine.breast, self.spot_network)
        features = predict_features(windows.features, windows.planes, self.window_networks)
        scores = self.spec.scorer.score_windows(features)
        rows = select_best_windows(windows.groups, scores.suspicion)[:_MAX_CLUSTERS_PER_IMAGE]
        rows = rows[scores.detection[rows] > _MIN_DETECTION]
        if not rows.size:
            return []
        to_image = fine.get_transform_to(image)
        centers = list(to_image(windows.centers[rows]))
        return [
            _Cluster(
                image=image,
                position=position,
                center=center,
                points=to_image(windows.members[row]),
                detection=float(scores.detection[row]),
                malignancy=float(scores.malignancy[row]),
                suspicion=float(scores.suspicion[row]),
            )
            for row, center, position in zip(
                rows, centers, compute_positions(image, centers), strict=True
            )
        ]

    def _build_findings(
        self, clusters: Sequence[_Cluster], operating_point: OperatingPoint
    ) -> tuple[MammogramFinding, ...]:
        """Link and measure `clusters`. A cued one is located from cued ones only."""
        points = [self.spec.find_operating_point(cluster.suspicion) for cluster in clusters]
        cued = [point is not None and point <= operating_point for point in points]
        lesions = link_lesions(clusters, cued=cued, linkable=[bool(point) for point in points])
        findings = []
        for cluster, point, is_cued, lesion in zip(clusters, points, cued, lesions, strict=True):
            location = locate_lesion(
                [
                    other.position
                    for other, is_other_cued, number in zip(clusters, cued, lesions, strict=True)
                    if number == lesion and (is_other_cued or not is_cued)
                ]
            )
            spacing_mm = cluster.image.spacing_mm
            outline = _build_outline(cluster)
            long_axis = find_longest_chord(outline)
            short_axis = find_short_axis(outline, long_axis)
            # The extent is measured between the outermost calcifications, inside the outline.
            long_axis, short_axis = (
                _shorten_axis(axis, spacing_mm) for axis in (long_axis, short_axis)
            )
            findings.append(
                MammogramFinding(
                    image_id=cluster.image_id,
                    kind=FindingKind.CALCIFICATIONS,
                    lesion=lesion,
                    detection=cluster.detection,
                    malignancy=cluster.malignancy,
                    score=self.score_scale.convert_suspicion(
                        cluster.suspicion, self.spec.thresholds
                    ),
                    cued=is_cued,
                    operating_point=point,
                    center=cluster.center,
                    outline=outline,
                    long_axis=long_axis,
                    short_axis=short_axis,
                    long_axis_mm=measure_axis_mm(long_axis, spacing_mm),
                    short_axis_mm=measure_axis_mm(short_axis, spacing_mm),
                    area_mm2=cv2.contourArea(outline.astype(np.float32)) * spacing_mm**2,
                    location=location.description,
                    quadrant=location.quadrant,
                    clock_hour=location.clock_hour,
                    depth=location.depth,
                    nipple_distance_mm=cluster.position.distance_mm,
                    calcification_count=len(cluster.points),
                    calcifications=cluster.points,
                )
            )
        return tuple(findings)

    def _assess_breast(self, side: Side, findings: Sequence[MammogramFinding]) -> Assessment:
        """A breast with a cued cluster is never `Band.LOW`."""
        score = max((finding.score for finding in findings), default=0.0)
        band = self.score_scale.bands.classify(score)
        if band is Band.LOW and any(finding.cued for finding in findings):
            band = Band.INTERMEDIATE
        return Assessment(side=side, score=score, band=band)


def has_fine_pixels(image: Mammogram) -> bool:
    """Return whether the stored pixels of `image` are fine enough to show calcifications."""
    return round(image.native_spacing_mm, 3) <= MAX_SPACING_MM


def _exclude_coarse_image(image: Mammogram) -> UnsearchedImage:
    reason = (
        f"the pixels are too coarse, at {image.native_spacing_mm:.2g} mm; the limit is "
        f"{MAX_SPACING_MM} mm"
    )
    return UnsearchedImage(image_id=image.id, reason=reason, is_failure=False)


def _build_outline(cluster: _Cluster) -> Floats:
    """Return the convex hull of the center and the calcifications, with a margin."""
    offsets = _MARGIN_DIRECTIONS * _OUTLINE_MARGIN_MM / cluster.image.spacing_mm
    points = np.vstack([cluster.points, cluster.center])[:, None] + offsets
    points = points.reshape(-1, 2).clip(0, np.subtract(cluster.image.pixels.shape, 1))
    return cv2.convexHull(points.astype(np.float32))[:, 0].astype(float)


def _shorten_axis(axis: Floats, spacing_mm: float) -> Floats:
    """Remove the outline's margin from both ends of `axis`, leaving at least 1 mm."""
    length_mm = float(np.linalg.norm(axis[1] - axis[0])) * spacing_mm
    fraction = max(length_mm - 2 * _OUTLINE_MARGIN_MM, 1) / length_mm
    return axis.mean(axis=0) + (axis - axis.mean(axis=0)) * fraction
