"""Exams of NIfTI volumes or raster images, identified by file name and outcome row."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path, PurePosixPath

from breastcad.bundle.provenance import Modality
from breastcad.core.cases import Outcome
from breastcad.core.categories import Side, View
from breastcad.core.grouping import group_by_key
from breastcad.datasets.collection_files import get_worst_outcome
from breastcad.datasets.image_files import find_image_files, get_stem, is_volume
from breastcad_node.reporting.outcome import FINDINGS_IMAGE, RESULT_JSON
from breastcad_node.research.errors import ExportError
from breastcad_node.research.exam_record import ExamRecord, ImageFile
from breastcad_node.spreadsheets.id_index import IdIndex
from breastcad_node.spreadsheets.outcome_table import OutcomeRow

_SIDE_AND_VIEW = re.compile(rf"(?:(L|R)(?:EFT|IGHT)?)?({'|'.join(View)})?")


class FileExamIndex:
    """The image files under a directory.

    A file belongs to the row that names it, or else to the patient whose ID is the name of one of
    its directories or a prefix of its own name.
    """

    def __init__(self, directory: Path, patients: set[str]) -> None:
        found = find_image_files(directory)
        self._directory, self._mask_by_image = directory, found.mask_by_image
        self._by_stem = group_by_key(
            (get_stem(path), path) for path in (*found.mask_by_image, *found.masks)
        )
        names_by_path = {
            path: self._list_names(path) for path in found.mask_by_image if not is_own_picture(path)
        }
        name_index = IdIndex(chain.from_iterable(names_by_path.values()), patients)
        patient_by_name = {name_index.resolve(patient): patient for patient in sorted(patients)}
        self._paths_by_patient = group_by_key(
            (next(filter(None, map(patient_by_name.get, names)), ""), path)
            for path, names in names_by_path.items()
        )
        self._matched_paths: set[Path] = set()

    def build_exams(self, patient: str, rows: Sequence[OutcomeRow]) -> list[ExamRecord]:
        """Return the exams of `patient`, given all of that patient's `rows`."""
        rows_by_path = group_by_key(
            (self._find_file(row.file, patient), row) for row in rows if row.file
        )
        patient_rows = [row for row in rows if not row.file]
        paths = {*rows_by_path, *(self._paths_by_patient.get(patient, ()) if patient_rows else ())}
        self._matched_paths |= paths
        files = [
            self._describe_file(path, patient, rows_by_path.get(path, []), patient_rows)
            for path in sorted(paths)
        ]
        exams = group_by_key(
            ((file.rows[0].study if file.rows else "", is_volume(file.path)), file)
            for file in files
        )
        return [
            ExamRecord(
                patient=patient,
                modality=Modality.CT if are_volumes else Modality.MAMMOGRAPHY,
                study_uid=study,
                files=tuple(exam_files),
                rows=(*patient_rows, *(row for file in exam_files for row in file.rows)),
            )
            for (study, are_volumes), exam_files in exams.items()
        ]

    def list_unmatched(self) -> list[str]:
        """Return the relative paths of images that belong to no patient or row."""
        unmatched = (
            path for path in self._paths_by_patient.get("", ()) if path not in self._matched_paths
        )
        return [path.relative_to(self._directory).as_posix() for path in unmatched]

    def _list_names(self, path: Path) -> list[str]:
        """Return the parts of `path` that could be a patient's ID, most likely first."""
        name = get_stem(path)
        prefixes = [name[: separator.start()] for separator in re.finditer(r"[_.\- ]|$", name)]
        return [*path.relative_to(self._directory).parent.parts, *reversed(prefixes)]

    def _find_file(self, name: str, patient: str, *, mask: bool = False) -> Path:
        """Return the only file whose path ends with `name`, with or without its suffix."""
        relative_path = PurePosixPath(name.replace("\\", "/"))
        found = [
            path
            for path in self._by_stem.get(get_stem(Path(relative_path.name)), ())
            if path.parent.parts[::-1][: len(relative_path.parent.parts)]
            == relative_path.parent.parts[::-1]
        ]
        found = [path for path in found if (path in self._mask_by_image) != mask] or found
        found = [path for path in found if patient in path.parts] or found
        if len(found) != 1:
            raise ExportError(f"the directory has {len(found) or 'no'} image files named {name!r}")
        return found[0]

    def _describe_file(
        self, path: Path, patient: str, file_rows: list[OutcomeRow], patient_rows: list[OutcomeRow]
    ) -> ImageFile:
        masks: dict[Path | None, Outcome | None] = {
            self._find_file(row.mask, patient, mask=True): row.outcome
            for row in file_rows
            if row.mask
        } or {
            self._mask_by_image.get(path): get_worst_outcome(row.outcome for row in file_rows)
            if file_rows
            else None
        }
        self._matched_paths.update(filter(None, masks))
        # A volume needs no side, so letters in its name are not interpreted.
        name = "" if is_volume(path) else get_stem(path).replace(patient, "")
        sides, views = parse_side_and_view(name)
        sides |= {row.side for row in file_rows if row.side}
        views |= {row.view for row in file_rows if row.view}
        spacings_mm = (row.spacing_mm for row in (*file_rows, *patient_rows))
        spacing_mm = next(filter(None, spacings_mm), None)
        if len(sides) > 1 or len(views) > 1:
            raise ExportError(f"{path.name!r} is given two sides or two views")
        if not is_volume(path) and not (sides and views and spacing_mm):
            raise ExportError(
                f"{path.name!r} needs a pixel_mm column, and a side and a view, in columns of "
                "those names beside a file column or in its name, as in ID_L_CC.png"
            )
        return ImageFile(
            path=path,
            rows=tuple(file_rows),
            masks=tuple((mask, outcome) for mask, outcome in masks.items() if mask),
            side=next(iter(sides), None),
            view=next(iter(views), None),
            spacing_mm=spacing_mm,
        )


def is_own_picture(path: Path) -> bool:
    """Return whether `path` is the summary image of one of breastcad's results."""
    return path.name == FINDINGS_IMAGE and path.with_name(RESULT_JSON).exists()


def parse_side_and_view(name: str) -> tuple[set[Side], set[View]]:
    """Return the sides and views that the file name `name` states, as "0042_L_CC" does."""
    tokens = re.split("[^A-Z]+", name.upper())
    matches = [match for token in tokens if (match := _SIDE_AND_VIEW.fullmatch(token))]
    return (
        {Side(match[1]) for match in matches if match[1]},
        {View(match[2]) for match in matches if match[2]},
    )
