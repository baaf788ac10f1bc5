"""Converting the engine's findings to those of a `Report`: DICOM coordinates and lesion numbers."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from breastcad.core.findings import AlgorithmResult, Finding, MammogramFinding, VolumeFinding
from breastcad.core.images import Mammogram
from breastcad.core.mass_links import link_to_masses
from breastcad_node.dicom.attributes import get_number, get_text
from breastcad_node.dicom.coordinates import (
    get_slice_range,
    to_image_points,
    to_stored_points,
    trace_slice_outlines,
)
from breastcad_node.dicom.study import SourceMammogram, SourceVolume
from breastcad_node.reporting.report import ReportedFinding


def number_lesions(results: Iterable[AlgorithmResult]) -> list[Finding]:
    """Return all findings in descending order of score, with lesion numbers unique in the study.

    Cued lesions are numbered first, so that a report's numbers have no gaps. Each cluster is linked
    to the mass that contains it.
    """
    keyed_findings = [
        ((index, finding.kind, finding.lesion), finding)
        for index, result in enumerate(results)
        for finding in result.findings
    ]
    keyed_findings.sort(key=lambda item: -item[1].score)
    keys = dict.fromkeys(key for key, _ in sorted(keyed_findings, key=lambda i: not i[1].cued))
    numbers = {key: number for number, key in enumerate(keys, 1)}
    return link_to_masses([replace(item, lesion=numbers[key]) for key, item in keyed_findings])


def convert_finding(
    finding: Finding, sources: Mapping[str, SourceMammogram | SourceVolume]
) -> ReportedFinding:
    """Express `finding` in the stored coordinates of its image, which `sources` has by id."""
    match finding, sources[finding.image_id]:
        case MammogramFinding() as finding, SourceMammogram(image=image):
            position = _locate_on_mammogram(finding, image)
        case VolumeFinding() as finding, SourceVolume() as source:
            position = _locate_in_volume(finding, source)
        case _, other:
            raise TypeError(f"a {type(finding).__name__} cannot lie in a {type(other).__name__}")
    return ReportedFinding(
        kind=finding.kind,
        lesion=int(finding.lesion),
        shape=finding.shape,
        margin=finding.margin,
        score=float(finding.score),
        cued=bool(finding.cued),
        marked=bool(finding.marked),
        detection=float(finding.detection),
        malignancy=float(finding.malignancy),
        **{name.value: _round(value) for name, value in finding.measurements.items()},
        **position,
    )


def _locate_on_mammogram(finding: MammogramFinding, image: Mammogram) -> dict[str, Any]:
    geometry = {
        "center": finding.center,
        "outline": finding.outline,
        "long_axis": finding.long_axis,
        "calcifications": finding.calcifications,
    }
    return {
        "sop_instance_uid": image.id,
        "side": image.side,
        "view": image.view,
        "location": finding.location,
        "depth": finding.depth,
        "operating_point": finding.operating_point,
        "mass_lesion": finding.mass_lesion,
        **{
            name: _round(to_stored_points(image, indices))
            for name, indices in geometry.items()
            if indices is not None
        },
    }


def _locate_in_volume(finding: VolumeFinding, source: SourceVolume) -> dict[str, Any]:
    """The slice through the center represents the series."""
    volume, region = source.volume, finding.region
    center = np.clip(
        volume.to_patient.inverse(finding.center_mm), 0, np.subtract(volume.hu.shape, 1)
    )
    slices = get_slice_range(region) if region else range(len(source.headers))
    slice_index = int(np.clip(np.rint(center[0]), slices[0], slices[-1]))
    header = source.headers[slice_index]
    outlines = trace_slice_outlines(region, slice_index) if region else []
    return {
        "sop_instance_uid": get_text(header, "SOPInstanceUID"),
        "series_instance_uid": volume.id,
        "frame": int(get_number(header, "ReferencedFrameNumber")) or None,
        "side": volume.side,
        "operating_point": finding.operating_point,
        "center_mm": _round(finding.center_mm),
        "center": _round(to_image_points(center[1:])),
        "outline": _round(outlines[0][:-1]) if outlines else (),
    }


def _round(values: ArrayLike) -> Any:
    return np.round(np.asarray(values, dtype=float), 2).tolist()
