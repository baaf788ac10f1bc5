"""The outlined masses of a site's scans as nine views each, and Caballo's tables for them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from breastcad.baselines.architecture_comparison import compare_architectures
from breastcad.breast_ct.located_masses import LocatedMass, extract_located_masses
from breastcad.breast_ct.nine_views import TissueSource
from breastcad.breast_ct.normalization import find_breast
from breastcad.core.cases import LabeledCase
from breastcad.core.errors import UnusableImageError
from breastcad.core.images import Volume
from breastcad.datasets import lidc
from breastcad.evaluation.tables import Table
from breastcad.training.run import TrainingRun


def extract_ct_masses(case: LabeledCase[Volume]) -> list[LocatedMass]:
    """Return the nine views of each mass of `case`.

    A breast is normalized by its own fat and gland levels, and any other volume by a fixed window.
    """

    def normalize_volume(volume: Volume) -> TissueSource:
        try:
            return find_breast(volume)
        except UnusableImageError:
            return lidc.LungCrop(volume)

    return extract_located_masses(case, scale=normalize_volume)


def build_architecture_tables(
    masses: Sequence[LocatedMass], outcomes: Path, run: TrainingRun
) -> list[Table]:
    """Train all five architectures on some patients' `masses`, and test them on the others.

    If `outcomes` is LIDC's table, Table 4 is repeated without its contradictory labels.
    """
    is_lidc = outcomes.name == "nodules.csv" and b"malignancy_rating" in outcomes.read_bytes()
    contradictory_files = lidc.find_contradictory_labels(outcomes.parent) if is_lidc else ()
    uncertain_image_ids = {
        mass.lesion.image_id
        for mass in masses
        if Path(mass.lesion.image_id).name in contradictory_files
    }
    inputs = (
        part
        for mass in masses
        for part in (
            repr((mass.patient, mass.source, mass.lesion.outcome)).encode(),
            mass.patches.tobytes(),
            mass.masks.tobytes(),
        )
    )
    caveat = (
        "These networks are not the bundle's: they were trained here, on other patients' masses."
    )
    tables = compare_architectures(
        masses, run.key_by_inputs(inputs), uncertain_image_ids=uncertain_image_ids
    )
    return [replace(table, note=f"{table.note} {caveat}") for table in tables]
