"""The model card's figures for mammography, measured on labeled validation cases."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from breastcad.core.algorithm import BandThresholds
from breastcad.core.cases import LabeledCase, Outcome
from breastcad.core.categories import Band, Side
from breastcad.core.geometry import Floats
from breastcad.core.grouping import group_by_key
from breastcad.core.images import Mammogram
from breastcad.evaluation.auc import auc
from breastcad.evaluation.bootstrap import bootstrap
from breastcad.evaluation.curves import bootstrap_froc, estimate_auc, estimate_proportion
from breastcad.evaluation.estimates import Interval
from breastcad.evaluation.figures import Figure
from breastcad.evaluation.froc import (
    Detection,
    Froc,
    MatchResult,
    find_hit_lesions,
    match_detections,
)
from breastcad.mammography.cueing import Thresholds
from breastcad.mammography.lesion_linking import link_lesions
from breastcad.mammography.score_fusion import compute_breast_scores
from breastcad.mammography.view_candidates import ViewCandidate

FALSE_MARK_RATES = (0.35, 0.71)


@dataclass(frozen=True, eq=False)
class ScoredCase:
    """A labeled case, with its candidates and a score for each."""

    case: LabeledCase[Mammogram]
    candidates: Sequence[ViewCandidate]
    scores: Floats

    @property
    def exam_score(self) -> float:
        """The highest score, or 0 without candidates."""
        return float(self.scores.max(initial=0))

    def count_cued_lesions(self, threshold: float) -> int:
        """Count the lesions that score above `threshold`; one seen on two views counts once."""
        cued = [self.candidates[i] for i in np.argsort(-self.scores) if self.scores[i] > threshold]
        return len(set(link_lesions(cued, cued=[True] * len(cued), linkable=[True] * len(cued))))

    def match_normal_images(self) -> MatchResult:
        """Return the candidates on the case's normal images, all of which are false marks."""
        image_ids = find_normal_image_ids(self.case)
        is_normal = [candidate.image_id in image_ids for candidate in self.candidates]
        return MatchResult(len(image_ids), self.scores[np.flatnonzero(is_normal)], np.empty(0))

    def match_candidates(self) -> MatchResult:
        """Match the candidates with the case's malignant masses."""
        pairs = zip(self.candidates, self.scores, strict=True)
        return match_detections(
            self.case,
            (Detection(candidate.image_id, candidate.center, score) for candidate, score in pairs),
        )


@dataclass(frozen=True, kw_only=True)
class ScoredBreast:
    """The score and the outcome of one breast."""

    patient: str
    scanner: str
    score: float
    is_malignant: bool


def find_normal_image_ids(case: LabeledCase[Mammogram]) -> set[str]:
    """Return the images of `case` that have no lesion, in a breast that has no other outcome."""
    return {
        image.id
        for image in case.images
        if case.breast_outcomes.get(image.side, Outcome.NORMAL) is Outcome.NORMAL
        and image.id not in case.unlocated
        and not case.get_lesions(image)
    }


def list_scored_breasts(cases: Sequence[ScoredCase]) -> list[ScoredBreast]:
    """Return each imaged breast of `cases` whose outcome is known."""
    breasts = []
    for item in cases:
        case = item.case
        sides: set[Side] = {image.side for image in case.images} & case.breast_outcomes.keys()
        breasts += [
            ScoredBreast(
                patient=case.patient,
                scanner=case.scanner or "",
                score=score,
                is_malignant=case.breast_outcomes[side] is Outcome.MALIGNANT,
            )
            for side, score in compute_breast_scores(
                item.candidates, item.scores, sorted(sides)
            ).items()
        ]
    return breasts


def estimate_breast_auc(breasts: Sequence[ScoredBreast]) -> Interval | None:
    """Return the AUC over pairs of `breasts` from one scanner, or None without such a pair.

    The cancer rate may differ between scanners, so a pooled AUC would reward recognizing them.
    """
    scores = np.array([breast.score for breast in breasts])
    labels = np.array([breast.is_malignant for breast in breasts], dtype=bool)
    scanners = np.array([breast.scanner for breast in breasts])
    is_pair = (scanners[:, None] == scanners) & labels[:, None] & ~labels
    if not is_pair.any():
        return None
    concordance = is_pair * (np.sign(scores[:, None] - scores) + 1) / 2

    def compute_auc(rows: NDArray[np.intp]) -> float:
        counts = np.bincount(rows, minlength=len(breasts))
        pair_count = counts @ is_pair @ counts
        return float(counts @ concordance @ counts / pair_count) if pair_count else 0.5

    return bootstrap(compute_auc, patients=[breast.patient for breast in breasts], positive=labels)


def estimate_froc_measure(
    matches: Sequence[MatchResult], measure: Callable[[Froc], float]
) -> Interval:
    """Return `measure` of the FROC curve with bootstrap limits. Each match is one patient."""
    return bootstrap_froc([matches], np.arange(len(matches)), measure)[0]


def compute_mammography_figures(
    cases: Sequence[ScoredCase], thresholds: Thresholds, bands: BandThresholds
) -> list[Figure]:
    """Return the figures of detection, operating points and bands for each source of `cases`."""
    return [
        figure
        for source, group in group_by_key((item.case.source, item) for item in cases).items()
        for figure in (
            *_compute_detection_figures(source, group, thresholds),
            *_compute_normal_figures(source, group, thresholds),
            *_compute_breast_figures(source, group, thresholds),
            *_compute_band_figures(source, group, bands),
            *_compute_classification_figures(source, group),
        )
    ]


