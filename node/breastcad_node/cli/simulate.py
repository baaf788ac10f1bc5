"""`breastcad simulate`: DICOM studies with known truth."""

import re
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
lazy from rich.console import Console
lazy from rich.progress import track

from breastcad.core.errors import BreastcadError
lazy from breastcad.core.cases import Outcome
lazy from breastcad.datasets.breast_anatomy import read_breast_anatomy
lazy from breastcad.datasets.simulation.anatomy_scans import MassLibrary, simulate_anatomy_scan
lazy from breastcad.datasets.simulation.ct_scanner import SCANNERS
lazy from breastcad.datasets.simulation.ct_scans import simulate_scan, varied_scan
lazy from breastcad_node.dicom.writers.simulated_export import (
    export_exam,
    export_scan,
    record_outcome,
)


class SimulatedModality(StrEnum):
    """The values of --modality."""

    MG = "mg"
    CT = "ct"


class OutcomeMix(StrEnum):
    """The values of --outcome."""

    MALIGNANT = "malignant"
    BENIGN = "benign"
    NORMAL = "normal"
    MIXED = "mixed"


class ScannerName(StrEnum):
    """The values of --scanner, which are keys of `SCANNERS`."""

    TYPICAL = "typical"
    SPIRAL = "spiral"
    LOW_DOSE = "low-dose"


_NAMED_SIZES = {
    SimulatedModality.MG: {"small": "950x1200", "full": "2816x3584"},
    SimulatedModality.CT: {"small": "220x220x150", "full": "700x700x500"},
}
_LENGTH_LIMITS = {SimulatedModality.MG: (300, 6000), SimulatedModality.CT: (48, 1024)}


def simulate(
    output_directory: Annotated[
        Path, typer.Option("--out", file_okay=False, help="Each patient gets a directory here.")
    ],
    modality: Annotated[
        SimulatedModality, typer.Option(case_sensitive=False, help="Four-view exams, or breast CT.")
    ] = SimulatedModality.MG,
    outcome: Annotated[
        OutcomeMix, typer.Option(help="What each patient has. Mixed takes the three in turn.")
    ] = OutcomeMix.MIXED,
    count: Annotated[int, typer.Option(min=1, help="How many patients.")] = 1,
    seed: Annotated[
        int, typer.Option(min=0, help="The first patient's seed, then incremented.")
    ] = 1,
    size: Annotated[
        str,
        typer.Option(
            help="small, full (2816x3584, or 700x700x500 for CT) or COLUMNSxROWS, with xSLICES "
            "for CT."
        ),
    ] = "small",
    scanner: Annotated[
        ScannerName,
        typer.Option(help="For CT. The default models were not trained on low-dose."),
    ] = ScannerName.TYPICAL,
    varied: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=50,
            metavar="MASSES",
            help="For CT: hard scans like those of training, with up to this many masses. Their "
            "outcome, size and scanner are drawn at random.",
        ),
    ] = None,
    anatomy: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="With --varied: scan the test women of the breast-anatomy collection in this "
            "directory, who keep their own tumours too.",
        ),
    ] = None,
    contrast: Annotated[
        bool,
        typer.Option("--contrast", help="With --varied: a plain series and a contrast series."),
    ] = False,
    marks: Annotated[
        bool, typer.Option("--marks", help="Add each lesion's outline as a SEG, to train on.")
    ] = False,
) -> None:
    """Write simulated studies as DICOM, with the truth beside each and an outcomes.csv."""
    shape = _parse_size(size, modality)
    if modality is SimulatedModality.MG and (
        varied is not None or scanner is not ScannerName.TYPICAL
    ):
        raise typer.BadParameter("--varied and --scanner need --modality ct")
    if varied is None and (anatomy or contrast):
        raise typer.BadParameter("--anatomy and --contrast need --modality ct and --varied")
    breasts = read_breast_anatomy(anatomy, "test") if anatomy else []

    def export_patient(seed: int, planned_outcome: Outcome) -> tuple[str, Outcome]:
        if modality is SimulatedModality.MG:
            return export_exam(
                output_directory, seed, outcome=planned_outcome, shape=shape, write_marks=marks
            )
        if varied is not None:
            simulate_varied = partial(varied_scan, seed, masses=varied)
            if breasts:
                breast, library = (
                    breasts[seed % len(breasts)],
                    MassLibrary.from_collections(breasts),
                )
                simulate_varied = partial(
                    simulate_anatomy_scan, seed, breast, library, masses=varied
                )
            case = simulate_varied()
            case = replace(case, patient=case.images[0].id)  # One woman may be scanned often.
            if contrast:
                (enhanced,) = simulate_varied(contrast=True).images
                (plain,) = case.images
                case = replace(case, images=(replace(enhanced, id=plain.id, unenhanced=plain),))
            return export_scan(output_directory, case, write_marks=marks)
        lengths = shape[0], shape[1], shape[2]
        case = simulate_scan(
            seed, outcome=planned_outcome, shape=lengths, scanner=SCANNERS[scanner]
        )
        return export_scan(output_directory, case, write_marks=marks)

    outcomes = list(Outcome)[::-1] if outcome is OutcomeMix.MIXED else [Outcome(outcome)]
    for index in track(range(count), "Simulating", console=Console(stderr=True), transient=True):
        planned_outcome = outcomes[index % len(outcomes)]
        try:
            patient_id, actual_outcome = export_patient(seed + index, planned_outcome)
            record_outcome(output_directory, patient_id, actual_outcome)
        except OSError as error:
            raise BreastcadError(
                f"{error.filename or output_directory}: {error.strerror}"
            ) from error
        typer.echo(f"{output_directory / patient_id}: {actual_outcome}")


def _parse_size(size: str, modality: SimulatedModality) -> tuple[int, ...]:
    """Convert `size`, a name or COLUMNSxROWS[xSLICES], to an array shape."""
    named_sizes, (min_length, max_length) = _NAMED_SIZES[modality], _LENGTH_LIMITS[modality]
    lengths = re.split("[x×]", named_sizes.get(size.lower(), size.lower()))
    if len(lengths) != named_sizes["full"].count("x") + 1 or not all(
        text.isdecimal() and min_length <= int(text) <= max_length for text in lengths
    ):
        raise typer.BadParameter(
            f"{size!r} is not small, full or a size such as {named_sizes['full']}"
            f" with each length from {min_length} to {max_length}",
            param_hint="--size",
        )
    return tuple(map(int, reversed(lengths)))
