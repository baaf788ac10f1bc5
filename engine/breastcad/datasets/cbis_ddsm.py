"""CBIS-DDSM (Lee 2017): scanned films, each with a mass, its outline and its pathology."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.categories import MassMargin, MassShape
from breastcad.core.images import Mammogram
from breastcad.datasets.birads_terms import parse_margin, parse_shape
from breastcad.datasets.collection_files import (
    Split,
    TableRow,
    get_breast_outcomes,
    get_worst_outcome,
    group_rows,
    map_patients,
    read_grayscale_image,
    read_split,
    read_table,
    read_view,
)
from breastcad.mammography.canonical import to_canonical_region
from breastcad.training.run import TrainingRun

SOURCE = "cbis-ddsm"

_MIN_MASK_BOX_IOU = 0.7
_BOX_MARGIN_PX = 2

type MassTerms = tuple[MassShape | None, MassMargin | None]


def read_cbis_ddsm(
    directory: Path, split: Split, run: TrainingRun | None = None
) -> list[LabeledCase[Mammogram]]:
    """Read the patients of `split` from the collection in `directory`."""
    terms_by_image = read_mass_terms(directory)

    def read_case(rows: list[TableRow]) -> LabeledCase[Mammogram]:
        images, lesions = [], list[Lesion]()
        for row in rows:
            spacing_mm = (float(row["row_mm"]), float(row["col_mm"]))
            image = read_view(directory / "images" / f"{row['image']}.jpg", row, spacing_mm)
            images.append(image)
            lesions.extend(_read_lesions(directory, row, image, terms_by_image[image.id]))
        breast_outcomes = get_breast_outcomes(
            row | {"outcome": row["outcome"].replace("mixed", "malignant")} for row in rows
        )
        return LabeledCase(
            patient=rows[0]["patient"],
            source=SOURCE,
            outcome=get_worst_outcome(breast_outcomes.values()),
            images=tuple(images),
            lesions=tuple(lesions),
            breast_outcomes=breast_outcomes,
        )

    return map_patients(read_case, read_split(directory, split), run)


def read_mass_terms(directory: Path) -> dict[str, MassTerms]:
    """Return the shape and margin of the masses on each image, by image ID.

    The table does not say which box a description belongs to, so a term is None where the
    masses of one image differ in it.
    """
    terms_by_image = {}
    for image_id, rows in group_rows(read_table(directory / "lesions.csv"), "image").items():
        shapes = {parse_shape(row["shape"].split("-")) for row in rows}
        margins = {parse_margin(row["margins"].split("-")) for row in rows}
        terms_by_image[image_id] = (
            shapes.pop() if len(shapes) == 1 else None,
            margins.pop() if len(margins) == 1 else None,
        )
    return terms_by_image


def _read_lesions(
    directory: Path, row: TableRow, image: Mammogram, terms: MassTerms
) -> Iterator[Lesion]:
    """Split the film's mask by its boxes. The box replaces a mask that agrees poorly with it."""
    mask = read_grayscale_image(directory / "masks" / f"{row['image']}.png") > 127
    outcome = None if row["outcome"] == "mixed" else Outcome(row["outcome"])
    shape, margin = terms
    for left, top, width, height in json.loads(row["boxes_xywh"]):
        box = np.zeros_like(mask)
        box[
            max(round(top) - _BOX_MARGIN_PX, 0) : round(top + height) + _BOX_MARGIN_PX,
            max(round(left) - _BOX_MARGIN_PX, 0) : round(left + width) + _BOX_MARGIN_PX,
        ] = True
        mass_mask = mask & box
        traced = float(row["mask_box_iou"]) >= _MIN_MASK_BOX_IOU and bool(mass_mask.any())
        if region := to_canonical_region(image, mass_mask if traced else box):
            yield Lesion(image.id, region, outcome, traced=traced, shape=shape, margin=margin)
