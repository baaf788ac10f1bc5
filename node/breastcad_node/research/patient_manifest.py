"""The patients that a bundle was trained or validated on.

A bundle holds only image hashes. The patient manifest, a table that training writes beside the
bundle and that stays at the site, adds the IDs that identify those patients' other exams.
"""

import csv
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from breastcad.bundle.model_bundle import Bundle
from breastcad.bundle.provenance import Modality
from breastcad.evaluation.image_index import DataSplit
from breastcad_node.research.errors import ExportError
from breastcad_node.spreadsheets import unescape_formula, write_csv

PatientManifest = Mapping[tuple[Modality, str], DataSplit]

_COLUMNS = ("modality", "patient_id", "use")


def get_patient_manifest_path(bundle_directory: Path) -> Path:
    """Return the path of the patient manifest beside `bundle_directory`."""
    directory = bundle_directory.resolve()
    return directory.with_name(f"{directory.name}.patients.csv")


def read_patient_manifest(bundle_directory: Path | None) -> PatientManifest:
    """Read the manifest of `bundle_directory`. It is empty for None, or if the file is absent."""
    if (
        bundle_directory is None
        or not (path := get_patient_manifest_path(bundle_directory)).exists()
    ):
        return {}
    try:
        _, *rows = csv.reader(path.read_text("utf-8-sig").splitlines())
        return {
            (Modality(modality), unescape_formula(patient)): DataSplit(split)
            for modality, patient, split in rows
        }
    except ValueError as error:
        raise ExportError(f"{path} is not a patient manifest with columns {_COLUMNS}") from error


def write_patient_manifest(bundle_directory: Path, manifest: PatientManifest) -> None:
    """Write `manifest` beside `bundle_directory`."""
    write_csv(
        get_patient_manifest_path(bundle_directory),
        _COLUMNS,
        sorted((*key, manifest[key]) for key in manifest),
    )


def find_patient_split(
    bundle: Bundle,
    manifest: PatientManifest,
    modality: Modality,
    patient: str,
    image_hashes: Iterable[str],
) -> DataSplit | None:
    """Return the split of `bundle` that held `patient`, by ID or by any of `image_hashes`.

    Training takes precedence over validation.
    """
    image_index = bundle.manifest.provenance[modality].seen
    return select_split([manifest.get((modality, patient)), image_index.find_split(image_hashes)])


def select_split(splits: Collection[DataSplit | None]) -> DataSplit | None:
    """Return training if `splits` has it, or else validation if it has that, or else None."""
    return next((split for split in DataSplit if split in splits), None)
