"""Every file of a study is accounted for, with its side, view and true reason."""

import struct

import numpy as np
import pytest
from pydicom import uid

from breastcad_node.dicom.conflicts import list_conflicts
from breastcad_node.dicom.readers import study_reader
from breastcad_node.dicom.readers.discovery import find_studies
from breastcad_node.dicom.readers.study_reader import read_study
from breastcad_node.reporting.outcome import ImageRole
from tests.support.dicom_marks import make_length_report
from tests.support.dicom_studies import (
    get_pixels,
    join_reasons,
    make_code_sequence,
    make_extra_view,
    make_four_views,
    make_rejection_note,
    make_view,
    read_datasets,
    save_datasets,
    set_attributes,
    set_pixels,
    set_raw_value,
)

SECONDARY_CAPTURE = {"SOPClassUID": uid.SecondaryCaptureImageStorage}
UNDEFINED_LENGTH = b"\xff" * 4


def list_labels(study):
    return sorted(f"{image.side}{image.view}" for image in study.exam.mammograms)


def nest_containers(depth):
    """Return a Content Sequence element with `depth` levels of undefined length."""
    start = b"\x40\x00\x30\xa7SQ\0\0" + UNDEFINED_LENGTH + b"\xfe\xff\x00\xe0" + UNDEFINED_LENGTH
    end = b"\xfe\xff\x0d\xe0" + bytes(4) + b"\xfe\xff\xdd\xe0" + bytes(4)
    return start * depth + end * depth


def test_pixels_beyond_the_memory_budget_are_decoded_again(tmp_path, monkeypatch):
    paths = save_datasets([make_view("RCC")], tmp_path)
    (resident,) = read_study(paths).exam.mammograms
    monkeypatch.setattr(study_reader, "MAX_RESIDENT_BYTES", 0)
    (reloaded,) = read_study(paths).exam.mammograms
    assert reloaded.source.load() is not reloaded.source.load()
    assert reloaded.resample(0.32).spacing_mm == 0.32
    assert np.array_equal(reloaded.resample(0.32).pixels, resident.resample(0.32).pixels)


@pytest.mark.parametrize(
    ("changes", "role"),
    [
        ({"SOPClassUID": uid.BreastTomosynthesisImageStorage}, ImageRole.ALTERNATIVE),
        ({"PresentationIntentType": "FOR PROCESSING"}, ImageRole.ALTERNATIVE),
        ({**SECONDARY_CAPTURE, "ImagerPixelSpacing": None}, ImageRole.ALTERNATIVE),
        ({"PaddleDescription": "Spot"}, ImageRole.SUPPLEMENTARY),
    ],
)
def test_a_breast_study_that_cannot_be_searched_is_recognized(changes, role, tmp_path):
    study = read_datasets([make_view("RMLO", **changes)], tmp_path)
    (entry,) = study.skipped
    assert (entry.side, entry.view, entry.role) == ("R", "MLO", role)
    assert study.skipped_headers == (study.identity,)


