"""The curves and tables that compare bundles and readers on a set of exams."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np

from breastcad.core.cases import Outcome
from breastcad.core.categories import FindingKind
from breastcad.core.grouping import group_by_key
from breastcad.core.labels import scale_score
from breastcad.evaluation.auc import auc, obuchowski
from breastcad.evaluation.confusion import false_positive_rate_at
from breastcad.evaluation.curves import (
    Curve,
    bootstrap_froc,
    bootstrap_mark_rates,
    compute_froc_curve,
    compute_roc_curve,
    count_proportion,
    estimate_auc,
    make_sensitivity_measure,
)
from breastcad.evaluation.estimates import Interval, Percentage
from breastcad.evaluation.froc import Froc, MatchResult
from breastcad.evaluation.image_index import DataSplit
from breastcad.evaluation.risk_calibration import RiskCalibration
from breastcad.evaluation.tables import Cell, PValue, Table, format_percentage, try_statistic
from breastcad_node.reporting.labels import KIND_LABELS
from breastcad_node.research.exam_record import ExamRecord
from breastcad_node.research.exam_results import DEFAULT_POINT, ExamResult

REPORTED_FALSE_MARK_RATES = (0.1, 0.2, 0.35, 0.71, 1.0)

_CALIBRATION_BIN_COUNT = 5
_NOT_STATED = "Not stated"


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoredExam:
    """A scored exam. `results` and `splits` have one entry per bundle, the evaluated one first."""

    record: ExamRecord
    outcome: Outcome
    results: Sequence[ExamResult]
    splits: Sequence[DataSplit | None]

    @property
    def patient(self) -> str:
        return self.record.patient

    @cached_property
    def readers(self) -> Mapping[str, float]:
        return self.record.readers

    @property
    def cancer(self) -> bool:
        return self.outcome is Outcome.MALIGNANT


Exams = Sequence[ScoredExam]
ScoreGetter = Callable[[ScoredExam], float | None]


def estimate_exam_auc(exams: Exams, bundle_index: int = 0) -> Interval | None:
    """Return the AUC of a bundle's exam scores, malignant against the rest.

    It is None with one class only, and has NaN limits with a single patient in either class.
    """
    scores, cancer, patients = _collect_sample(exams, _make_score_getter(bundle_index))
    value = try_statistic(lambda: auc(scores, cancer))
    if value is None:
        return None
    return try_statistic(lambda: estimate_auc(scores, cancer, patients)) or Interval(
        value, np.nan, np.nan
    )


def compute_roc_curves(exams: Exams, bundle_labels: Sequence[str]) -> list[Curve]:
    """Return the ROC curve of each bundle and reader that scored both classes.

    A reader's yes or no decisions give a curve of one point.
    """

    def compute_curve(name: str, get_score: ScoreGetter) -> Curve | None:
        return try_statistic(lambda: compute_roc_curve(name, *_collect_sample(exams, get_score)))

    def compute_point(reader: str) -> Curve | None:
        decisions, cancer, _ = _collect_sample(exams, _make_reader_getter(reader))
        recalled, is_cancer = np.array(decisions, bool), np.array(cancer)
        sensitivity, false_rate = (count_proportion(recalled[x]) for x in (is_cancer, ~is_cancer))
        if sensitivity is None or false_rate is None:
            return None
        return Curve.from_intervals(reader, [false_rate.value], [sensitivity])

    curves = [compute_curve(*scorer) for scorer in _list_scorers(exams, bundle_labels)]
    return list(filter(None, [*curves, *map(compute_point, _list_binary_readers(exams))]))


def build_auc_table(exams: Exams, bundle_labels: Sequence[str]) -> Table:
    """Tabulate each AUC, and its difference from the first bundle's on their common exams."""

    def build_row(name: str, get_score: ScoreGetter, *, compared: bool) -> list[Cell]:
        subset = [exam for exam in exams if get_score(exam) is not None]
        scores, cancer, patients = _collect_sample(subset, get_score)
        paired_scores = [_collect_sample(subset, _make_score_getter(0))[0], scores]
        difference = try_statistic(
            lambda: obuchowski(paired_scores, cancer, clusters=patients).difference(0, 1)
        )
        false_rate = try_statistic(lambda: false_positive_rate_at(scores, cancer, sensitivity=0.9))
        return [
            name,
            len(subset),
            try_statistic(lambda: estimate_auc(scores, cancer, patients)),
            None if false_rate is None else Percentage(false_rate, false_rate, false_rate),
            *(
                (difference.interval, PValue(difference.p))
                if difference and compared
                else (None, None)
            ),
        ]

    scorers = _list_scorers(exams, bundle_labels)
    columns = ["Scored by", "Exams", "AUC", "False-positive rate at 90% sensitivity"]
    note = "Malignant against the rest, by the exam score."
    if len(scorers) > 1:
        has_repeats = len({exam.patient for exam in exams}) < len(exams)
        test = "Obuchowski's, since some patients have several exams" if has_repeats else "DeLong's"
        columns += [f"Lead of {bundle_labels[0]}", "p"]
        note += f" A lead is on the exams that both scored, and its paired test is {test}."
    if readers := _list_binary_readers(exams):
        note += (
            f" Yes or no decisions ({', '.join(readers)}) are points on the chart. They have no "
            "curve, and an AUC would understate them."
        )
    rows = [
        build_row(*scorer, compared=index > 0)[: len(columns)]
        for index, scorer in enumerate(scorers)
    ]
    return Table(title="Exam AUC", columns=columns, rows=rows, note=note)


