from dataclasses import replace

import pytest

from breastcad.core.categories import Density
from breastcad.core.findings import UnsearchedImage
from breastcad_node.dicom.study import FailedImage
from breastcad_node.dicom.writers.references import build_dataset
from breastcad_node.reporting.outcome import ResultFormat
from tests.support import reports
from tests.support.reports import find_items, find_values, write_and_read

REQUIRED, OPTIONAL = "111150", "111151"
SUCCEEDED, PARTLY, FAILED, NOT_ATTEMPTED = "111222", "111223", "111224", "111225"
MASS, CLUSTER, COMPOSITION = "129793001", "129769006", "129715009"
LEFT, RIGHT, CC, MLO = "80248007", "73056007", "399162004", "399368009"


def write_cad_report(inputs, directory):
    (document,) = write_and_read(inputs, directory, ResultFormat.CAD_SR)
    return document


def find_single_findings(item, code_value):
    findings = find_items(item, "Single Image Finding")
    return [found for found in findings if found.ConceptCodeSequence[0].CodeValue == code_value]


def resolve_image_references(item, document):
    """Return the SOP Instance UIDs of the library entries that the children of `item` reference."""
    uids = []
    for child in item.ContentSequence:
        if "ReferencedContentItemIdentifier" in child:
            target = document
            for position in child.ReferencedContentItemIdentifier[1:]:
                target = target.ContentSequence[position - 1]
            uids.append(target.ReferencedSOPSequence[0].ReferencedSOPInstanceUID)
    return uids


def list_detections(document, container_name):
    return [
        (item.ConceptCodeSequence[0].CodeValue, resolve_image_references(item, document))
        for container in find_items(document, container_name)
        for item in find_items(container, "Detection Performed")
    ]


def build_partial_positive_exam():
    failed = FailedImage(reports.build_header("2.25.7"), "blank")
    return reports.replace_study(reports.build_positive_exam(), failed=(failed,))


def build_exam_with_truncated_view():
    inputs = reports.build_normal_exam()
    first, *others = inputs.study.mammograms
    truncated = replace(first, unsearched="the lower half is blank")
    return reports.replace_study(inputs, mammograms=(truncated, *others))


@pytest.mark.parametrize(
    ("build", "processing", "detections", "analyses"),
    [
        (reports.build_positive_exam, "111242", SUCCEEDED, SUCCEEDED),
        (reports.build_normal_exam, "111241", SUCCEEDED, SUCCEEDED),
        (reports.build_partial_exam, "111243", PARTLY, PARTLY),
        (build_exam_with_truncated_view, "111243", PARTLY, PARTLY),
        (build_partial_positive_exam, "111244", PARTLY, PARTLY),
        (reports.build_failed_exam, "111245", FAILED, NOT_ATTEMPTED),
        (reports.build_tomosynthesis_exam, "111245", FAILED, NOT_ATTEMPTED),
    ],
)
def test_summary_codes_follow_coverage(build, processing, detections, analyses, tmp_path):
    document = write_cad_report(build(), tmp_path)
    assert find_values(document, "CAD Processing and Findings Summary") == [processing]
    assert find_values(document, "Summary of Detections") == [detections]
    assert find_values(document, "Summary of Analyses") == [analyses]
    assert bool(find_single_findings(document, MASS)) == (processing in ("111242", "111244"))


def test_exam_score_is_text_and_never_a_certainty(tmp_path):
    document = write_cad_report(reports.build_normal_exam(), tmp_path)
    assert find_items(document, "Certainty of Impression") == []
    assert "Low: exam score 10 of 100" in find_values(document, "Impression Description")[0]


def test_partial_report_lists_failed_images_with_side_and_view(tmp_path):
    document = write_cad_report(reports.build_partial_exam(), tmp_path)
    assert list_detections(document, "Successful Detections") == [(MASS, ["2.25.100", "2.25.102"])]
    assert list_detections(document, "Failed Detections") == [(MASS, ["2.25.101"])]
    assert find_values(document, "Image Laterality") == [RIGHT, RIGHT, LEFT]
    assert find_values(document, "Image View") == [CC, MLO, CC]


def test_mass_on_two_views_is_one_feature_with_one_score(tmp_path):
    document = write_cad_report(reports.build_positive_exam(), tmp_path)
    (feature,) = find_items(document, "Composite Feature")
    findings = find_single_findings(feature, MASS)
    for finding, (image_uid, mask) in zip(findings, reports.get_true_masks().items(), strict=True):
        for graphic in ("Center", "Outline", "Path"):
            assert resolve_image_references(find_items(finding, graphic)[0], document) == [
                image_uid
            ]
        center = reports.get_pixel_centers(mask).mean(axis=0)
        assert find_values(finding, "Center")[0][0] == pytest.approx(center, abs=0.5)
        assert reports.compute_dice(find_values(finding, "Outline")[0], mask) > 0.97
        assert find_values(finding, "Certainty of Finding") == [87]
        assert find_values(finding, "Long axis") == [21.3]
        assert find_values(finding, "Shape") == ["49608001"]
        assert find_values(finding, "Margins") == ["129742005"]


