"""Loading an exam's images and marks, from DICOM or from image files, for analysis."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydicom import Dataset

from breastcad.bundle.provenance import Modality
from breastcad.core.cases import Outcome
from breastcad.core.geometry import Region
from breastcad.core.images import Mammogram, Volume
from breastcad.core.marks import Mark
from breastcad.datasets.image_files import (
    is_volume,
    read_nifti,
    read_raster,
    read_raster_mask,
    read_volume_mask,
)
from breastcad.mammography.canonical import canonical_mammogram, to_canonical_region
from breastcad_node.dicom.marks.placement import MarkPlacer, SourceImage
from breastcad_node.dicom.marks.shapes import MarkPlacementError
from breastcad_node.dicom.readers.study_reader import LoadedStudy, read_study
from breastcad_node.dicom.study import SourceMammogram, SourceVolume
from breastcad_node.reporting.outcome import SkippedInstance
from breastcad_node.research.errors import ExportError
from breastcad_node.research.exam_record import ExamRecord, ImageFile
from breastcad_node.research.public_collections import (
    is_dicom_name,
    read_dicom_mask,
    read_supplemented_mammogram,
)


def read_exam(exam: ExamRecord) -> tuple[LoadedStudy, dict[Mark, Outcome]]:
    """Return the study of `exam`, and the outcomes of marks whose mask file has its own row.

    Raises:
        ExportError: An image could not be read. Part of an exam could be mistaken for normal.
    """
    if exam.files:
        return read_image_files(exam.files)
    study = read_study(exam.dicom_paths)
    raise_for_failures(study)
    study = (
        replace(study, mammograms=())
        if exam.modality is Modality.CT
        else replace(study, volumes=())
    )
    if not get_images(study):
        raise ExportError("; ".join(sorted({instance.reason for instance in study.skipped})))
    return study, {}


def raise_for_failures(study: LoadedStudy) -> None:
    """Raise `ExportError` with the distinct reasons if any image of `study` failed to load."""
    if study.failed:
        raise ExportError("; ".join(sorted({image.reason for image in study.failed})))


def get_images(study: LoadedStudy) -> list[Mammogram | Volume]:
    """Return the canonical mammograms and volumes of `study`."""
    return [*study.exam.mammograms, *study.exam.volumes]


def read_image_files(files: Sequence[ImageFile]) -> tuple[LoadedStudy, dict[Mark, Outcome]]:
    """Return `files` as a study, and the outcomes of marks whose mask file has one.

    A mask is split into lesions by the same rule as a DICOM segment.
    """
    sources = [_read_source(file) for file in files]
    outcomes: dict[Mark, Outcome | None] = {}
    labels: dict[Mark, str] = {}
    unplaced = []
    for file, source in zip(files, sources, strict=True):
        grid = MarkPlacer([source], set()).grids[source]
        for mask_path, outcome in file.masks:
            try:
                regions = _read_regions(mask_path, source)
                marks = [mark for region in regions for mark in grid.convert_segment(region)]
                outcomes |= dict.fromkeys(marks, outcome)
                labels |= dict.fromkeys(marks, _get_mask_label(file, mask_path))
            except MarkPlacementError as error:
                unplaced.append(SkippedInstance("", str(error)))
    study = LoadedStudy(
        identity=None,
        mammograms=tuple(source for source in sources if isinstance(source, SourceMammogram)),
        volumes=tuple(source for source in sources if isinstance(source, SourceVolume)),
        mark_labels=labels,
        unplaced=tuple(unplaced),
    )
    return study, {mark: outcome for mark, outcome in outcomes.items() if outcome}


def _get_mask_label(file: ImageFile, mask_path: Path) -> str:
    """Return "calcifications" if the mask's name or its row's abnormality type says so."""
    rows = (row for row in file.rows if row.mask and str(mask_path).endswith(row.mask))
    texts = [mask_path.name, *(row.cells.get("abnormality type", "") for row in rows)]
    return "calcifications" if any("calc" in text.lower() for text in texts) else ""


def _read_source(file: ImageFile) -> SourceImage:
    image_id = str(file.path)
    if is_dicom_name(image_id):
        return read_supplemented_mammogram(file)
    if file.side and file.view and file.spacing_mm and not is_volume(file.path):
        image = canonical_mammogram(
            read_raster(file.path),
            id=image_id,
            side=file.side,
            view=file.view,
            spacing_mm=file.spacing_mm,
        )
        return SourceMammogram(Dataset(), image)
    volume = read_nifti(file.path, id=image_id, side=file.side)
    return SourceVolume((Dataset(),) * len(volume.hu), volume)


def _read_regions(mask_path: Path, source: SourceImage) -> list[Region]:
    if isinstance(source, SourceVolume):
        return read_volume_mask(mask_path, source.volume)
    read_mask = read_dicom_mask if is_dicom_name(mask_path.name) else read_raster_mask
    mask = read_mask(mask_path, source.image.stored_shape)
    if not mask.any():
        return []
    if region := to_canonical_region(source.image, mask):
        return [region]
    raise MarkPlacementError(f"the mask {mask_path.name!r} lies outside the breast")
