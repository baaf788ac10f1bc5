"""The Part 10 file of a received object: encoding its prefix, and reading its header."""

import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from io import SEEK_CUR, BytesIO
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, uid
from pydicom.datadict import DicomDictionary
from pydicom.filereader import read_dataset
from pydicom.uid import UID
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32
from pynetdicom.dsutils import create_file_meta, encode_file_meta

# What `read_header` passes to pydicom, which needs about 1 kB and 50 µs for each sequence item.
MAX_HEADER_BYTES = 2**24
MAX_HEADER_ITEMS = 20_000
# What `read_header` scans, including the elements that it skips.
MAX_SCANNED_ELEMENTS = 200_000
MAX_SCANNED_BYTES = 2**30

_MAX_VALUE_BYTES = 2**20
_MAX_FILE_META_BYTES = 2**16
_CHUNK_BYTES = 2**16
# "DICM", then the tag, VR and length of File Meta Information Group Length (PS3.10 section 7.1).
_MAGIC = b"DICM\2\0\0\0UL\4\0"
_PREAMBLE_BYTES = 128

_STUDY_INSTANCE_UID = 0x0020_000D
_FIRST_PIXEL_TAG = 0x7FE0_0000
_ITEM = 0xFFFE_E000
_DELIMITERS = {0xFFFE_E00D, 0xFFFE_E0DD}
_UNDEFINED_LENGTH = 0xFFFF_FFFF
_LONG_VRS = {vr.encode() for vr in EXPLICIT_VR_LENGTH_32}
_SEQUENCE_TAGS = {tag for tag, entry in DicomDictionary.items() if entry[0] == "SQ"}
# The last two are JPIP Referenced Deflate and JPIP HTJ2K Referenced Deflate.
_DEFLATED_SYNTAXES = {
    uid.DeflatedExplicitVRLittleEndian,
    "1.2.840.10008.1.2.4.95",
    "1.2.840.10008.1.2.4.205",
}


class HeaderError(ValueError):
    """The file cannot be assigned to a study. The message quotes nothing from the file."""


@dataclass(frozen=True)
class Header:
    """An object's public attributes before its pixel data, except values over 1 MiB.

    `is_complete` is False if the object is damaged, or a limit omitted any other public attribute.
    """

    dataset: Dataset
    is_complete: bool


def encode_file_prefix(sop_class_uid: UID, sop_instance_uid: UID, transfer_syntax: UID) -> bytes:
    """Encode the preamble and file meta information that precede a data set in a file."""
    value = sop_instance_uid.encode("latin-1")
    value += bytes(len(value) % 2)
    before, after = _encode_prefix_template(sop_class_uid, transfer_syntax, len(value))
    return before + value + after


@lru_cache(maxsize=256)
def _encode_prefix_template(
    sop_class_uid: UID, transfer_syntax: UID, uid_length: int
) -> tuple[bytes, bytes]:
    """Return the bytes around the instance UID. Encoding takes longer than receiving a CT slice."""
    placeholder = UID("x" * uid_length)
    file_meta = create_file_meta(
        sop_class_uid=sop_class_uid, sop_instance_uid=placeholder, transfer_syntax=transfer_syntax
    )
    before, _, after = encode_file_meta(file_meta).rpartition(placeholder.encode())
    return bytes(_PREAMBLE_BYTES) + b"DICM" + before, after


def read_header(path: Path) -> Header:
    """Read the header of the Part 10 file at `path`, in bounded time and memory.

    Absent SOP Class and SOP Instance UIDs are filled from the file meta information.
    Raises `HeaderError` if the file is not Part 10, or exceeds a limit before its study's UID.
    """
    with path.open("rb") as file:
        file_meta = _read_file_meta(file)
        transfer_syntax = _get_raw_uid(file_meta, "TransferSyntaxUID")
        stream = _InflatingStream(file) if transfer_syntax in _DEFLATED_SYNTAXES else file
        is_little_endian = transfer_syntax != uid.ExplicitVRBigEndian
        scanner = _ElementScanner(stream, is_little_endian=is_little_endian)
        is_complete = scanner.scan_header()
    try:
        dataset = read_dataset(BytesIO(scanner.output), scanner.is_implicit_vr, is_little_endian)
    except Exception:  # pydicom raises many exception types for a damaged data set
        dataset, is_complete = Dataset(), False
    for keyword in ("SOPClassUID", "SOPInstanceUID"):
        if not _get_raw_uid(dataset, keyword):
            dataset.add_new(keyword, "UI", _get_raw_uid(file_meta, f"MediaStorage{keyword}"))
    return Header(dataset, is_complete)


def _get_raw_uid(dataset: Dataset, keyword: str) -> str:
    """Return the bytes of a UID as text, whatever VR the element claims."""
    value = getattr(dataset.get_item(keyword, keep_deferred=True), "value", None)
    return value.decode("latin-1").strip(" \0") if isinstance(value, bytes) else ""


