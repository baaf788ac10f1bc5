"""Reading one study's files into an `Exam`, with an account of every file."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from pathlib import Path

from pydicom import Dataset, uid

from breastcad.core.errors import UnusableImageError
from breastcad.core.exam import Exam
from breastcad.core.marks import Mark
from breastcad.core.parallel import map_in_threads
from breastcad_node.dicom.attributes import (
    AttributeParseError,
    get_text,
    normalize_numeric_strings,
)
from breastcad_node.dicom.classification import InstanceKind
from breastcad_node.dicom.conflicts import ConflictingInstance, describe_conflict
from breastcad_node.dicom.files import DamagedFileError, DicomFile, NotDicomError, read_file
from breastcad_node.dicom.laterality import UnusableStudyError, get_side_and_view
from breastcad_node.dicom.marks.mark_reader import describe_unplaced_mark, read_marks
from breastcad_node.dicom.marks.placement import SourceImage
from breastcad_node.dicom.marks.recognition import MARK_CLASSES
from breastcad_node.dicom.pixel_data import ColorImageError
from breastcad_node.dicom.readers.ct_anatomy import NotBreastError
from breastcad_node.dicom.readers.ct_selection import select_ct_series
from breastcad_node.dicom.readers.mammogram_reader import DoubtfulSideError, read_mammogram
from breastcad_node.dicom.readers.sorting import SortedStudy, sort_study
from breastcad_node.dicom.readers.view_consistency import find_doubtful_views
from breastcad_node.dicom.readers.volume_reader import describe_slice_shortfalls, get_series_uid
from breastcad_node.dicom.rejections import iterate_evidence
from breastcad_node.dicom.study import FailedImage, SourceMammogram, SourceVolume
from breastcad_node.reporting.outcome import ImageRole, ProgressCallback, SkippedInstance

MAX_RESIDENT_BYTES = 2**28
"""The full-resolution mammograms beyond this many bytes are decoded again when needed."""

_HEADER_PROGRESS = 0.3
_REFERENCE_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")


def ignore_progress(_stage: str, _fraction: float) -> None:
    """The default `ProgressCallback`, which does nothing."""


@dataclass(frozen=True, eq=False)
class LoadedStudy:
    """The images and marks of one study, and the reason for every file that gave neither.

    Attributes:
        identity: The header that results are filed under. None if there are several patients, or
            nothing to report on. It is a rejection note's if every breast image was rejected.
        skipped_headers: The headers of the skipped breast images, whose role is not `OTHER`.
        mark_labels: One mark for each mass that a radiologist marked, with her text for it.
        unplaced: The objects with a mark that could not be used.
        conflicts: The objects whose patient, side, view or UID contradict another's.
    """

    identity: Dataset | None
    mammograms: tuple[SourceMammogram, ...] = ()
    volumes: tuple[SourceVolume, ...] = ()
    failed: tuple[FailedImage, ...] = ()
    skipped: tuple[SkippedInstance, ...] = ()
    skipped_headers: tuple[Dataset, ...] = ()
    mark_labels: Mapping[Mark, str] = field(default_factory=dict)
    unplaced: tuple[SkippedInstance, ...] = ()
    conflicts: tuple[ConflictingInstance, ...] = ()

    @property
    def marks(self) -> tuple[Mark, ...]:
        """The radiologists' marks."""
        return tuple(self.mark_labels)

    @property
    def exam(self) -> Exam:
        """The algorithms' input. `Mammogram.resample` gives any pixel spacing that they declare."""
        return Exam(
            mammograms=tuple(source.image for source in self.mammograms),
            volumes=tuple(source.volume for source in self.volumes),
            marks=self.marks,
        )


