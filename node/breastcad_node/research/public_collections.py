"""Exams whose DICOM headers lack a side, view or spacing, which their table then supplies.

RSNA's table names each file by `patient_id` and `image_id`. CBIS-DDSM's tables name a directory for
each image and each mask, as the file names in them differ between downloads. Any other table names
a DICOM file in its `file` column. CMMD's headers are complete, so it needs nothing from here.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import cv2
import numpy as np
from pydicom import Dataset

from breastcad.bundle.provenance import Modality
from breastcad.core.cases import Outcome
from breastcad.core.geometry import Mask
from breastcad.core.grouping import group_by_key
from breastcad_node.dicom.attributes import get_spacing_mm
from breastcad_node.dicom.classification import SPACING_KEYWORDS
from breastcad_node.dicom.files import DicomFile, read_file
from breastcad_node.dicom.laterality import get_side
from breastcad_node.dicom.pixel_data import decode_frames
from breastcad_node.dicom.readers.mammogram_reader import read_mammogram
from breastcad_node.dicom.study import SourceMammogram
from breastcad_node.dicom.view_codes import get_view
from breastcad_node.research.errors import ExportError
from breastcad_node.research.exam_record import ExamRecord, ImageFile
from breastcad_node.spreadsheets.outcome_table import OutcomeRow, TableProblem

# Within 13% of the long side of both standard detector and film formats, 230 and 300 mm.
ASSUMED_FIELD_MM = 260
_RSNA_IMAGE, _CBIS_IMAGE, _CBIS_MASK = "image_id", "image file path", "ROI mask file path"
# Some of CBIS-DDSM's masks are a scaled copy of their image's grid.
_MAX_MASK_SCALE_DIFFERENCE, _MAX_MASK_ASPECT_DIFFERENCE = 0.3, 0.02


def is_dicom_name(name: str) -> bool:
    """Return whether the file `name` has DICOM's suffix."""
    return name.lower().endswith(".dcm")


class NamedDicomIndex:
    """The .dcm files under a directory, for the rows that name them.

    Attributes:
        claimed_paths: The files that a row has named, which are therefore no ordinary study.
    """

    def __init__(self, directory: Path, rows: Sequence[OutcomeRow]) -> None:
        has_names = any(
            is_dicom_name(row.file) or row.cells.keys() & {_RSNA_IMAGE, _CBIS_IMAGE} for row in rows
        )
        paths = sorted(
            directory.absolute().rglob("*.dcm", case_sensitive=False) if has_names else ()
        )
        self._paths_by_name = group_by_key((path.name, path) for path in paths)
        self._paths_by_directory = group_by_key(
            (name, path) for path in paths for name in path.parts[-4:-1]
        )
        self._rsna_patients = {
            row.patient for row in rows if self._find_rsna_image(row) and not row.file
        }
        self.claimed_paths: set[Path] = set()

    def names_file(self, row: OutcomeRow) -> bool:
        """Return whether `row` describes one DICOM file."""
        return bool(row.patient) and (
            is_dicom_name(row.file)
            or _CBIS_IMAGE in row.cells
            or row.patient in self._rsna_patients
        )

    def build_exam(self, rows: Sequence[OutcomeRow], problems: list[TableProblem]) -> ExamRecord:
        """Return the exam that one patient's `rows` for one study describe.

        Raises:
            ExportError: A file is missing. Part of an exam could be mistaken for normal.
        """
        files = []
        for path, file_rows in group_by_key(map(self._locate_row, rows)).items():
            row = file_rows[0]
            if row.view is None and _RSNA_IMAGE in row.cells:
                problems.append(row.make_problem("the image is no standard view, and is left out"))
                continue
            masks = tuple((Path(each.mask), each.outcome) for each in file_rows if each.mask)
            files.append(
                ImageFile(
                    path=path,
                    masks=masks,
                    rows=tuple(file_rows),
                    side=row.side,
                    view=row.view,
                    spacing_mm=row.spacing_mm,
                )
            )
        if not files:
            raise ExportError("no image is a standard view")
        return ExamRecord(
            patient=rows[0].patient,
            modality=Modality.MAMMOGRAPHY,
            study_uid=rows[0].study,
            files=tuple(files),
            rows=tuple(row for file in files for row in file.rows),
        )

    def _locate_row(self, row: OutcomeRow) -> tuple[Path, OutcomeRow]:
        """Return the image of `row`, and `row` with the full paths of its image and mask."""
        mask = ""
        if name := row.cells.get(_CBIS_IMAGE):
            path = self._find_largest_image(name)
            mask = str(self._find_largest_image(row.cells.get(_CBIS_MASK, "")))
        else:
            path = self._claim_file(row.file or _get_rsna_name(row))
            mask = str(self._claim_file(row.mask)) if row.mask else ""
        is_biopsied = row.outcome is Outcome.NORMAL and row.cells.get("biopsy") == "1"
        outcome = Outcome.BENIGN if is_biopsied else row.outcome
        return path, replace(row, file=str(path), mask=mask, outcome=outcome)

    def _find_rsna_image(self, row: OutcomeRow) -> list[Path]:
        return self._find_files(_get_rsna_name(row)) if _RSNA_IMAGE in row.cells else []

    def _find_files(self, name: str) -> list[Path]:
        parts = PurePosixPath(name.replace("\\", "/")).parts
        candidates = self._paths_by_name.get(parts[-1], [])
        if len(parts) > 1:
            candidates = min(candidates, self._paths_by_directory.get(parts[-2], []), key=len)
        return [path for path in candidates if path.parts[-len(parts) :] == parts]

    def _claim_file(self, name: str) -> Path:
        self.claimed_paths.update(paths := self._find_files(name))
        if len(paths) != 1:
            raise ExportError(f"the directory has {len(paths) or 'no'} files named {name!r}")
        return paths[0]

    def _find_largest_image(self, name: str) -> Path:
        """A mask's directory also holds a crop of the lesion, under either file name."""
        directory_name = name.replace("\\", "/").partition("/")[0]
        if not (paths := self._paths_by_directory.get(directory_name)):
            raise ExportError(f"the directory has no DICOM file under {directory_name!r}")
        self.claimed_paths.update(paths)
        return max(paths, key=lambda path: read_file(path).shape)