def _read_file_meta(file: BinaryIO) -> Dataset:
    file.seek(_PREAMBLE_BYTES)
    magic, length = file.read(len(_MAGIC)), int.from_bytes(file.read(4), "little")
    if magic == _MAGIC and length <= _MAX_FILE_META_BYTES:
        with suppress(Exception):
            return read_dataset(BytesIO(file.read(length)), False, True)
    raise HeaderError("the object is not a DICOM Part 10 file")


class _InflatingStream:
    """A forward-only view of a deflated data set."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._inflater = file, zlib.decompressobj(-zlib.MAX_WBITS)

    def read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size and not self._inflater.eof:
            compressed = self._inflater.unconsumed_tail or self._file.read(_CHUNK_BYTES)
            chunk = self._inflater.decompress(compressed, size - len(data))
            if not (compressed or chunk):
                break
            data += chunk
        return bytes(data)

    def seek(self, offset: int, _whence: int) -> None:
        while offset and (chunk := self.read(min(offset, _CHUNK_BYTES))):
            offset -= len(chunk)


class _ElementScanner:
    """Copies a data set's public top-level elements to `output`, without decoding their values.

    pydicom cannot skip a sequence of undefined length, or anything in a deflated data set.
    """

    def __init__(self, stream: BinaryIO | _InflatingStream, *, is_little_endian: bool) -> None:
        self.output = bytearray()
        self.is_implicit_vr = False
        self._stream = stream
        order = "<" if is_little_endian else ">"
        self._prefix_format, self._length_format = f"{order}HH2sH", f"{order}L"
        self._item_tag = struct.pack(f"{order}HH", *divmod(_ITEM, 2**16))
        self._element_count = self._item_count = self._scanned_bytes = 0
        self._last_tag = 0

    def scan_header(self) -> bool:
        """Scan up to the pixel data. Return whether `output` is complete."""
        try:
            while prefix := self._stream.read(8):
                if not self._element_count:  # some senders misstate the transfer syntax
                    self.is_implicit_vr = not _is_vr(prefix[4:6])
                tag, length, prefix = self._parse_prefix(prefix)
                if tag >= _FIRST_PIXEL_TAG:
                    break
                self._scan_element(tag, length, prefix)
                self._last_tag = tag
        except EOFError, struct.error, zlib.error:
            return False
        except HeaderError:
            if self._last_tag < _STUDY_INSTANCE_UID:
                raise
            return False
        return True

    def _scan_element(self, tag: int, length: int, prefix: bytes) -> None:
        """Copy or skip one top-level element, with all that is nested in it."""
        is_private, is_sequence = bool(tag & 0x1_0000), tag in _SEQUENCE_TAGS
        is_copied = not is_private and (is_sequence or length <= _MAX_VALUE_BYTES)
        element, depth = bytearray(), 0
        while True:
            depth += (length == _UNDEFINED_LENGTH) - (tag in _DELIMITERS)
            value_bytes = 0 if length == _UNDEFINED_LENGTH else length
            if is_copied:
                element += prefix
                element += self._read_value(value_bytes, len(element))
            else:
                self._skip_value(value_bytes)
            if depth <= 0:
                break
            tag, length, prefix = self._parse_prefix(self._stream.read(8))
        if is_sequence:
            self._item_count += element.count(self._item_tag)
            _check_limit(self._item_count, MAX_HEADER_ITEMS, "sequence items")
        self.output += element

    def _parse_prefix(self, prefix: bytes) -> tuple[int, int, bytes]:
        """Return an element's tag, value length and whole prefix, given its first 8 bytes."""
        self._element_count += 1
        _check_limit(self._element_count, MAX_SCANNED_ELEMENTS, "elements")
        group, number, vr, length = struct.unpack(self._prefix_format, prefix)
        has_vr = not self.is_implicit_vr and group != _ITEM >> 16 and _is_vr(vr)
        if has_vr and vr in _LONG_VRS:
            prefix += self._stream.read(4)
        if not has_vr or vr in _LONG_VRS:
            (length,) = struct.unpack(self._length_format, prefix[-4:])
        return group << 16 | number, length, prefix

    def _read_value(self, length: int, pending_bytes: int) -> bytes:
        _check_limit(len(self.output) + pending_bytes + length, MAX_HEADER_BYTES, "bytes")
        if len(value := self._stream.read(length)) < length:
            raise EOFError
        return value

    def _skip_value(self, length: int) -> None:
        self._scanned_bytes += length
        _check_limit(self._scanned_bytes, MAX_SCANNED_BYTES, "bytes")
        if length:
            self._stream.seek(length - 1, SEEK_CUR)
            if not self._stream.read(1):
                raise EOFError


def _is_vr(code: bytes) -> bool:
    return code.isalpha() and code.isupper()


def _check_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise HeaderError(f"over {limit:,} {unit} before Study Instance UID")
