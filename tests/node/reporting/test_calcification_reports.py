"""A calcification cluster in the report's formats."""

from dataclasses import replace
from datetime import UTC, datetime

import hl7
import numpy as np
import pytest

from breastcad.core.categories import Band
from breastcad_node.analysis.report_builder import build_analyzed_study
from breastcad_node.reporting import panels
from breastcad_node.reporting.hl7_message import MessageHeader, build_messages
from breastcad_node.reporting.mammogram_panels import render_crop_rows
from breastcad_node.reporting.notification import Notification, Order
from breastcad_node.reporting.outcome import ResultFormat
from breastcad_node.reporting.result_json import build_report_json
from breastcad_node.reporting.statements import Topic, build_statements
from tests.support import reports
from tests.support.reports import find_items, find_values


def replace_clusters(inputs, change):
    masses, run = inputs.runs
    findings = tuple(change(index, cluster) for index, cluster in enumerate(run.result.findings))
    return replace(
        inputs, runs=(masses, replace(run, result=replace(run.result, findings=findings)))
    )


def list_mass_lesions(inputs):
    findings = reports.build_report(inputs).findings
    return [finding.mass_lesion for finding in findings if finding.calcification_count]


def test_a_cluster_is_linked_to_a_cued_mass_that_contains_it_on_every_shared_view():
    inputs = reports.build_calcified_mass_exam()
    assert list_mass_lesions(inputs) == [2, 2]
    overlapping = replace_clusters(
        inputs, lambda i, item: replace(item, center=item.center + 60 * i)
    )
    assert list_mass_lesions(overlapping) == [None, None]
    uncued = [replace(mass, cued=False) for mass in inputs.runs[0].result.findings]
    assert list_mass_lesions(reports.replace_result(inputs, findings=uncued)) == [None, None]
    assert list_mass_lesions(reports.build_calcification_exam()) == [None]


def test_json_has_the_sentence_and_each_calcification():
    content = build_report_json(reports.build_report(reports.build_calcified_mass_exam()))
    description = content["lesions"][0]["description"]
    assert "with 12 calcifications, within Mass 2, seen on RCC and RMLO" in description
    cluster = content["findings"][0]
    assert (len(cluster["calcifications"]), cluster["calcifications"][0]) == (3, cluster["center"])


def test_hl7_has_the_code_count_and_mass_of_a_cluster():
    notification = Notification(
        **dict.fromkeys(Order.model_fields, ""),
        id="1",
        created_at=datetime.now(UTC),
        job_id=1,
        study_instance_uid="2.25.1",
        modality="MG",
        report=reports.build_report(reports.build_calcified_mass_exam()),
    )
    (message,) = build_messages(notification, MessageHeader(), is_correction=False)
    segments = hl7.parse(message.text).segments("OBX")
    values = {str(obx[3][0][0]): str(obx[5]) for obx in segments if str(obx[4]) == "1"}
    expected = {"121071": "129769006^Calcification Cluster^SCT", "111038": "12", "MASS_LESION": "2"}
    assert expected.items() <= values.items()


def test_cad_sr_nests_the_calcifications_in_their_cluster_and_that_in_its_mass(tmp_path):
    inputs = reports.build_calcified_mass_exam()
    (document,) = reports.write_and_read(inputs, tmp_path, ResultFormat.CAD_SR)
    assert find_values(document, "Composite Feature") == ["111459", "129769006", "129788004"]
    outer, cluster, _ = find_items(document, "Composite Feature")
    assert find_values(cluster, "Single Image Finding") == ["129769006", *["129770007"] * 3] * 2
    assert find_values(outer, "Single Image Finding").count("129793001") == 2


@pytest.mark.parametrize(("long_axis_mm", "field_mm"), [(5, 20), (90, 40)])
def test_the_crop_of_a_cluster_is_always_enlarged(long_axis_mm, field_mm, monkeypatch):
    inputs = replace_clusters(
        reports.build_calcification_exam(), lambda _, item: replace(item, long_axis_mm=long_axis_mm)
    )
    fields_mm = []
    monkeypatch.setattr(
        panels, "draw_scale_bar", lambda panel, mm: fields_mm.append(panel.width * mm)
    )
    study = build_analyzed_study(inputs)
    (crops,) = render_crop_rows(study.report, study.images, study.findings)
    assert fields_mm[0] == pytest.approx(field_mm, abs=0.3)
    assert np.asarray(crops[0]).any()


def test_a_bundle_without_the_search_says_so_and_the_result_is_not_partial():
    report = reports.build_report(reports.build_normal_exam())
    texts = [item.text for item in build_statements(report) if item.topic is Topic.NOT_LOOKED_FOR]
    assert texts == [
        "Calcifications on RCC, LCC, RMLO, LMLO: the model bundle has no algorithm for them."
    ]
    assert (report.partial, report.exam_band) == (False, Band.LOW)
    assert reports.build_report(reports.build_positive_scan()).not_looked_for == ()
