"""From a study's files to its outcome, result objects and result.json."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
from pydicom import dcmread, uid

from breastcad.core.findings import VolumeFinding, VolumeResult
from breastcad.core.geometry import Region
from breastcad_node.analysis import analyzer as analyzer_module
from breastcad_node.analysis.analyzer import Analyzer
from breastcad_node.dicom.writers import result_files
from breastcad_node.reporting.outcome import FINDINGS_IMAGE, ResultFormat, Status
from tests.support import reports
from tests.support.dicom_marks import (
    make_graphic,
    make_length_report,
    make_presentation_state,
    make_segmentation,
)
from tests.support.dicom_studies import (
    get_pixels,
    get_simulated_scan,
    make_code_sequence,
    make_four_views,
    make_multi_frame,
    make_slices,
    make_view,
    save_datasets,
    set_attributes,
    set_pixels,
)


@pytest.fixture(scope="module")
def analyzer():
    return Analyzer()


@pytest.fixture
def analyze(analyzer, tmp_path):
    def analyze_datasets(datasets, formats=reports.ALL_FORMATS, **options):
        files, directory = save_datasets(datasets, tmp_path), tmp_path / "out"
        outcome = analyzer.analyze(files, directory, formats=formats, **options)
        return outcome, json.loads((directory / "result.json").read_text())

    return analyze_datasets


def get_descriptions(outcome):
    assert outcome.objects
    return [dcmread(result.path).SeriesDescription for result in outcome.objects]


def read_result(outcome, file_name):
    (path,) = (result.path for result in outcome.objects if result.path.name == file_name)
    return dcmread(path)


def get_summary_text(outcome):
    summary = read_result(outcome, "tid1500-9001.dcm")
    return " ".join(item.value for item in summary.iterall() if item.keyword == "TextValue")


def raise_value_error(*_):
    raise ValueError(make_view("RCC").PatientID)


def test_outcome_and_result_json_agree(analyze, tmp_path):
    outcome, result = analyze(make_four_views())
    assert (outcome.status, outcome.reason, result["partial"]) == (Status.ANALYZED, None, False)
    for key in ("headline", "exam_score", "exam_band", "exam_side", "density", "case_score"):
        assert getattr(outcome, key) == result[key]
    assert result["exam_score"] == max(breast["score"] for breast in result["breasts"].values())
    assert outcome.cued_count == sum(finding["cued"] for finding in result["findings"])
    assert outcome.lesion_count == len(result["lesions"])
    prefix = (
        f"{result['exam_band'].title()} {round(100 * result['exam_score'])} {outcome.exam_side}"
    )
    assert all(text.startswith(prefix) for text in get_descriptions(outcome))
    assert (tmp_path / "out" / FINDINGS_IMAGE).exists()


def test_mirrored_and_inverted_view_gives_the_same_finding(analyze):
    _, plain = analyze([make_view("RCC")], formats=frozenset())
    image = make_view("RCC", PhotometricInterpretation="MONOCHROME1")
    image = set_pixels(image, 4095 - get_pixels(image)[:, ::-1], PatientOrientation=None)
    _, mirrored = analyze([image], formats=frozenset())
    best, twin = plain["findings"][0], mirrored["findings"][0]
    assert twin["center"] == pytest.approx([600 - best["center"][0], best["center"][1]], abs=1)
    assert twin["score"] == pytest.approx(best["score"], abs=0.01)
    assert np.all(np.min(best["outline"], axis=0) < best["center"])
    assert np.all(np.max(best["outline"], axis=0) > best["center"])


def test_lateral_view_is_searched_and_never_paired(analyze):
    lateral = make_view("LMLO", ViewCodeSequence=None, ViewPosition="ML")
    _, result = analyze([make_view("RMLO"), lateral])
    assert sorted(image["view"] for image in result["images"]) == ["ML", "MLO"]
    assert result["case_score"] is None
    assert result["missing_scores"]
    assert 0 <= result["exam_score"] <= 1


UNSEARCHED_VIEWS = {
    "undecodable": {"PixelData": bytes(10)},
    "raw": {"PresentationIntentType": "FOR PROCESSING"},
    "spot": {"ViewCodeSequence": make_code_sequence("399162004", "399055006")},
}


@pytest.mark.parametrize("cause", UNSEARCHED_VIEWS)
def test_unsearched_breast_is_named_in_every_output(cause, analyze):
    right = make_view("RCC", **UNSEARCHED_VIEWS[cause])
    outcome, result = analyze([make_view("LCC"), right])
    assert (outcome.status, outcome.partial, result["partial"]) == (Status.ANALYZED, True, True)
    assert outcome.reason.startswith("partial result: the right breast was not searched: ")
    assert outcome.headline.startswith("PARTIAL RESULT. The right breast was not searched;")
    assert outcome.headline in get_summary_text(outcome)
    assert outcome.exam_band != "low"
    assert all("PARTIAL R not searched" in text for text in get_descriptions(outcome))
    assert [item["sop_instance_uid"] for item in result["skipped"]] == [right.SOPInstanceUID]
    assert result["failed"] == (result["skipped"] if cause == "undecodable" else [])
    assert (result["breasts"]["R"]["score"], result["breasts"]["R"]["searched"]) == (None, [])
    cad_report = read_result(outcome, "cad-sr-9003.dcm")
    (summary,) = reports.find_values(cad_report, "CAD Processing and Findings Summary")
    assert summary in ("111243", "111244")
    assert reports.find_values(cad_report, "Image Laterality") == ["80248007", "73056007"]


def test_image_that_cannot_be_referenced_makes_the_result_partial(analyze):
    outcome, _ = analyze([make_view("RCC"), make_view("LCC", SOPInstanceUID=None)])
    assert "damaged DICOM file" in outcome.reason
    assert all("PARTIAL" in text for text in get_descriptions(outcome))


def test_truncated_ct_is_partial(analyze):
    slices = make_slices(ImagesInAcquisition=64)
    outcome, result = analyze(slices[:32])
    assert (outcome.status, result["partial"]) == (Status.ANALYZED, True)
    assert outcome.headline.startswith("PARTIAL RESULT. Part of the ")
    assert all("PARTIAL search of" in text for text in get_descriptions(outcome))


FAILED_STUDIES = {
    "cannot be decoded": lambda: [make_view("LCC", PixelData=bytes(10))],
    "conflicting laterality": lambda: [make_view("LCC", Laterality="R")],
    "missing 1 slice": lambda: make_slices()[:20] + make_slices()[21:],
    "no Rows or Columns": lambda: [make_view("LCC", Rows=None, Columns=None, PixelData=None)],
    "no breast": lambda: [set_pixels(s, get_pixels(s) % 5 - 1000) for s in make_slices()],
}


@pytest.mark.parametrize("cause", FAILED_STUDIES)
def test_failed_study_gets_objects_that_report_the_failure(cause, analyze):
    outcome, result = analyze(FAILED_STUDIES[cause]())
    assert (outcome.status, result["status"], result["findings"]) == (Status.FAILED, "failed", [])
    assert (result["exam_score"], result["exam_band"]) == (None, None)
    assert cause in outcome.reason
    assert all(text.startswith("ANALYSIS FAILED") for text in get_descriptions(outcome))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"SOPClassUID": uid.BreastTomosynthesisImageStorage}, "tomosynthesis"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "set the sender to send"),
    ],
)
def test_unsearched_breast_study_gets_a_summary_that_says_so(changes, cause, analyze):
    outcome, result = analyze([make_view("LCC", **changes)])
    assert (outcome.status, result["exam_band"]) == (Status.SKIPPED, None)
    assert cause in outcome.reason
    assert all(text.startswith("NOT SEARCHED") for text in get_descriptions(outcome))
    assert "this is not a normal result" in get_summary_text(outcome)
    assert cause in get_summary_text(outcome)


def test_study_of_other_anatomy_gets_no_objects(analyze):
    outcome, _ = analyze(make_slices(BodyPartExamined="CHEST", AnatomicRegionSequence=None)[:3])
    assert (outcome.status, outcome.objects) == (Status.SKIPPED, ())


def test_study_of_two_patients_gets_no_objects(analyze):
    outcome, _ = analyze([make_view("RCC"), make_view("LCC", PatientID="other")])
    assert (outcome.status, outcome.objects) == (Status.FAILED, ())
    assert "two patients" in outcome.reason


def test_own_results_are_skipped(analyzer, analyze, tmp_path):
    first, _ = analyze([make_view("RCC")])
    outcome = analyzer.analyze([result.path for result in first.objects], tmp_path / "again")
    assert (outcome.status, outcome.objects) == (Status.SKIPPED, ())


def test_version_is_in_every_series_description(analyze):
    outcome, result = analyze([make_view("RCC")], version=3)
    assert result["version"] == 3
    assert all(" v3, " in text for text in get_descriptions(outcome))


@pytest.mark.filterwarnings("ignore:.*(Invalid value|exceeds the maximum)")
@pytest.mark.parametrize(
    "changes",
    [
        {"PatientSex": "U", "PatientBirthDate": "00000000", "StudyTime": "10:10:10"},
        dict.fromkeys(["PatientName", "StudyID", "AccessionNumber", "StudyDate"]),
        {"StudyInstanceUID": "1.02.abc", "SeriesInstanceUID": "1." * 40, "SOPInstanceUID": "1..2"},
        {"AccessionNumber": "A" * 40, "PatientName": "A^B^C^D^E^F^G", "ContentDate": "20241341"},
        {"SOPClassUID": uid.SecondaryCaptureImageStorage, "PatientOrientation": None},
    ],
    ids=["malformed", "absent", "invalid-uids", "too-long", "secondary-capture"],
)
def test_every_writer_tolerates_what_the_reader_does(changes, analyze):
    image, center = make_view("RCC", **changes), np.array([500.5, 380.5])
    marked = make_view("RCC", **{key: value for key, value in changes.items() if value})
    outcome, result = analyze([image, make_length_report(marked, [center - 15, center + 15])])
    assert (outcome.status, outcome.reason, result["failed_formats"]) == (Status.ANALYZED, None, {})
    assert outcome.lesion_count


def test_unexpected_error_is_a_failure_that_logs_no_header(analyze, monkeypatch, caplog):
    monkeypatch.setattr(analyzer_module, "write_results", raise_value_error)
    outcome, result = analyze([make_view("RCC")])
    assert (outcome.status, result["findings"]) == (Status.FAILED, [])
    assert "raise_value_error" in caplog.text
    assert make_view("RCC").PatientID not in caplog.text + outcome.reason


def test_failure_of_one_format_or_of_the_findings_image_keeps_the_result(analyze, monkeypatch):
    monkeypatch.setattr(result_files, "build_cad_reports", raise_value_error)
    monkeypatch.setattr(analyzer_module, "render_findings_image", raise_value_error)
    outcome, result = analyze([make_view("RCC")])
    assert (outcome.status, list(result["failed_formats"])) == (Status.ANALYZED, ["cad-sr"])
    assert "cad-sr could not be written" in outcome.reason
    assert outcome.headline in get_summary_text(outcome)


def test_failure_of_every_format_fails_the_study(analyze, monkeypatch):
    monkeypatch.setattr(result_files, "build_cad_reports", raise_value_error)
    outcome, _ = analyze([make_view("RCC")], formats=frozenset({ResultFormat.CAD_SR}))
    assert (outcome.status, outcome.objects) == (Status.FAILED, ())


def test_mark_on_plain_tissue_is_characterized_and_cued(analyze):
    image, center = make_view("RCC"), np.array([500.5, 380.5])
    mark = make_length_report(image, [center - 15, center + 15])
    stray = make_presentation_state([image], make_graphic("POINT", (9, 9)))
    outcome, result = analyze([image, mark, stray])
    assert (outcome.status, outcome.reason, outcome.skipped) == (Status.ANALYZED, None, ())
    (finding,) = (item for item in result["findings"] if item["marked"])
    assert finding["cued"]
    assert finding["center"] == pytest.approx(center, abs=20)
    assert [item["sop_instance_uid"] for item in result["skipped"]] == [stray.SOPInstanceUID]
    assert result["unplaced_marks"] == result["skipped"]
    for text in ("Indicated by a radiologist", "outside the breast"):
        assert text in get_summary_text(outcome)


def test_segment_on_a_ct_is_characterized_and_cued(analyze):
    (lesion,), (volume,) = get_simulated_scan().lesions, get_simulated_scan().images
    slices = make_slices()
    outcome, result = analyze(
        [*slices, make_segmentation(slices, lesion.region.dense(volume.hu.shape))]
    )
    (finding,) = (item for item in result["findings"] if item["marked"])
    assert finding["center_mm"] == pytest.approx(volume.to_patient(lesion.region.center), abs=2)
    assert finding["cued"]
    assert result["exam_score"] == result["breasts"][volume.side]["score"]
    assert "Indicated by a radiologist" in get_summary_text(outcome)


def test_mark_without_its_images_is_skipped_with_the_reason(analyze):
    outcome, result = analyze([make_length_report(make_view("RCC"), [(480, 380), (520, 380)])])
    assert (outcome.status, outcome.objects, len(result["skipped"])) == (Status.SKIPPED, (), 1)
    assert "send the study with it" in outcome.reason


def test_failure_is_reported_from_the_remaining_headers(analyzer, tmp_path):
    files = [*save_datasets(make_four_views(), tmp_path), tmp_path / "missing.dcm"]
    outcome = analyzer.report_failure(files, tmp_path / "out", "it crashed")
    assert (outcome.status, outcome.reason, len(outcome.skipped)) == ("failed", "it crashed", 4)
    assert all(text.startswith("ANALYSIS FAILED") for text in get_descriptions(outcome))
    assert json.loads((tmp_path / "out" / "result.json").read_text())["reason"] == "it crashed"


@dataclass(frozen=True)
class TruthAlgorithm:
    """An `Algorithm` that reports the simulated scan's true mass."""

    finding_kinds = reports.MASSES

    def accepts(self, exam):
        return bool(exam.volumes)

    def analyze(self, exam, *, operating_point):
        (lesion,), (original,) = get_simulated_scan().lesions, get_simulated_scan().images
        (volume,) = exam.volumes
        mask = np.zeros(volume.hu.shape, bool)
        points = original.to_patient.then(volume.to_patient.inverse)(lesion.region.points)
        mask[tuple(np.rint(points).astype(int).T)] = True
        finding = VolumeFinding(
            **reports.SCORES,
            image_id=volume.id,
            lesion=1,
            long_axis_mm=15,
            center_mm=original.to_patient(lesion.region.center),
            region=Region.from_mask(mask),
            volume_mm3=1000,
        )
        return VolumeResult(findings=(finding,), searched_image_ids=(volume.id,), evidence="Truth.")


@pytest.mark.parametrize("is_enhanced", [False, True])
def test_ct_finding_names_the_slice_through_its_center(is_enhanced, analyzer, analyze, monkeypatch):
    bundle = replace(analyzer.bundle, algorithms={"ct": TruthAlgorithm()})
    monkeypatch.setattr(analyzer, "bundle", bundle)
    slices = make_slices()
    enhanced = set_attributes(make_multi_frame(slices), SOPInstanceUID=uid.generate_uid())
    outcome, result = analyze([enhanced] if is_enhanced else slices[::-1])
    assert (outcome.status, outcome.reason, outcome.cued_count) == (Status.ANALYZED, None, 1)

    (finding,) = result["findings"]
    (lesion,), (volume,) = get_simulated_scan().lesions, get_simulated_scan().images
    index, row, column = lesion.region.center
    image, frame = (enhanced, round(index) + 1) if is_enhanced else (slices[round(index)], None)
    assert (finding["sop_instance_uid"], finding["frame"]) == (image.SOPInstanceUID, frame)
    assert finding["center"] == pytest.approx([column + 0.5, row + 0.5], abs=0.01)
    assert finding["center_mm"] == pytest.approx(volume.to_patient(lesion.region.center), abs=0.01)
