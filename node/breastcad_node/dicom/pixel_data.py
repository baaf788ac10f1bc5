"""Decoding Pixel Data to grayscale stored values, which are equal in every transfer syntax."""

from collections.abc import Iterable, Iterator, Sequence
from io import BufferedReader

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, dcmread, uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import generate_frames
from pydicom.filereader import read_dataset
from pydicom.pixels import apply_color_lut, iter_pixels

from breastcad.core.errors import UnusableImageError
from breastcad_node.dicom.attributes import (
    UNDEFINED_LENGTH,
    get_number,
    get_numbers,
    get_term,
    get_text,
)
from breastcad_node.dicom.files import DicomFile
from breastcad_node.dicom.jpeg_decoders import DECODERS, FrameFormat

MAX_PIXEL_COUNT = 128_000_000  # In one frame. A 24 × 30 cm film at 43.5 µm has 38 million.
MAX_FRAME_COUNT = 8192  # In one CT series or segmentation.
MAX_VOXEL_COUNT = 3_000_000_000

_SYNTAX_BY_ENCODING = {  # Keyed by (is_implicit_vr, is_little_endian).
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
_NATIVE_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
_LOSSY_SYNTAXES = (uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)
DECODABLE_SYNTAXES = frozenset({*uid.UncompressedTransferSyntaxes, uid.RLELossless, *DECODERS})
_SAMPLE_COUNTS = {
    **dict.fromkeys(("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR"), 1),
    **dict.fromkeys(("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_RCT", "YBR_ICT"), 3),
}
_MAX_COLORED_FRACTION = 0.0005

type StoredFrame = NDArray[np.integer]


class ColorImageError(UnusableImageError):
    """An image with three samples per pixel, or a palette, shows colors other than gray."""


def check_size(files: Sequence[DicomFile]) -> None:
    """Raise `UnusableImageError` if the headers of `files` together exceed the size limits."""
    frame_count = sum(map(_get_frame_count, files))
    voxel_count = sum(_get_frame_count(file) * file.shape[0] * file.shape[1] for file in files)
    if frame_count > MAX_FRAME_COUNT or voxel_count > MAX_VOXEL_COUNT:
        raise UnusableImageError(
            f"there are {frame_count:,} slices and {voxel_count:,} voxels, "
            f"and the limits are {MAX_FRAME_COUNT:,} and {MAX_VOXEL_COUNT:,}"
        )


def read_frame_format(file: DicomFile) -> FrameFormat:
    """Return the Image Pixel attributes, or raise `UnusableImageError` if they are unsupported."""
    header, (rows, columns) = file.header, file.shape
    if not rows or not columns:
        raise UnusableImageError("the file has no Rows or Columns, and may be truncated")
    if rows * columns > MAX_PIXEL_COUNT:
        raise UnusableImageError(
            f"the image has {rows} × {columns} pixels, and the limit is {MAX_PIXEL_COUNT:,}"
        )
    for keyword in ("BitsAllocated", "BitsStored", "PixelRepresentation"):
        if not get_numbers(header, keyword):
            raise UnusableImageError(f"the pixel data cannot be decoded without {keyword}")
    sample_count = int(get_number(header, "SamplesPerPixel", 1))
    if _SAMPLE_COUNTS.get(get_term(header, "PhotometricInterpretation")) != sample_count:
        raise UnusableImageError(
            "Photometric Interpretation is missing or unsupported "
            f"for a Samples per Pixel of {sample_count}"
        )
    allocated, stored = (int(get_number(header, name)) for name in ("BitsAllocated", "BitsStored"))
    is_mask = get_term(header, "SegmentationType") == "BINARY"
    if allocated not in ((1, 8) if is_mask else (8, 16, 32)) or not 0 < stored <= allocated:
        raise UnusableImageError(
            f"Bits Allocated is {allocated} and Bits Stored is {stored}, but there must be "
            "8, 16 or 32 bits allocated, and no more stored"
        )
    high_bit = int(get_number(header, "HighBit", stored - 1))
    is_signed = bool(get_number(header, "PixelRepresentation"))
    return FrameFormat(rows, columns, sample_count, allocated, stored, high_bit, is_signed)


def decode_frames(file: DicomFile, indices: Iterable[int]) -> Iterator[StoredFrame]:
    """Decode the frames at `indices`, one at a time, to 2D arrays of 8- or 16-bit stored values.

    Raises:
        ColorImageError: A frame is in color.
        UnusableImageError: The pixel data is damaged, or conflicts with the header.
    """
    frame_format, syntax = read_frame_format(file), _get_syntax(file.header)
    if syntax not in DECODABLE_SYNTAXES:
        name = syntax.name if syntax.keyword else "a private one"
        raise UnusableImageError(
            f"the transfer syntax ({name}) is not decoded; send the image uncompressed"
        )
    if syntax in DECODERS:
        decode = _decode_jpeg_frames
    elif syntax in _NATIVE_SYNTAXES and frame_format.sample_count == 1:
        decode = _read_native_frames
    else:
        decode = _decode_with_pydicom
    with file.path.open("rb") as stream:
        try:
            stream.seek(file.header_end)
            for cells in decode(file, frame_format, stream, indices):
                values = _extract_stored_bits(cells, frame_format, syntax in _LOSSY_SYNTAXES)
                yield _narrow_to_16_bits(_convert_to_grayscale(values, file.header))
        except MemoryError, UnusableImageError:
            raise
        except Exception as error:  # Each decoder has its own exception types.
            raise UnusableImageError(
                "the pixel data cannot be decoded: it is missing, truncated or damaged"
            ) from error


def _get_frame_count(file: DicomFile) -> int:
    return max(int(get_number(file.header, "NumberOfFrames")), 1)


def _get_syntax(header: Dataset) -> uid.UID:
    stated_syntax = get_text(header.file_meta, "TransferSyntaxUID")
    return uid.UID(stated_syntax or _SYNTAX_BY_ENCODING[_get_encoding(header)])


def _get_encoding(header: Dataset) -> tuple[bool, bool]:
    is_implicit_vr, is_little_endian = header.original_encoding
    return bool(is_implicit_vr), bool(is_little_endian)


def _read_native_frames(
    file: DicomFile, frame_format: FrameFormat, stream: BufferedReader, indices: Iterable[int]
) -> Iterator[StoredFrame]:
    """Read each frame from its byte offset, in a fraction of pydicom's time and memory.

    pydicom 3.0 also loses the end of a one-bit frame that starts in the middle of a byte.
    """
    trailer = read_dataset(stream, *_get_encoding(file.header), defer_size=0)
    element = trailer.get_item("PixelData", keep_deferred=True)
    pixel_count = frame_format.rows * frame_format.columns
    frame_bit_count = pixel_count * frame_format.bits_allocated
    if not isinstance(element, RawDataElement):
        raise ValueError("PixelData is missing")
    if not _get_frame_count(file) * frame_bit_count / 8 <= element.length < UNDEFINED_LENGTH:
        raise ValueError(f"PixelData has a length of {element.length}")
    for index in indices:
        byte_offset, bit_offset = divmod(index * frame_bit_count, 8)
        stream.seek(element.value_tell + byte_offset)
        data = np.empty((bit_offset + frame_bit_count + 7) // 8, np.uint8)
        if stream.readinto(data.data) < data.size:
            raise ValueError(f"the file ends within frame {index}")
        if frame_format.bits_allocated == 1:
            cells = np.unpackbits(data, bitorder="little")[bit_offset : bit_offset + pixel_count]
        else:
            cells = data.view(f"<u{frame_format.bits_allocated // 8}")
        yield cells.reshape(frame_format.shape)


def _decode_jpeg_frames(
    file: DicomFile, frame_format: FrameFormat, stream: BufferedReader, indices: Iterable[int]
) -> Iterator[StoredFrame]:
    decode = DECODERS[_get_syntax(file.header)]
    encapsulated = read_dataset(stream, *_get_encoding(file.header)).PixelData
    frames = list(generate_frames(encapsulated, number_of_frames=_get_frame_count(file)))
    for index in indices:
        cells = decode(frames[index], frame_format)
        if cells.shape != frame_format.shape:
            raise ValueError(f"the stream has shape {cells.shape}, not {frame_format.shape}")
        if 8 * cells.itemsize < frame_format.bits_allocated:
            cells = cells.astype(f"{cells.dtype.kind}{frame_format.bits_allocated // 8}")
        yield cells


def _decode_with_pydicom(
    file: DicomFile, frame_format: FrameFormat, stream: BufferedReader, indices: Iterable[int]
) -> Iterator[StoredFrame]:
    syntax = _get_syntax(file.header)
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        dataset: Dataset = dcmread(file.path, force=True)
    else:
        dataset = read_dataset(stream, *_get_encoding(file.header))
        dataset.update(file.header.group_dataset(0x0028))
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = syntax
    dataset.add_new("SamplesPerPixel", "US", frame_format.sample_count)
    dataset.add_new("BitsStored", "US", frame_format.bits_allocated)  # Keeps every bit.
    # By default pydicom would try GDCM, which aborts the process on some damaged files.
    for cells in iter_pixels(dataset, indices=indices, raw=True, decoding_plugin="pydicom"):
        yield cells.astype(cells.dtype.newbyteorder("="), copy=False)


def _extract_stored_bits(
    cells: StoredFrame, frame_format: FrameFormat, is_lossy: bool
) -> StoredFrame:
    """Return the Bits Stored bits of each pixel cell, which end at High Bit, sign-extended."""
    cells = cells.view(f"{'i' if frame_format.is_signed else 'u'}{cells.itemsize}")
    bit_count = frame_format.bits_stored
    unused_bit_count = 8 * cells.itemsize - bit_count
    if unused_bit_count <= 0:
        return cells
    minimum = -(2 ** (bit_count - 1)) if frame_format.is_signed else 0
    maximum = minimum + 2**bit_count - 1
    excess = max(minimum - int(cells.min()), int(cells.max()) - maximum)
    low_bit = min(frame_format.high_bit + 1 - bit_count, unused_bit_count)
    # Values that fit the low bits, and use the lowest, are not left-aligned, whatever High Bit is.
    if low_bit > 0 and (excess > 0 or not (cells & (2**low_bit - 1)).any()):
        return (cells << (unused_bit_count - low_bit)) >> unused_bit_count
    if excess <= 0:
        return cells
    if is_lossy and excess < 2**bit_count / 16:  # Compression overshoots at sharp edges.
        return cells.clip(minimum, maximum)
    values = (cells << unused_bit_count) >> unused_bit_count
    if _has_overflow(cells, values, bit_count):
        raise UnusableImageError(
            f"Bits Stored is {bit_count}, but the pixel values range from {cells.min()} to "
            f"{cells.max()}; correct Bits Stored at the sender"
        )
    return values


def _has_overflow(cells: StoredFrame, values: StoredFrame, bit_count: int) -> bool:
    """Whether the bit above `bit_count` belongs to the image, and not to an overlay or the sign.

    Where an overlay starts, the masked `values` are continuous. Where the image overflows, they
    wrap around. A cell with every bit set is a burned-in annotation.
    """
    next_bit = (cells >> bit_count & 1).astype(bool)
    if not next_bit.any():
        return False
    overflows = (next_bit ^ (values < 0)) & (~cells != 0)
    transitions = overflows[:, 1:] != overflows[:, :-1]
    steps = values[:, 1:][transitions].astype(np.int64) - values[:, :-1][transitions]
    return bool(steps.size and np.median(np.abs(steps)) > 2**bit_count / 8)


def _convert_to_grayscale(values: StoredFrame, header: Dataset) -> StoredFrame:
    """Reduce a gray image in a color encoding, (g, g, g) or (g, middle, middle), to one sample."""
    has_palette = get_term(header, "PhotometricInterpretation") == "PALETTE COLOR"
    if has_palette and get_term(header, "SegmentationType") != "LABELMAP":
        values = apply_color_lut(values, header)[..., :3]
    if values.ndim == 2:
        return values
    sample, level_count = values[::2, ::2].astype(np.int32), 256**values.itemsize
    deviations = np.ptp(sample, axis=-1), np.abs(sample[..., 1:] - level_count // 2).max(axis=-1)
    colored_fraction = min(np.mean(deviation > level_count / 16) for deviation in deviations)
    if colored_fraction > _MAX_COLORED_FRACTION:
        raise ColorImageError(f"the image is not grayscale: {colored_fraction:.1%} of it has color")
    return np.ascontiguousarray(values[..., 0])


def _narrow_to_16_bits(values: StoredFrame) -> StoredFrame:
    if values.itemsize <= 2:
        return values
    narrowed = values.astype(f"{values.dtype.kind}2")
    if not np.array_equal(narrowed, values):
        raise UnusableImageError(
            f"the pixel values range from {values.min()} to {values.max()}, and must fit in 16 bits"
        )
    return narrowed