@pytest.mark.parametrize(
    "changes",
    [
        {"QualityControlImage": "YES"},
        {"ViewCodeSequence": make_code_sequence("127457009")},
        {**SECONDARY_CAPTURE, "ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]},
        {**SECONDARY_CAPTURE, "ImageLaterality": None, "SeriesDescription": None},
    ],
)
def test_a_study_without_a_breast_image_has_nothing_to_report(changes, tmp_path):
    study = read_datasets([make_view("LCC", **changes)], tmp_path)
    assert (study.identity, study.failed, study.mammograms) == (None, (), ())
    assert [entry.role for entry in study.skipped] == [ImageRole.OTHER]


def test_implant_views_are_searched_and_yield_to_displaced_views(tmp_path):
    displaced = make_view("LCC", BreastImplantPresent="YES", ViewPosition="CCID")
    implant = make_extra_view("LCC", BreastImplantPresent="YES", AcquisitionDate="29990101")
    study = read_datasets([displaced, implant], tmp_path)
    assert [(image.id, image.has_implant) for image in study.exam.mammograms] == [
        (implant.SOPInstanceUID, True),
        (displaced.SOPInstanceUID, False),
    ]


@pytest.mark.parametrize(
    "changes",
    [
        SECONDARY_CAPTURE,
        {"SOPClassUID": uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage},
        {"SOPClassUID": uid.DigitalXRayImageStorageForPresentation, "Modality": "DX"},
        {"SOPClassUID": "1.2.3.4"},
    ],
)
def test_a_whole_mammogram_is_read_in_any_class(changes, tmp_path):
    assert list_labels(read_datasets([make_view("LCC", **changes)], tmp_path)) == ["LCC"]


def test_a_secondary_capture_with_color_is_skipped(tmp_path):
    rgb = np.dstack([get_pixels(make_view("LCC")) // 16] * 3).astype(np.uint8)
    rgb[:40, :200] = (255, 255, 0)
    image = set_pixels(make_view("LCC", **SECONDARY_CAPTURE), rgb[..., 0], bits=8)
    set_attributes(image, SamplesPerPixel=3, PhotometricInterpretation="RGB", PlanarConfiguration=0)
    study = read_datasets([set_attributes(image, PixelData=rgb.tobytes())], tmp_path)
    assert (study.failed, study.mammograms) == ((), ())
    assert "screen save" in join_reasons(study.skipped)


@pytest.mark.parametrize(
    ("name", "changes"),
    [("LCC", {}), ("LCC", {"PatientOrientation": None}), ("LMLO", {})],
)
def test_a_left_view_labeled_right_fails_without_a_side(name, changes, tmp_path):
    images = [make_view(other) for other in ("LCC", "RCC", "LMLO", "RMLO") if other != name]
    mislabeled = make_view(name, ImageLaterality="R", **changes)
    study = read_datasets([*images, mislabeled], tmp_path)
    (failure,), (conflict,) = study.failed, study.conflicts
    assert "conflicting laterality" in failure.reason
    assert (failure.side, conflict.sop_instance_uid) == (None, mislabeled.SOPInstanceUID)
    assert len(study.mammograms) == 3


@pytest.mark.parametrize("is_altered", [False, True])
def test_one_image_sent_as_four_views_fails(is_altered, tmp_path):
    pixels, images = get_pixels(make_view("LMLO")), make_four_views()
    for index, image in enumerate(images):
        altered = (pixels[:, ::-1] if image.ImageLaterality == "R" else pixels) * (1 - index / 20)
        set_pixels(image, altered if is_altered else pixels)
    study = read_datasets(images, tmp_path)
    assert (study.mammograms, len(study.failed)) == ((), 4)
    assert "more than one side or view" in join_reasons(study.failed)


def test_a_series_description_does_not_label_several_images(tmp_path):
    uncoded = dict.fromkeys(("ImageLaterality", "ViewPosition", "ViewCodeSequence"))
    images = make_four_views(
        **uncoded, PatientOrientation=None, SeriesDescription="R CC", SeriesInstanceUID="2.25.1"
    )
    assert len(read_datasets(images, tmp_path).failed) == 4


def test_two_versions_under_one_uid_fail_with_their_true_reason(tmp_path):
    study = read_datasets([make_view("LCC"), make_view("LCC", WindowCenter=900)], tmp_path)
    assert "two versions of an image" in join_reasons(study.failed)
    assert len(study.conflicts) == 2


def test_a_patient_conflict_names_its_images_and_patients(tmp_path):
    stray = make_view("LCC", PatientID="other", PatientName="Other^Woman")
    paths = save_datasets([make_view("RCC"), stray], tmp_path)
    study = read_study(paths)
    assert study.conflicts == list_conflicts(paths)
    assert [(each.patient_name, each.side, each.view) for each in study.conflicts] == [
        ("SIMULATED^0003", "R", "CC"),
        ("Other^Woman", "L", "CC"),
    ]
    assert "differ in patient ID and name" in join_reasons(study.failed)
    assert "Other" not in join_reasons(study.failed)


@pytest.mark.parametrize("title", ["113001", "113037", "113038", "113039"])
def test_a_rejection_note_removes_its_images_and_their_conflict(title, tmp_path):
    stray = make_view("LCC", PatientID="other")
    note = make_rejection_note(stray, title=title)
    paths = save_datasets([note, stray, make_view("RCC")], tmp_path)
    study = read_study(paths)
    assert (list_labels(study), study.failed, list_conflicts(paths)) == (["RCC"], (), ())
    assert {entry.role for entry in study.skipped} == {ImageRole.OTHER}
    assert "rejected by a rejection note" in join_reasons(study.skipped)


def test_a_key_image_note_rejects_nothing(tmp_path):
    note = make_rejection_note(make_view("LCC"), title="113000")
    assert list_labels(read_datasets([note, make_view("LCC")], tmp_path)) == ["LCC"]


def test_a_study_whose_images_are_all_rejected_is_filed_under_the_note(tmp_path):
    image = make_view("LCC")
    paths = save_datasets([note := make_rejection_note(image), image], tmp_path)
    study = read_study(paths)
    assert (study.mammograms, study.failed) == ((), ())
    assert study.identity.SOPInstanceUID == note.SOPInstanceUID
    (failure,) = read_study(paths[:1], refusal="withdrawn").failed
    assert failure.header.SOPInstanceUID == image.SOPInstanceUID


def test_an_unparsable_rejection_note_refuses_the_study(tmp_path):
    note = set_raw_value(make_rejection_note(make_view("LCC")), "ContentSequence", b"damaged")
    study = read_datasets([note, make_view("LCC")], tmp_path)
    assert "unknown which images" in join_reasons(study.failed)
    assert not study.mammograms


def test_a_rejection_note_in_another_study_is_found(tmp_path):
    image = make_view("LCC")
    save_datasets([make_rejection_note(image, StudyInstanceUID="2.25.1"), image], tmp_path)
    assert not read_study(find_studies([tmp_path]).studies[image.StudyInstanceUID]).mammograms


def test_a_view_with_a_large_private_element_stays_in_its_study(tmp_path):
    image = make_view("LCC")
    image.private_block(0x0009, "Vendor", create=True).add_new(1, "OB", bytes(17 * 2**20))
    save_datasets([image, make_view("RCC")], tmp_path)
    (paths,) = find_studies([tmp_path]).studies.values()
    assert list_labels(read_study(paths)) == ["LCC", "RCC"]


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_view_stays_in_its_study_and_names_its_side(tmp_path):
    damaged_path, _ = save_datasets([make_view("LCC"), make_view("RCC")], tmp_path)
    data = damaged_path.read_bytes()
    damaged_path.write_bytes(data.replace(b"\x10\x000\x00DA", b"\x10\x000\x00QQ"))
    (paths,) = find_studies([tmp_path]).studies.values()
    study = read_study(paths)
    assert list_labels(study) == ["RCC"]
    assert [(failure.side, failure.view) for failure in study.failed] == [("L", "CC")]


@pytest.mark.parametrize("has_defined_length", [False, True])
def test_an_unparsable_mark_is_reported_as_unusable(has_defined_length, tmp_path):
    image = make_view("RCC")
    report = make_length_report(image, [(500, 380), (520, 380)])
    del report.ContentSequence
    paths = save_datasets([report, image], tmp_path)
    content = nest_containers(300)
    if has_defined_length:
        item = b"\xfe\xff\x00\xe0" + struct.pack("<I", len(content)) + content
        content = b"\x40\x00\x30\xa7SQ\0\0" + struct.pack("<I", len(item)) + item
    paths[0].write_bytes(paths[0].read_bytes() + content)
    study = read_study(paths)
    (entry,) = study.unplaced
    assert entry.sop_instance_uid == report.SOPInstanceUID
    assert ("cannot be parsed" if has_defined_length else "nested too deeply") in entry.reason
    assert (list_labels(study), study.failed, study.skipped) == (["RCC"], (), ())


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("ViewCodeSequence", b"damaged"),
        ("EstimatedRadiographicMagnificationFactor", b"x1.8"),
        ("ImagerPixelSpacing", b"0.32,0.32"),
        ("WindowCenter", b"1,5 HU"),
        ("RescaleSlope", b"one"),
        ("VOILUTFunction", b"GAMMA"),
    ],
)
def test_an_unparsable_attribute_fails_its_image_by_name(keyword, value, tmp_path):
    image = set_raw_value(make_view("LCC"), keyword, value)
    study = read_datasets([image, make_view("RCC")], tmp_path)
    assert list_labels(study) == ["RCC"]
    assert str(image.get_item(keyword).tag) in join_reasons(study.failed)


def test_decimal_commas_give_the_same_image_and_a_valid_header(tmp_path):
    image = set_raw_value(make_view("LCC"), "ImagerPixelSpacing", b"0,3200\\0,3200")
    set_raw_value(image, "WindowWidth", b"4096,0")
    (source,) = read_datasets([image], tmp_path).mammograms
    (expected,) = read_datasets([make_view("LCC")], tmp_path).mammograms
    assert np.array_equal(source.image.pixels, expected.image.pixels)
    assert source.header.ImagerPixelSpacing == [0.32, 0.32]


@pytest.mark.parametrize(
    "name", ["decimal-comma", "high-bit-15", "jpeg-12-bit", "secondary-capture"]
)
def test_the_shared_variants_equal_their_original(name, shared_data):
    directory = shared_data.parent / "faults"
    (expected,) = read_study([directory / "sound.dcm"]).exam.mammograms
    (image,) = read_study([directory / f"{name}.dcm"]).exam.mammograms
    assert (image.side, image.view) == (expected.side, expected.view)
    assert np.abs(image.pixels - expected.pixels).mean() < 0.005


def test_the_shared_rejection_note_rejects_its_image(shared_data):
    assert not read_study(list((shared_data.parent / "faults").glob("*sound.dcm"))).mammograms


@pytest.mark.parametrize("defect", ["noise", "zeros", "zeros in MONOCHROME1"])
def test_one_view_that_is_not_a_whole_breast_fails_alone(defect, tmp_path):
    image = make_view("RCC")
    pixels = get_pixels(image)
    if defect == "noise":
        pixels = np.random.default_rng(0).poisson(100, pixels.shape)
    elif defect.endswith("MONOCHROME1"):
        pixels, image.PhotometricInterpretation = 4095 - pixels, "MONOCHROME1"
    if defect != "noise":
        pixels[375:] = 0
    study = read_datasets([set_pixels(image, pixels), make_view("LCC")], tmp_path)
    (failure,) = study.failed
    assert ("not a whole breast" if defect == "noise" else "blank band") in failure.reason
    assert (failure.side, failure.view, list_labels(study)) == ("R", "CC", ["LCC"])


def test_the_shared_unexposed_image_is_not_a_breast(shared_data):
    study = read_study([shared_data.parent / "faults/unexposed.dcm"])
    assert "not a whole breast" in join_reasons(study.failed)
