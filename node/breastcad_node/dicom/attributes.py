"""Attribute accessors for nonconformant headers.

An absent or empty attribute reads as empty. One that is present and cannot be parsed raises
`AttributeParseError`, so that it is never mistaken for an absent one.
"""

import math
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, config
from pydicom.datadict import dictionary_description, dictionary_has_tag, dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR, STR_VR

from breastcad.core.errors import UnusableImageError

# pydicom's validation warnings quote the value, which would write patient data to logs.
config.settings.reading_validation_mode = config.IGNORE

UNDEFINED_LENGTH = 2**32 - 1

_MAX_CACHED_BYTES = 1024
_ASCII_VRS = {"CS", "DA", "DS", "DT", "IS", "TM", "UI"}
_ITEM_TAGS = {True: b"\xfe\xff\x00\xe0", False: b"\xff\xfe\xe0\x00"}  # By is_little_endian.
# Software that formats numbers in the user's locale writes a decimal comma.
_DECIMAL = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_FUNCTIONAL_GROUPS = (
    "CTImageFrameTypeSequence",
    "DerivationImageSequence",
    "FrameAnatomySequence",
    "FrameVOILUTSequence",
    "FramePixelDataPropertiesSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "PlaneOrientationSequence",
    "PlanePositionSequence",
    "SegmentIdentificationSequence",
    "UnassignedSharedConvertedAttributesSequence",
)


class AttributeParseError(UnusableImageError):
    """An attribute is present and cannot be parsed. The message omits its value."""

    @classmethod
    def for_keyword(cls, keyword: str, problem: str = "cannot be parsed") -> AttributeParseError:
        """Build the error for the attribute named `keyword`."""
        return cls(f"{dictionary_description(keyword)} {Tag(keyword)} {problem}")


def get_text(header: Dataset, keyword: str) -> str:
    """Return the attribute's values, joined by backslashes, without padding."""
    return "\\".join(map(str, _get_values(header, keyword))).strip(" \0")


def get_term(header: Dataset, keyword: str) -> str:
    """Return a defined term in upper case."""
    return get_text(header, keyword).upper()


def get_terms(header: Dataset, keyword: str) -> list[str]:
    """Return a multi-valued attribute's defined terms. Empty values keep their index."""
    return [value.strip() for value in get_term(header, keyword).split("\\")]


def get_numbers(header: Dataset, keyword: str) -> tuple[float, ...]:
    """Return the attribute's values as finite numbers. A decimal comma is read as a point."""
    numbers = _parse_numbers(_get_values(header, keyword))
    if numbers is None:
        raise AttributeParseError.for_keyword(keyword, "has a value that is not a finite number")
    return numbers


def get_number(header: Dataset, keyword: str, default: float = 0) -> float:
    """Return the attribute's first value, or `default` if it is absent or empty."""
    return next(iter(get_numbers(header, keyword)), default)


def get_spacing_mm(header: Dataset, keyword: str) -> tuple[float, float] | None:
    """Return (row spacing, column spacing), or None if absent or zero. One value sets both."""
    values = get_numbers(header, keyword)
    if not any(values):
        return None
    if len(values) > 2 or min(values) <= 0:
        raise AttributeParseError.for_keyword(
            keyword, f"is {list(values[:4])}, but must be two positive numbers"
        )
    return values[0], values[-1]