def build_operating_point_table(exams: Exams, bundle_labels: Sequence[str]) -> Table:
    """Tabulate `measure_operating_point` for every bundle and operating point."""
    rows = [
        (f"{name}: {point.lower()}", *measure_operating_point(exams, point, bundle_index).values())
        for bundle_index, name in enumerate(bundle_labels)
        for point in exams[0].results[bundle_index].cued_matches
    ]
    return Table(
        title="At the operating points",
        columns=("Point", *measure_operating_point(exams[:0])),
        rows=rows,
        note="An exam is flagged when it has any mark, which for a cancer must be on its breast "
        "where that is known. The columns of marks are of masses, count only images that are "
        "normal or have their lesions located, and count a mass once on each view that shows it.",
    )


def measure_operating_point(
    exams: Exams, point: str = DEFAULT_POINT, bundle_index: int = 0
) -> dict[str, Cell]:
    """Return exam-level and lesion-level measures at the operating `point`, by heading."""
    flagged = group_by_key(
        (exam.cancer, exam.results[bundle_index].flagged[point]) for exam in exams
    )
    sensitivity, false_mark_rate = _measure_marks(exams, point, bundle_index, FindingKind.MASS)
    return {
        "Cancers flagged": count_proportion(flagged.get(True, [])),
        "Others not flagged": count_proportion(np.logical_not(flagged.get(False, []))),
        "Malignant masses marked": sensitivity,
        "False marks per image": false_mark_rate,
    }


def measure_cluster_marks(
    exams: Exams, point: str = DEFAULT_POINT, bundle_index: int = 0
) -> dict[str, Cell]:
    """Return the measures of calcification marks at the operating `point`, by heading."""
    headings = ("Malignant calcification clusters marked", "False calcification marks per image")
    cells = _measure_marks(exams, point, bundle_index, FindingKind.CALCIFICATIONS)
    return dict(zip(headings, cells, strict=True))


def build_cluster_table(exams: Exams, bundle_labels: Sequence[str]) -> Table:
    """Tabulate `measure_cluster_marks` for every bundle and operating point."""
    image_count = sum(exam.results[0].cluster_matches.image_count for exam in exams)
    return Table(
        title="Calcifications at the operating points",
        columns=("Point", *measure_cluster_marks(exams[:0])),
        rows=[
            (f"{name}: {point.lower()}", *measure_cluster_marks(exams, point, index).values())
            for index, name in enumerate(bundle_labels)
            for point in exams[0].results[index].cued_cluster_matches
        ],
        note=f"On the {image_count} images that were searched for calcifications, and are normal "
        "or have their lesions located.",
    )


