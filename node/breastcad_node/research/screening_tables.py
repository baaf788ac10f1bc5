"""The tables that answer a screening unit's questions: what would it have gained and lost?"""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from breastcad.core.categories import Band
from breastcad.evaluation.curves import count_proportion
from breastcad.evaluation.estimates import Percentage, Rate
from breastcad.evaluation.screening import (
    estimate_matched_sensitivity,
    estimate_weighted_rate,
    find_matched_threshold,
    find_rule_out_threshold,
)
from breastcad.evaluation.tables import Cell, Table
from breastcad_node.research.exam_results import DEFAULT_POINT
from breastcad_node.research.performance_tables import Exams

_SAVED_FRACTIONS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9)
_EXAMS_PER_RATE = 1000

type Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class ScreeningSample:
    """Scored exams, and the `prevalence` of cancer that rates are weighted to.

    Attributes:
        recall_thresholds: The lowest score that is a recall, by reader.
    """

    exams: Exams
    prevalence: float
    recall_thresholds: Mapping[str, float]

    @cached_property
    def scores(self) -> NDArray[np.float64]:
        return np.array([exam.results[0].score for exam in self.exams])

    @cached_property
    def cancer(self) -> Flags:
        return np.array([exam.cancer for exam in self.exams], dtype=bool)

    @property
    def has_both_classes(self) -> bool:
        return 0 < int(self.cancer.sum()) < self.cancer.size

    @property
    def weighting_note(self) -> str:
        return f"Rates are for {_EXAMS_PER_RATE * self.prevalence:.3g} cancers in 1,000 exams."

    def get_band_flags(self, band: Band) -> Flags:
        """Return whether each exam is in `band`."""
        return np.array([exam.results[0].band is band for exam in self.exams], dtype=bool)

    def get_recalls(self, reader: str) -> Flags:
        """Return whether `reader`, who must have read every exam, recalled each."""
        ratings = np.array([exam.readers[reader] for exam in self.exams])
        return ratings >= self.recall_thresholds[reader]

    def select_read_by(self, *readers: str) -> ScreeningSample:
        """Return the exams that all of `readers` have read."""
        exams = [exam for exam in self.exams if exam.readers.keys() >= {*readers}]
        return ScreeningSample(exams, self.prevalence, self.recall_thresholds)

    def list_readers(self) -> list[tuple[str, ScreeningSample]]:
        """Return each reader who has recall decisions on both classes, with the exams read."""
        samples = ((reader, self.select_read_by(reader)) for reader in self.recall_thresholds)
        return [(reader, sample) for reader, sample in samples if sample.has_both_classes]

    def estimate_percentage(self, flags: Flags) -> Percentage:
        """Return the weighted fraction of exams for which `flags` holds."""
        return Percentage(*astuple(estimate_weighted_rate(flags, self.cancer, self.prevalence)))

    def estimate_rate(self, flags: Flags) -> Rate:
        """Return the weighted number of exams in 1,000 for which `flags` holds."""
        return Rate(*(_EXAMS_PER_RATE * x for x in astuple(self.estimate_percentage(flags))))


def build_rule_out_table(sample: ScreeningSample) -> Table:
    """Tabulate the reading saved against the cancers lost, if the lowest scores went unread."""
    thresholds = dict.fromkeys(
        find_rule_out_threshold(sample.scores, sample.cancer, sample.prevalence, fraction)
        for fraction in _SAVED_FRACTIONS
    )
    rules = [("Band low", sample.get_band_flags(Band.LOW))] + [
        (f"Score below {100 * threshold:.3g}", sample.scores < threshold)
        for threshold in thresholds
        if threshold > sample.scores.min()
    ]
    rows = []
    for name, unread in rules:
        lost = count_proportion(unread[sample.cancer])
        assert lost is not None
        scale = _EXAMS_PER_RATE * sample.prevalence
        lost_rate = Rate(scale * lost.value, scale * lost.low, scale * lost.high)
        rows.append((name, sample.estimate_percentage(unread), lost, lost_rate))
    return Table(
        title="Reading saved against cancers lost",
        columns=("Left unread", "Reading saved", "Cancers lost", "Cancers lost in 1,000 exams"),
        rows=rows,
        note=f"Scores are from 0 to 100. {sample.weighting_note} Cancers lost include any that "
        "the readers missed too. An exam without a score must still be read. A threshold that is "
        "chosen from this table will do less well on new exams.",
    )


