"""The tables of Tan 2017: the accuracy of the case score, and the effect of adaptive cueing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from breastcad.core.geometry import Floats
from breastcad.core.images import STANDARD_VIEWS, View
from breastcad.evaluation.auc import obuchowski
from breastcad.evaluation.binormal import fit_binormal
from breastcad.evaluation.confusion import confusion
from breastcad.evaluation.curves import bootstrap_froc, estimate_auc
from breastcad.evaluation.froc import Froc, MatchResult
from breastcad.evaluation.odds import odds_by_quintile
from breastcad.evaluation.tables import Cell, PValue, Table, try_statistic
from breastcad.mammography.cueing import compute_adapted_score
from breastcad.mammography.training.cueing_calibration import ALPHAS

_RATES = (0.35, 0.71, 0.89)
_PUBLISHED_ALPHA = math.pi / 19
_FUSED = "Fused"
_PUBLISHED_AUC = {View.CC: 0.758, View.MLO: 0.758, _FUSED: 0.793}
_PUBLISHED_ODDS = (3.30, 8.04, 14.37, 37.21)


@dataclass(frozen=True, eq=False, kw_only=True)
class PairedExam:
    """An exam with a left–right pair.

    Attributes:
        fused: The paper's case score, computed from `view_scores`, or None if that is empty.
        case_score: The score that drives cueing.
        matches: The lesion scores before cueing, or None if no lesion is located.
    """

    patient: str
    cancer: bool
    view_scores: Mapping[View, float]
    fused: float | None
    case_score: float
    matches: MatchResult | None = None


def build_tan_tables(exams: Sequence[PairedExam], *, alpha: float) -> list[Table]:
    """Return each table that `exams` can fill.

    `alpha` is the bundle's cueing angle in radians. If it is zero, the paper's angle is shown.
    """
    located = [(exam, exam.matches) for exam in exams if exam.matches and exam.matches.image_count]
    tables = [
        try_statistic(lambda: _build_auc_table(exams)),
        try_statistic(lambda: _build_odds_table(exams)),
        try_statistic(lambda: _build_confusion_table(exams)),
    ]
    if any(matches.lesion_scores.size for _, matches in located):
        tables += [
            _build_cueing_table(located, alpha or _PUBLISHED_ALPHA),
            _build_alpha_table(located, alpha),
        ]
    return [table for table in tables if table]


def _build_auc_table(exams: Sequence[PairedExam]) -> Table:
    def build_row(name: str, scores_by_exam: Mapping[PairedExam, float]) -> list[Cell]:
        scores = list(scores_by_exam.values())
        cancer = [exam.cancer for exam in scores_by_exam]
        patients = [exam.patient for exam in scores_by_exam]
        fused = [exam.fused for exam in scores_by_exam if exam.fused is not None]
        difference = None
        if name != _FUSED and len(fused) == len(scores):
            difference = try_statistic(
                lambda: obuchowski([scores, fused], cancer, clusters=patients).difference(0, 1)
            )
        return [
            name,
            len(scores),
            try_statistic(lambda: estimate_auc(scores, cancer, patients)),
            try_statistic(lambda: fit_binormal(scores, cancer).auc),
            PValue(difference.p) if difference else None,
            _PUBLISHED_AUC.get(name),
        ]

    scores_by_name: dict[str, dict[PairedExam, float]] = {
        **{
            str(view): {exam: exam.view_scores[view] for exam in exams if view in exam.view_scores}
            for view in STANDARD_VIEWS
        },
        _FUSED: {exam: exam.fused for exam in exams if exam.fused is not None},
        "Case score, with the masses": {exam: exam.case_score for exam in exams},
    }
    rows = [build_row(name, scores) for name, scores in scores_by_name.items()]
    return Table(
        title="Bilateral scores: AUC by view and fused",
        columns=("Score", "Exams", "AUC", "Binormal AUC", "p against fused", "Paper's AUC"),
        rows=rows,
        note="Cancers against all other exams that have the pair. The test is DeLong's. With one "
        "view's pair, the fused score is that view's. A bundle gives no score for a view whose "
        "network was no better than chance in training.",
    )


def _build_odds_table(exams: Sequence[PairedExam]) -> Table:
    odds = odds_by_quintile([exam.case_score for exam in exams], [exam.cancer for exam in exams])
    ratios: list[Cell] = [1.0, *odds.odds_ratios]
    published = (1.0, *_PUBLISHED_ODDS)
    names = ("1, lowest", "2", "3", "4", "5, highest")
    rows: list[Sequence[Cell]] = [
        *zip(names, odds.positives, odds.negatives, ratios, published, strict=True),
        ("Trend, p", "", "", PValue(odds.trend.p), ""),
    ]
    return Table(
        title="Odds of cancer by quintile of the case score",
        columns=("Quintile", "Cancers", "Others", "Odds ratio", "Paper's"),
        rows=rows,
        note="The trend is a logistic regression on the quintile's number. Where a count is zero, "
        "the ratios add a half to every count.",
    )


def _build_confusion_table(exams: Sequence[PairedExam]) -> Table:
    matrix = confusion(
        [exam.case_score for exam in exams], [exam.cancer for exam in exams], threshold=0.5
    )
    return Table(
        title="Confusion matrix of the case score",
        columns=("Outcome", "Score of 50 or more", "Below 50", "Share correct"),
        rows=[
            ("Cancer", matrix.true_positives, matrix.false_negatives, matrix.sensitivity),
            ("No cancer", matrix.false_positives, matrix.true_negatives, matrix.specificity),
            (
                "Share correct",
                matrix.positive_predictive_value,
                matrix.negative_predictive_value,
                matrix.accuracy,
            ),
        ],
        note="The paper's accuracy was 0.72.",
    )


def _build_cueing_table(located: Sequence[tuple[PairedExam, MatchResult]], alpha: float) -> Table:
    def measure_gain(uncued: Froc, cued: Froc) -> Floats:
        before, after = np.array([_compute_sensitivities(uncued), _compute_sensitivities(cued)])
        return np.concatenate([before, after, after - before])

    models = [_apply_cueing(located, 0), _apply_cueing(located, alpha)]
    limits = bootstrap_froc(models, [exam.patient for exam, _ in located], measure_gain)
    names = [f"{unit} at {rate}" for unit in ("Regions", "Cases") for rate in _RATES]
    return Table(
        title="Sensitivity without and with adaptive cueing",
        columns=("At false marks per image", "Without", f"With α = {_format_angle(alpha)}", "Gain"),
        rows=[(name, *limits[index :: len(names)]) for index, name in enumerate(names)],
        note="A region is a malignant mass on one image, and a case is found through any of its "
        "regions. At 0.71 the paper's regions rose from 0.66 to 0.69, and its cases from 0.83 to "
        "0.84.",
    )


def _build_alpha_table(located: Sequence[tuple[PairedExam, MatchResult]], alpha: float) -> Table:
    return Table(
        title="Sensitivity over the cueing angle α",
        columns=("α", *(f"{unit} at {rate}" for unit in ("Regions", "Cases") for rate in _RATES)),
        rows=[
            (
                f"{_format_angle(angle)}, chosen" if angle == alpha else _format_angle(angle),
                *_compute_sensitivities(Froc(_apply_cueing(located, angle))),
            )
            for angle in sorted({*ALPHAS, alpha})
        ],
        note="The best row is optimistic, because it is selected on the same exams.",
    )


def _compute_sensitivities(froc: Froc) -> list[float]:
    return [
        froc.compute_sensitivity_at(rate, by_case=by_case)
        for by_case in (False, True)
        for rate in _RATES
    ]


def _apply_cueing(
    located: Sequence[tuple[PairedExam, MatchResult]], alpha: float
) -> list[MatchResult]:
    adapt_scores = np.vectorize(compute_adapted_score, otypes=[float])
    return [
        MatchResult(
            matches.image_count,
            *(
                adapt_scores(scores, exam.case_score, alpha)
                for scores in (matches.false_scores, matches.lesion_scores)
            ),
        )
        for exam, matches in located
    ]


def _format_angle(alpha: float) -> str:
    return f"π/{math.pi / alpha:.0f}" if alpha else "0"
