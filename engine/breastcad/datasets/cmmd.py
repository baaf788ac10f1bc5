"""CMMD (Cui 2021): digital lesion crops with biopsy results, and outlines from TOMPEI-CMMD."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from breastcad.core.cases import Outcome
from breastcad.core.categories import FindingKind
from breastcad.core.geometry import Mask
from breastcad.datasets.collection_files import Split, TableRow, read_grayscale_image, read_split

SOURCE = "cmmd"

_KINDS = {
    "mass": frozenset({FindingKind.MASS}),
    "calcification": frozenset({FindingKind.CALCIFICATIONS}),
    "both": frozenset({FindingKind.MASS, FindingKind.CALCIFICATIONS}),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class LesionCrop:
    """A tight crop that is centered on one lesion, so its size reveals the lesion's size.

    Attributes:
        pixels: Display values with tissue bright, on square pixels of `spacing_mm`.
        mask: The lesion's outline, or None if the collection has none.
        outcome, kinds: The biopsy result and the abnormalities of the whole breast.
        is_typically_benign: Whether its calcifications are of a type that needs no work-up, such
            as vascular, coarse, rim or skin.
    """

    id: str
    patient: str
    pixels: NDArray[np.uint8]
    spacing_mm: float
    mask: Mask | None
    outcome: Outcome
    kinds: frozenset[FindingKind]
    is_typically_benign: bool = False


def read_cmmd(directory: Path, split: Split) -> list[LesionCrop]:
    """Read the crops of `split` from the collection in `directory`."""

    def read_crop(row: TableRow) -> LesionCrop:
        mask_path = directory / "masks" / f"{row['image']}.png"
        return LesionCrop(
            id=row["image"],
            patient=row["patient"],
            pixels=read_grayscale_image(directory / "images" / f"{row['image']}.webp"),
            spacing_mm=float(row["mm"]),
            mask=read_grayscale_image(mask_path) > 127 if row["has_mask"] == "1" else None,
            outcome=Outcome(row["outcome"]),
            kinds=_KINDS[row["abnormality"]],
        )

    return [read_crop(row) for row in read_split(directory, split)]
