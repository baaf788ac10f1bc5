"""A copy has the fingerprint of its original, and a correction does not."""

import re
from pathlib import Path

import pytest
from pydicom import uid
from pydicom.datadict import keyword_dict

from breastcad_node import dicom
from breastcad_node.dicom.files import read_file
from breastcad_node.dicom.fingerprint import (
    FILING_KEYWORDS,
    READING_KEYWORDS,
    compute_fingerprint,
    compute_pixel_digest,
)
from breastcad_node.dicom.pixel_data import decode_frames
from tests.support.dicom_studies import (
    get_pixels,
    make_code_sequence,
    make_extra_view,
    make_item,
    make_rejection_note,
    make_view,
    save_datasets,
    set_pixels,
)

CORRECTIONS = [
    {"WindowCenter": 1000},
    {"VOILUTFunction": "SIGMOID"},
    {"RescaleSlope": 2},
    {"PresentationLUTShape": "INVERSE"},
    {"PhotometricInterpretation": "MONOCHROME1"},
    {"BitsStored": 8},
    {"BodyPartExamined": "CHEST"},
    {"AccessionNumber": "A2"},
    {"PatientID": "other"},
    {"PatientName": "SIMULATED^0003^MIDDLE"},
    {"PatientSex": "M"},
    {"StudyDate": "20200101"},
    {"ImageLaterality": "R"},
    {"ImagerPixelSpacing": [0.3, 0.3]},
    {"BreastImplantPresent": "YES"},
    {"ViewCodeSequence": make_code_sequence("399162004", "399209000")},
    {"RequestAttributesSequence": [make_item(RequestedProcedureID="7")]},
    {"PixelData": bytes(10)},
    {"PixelData": bytes(12)},
]
# Attributes that the decoded pixels, the classification or an enclosing sequence represent.
INDIRECT_KEYWORDS = re.compile(
    "Bits.*|HighBit|PixelRepresentation|SamplesPerPixel|PhotometricInterpretation|PixelData"
    "|NumberOfFrames|.*FunctionalGroupsSequence|SegmentationType|TransferSyntaxUID|Manufacturer.*"
    "|LUTD.*|Code(Meaning|Value)|AnatomicRegionModifierSequence|FrameAnatomySequence"
)


def compute_fingerprints(images, directory):
    return [compute_fingerprint(path) for path in save_datasets(images, directory)]


def test_every_correction_changes_the_fingerprint(tmp_path):
    pixels = get_pixels(make_view("LCC"))
    pixels[300, 50] += 1
    images = [make_view("LCC"), set_pixels(make_view("LCC"), pixels)]
    images += [make_view("LCC", **changes) for changes in CORRECTIONS]
    fingerprints = compute_fingerprints(images, tmp_path)
    assert [fingerprints.index(each) for each in fingerprints] == list(range(len(images)))


def test_a_forwarded_copy_keeps_the_fingerprint(tmp_path):
    original = make_view("LCC", SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Anna")
    copy = make_view(
        "LCC",
        SpecificCharacterSet="ISO_IR 192",
        PatientName="MÜLLER^ANNA^^",
        InstitutionName="Archive",
        DerivationDescription="Lossless compression",
        ImagerPixelSpacing=["0.320"] * 2,
        AccessionNumber=None,
    )
    copy.private_block(0x0009, "Archive", create=True).add_new(1, "LO", "private")
    for image in (original, copy):
        image.add_new("PixelPaddingValue", "US", 0)
    copy.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    assert len(set(compute_fingerprints([original, copy], tmp_path))) == 1


def test_a_rejection_notes_references_are_in_its_fingerprint(tmp_path):
    notes = [
        make_rejection_note(
            make_view(name),
            SOPInstanceUID="2.25.1",
            SeriesInstanceUID="2.25.2",
            CurrentRequestedProcedureEvidenceSequence=None,
        )
        for name in ("LCC", "RCC")
    ]
    assert len(set(compute_fingerprints(notes, tmp_path))) == 2


@pytest.mark.parametrize(
    "pattern",
    ["classification.py", "view_codes.py", "laterality.py", "planes.py", "pixel_data.py"]
    + [f"readers/{name}*.py" for name in ("ct_", "grayscale", "mammogram", "sort", "vi", "volume")],
)
def test_every_attribute_that_a_reader_uses_is_covered(pattern):
    source = "".join(path.read_text() for path in Path(dicom.__file__).parent.glob(pattern))
    used = set(re.findall(r'"(\w+)"', source)) & keyword_dict.keys()
    uncovered = used - {*FILING_KEYWORDS, *READING_KEYWORDS}
    assert used
    assert [keyword for keyword in uncovered if not INDIRECT_KEYWORDS.fullmatch(keyword)] == []


def test_the_pixel_digest_depends_on_the_pixels_alone(tmp_path):
    relabeled = make_extra_view("LCC", PatientID="other", ImageLaterality="R")
    relabeled.compress(uid.RLELossless)
    images = [make_view("LCC"), relabeled, make_view("RCC"), make_view("LCC", PixelData=bytes(8))]
    digests = [compute_pixel_digest(path) for path in save_datasets(images, tmp_path)]
    assert digests[0] == digests[1] != digests[2]
    assert digests[3] is None


def test_another_encoders_syntaxes_have_equal_pixels_and_fingerprints(shared_data):
    paths = list((shared_data / "dicom/ct/syntaxes").iterdir())
    assert len(paths) == 6
    assert len({compute_fingerprint(path) for path in paths}) == 1
    assert len({next(decode_frames(read_file(path), [0])).tobytes() for path in paths}) == 1
