"""The content of the evaluation report for one modality, in display order."""

from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from breastcad.baselines.tan_tables import build_tan_tables
from breastcad.breast_ct.scan_scoring import MIN_MASS_LONG_AXIS_MM
from breastcad.bundle.model_bundle import Bundle
from breastcad.bundle.provenance import Modality
from breastcad.core.categories import FindingKind
from breastcad.evaluation.curves import MAX_FALSE_MARKS_PER_IMAGE, count_proportion
from breastcad.evaluation.image_index import DataSplit
from breastcad.evaluation.tables import Cell, Table, format_cell, format_cell_parts
from breastcad_node.reporting.labels import KIND_LABELS
from breastcad_node.research.charts import Chart
from breastcad_node.research.evaluation import ModalityResults
from breastcad_node.research.gallery import Tile
from breastcad_node.research.performance_tables import (
    Exams,
    ScoredExam,
    build_auc_table,
    build_calibration_table,
    build_cluster_table,
    build_froc_table,
    build_operating_point_table,
    build_subgroup_table,
    compute_froc_curves,
    compute_roc_curves,
    estimate_exam_auc,
    measure_cluster_marks,
    measure_operating_point,
)
from breastcad_node.research.screening_tables import (
    ScreeningSample,
    build_interval_cancer_table,
    build_matched_sensitivity_table,
    build_rule_out_table,
    build_second_reader_table,
)
from breastcad_node.research.study_summary import (
    build_summary,
    choose_prevalence,
    format_sample_warning,
)

_TITLES = {Modality.MAMMOGRAPHY: "Mammography", Modality.CT: "Breast CT"}
_AGE_LIMITS = (50, 60, 70)
_AGE_GROUPS = ("49 or under", "50 to 59", "60 to 69", "70 or over")
MAX_SUBGROUP_COUNT = 30


