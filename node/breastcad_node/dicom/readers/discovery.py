"""Finding the studies in files and directories, and naming each one's output directory."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset, uid

from breastcad_node.dicom.attributes import AttributeParseError, get_items, get_text
from breastcad_node.dicom.classification import InstanceKind, classify_instance
from breastcad_node.dicom.files import DamagedFileError, DicomFile, NotDicomError, read_file
from breastcad_node.dicom.identity import get_patient
from breastcad_node.dicom.rejections import is_rejection_note, iterate_evidence


@dataclass(frozen=True, kw_only=True, slots=True)
class HeaderSummary:
    """The attributes by which a file's exam is matched with a table. `age` is Patient's Age."""

    kind: InstanceKind
    patient: str
    accession: str
    study_date: str
    birth_date: str
    age: str
    scanner: str


@dataclass(frozen=True, kw_only=True, slots=True)
class FileSummary:
    """What discovery needs from one file.

    Attributes:
        study_uid: None if the file belongs to no study.
        error: The reason why the file cannot be read.
        rejected_studies: The studies that a rejection note refers to.
        referenced_paths: The files that a DICOMDIR lists.
    """

    is_dicom: bool = True
    study_uid: str | None = None
    error: str = ""
    header: HeaderSummary | None = None
    rejected_studies: tuple[str, ...] = ()
    referenced_paths: tuple[Path, ...] = ()


type FileSummarizer = Callable[[Sequence[Path]], Iterable[FileSummary]]


@dataclass(frozen=True, eq=False)
class DiscoveredStudies:
    """The result of `find_studies`.

    Attributes:
        studies: The paths of each study, by Study Instance UID.
        unreadable: The reason for each path that cannot be read. A damaged file that still names
            its study is in `studies` too, so that the study's result is partial.
    """

    studies: dict[str, list[Path]]
    unreadable: dict[Path, str]
    non_dicom_count: int
    headers: dict[Path, HeaderSummary]


def summarize_files(paths: Sequence[Path]) -> list[FileSummary]:
    """Read the header of each of `paths`, in this thread."""
    return list(map(_summarize_file, paths))


def find_studies(
    paths: Iterable[Path], summarizer: FileSummarizer = summarize_files
) -> DiscoveredStudies:
    """Search `paths` recursively. A DICOMDIR among them stands for the files that it lists.

    `summarizer` must give the results of `summarize_files`, and may use workers or a cache.
    """
    studies: dict[str, list[Path]] = defaultdict(list)
    unreadable: dict[Path, str] = {}
    rejection_notes: list[tuple[str, Path]] = []
    headers, non_dicom_count = {}, 0
    pending, visited = [path.absolute() for path in paths], set[str]()
    roots = set(pending)
    while pending:
        files, pending = list(_walk_paths(pending, visited, unreadable)), []
        for path, summary in zip(files, summarizer(files), strict=True):
            non_dicom_count += not summary.is_dicom
            rejection_notes += [(study_uid, path) for study_uid in summary.rejected_studies]
            if summary.error:
                unreadable[path] = summary.error
            if summary.study_uid is not None:
                studies[summary.study_uid].append(path)
            if summary.header:
                headers[path] = summary.header
            if path in roots:
                pending += summary.referenced_paths
    for study_uid, path in rejection_notes:
        if study_uid in studies and path not in studies[study_uid]:
            studies[study_uid].append(path)
    return DiscoveredStudies(dict(studies), unreadable, non_dicom_count, headers)


def make_directory_name(study_uid: str) -> str:
    """Return `study_uid`, or a digest of it if it is not safe as one path component."""
    if re.fullmatch(r"[0-9][0-9a-z.-]{0,127}", study_uid):
        return study_uid
    digest = hashlib.sha256(study_uid.encode(errors="replace")).hexdigest()
    return f"invalid-uid-{digest[:16]}"


def find_own_results(directory: Path) -> list[Path]:
    """Return the DICOM files directly in `directory` that breastcad wrote."""
    results = []
    for path in directory.glob("*.dcm"):
        with suppress(NotDicomError, DamagedFileError):
            if classify_instance(read_file(path).header).kind is InstanceKind.OWN_RESULT:
                results.append(path)
    return results


def _walk_paths(
    roots: Sequence[Path], visited: set[str], unreadable: dict[Path, str]
) -> Iterator[Path]:
    """Yield the files under `roots` that are not in `visited`, and update both collections."""
    pending = list(reversed(roots))
    while pending:
        path = pending.pop()
        if (real_path := os.path.realpath(path)) in visited:
            continue
        visited.add(real_path)
        if not path.is_dir():
            yield path
            continue
        try:
            pending += sorted(path.iterdir(), reverse=True)
        except OSError as error:
            unreadable[path] = error.strerror or "cannot be read"


def _summarize_file(path: Path) -> FileSummary:
    try:
        if path.exists() and not path.is_file():  # Opening a pipe would block.
            raise NotDicomError
        file = read_file(path)
        if get_text(file.header, "SOPClassUID") == uid.MediaStorageDirectoryStorage:
            return FileSummary(referenced_paths=tuple(_list_referenced_files(file)))
        study_uid = get_text(file.header, "StudyInstanceUID")
    except NotDicomError:
        return FileSummary(is_dicom=False)
    except AttributeParseError as error:
        return FileSummary(error=str(error))
    except DamagedFileError as error:
        study_uid = get_text(error.header, "StudyInstanceUID")
        return FileSummary(error=str(error), study_uid=study_uid or None)
    except OSError as error:
        return FileSummary(error=error.strerror or "cannot be read")
    try:
        rejected_studies = tuple(_find_rejected_studies(file.header))
    except AttributeParseError as error:
        return FileSummary(error=str(error), study_uid=study_uid)
    header = _summarize_header(file.header)
    return FileSummary(study_uid=study_uid, header=header, rejected_studies=rejected_studies)


def _summarize_header(header: Dataset) -> HeaderSummary | None:
    """Return None for an attribute that cannot be parsed, which reading the study will report."""
    with suppress(AttributeParseError):
        scanner = (get_text(header, name) for name in ("Manufacturer", "ManufacturerModelName"))
        return HeaderSummary(
            kind=classify_instance(header).kind,
            patient=get_patient(header).id,
            accession=get_text(header, "AccessionNumber"),
            study_date=get_text(header, "StudyDate"),
            birth_date=get_text(header, "PatientBirthDate"),
            age=get_text(header, "PatientAge"),
            scanner=" ".join(scanner).strip(),
        )
    return None


def _find_rejected_studies(header: Dataset) -> set[str]:
    """Return the studies that a rejection note refers to, which need not include its own."""
    if not is_rejection_note(header):
        return set()
    return {get_text(reference, "StudyInstanceUID") for reference in iterate_evidence(header)}


def _list_referenced_files(dicomdir: DicomFile) -> Iterator[Path]:
    """A DICOMDIR names files in upper case, and some systems mount the disc in lower case."""
    for record in get_items(dicomdir.header, "DirectoryRecordSequence"):
        parts = [
            re.sub(r"^\.+$|[/\0]", "_", part)
            for part in get_text(record, "ReferencedFileID").split("\\")
        ]
        if any(parts):
            exact_path = dicomdir.path.parent.joinpath(*parts)
            lower_path = dicomdir.path.parent.joinpath(*map(str.lower, parts))
            yield lower_path if lower_path.exists() and not exact_path.exists() else exact_path
