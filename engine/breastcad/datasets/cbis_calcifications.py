"""CBIS-DDSM's calcifications (Lee 2017): film crops with pathology and morphology."""

from pathlib import Path

from breastcad.core.cases import Outcome
from breastcad.core.categories import FindingKind
from breastcad.datasets.cmmd import LesionCrop
from breastcad.datasets.collection_files import Split, read_grayscale_image, read_split

SOURCE = "cbis-ddsm-calcifications"

_FINE_MORPHOLOGIES = frozenset({"amorphous", "fine_linear_branching", "pleomorphic"})


def read_cbis_calcifications(directory: Path, split: Split) -> list[LesionCrop]:
    """Read the crops of `split` from the collection in `directory`. They have no masks."""
    return [
        LesionCrop(
            id=row["image"],
            patient=row["patient"],
            pixels=read_grayscale_image(directory / "images" / f"{row['image']}.webp"),
            spacing_mm=float(row["mm"]),
            mask=None,
            outcome=Outcome(row["outcome"]),
            kinds=frozenset({FindingKind.CALCIFICATIONS}),
            is_typically_benign=row["outcome"] == Outcome.BENIGN
            and row["morphology"] != "punctate"
            and _FINE_MORPHOLOGIES.isdisjoint(row["morphology"].split("-")),
        )
        for row in read_split(directory, split)
    ]
