"""Which objects are read, which are skipped and why, and what fails a whole study."""

import zlib

import pytest
from pydicom import uid

from breastcad_node.dicom import files
from breastcad_node.dicom.readers import sorting
from breastcad_node.dicom.readers.study_reader import read_study
from tests.support.dicom_studies import (
    join_reasons,
    make_code_sequence,
    make_extra_view,
    make_four_views,
    make_item,
    make_slices,
    make_view,
    read_datasets,
    save_datasets,
    set_attributes,
)

CC = "399162004"
RAW = {
    "SOPClassUID": uid.DigitalMammographyXRayImageStorageForProcessing,
    "PresentationIntentType": "FOR PROCESSING",
}
SYNTHETIC = {"ImageType": ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "GENERATED_2D"]}


def make_image_type(*values):
    return {"ImageType": ["DERIVED", "PRIMARY", *values]}


def list_labels(study):
    return [f"{source.image.side}{source.image.view}" for source in study.mammograms]


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        (
            {
                "ViewCodeSequence": make_code_sequence(CC, "399209000"),
                "BreastImplantPresent": "YES",
            },
            "LCC",
        ),
        ({"ViewPosition": "CCID", "ViewCodeSequence": None, "BreastImplantPresent": "YES"}, "LCC"),
        (make_image_type("POST_CONTRAST", "", "LOW_ENERGY"), "LCC"),
        (make_image_type(), "LCC"),
        ({"PartialView": "YES"}, "LCC"),
        ({"SeriesDescription": "L CC Tomosynthesis Combo"}, "LCC"),
        ({"SOPClassUID": uid.ComputedRadiographyImageStorage}, "LCC"),
        ({"ViewCodeSequence": make_code_sequence("399260004")}, "LML"),
        ({"ViewCodeSequence": make_code_sequence("R-10228", scheme="SRT")}, "LLM"),
        ({"ViewCodeSequence": None, "ViewPosition": "LM"}, "LLM"),
        ({"ViewCodeSequence": make_code_sequence("399192008")}, "LXCCL"),
        ({"ViewCodeSequence": make_code_sequence("Y-X1771", scheme="SNM3")}, "LXCCM"),
    ],
)
def test_views_that_are_analyzed(changes, name, tmp_path):
    study = read_datasets([make_view("LCC", **changes)], tmp_path)
    assert (list_labels(study), study.skipped, study.failed) == ([name], (), ())
    assert not study.mammograms[0].synthetic


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (RAW, "raw"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "raw"),
        ({"ViewCodeSequence": make_code_sequence(CC, "399055006")}, "spot"),
        ({"PaddleDescription": "10cm Spot"}, "spot"),
        (
            {"ViewCodeSequence": make_code_sequence("R-10242", "R-102D6", scheme="SNM3")},
            "magnified",
        ),
        ({"EstimatedRadiographicMagnificationFactor": 1.8}, "magnified"),
        (
            {"ViewCodeSequence": make_code_sequence("127457009"), "ImageLaterality": None},
            "specimen",
        ),
        (make_image_type("STEREO_MINUS"), "biopsy"),
        (make_image_type("POSTMARKER"), "biopsy"),
        (make_image_type("POST_CONTRAST", "SUBTRACTION"), "subtracted"),
        (make_image_type("POST_CONTRAST", "", "HIGH_ENERGY"), "high-energy"),
        (
            {"ViewCodeSequence": make_code_sequence(CC, "399161006"), "ImageLaterality": "B"},
            "cleavage",
        ),
        ({"ViewCodeSequence": make_code_sequence("399196006")}, "none of CC, MLO"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage}, "secondary capture"),
        ({"SOPClassUID": uid.XRayRadiationDoseSRStorage}, "dose report"),
        ({"SOPClassUID": uid.BreastTomosynthesisImageStorage}, "tomosynthesis"),
        (make_image_type("TOMO_PROJ"), "tomosynthesis"),
        ({"SOPClassUID": uid.CTImageStorage, **make_image_type("TOMO")}, "tomosynthesis"),
        ({"SOPClassUID": uid.UltrasoundImageStorage}, "Ultrasound"),
        ({"SOPClassUID": "1.2.3.4"}, "converted copy"),
        ({"SOPClassUID": "1.2.3.4", "Modality": "OT", "Rows": None}, "unknown class"),
        ({"QualityControlImage": "YES"}, "quality control"),
        (make_image_type("INSIGHT_2D"), "has a true 2D image"),
        *(
            ({"ViewCodeSequence": make_code_sequence(CC, code)}, "supplementary")
            for code in ("442581004", "441752004", "442593008")
        ),
        ({"Manufacturer": "breastcad", "ManufacturerModelName": "breastcad"}, "breastcad wrote"),
        (SYNTHETIC, "has a true 2D image"),
        ({"SeriesDescription": "L CC C-View"}, "has a true 2D image"),
    ],
)
def test_objects_that_are_skipped(changes, reason, tmp_path):
    excluded = make_extra_view("LCC", **changes)
    study = read_datasets([excluded, make_view("LCC")], tmp_path)
    assert [source.image.id for source in study.mammograms] == [make_view("LCC").SOPInstanceUID]
    (entry,) = study.skipped
    assert entry.sop_instance_uid == excluded.SOPInstanceUID
    assert reason in entry.reason
    assert "set the sender" not in entry.reason


