"""The plain summary with which the report opens."""

from collections import Counter

from breastcad.core.cases import Outcome
from breastcad.core.categories import Band
from breastcad.evaluation.curves import count_proportion
from breastcad.evaluation.estimates import Proportion
from breastcad.evaluation.screening import find_matched_threshold
from breastcad.evaluation.tables import format_percentage
from breastcad_node.research.exam_results import DEFAULT_POINT
from breastcad_node.research.failures import ExamFailure
from breastcad_node.research.performance_tables import Exams
from breastcad_node.research.screening_tables import ScreeningSample

# With fewer, the 95% limits of a sensitivity near 80% are wider than ±8 points.
MIN_CANCER_COUNT = 100
DEFAULT_PREVALENCE = 0.008
_MAX_SCREENING_PREVALENCE = 0.02
_MAX_SUMMARIZED_READERS = 2


def choose_prevalence(
    exams: Exams, stated_prevalence: float | None, *, is_screening: bool
) -> float:
    """Return `stated_prevalence`, or else the sample's, unless it is too high for screening."""
    observed = sum(exam.cancer for exam in exams) / len(exams)
    is_enriched = is_screening and observed > _MAX_SCREENING_PREVALENCE
    return stated_prevalence or (DEFAULT_PREVALENCE if is_enriched else observed)


def format_sample_warning(exams: Exams) -> str:
    """Return a warning if `exams` have too few cancers, or too few others, to decide anything."""
    cancer_count = len({exam.patient for exam in exams if exam.cancer})
    other_count = len({exam.patient for exam in exams}) - cancer_count
    if min(cancer_count, other_count) >= MIN_CANCER_COUNT:
        return ""
    return (
        f"Patients with cancer: {cancer_count:,}; without: {other_count:,}. With fewer than "
        f"{MIN_CANCER_COUNT} of each, the figures are too uncertain to base a decision on. Read "
        "the limits, not the values."
    )


def build_summary(sample: ScreeningSample, failures: list[ExamFailure]) -> list[str]:
    """Return the sample's size and the main findings, as paragraphs."""
    exams, counts = sample.exams, Counter(exam.outcome for exam in sample.exams)
    paragraphs = [
        f"Exams scored: {len(exams):,}, of {len({exam.patient for exam in exams}):,} patients. "
        f"With cancer: {counts[Outcome.MALIGNANT]:,}; benign: {counts[Outcome.BENIGN]:,}; "
        f"normal: {counts[Outcome.NORMAL]:,}."
    ]
    if failures:
        cancer_count = sum(failure.outcome is Outcome.MALIGNANT for failure in failures)
        paragraphs[0] += (
            f" Exams that could not be analysed, and are in no figure: {len(failures):,} "
            f"({cancer_count:,} with cancer)."
        )
    if not sample.has_both_classes:
        return paragraphs
    cancer, low = sample.cancer, sample.get_band_flags(Band.LOW)
    flagged = [exam.results[0].flagged[DEFAULT_POINT] for exam in exams]
    found, false = (
        count_proportion([flag for flag, keep in zip(flagged, rows, strict=True) if keep])
        for rows in (cancer, ~cancer)
    )
    paragraphs.append(
        f"breastcad marked {_format_count(found, 'exams with cancer')}, counting only the affected "
        f"breast where that is known. It also marked {_format_count(false, 'exams without')}."
    )
    paragraphs += filter(None, (_describe_readers(sample), _describe_interval_cancers(exams)))
    paragraphs.append(
        "Leaving the exams in its lowest band unread would have saved "
        f"{format_percentage(sample.estimate_percentage(low).value)} of the reading, and lost "
        f"{_format_count(count_proportion(low[cancer]), 'cancers')}."
        if low.any()
        else "No exam was in its lowest band, so leaving that unread would have saved nothing."
    )
    if abs(sample.prevalence - cancer.mean()) > 1e-9:
        paragraphs.append(
            f"This sample has {1000 * cancer.mean():.3g} cancers in 1,000 exams. Reading saved, "
            f"recalls and arbitrations are weighted to {1000 * sample.prevalence:.3g} in 1,000. "
            "If your rate differs, evaluate again with --prevalence."
        )
    return paragraphs


def _describe_readers(sample: ScreeningSample) -> str:
    sentences = []
    for reader, subset in sample.list_readers()[:_MAX_SUMMARIZED_READERS]:
        recalled, cancer = subset.get_recalls(reader), subset.cancer
        found = subset.scores > find_matched_threshold(subset.scores, cancer, recalled)
        sentences.append(
            f"{reader} recalled {recalled[cancer].sum():,} of {cancer.sum():,} cancers; with no "
            f"more false recalls, breastcad would have recalled {found[cancer].sum():,}."
        )
    return " ".join(sentences)


def _describe_interval_cancers(exams: Exams) -> str:
    flagged = count_proportion(
        [
            exam.results[0].flagged[DEFAULT_POINT]
            for exam in exams
            if exam.cancer and exam.record.is_interval_cancer
        ]
    )
    return f"breastcad marked {_format_count(flagged, 'interval cancers')}." if flagged else ""


def _format_count(proportion: Proportion | None, noun: str) -> str:
    assert proportion is not None
    value, low, high = map(format_percentage, (proportion.value, proportion.low, proportion.high))
    return (
        f"{proportion.count:,} of {proportion.total:,} {noun} ({value}; 95% limits {low} to {high})"
    )
