"""Results carry the patient's identity as the PACS received it, and are valid regardless."""

import struct
from io import BytesIO

import pytest
from pydicom import Dataset, dcmread
from pydicom.datadict import tag_for_keyword

from breastcad_node.dicom.attributes import get_text
from breastcad_node.dicom.writers.patient_study import REQUIRED_IDENTITY, copy_identity
from breastcad_node.reporting.outcome import ResultFormat
from tests.peers import validators
from tests.support import reports

pytestmark = pytest.mark.filterwarnings("ignore:.*(encoding|Specific Character Set)")

JAPANESE = b"Yamada^Tarou=\x1b$B;3ED\x1b(B^\x1b$BB@O:\x1b(B"  # From PS3.5 H.3.1.
LATIN = "SIMULÉE^0001".encode("latin-1")
SR_FORMATS = (ResultFormat.TID1500, ResultFormat.CAD_SR)


def pad_to_even(value):
    return value + b" " * (len(value) % 2)


def encode_element(tag, value):
    return struct.pack("<HHI", tag >> 16, tag & 0xFFFF, len(value)) + value


def encode_dataset(**attributes):
    elements = sorted((tag_for_keyword(keyword), value) for keyword, value in attributes.items())
    return b"".join(encode_element(tag, pad_to_even(value)) for tag, value in elements)


def encode_item(**attributes):
    return encode_element(0xFFFEE000, encode_dataset(**attributes))


def parse_header(**attributes):
    """Return a header parsed from implicit VR bytes, since pydicom rejects these values."""
    header = dcmread(BytesIO(encode_dataset(**attributes)), force=True)
    header.StudyInstanceUID = reports.STUDY
    return header


def write_with_identity(identity, directory, *formats):
    inputs = reports.replace_study(reports.build_positive_exam(), identity=identity)
    return [result.path for result in reports.write_objects(inputs, directory, *formats)]


@pytest.mark.parametrize(
    ("declared", "name", "expected_character_set"),
    [
        (b"\\ISO 2022 IR 87", JAPANESE, "\\ISO 2022 IR 87"),
        (b"ISO_IR 13", b"\xd4\xcf\xc0\xde^\xc0\xdb\xb3", "ISO_IR 13"),
        (b"ISO_IR 100", LATIN, "ISO_IR 100"),
        (b"ISO IR 100", LATIN, "ISO_IR 100"),
        (b"WESTERN", LATIN, "WESTERN"),
        (b"", LATIN, ""),
        (b"ISO_IR 192", LATIN, "ISO_IR 192"),
    ],
    ids=["japanese", "katakana", "latin-1", "misspelled", "unknown", "undeclared", "wrong"],
)
def test_names_and_identifiers_keep_their_bytes(declared, name, expected_character_set, tmp_path):
    keywords = ("PatientName", "PatientID", "IssuerOfPatientID", "AccessionNumber")
    identity = parse_header(
        SpecificCharacterSet=declared,
        OtherPatientIDsSequence=encode_item(PatientID=name),
        **dict.fromkeys(keywords, name),
    )
    for path in write_with_identity(identity, tmp_path):
        result = dcmread(path, stop_before_pixels=True)
        assert result.StudyInstanceUID == reports.STUDY
        assert get_text(result, "SpecificCharacterSet") == expected_character_set
        assert {result.get_item(keyword).value for keyword in keywords} == {pad_to_even(name)}
        assert result.OtherPatientIDsSequence[0].get_item("PatientID").value == pad_to_even(name)


@pytest.mark.parametrize(
    ("keyword", "value", "expected"),
    [
        ("PatientSex", b"F", "F"),
        ("PatientSex", b"female", "F"),
        ("PatientSex", b"U", ""),
        ("PatientBirthDate", b"19610228", "19610228"),
        ("PatientBirthDate", b"00000000", ""),
        ("PatientBirthDate", b"00010101", ""),
        ("PatientBirthDate", b"19610230", ""),
        ("PatientBirthDate", b"01/02/1961", ""),
        ("StudyDate", b"2020.01.31", "20200131"),
        ("StudyTime", b"101010.25", "101010.25"),
        ("StudyTime", b"10:10:10", "101010"),
        ("StudyTime", b"noon", ""),
        ("SpecificCharacterSet", b"utf-8", "ISO_IR 192"),
        ("SpecificCharacterSet", b"\\ISO_2022_IR_87", "\\ISO 2022 IR 87"),
    ],
)
def test_malformed_value_is_normalized_or_empty(keyword, value, expected):
    copy_identity(parse_header(**{keyword: value}), result := Dataset())
    assert get_text(result, keyword) == expected


def test_results_are_valid_where_the_images_were_not(tmp_path):
    identity = parse_header(
        SpecificCharacterSet=b"ISO IR 100",
        PatientName=LATIN,
        PatientSex=b"U",
        PatientBirthDate=b"00000000",
        StudyTime=b"10:10:10",
        OtherPatientIDsSequence=b"not a sequence",
        RequestAttributesSequence=b"not a sequence",
    )
    for path in write_with_identity(identity, tmp_path):
        assert validators.run_dciodvfy(path) == []


def test_absent_identity_is_written_empty(tmp_path):
    for result in reports.write_and_read(reports.build_positive_exam(), tmp_path):
        assert all(result[keyword].is_empty for keyword in REQUIRED_IDENTITY)
        assert "ReferencedRequestSequence" not in result


def test_structured_reports_reference_each_request(tmp_path):
    procedure = encode_item(CodeValue=b"MG1", CodingSchemeDesignator=b"99X", CodeMeaning=b"Mammo")
    identity = parse_header(
        AccessionNumber=b"A1",
        RequestAttributesSequence=(
            encode_item(RequestedProcedureID=b"P1", RequestedProcedureCodeSequence=procedure)
            + encode_item(RequestedProcedureID=b"P2", AccessionNumber=b"A2")
        ),
    )
    for path in write_with_identity(identity, tmp_path, *SR_FORMATS):
        first, second = dcmread(path).ReferencedRequestSequence
        assert (first.AccessionNumber, first.RequestedProcedureID) == ("A1", "P1")
        assert (second.AccessionNumber, second.RequestedProcedureID) == ("A2", "P2")
        assert first.RequestedProcedureCodeSequence[0].CodeValue == "MG1"
        assert first.StudyInstanceUID == reports.STUDY
        assert validators.run_dciodvfy(path) == []


def test_accession_number_alone_identifies_a_request(tmp_path):
    for path in write_with_identity(parse_header(AccessionNumber=b"A1"), tmp_path, *SR_FORMATS):
        assert [item.AccessionNumber for item in dcmread(path).ReferencedRequestSequence] == ["A1"]