@dataclass(frozen=True, kw_only=True)
class StudyDesign:
    """The choices that the report's tables depend on.

    Attributes:
        prevalence: The fraction of exams with cancer that rates are weighted to, if one is stated.
        recall_thresholds: The lowest score that is a recall, by reader.
        subgroup_headings: The columns of the outcome table to give results by.
    """

    prevalence: float | None = None
    recall_thresholds: Mapping[str, float] = field(default_factory=dict)
    subgroup_headings: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Section:
    """One section of the report. Its chart is displayed beside its first table."""

    title: str
    text: str = ""
    chart: Chart | None = None
    tables: Sequence[Table] = ()
    galleries: Mapping[str, Sequence[Tile]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ModalityReport:
    """The report on one modality. `measures` are its headline figures, by heading."""

    modality: Modality
    title: str
    held_out: bool
    held_out_explanation: str
    summary: Sequence[str]
    sample_warning: str
    prevalence: float | None
    evidence: str
    measures: Mapping[str, Cell]
    sections: Sequence[Section]

    @property
    def held_out_label(self) -> str:
        """`held_out` as a sentence, or an empty string if no exam was scored."""
        if not self.measures:
            return ""
        return "Held out." if self.held_out else "Not held out."

    @property
    def headlines(self) -> dict[str, tuple[str, str]]:
        """The formatted value and limits of each measure that these exams can give."""
        parts = {name: format_cell_parts(cell) for name, cell in self.measures.items()}
        return {name: pair for name, pair in parts.items() if pair[0] != format_cell(None)}


def build_modality_report(
    modality: Modality,
    results: ModalityResults,
    bundles: Sequence[Bundle],
    caballo_tables: Sequence[Table],
    design: StudyDesign,
) -> ModalityReport:
    """Build the report on `results`. The first of `bundles` is the one under evaluation."""
    exams, bundle = results.exams, bundles[0]
    held_out, explanation = _check_held_out(exams, bundles)
    if results.excluded_count:
        explanation += f" Exams left out as not held out: {results.excluded_count}."
    measures: dict[str, Cell] = {}
    summary, sample_warning, prevalence = [], "", None
    sections = [_build_paper_section(modality, exams, bundle, caballo_tables)]
    if exams:
        is_screening = modality is Modality.MAMMOGRAPHY
        prevalence = choose_prevalence(exams, design.prevalence, is_screening=is_screening)
        sample = ScreeningSample(exams, prevalence, design.recall_thresholds)
        summary, sample_warning = (
            build_summary(sample, results.failures),
            format_sample_warning(exams),
        )
        measures = {"Exam AUC": estimate_exam_auc(exams), **measure_operating_point(exams)}
        if _has_cluster_matches(exams):
            measures |= measure_cluster_marks(exams)
        if masses_cued := [flag for exam in exams for flag in exam.results[0].masses_cued]:
            name = f"Masses of {MIN_MASS_LONG_AXIS_MM} mm or more marked, as in the model card"
            measures[name] = count_proportion(masses_cued)
        sections = [
            *_build_screening_sections(sample),
            _build_subgroup_section(exams, design.subgroup_headings),
            *_build_performance_sections(modality, exams, bundles),
            _build_gallery(results),
            *sections,
        ]
    return ModalityReport(
        modality=modality,
        title=_TITLES[modality] + (", on simulated exams" if results.simulated else ""),
        held_out=held_out,
        held_out_explanation=explanation,
        summary=summary,
        sample_warning=sample_warning,
        prevalence=prevalence,
        evidence=bundle.algorithms[modality].spec.evidence,
        measures=measures,
        sections=sections,
    )


def _build_screening_sections(sample: ScreeningSample) -> Iterator[Section]:
    if not sample.has_both_classes:
        text = "Reading saved and cancers lost need exams with cancer and exams without."
        yield Section(title="Rule-out", text=text)
    else:
        yield Section(title="Rule-out", tables=[build_rule_out_table(sample)])
    if sample.list_readers():
        tables = [build_matched_sensitivity_table(sample), build_second_reader_table(sample)]
        yield Section(title="With your readers", tables=tables)
    else:
        text = (
            "To compare with your readers, add a column such as “Reader 1” with each recall "
            "decision or BI-RADS category. For scores on another scale, give --recall-at."
        )
        yield Section(title="With your readers", text=text)
    if any(exam.record.is_interval_cancer for exam in sample.exams):
        yield Section(title="Interval cancers", tables=[build_interval_cancer_table(sample.exams)])
    else:
        text = "No scored exam has yes in a column “Interval cancer”."
        yield Section(title="Interval cancers", text=text)


def _build_subgroup_section(exams: Exams, headings: Sequence[str]) -> Section:
    def make_cell_getter(heading: str) -> Callable[[ScoredExam], str]:
        return lambda exam: exam.record.get_cell_text(heading)

    getters: dict[str, Callable[[ScoredExam], str]] = {
        "Age": lambda exam: (
            _AGE_GROUPS[bisect(_AGE_LIMITS, age)] if (age := exam.record.age) else ""
        ),
        "Density": lambda exam: exam.record.density,
        "Scanner": lambda exam: exam.record.scanner_name,
    }
    if not any(exam.record.density for exam in exams):
        getters["Estimated density"] = lambda exam: (exam.results[0].density or "").upper()
    getters |= {heading: make_cell_getter(heading) for heading in headings}
    absent = [heading for heading, get_group in getters.items() if not any(map(get_group, exams))]
    tables = [
        build_subgroup_table(exams, heading, get_group)
        for heading, get_group in getters.items()
        if heading not in absent
    ]
    text = f"Not known for any exam: {', '.join(absent).lower()}." if absent else ""
    return Section(title="Subgroups", text=text, tables=tables)


def _check_held_out(exams: Exams, bundles: Sequence[Bundle]) -> tuple[bool, str]:
    """Return whether `exams` are new to every bundle, and the explanation."""
    if not exams:
        return False, "No exam was scored, so nothing here measures the bundle."
    patient_count, sentences = len({exam.patient for exam in exams}), []
    for index, bundle in enumerate(bundles):
        counts = Counter({exam.patient: exam.splits[index] for exam in exams}.values())
        if counts[DataSplit.TRAINING] or counts[DataSplit.VALIDATION]:
            sentences.append(
                f"Of these {patient_count} patients, {bundle.label} was trained on "
                f"{counts[DataSplit.TRAINING]} and had its thresholds set on "
                f"{counts[DataSplit.VALIDATION]}, so its figures are optimistic."
            )
    if not sentences:
        labels = " or ".join(bundle.label for bundle in bundles)
        return True, (
            f"None of these {patient_count} patients is known to {labels} from training or "
            "calibration."
        )
    held_out_exams = [exam for exam in exams if not any(exam.splits)]
    if auc := estimate_exam_auc(held_out_exams):
        sentences.append(
            f"On the other {len(held_out_exams)} exams the AUC is {format_cell(auc)}; evaluate "
            "with --held-out for their whole report."
        )
    return False, " ".join(sentences)


def _build_performance_sections(
    modality: Modality, exams: Exams, bundles: Sequence[Bundle]
) -> Iterator[Section]:
    labels = [bundle.label for bundle in bundles]
    roc = Chart(
        title="ROC",
        x_label="False-positive rate, %",
        y_label="Sensitivity, %",
        curves=compute_roc_curves(exams, labels),
        diagonal=True,
    )
    yield Section(
        title="Exams",
        text="" if roc.curves else "An ROC curve needs exams with cancer and exams without.",
        chart=roc if roc.curves else None,
        tables=[build_auc_table(exams, labels), build_operating_point_table(exams, labels)],
    )

    yield _build_froc_section(exams, labels, FindingKind.MASS, [])
    if _has_cluster_matches(exams):
        tables = [build_cluster_table(exams, labels)]
        yield _build_froc_section(exams, labels, FindingKind.CALCIFICATIONS, tables)
    elif modality is Modality.MAMMOGRAPHY:
        text = "No image that is normal or has its lesions located was searched for calcifications."
        yield Section(title="Calcifications", text=text)

    yield _build_calibration_section(modality, exams, bundles[0])


def _has_cluster_matches(exams: Exams) -> bool:
    return any(exam.results[0].cluster_matches.image_count for exam in exams)


def _build_froc_section(
    exams: Exams, bundle_labels: Sequence[str], kind: FindingKind, tables: Sequence[Table]
) -> Section:
    labels = KIND_LABELS[kind]
    title = labels.search_target.capitalize()
    if not (curves := compute_froc_curves(exams, bundle_labels, kind)):
        text = f"An FROC curve needs malignant {labels.plural} with outlines or marks."
        return Section(title=title, text=text, tables=tables)
    chart = Chart(
        title="FROC",
        x_label="False marks per image",
        y_label=f"Malignant {labels.plural} found, %",
        curves=curves,
        x_max=MAX_FALSE_MARKS_PER_IMAGE,
    )
    tables = [build_froc_table(exams, bundle_labels, kind), *tables]
    return Section(title=title, chart=chart, tables=tables)


def _build_calibration_section(modality: Modality, exams: Exams, bundle: Bundle) -> Section:
    stored_risk = bundle.manifest.provenance[modality].risk
    risk = stored_risk if stored_risk and stored_risk.is_demonstrated else None
    curve, table = build_calibration_table(exams, bundle.label, risk)
    chart = Chart(
        title="Calibration",
        x_label="Probability of cancer, %" if risk else "Exam score",
        y_label="Exams with cancer, %",
        curves=[curve],
        diagonal=risk is not None,
        dotted=True,
    )
    return Section(title="Calibration", chart=chart, tables=[table])


def _build_paper_section(
    modality: Modality, exams: Exams, bundle: Bundle, caballo_tables: Sequence[Table]
) -> Section:
    if modality is Modality.CT:
        requirements = (
            "These tables need benign and malignant masses with outlines in three dimensions. "
            "For crops of lesions, which hold no whole breast, evaluate with --architectures."
        )
        return Section(
            title="Tables of Caballo 2021",
            text="" if caballo_tables else requirements,
            tables=caballo_tables,
        )
    paired_exams = [paired for exam in exams if (paired := exam.results[0].paired)]
    alpha = bundle.mammography.spec.cueing.alpha
    return Section(
        title="Tables of Tan 2017",
        text=f"For {bundle.label}, on the {len(paired_exams)} exams with a left and right pair."
        if paired_exams
        else "These tables need exams with a case score, which takes a left and right pair.",
        tables=build_tan_tables(paired_exams, alpha=alpha) if paired_exams else [],
    )


def _build_gallery(results: ModalityResults) -> Section:
    groups = {
        "Missed cancers, lowest scores first": results.misses,
        "False marks, highest scores first": results.false_marks,
    }
    return Section(
        title="Misses and false marks",
        text="At the default operating point. Green is the truth and orange is the bundle's mark. "
        "Mammograms are shown as the models see them, with the chest wall on the left.",
        galleries={
            f"{title}: {len(group.tiles)} of {group.total_count} images": group.tiles
            for title, group in groups.items()
        },
    )
