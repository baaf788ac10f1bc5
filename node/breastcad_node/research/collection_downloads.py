"""Preparing a directory of public collections, some of which are their owners' downloads.

Training reads one layout, without a DICOM library. Each download is converted to it once, so that
no later stage decodes a full-size image.
"""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from breastcad.core.cases import Outcome
from breastcad.core.errors import TrainingError
from breastcad.core.grouping import group_by_key
from breastcad.datasets import cbis_ddsm, cmmd, rsna
from breastcad.datasets.public_mammograms import CMMD_VIEWS
from breastcad.training.run import TrainingRun
from breastcad_node.research import collection_conversion as conversion
from breastcad_node.research.batch import describe_files
from breastcad_node.research.exam_record import ExamRecord
from breastcad_node.research.export import build_named_exams, read_export
from breastcad_node.research.public_collections import NamedDicomIndex
from breastcad_node.spreadsheets import write_csv
from breastcad_node.spreadsheets.outcome_table import TableProblem, read_keys, read_outcomes

_MAX_LOGGED_PROBLEMS = 10

type _Exams = tuple[list[ExamRecord], list[TableProblem]]


def _read_named_exams(directory: Path, table_path: Path) -> _Exams:
    table = read_outcomes(table_path)
    exams, problems = build_named_exams(table, NamedDicomIndex(directory, table.rows))
    # Some patients of one CBIS-DDSM training table are in the other abnormality's test table.
    test_patients = {
        key.patient for path in directory.glob("*_test_set.csv") for key in read_keys(path)[0]
    }
    return [exam for exam in exams if exam.patient not in test_patients], table.problems + problems


def _read_studies(directory: Path, table_path: Path) -> _Exams:
    export = read_export(directory, table_path)
    return export.exams, export.problems


@dataclass(frozen=True)
class _Download:
    """The owner's table `table_name` in `directory_name`, which is converted to `source`."""

    directory_name: str
    table_name: str
    source: str
    read_exams: Callable[[Path, Path], _Exams]
    convert_exam: Callable[[Path, ExamRecord], conversion.TableRows]


_DOWNLOADS = (
    _Download(rsna.SOURCE, "train.csv", rsna.SOURCE, _read_named_exams, conversion.convert_rsna),
    _Download(
        cbis_ddsm.SOURCE,
        "mass_case_description_train_set.csv",
        cbis_ddsm.SOURCE,
        _read_named_exams,
        conversion.convert_cbis_masses,
    ),
    _Download(
        cbis_ddsm.SOURCE,
        "calc_case_description_train_set.csv",
        "cbis-ddsm-calcifications",
        _read_named_exams,
        conversion.convert_cbis_calcifications,
    ),
    _Download(
        cmmd.SOURCE,
        "CMMD_clinicaldata_revision.xlsx",
        CMMD_VIEWS,
        _read_studies,
        conversion.convert_cmmd,
    ),
)


def prepare_collections(
    directory: Path, run: TrainingRun, max_normal_count: int, log: Callable[[object], None]
) -> Path:
    """Return a directory that has each collection of `directory` in the layout of training.

    That is `directory` itself if it has no download. Otherwise it is in `run.directory`, and links
    to the converted downloads and to the reduced copies.

    Args:
        max_normal_count: The most patients without a biopsy to take from one download.
        log: Receives each download's size and the rows that cannot be used.
    """
    directory = directory.absolute()
    downloads = [
        download
        for download in _DOWNLOADS
        if (directory / download.directory_name / download.table_name).is_file()
    ]
    for name in dict.fromkeys(download.directory_name for download in _DOWNLOADS):
        tables = [each.table_name for each in _DOWNLOADS if each.directory_name == name]
        paths = [directory / name / table for table in (*tables, conversion.IMAGE_TABLE)]
        if (directory / name).exists() and not any(map(Path.is_file, paths)):
            raise TrainingError(
                f"{directory / name} has neither the owner's {tables[0]} nor a reduced copy's "
                f"{conversion.IMAGE_TABLE}"
            )
    if not downloads:
        return directory
    targets = {path.name: path for path in directory.iterdir()}
    for download in downloads:
        targets.pop(download.directory_name, None)
    for download in downloads:
        targets[download.source] = _convert_download(
            download, directory, run, max_normal_count, log
        )
    prepared = run.directory / "collections"
    shutil.rmtree(prepared, ignore_errors=True)
    prepared.mkdir()
    for name, target in targets.items():
        (prepared / name).symlink_to(target)
    return prepared


def _convert_download(
    download: _Download,
    root: Path,
    run: TrainingRun,
    max_normal_count: int,
    log: Callable[[object], None],
) -> Path:
    directory = root / download.directory_name
    table_path = directory / download.table_name
    exams, problems = download.read_exams(directory, table_path)
    for problem in problems[:_MAX_LOGGED_PROBLEMS]:
        log(f"{table_path}: {problem}")
    if not (exams := _limit_normal_exams(exams, max_normal_count)):
        raise TrainingError(f"no exam in {directory} has a usable row in {table_path.name}")
    log(f"{download.source}: {len(exams)} exams. Problems with rows or files: {len(problems)}.")

    # The key omits the rest of the source code, so that a change to training converts nothing.
    digest = hashlib.sha256(Path(conversion.__file__).read_bytes() + table_path.read_bytes())
    for exam in exams:
        digest.update(repr(describe_files(exam.paths)).encode())
    stage = run.for_stage(f"{download.source}-{digest.hexdigest()[:16]}")
    output_directory = stage.directory.absolute() / "converted"
    results = stage.map_items(
        "exams",
        partial(download.convert_exam, output_directory),
        exams,
        f"Converting {download.source}",
        [f"patient {exam.patient!r}" for exam in exams],
    )
    for name, rows in group_by_key(chain.from_iterable(results.values())).items():
        write_csv(output_directory / name, list(rows[0]), (list(row.values()) for row in rows))
    return output_directory


def _limit_normal_exams(exams: Sequence[ExamRecord], max_count: int) -> list[ExamRecord]:
    """Return `exams` with at most `max_count` normal ones, which a hash of the patient selects."""
    normal_exams = [exam for exam in exams if exam.outcome is Outcome.NORMAL]
    normal_exams.sort(key=lambda exam: hashlib.sha256(f"sample {exam.patient}".encode()).digest())
    omitted = set(normal_exams[max_count:])
    return [exam for exam in exams if exam not in omitted]
