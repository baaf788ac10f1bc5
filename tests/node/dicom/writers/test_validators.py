"""Every kind of result, in every format, checked by independent validators."""

from dataclasses import replace

import numpy as np
import pytest
from pydicom import Dataset, dcmread, uid

from breastcad.core.categories import Side, View
from breastcad_node.dicom.study import FailedImage
from breastcad_node.dicom.writers.references import build_dataset
from breastcad_node.reporting.outcome import SkippedInstance
from tests.peers import validators
from tests.support import reports

SR_CLASSES = (uid.ComprehensiveSRStorage, uid.MammographyCADSRStorage)


def build_untidy_exam(directory):
    """A replacement, with an instance of everything that a report can mention."""
    table = build_dataset({"LUTDescriptor": [4096, 0, 12]})
    table.add_new("LUTData", "OW", np.arange(4096, dtype="<u2").tobytes())
    modifier = build_dataset({"CodeValue": "R-102D5", "CodingSchemeDesignator": "SRT"})
    inputs = reports.set_header_attributes(
        reports.build_calcified_mass_exam(),
        PhotometricInterpretation="MONOCHROME1",
        PatientOrientation=["P", "L"],
        LossyImageCompression="01",
        VOILUTSequence=[table],
        ViewCodeSequence=[build_dataset({"ViewModifierCodeSequence": [modifier]})],
        ImagerPixelSpacing=[0.0651, 0.0651],
        AccessionNumber="A1",
        StudyDate="20240131",
        StudyTime="101010.25",
        ContentDate="20240131",
        ContentTime="10",
    )
    *views, last = inputs.study.mammograms
    inputs = reports.replace_study(
        inputs,
        mammograms=(*views, replace(last, synthetic=True)),
        failed=(
            FailedImage(reports.build_header("2.25.7"), "no breast", Side.LEFT, View.XCC),
            FailedImage(Dataset(), "a damaged DICOM file"),
        ),
        skipped=(SkippedInstance("2.25.8", "a dose report"),),
        unplaced=(SkippedInstance("2.25.9", "it lies outside the breast"),),
    )
    first, *others = inputs.runs[0].result.findings
    marked = replace(first, marked=True, operating_point=None)
    inputs = reports.replace_result(inputs, findings=(marked, *others))
    return reports.build_replacement(inputs, directory)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    cases = {
        "positive-exam": reports.build_positive_exam(),
        "normal-exam": reports.build_normal_exam(),
        "point-exam": reports.build_point_exam(),
        "partial-exam": reports.build_partial_exam(),
        "failed-exam": reports.build_failed_exam(),
        "tomosynthesis-exam": reports.build_tomosynthesis_exam(),
        "untidy-exam": build_untidy_exam(tmp_path_factory.mktemp("earlier")),
        "positive-scan": reports.build_positive_scan(),
        "odd-sized-scan": reports.build_positive_scan((48, 75, 71)),
        "enhanced-scan": reports.build_enhanced_scan(),
        "point-scan": reports.build_point_scan(),
        "truncated-scan": reports.build_truncated_scan(),
        "failed-scan": reports.build_failed_scan(),
    }
    return [
        result
        for name, inputs in cases.items()
        for result in reports.write_objects(inputs, tmp_path_factory.mktemp(name))
    ]


def select_paths(results, *sop_classes):
    paths = [result.path for result in results if result.sop_class_uid in sop_classes]
    assert paths
    return paths


def collect_errors(validate, paths):
    return {path: errors for path in paths if (errors := validate(path))}


def test_dciodvfy_finds_no_error(results):
    assert collect_errors(validators.run_dciodvfy, [result.path for result in results]) == {}


def test_dsrdump_reads_every_report(results):
    assert collect_errors(validators.run_dsrdump, select_paths(results, *SR_CLASSES)) == {}


def test_dcmpschk_passes_every_presentation_state(results):
    paths = select_paths(results, uid.GrayscaleSoftcopyPresentationStateStorage)
    for path in paths:
        state = dcmread(path)
        state.PatientName = "SIMULATED^0001"
        state.save_as(path)
    assert collect_errors(validators.run_dcmpschk, paths) == {}


def test_pixelmed_accepts_every_report_and_rejects_a_broken_one(results, tmp_path):
    paths = select_paths(results, *SR_CLASSES)
    broken = dcmread(select_paths(results, uid.MammographyCADSRStorage)[0])
    del broken.ContentSequence[-1]
    broken.save_as(tmp_path / "broken.dcm")

    errors = validators.run_pixelmed([*paths, tmp_path / "broken.dcm"])

    assert errors.pop(tmp_path / "broken.dcm")
    assert collect_errors(errors.get, paths) == {}
