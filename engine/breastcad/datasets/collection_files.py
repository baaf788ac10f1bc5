"""Readers for the CSV tables and grayscale images that the public collections share."""

import csv
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from breastcad.core.cases import Outcome
from breastcad.core.categories import Density, Side, View
from breastcad.core.errors import TrainingError
from breastcad.core.grouping import group_by_key
from breastcad.core.images import Mammogram
from breastcad.core.parallel import map_in_threads
from breastcad.mammography.canonical import canonical_mammogram, with_pixel_loader
from breastcad.training.run import TrainingRun

type TableRow = dict[str, str]
type Split = Literal["train", "validation"]


def read_table(path: Path) -> list[TableRow]:
    """Read the CSV file at `path`, whose first line has the column names."""
    if not path.is_file():
        raise TrainingError(f"{path} is missing")
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def read_split(directory: Path, split: Split) -> list[TableRow]:
    """Read the rows of `directory`/images.csv that belong to `split`."""
    return [row for row in read_table(directory / "images.csv") if row["split"] == split]


def group_rows(rows: Iterable[TableRow], column: str) -> dict[str, list[TableRow]]:
    """Group `rows` by their value in `column`, in order of first occurrence."""
    return group_by_key((row[column], row) for row in rows)


def map_patients[Case](
    read_case: Callable[[list[TableRow]], Case],
    rows: Iterable[TableRow],
    run: TrainingRun | None = None,
) -> list[Case]:
    """Call `read_case` on the rows of each patient.

    With a `run`, its workers do so, the cases are cached in it, and unreadable ones are omitted.
    """
    rows_by_patient = group_rows(rows, "patient")
    if run is None:
        return map_in_threads(read_case, rows_by_patient.values())
    labels = [f"patient {patient!r}" for patient in rows_by_patient]
    description = f"Reading {run.directory.name}"
    cases = run.map_items("cases", read_case, list(rows_by_patient.values()), description, labels)
    return list(cases.values())


def read_grayscale_image(path: Path, *, inverted: bool = False) -> NDArray[np.uint8]:
    """Read the image at `path` as 8-bit gray levels, reversing the scale if it is `inverted`."""
    with Image.open(path) as image:
        pixels = np.asarray(image.convert("L"))
    return ~pixels if inverted else pixels


def read_view(path: Path, row: TableRow, spacing_mm: tuple[float, float]) -> Mammogram:
    """Read the canonical image at `path`, which `row` describes.

    The stored pixels are not kept in memory: `Mammogram.resample` decodes the file again.
    """
    load = partial(read_grayscale_image, path, inverted=row.get("inverted") == "1")
    image = canonical_mammogram(
        load(), id=row["image"], side=Side(row["side"]), view=get_view(row), spacing_mm=spacing_mm
    )
    return with_pixel_loader(image, load)


def get_view(row: TableRow) -> View:
    """Return the projection of `row`. An axillary tail view is oblique, so it counts as MLO."""
    return View.MLO if row["view"] == "AT" else View(row["view"])


def get_worst_outcome(outcomes: Iterable[str]) -> Outcome:
    """Return the most severe of `outcomes`, which must not be empty."""
    return max(map(Outcome, outcomes), key=list(Outcome).index)


def get_breast_outcomes(rows: Iterable[TableRow]) -> dict[Side, Outcome]:
    """Return the most severe outcome of each side in one patient's `rows`."""
    return {
        Side(side): get_worst_outcome(row["outcome"] for row in side_rows)
        for side, side_rows in group_rows(rows, "side").items()
    }


def get_density(rows: Iterable[TableRow]) -> Density | None:
    """Return the highest density, A to D, in one patient's `rows`, or None if none states it."""
    return max((Density(row["density"].lower()) for row in rows if row["density"]), default=None)
