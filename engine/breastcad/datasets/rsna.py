"""RSNA 2023 screening mammograms: an outcome for each breast, and no lesion positions.

Few patients with cancer have all four views, and the cancer rate differs between scanners. Train
and measure per breast, within each scanner.
"""

from pathlib import Path

from breastcad.core.cases import LabeledCase, Outcome
from breastcad.core.images import Mammogram
from breastcad.datasets.collection_files import (
    Split,
    TableRow,
    get_breast_outcomes,
    get_density,
    get_worst_outcome,
    map_patients,
    read_split,
    read_view,
)
from breastcad.training.run import TrainingRun

SOURCE = "rsna"


def read_rsna(
    directory: Path, split: Split, run: TrainingRun | None = None
) -> list[LabeledCase[Mammogram]]:
    """Read the patients of `split` from the collection in `directory`.

    Every image of a breast with a benign or malignant biopsy is `unlocated`.
    """
    return read_unlocated_views(directory, SOURCE, split, run)


def read_unlocated_views(
    directory: Path, source: str, split: Split, run: TrainingRun | None = None
) -> list[LabeledCase[Mammogram]]:
    """Read the patients of `split` from `directory`, which has RSNA's layout, as `source`."""

    def read_image(row: TableRow) -> Mammogram:
        spacing_mm = (float(row["row_mm"]), float(row["col_mm"]))
        return read_view(directory / "images" / f"{row['image']}.jpg", row, spacing_mm)

    def read_case(rows: list[TableRow]) -> LabeledCase[Mammogram]:
        return LabeledCase(
            patient=rows[0]["patient"],
            source=source,
            outcome=get_worst_outcome(row["outcome"] for row in rows),
            images=tuple(map(read_image, rows)),
            unlocated=frozenset(row["image"] for row in rows if row["outcome"] != Outcome.NORMAL),
            breast_outcomes=get_breast_outcomes(rows),
            density=get_density(rows),
            scanner=rows[0]["machine"],
            has_implant=any(row["implant"] == "1" for row in rows),
        )

    return map_patients(read_case, read_split(directory, split), run)
