"""All descriptors of each outlined mass in a set of files, with one row per view."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields, replace
from pathlib import Path

from scipy import ndimage

from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.geometry import Floats, Mask
from breastcad.core.images import Mammogram, Volume
from breastcad.datasets.image_files import (
    find_image_files,
    is_image_file,
    is_volume,
    read_raster,
    read_raster_mask,
)
from breastcad.mammography.training.mass_patches import extract_mass_patches
from breastcad.radiomics.registry import NAMES, describe
from breastcad_node.dicom.attributes import get_items, get_text
from breastcad_node.dicom.classification import InstanceKind, classify_instance
from breastcad_node.dicom.files import read_file
from breastcad_node.dicom.identity import get_patient
from breastcad_node.dicom.marks.mark_reader import read_marks
from breastcad_node.dicom.marks.placement import SourceImage
from breastcad_node.dicom.marks.recognition import SEGMENTATION_CLASSES
from breastcad_node.dicom.readers.discovery import FileSummarizer, find_studies
from breastcad_node.dicom.readers.study_reader import LoadedStudy, read_study
from breastcad_node.research.batch import describe_files
from breastcad_node.research.ct_masses import extract_ct_masses
from breastcad_node.research.errors import ExportError
from breastcad_node.research.exam_loading import get_images, raise_for_failures, read_image_files
from breastcad_node.research.exam_record import ImageFile
from breastcad_node.research.ground_truth import get_mark_region


@dataclass(frozen=True)
class DescriptorKey:
    """The leading columns of a row. `image` is a path or a UID. A CT mass has views 1 to 9."""

    patient_id: str
    image: str
    mass: int
    view: int


COLUMNS = (*(column.name for column in fields(DescriptorKey)), *NAMES)

Rows = list[tuple[object, ...]]


@dataclass(frozen=True)
class DescriptorTask:
    """An image file with its mask, or a DICOM study's files, or else an unreadable file's error."""

    name: str
    paths: tuple[Path, ...] = ()
    mask: Path | None = None
    is_study: bool = False
    error: str = ""

    def get_cache_key(self) -> str:
        """Return all that the rows depend on."""
        return repr((self.name, describe_files(filter(None, (*self.paths, self.mask)))))


def find_tasks(
    paths: Sequence[Path], mask: Path | None, summarizer: FileSummarizer
) -> list[DescriptorTask]:
    """Return a task for each image file or DICOM study under `paths`.

    `mask` overrides the mask that would be found beside an image file. `summarizer` reads the
    DICOM headers.
    """
    masks: dict[Path, Path | None] = {}
    for path in paths:
        if path.is_dir():
            masks |= {
                image: mask_path
                for image, mask_path in find_image_files(path).mask_by_image.items()
                if mask_path
            }
        elif is_image_file(path):
            masks[path] = mask or find_image_files(path.parent).mask_by_image.get(path)
    found = find_studies(paths, summarizer)
    return [
        *(
            DescriptorTask(str(image), (image.absolute(),), mask_path and mask_path.absolute())
            for image, mask_path in masks.items()
        ),
        *(DescriptorTask(str(path), error=reason) for path, reason in found.unreadable.items()),
        *(
            DescriptorTask(f"study {uid}", tuple(files), is_study=True)
            for uid, files in found.studies.items()
        ),
    ]


def compute_rows(task: DescriptorTask) -> Rows:
    """Return the rows of `task`, in the order of `COLUMNS`."""
    if task.error:
        raise ExportError(task.error)
    if task.is_study:
        return _describe_study(task.paths)
    rows = _describe_file(task.paths[0], task.mask)
    return [(patient, task.name, *cells) for patient, _, *cells in rows]


def _describe_file(path: Path, mask_path: Path | None) -> Rows:
    if mask_path is None:
        raise ExportError("it has no mask beside it; name one with --mask")
    if is_volume(path) != is_volume(mask_path):
        raise ExportError("an image and its mask must both be NIfTI, or both be raster images")
    if is_volume(path):
        study, _ = read_image_files([ImageFile(path=path, masks=((mask_path, None),))])
        return _describe_marks(study, "")
    pixels = read_raster(path)
    labels, label_count = ndimage.label(read_raster_mask(mask_path, pixels.shape), [[1] * 3] * 3)
    return [
        _build_row(DescriptorKey("", str(path), label, 1), pixels, labels == label)
        for label in range(1, label_count + 1)
    ]


def _describe_study(paths: Sequence[Path]) -> Rows:
    study = read_study(paths)
    raise_for_failures(study)
    if not (study.marks or study.unplaced):
        study = _add_own_outlines(study, paths)
    return _describe_marks(study, get_patient(study.identity).id if study.identity else "")


def _add_own_outlines(study: LoadedStudy, paths: Sequence[Path]) -> LoadedStudy:
    """Return `study` with the segments of breastcad's own SEG objects as its marks."""
    files = list(map(read_file, paths))
    newest_first = sorted(
        (
            file
            for file in files
            if get_text(file.header, "SOPClassUID") in SEGMENTATION_CLASSES
            and classify_instance(file.header).kind is InstanceKind.OWN_RESULT
        ),
        key=lambda file: [get_text(file.header, name) for name in ("ContentDate", "ContentTime")],
        reverse=True,
    )
    for file in newest_first:
        for segment in get_items(file.header, "SegmentSequence"):
            segment.SegmentAlgorithmType = "MANUAL"  # `read_marks` ignores automatic segments.
    sources: list[SourceImage] = [*study.mammograms, *study.volumes]
    labels, unplaced = read_marks(newest_first, sources, {file.uid for file in files})
    return replace(study, mark_labels=labels, unplaced=tuple(unplaced))


def _describe_marks(study: LoadedStudy, patient: str) -> Rows:
    """Describe each traced mark of `study`. Points and lines have no descriptors."""
    if study.unplaced:
        raise ExportError(f"an outline cannot be used: {study.unplaced[0].reason}")
    rows = []
    for image in get_images(study):
        regions = [
            get_mark_region(mark, image) for mark in study.marks if mark.image_id == image.id
        ]
        lesions = [Lesion(image.id, region, Outcome.BENIGN) for region, traced in regions if traced]
        for mass, views in enumerate(_extract_views(image, lesions), 1):
            keys = (
                DescriptorKey(patient, image.id, mass, view) for view in range(1, len(views) + 1)
            )
            rows += [_build_row(key, *view) for key, view in zip(keys, views, strict=True)]
    return rows


def _extract_views(
    image: Mammogram | Volume, lesions: list[Lesion]
) -> list[list[tuple[Floats, Mask]]]:
    """Return each mass's patches and masks, extracted as for training, which needs an outcome."""
    case: LabeledCase = LabeledCase("", "", Outcome.BENIGN, (image,), tuple(lesions))
    views_by_mass: list[tuple[Floats, Mask]] = []
    if isinstance(image, Volume):
        views_by_mass = [(mass.patches, mass.masks) for mass in extract_ct_masses(case)]
    elif masses := extract_mass_patches([case]):
        views_by_mass = list(zip(masses.patches, masses.masks, strict=True))
    return [list(zip(patches, masks, strict=True)) for patches, masks in views_by_mass]


def _build_row(key: DescriptorKey, patch: Floats, mask: Mask) -> tuple[object, ...]:
    """The cells are empty where a view's plane misses a hollow or curved mass."""
    values = describe(patch, mask).tolist() if mask.any() else [None] * len(NAMES)
    return (*astuple(key), *values)
