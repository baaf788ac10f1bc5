"""Segmentations: one for each mammogram or CT series, with a segment for each cued outline."""

from collections.abc import Iterator, Sequence

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from breastcad.core.geometry import Region
from breastcad.core.images import Mammogram
from breastcad_node.dicom.attributes import get_numbers, get_text
from breastcad_node.dicom.coordinates import (
    get_slice_range,
    get_stored_spacing_mm,
    rasterize_outline,
)
from breastcad_node.dicom.study import AnalyzedStudy, SourceVolume
from breastcad_node.dicom.uids import derive_tracking_uid, derive_uid
from breastcad_node.dicom.writers.display_attributes import get_valid_orientation
from breastcad_node.dicom.writers.instance import (
    CONTENT_DESCRIPTION,
    CONTENT_LABEL,
    MARK_COLOR,
    add_shared_attributes,
    build_instance_arguments,
)
from breastcad_node.dicom.writers.references import (
    build_dataset,
    build_placeholder_image,
    replace_placeholder_references,
    to_decimal_strings,
)
from breastcad_node.reporting.labels import (
    BREAST_CONCEPTS,
    KIND_LABELS,
    SOFTWARE_NAME,
    SOFTWARE_VERSION,
)
from breastcad_node.reporting.report import Report, ReportedFinding
from breastcad_node.reporting.statements import build_finding_label

_MAMMOGRAM_SERIES_BASE, _OHIF_SERIES_BASE, _CT_SERIES_BASE = 9100, 9200, 9300


def build_mammogram_segmentations(study: AnalyzedStudy, *, for_ohif: bool) -> Iterator[Dataset]:
    """Yield a SEG for each mammogram that has a cued outline.

    Args:
        for_ohif: Add the geometry without which OHIF crashes. The standard allows it only with a
            frame of reference, which mammograms do not have.
    """
    report = study.report
    for number, source in enumerate(study.mammograms, 1):
        image = source.image
        findings = [finding for finding in report.get_cued_findings(image.id) if finding.outline]
        if not findings:
            continue
        regions = [rasterize_outline(finding.outline, image.stored_shape) for finding in findings]
        segmentation = _build_segmentation(
            [source.header],
            [build_placeholder_image(source.header, image.stored_shape)],
            _build_label_map(regions, image.stored_shape),
            _describe_segments(report, findings),
            series_number=number + (_OHIF_SERIES_BASE if for_ohif else _MAMMOGRAM_SERIES_BASE),
        )
        segmentation.PatientOrientation = list(get_valid_orientation(source.header) or ())
        if for_ohif:
            segmentation.SharedFunctionalGroupsSequence[0].update(_build_ohif_geometry(image))
        yield add_shared_attributes(segmentation, study, report.image_names[image.id], findings)


def build_volume_segmentations(study: AnalyzedStudy) -> Iterator[Dataset]:
    """Yield a SEG for each CT series that has a cued region, of only the slices that it spans."""
    for number, source in enumerate(study.volumes, 1):
        findings, regions = [], []
        for finding in study.report.get_cued_findings(source.volume.id):
            if region := study.get_region(finding):
                findings.append(finding)
                regions.append(region)
        if not findings:
            continue
        indices = sorted({index for region in regions for index in get_slice_range(region)})
        stacked = [Region((indices.index(r.origin[0]), *r.origin[1:]), r.mask) for r in regions]
        segmentation = _build_segmentation(
            [source.headers[index] for index in indices],
            [_build_placeholder_slice(source, index) for index in indices],
            _build_label_map(stacked, (len(indices), *source.volume.hu.shape[1:])),
            _describe_segments(study.report, findings),
            series_number=number + _CT_SERIES_BASE,
        )
        yield add_shared_attributes(segmentation, study, "CT", findings)


def _build_segmentation(
    headers: Sequence[Dataset],
    placeholders: Sequence[Dataset],
    label_map: NDArray[np.unsignedinteger],
    segments: Sequence[hd.seg.SegmentDescription],
    *,
    series_number: int,
) -> Dataset:
    # OHIF misreads one-bit frames that do not start on a byte boundary; eight-bit frames always do.
    is_byte_aligned = placeholders[0].Rows * placeholders[0].Columns % 8 == 0
    segmentation = hd.seg.Segmentation(
        placeholders,
        label_map,
        "BINARY" if is_byte_aligned else "FRACTIONAL",
        segments,
        fractional_type="OCCUPANCY",
        content_label=CONTENT_LABEL,
        content_description=CONTENT_DESCRIPTION,
        **build_instance_arguments(series_number),
    )
    replace_placeholder_references(segmentation, placeholders, headers)
    return segmentation


def _build_label_map(
    regions: Sequence[Region], shape: tuple[int, ...]
) -> NDArray[np.unsignedinteger]:
    """Number the regions from 1. Where two overlap the smaller is kept, so that both show."""
    label_map = np.zeros(shape, dtype=np.min_scalar_type(len(regions)))
    for number, region in sorted(enumerate(regions, 1), key=lambda item: -item[1].size):
        label_map[region.box][region.mask] = number
    return label_map


def _describe_segments(
    report: Report, findings: Sequence[ReportedFinding]
) -> list[hd.seg.SegmentDescription]:
    algorithm = hd.AlgorithmIdentificationSequence(
        SOFTWARE_NAME, codes.DCM.ArtificialIntelligence, SOFTWARE_VERSION
    )
    return [
        hd.seg.SegmentDescription(
            number,
            build_finding_label(report, finding),
            codes.SCT.MorphologicallyAbnormalStructure,
            Code(*KIND_LABELS[finding.kind].finding),
            "AUTOMATIC",
            algorithm,
            tracking_uid=derive_tracking_uid(finding),
            tracking_id=finding.name,
            anatomic_regions=[Code(*BREAST_CONCEPTS[finding.side])],
            display_color=MARK_COLOR,
        )
        for number, finding in enumerate(findings, 1)
    ]


def _build_placeholder_slice(source: SourceVolume, index: int) -> Dataset:
    """All slices get the first one's orientation and frame of reference, as highdicom requires."""
    header, first_header, volume = source.headers[index], source.headers[0], source.volume
    image = build_placeholder_image(header, volume.hu.shape)
    image.ImagePositionPatient = to_decimal_strings(get_numbers(header, "ImagePositionPatient"))
    image.ImageOrientationPatient = to_decimal_strings(
        get_numbers(first_header, "ImageOrientationPatient")
    )
    image.SliceThickness, *image.PixelSpacing = to_decimal_strings(volume.to_patient.steps)
    image.SpacingBetweenSlices = image.SliceThickness
    image.FrameOfReferenceUID = get_text(first_header, "FrameOfReferenceUID") or derive_uid(
        volume.id
    )
    return image


def _build_ohif_geometry(image: Mammogram) -> Dataset:
    spacing = to_decimal_strings(get_stored_spacing_mm(image))
    return build_dataset(
        {
            "PixelMeasuresSequence": [
                build_dataset({"PixelSpacing": spacing, "SliceThickness": 1})
            ],
            "PlaneOrientationSequence": [
                build_dataset({"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]})
            ],
        }
    )