def get_uint16_array(header: Dataset, keyword: str) -> NDArray[np.uint16]:
    """Return a lookup table that is encoded either as US numbers or as OW bytes."""
    match _get_values(header, keyword):
        case [bytes(data)]:
            order = ">" if header.original_encoding[1] is False else "<"
            return np.frombuffer(data, f"{order}u2", count=len(data) // 2).astype(np.uint16)
    return np.array(get_numbers(header, keyword), dtype=np.int64).astype(np.uint16)


def get_items(header: Dataset, keyword: str) -> list[Dataset]:
    """Return the items of a sequence attribute."""
    items = list(_get_values(header, keyword))
    if not all(isinstance(item, Dataset) for item in items):
        raise AttributeParseError.for_keyword(keyword)
    return items


def get_code_values(header: Dataset, keyword: str) -> set[str]:
    """Return a code sequence's values. SCT values never collide with those of SRT and SNM3."""
    return {get_term(item, "CodeValue") for item in get_items(header, keyword)} - {""}


def count_unparsed_items(header: Dataset) -> int:
    """Count, without parsing them, the items at any depth of the sequences that are still raw."""
    return sum(
        element.value.count(_ITEM_TAGS[element.is_little_endian])
        for element in header.values()
        if isinstance(element, RawDataElement) and element.value and _get_vr(element) == "SQ"
    )


def build_frame_headers(header: Dataset) -> list[Dataset]:
    """Return one header per frame, with the functional groups flattened to top-level attributes.

    The header of a frame that has its own groups also has its ReferencedFrameNumber.
    """
    shared_groups = get_items(header, "SharedFunctionalGroupsSequence")
    shared = _flatten_groups(header, shared_groups) if shared_groups else header
    frame_groups = get_items(header, "PerFrameFunctionalGroupsSequence")
    headers = [_flatten_groups(shared, [group]) for group in frame_groups]
    for frame_number, frame_header in enumerate(headers, start=1):
        frame_header.add_new("ReferencedFrameNumber", "IS", frame_number)
    return headers or [shared]


def normalize_numeric_strings(header: Dataset) -> None:
    """Rewrite decimal commas and remove unparsable DS and IS attributes, in place.

    The readers call this last, so that the writers' libraries accept every header that was read.
    """
    for element in list(header.values()):
        if isinstance(element, RawDataElement) and _get_vr(element) in ("DS", "IS"):
            value = element.value or b""
            if _parse_numbers(_split_ascii(value)) is None:
                del header[element.tag]
            elif b"," in value:
                header[element.tag] = element._replace(value=value.replace(b",", b"."))


def _get_values(header: Dataset, keyword: str) -> Sequence[Any]:
    """Parse an attribute. A short one stays raw in `header`, as results copy the sent bytes."""
    tag, vr = _get_dictionary_entry(keyword)
    element = header.get_item(tag, keep_deferred=True)
    if not isinstance(element, RawDataElement):
        return _unpack_element(element) if element is not None else ()
    value = element.value or b""
    if len(value) < element.length < UNDEFINED_LENGTH and vr not in STR_VR:
        raise AttributeParseError.for_keyword(keyword, "is truncated")
    if vr == "SQ" and value and not value.startswith(tuple(_ITEM_TAGS.values())):
        raise AttributeParseError.for_keyword(keyword)
    if vr in _ASCII_VRS and element.VR in (None, "UN", *STR_VR):
        return _split_ascii(value)
    character_set = header.original_character_set
    encodings = (character_set,) if isinstance(character_set, str) else tuple(character_set)
    try:
        if element.length <= _MAX_CACHED_BYTES and " or " not in vr:
            return _parse_element(element._replace(value_tell=0), encodings)
        return _unpack_element(header[tag])
    except MemoryError:
        raise
    except Exception as error:  # pydicom parses lazily, and raises many exception types.
        if vr in CUSTOMIZABLE_CHARSET_VR:  # An invalid character set must not hide the text.
            return _split_ascii(value)
        raise AttributeParseError.for_keyword(keyword) from error


@cache
def _get_dictionary_entry(keyword: str) -> tuple[BaseTag, str]:
    return Tag(keyword), dictionary_VR(keyword)


def _get_vr(element: RawDataElement) -> str | None:
    if element.VR in (None, "UN") and dictionary_has_tag(element.tag):
        return dictionary_VR(element.tag)
    return element.VR


@lru_cache(maxsize=1024)
def _parse_element(element: RawDataElement, encodings: tuple[str, ...]) -> Sequence[Any]:
    """Cached, because the slices of a series repeat most values and parsing is slow."""
    encoding = list(filter(None, encodings)) or None
    return _unpack_element(convert_raw_data_element(element, encoding=encoding))


def _unpack_element(element: DataElement) -> Sequence[Any]:
    if element.value is None or element.is_empty:
        return ()
    is_multiple = element.VR == "SQ" or isinstance(element.value, MultiValue | list)
    return element.value if is_multiple else (element.value,)


def _split_ascii(value: bytes) -> list[str]:
    text = value.decode("latin-1").rstrip(" \0")
    return text.split("\\") if text else []


def _parse_numbers(values: Sequence[Any]) -> tuple[float, ...] | None:
    """Return None if a value is not a finite number. Trailing empty values are dropped."""
    values = [value.strip(" \0") if isinstance(value, str) else value for value in values]
    while values and values[-1] in ("", None):
        values.pop()
    numbers = []
    for value in values:
        if isinstance(value, str) and _DECIMAL.fullmatch(value):
            numbers.append(float(value.replace(",", ".")))
        elif isinstance(value, int | float):
            numbers.append(float(value))
        else:
            return None
    return tuple(numbers) if all(map(math.isfinite, numbers)) else None


def _flatten_groups(header: Dataset, groups: list[Dataset]) -> Dataset:
    flattened = header[:]
    for group in groups:
        for keyword in _FUNCTIONAL_GROUPS:
            for item in get_items(group, keyword)[:1]:
                flattened.update(item)
    return flattened
