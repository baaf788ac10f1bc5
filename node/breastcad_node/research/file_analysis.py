"""The work of `breastcad analyze` on one study, as a function for batch workers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from breastcad.core.categories import OperatingPoint
from breastcad.core.grouping import group_by_key
from breastcad_node.dicom.readers.discovery import find_own_results, make_directory_name
from breastcad_node.reporting.outcome import FINDINGS_IMAGE, RESULT_JSON, ResultFormat, Status
from breastcad_node.reporting.result_json import save_report
from breastcad_node.research.batch import describe_files
from breastcad_node.research.errors import ExportError
lazy from breastcad.datasets.image_files import find_image_files, get_stem, is_image_file, is_volume
lazy from breastcad_node.analysis.analyzer import Analyzer
lazy from breastcad_node.reporting.summary_image import render_findings_image
lazy from breastcad_node.research.exam_loading import read_image_files
lazy from breastcad_node.research.exam_record import ImageFile
lazy from breastcad_node.research.file_exams import is_own_picture, parse_side_and_view


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions:
    """The options of one run. `pixel_mm` is the pixel spacing of raster images."""

    bundle_directory: Path | None
    operating_point: OperatingPoint
    formats: tuple[ResultFormat, ...]
    pixel_mm: float | None = None


@dataclass(frozen=True)
class AnalysisTask:
    """One study's files. With a `failure_reason`, only that failure is reported."""

    paths: tuple[Path, ...]
    output_directory: Path
    options: AnalysisOptions
    is_dicom: bool = True
    failure_reason: str = ""

    def get_cache_key(self) -> str:
        """Return all that the results depend on."""
        directory = self.options.bundle_directory
        bundle_paths = sorted(directory.iterdir()) if directory else ()
        return repr((self, describe_files([*self.paths, *bundle_paths])))


def create_study_task(
    study_uid: str, paths: Sequence[Path], output_directory: Path, options: AnalysisOptions
) -> AnalysisTask:
    """Return the task of a DICOM study, whose `paths` may include an earlier run's results."""
    directory = output_directory.absolute() / make_directory_name(study_uid)
    stale_paths = {path.resolve() for path in find_own_results(directory)}
    inputs = tuple(path for path in paths if path.resolve() not in stale_paths)
    return AnalysisTask(inputs, directory, options)


def find_image_tasks(
    paths: Sequence[Path], output_directory: Path, options: AnalysisOptions
) -> list[AnalysisTask]:
    """Return a task for each NIfTI volume, and for each exam of raster images, under `paths`.

    Raster images form one exam if their paths differ only in the side and view.
    """
    images = {
        image.absolute()
        for path in paths
        for image in (find_image_files(path).mask_by_image if path.is_dir() else [path])
        if is_image_file(image) and not is_own_picture(image)
    }
    exams = group_by_key(((path.parent, _get_exam_name(path)), path) for path in sorted(images))
    tasks = []
    for name, groups in group_by_key((name, files) for (_, name), files in exams.items()).items():
        for number, files in enumerate(groups, 1):
            directory = output_directory.absolute() / (f"{name} ({number})" if groups[1:] else name)
            tasks.append(AnalysisTask(tuple(files), directory, options, is_dicom=False))
    return tasks


def run_task(task: AnalysisTask) -> bool:
    """Replace the results in `task.output_directory`; return whether they are complete."""
    analyzer = _load_analyzer(task.options.bundle_directory, task.options.operating_point)
    directory, formats = task.output_directory, frozenset(task.options.formats)
    directory.mkdir(parents=True, exist_ok=True)
    for path in (directory / RESULT_JSON, directory / FINDINGS_IMAGE, *find_own_results(directory)):
        path.unlink(missing_ok=True)
    if task.failure_reason:
        paths = task.paths if task.is_dicom else ()
        analyzer.report_failure(paths, directory, task.failure_reason, formats=formats)
        return False
    if not task.is_dicom:
        return _analyze_image_files(analyzer, task)
    outcome = analyzer.analyze(task.paths, directory, formats=formats)
    return outcome.status is Status.SKIPPED or not outcome.reason


@lru_cache(maxsize=1)
def _load_analyzer(bundle_directory: Path | None, operating_point: OperatingPoint) -> Analyzer:
    return Analyzer(bundle_directory, operating_point=operating_point)


def _analyze_image_files(analyzer: Analyzer, task: AnalysisTask) -> bool:
    loaded, _ = read_image_files([_describe_file(path, task.options) for path in task.paths])
    study = analyzer.analyze_images(loaded)
    if study.report.analyzed:
        image = render_findings_image(study.report, study.images, study.findings)
        image.save(task.output_directory / FINDINGS_IMAGE, quality=92)
    save_report(study.report, task.output_directory)
    return not study.report.reason


def _describe_file(path: Path, options: AnalysisOptions) -> ImageFile:
    if is_volume(path):
        return ImageFile(path=path, masks=())
    sides, views = parse_side_and_view(get_stem(path))
    if len(sides) != 1 or len(views) != 1 or not options.pixel_mm:
        raise ExportError(
            f"{path.name!r} needs --pixel-mm, and one side and one view in its name, as in "
            "ID_L_CC.png"
        )
    spacing_mm = options.pixel_mm, options.pixel_mm
    return ImageFile(path=path, masks=(), side=sides.pop(), view=views.pop(), spacing_mm=spacing_mm)


def _get_exam_name(path: Path) -> str:
    if is_volume(path):
        return path.name
    tokens = re.split(r"[_.\- ]+", get_stem(path))
    kept = [token for token in tokens if not (token.isalpha() and any(parse_side_and_view(token)))]
    return "_".join(filter(None, kept)) or "exam"