def read_study(
    paths: Sequence[Path],
    progress: ProgressCallback = ignore_progress,
    *,
    refusal: str | None = None,
) -> LoadedStudy:
    """Read the files of one study. A defect of a file is recorded in the result, not raised.

    Args:
        refusal: If given, no image is read, and every image fails with this reason.
    """
    progress("Reading headers", 0)
    files, unreadable, damaged_note_reason = _read_headers(paths)
    sorted_study = sort_study(files)
    try:
        if reason := refusal or sorted_study.refusal or damaged_note_reason:
            raise UnusableStudyError(reason)
        progress("Reading images", _HEADER_PROGRESS)
        study = _merge_studies(
            LoadedStudy(sorted_study.identity),
            _account_for_unread_files(sorted_study),
            _read_mammograms(sorted_study.mammograms),
            *_read_all_series(sorted_study.series),
        )
    except UnusableStudyError as error:
        study = _refuse_study(sorted_study, str(error))
    if sorted_study.marks and not refusal:
        sources: list[SourceImage] = [*study.mammograms, *study.volumes]
        labels, unplaced = read_marks(sorted_study.marks, sources, {file.uid for file in files})
        study = replace(study, mark_labels=labels, unplaced=tuple(unplaced))
    study = _merge_studies(study, unreadable)
    _normalize_headers(study)
    return study


def can_be_referenced(header: Dataset) -> bool:
    """Whether `header` has the study, series and instance UIDs by which a result refers to it."""
    return all(get_text(header, keyword) for keyword in _REFERENCE_KEYWORDS)


def _read_headers(paths: Sequence[Path]) -> tuple[list[DicomFile], LoadedStudy, str | None]:
    """Return the readable files, an account of the others, and a damaged rejection note's error."""
    files, failed, skipped, unplaced, refusal = [], [], [], [], None
    for path in paths:
        try:
            files.append(read_file(path))
        except NotDicomError as error:
            skipped.append(SkippedInstance("", str(error)))
        except DamagedFileError as error:
            sop_class = get_text(error.header, "SOPClassUID")
            if sop_class in MARK_CLASSES:
                instance_uid = get_text(error.header, "SOPInstanceUID")
                unplaced.append(describe_unplaced_mark(instance_uid, str(error)))
                continue
            failed.append(_describe_failure(error.header, str(error)))
            if sop_class == uid.KeyObjectSelectionDocumentStorage:
                refusal = f"it is unknown which images a Key Object Selection rejects: {error}"
    unreadable = LoadedStudy(
        None, failed=tuple(failed), skipped=tuple(skipped), unplaced=tuple(unplaced)
    )
    return files, unreadable, refusal


def _account_for_unread_files(study: SortedStudy) -> LoadedStudy:
    failed = (_describe_failure(file.header, reason) for file, reason in study.unparsable.items())
    return _merge_studies(
        LoadedStudy(None, failed=tuple(failed)),
        *(_skip_files([file], each.reason, each.role) for file, each in study.skipped.items()),
    )


def _refuse_study(study: SortedStudy, reason: str) -> LoadedStudy:
    """Fail every input image, or else every breast image, or else every rejected object."""
    failed_files = study.images or [
        file for file, each in study.skipped.items() if each.is_breast_image
    ]
    headers = [file.header for file in failed_files]
    for file, classification in study.skipped.items():
        if not failed_files and classification.kind is InstanceKind.REJECTION_NOTE:
            with suppress(AttributeParseError):  # `reason` already reports that.
                headers += iterate_evidence(file.header)
    refused = LoadedStudy(
        study.identity,
        failed=tuple(_describe_failure(header, reason) for header in headers),
        conflicts=study.conflicts,
    )
    skipped = study.skipped.keys() - failed_files
    remaining = {file: each for file, each in study.skipped.items() if file in skipped}
    return _merge_studies(
        refused, _account_for_unread_files(replace(study, skipped=remaining, unparsable={}))
    )


def _read_mammograms(files: Sequence[DicomFile]) -> LoadedStudy:
    total_bytes = dict(zip(files, accumulate(map(_estimate_display_bytes, files)), strict=True))
    parts = map_in_threads(partial(_read_mammogram_file, total_bytes=total_bytes), files)
    study = _merge_studies(LoadedStudy(None), *parts)
    doubtful = find_doubtful_views(study.mammograms)
    rejected = (_fail_doubtful_view(source.header, reason) for source, reason in doubtful.items())
    trusted = tuple(source for source in study.mammograms if source not in doubtful)
    return _merge_studies(replace(study, mammograms=trusted), *rejected)


def _estimate_display_bytes(file: DicomFile) -> int:
    with suppress(AttributeParseError):  # The image's reader reports that.
        return 2 * file.shape[0] * file.shape[1]
    return 0


