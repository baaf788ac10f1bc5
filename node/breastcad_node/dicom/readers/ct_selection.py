"""Grouping a study's CT series by breast, and choosing the one of each that is searched."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from breastcad.breast_ct.enhancement import coarsen_volume, show_same_breast
from breastcad.breast_ct.nine_views import VIEW_SPACING_MM
from breastcad.core.errors import UnusableImageError
from breastcad_node.dicom.attributes import AttributeParseError, get_text
from breastcad_node.dicom.files import DicomFile
from breastcad_node.dicom.laterality import get_side_and_view
from breastcad_node.dicom.readers.ct_anatomy import DifferenceImageError, NotBreastError
from breastcad_node.dicom.readers.ct_protocol import (
    ContrastPhase,
    get_contrast_phase,
    has_sharp_kernel,
    is_reformat,
)
from breastcad_node.dicom.readers.sorting import get_chronology
from breastcad_node.dicom.readers.volume_reader import (
    CtSeries,
    get_series_uid,
    inspect_series,
    read_volume,
)
from breastcad_node.dicom.study import SourceVolume
from breastcad_node.reporting.outcome import SkippedInstance

MAX_SEARCHED_SERIES_COUNT = 4  # Bounds the memory, since the limit on voxels is for each series.

_MOTION_MARGIN_MM = 8  # The breast may move this far between two scans.
_RECONSTRUCTION_MARGIN_MM = 2
_REFORMAT = "a reformat of a CT series that was searched"
_SUBTRACTION = "a subtraction of two CT series"
_EQUIVALENT = "another CT series of a breast whose best series was searched"
_BASELINE = "the CT series without contrast agent, which serves to measure enhancement"

type Files = Sequence[DicomFile]


@dataclass(eq=False)
class _SelectedSeries:
    series: CtSeries
    source: SourceVolume


@dataclass
class CtSelection:
    """What became of each CT series of a study.

    Attributes:
        shortfalls: The result of `describe_slice_shortfalls`.
        skipped: The files that add no tissue to `volumes`.
        errors: The files of each series that is not breast CT or is unreadable, with the error.
    """

    shortfalls: Mapping[str, str]
    skipped: list[SkippedInstance] = field(default_factory=list)
    errors: list[tuple[Files, NotBreastError | UnusableImageError]] = field(default_factory=list)
    _selected: list[_SelectedSeries] = field(default_factory=list)

    @property
    def volumes(self) -> list[SourceVolume]:
        """The series to search, in the order of their UIDs."""
        return sorted((item.source for item in self._selected), key=lambda item: item.volume.id)

    @contextmanager
    def record_errors(self, files: Files) -> Iterator[None]:
        """Add an error that concerns only the series `files` to `errors`, instead of raising it."""
        try:
            yield
        except (NotBreastError, UnusableImageError) as error:
            self.errors.append((files, error))

    def add_best_series(self, all_files: Sequence[Files]) -> None:
        """Add the series of `all_files`, the best first, so that an unreadable one is replaced."""
        inspected = []
        for files in all_files:
            with self.record_errors(files):
                inspected.append(inspect_series(files, self.shortfalls.get(get_series_uid(files))))
        for series in sorted(inspected, key=lambda item: _rank(item, inspected), reverse=True):
            with self.record_errors(series.files):
                self._add_series(series)

    def skip_derived_series(self, files: Files, reason: str) -> bool:
        """Skip `files` if their header ties them to a selected series; return whether it does."""
        for selected in self._selected:
            if _may_derive_from(files, selected.series.files):
                self._skip_series(selected, files, reason)
                return True
        return False

    def _add_series(self, series: CtSeries) -> None:
        """Select `series`, unless it shows the breast of a better one."""
        read_once = cache(partial(read_volume, series))
        read_coarse = cache(lambda: coarsen_volume(read_once()[0].volume))
        for selected in self._selected:
            best, searched = selected.series, selected.source.volume
            are_sides_stated = bool(series.side and best.side)
            if are_sides_stated and series.side is not best.side:
                continue
            if _lacks_baseline(selected) and series.phase < best.phase:
                if are_sides_stated or show_same_breast(searched, read_coarse(), is_expected=False):
                    side = searched.side or series.side
                    paired = replace(searched, side=side, unenhanced=read_coarse())
                    selected.source = replace(selected.source, volume=paired)
                    self._skip_series(selected, series.files, _BASELINE)
                    return
            # A scanner may give both breasts the same coordinates, so anatomy must agree too.
            elif (
                series.frame_of_reference_uid == best.frame_of_reference_uid
                and best.covers(series, _MOTION_MARGIN_MM)
                and (
                    series.matches(searched)
                    or show_same_breast(searched, read_coarse(), is_expected=are_sides_stated)
                )
            ):
                self._skip_series(selected, series.files, _EQUIVALENT)
                return
        if len(self._selected) == MAX_SEARCHED_SERIES_COUNT:
            raise UnusableImageError(
                f"the study has more than {MAX_SEARCHED_SERIES_COUNT} distinct breast CT scans"
            )
        source, skipped = read_once()
        self._selected.append(_SelectedSeries(series, source))
        self.skipped += skipped

    def _skip_series(self, selected: _SelectedSeries, files: Files, reason: str) -> None:
        self.skipped += [SkippedInstance(file.uid, reason) for file in files]
        headers = (*selected.source.equivalent_headers, *(file.header for file in files))
        selected.source = replace(selected.source, equivalent_headers=headers)


def select_ct_series(all_files: Sequence[Files], shortfalls: Mapping[str, str]) -> CtSelection:
    """Read one series for each breast, with its unenhanced scan, from the series in `all_files`.

    Raises:
        UnusableStudyError: A series that is no reformat lacks slices, or has conflicting sides.
    """
    reformats = [files for files in all_files if _is_redundant_reformat(files, all_files)]
    selection = CtSelection(shortfalls)
    selection.add_best_series([files for files in all_files if files not in reformats])
    # A reformat is read only if the series that it came from could not be.
    selection.add_best_series(
        [files for files in reformats if not selection.skip_derived_series(files, _REFORMAT)]
    )
    selection.errors = [
        (files, error)
        for files, error in selection.errors
        if not isinstance(error, DifferenceImageError)
        or not selection.skip_derived_series(files, _SUBTRACTION)
    ]
    return selection


def _is_redundant_reformat(files: Files, all_files: Sequence[Files]) -> bool:
    """Whether `files` is a reformat, and not all there is of its breast or its contrast phase."""
    with suppress(AttributeParseError):  # The series' reader reports that.
        phase = get_contrast_phase(files[0].header)
        return is_reformat(files[0].header) and any(
            not is_reformat(other[0].header)
            and _may_derive_from(files, other)
            and phase in (ContrastPhase.UNSTATED, get_contrast_phase(other[0].header))
            for other in all_files
        )
    return False


def _may_derive_from(files: Files, source_files: Files) -> bool:
    """Whether both state one side, or `files` states none and no other frame of reference."""
    header, source_header = files[0].header, source_files[0].header
    if side := get_side_and_view(header)[0]:
        return side is get_side_and_view(source_header)[0]
    return get_text(header, "FrameOfReferenceUID") in (
        "",
        get_text(source_header, "FrameOfReferenceUID"),
    )


def _lacks_baseline(selected: _SelectedSeries) -> bool:
    is_unenhanced = selected.series.phase is ContrastPhase.UNENHANCED
    return not is_unenhanced and not selected.source.volume.unenhanced


def _rank(series: CtSeries, all_series: Sequence[CtSeries]) -> tuple[object, ...]:
    """Prefer contrast, the whole breast, an original, a smooth kernel, fine voxels and recency."""
    header = series.files[0].header
    others = (
        other
        for other in all_series
        if (other.side, other.frame_of_reference_uid)
        == (series.side, series.frame_of_reference_uid)
    )
    voxel_mm = max(float(np.round(series.grid.to_patient.steps.max(), 2)), VIEW_SPACING_MM)
    return (
        series.phase,
        series.shortfall is None,
        all(series.covers(other, _RECONSTRUCTION_MARGIN_MM) for other in others),
        not is_reformat(header),
        not has_sharp_kernel(header),
        -voxel_mm,
        get_chronology(series.files[0]),
    )