def compute_froc_curves(
    exams: Exams, bundle_labels: Sequence[str], kind: FindingKind = FindingKind.MASS
) -> list[Curve]:
    """Return each bundle's FROC curve, or nothing if no malignant lesion of `kind` is located."""
    located = _select_located(exams, kind)
    models = _list_matches(located, len(bundle_labels), kind)
    if not any(match.lesion_scores.size for match in models[0]):
        return []
    patients = [exam.patient for exam in located]
    return [
        compute_froc_curve(name, matches, patients)
        for name, matches in zip(bundle_labels, models, strict=True)
    ]


def build_froc_table(
    exams: Exams, bundle_labels: Sequence[str], kind: FindingKind = FindingKind.MASS
) -> Table:
    """Tabulate sensitivity by false-mark rate, for exams that have an FROC curve of `kind`."""
    located, labels = _select_located(exams, kind), KIND_LABELS[kind]
    measure_sensitivities = make_sensitivity_measure(REPORTED_FALSE_MARK_RATES)
    models = _list_matches(located, len(bundle_labels), kind)

    def measure_curves(*curves: Froc) -> list[float]:
        first, *others = (np.array(measure_sensitivities(curve)) for curve in curves)
        return np.concatenate([first, *others, *(first - other for other in others)]).tolist()

    intervals = bootstrap_froc(models, [exam.patient for exam in located], measure_curves)
    limits = [Percentage(*astuple(interval)) for interval in intervals]
    pooled = Froc(models[0])
    return Table(
        title=f"Malignant {labels.plural} found",
        columns=(
            "False marks per image",
            *bundle_labels,
            *(f"Lead of {bundle_labels[0]}" for _ in bundle_labels[1:]),
        ),
        rows=[
            (f"{rate:g}", *limits[index :: len(REPORTED_FALSE_MARK_RATES)])
            for index, rate in enumerate(REPORTED_FALSE_MARK_RATES)
        ],
        note=f"Exams with a located cancer: {pooled.case_scores.size}. A {labels.singular} "
        f"counts once on each view that shows it, which gives {pooled.lesion_scores.size} targets "
        f"on {pooled.image_count} images. "
        "A mark on another lesion is neither a hit nor false. Limits come from resampling "
        "patients, and a lead's from the same resamples for both bundles.",
    )


def build_calibration_table(
    exams: Exams, name: str, risk: RiskCalibration | None
) -> tuple[Curve, Table]:
    """Return the cancer rate in five equal bins of exam score, or of probability by `risk`."""
    scores, cancer, _ = _collect_sample(exams, _make_score_getter(0))
    predictions = np.array(list(map(risk, scores)) if risk else scores)
    bin_indices = np.minimum(
        (predictions * _CALIBRATION_BIN_COUNT).astype(int), _CALIBRATION_BIN_COUNT - 1
    )
    rows, means, cancer_rates = [], [], []
    for bin_index in range(_CALIBRATION_BIN_COUNT):
        subset = np.array(cancer)[bin_indices == bin_index]
        if observed := count_proportion(subset):
            means.append(predictions[bin_indices == bin_index].mean())
            cancer_rates.append(observed)
        low, high = (scale_score(i / _CALIBRATION_BIN_COUNT) for i in (bin_index, bin_index + 1))
        rows.append((f"{low}–{high}", subset.size, int(subset.sum()), observed))
    note = (
        f"{risk.basis} Its Brier score here is {np.mean((predictions - cancer) ** 2):.3f}, against "
        f"{np.var(cancer):.3f} for giving every exam the share with cancer."
        if risk
        else "This bundle has no demonstrated calibration on the site's own cases, so its scores "
        "rank exams and are not probabilities of cancer."
    )
    note += (
        f" The shares are of this sample, in which {format_percentage(float(np.mean(cancer)))} of "
        "exams have cancer. Where cancer is rarer, every share is lower."
    )
    scale = "Probability, %" if risk else "Exam score"
    columns = (scale, "Exams", "Cancers", "Share with cancer")
    table = Table(title="Calibration", columns=columns, rows=rows, note=note)
    return Curve.from_intervals(name, means, cancer_rates), table