def _read_mammogram_file(file: DicomFile, total_bytes: Mapping[DicomFile, int]) -> LoadedStudy:
    try:
        _check_uids([file])
        source = read_mammogram(file, keep_pixels=total_bytes[file] <= MAX_RESIDENT_BYTES)
    except DoubtfulSideError as error:
        return _fail_doubtful_view(file.header, str(error))
    except UnusableImageError as error:
        sop_class = uid.UID(get_text(file.header, "SOPClassUID"))
        if isinstance(error, ColorImageError) and "Secondary Capture" in sop_class.name:
            return _skip_files([file], "a secondary capture in colour, such as a screen save")
        return LoadedStudy(None, failed=(_describe_failure(file.header, str(error)),))
    return LoadedStudy(None, mammograms=(source,))


def _read_all_series(all_series: Sequence[Sequence[DicomFile]]) -> list[LoadedStudy]:
    parts, identified, shortfalls = [], [], describe_slice_shortfalls(all_series)

    def fail_series(files: Sequence[DicomFile], error: UnusableImageError) -> LoadedStudy:
        shortfall = shortfalls.get(get_series_uid(files))
        reason = f"{error} ({shortfall})" if shortfall else str(error)
        failed = tuple(_describe_failure(file.header, reason) for file in files)
        return LoadedStudy(None, failed=failed)

    for files in all_series:
        try:
            _check_uids(files)
            identified.append(files)
        except UnusableImageError as error:
            parts.append(fail_series(files, error))
    selection = select_ct_series(identified, shortfalls)
    parts += [
        _skip_files(files, str(error), error.role)
        if isinstance(error, NotBreastError)
        else fail_series(files, error)
        for files, error in selection.errors
    ]
    volumes, skipped = tuple(selection.volumes), tuple(selection.skipped)
    return [*parts, LoadedStudy(None, volumes=volumes, skipped=skipped)]


def _check_uids(files: Sequence[DicomFile]) -> None:
    if not all(can_be_referenced(file.header) for file in files):
        raise UnusableImageError("the image lacks its study, series or instance UID")


def _describe_failure(header: Dataset, reason: str) -> FailedImage:
    return FailedImage(header, reason, *get_side_and_view(header))


def _fail_doubtful_view(header: Dataset, reason: str) -> LoadedStudy:
    """Fail an image without attributing it to a side."""
    return LoadedStudy(
        None, failed=(FailedImage(header, reason),), conflicts=(describe_conflict(header, reason),)
    )


def _skip_files(
    files: Iterable[DicomFile], reason: str, role: ImageRole = ImageRole.OTHER
) -> LoadedStudy:
    if role is ImageRole.OTHER:
        return LoadedStudy(None, skipped=tuple(SkippedInstance(file.uid, reason) for file in files))
    skipped, headers = [], []
    for file in files:
        side, view = get_side_and_view(file.header)
        skipped.append(SkippedInstance(file.uid, reason, side, view, role))
        headers.append(file.header)
    return LoadedStudy(None, skipped=tuple(skipped), skipped_headers=tuple(headers))


def _merge_studies(first: LoadedStudy, *others: LoadedStudy) -> LoadedStudy:
    """Concatenate the accounts. The identity and the marks are those of `first`."""
    parts = (first, *others)
    return replace(
        first,
        mammograms=tuple(each for part in parts for each in part.mammograms),
        volumes=tuple(each for part in parts for each in part.volumes),
        failed=tuple(each for part in parts for each in part.failed),
        skipped=tuple(each for part in parts for each in part.skipped),
        skipped_headers=tuple(each for part in parts for each in part.skipped_headers),
        unplaced=tuple(each for part in parts for each in part.unplaced),
        conflicts=tuple(each for part in parts for each in part.conflicts),
    )


def _normalize_headers(study: LoadedStudy) -> None:
    headers = (
        study.identity,
        *(source.header for source in study.mammograms),
        *(header for source in study.volumes for header in source.headers),
        *(image.header for image in study.failed),
        *study.skipped_headers,
    )
    for header in filter(None, headers):
        normalize_numeric_strings(header)
