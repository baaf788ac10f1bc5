"""The mass search of one exam: detection, characterization, scoring, cueing and linking."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import nn

from breastcad.characterization.characterizer import Characterizer
from breastcad.core.algorithm import BandThresholds
from breastcad.core.assessments import Assessment, merge_assessments
from breastcad.core.categories import Band, FindingKind, OperatingPoint, Side, View
from breastcad.core.exam import Exam
from breastcad.core.findings import MammogramFinding, MammographyResult
from breastcad.core.geometry import Floats
from breastcad.core.images import STANDARD_VIEWS, Mammogram
from breastcad.core.marks import Mark
from breastcad.core.parallel import map_in_threads
from breastcad.core.planar import find_longest_chord
from breastcad.mammography.case_score import BilateralPairs, CaseScorer, find_bilateral_pairs
from breastcad.mammography.detection.learned import LearnedDetector
from breastcad.mammography.detection.topographic import TopographicDetector
from breastcad.mammography.lesion_linking import link_lesions
from breastcad.mammography.mass_characterization import FIXED_SAMPLING
from breastcad.mammography.outline_axes import find_short_axis, measure_axis_mm
from breastcad.mammography.position import locate_lesion
from breastcad.mammography.score_fusion import compute_breast_scores, compute_case_features
from breastcad.mammography.spec import MammographySpec
from breastcad.mammography.view_candidates import Detector, ViewCandidate, detect_candidates


class MammographyModels(nn.Module):
    """The `Algorithm` that searches mammograms for masses."""

    finding_kinds = frozenset({FindingKind.MASS})

    def __init__(self, spec: MammographySpec) -> None:
        super().__init__()
        self.spec = spec
        self.detector: Detector = (
            TopographicDetector()
            if spec.detector == "topographic"
            else LearnedDetector(spec.detector)
        )
        self.characterizer = Characterizer(spec.characterizer)
        self.case_scorer = CaseScorer(spec.case_scorer)

    @property
    def spacings_mm(self) -> tuple[float, ...]:
        """The input spacings of the detector and of the characterizer."""
        sampling = self.characterizer.spec.patch_sampling or FIXED_SAMPLING
        return (*self.detector.spacings_mm, sampling.source_spacing_mm)

    def accepts(self, exam: Exam) -> bool:
        """Return whether `exam` has a mammogram."""
        return bool(exam.mammograms)

    def analyze(
        self, exam: Exam, *, operating_point: OperatingPoint = OperatingPoint.BALANCED
    ) -> MammographyResult:
        """Search the mammograms of `exam`, and cue findings at `operating_point`."""
        return analyze_mammograms(
            exam.mammograms, self, operating_point=operating_point, marks=exam.marks
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _ScoredCandidate:
    candidate: ViewCandidate
    score: float
    operating_point: OperatingPoint | None
    cued: bool


def analyze_mammograms(
    images: Sequence[Mammogram],
    models: MammographyModels,
    *,
    operating_point: OperatingPoint = OperatingPoint.BALANCED,
    marks: Sequence[Mark] = (),
) -> MammographyResult:
    """Search one patient's mammograms for masses.

    Args:
        images: The canonical images, in acquisition order.
        models: The trained models, such as `Bundle.load().mammography`.
        operating_point: The threshold at which findings are cued.
        marks: Points to characterize and cue regardless of their score.

    Returns:
        Every candidate as a finding, cued or not, and an assessment of each breast and the exam.
    """
    spec = models.spec
    detect = partial(
        detect_candidates,
        detector=models.detector,
        characterizer=models.characterizer,
        marks=marks,
        is_cueable=partial(_is_cueable, spec=spec),
    )
    candidates = [candidate for found in map_in_threads(detect, images) for candidate in found]
    lesion_scores = spec.lesion_scorer.score_candidates(candidates)
    pairs = find_bilateral_pairs(images)
    case_score, view_scores = _score_case(models, pairs, candidates, lesion_scores)

    scored_candidates = []
    for index in np.argsort(-lesion_scores, kind="stable"):
        candidate, score = candidates[index], float(lesion_scores[index])
        point = spec.cueing.find_operating_point(score, case_score)
        point = min(OperatingPoint) if candidate.marked else point
        cued = point is not None and point <= operating_point
        scored_candidates.append(
            _ScoredCandidate(candidate=candidate, score=score, operating_point=point, cued=cued)
        )
    sides = dict.fromkeys(image.side for image in images)
    breast_scores = compute_breast_scores(candidates, lesion_scores, sides)
    return MammographyResult(
        findings=_build_findings(scored_candidates, images),
        assessments=_build_assessments(breast_scores, scored_candidates, spec.bands),
        searched_image_ids=tuple(image.id for image in images),
        case_score=case_score,
        view_scores=view_scores,
        missing_scores=_describe_missing_scores(pairs),
        operating_point=operating_point,
        evidence=spec.evidence,
    )


def _is_cueable(candidate: ViewCandidate, spec: MammographySpec) -> bool:
    """Return whether any operating point cues `candidate` without support from other views."""
    (score,) = spec.lesion_scorer.score_candidates([candidate])
    return spec.cueing.find_operating_point(score, case_score=None) is not None


def _score_case(
    models: MammographyModels,
    pairs: BilateralPairs,
    candidates: Sequence[ViewCandidate],
    lesion_scores: Floats,
) -> tuple[float | None, dict[View, float]]:
    """Return the case score, and the view scores whose networks were validated."""
    texture_score, view_scores = models.case_scorer.score_pairs(pairs, candidates)
    if texture_score is None:
        return None, {}
    features = compute_case_features(texture_score, candidates, lesion_scores)
    validated_views = models.spec.case_scorer.validated_views
    return (
        models.spec.case_model.predict_scores(features).item(),
        {view: score for view, score in view_scores.items() if view in validated_views},
    )


def _build_findings(
    scored_candidates: Sequence[_ScoredCandidate], images: Sequence[Mammogram]
) -> tuple[MammogramFinding, ...]:
    """Link and measure `scored_candidates`, which are in descending order of score.

    The location and descriptors of a cued finding come from cued findings only, because a report
    does not show the others.
    """
    spacings_mm = {image.id: image.spacing_mm for image in images}
    lesion_numbers = link_lesions(
        [scored.candidate for scored in scored_candidates],
        cued=[scored.cued for scored in scored_candidates],
        linkable=[scored.operating_point is not None for scored in scored_candidates],
    )
    findings = []
    for scored, lesion in zip(scored_candidates, lesion_numbers, strict=True):
        members = [
            other.candidate
            for other, other_lesion in zip(scored_candidates, lesion_numbers, strict=True)
            if other_lesion == lesion and (other.cued or not scored.cued)
        ]
        spacing_mm = spacings_mm[scored.candidate.image_id]
        findings.append(_build_finding(scored, lesion, members, spacing_mm))
    return tuple(findings)


def _build_finding(
    scored: _ScoredCandidate, lesion: int, members: Sequence[ViewCandidate], spacing_mm: float
) -> MammogramFinding:
    candidate = scored.candidate
    location = locate_lesion([member.position for member in members])
    long_axis = short_axis = None
    if candidate.outline is not None:
        long_axis = find_longest_chord(candidate.outline)
        short_axis = find_short_axis(candidate.outline, long_axis)
    return MammogramFinding(
        image_id=candidate.image_id,
        lesion=lesion,
        detection=candidate.detection,
        malignancy=candidate.malignancy,
        score=scored.score,
        cued=scored.cued,
        operating_point=scored.operating_point,
        marked=candidate.marked,
        center=candidate.center,
        outline=candidate.outline,
        long_axis=long_axis,
        short_axis=short_axis,
        long_axis_mm=measure_axis_mm(long_axis, spacing_mm),
        short_axis_mm=measure_axis_mm(short_axis, spacing_mm),
        area_mm2=candidate.area_mm2,
        shape=next((member.shape for member in members if member.shape), None),
        margin=next((member.margin for member in members if member.margin), None),
        location=location.description,
        quadrant=location.quadrant,
        clock_hour=location.clock_hour,
        depth=location.depth,
        nipple_distance_mm=candidate.position.distance_mm,
    )


def _build_assessments(
    breast_scores: Mapping[Side, float],
    scored_candidates: Sequence[_ScoredCandidate],
    bands: BandThresholds,
) -> tuple[Assessment, ...]:
    """Assess each breast, then the exam. A breast with a cued finding is never `Band.LOW`."""
    cued_sides = {scored.candidate.position.side for scored in scored_candidates if scored.cued}
    breasts = []
    for side, score in breast_scores.items():
        band = bands.classify(score)
        if band is Band.LOW and side in cued_sides:
            band = Band.INTERMEDIATE
        breasts.append(Assessment(side=side, score=score, band=band))
    exam = merge_assessments(Assessment(score=breast.score, band=breast.band) for breast in breasts)
    return (*breasts, *exam.values())


def _describe_missing_scores(pairs: BilateralPairs) -> tuple[str, ...]:
    if not pairs:
        return (
            "No case score: the exam has no left and right pair of CC or MLO views, "
            "so masses are cued on their own scores.",
        )
    return tuple(
        f"No {view} score: the exam has no left and right pair of {view} views."
        for view in STANDARD_VIEWS
        if view not in pairs
    )
