"""`breastcad evaluate`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from breastcad.core.errors import BreastcadError, TrainingError
from breastcad_node.cli.research_options import (
    OUTCOMES_OPTION,
    Cluster,
    WorkerCount,
    create_progress,
    load_export,
    print_ignored_headings,
    translate_os_errors,
)
lazy from breastcad.baselines.caballo_tables import build_characterizer_tables
lazy from breastcad.bundle.provenance import Modality
lazy from breastcad.core.batch_results import ResultCache
lazy from breastcad.core.grouping import group_by_key
lazy from breastcad.evaluation.tables import format_cell
lazy from breastcad.training.run import TrainingRun
lazy from breastcad_node.research.batch import BatchOptions
lazy from breastcad_node.research.ct_masses import build_architecture_tables
lazy from breastcad_node.research.evaluation import EvaluatedBundle, Evaluation
lazy from breastcad_node.research.export import Export
lazy from breastcad_node.research.report_files import REPORT_FILE_NAME, remove_report, write_report
lazy from breastcad_node.research.report_sections import (
    MAX_SUBGROUP_COUNT,
    ModalityReport,
    StudyDesign,
    build_modality_report,
)
lazy from breastcad_node.spreadsheets.outcome_table import TableProblem

_DEFAULT_BUNDLE_ALIAS = Path("starter")
_MAX_LISTED = 10


def evaluate(
    directory: Annotated[
        Path,
        typer.Argument(exists=True, file_okay=False, help="DICOM, or NIfTI and PNG with masks."),
    ],
    outcomes: Annotated[list[Path], OUTCOMES_OPTION],
    output_directory: Annotated[
        Path, typer.Option("--out", file_okay=False, help="The directory for the report.")
    ],
    bundle: Annotated[
        Path | None,
        typer.Option(
            exists=True, file_okay=False, help="The bundle.", show_default="the default bundle"
        ),
    ] = None,
    against: Annotated[
        Path | None,
        typer.Option(help="A second bundle to compare with, or `starter` for the default."),
    ] = None,
    held_out: Annotated[
        bool, typer.Option("--held-out", help="Leave out the patients that either bundle used.")
    ] = False,
    architectures: Annotated[
        bool,
        typer.Option(
            "--architectures",
            help="Train Caballo's five architectures on part of the outlined CT masses, and test "
            "them on the other patients. This is slow.",
        ),
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Only match the table with the directory.")
    ] = False,
    prevalence: Annotated[
        float | None,
        typer.Option(
            min=0.0001,
            max=0.5,
            help="The share of your exams with cancer, such as 0.008. Rates are weighted to it.",
            show_default="the sample's, or 0.008 if over 2% of its mammograms have cancer",
        ),
    ] = None,
    subgroup_headings: Annotated[
        list[str] | None,
        typer.Option("--by", metavar="COLUMN", help="Give results by this column too. Repeatable."),
    ] = None,
    recall_at: Annotated[
        float | None,
        typer.Option(help="The lowest score in the readers' columns that stands for a recall."),
    ] = None,
    worker_count: WorkerCount = None,
    cluster: Cluster = None,
) -> None:
    """Measure a bundle on a site's own cases. Run the same command again to resume."""
    options = BatchOptions(worker_count=worker_count, cluster=cluster)
    work_directory = output_directory / "work"
    export = load_export(directory, outcomes, options, work_directory, print_all=check)
    design = _build_design(export, prevalence, subgroup_headings or [], recall_at)
    print_ignored_headings(export)
    if check:
        raise typer.Exit(1 if export.problems else 0)

    evaluated = [EvaluatedBundle(bundle)]
    if against:
        is_default = against == _DEFAULT_BUNDLE_ALIAS and not against.exists()
        evaluated.append(EvaluatedBundle(None if is_default else against))
    bundles = [entry.bundle for entry in evaluated]
    evaluation = Evaluation(evaluated, held_out_only=held_out)
    with translate_os_errors(), create_progress() as progress:
        output_directory.mkdir(parents=True, exist_ok=True)
        remove_report(output_directory)
        result_cache = ResultCache(work_directory / "exams")
        evaluation.measure_exams(export.exams, replace(options, progress=progress), result_cache)
        caballo_tables = []
        if ct_results := evaluation.results.get(Modality.CT):
            if architectures:
                run = TrainingRun(work_directory, progress=progress)
                masses = [*ct_results.masses, *ct_results.crop_masses]
                try:
                    caballo_tables = build_architecture_tables(masses, outcomes[0], run)
                except TrainingError as error:
                    evaluation.problems.append(TableProblem(f"--architectures: {error}"))
            caballo_tables = caballo_tables or build_characterizer_tables(
                ct_results.masses, bundles[0].ct.characterizer
            )
        reports = [
            build_modality_report(modality, results, bundles, caballo_tables, design)
            for modality, results in evaluation.results.items()
        ]
        write_report(output_directory, export, evaluation, reports)

    _print_summary(evaluation, reports)
    typer.echo(f"Wrote {output_directory / REPORT_FILE_NAME}")
    if not (caballo_tables or any(report.measures for report in reports)):
        raise BreastcadError("nothing could be measured; the report says why")