def compute_monitoring_figures(
    cases: Sequence[ScoredCase], thresholds: Thresholds, bands: BandThresholds
) -> list[Figure]:
    """Return the reference values of the dashboard's charts, which look them up by `measure`.

    They describe the normal exams among `cases`, and are absent if there are none.
    """
    normal_cases = [item for item in cases if item.case.outcome is Outcome.NORMAL]
    if not normal_cases:
        return []
    values: dict[str, list[float]] = {
        "Mean score of normal exams": [item.exam_score for item in normal_cases]
    }
    for band in Band:
        values[f"Normal exams in the {band} band"] = [
            bands.classify(item.exam_score) is band for item in normal_cases
        ]
    for point, threshold in thresholds.items():
        values[f"{point.name.capitalize()} point: marks per normal exam"] = [
            item.count_cued_lesions(threshold) for item in normal_cases
        ]
    data = f"All sources: {len(normal_cases)} normal exams"
    return [
        Figure(measure=measure, data=data, value=float(np.mean(per_exam)))
        for measure, per_exam in values.items()
    ]


def compute_exam_auc_figure(
    measure: str, cases: Sequence[LabeledCase], scores: Mapping[str, float]
) -> Figure:
    """Return the AUC of `scores`, keyed by patient, for malignant against all other `cases`."""
    cancer = np.array([case.outcome is Outcome.MALIGNANT for case in cases])
    patients = [case.patient for case in cases]
    sources = ", ".join(sorted({case.source for case in cases}))
    data = f"{sources}: {cancer.sum()} women with cancer and {(~cancer).sum()} without"
    return Figure.from_interval(
        measure, data, estimate_auc([scores[patient] for patient in patients], cancer, patients)
    )


def _compute_detection_figures(
    source: str, cases: list[ScoredCase], thresholds: Thresholds
) -> Iterator[Figure]:
    matches = [scored_case.match_candidates() for scored_case in cases]
    froc = Froc(matches)
    if not froc.lesion_scores.size:
        return
    data = f"{source}: {froc.lesion_scores.size} malignant masses, {froc.image_count} images"
    measures: dict[str, Callable[[Froc], float]] = {}
    for rate in FALSE_MARK_RATES:
        measures[f"Sensitivity at {rate} false marks per image"] = _bind_argument(
            Froc.compute_sensitivity_at, rate
        )
    for point, threshold in thresholds.items():
        name = point.name.capitalize()
        measures[f"{name} point: sensitivity"] = _bind_argument(Froc.compute_sensitivity, threshold)
        measures[f"{name} point: false marks per image"] = _bind_argument(
            Froc.compute_false_mark_rate, threshold
        )
    for name, measure in measures.items():
        yield Figure.from_interval(name, data, estimate_froc_measure(matches, measure))


def _compute_normal_figures(
    source: str, cases: list[ScoredCase], thresholds: Thresholds
) -> Iterator[Figure]:
    all_matches = (scored_case.match_normal_images() for scored_case in cases)
    if not (matches := [match for match in all_matches if match.image_count]):
        return
    data = f"{source}: {Froc(matches).image_count} normal images"
    for point, threshold in thresholds.items():
        interval = estimate_froc_measure(
            matches, _bind_argument(Froc.compute_false_mark_rate, threshold)
        )
        yield Figure.from_interval(
            f"{point.name.capitalize()} point: marks per image", data, interval
        )


def _compute_breast_figures(
    source: str, cases: list[ScoredCase], thresholds: Thresholds
) -> Iterator[Figure]:
    breasts = list_scored_breasts(cases)
    if not (interval := estimate_breast_auc(breasts)):
        return
    cancer_scores = np.array([breast.score for breast in breasts if breast.is_malignant])
    data = f"{source}: {len(breasts)} breasts, {len(cancer_scores)} with cancer"
    yield Figure.from_interval("Breast score: AUC within each scanner", data, interval)
    for point, threshold in thresholds.items():
        if proportion := estimate_proportion(cancer_scores > threshold):
            measure = f"{point.name.capitalize()} point: cancer breasts marked"
            yield Figure.from_interval(measure, data, proportion)


def _compute_band_figures(
    source: str, cases: list[ScoredCase], bands: BandThresholds
) -> Iterator[Figure]:
    for outcome in Outcome.MALIGNANT, Outcome.NORMAL:
        exam_bands = [
            bands.classify(item.exam_score) for item in cases if item.case.outcome is outcome
        ]
        data = f"{source}: {len(exam_bands)} {outcome} exams"
        for band in Band.LOW, Band.ELEVATED:
            if proportion := estimate_proportion([value is band for value in exam_bands]):
                yield Figure.from_interval(f"Fraction in the {band} band", data, proportion)


def _compute_classification_figures(source: str, cases: list[ScoredCase]) -> Iterator[Figure]:
    """Each detected mass of known outcome counts once, by its highest-scoring candidate."""
    predictions = {}
    for scored_case in cases:
        for index in np.argsort(scored_case.scores):
            candidate = scored_case.candidates[index]
            for lesion in find_hit_lesions(scored_case.case, candidate.image_id, candidate.center):
                if lesion.is_mass and lesion.outcome is not None:
                    malignant = lesion.outcome is Outcome.MALIGNANT
                    predictions[lesion] = (
                        scored_case.case.patient,
                        malignant,
                        candidate.malignancy,
                    )
    if len({malignant for _, malignant, _ in predictions.values()}) < 2:
        return
    patients, labels, scores = map(np.array, zip(*predictions.values(), strict=True))
    interval = bootstrap(
        lambda rows: auc(scores[rows], labels[rows]), patients=patients, positive=labels
    )
    data = f"{source}: {len(predictions)} detected masses"
    yield Figure.from_interval("Hybrid network: AUC, malignant against benign", data, interval)


def _bind_argument(method: Callable[[Froc, float], float], value: float) -> Callable[[Froc], float]:
    return lambda froc: method(froc, value)
