"""An exam in a site's export: its files, and the outcome rows that apply to it."""

from dataclasses import dataclass
from pathlib import Path

from breastcad.bundle.provenance import Modality
from breastcad.core.cases import Outcome
from breastcad.core.categories import Side, View
from breastcad.core.grouping import group_by_key
from breastcad.datasets.collection_files import get_worst_outcome
from breastcad_node.dicom.writers.simulated_images import MANUFACTURER as SIMULATOR
from breastcad_node.spreadsheets.outcome_table import OutcomeRow, TableProblem


@dataclass(frozen=True, kw_only=True)
class ImageFile:
    """A NIfTI volume, or a mammogram with the attributes that its file lacks.

    `masks` pairs each mask file with its outcome, if a row names this file.
    """

    path: Path
    masks: tuple[tuple[Path, Outcome | None], ...]
    rows: tuple[OutcomeRow, ...] = ()
    side: Side | None = None
    view: View | None = None
    spacing_mm: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class ExamRecord:
    """One DICOM study's images of one modality, or one patient's image files."""

    patient: str
    modality: Modality
    study_uid: str = ""
    accession: str = ""
    date: str = ""
    scanner: str = ""
    header_age: float | None = None
    dicom_paths: tuple[Path, ...] = ()
    mark_paths: tuple[Path, ...] = ()
    files: tuple[ImageFile, ...] = ()
    rows: tuple[OutcomeRow, ...] = ()

    @property
    def outcome(self) -> Outcome:
        return get_worst_outcome(row.outcome for row in self.rows)

    @property
    def scanner_name(self) -> str:
        """The scanner named in the outcome table, or else in the header."""
        return next((row.scanner for row in self.rows if row.scanner), self.scanner)

    @property
    def simulated(self) -> bool:
        return self.scanner.startswith(SIMULATOR)

    @property
    def paths(self) -> list[Path]:
        """Every file that the exam is read from."""
        masks = (mask for file in self.files for mask, _ in file.masks)
        return [*self.dicom_paths, *(file.path for file in self.files), *masks]

    @property
    def age(self) -> float | None:
        """The patient's age in years, from the outcome table or else the header."""
        return next((row.age for row in self.rows if row.age), self.header_age)

    @property
    def is_interval_cancer(self) -> bool:
        return any(row.is_interval and row.outcome is Outcome.MALIGNANT for row in self.rows)

    def get_cell_text(self, heading: str) -> str:
        """Return the distinct values that the exam's rows have under `heading`."""
        return " / ".join(sorted({row.cells[heading] for row in self.rows if heading in row.cells}))

    def make_problem(self, message: str) -> TableProblem:
        """Return a problem about this exam, at its first row."""
        return self.rows[0].make_problem(f"patient {self.patient!r}: {message}")

    @property
    def density(self) -> str:
        return next((row.density for row in self.rows if row.density), "")

    @property
    def readers(self) -> dict[str, float]:
        """Each reader's highest score, by column heading."""
        scores = group_by_key(pair for row in self.rows for pair in row.readers.items())
        return {reader: max(reader_scores) for reader, reader_scores in scores.items()}