def _build_design(
    export: Export, prevalence: float | None, names: Sequence[str], recall_at: float | None
) -> StudyDesign:
    """Resolve the column `names` of --by, and remove them from the ignored headings."""
    table, headings = export.table, []
    for name in names:
        heading = next(
            (each for each in table.headings if each.casefold() == name.casefold()), None
        )
        if heading is None:
            raise BreastcadError(f"--by {name!r} is none of the columns {table.headings}")
        value_count = len({exam.get_cell_text(heading) for exam in export.exams})
        if value_count > MAX_SUBGROUP_COUNT:
            raise BreastcadError(
                f"--by {name!r} has {value_count} values, and the limit is {MAX_SUBGROUP_COUNT}"
            )
        headings.append(heading)
    table.ignored_headings = [each for each in table.ignored_headings if each not in headings]
    thresholds = table.recall_thresholds
    if recall_at is not None:
        # A column of recall decisions keeps its own threshold, which is 1.
        readers = dict.fromkeys(reader for row in table.rows for reader in row.readers)
        thresholds = {reader: 1 if thresholds.get(reader) == 1 else recall_at for reader in readers}
    return StudyDesign(
        prevalence=prevalence, recall_thresholds=thresholds, subgroup_headings=headings
    )


def _print_summary(evaluation: Evaluation, reports: Sequence[ModalityReport]) -> None:
    for problem in evaluation.problems:
        typer.echo(problem, err=True)
    _print_failures(
        group_by_key((failure.reason, failure.patient_id) for failure in evaluation.failures)
    )
    if evaluation.reused_count:
        typer.echo(f"Results reused from the node: {evaluation.reused_count}")
    for report in reports:
        parts = (f"{report.title}:", report.held_out_label, report.held_out_explanation)
        typer.echo(" ".join(filter(None, parts)))
        for paragraph in filter(None, (*report.summary, report.sample_warning)):
            typer.echo(f"  {paragraph}")
        for name, cell in report.measures.items():
            typer.echo(f"  {name}: {format_cell(cell)}")


def _print_failures(patients_by_reason: dict[str, list[str]]) -> None:
    """Print the most frequent reasons, each with its first patients. The report lists all."""
    ranked = sorted(patients_by_reason.items(), key=lambda item: -len(item[1]))
    for reason, patients in ranked[:_MAX_LISTED]:
        listed = ", ".join(map(repr, patients[:_MAX_LISTED]))
        ellipsis = ", ..." if len(patients) > _MAX_LISTED else ""
        typer.echo(f"Exams not analysed: {len(patients)} ({listed}{ellipsis}): {reason}", err=True)
    if remaining_count := sum(len(patients) for _, patients in ranked[_MAX_LISTED:]):
        typer.echo(f"Exams not analysed for other reasons: {remaining_count}", err=True)