def test_a_raw_image_without_its_twin_says_what_to_send(tmp_path):
    study = read_datasets([make_view("LCC", **RAW), make_view("RCC")], tmp_path)
    assert "set the sender to send" in join_reasons(study.skipped)


def test_synthetic_2d_substitutes_for_a_view_with_no_true_image(tmp_path):
    study = read_datasets([make_view("LCC", **SYNTHETIC), make_view("RCC")], tmp_path)
    assert {s.image.side: s.synthetic for s in study.mammograms} == {"L": True, "R": False}


def test_synthetic_2d_in_the_tomosynthesis_class(tmp_path):
    groups = make_item(
        FrameAnatomySequence=[make_item(FrameLaterality="L")],
        PixelMeasuresSequence=[make_item(PixelSpacing=[0.32, 0.32])],
    )
    image = make_view(
        "LCC",
        **SYNTHETIC,
        SOPClassUID=uid.BreastTomosynthesisImageStorage,
        NumberOfFrames=1,
        ImageLaterality=None,
        ImagerPixelSpacing=None,
        SharedFunctionalGroupsSequence=[groups],
        PerFrameFunctionalGroupsSequence=[make_item()],
    )
    study = read_datasets([image], tmp_path)
    assert list_labels(study) == ["LCC"]
    assert study.mammograms[0].synthetic


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_repeats_come_in_acquisition_order_with_part_views_first(tmp_path):
    ordered = [
        make_extra_view("LCC", AcquisitionDate="20260102", AcquisitionTime="12", PartialView="YES"),
        make_extra_view(
            "LCC", AcquisitionDate="20260101", AcquisitionTime="235900", InstanceNumber=9
        ),
        make_extra_view(
            "LCC", AcquisitionDate="20260102", AcquisitionTime="1009", InstanceNumber=8
        ),
        make_extra_view(
            "LCC", AcquisitionDate="20260102", AcquisitionTime="10:10:10", InstanceNumber=7
        ),
        make_extra_view("LCC", AcquisitionDateTime="20260102101011.5+0100"),
    ]
    study = read_datasets(ordered[::-1], tmp_path)
    assert [s.image.id for s in study.mammograms] == [image.SOPInstanceUID for image in ordered]


@pytest.mark.parametrize(
    "changes",
    [
        {"BodyPartExamined": "HEAD"},
        {"BodyPartExamined": None, "SeriesDescription": "Thorax 1.0", "StudyDescription": "CT"},
    ],
)
def test_ct_whose_header_names_another_part_is_skipped(changes, tmp_path):
    study = read_datasets(make_slices(AnatomicRegionSequence=None, **changes), tmp_path)
    assert not study.volumes
    assert "another part of the body" in join_reasons(study.skipped)


def test_conflicting_laterality_fails_every_image(tmp_path):
    study = read_datasets([make_view("RCC"), make_view("LCC", Laterality="R")], tmp_path)
    assert (study.mammograms, len(study.failed)) == ((), 2)
    assert "conflicting laterality" in join_reasons(study.failed)
    assert study.identity is not None


@pytest.mark.parametrize(
    "changes",
    [
        {"PatientID": "other"},
        {"PatientName": "SIMULATED^0099"},
        {"PatientBirthDate": "19700102"},
        {"PatientID": "other", "SOPClassUID": uid.XRayRadiationDoseSRStorage},
    ],
)
def test_two_patients_fail_with_no_identity_to_file_under(changes, tmp_path):
    study = read_datasets(
        [make_view("RCC", PatientBirthDate="19700101"), make_view("LCC", **changes)], tmp_path
    )
    assert (study.mammograms, study.identity) == ((), None)
    assert "two patients" in join_reasons(study.failed)


