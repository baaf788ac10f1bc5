"""Converting one exam of a public download to the layout that `breastcad.datasets` reads.

Each converter writes the exam's images under a directory, and returns the rows of its tables.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from breastcad.core.cases import Outcome
from breastcad.core.categories import Side, View
from breastcad.core.geometry import Mask, Region
from breastcad.core.images import STANDARD_VIEWS
from breastcad.datasets.collection_files import get_worst_outcome
from breastcad_node.dicom.attributes import get_spacing_mm
from breastcad_node.dicom.classification import SPACING_KEYWORDS
from breastcad_node.dicom.laterality import get_side
from breastcad_node.dicom.pixel_data import decode_frames
from breastcad_node.dicom.readers.grayscale import render_for_display
from breastcad_node.dicom.view_codes import get_view
from breastcad_node.research.errors import ExportError
from breastcad_node.research.exam_record import ExamRecord, ImageFile
from breastcad_node.research.public_collections import read_dicom_mask, read_supplemented_file

IMAGE_TABLE = "images.csv"
MIN_SPACING_MM = 0.1  # The finest spacing at which an algorithm samples a mammogram.
_VALIDATION_FRACTION = 0.2
_JPEG_QUALITY = 95
# The columns of the converted tables, by the owners' headings.
_RSNA_COLUMNS = {
    "site_id": "site",
    "BIRADS": "birads",
    "invasive": "invasive",
    "implant": "implant",
}
_MASS_COLUMNS = {
    "abnormality id": "lesion",
    "breast_density": "density",
    "mass shape": "shape",
    "mass margins": "margins",
    "assessment": "assessment",
    "subtlety": "subtlety",
    "pathology": "pathology",
}
_CALCIFICATION_COLUMNS = {
    "calc type": "morphology",
    "calc distribution": "distribution",
    "assessment": "birads",
    "subtlety": "subtlety",
}

type Row = dict[str, object]
type TableRows = list[tuple[str, Row]]
"""Pairs of a table's file name and one of its rows."""


@dataclass(frozen=True, eq=False, kw_only=True)
class _ReducedView:
    """A mammogram as display values with tissue bright, on pixels of at least `MIN_SPACING_MM`."""

    id: str
    side: Side
    view: View
    pixels: NDArray[np.uint16]
    spacing_mm: tuple[float, float]
    stored_shape: tuple[int, int]

    def read_mask(self, path: Path) -> Mask:
        """Read the DICOM mask at `path` onto the grid of `pixels`."""
        stored = read_dicom_mask(path, self.stored_shape) * np.uint8(255)
        mask = cv2.resize(stored, self.pixels.shape[::-1], interpolation=cv2.INTER_AREA) > 127
        if not mask.any():
            raise ExportError(f"the mask {path} is empty")
        return mask

    def build_row(self, exam: ExamRecord, outcome: str) -> Row:
        """Return the columns that every table has. The split depends only on the patient's ID."""
        fraction = hashlib.sha256(exam.patient.encode()).digest()[0] / 256
        return {
            "image": self.id,
            "patient": exam.patient,
            "side": self.side,
            "view": self.view,
            "split": "validation" if fraction < _VALIDATION_FRACTION else "train",
            "outcome": outcome,
        }

    def save_image(self, directory: Path) -> Row:
        """Write the whole view under `directory`; return the columns of its spacing."""
        _save_picture(directory / "images" / f"{self.id}.jpg", _stretch_contrast(self.pixels))
        return {"row_mm": self.spacing_mm[0], "col_mm": self.spacing_mm[1]}


def convert_rsna(directory: Path, exam: ExamRecord) -> TableRows:
    """Convert the standard views of an RSNA `exam`, each with its breast's outcome."""
    rows = []
    for file in exam.files:
        if file.view in STANDARD_VIEWS:
            view, source_row = _read_view(file), file.rows[0]
            row = view.build_row(exam, source_row.outcome) | view.save_image(directory)
            row |= {name: source_row.cells.get(key, "") for key, name in _RSNA_COLUMNS.items()}
            row |= {"machine": source_row.scanner, "age": exam.age, "density": exam.density}
            rows.append((IMAGE_TABLE, row))
    return rows


