"""A value is read as its writer meant it, or raises. It is never taken as absent."""

import pytest
from pydicom import Dataset

from breastcad_node.dicom.attributes import (
    AttributeParseError,
    get_items,
    get_numbers,
    get_spacing_mm,
    normalize_numeric_strings,
)
from tests.support.dicom_studies import set_raw_value


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b"0,5000\\0,25", (0.5, 0.25)),
        (b"-1,25E+02\\ ,5", (-125, 0.5)),
        (b" +3 \\4.\0", (3, 4)),
        (b"7\\", (7,)),
        (b"", ()),
    ],
)
def test_decimal_strings_are_parsed(value, expected):
    assert get_numbers(set_raw_value(Dataset(), "PixelSpacing", value), "PixelSpacing") == expected


@pytest.mark.parametrize("value", [b"0.5,0.5", b"1,5 mm", b"nan", b"1e999", b"1_0", b"\\2"])
def test_an_unparsable_number_raises_without_quoting_it(value):
    with pytest.raises(AttributeParseError, match=r"Pixel Spacing \(0028,0030\)") as error:
        get_numbers(set_raw_value(Dataset(), "PixelSpacing", value), "PixelSpacing")
    assert value.decode() not in str(error.value)


@pytest.mark.parametrize("value", [b"-0.5\\0.5", b"0\\0.5", b"1\\1\\1"])
def test_an_invalid_spacing_raises(value):
    with pytest.raises(AttributeParseError, match="two positive numbers"):
        get_spacing_mm(set_raw_value(Dataset(), "PixelSpacing", value), "PixelSpacing")


@pytest.mark.parametrize(
    ("value", "vr"), [(b"not an item", "SQ"), (b"\xfe\xff\x00\xe0\x10", "SQ"), (b"text", "LO")]
)
def test_an_unparsable_sequence_raises(value, vr):
    with pytest.raises(AttributeParseError, match="View Code Sequence"):
        get_items(set_raw_value(Dataset(), "ViewCodeSequence", value, vr), "ViewCodeSequence")


def test_normalized_numbers_are_valid_for_pydicom():
    header = set_raw_value(Dataset(), "PixelSpacing", b"0,5\\0,25")
    set_raw_value(header, "SeriesNumber", b"first")
    normalize_numeric_strings(header)
    assert header.PixelSpacing == [0.5, 0.25]
    assert "SeriesNumber" not in header
