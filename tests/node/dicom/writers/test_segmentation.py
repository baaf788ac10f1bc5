from copy import deepcopy

import numpy as np
import pytest

from breastcad.core.geometry import Region
from breastcad_node.reporting.outcome import ResultFormat
from tests.support import reports
from tests.support.reports import write_and_read


def iterate_frames(seg):
    """Yield each frame's segment number, functional groups, source image and mask."""
    masks = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns) > 0
    for frame, mask in zip(seg.PerFrameFunctionalGroupsSequence, masks, strict=True):
        shared = seg.SharedFunctionalGroupsSequence[0]
        groups = frame if "SegmentIdentificationSequence" in frame else shared
        number = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        yield number, frame, frame.DerivationImageSequence[0].SourceImageSequence[0], mask


def build_scan_with_jittered_geometry():
    """Alternate slices differ in a direction cosine and in frame of reference."""
    inputs = reports.build_positive_scan()
    headers = tuple(map(deepcopy, inputs.study.volumes[0].headers))
    for header in headers[1::2]:
        header.ImageOrientationPatient[2] = round(header.ImageOrientationPatient[2] + 1e-9, 9)
        header.FrameOfReferenceUID = "2.25.99"
    return reports.replace_volume(inputs, headers=headers)


@pytest.mark.parametrize("result_format", [ResultFormat.SEG, ResultFormat.SEG_OHIF])
def test_mammogram_mask_covers_its_mass(result_format, tmp_path):
    segs = write_and_read(reports.build_positive_exam(), tmp_path, result_format)
    for seg, (image_uid, expected) in zip(segs, reports.get_true_masks().items(), strict=True):
        ((_, _, source, mask),) = iterate_frames(seg)
        assert source.ReferencedSOPInstanceUID == image_uid
        assert 2 * (mask & expected).sum() / (mask.sum() + expected.sum()) > 0.96
        centers = [reports.get_pixel_centers(item).mean(axis=0) for item in (mask, expected)]
        assert centers[0] == pytest.approx(centers[1], abs=0.4)
        assert [item.SegmentLabel for item in seg.SegmentSequence] == ["Mass 1: 21 mm, score 87"]
        has_geometry = "PlaneOrientationSequence" in seg.SharedFunctionalGroupsSequence[0]
        assert has_geometry == (result_format is ResultFormat.SEG_OHIF)


@pytest.mark.parametrize(("stated", "expected"), [("P\\FL", ["P", "FL"]), ("P", ""), ("X\\Y", "")])
def test_only_a_valid_patient_orientation_is_copied(stated, expected, tmp_path):
    inputs = reports.set_header_attributes(reports.build_positive_exam(), PatientOrientation=stated)
    assert write_and_read(inputs, tmp_path, ResultFormat.SEG)[0].PatientOrientation == expected


def test_mass_within_another_keeps_its_own_segment(tmp_path):
    small = reports.build_finding("2.25.101", Region((110, 50), np.ones((8, 8), dtype=bool)))
    large_region = Region((100, 40), np.ones((30, 30), dtype=bool))
    large = reports.build_finding("2.25.101", large_region, lesion=2)
    inputs = reports.replace_result(reports.build_positive_exam(), findings=(small, large))
    (seg,) = write_and_read(inputs, tmp_path, ResultFormat.SEG)
    (first, *_, inner), (second, *_, outer) = iterate_frames(seg)
    assert (first, second) == (1, 2)
    assert 0 < inner.sum() < outer.sum()
    assert ", LCC, 2 masses " in seg.SeriesDescription


def test_segment_type_follows_the_kind_of_finding(tmp_path):
    segs = write_and_read(reports.build_calcification_exam(), tmp_path, ResultFormat.SEG)
    types = [seg.SegmentSequence[0].SegmentedPropertyTypeCodeSequence[0].CodeValue for seg in segs]
    assert types == ["4147007", "129769006", "4147007"]


@pytest.mark.parametrize(
    ("build", "segmentation_type"),
    [
        (reports.build_positive_scan, "BINARY"),
        (reports.build_enhanced_scan, "BINARY"),
        (build_scan_with_jittered_geometry, "BINARY"),
        (lambda: reports.build_positive_scan((48, 75, 71)), "FRACTIONAL"),
    ],
)
def test_ct_masks_round_trip_exactly(build, segmentation_type, tmp_path):
    inputs = build()
    (source,), findings = inputs.study.volumes, inputs.runs[0].result.findings
    (seg,) = write_and_read(inputs, tmp_path, ResultFormat.SEG)
    slice_indices = {
        (header.SOPInstanceUID, header.get("ReferencedFrameNumber")): index
        for index, header in enumerate(source.headers)
    }
    masks = np.zeros((2, *source.volume.hu.shape), dtype=bool)
    for number, frame, image, mask in iterate_frames(seg):
        index = slice_indices[image.ReferencedSOPInstanceUID, image.get("ReferencedFrameNumber")]
        header = source.headers[index]
        assert image.ReferencedSOPClassUID == header.SOPClassUID
        assert frame.PlanePositionSequence[0].ImagePositionPatient == header.ImagePositionPatient
        masks[number - 1, index] = mask

    assert seg.SegmentationType == segmentation_type
    assert seg.NumberOfFrames == sum(len(finding.region.mask) for finding in findings)
    for mask, finding in zip(masks, findings, strict=True):
        assert (mask == finding.region.dense(mask.shape)).all()


def test_one_ct_segmentation_serves_both_formats(tmp_path):
    formats = {ResultFormat.SEG, ResultFormat.SEG_OHIF}
    objects = reports.write_objects(reports.build_positive_scan(), tmp_path, *formats)
    assert [result.formats for result in objects] == [formats]
