"""The output files of `breastcad evaluate`: report.html, figures.json and scores.csv."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
from pydantic_core import to_json

from breastcad.core.categories import FindingKind
from breastcad.core.grouping import group_by_key
from breastcad.core.labels import format_score
from breastcad.evaluation.tables import Table, format_cell, format_cell_parts
from breastcad_node.reporting.statements import describe_scope
from breastcad_node.research import charts
from breastcad_node.research.evaluation import Evaluation
from breastcad_node.research.exam_results import DEFAULT_POINT
from breastcad_node.research.export import Export
from breastcad_node.research.performance_tables import estimate_exam_auc
from breastcad_node.research.report_sections import ModalityReport
from breastcad_node.spreadsheets import open_private_file, write_csv

REPORT_FILE_NAME = "report.html"
FIGURES_FILE_NAME = "figures.json"
SCORES_FILE_NAME = "scores.csv"


def remove_report(output_directory: Path) -> None:
    """Delete an earlier run's files, so that a failed run leaves no stale report."""
    for file_name in (REPORT_FILE_NAME, FIGURES_FILE_NAME, SCORES_FILE_NAME):
        (output_directory / file_name).unlink(missing_ok=True)


def write_report(
    output_directory: Path,
    export: Export,
    evaluation: Evaluation,
    reports: Sequence[ModalityReport],
) -> None:
    """Write the three files into `output_directory`. They hold patient IDs, so have mode 0600."""
    figures = _build_figures(export, evaluation, reports)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("breastcad_node.research"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "drop_empty_columns": _drop_empty_columns,
        "format_cell": format_cell,
        "format_cell_parts": format_cell_parts,
        "format_score": format_score,
    }
    environment.globals |= {"width": charts.WIDTH, "height": charts.HEIGHT}
    algorithms = evaluation.bundles[0].bundle.algorithms.values()
    searched_kinds = {kind for algorithm in algorithms for kind in algorithm.finding_kinds}
    page = environment.get_template(REPORT_FILE_NAME).render(
        version=figures["breastcad"],
        today=date.today(),
        scope=describe_scope(tuple(kind for kind in FindingKind if kind in searched_kinds)),
        bundles=figures["bundles"],
        figures=figures,
        reports=reports,
        problems=figures["problems"],
        failures=group_by_key((failure.reason, failure) for failure in evaluation.failures),
    )
    with open_private_file(output_directory / REPORT_FILE_NAME) as file:
        file.write(page)
    with open_private_file(output_directory / FIGURES_FILE_NAME) as file:
        print(to_json(figures, indent=2, inf_nan_mode="null").decode(), file=file)
    _write_scores(output_directory / SCORES_FILE_NAME, evaluation)


def _drop_empty_columns(table: Table) -> Table:
    """Return `table` without the columns in which no row has a value."""
    kept = [
        index
        for index in range(len(table.columns))
        if not table.rows or any(format_cell(row[index]) != format_cell(None) for row in table.rows)
    ]
    columns, *rows = ([row[index] for index in kept] for row in (table.columns, *table.rows))
    return replace(table, columns=list(map(str, columns)), rows=rows)


def _build_figures(
    export: Export, evaluation: Evaluation, reports: Sequence[ModalityReport]
) -> dict[str, Any]:
    exams = [exam for results in evaluation.results.values() for exam in results.exams]
    auc = estimate_exam_auc(exams)
    return {
        "format_version": 1,
        "breastcad": version("breastcad"),
        "bundles": [evaluated.bundle.label for evaluated in evaluation.bundles],
        "patients": len(export.patients),
        "exams": len(export.exams),
        "exams_scored": len(exams),
        "exam_auc": auc and auc.value,
        "exam_auc_limits": auc and (auc.low, auc.high),
        "held_out": all(report.held_out for report in reports),
        "failed": evaluation.failures,
        "problems": [*export.problems, *evaluation.problems],
        "ignored_headings": export.table.ignored_headings,
        "exams_reused": evaluation.reused_count,
        "modalities": {
            report.modality: {
                "held_out": report.held_out,
                "simulated": evaluation.results[report.modality].simulated,
                "standing": report.held_out_explanation,
                "summary": report.summary,
                "prevalence": report.prevalence,
                "measures": report.measures,
                "tables": {
                    table.title: table for section in report.sections for table in section.tables
                },
                "curves": {
                    section.chart.title: section.chart.curves
                    for section in report.sections
                    if section.chart
                },
            }
            for report in reports
        },
    }


def _write_scores(path: Path, evaluation: Evaluation) -> None:
    header = ["patient_id", "study_uid", "modality", "outcome"]
    for prefix in ("", "against_")[: len(evaluation.bundles)]:
        header += [f"{prefix}{name}" for name in ("score", "flagged", "used_for")]
    header += ["accession_number", "study_date", "cancer_side", "exam_side", "exam_band"]
    rows = []
    for modality, results in evaluation.results.items():
        for exam in results.exams:
            record, first = exam.record, exam.results[0]
            row: list[object] = [exam.patient, record.study_uid, modality, exam.outcome]
            for result, split in zip(exam.results, exam.splits, strict=True):
                row += [result.score, int(result.flagged[DEFAULT_POINT]), split]
            cancer_side = "".join(first.cancer_sides)
            rows.append([*row, record.accession, record.date, cancer_side, first.side, first.band])
    write_csv(path, header, rows)
