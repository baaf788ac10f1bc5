"""Tolerant parsing of a peer's A-ASSOCIATE PDU, in either direction."""

import re
import struct
from collections.abc import Iterator

BLANK_AE_TITLE = b"(blank)"

# PS3.8 sections 9.3.2 and 9.3.3: A-ASSOCIATE-RQ and A-ASSOCIATE-AC.
_ASSOCIATE_PDU_TYPES = {1, 2}
_FIXED_FIELDS = struct.Struct(">B5x4s16s16s32x")
_ITEM_PREFIX = struct.Struct(">BxH")
# Presentation contexts and user information, with the offset of their sub-items.
_SUB_ITEM_OFFSETS = {0x20: 4, 0x21: 4, 0x50: 0}
# Application context, abstract syntax, transfer syntax and implementation class.
_UID_ITEM_TYPES = {0x10, 0x30, 0x40, 0x52}
# Maximum length and role selection.
_VERBATIM_ITEM_TYPES = {0x51, 0x54}


def normalize_pdu(pdu: bytearray) -> bytearray:
    """Rewrite an A-ASSOCIATE request or acceptance so that pynetdicom can decode it.

    AE titles and UIDs are trimmed. Items that are unknown (PS3.8 section 9.3.1) or that we do not
    use, such as the implementation version name, are dropped. Other PDU types are returned as is.
    """
    if pdu[0] not in _ASSOCIATE_PDU_TYPES:
        return pdu
    pdu_type, version, called, calling = _FIXED_FIELDS.unpack_from(pdu)
    titles = map(_normalize_ae_title, (called, calling))
    result = bytearray(_FIXED_FIELDS.pack(pdu_type, version, *titles))
    result += _normalize_items(bytes(pdu[_FIXED_FIELDS.size :]), is_nested=False)
    struct.pack_into(">L", result, 2, len(result) - 6)
    return result


def _normalize_ae_title(title: bytes) -> bytes:
    trimmed = title.lstrip(b" \0").partition(b"\0")[0].strip()
    return (re.sub(rb"[^ -\[\]-~]", b"?", trimmed) or BLANK_AE_TITLE).ljust(16)


def _normalize_items(data: bytes, *, is_nested: bool) -> bytes:
    items = []
    for item_type, value in _split_items(data):
        if item_type in _SUB_ITEM_OFFSETS and not is_nested:
            offset = _SUB_ITEM_OFFSETS[item_type]
            value = value[:offset] + _normalize_items(value[offset:], is_nested=True)
        elif item_type in _UID_ITEM_TYPES:
            value = value.strip(b" \0")[:64]
        elif item_type not in _VERBATIM_ITEM_TYPES:
            continue
        items.append(_ITEM_PREFIX.pack(item_type, len(value)) + value)
    return b"".join(items)


def _split_items(data: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset < len(data):
        item_type, length = _ITEM_PREFIX.unpack_from(data, offset)
        offset += _ITEM_PREFIX.size + length
        if offset > len(data):
            raise ValueError(f"item {item_type:#04x} of length {length} overruns its PDU")
        yield item_type, data[offset - length : offset]
