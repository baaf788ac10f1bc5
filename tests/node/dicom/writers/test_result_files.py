"""Properties of the objects of every format: which are written, and what they state."""

import re
from importlib.metadata import version

import pytest
from pydicom import dcmread, uid

from breastcad_node.analysis.report_builder import build_analyzed_study
from breastcad_node.dicom.writers import result_files
from breastcad_node.reporting.outcome import DEFAULT_FORMATS, ResultFormat
from tests.support import reports
from tests.support.reports import find_items, find_values, write_and_read


def join_text_values(result):
    elements = (item for item in result.iterall() if item.VR in ("LO", "ST", "LT", "UT"))
    return " ".join(str(element.value) for element in elements)


@pytest.mark.parametrize(
    ("formats", "modalities"),
    [
        (DEFAULT_FORMATS, ["SEG", "SEG", "SR", "SR", "SR"]),
        ({ResultFormat.GSPS}, ["PR"]),
        ({ResultFormat.PICTURE}, ["OT"]),
    ],
)
def test_only_the_requested_formats_are_written(formats, modalities, tmp_path):
    objects = reports.write_objects(reports.build_positive_exam(), tmp_path, *formats)
    assert sorted(tmp_path.iterdir()) == sorted(item.path for item in objects)
    assert frozenset().union(*(item.formats for item in objects)) == formats
    for item, modality in zip(objects, modalities, strict=True):
        result = dcmread(item.path)
        assert (result.Modality, result.SOPClassUID) == (modality, item.sop_class_uid)
        assert result.SOPInstanceUID == item.sop_instance_uid
        assert result.SeriesInstanceUID == item.series_instance_uid


@pytest.mark.parametrize("build", [reports.build_positive_exam, reports.build_positive_scan])
def test_every_reference_is_to_an_image_or_to_an_earlier_object(build, tmp_path):
    known_uids = {header.SOPInstanceUID for header in build_analyzed_study(build()).headers}
    for result in write_and_read(build(), tmp_path):
        referenced = {e.value for e in result.iterall() if e.keyword == "ReferencedSOPInstanceUID"}
        assert referenced <= known_uids
        assert referenced or result.Modality == "OT"
        known_uids.add(result.SOPInstanceUID)


@pytest.mark.parametrize(
    ("build", "description_pattern"),
    [
        (reports.build_positive_exam, "Elevated 87 R, [A-Za-z]+, 1 mass "),
        (reports.build_normal_exam, "Low 10 R, [A-Za-z]+, no marks "),
        (reports.build_partial_exam, "Intermediate 10 R, PARTIAL L not searched, "),
        (reports.build_failed_exam, "ANALYSIS FAILED, "),
        (reports.build_tomosynthesis_exam, "NOT SEARCHED, "),
        (reports.build_positive_scan, "Elevated 87 L, [A-Za-z]+, 2 masses "),
        (reports.build_normal_scan, "Low 10 L, [A-Za-z]+, no marks "),
        (reports.build_truncated_scan, "Intermediate 10 L, PARTIAL search of L, "),
        (reports.build_failed_scan, "ANALYSIS FAILED, "),
    ],
)
def test_every_object_states_its_result_scope_and_provenance(build, description_pattern, tmp_path):
    report, results = reports.build_report(build()), write_and_read(build(), tmp_path)
    assert results
    for result in results:
        text = join_text_values(result)
        assert re.match(description_pattern, result.SeriesDescription)
        assert "(research" in result.SeriesDescription
        assert "For research use only. Looks for masses only, not calcifications," in text
        assert f"breastcad {version('breastcad')}, model bundle {reports.BUNDLE}" in text
        assert ("never validated on patients" if report.analyzed else "no model gave") in text
        assert not report.not_searched or "No mass marked" not in text
        for meaningless in ("probabilit", "malignancy", "texture", "case score"):
            assert meaningless not in text.lower()
        assert text.isascii()
        assert (result.Manufacturer, result.ManufacturerModelName) == ("breastcad", "breastcad")


def test_contributing_equipment_identifies_the_algorithm(tmp_path):
    results = write_and_read(reports.build_positive_exam(), tmp_path)
    (device_uid,) = {
        value for result in results for value in find_values(result, "Device Observer UID")
    }
    for item in (item for result in results for item in result.ContributingEquipmentSequence):
        assert (item.ManufacturerModelName, item.DeviceUID) == ("breastcad", device_uid)
        assert item.SoftwareVersions == [version("breastcad"), reports.BUNDLE]


def test_later_result_states_its_version_and_what_it_replaces(tmp_path):
    inputs = reports.build_replacement(reports.build_positive_exam(), tmp_path / "earlier")
    for earlier in inputs.replaces:
        assert " v" not in dcmread(earlier.path).SeriesDescription
    for result in write_and_read(inputs, tmp_path / "later"):
        assert " v2, " in result.SeriesDescription
        notes = [item.ContributionDescription for item in result.ContributingEquipmentSequence]
        (note,) = (text for text in notes if text.startswith("Replaces: This is version 2."))
        assert all(earlier.sop_instance_uid in note for earlier in inputs.replaces)
        if result.SOPClassUID in (uid.ComprehensiveSRStorage, uid.MammographyCADSRStorage):
            (study,) = result.PredecessorDocumentsSequence
            assert [
                series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
                for series in study.ReferencedSeriesSequence
            ] == [
                r.sop_instance_uid for r in inputs.replaces if r.sop_class_uid == result.SOPClassUID
            ]


def test_failure_of_one_format_loses_no_other(tmp_path, monkeypatch):
    def raise_value_error(_study):
        raise ValueError("a patient's name")

    monkeypatch.setattr(result_files, "build_volume_segmentations", raise_value_error)
    study = build_analyzed_study(reports.build_positive_scan())
    formats = reports.ALL_FORMATS - {ResultFormat.SEG_OHIF}

    report, objects = result_files.write_results(study, tmp_path, formats)

    summary, marks, *others = (dcmread(item.path) for item in objects)
    assert [result.Modality for result in others] == ["PR", "OT"]
    assert list(report.failed_formats) == [ResultFormat.SEG]
    assert report.reason.startswith("the format seg could not be written")
    assert "name" not in report.reason
    assert find_values(summary, "Result")[0].startswith("2 masses marked.")
    assert find_values(summary, "Not written")[0].startswith("Segmentation: ")
    assert len(find_items(marks, "Image Region")) == 2
    assert find_items(marks, "Referenced Segment") == []


def test_disk_error_is_raised_and_not_blamed_on_a_format(tmp_path):
    (tmp_path / "tid1500-9001.dcm").mkdir()
    with pytest.raises(IsADirectoryError):
        reports.write_objects(reports.build_normal_exam(), tmp_path, ResultFormat.TID1500)