def read_supplemented_mammogram(file: ImageFile) -> SourceMammogram:
    """Read a DICOM mammogram as the node would, with the header of `read_supplemented_file`."""
    image = read_mammogram(read_supplemented_file(file)).image
    return SourceMammogram(Dataset(), replace(image, id=str(file.path)))


def read_supplemented_file(file: ImageFile) -> DicomFile:
    """Read the header of `file`, and add the table's side, view and spacing where it has none.

    If neither has a pixel spacing, the image's long side is taken to be `ASSUMED_FIELD_MM`.
    """
    dicom_file = read_file(file.path)
    header = dicom_file.header
    if file.side and get_side([header]) not in (file.side, None):
        raise ExportError("the table and the DICOM header state different sides for an image")
    if file.side:
        header.ImageLaterality = file.side.value
    if file.view and get_view(header) is None:
        header.ViewPosition = file.view.value
    if not any(get_spacing_mm(header, keyword) for keyword in SPACING_KEYWORDS):
        assumed_mm = ASSUMED_FIELD_MM / max(*dicom_file.shape, 1)
        header.PixelSpacing = [round(value, 6) for value in file.spacing_mm or [assumed_mm] * 2]
    return dicom_file


def read_dicom_mask(path: Path, shape: tuple[int, int]) -> Mask:
    """Return the non-zero pixels of the DICOM image at `path`, resized to `shape`."""
    (stored,) = decode_frames(read_file(path), [0])
    scales = np.divide(stored.shape, shape)
    if (
        abs(scales[0] - 1) > _MAX_MASK_SCALE_DIFFERENCE
        or np.ptp(scales) > _MAX_MASK_ASPECT_DIFFERENCE
    ):
        raise ExportError(f"a mask has shape {stored.shape}, but its image has {shape}")
    mask = (stored > 0).astype(np.uint8)
    return cv2.resize(mask, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0


def _get_rsna_name(row: OutcomeRow) -> str:
    return f"{row.patient}/{row.cells.get(_RSNA_IMAGE)}.dcm"
