"""MIAS (Suckling 1994): left–right pairs of MLO films, with findings as circles."""

from pathlib import Path

import numpy as np

from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.images import Mammogram
from breastcad.datasets.collection_files import (
    TableRow,
    get_breast_outcomes,
    get_worst_outcome,
    group_rows,
    map_patients,
    read_table,
    read_view,
)
from breastcad.mammography.canonical import to_canonical_region
from breastcad.training.run import TrainingRun

SOURCE = "mias"

_SPACING_MM = (0.2, 0.2)
_MASS_FINDINGS = {"CIRC", "SPIC", "MISC"}


def read_mias(directory: Path, run: TrainingRun | None = None) -> list[LabeledCase[Mammogram]]:
    """Read every patient of the collection in `directory`."""

    def read_case(rows: list[TableRow]) -> LabeledCase[Mammogram]:
        images, lesions, unlocated = [], [], set()
        for image_id, image_rows in group_rows(rows, "image").items():
            image = read_view(directory / "images" / f"{image_id}.jpg", image_rows[0], _SPACING_MM)
            images.append(image)
            for row in image_rows:
                if lesion := _read_lesion(row, image):
                    lesions.append(lesion)
                elif row["outcome"] != Outcome.NORMAL:
                    unlocated.add(image.id)
        cancer_findings = {row["finding"] for row in rows if row["outcome"] == Outcome.MALIGNANT}
        return LabeledCase(
            patient=rows[0]["patient"],
            source=SOURCE,
            outcome=get_worst_outcome(row["outcome"] for row in rows),
            images=tuple(images),
            lesions=tuple(lesions),
            unlocated=frozenset(unlocated),
            calcifications_only=cancer_findings == {"CALC"},
            breast_outcomes=get_breast_outcomes(rows),
        )

    return map_patients(read_case, read_table(directory / "findings.csv"), run)


def _read_lesion(row: TableRow, image: Mammogram) -> Lesion | None:
    if not row["radius"]:
        return None
    rows, columns = np.ogrid[: image.stored_shape[0], : image.stored_shape[1]]
    squared_distances = (rows - float(row["row"])) ** 2 + (columns - float(row["col"])) ** 2
    region = to_canonical_region(image, squared_distances <= float(row["radius"]) ** 2)
    if region is None:
        return None
    is_mass = row["finding"] in _MASS_FINDINGS
    return Lesion(image.id, region, Outcome(row["outcome"]), traced=False, is_mass=is_mass)
