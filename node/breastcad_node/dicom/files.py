"""Reading the header of a DICOM file. `pixel_data` decodes its pixels on demand."""

import zlib
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedReader, BytesIO
from pathlib import Path

from pydicom import Dataset, FileMetaDataset, dcmread, uid
from pydicom.filereader import read_dataset, read_partial, read_preamble

from breastcad.core.errors import BreastcadError
from breastcad_node.dicom.attributes import get_number, get_text

MAX_INFLATED_BYTES = 2**30

_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")
_SALVAGE_BYTES = 2**25
# After the laterality, after the Study Instance UID, and after the SOP Instance UID.
_SALVAGE_END_TAGS = (0x0020_0062, 0x0020_000D, 0x0008_0018)


class NotDicomError(BreastcadError):
    """The file is not DICOM."""


class DamagedFileError(BreastcadError):
    """A DICOM file's header cannot be parsed.

    Attributes:
        header: The leading attributes that could be parsed, which may identify the object.
    """

    def __init__(self, message: str, header: Dataset | None = None) -> None:
        super().__init__(message)
        self.header = Dataset() if header is None else header


@dataclass(frozen=True, eq=False)
class DicomFile:
    """A file, its header without pixel data, and the byte offset at which that header ends."""

    path: Path
    header: Dataset
    header_end: int

    @property
    def uid(self) -> str:
        """The SOP Instance UID."""
        return get_text(self.header, "SOPInstanceUID")

    @property
    def shape(self) -> tuple[int, int]:
        """(Rows, Columns), or zeros if the object is not an image."""
        return int(get_number(self.header, "Rows")), int(get_number(self.header, "Columns"))


def read_file(path: Path) -> DicomFile:
    """Read the header of the file at `path`, with or without a preamble and meta information.

    Raises:
        NotDicomError: The file is of another format.
        DamagedFileError: The header cannot be parsed, or lacks its SOP UIDs.
    """
    with path.open("rb") as stream:
        prefix = stream.read(132)
        has_magic = prefix[128:] == b"DICM"
        if not has_magic and not prefix.startswith(_FIRST_GROUPS):
            raise NotDicomError("not a DICOM file")
        try:
            _check_inflated_size(stream)
            header = dcmread(stream, force=True, stop_before_pixels=True)
            list(header.elements())  # Raises for an unknown VR here, not in a later copy.
        except DamagedFileError, MemoryError:
            raise
        except Exception as error:  # The parser raises many exception types.
            cause = (
                "sequences are nested too deeply"
                if isinstance(error, RecursionError)
                else "header cannot be parsed"
            )
            message = f"a damaged DICOM file, whose {cause}"
            raise DamagedFileError(message, _salvage_header(stream)) from error
        header_end = stream.tell()
    header.buffer = None  # It would keep a deflated file's pixel data in memory.
    if not get_text(header, "SOPClassUID"):  # A DICOMDIR has it only in the meta information.
        header.SOPClassUID = get_text(header.file_meta, "MediaStorageSOPClassUID")
    sop_class = get_text(header, "SOPClassUID")
    is_directory = sop_class == uid.MediaStorageDirectoryStorage
    if not (is_directory or (sop_class and get_text(header, "SOPInstanceUID"))):
        if not has_magic:
            raise NotDicomError("not a DICOM file")
        message = "a damaged DICOM file, without a SOP Class UID or SOP Instance UID"
        raise DamagedFileError(message, header)
    return DicomFile(path, header, header_end)


def _salvage_header(stream: BufferedReader) -> Dataset:
    """Parse the longest prefix of a damaged header that identifies the object."""
    stream.seek(0)
    prefix = stream.read(_SALVAGE_BYTES)
    for end_tag in _SALVAGE_END_TAGS:
        with suppress(Exception):  # The damage may precede `end_tag`.
            _check_inflated_size(stream)
            header = read_partial(
                BytesIO(prefix),
                lambda tag, _vr, _length, end_tag=end_tag: tag > end_tag,  # type: ignore[misc]
                force=True,
            )
            salvaged = Dataset()
            salvaged.file_meta = FileMetaDataset()
            is_implicit_vr, is_little_endian = header.original_encoding[:2]
            salvaged.set_original_encoding(
                is_implicit_vr, is_little_endian, header.original_character_set
            )
            for tag in header.keys():  # noqa: SIM118 - iterating a Dataset yields elements.
                with suppress(Exception):  # An element with an unknown VR.
                    raw_element = header.get_item(tag, keep_deferred=True)
                    header[tag]
                    salvaged[tag] = raw_element
            return salvaged
    return Dataset()


def _check_inflated_size(stream: BufferedReader) -> None:
    """Measure a deflated file and rewind, as pydicom inflates all of it to read the header."""
    stream.seek(0)
    read_preamble(stream, force=True)
    meta = read_dataset(stream, False, True, stop_when=lambda tag, _vr, _length: tag.group != 2)
    if get_text(meta, "TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        inflater, inflated_bytes = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while chunk := stream.read(2**16):
            inflated_bytes += len(inflater.decompress(chunk))
            if inflated_bytes > MAX_INFLATED_BYTES:
                raise DamagedFileError(
                    f"a deflated file that expands past the limit of {MAX_INFLATED_BYTES:,} bytes"
                )
    stream.seek(0)