def build_subgroup_table(
    exams: Exams, heading: str, get_group: Callable[[ScoredExam], str]
) -> Table:
    """Tabulate the first bundle's measures for each subgroup that `get_group` returns."""
    groups = group_by_key((get_group(exam) or _NOT_STATED, exam) for exam in exams)
    rows = [
        (
            name,
            len(subset),
            sum(exam.cancer for exam in subset),
            estimate_exam_auc(subset),
            *measure_operating_point(subset).values(),
        )
        for name, subset in sorted(
            groups.items(), key=lambda item: (item[0] == _NOT_STATED, item[0])
        )
    ]
    return Table(
        title=f"By {heading.lower()}",
        columns=(heading, "Exams", "Cancers", "AUC", *measure_operating_point(exams[:0])),
        rows=rows,
        note="At the default operating point.",
    )


def _select_located(exams: Exams, kind: FindingKind, bundle_index: int = 0) -> Exams:
    return [exam for exam in exams if exam.results[bundle_index].get_matches(kind).image_count]


def _list_matches(exams: Exams, bundle_count: int, kind: FindingKind) -> list[list[MatchResult]]:
    """A bundle that did not search the images for `kind` missed each of the first's targets."""

    def get_matches(exam: ScoredExam, index: int) -> MatchResult:
        first, own = (exam.results[each].get_matches(kind) for each in (0, index))
        missed = np.full_like(first.lesion_scores, -np.inf)
        return own if own.image_count else MatchResult(first.image_count, np.empty(0), missed)

    return [[get_matches(exam, index) for exam in exams] for index in range(bundle_count)]


def _measure_marks(
    exams: Exams, point: str, bundle_index: int, kind: FindingKind
) -> tuple[Cell, Cell]:
    """Return the sensitivity for malignant lesions of `kind`, and its false marks per image."""
    if not (located := _select_located(exams, kind, bundle_index)):
        return None, None
    matches = [exam.results[bundle_index].get_matches(kind, point) for exam in located]
    hit_rate, false_mark_rate = bootstrap_mark_rates(matches, [exam.patient for exam in located])
    return Percentage(*astuple(hit_rate)), false_mark_rate


def _make_score_getter(bundle_index: int) -> ScoreGetter:
    return lambda exam: exam.results[bundle_index].score


def _make_reader_getter(name: str) -> ScoreGetter:
    return lambda exam: exam.readers.get(name)


def _list_binary_readers(exams: Exams) -> list[str]:
    scores = group_by_key(pair for exam in exams for pair in exam.readers.items())
    return [name for name, values in scores.items() if set(values) <= {0, 1}]


def _list_scorers(exams: Exams, bundle_labels: Sequence[str]) -> list[tuple[str, ScoreGetter]]:
    """Return the bundles, and the readers whose scale has more than two values."""
    readers = dict.fromkeys(name for exam in exams for name in exam.readers)
    binary_readers = _list_binary_readers(exams)
    return [
        *((name, _make_score_getter(index)) for index, name in enumerate(bundle_labels)),
        *((name, _make_reader_getter(name)) for name in readers if name not in binary_readers),
    ]


def _collect_sample(
    exams: Exams, get_score: ScoreGetter
) -> tuple[list[float], list[bool], list[str]]:
    scored = [(value, exam) for exam in exams if (value := get_score(exam)) is not None]
    return (
        [value for value, _ in scored],
        [exam.cancer for _, exam in scored],
        [exam.patient for _, exam in scored],
    )