def convert_cmmd(directory: Path, exam: ExamRecord) -> TableRows:
    """Convert a CMMD `exam` to RSNA's layout. A breast without a row is normal.

    These women were referred, so all are for training and none sets a threshold for screening.
    """
    rows = []
    for path in exam.dicom_paths:
        view = _read_view(ImageFile(path=path, masks=()))
        outcomes = [row.outcome for row in exam.rows if row.side in (view.side, None)]
        row = view.build_row(exam, get_worst_outcome([Outcome.NORMAL, *outcomes]))
        row |= view.save_image(directory) | dict.fromkeys(_RSNA_COLUMNS.values(), "")
        row |= {"split": "train", "machine": exam.scanner, "age": exam.age, "density": ""}
        rows.append((IMAGE_TABLE, row))
    return rows


def convert_cbis_masses(directory: Path, exam: ExamRecord) -> TableRows:
    """Convert the films of a CBIS-DDSM `exam`, with their masses' masks, boxes and descriptions."""
    rows: TableRows = []
    for file in exam.files:
        view = _read_view(file)
        masks = [view.read_mask(path) for path, _ in file.masks]
        _save_picture(directory / "masks" / f"{view.id}.png", np.any(masks, axis=0) * np.uint8(255))
        regions = map(Region.from_mask, masks)
        boxes = [[*map(int, region.origin[::-1]), *region.mask.shape[::-1]] for region in regions]
        outcomes = {row.outcome for row in file.rows}
        row = view.build_row(exam, outcomes.pop() if len(outcomes) == 1 else "mixed")
        row |= view.save_image(directory) | {"boxes_xywh": json.dumps(boxes), "mask_box_iou": 1}
        rows.append((IMAGE_TABLE, row))
        for lesion in file.rows:
            cells = {name: lesion.cells.get(key, "") for key, name in _MASS_COLUMNS.items()}
            rows.append(("lesions.csv", {"image": view.id, **cells}))
    return rows


def convert_cbis_calcifications(directory: Path, exam: ExamRecord) -> TableRows:
    """Convert each group of calcifications of a CBIS-DDSM `exam` to a tight crop."""
    rows = []
    for file in exam.files:
        view = _read_view(file)
        for number, lesion in enumerate(file.rows, 1):
            crop = view.pixels[Region.from_mask(view.read_mask(Path(lesion.mask))).box]
            crop_id = f"{view.id}_{number}"
            _save_picture(directory / "images" / f"{crop_id}.webp", _stretch_contrast(crop))
            row = view.build_row(exam, lesion.outcome) | {
                "image": crop_id,
                "mm": view.spacing_mm[0],
            }
            for key, name in _CALCIFICATION_COLUMNS.items():
                row[name] = lesion.cells.get(key, "na").lower()
            rows.append((IMAGE_TABLE, row))
    return rows


def _read_view(image_file: ImageFile) -> _ReducedView:
    """Read `image_file` without the checks that the node applies to a site's images."""
    file = read_supplemented_file(image_file)
    side, view = get_side([file.header]), get_view(file.header)
    if side is None or view is None:
        raise ExportError(f"{image_file.path} has no side or no view")
    stored_mm = next(filter(None, (get_spacing_mm(file.header, name) for name in SPACING_KEYWORDS)))
    (stored,) = decode_frames(file, [0])
    field_mm = np.multiply(stored.shape, stored_mm)
    shape = np.minimum(np.ceil(field_mm / MIN_SPACING_MM), stored.shape).astype(int)
    displayed = render_for_display(stored, file.header)
    reduced = cv2.resize(displayed, shape[::-1].tolist(), interpolation=cv2.INTER_AREA)
    row_mm, column_mm = (field_mm / shape).round(6).tolist()
    return _ReducedView(
        id=hashlib.sha256(bytes(image_file.path)).hexdigest()[:16],
        side=side,
        view=view,
        pixels=np.asarray(reduced, np.uint16),
        spacing_mm=(row_mm, column_mm),
        stored_shape=file.shape,
    )


def _stretch_contrast(pixels: NDArray[np.uint16]) -> NDArray[np.uint8]:
    return np.rint(np.interp(pixels, (pixels.min(), pixels.max()), (0, 255))).astype(np.uint8)


def _save_picture(path: Path, pixels: NDArray[np.uint8]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=_JPEG_QUALITY, lossless=True)
