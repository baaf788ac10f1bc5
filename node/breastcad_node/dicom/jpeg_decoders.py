"""Decoders for the JPEG family: libjpeg-turbo, CharLS and OpenJPEG, through imagecodecs.

They release the GIL, and never decode more pixels than the DICOM header states. They are called
directly because pydicom's plug-in interface changes between minor releases.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import uid

_J2K_START = b"\xff\x4f\xff\x51"
_JPEG_LS_FRAME_MARKER = b"\xff\xf7"


@dataclass(frozen=True)
class FrameFormat:
    """The Image Pixel module's description of one frame."""

    rows: int
    columns: int
    sample_count: int
    bits_allocated: int
    bits_stored: int
    high_bit: int
    is_signed: bool

    @property
    def shape(self) -> tuple[int, ...]:
        """The decoded array's shape. It has a third axis only for color."""
        samples = (self.sample_count,) if self.sample_count > 1 else ()
        return self.rows, self.columns, *samples


def _decode_jpeg(stream: bytes, frame_format: FrameFormat) -> NDArray:
    # Equal color spaces disable conversion, so that the components are returned as encoded.
    color_space = "RGB" if frame_format.sample_count == 3 else None
    pixels = imagecodecs.jpeg8_decode(
        stream,
        colorspace=color_space,
        outcolorspace=color_space,
        out=_allocate_output_buffer(frame_format),
    )
    # libjpeg fills whatever follows a truncation or a stray marker with the middle gray level.
    for bit_count in (frame_format.bits_stored, frame_format.bits_allocated):
        first_row, last_row = (np.all(pixels[row] == 2 ** (bit_count - 1)) for row in (0, -1))
        if last_row and not first_row:
            raise ValueError("the JPEG stream is truncated")
    return pixels


def _decode_jpeg_ls(stream: bytes, frame_format: FrameFormat) -> NDArray:
    pixels = imagecodecs.jpegls_decode(stream, out=_allocate_output_buffer(frame_format))
    precision = stream[stream.index(_JPEG_LS_FRAME_MARKER) + 4]
    return _apply_signedness(pixels, precision, frame_format)


def _decode_jpeg_2000(stream: bytes, frame_format: FrameFormat) -> NDArray:
    """Check the SIZ segment (ISO 15444-1 A.5.1) first, as OpenJPEG allocates what it states."""
    right, bottom, left, top, sample_count, depth = struct.unpack_from(
        ">8x4I16xHB", stream, stream.index(_J2K_START)
    )
    size = bottom - top, right - left, sample_count
    if size != (frame_format.rows, frame_format.columns, frame_format.sample_count):
        raise ValueError(f"the stream has size {size}, but the header {frame_format.shape}")
    return _apply_signedness(imagecodecs.jpeg2k_decode(stream), (depth & 0x7F) + 1, frame_format)


DECODERS: dict[uid.UID, Callable[[bytes, FrameFormat], NDArray]] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, _decode_jpeg),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, _decode_jpeg_ls),
    **dict.fromkeys((uid.JPEG2000Lossless, uid.JPEG2000), _decode_jpeg_2000),
    **dict.fromkeys((uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), _decode_jpeg_2000),
}


def _allocate_output_buffer(frame_format: FrameFormat) -> Any:
    """imagecodecs accepts a bytearray for either bit depth, although its stubs require an array."""
    return bytearray(int(np.prod(frame_format.shape)) * np.dtype(np.uint16).itemsize)


def _apply_signedness(pixels: NDArray, precision: int, frame_format: FrameFormat) -> NDArray:
    """Reinterpret samples of `precision` bits with the header's Pixel Representation."""
    pixels = pixels.view(f"{'i' if frame_format.is_signed else 'u'}{pixels.itemsize}")
    unused_bit_count = 8 * pixels.itemsize - precision
    pixels <<= unused_bit_count
    pixels >>= unused_bit_count
    return pixels