@pytest.mark.parametrize(
    "changes",
    [
        {"PatientName": "simulated^0003^^^"},
        {"PatientName": "SIMÜLATED^0003", "SpecificCharacterSet": "ISO_IR 100"},
        {"PatientName": None, "PatientID": None},
        {"PatientBirthDate": "00000000"},
    ],
)
@pytest.mark.filterwarnings("ignore:Invalid value")
def test_one_patient_stated_nonconformantly_is_one_patient(changes, tmp_path):
    study = read_datasets(
        [make_view("LCC", **changes), make_view("RCC", PatientBirthDate="19700101")], tmp_path
    )
    assert len(study.mammograms) == 2
    assert study.identity.PatientBirthDate == "19700101"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        (b"ISO_IR 100", "SIMULÉ^0001".encode("latin-1")),
        (b"ISO IR 100", "SIMULÉ^0001".encode("latin-1")),
        (b"ISO_IR 192", "SIMULÉ^0001".encode("latin-1")),
        (b"NONSENSE", "SIMULÉ^0001".encode()),
        (b"\\ISO 2022 IR 87", "SIMULATED^0001=模擬^一".encode("iso2022_jp")),
    ],
)
def test_nonconformant_values_are_read_and_returned_unaltered(character_set, name, tmp_path):
    name = name.ljust(40)
    (path,) = save_datasets(
        [
            make_view(
                "LCC",
                SpecificCharacterSet="ISO 2022 IR 100 ",
                PatientName="N" * 40,
                PatientSex="U",
                PatientBirthDate="00000000",
                StudyTime="10:10:10",
                AccessionNumber=None,
                KVP="987654",
                SeriesNumber="876543",
            )
        ],
        tmp_path,
    )
    data = path.read_bytes().replace(b"ISO 2022 IR 100 ", character_set.ljust(16))
    data = data.replace(b"987654", b"1,5 kV").replace(b"876543", b"first ")
    path.write_bytes(data.replace(b"N" * 40, name))
    study = read_study([path])
    assert list_labels(study) == ["LCC"]
    assert study.identity.get_item("PatientName").value == name


def test_a_copy_counts_once_and_a_reused_uid_fails_the_study(tmp_path):
    assert len(read_datasets([*make_four_views(), make_view("LCC")], tmp_path).mammograms) == 4
    same_uid = make_view("LCC", SOPInstanceUID=make_view("RCC").SOPInstanceUID)
    assert "share one SOP" in join_reasons(
        read_datasets([make_view("RCC"), same_uid], tmp_path).failed
    )


def test_one_bad_image_does_not_fail_the_others(tmp_path):
    images = make_four_views()
    set_attributes(images[0], PixelData=bytes(10))
    set_attributes(images[1], SeriesInstanceUID=None)
    study = read_datasets(images, tmp_path)
    assert (len(study.mammograms), len(study.failed)) == (2, 2)


@pytest.mark.filterwarnings("ignore")
def test_a_file_truncated_anywhere_is_never_analyzed_or_ignored(tmp_path):
    (path,) = save_datasets([make_view("LCC", Manufacturer="", ViewPosition=None)], tmp_path)
    data = path.read_bytes()
    for length in (*range(132, 1500, 7), len(data) - 2):
        path.write_bytes(data[:length])
        study = read_study([path])
        assert (len(study.failed), study.mammograms) == (1, ()), length


@pytest.mark.filterwarnings("ignore")
def test_a_header_with_an_unknown_vr_is_a_damaged_file(tmp_path):
    (path,) = save_datasets([make_view("LCC")], tmp_path)
    path.write_bytes(path.read_bytes().replace(b"\x10\x000\x00DA", b"\x10\x000\x00QQ"))
    assert "damaged DICOM file" in join_reasons(read_study([path]).failed)


def test_a_deflated_file_is_measured_before_it_is_inflated(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_INFLATED_BYTES", 100_000)
    image = make_view("LCC")
    image.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    monkeypatch.delattr(zlib, "decompress")
    assert "expands past the limit" in join_reasons(read_datasets([image], tmp_path).failed)


def test_too_many_mammograms_are_refused_from_their_headers(tmp_path, monkeypatch):
    monkeypatch.setattr(sorting, "MAX_MAMMOGRAM_COUNT", 3)
    study = read_datasets(make_four_views(PixelData=None), tmp_path)
    assert join_reasons(study.failed) == "the study has 4 mammograms, and the limit is 3"


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        ("tomo/*", "tomosynthesis"),
        ("sr/MG-RDSR*", "dose report"),
        ("sr/dcmqi*", "no point, line or outline"),
        ("sr/dcmjs*", "its image is not among those stored"),
        ("sr/dwv*", "its image is not among those stored"),
        ("seg/*", "its image is not among those stored"),
        ("pr/ge*", "no point, line or outline"),
        ("pr/lunit*", "CAD result"),
        ("ko/*", "not a mammogram or CT"),
        ("mg/hdr*_processing.dcm", "set the sender"),
        ("mg/clunie*", "magnified"),
        ("ct/enhanced*", "another part of the body"),
        ("ct/legacy*", "too few slices for breast CT"),
        ("ct/series*/*", "too few slices for breast CT"),
        ("ct/syntaxes/*", "another part of the body"),
    ],
)
def test_vendors_files_are_skipped(pattern, reason, shared_data):
    paths = sorted((shared_data / "dicom").glob(pattern))
    assert paths
    for path in paths:
        study = read_study([path])
        assert (study.mammograms, study.volumes, study.failed) == ((), (), ())
        assert reason in join_reasons([*study.skipped, *study.unplaced])
