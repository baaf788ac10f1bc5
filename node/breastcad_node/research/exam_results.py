"""A bundle's output for one labeled exam, reduced to the scores that the report needs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from breastcad.baselines.tan_tables import PairedExam
from breastcad.breast_ct.mass_segmentation import MassSegment
from breastcad.breast_ct.scan_scoring import MIN_MASS_LONG_AXIS_MM
from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.categories import Band, Density, FindingKind, OperatingPoint, Side
from breastcad.core.geometry import Floats
from breastcad.core.images import Mammogram, Volume
from breastcad.evaluation.froc import Detection, MatchResult, is_malignant_cluster, match_detections
from breastcad.mammography.pipeline import MammographyModels
from breastcad_node.reporting.report import Report, ReportedFinding

DEFAULT_POINT = "Default"

_POINT_NAMES = {
    OperatingPoint.SPECIFIC: "Specific",
    OperatingPoint.BALANCED: DEFAULT_POINT,
    OperatingPoint.SENSITIVE: "Sensitive",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class ExamResult:
    """The scores of one exam by one bundle.

    Attributes:
        score: The exam score, from 0 to 1.
        matches: All masses found, matched with the ground truth.
        cued_matches: The same for the cued findings, by operating point.
        cluster_matches, cued_cluster_matches: The same for calcification clusters, on the images
            that were searched for them.
        flagged: Whether `is_flagged` holds for the cued findings, by operating point.
        side: The breast that has the exam score.
        cancer_sides: The breasts that are known to have a cancer.
        masses_cued: Whether each CT mass that the model card would count has a cued finding.
        paired: The inputs of Tan's tables, if the exam has a left–right pair.
    """

    score: float
    matches: MatchResult
    cued_matches: Mapping[str, MatchResult]
    cluster_matches: MatchResult
    cued_cluster_matches: Mapping[str, MatchResult]
    flagged: Mapping[str, bool]
    band: Band | None = None
    side: Side | None = None
    density: Density | None = None
    cancer_sides: Sequence[Side] = ()
    masses_cued: Sequence[bool] = ()
    paired: PairedExam | None = None

    def get_matches(self, kind: FindingKind, point: str | None = None) -> MatchResult:
        """Return the matches of all findings of `kind`, or of those that `point` cues."""
        if kind is FindingKind.MASS:
            return self.cued_matches[point] if point else self.matches
        return self.cued_cluster_matches[point] if point else self.cluster_matches


def build_exam_result(case: LabeledCase, report: Report) -> ExamResult:
    """Match the findings of `report` with `case` at each operating point of its modality."""
    findings = report.findings
    assert report.exam_score is not None

    def match_findings(subset: Sequence[ReportedFinding]) -> MatchResult:
        masses = (finding for finding in subset if finding.kind is FindingKind.MASS)
        return match_detections(case, [to_detection(mass, case) for mass in masses])

    def match_clusters(subset: Sequence[ReportedFinding]) -> MatchResult:
        clusters = (item for item in subset if item.kind is FindingKind.CALCIFICATIONS)
        detections = [to_detection(cluster, case) for cluster in clusters]
        searched = select_searched_images(case, report, FindingKind.CALCIFICATIONS)
        return match_detections(searched, detections, is_target=is_malignant_cluster)

    cued = {DEFAULT_POINT: [finding for finding in findings if finding.cued]}
    if isinstance(case.images[0], Mammogram):
        cued = {
            name: [finding for finding in findings if _is_cued_at(finding, point)]
            for point, name in _POINT_NAMES.items()
        }
    return ExamResult(
        score=report.exam_score,
        matches=match_findings(findings),
        cued_matches={name: match_findings(subset) for name, subset in cued.items()},
        cluster_matches=match_clusters(findings),
        cued_cluster_matches={name: match_clusters(subset) for name, subset in cued.items()},
        flagged={name: is_flagged(case, subset) for name, subset in cued.items()},
        band=report.exam_band,
        side=report.exam_side,
        density=report.density,
        cancer_sides=_list_cancer_sides(case),
        masses_cued=_match_ct_masses(case, cued[DEFAULT_POINT]),
    )


def select_searched_images(case: LabeledCase, report: Report, kind: FindingKind) -> LabeledCase:
    """Return `case` with only the images on which `report` looked for `kind`, and their lesions."""
    excluded = {
        name for item in report.not_looked_for if kind in item.kinds for name in item.images
    }
    names = report.image_names if kind in report.looks_for else {}
    image_ids = {image_id for image_id, name in names.items() if name not in excluded}
    return replace(
        case,
        images=tuple(image for image in case.images if image.id in image_ids),
        lesions=tuple(lesion for lesion in case.lesions if lesion.image_id in image_ids),
        unlocated=case.unlocated & image_ids,
    )


def is_flagged(case: LabeledCase, findings: Sequence[ReportedFinding]) -> bool:
    """Return whether there is any finding, on the breast with the cancer if that is known."""
    sides = _list_cancer_sides(case)
    return any(not sides or finding.side in (*sides, None) for finding in findings)


def build_paired_exam(
    case: LabeledCase, matches: MatchResult, report: Report, models: MammographyModels
) -> PairedExam | None:
    """Return the inputs of Tan's tables, or None if `report` has no case score."""
    if report.case_score is None:
        return None
    return PairedExam(
        patient=case.patient,
        cancer=case.outcome is Outcome.MALIGNANT,
        view_scores=report.view_scores,
        fused=models.case_scorer.fuse_view_scores(report.view_scores),
        case_score=report.case_score,
        matches=matches,
    )


def to_detection(finding: ReportedFinding, case: LabeledCase) -> Detection:
    """Return `finding` as a scored point in the array indices of its image in `case`."""
    image = next(image for image in case.images if image.id == finding.image_id)
    if isinstance(image, Mammogram):
        return Detection(image.id, to_canonical_indices(image, finding.center), finding.score)
    return Detection(image.id, image.to_patient.inverse(finding.center_mm), finding.score)


def to_canonical_indices(image: Mammogram, points: ArrayLike) -> Floats:
    """Convert a report's (column, row) `points` to indices of `image.pixels`."""
    return image.to_stored.inverse(np.flip(points, axis=-1) - 0.5)


def _match_ct_masses(case: LabeledCase, findings: Sequence[ReportedFinding]) -> list[bool]:
    """Return whether `findings` hit each CT mass, benign or malignant, of the model card's size."""
    volumes = {image.id: image for image in case.images if isinstance(image, Volume)}

    def is_target(lesion: Lesion) -> bool:
        if (volume := volumes.get(lesion.image_id)) is None:
            return False
        segment = MassSegment.from_region(lesion.region, volume.to_patient)
        return segment.long_axis_mm >= MIN_MASS_LONG_AXIS_MM

    detections = [to_detection(finding, case) for finding in findings]
    scores = match_detections(case, detections, is_target=is_target).lesion_scores
    return np.isfinite(scores).tolist()


def _list_cancer_sides(case: LabeledCase) -> list[Side]:
    return sorted(
        side for side, value in case.breast_outcomes.items() if value is Outcome.MALIGNANT
    )


def _is_cued_at(finding: ReportedFinding, point: OperatingPoint) -> bool:
    return (finding.operating_point or math.inf) <= point