def test_unsegmented_finding_has_only_a_center(tmp_path):
    (finding,) = find_single_findings(write_cad_report(reports.build_point_exam(), tmp_path), MASS)
    assert len(find_items(finding, "Center")) == 1
    assert find_items(finding, "Outline") == find_items(finding, "Long axis") == []


def test_cued_findings_are_required_and_a_more_sensitive_point_adds_optional_ones(tmp_path):
    document = write_cad_report(reports.build_positive_exam(), tmp_path)
    intents = [
        (*find_values(finding, "Rendering Intent"), *find_values(finding, "CAD Operating Point"))
        for finding in find_single_findings(document, MASS)
    ]
    assert intents == [(REQUIRED,), (REQUIRED,), (OPTIONAL, 3)]
    assert find_values(document, "Maximum CAD Operating Point") == [3]
    assert find_values(document, "Recommended CAD Operating Point") == [2]


@pytest.mark.parametrize(
    ("density", "expected"),
    [
        *zip(Density, (["129716005"], ["129717001"], ["129718006"], ["129719003"]), strict=True),
        (None, []),
    ],
)
def test_density_is_coded_as_breast_composition(density, expected, tmp_path):
    assessments = reports.build_assessments("low", density, R=0.1, L=0.04)
    inputs = reports.replace_result(reports.build_normal_exam(), assessments=assessments)
    document = write_cad_report(inputs, tmp_path)
    assert find_values(document, "Breast composition") == expected
    assert len(find_single_findings(document, COMPOSITION)) == len(expected)
    assert ("133890006" in find_values(document, "Analysis Performed")) == bool(expected)


def test_second_kind_has_its_own_codes_and_detection(tmp_path):
    document = write_cad_report(reports.build_calcification_exam(), tmp_path)
    (cluster,) = find_single_findings(document, CLUSTER)
    image_uids = [f"2.25.10{index}" for index in range(4)]
    assert find_values(cluster, "Number of calcifications") == [12]
    assert find_values(document, "Summary of Detections") == [SUCCEEDED]
    assert list_detections(document, "Successful Detections") == [
        (MASS, image_uids),
        (CLUSTER, image_uids[:3]),
    ]


def test_failure_of_one_algorithm_is_listed_under_its_kind_only(tmp_path):
    inputs = reports.build_calcification_exam()
    masses, clusters = inputs.runs
    unsearched = (UnsearchedImage(image_id="2.25.103", reason="too noisy"),)
    clusters = replace(clusters, result=replace(clusters.result, unsearched=unsearched))
    document = write_cad_report(replace(inputs, runs=(masses, clusters)), tmp_path)
    assert find_values(document, "CAD Processing and Findings Summary") == ["111244"]
    assert list_detections(document, "Failed Detections") == [(CLUSTER, ["2.25.103"])]


@pytest.mark.parametrize(("value", "scheme"), [("399209000", "SCT"), ("R-102D5", "SNM3")])
def test_library_has_every_row_that_the_image_states(value, scheme, tmp_path):
    modifier = build_dataset({"CodeValue": value, "CodingSchemeDesignator": scheme})
    inputs = reports.set_header_attributes(
        reports.build_positive_exam(),
        ViewCodeSequence=[build_dataset({"ViewModifierCodeSequence": [modifier]})],
        PatientOrientation=["P", "FL"],
        StudyDate="20240131",
        StudyTime="1010",
        ContentDate="20240201",
        ContentTime="101112",
        ImagerPixelSpacing=[0.07, 0.085],
    )
    (library,) = find_items(write_cad_report(inputs, tmp_path), "Image Library")
    expected = {
        "Image Laterality": RIGHT,
        "Image View": CC,
        "Image View Modifier": "399209000",
        "Patient Orientation Row": "P",
        "Patient Orientation Column": "FL",
        "Study Date": "20240131",
        "Study Time": "1010",
        "Content Date": "20240201",
        "Content Time": "101112",
        "Horizontal Pixel Spacing": 85,
        "Vertical Pixel Spacing": 70,
    }
    entry = library.ContentSequence[0]
    assert {name: find_values(entry, name)[0] for name in expected} == expected


@pytest.mark.parametrize("build", [reports.build_positive_scan, reports.build_failed_scan])
def test_ct_study_has_no_mammography_report(build, tmp_path):
    assert write_and_read(build(), tmp_path, ResultFormat.CAD_SR) == []