def build_matched_sensitivity_table(sample: ScreeningSample) -> Table:
    """Tabulate each reader's sensitivity, and breastcad's at that reader's specificity."""
    rows = []
    for reader, subset in sample.list_readers():
        recalled, cancer = subset.get_recalls(reader), subset.cancer
        sensitivity, lead = estimate_matched_sensitivity(
            subset.scores, cancer, recalled, [exam.patient for exam in subset.exams]
        )
        rows.append(
            (
                reader,
                count_proportion(~recalled[~cancer]),
                count_proportion(recalled[cancer]),
                Percentage(*astuple(sensitivity)),
                Percentage(*astuple(lead)),
            )
        )
    return Table(
        title="Sensitivity at the readers' specificity",
        columns=(
            "Reader",
            "Reader's specificity",
            "Reader's sensitivity",
            "breastcad's sensitivity",
            "breastcad minus reader",
        ),
        rows=rows,
        note="On the exams that each reader read, breastcad's threshold is set to recall no more "
        "exams without cancer than that reader did. If only recalled exams were followed up, the "
        "readers' sensitivity is overstated.",
    )


def build_second_reader_table(sample: ScreeningSample) -> Table:
    """Tabulate the arbitrations and detections of double reading with breastcad or a colleague."""
    rows = []
    readers = sample.list_readers()
    for reader, subset in readers:
        recalled = subset.get_recalls(reader)
        threshold = find_matched_threshold(subset.scores, subset.cancer, recalled)
        opinions = {
            "breastcad recalling band elevated": subset.get_band_flags(Band.ELEVATED),
            "breastcad at that reader's specificity": subset.scores > threshold,
        }
        rows += [
            _build_pair_row(f"{reader}, then {name}", subset, recalled, opinion)
            for name, opinion in opinions.items()
        ]
    names = [reader for reader, _ in readers[:2]]
    if len(names) == 2 and (both := sample.select_read_by(*names)).has_both_classes:
        rows.append(_build_pair_row(", then ".join(names), both, *map(both.get_recalls, names)))
    return Table(
        title="breastcad as second reader",
        columns=(
            "Reading",
            "Arbitrations in 1,000 exams",
            "Agreed recalls in 1,000 exams",
            "Cancers that both recall",
            "Cancers that only the first recalls",
            "Cancers that only the second recalls",
        ),
        rows=rows,
        note=f"Every disagreement goes to arbitration. {sample.weighting_note} The last column is "
        "the most that the second reading could gain, and the one before it the most that "
        "arbitration could lose.",
    )


def build_interval_cancer_table(exams: Exams) -> Table:
    """Tabulate how breastcad rated the interval cancers, beside the other exams."""
    rows = []
    groups = {
        "Interval cancers": (True, True),
        "Other cancers": (True, False),
        "Exams without cancer": (False, False),
    }
    for name, group in groups.items():
        results = [
            exam.results[0]
            for exam in exams
            if (exam.cancer, exam.cancer and exam.record.is_interval_cancer) == group
        ]
        rows.append(
            (
                name,
                count_proportion([result.flagged[DEFAULT_POINT] for result in results]),
                count_proportion([result.band is Band.ELEVATED for result in results]),
                count_proportion([result.band is Band.LOW for result in results]),
            )
        )
    return Table(
        title="Interval cancers",
        columns=("Exams", "Flagged", "In band elevated", "In band low"),
        rows=rows,
        note="On the exam before the diagnosis. Flagged means a mark on the breast with the "
        "cancer, or on either if its side is not stated. The mark may be elsewhere in that "
        "breast, so compare with the last row, which shows how often any exam is flagged.",
    )


def _build_pair_row(
    name: str, sample: ScreeningSample, first: Flags, second: Flags
) -> Sequence[Cell]:
    patterns = (first & second, first & ~second, second & ~first)
    return (
        name,
        sample.estimate_rate(first != second),
        sample.estimate_rate(first & second),
        *(count_proportion(flags[sample.cancer]) for flags in patterns),
    )
