import highdicom as hd
import numpy as np
import pytest

from breastcad_node.reporting.outcome import ResultFormat
from tests.support import reports
from tests.support.reports import find_items, find_values, write_and_read


def get_source_image(group):
    (region,) = find_items(group, "Image Region")
    return region.ContentSequence[0].ReferencedSOPSequence[0]


def test_each_cued_finding_is_outlined_on_its_image_with_one_score(tmp_path):
    summary, marks = write_and_read(reports.build_positive_exam(), tmp_path, ResultFormat.TID1500)
    groups = find_items(marks, "Measurement Group")
    masks = reports.get_true_masks()

    titles = [document.ConceptNameCodeSequence[0].CodeValue for document in (summary, marks)]
    assert titles == ["126001", "126000"]
    assert [get_source_image(group).ReferencedSOPInstanceUID for group in groups] == list(masks)
    for group, mask in zip(groups, masks.values(), strict=True):
        (outline,) = find_values(group, "Image Region")
        assert (outline[0] == outline[-1]).all()
        assert reports.compute_dice(outline, mask) > 0.97
        assert find_values(group, "Shape") == ["49608001"]
        assert find_values(group, "Margins") == ["129742005"]
    assert find_values(marks, "Tracking Identifier") == ["Mass 1", "Mass 1"]
    assert len(set(find_values(marks, "Tracking Unique Identifier"))) == 2


def test_highdicom_reads_measurements_and_finding_site(tmp_path):
    _, marks = reports.write_objects(reports.build_positive_exam(), tmp_path, ResultFormat.TID1500)
    groups = hd.sr.srread(marks.path).content.get_planar_roi_measurement_groups()
    assert len(groups) == 2
    for group in groups:
        measurements = {item.name.meaning: item.value for item in group.get_measurements()}
        assert measurements == {"Long axis": 21.3, "Short axis": 14.8, "Score": 87}
        (site,) = group.finding_sites
        assert (site.value.meaning, site.laterality.meaning) == ("Breast", "Right")


def test_every_group_identifies_the_algorithm_and_its_kind(tmp_path):
    _, marks = write_and_read(reports.build_calcification_exam(), tmp_path, ResultFormat.TID1500)
    groups = find_items(marks, "Measurement Group")
    assert [find_values(group, "Finding")[0] for group in groups] == ["129769006", *["4147007"] * 2]
    for group in groups:
        assert find_values(group, "Algorithm Name") == ["breastcad"]
        assert reports.BUNDLE in find_values(group, "Algorithm Version")[0]


def test_ct_finding_is_outlined_on_its_largest_slice_and_references_its_segment(tmp_path):
    inputs = reports.build_positive_scan()
    seg, _, marks = write_and_read(inputs, tmp_path, ResultFormat.TID1500, ResultFormat.SEG)
    planar, volumetric, *_ = find_items(marks, "Measurement Group")
    (source,) = inputs.study.volumes
    mask = inputs.runs[0].result.findings[0].region.dense(source.volume.hu.shape)
    largest_index = mask.sum(axis=(1, 2)).argmax()

    expected_uid = source.headers[largest_index].SOPInstanceUID
    assert get_source_image(planar).ReferencedSOPInstanceUID == expected_uid
    assert reports.compute_dice(find_values(planar, "Image Region")[0], mask[largest_index]) > 0.97
    (segment,) = find_items(volumetric, "Referenced Segment")[0].ReferencedSOPSequence
    assert segment.ReferencedSOPInstanceUID == seg.SOPInstanceUID
    tracking_uids = [seg.SegmentSequence[segment.ReferencedSegmentNumber - 1].TrackingUID]
    assert find_values(planar, "Tracking Unique Identifier") == tracking_uids
    assert find_values(volumetric, "Tracking Unique Identifier") == tracking_uids
    volume_mm3 = mask.sum() * np.prod(source.volume.to_patient.steps)
    assert find_values(volumetric, "Volume") == [pytest.approx(volume_mm3, abs=0.06)]


def test_no_segment_is_referenced_without_a_segmentation(tmp_path):
    _, marks = write_and_read(reports.build_positive_scan(), tmp_path, ResultFormat.TID1500)
    assert len(find_items(marks, "Image Region")) == 2
    assert find_items(marks, "Referenced Segment") == []


def test_outline_on_an_enhanced_scan_references_its_frame(tmp_path):
    _, marks = write_and_read(reports.build_enhanced_scan(), tmp_path, ResultFormat.TID1500)
    reference = get_source_image(find_items(marks, "Measurement Group")[1])
    assert (reference.ReferencedSOPInstanceUID, reference.ReferencedFrameNumber) == ("2.25.4", 48)


@pytest.mark.parametrize("build", [reports.build_point_exam, reports.build_point_scan])
def test_unsegmented_finding_is_a_point_with_no_size_or_segment(build, tmp_path):
    _, marks = write_and_read(build(), tmp_path, ResultFormat.TID1500, ResultFormat.SEG)
    (finding,) = reports.build_report(build()).findings
    (group,) = find_items(marks, "Measurement Group")
    (region,) = find_items(group, "Image Region")
    assert region.GraphicType == "POINT"
    assert region.GraphicData == pytest.approx(finding.center)
    assert get_source_image(group).get("ReferencedFrameNumber") == finding.frame
    assert find_items(group, "Long axis") == []
