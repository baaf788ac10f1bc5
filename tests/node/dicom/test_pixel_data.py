"""Every transfer syntax and pixel layout decodes to the same stored values."""

from contextlib import suppress
from functools import partial

import imagecodecs
import numpy as np
import pytest
from pydicom import uid

from breastcad.core.errors import UnusableImageError
from breastcad_node.dicom.files import read_file
from breastcad_node.dicom.pixel_data import ColorImageError, decode_frames
from tests.support.dicom_studies import (
    encapsulate_stream,
    get_pixels,
    make_view,
    save_datasets,
    set_attributes,
    set_pixels,
)

ENCODERS = {
    uid.JPEGLosslessSV1: partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: partial(imagecodecs.jpeg2k_encode, codecformat="j2k"),
    uid.HTJ2KLossless: partial(imagecodecs.htj2k_encode, reversible=True),
}
SYNTAXES = [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, *ENCODERS]


@pytest.fixture
def decode(tmp_path):
    return lambda image: next(decode_frames(read_file(save_datasets([image], tmp_path)[0]), [0]))


@pytest.fixture(scope="module")
def pixels():
    return get_pixels(make_view("LCC"))[::3, ::3]


def encode_cells(cells, syntax, **changes):
    """Return an image whose 16-bit pixel cells are `cells`, with 12 bits stored."""
    image = set_pixels(make_view("LCC"), cells, **changes)
    image.file_meta.TransferSyntaxUID = syntax
    if syntax in ENCODERS:
        encapsulate_stream(image, ENCODERS[syntax](cells.astype(np.uint16)), syntax)
    return image


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("overlay_bit", [12, 15])
def test_an_overlay_above_bits_stored_is_masked(syntax, overlay_bit, pixels, decode):
    cells = pixels.copy()
    cells[40:120, 10:150] += 2**overlay_bit
    assert np.array_equal(decode(encode_cells(cells, syntax)), pixels)


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("mask", [0x0FFF, 0xFFFF])
def test_signed_values_are_sign_extended(syntax, mask, pixels, decode):
    values = pixels // 2 - 1000
    image = encode_cells(values & mask, syntax, PixelRepresentation=1)
    assert np.array_equal(decode(image), values)


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize(("high_bit", "shift"), [(15, 4), (13, 2), (15, 0), (12, 0), (0, 0)])
def test_high_bit_is_applied_where_the_pixels_agree(syntax, high_bit, shift, pixels, decode):
    assert np.array_equal(decode(encode_cells(pixels << shift, syntax, HighBit=high_bit)), pixels)


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize(("bits_stored", "scale"), [(8, 1), (10, 1), (11, 1), (12, 16)])
def test_values_that_exceed_bits_stored_are_refused(syntax, bits_stored, scale, pixels, decode):
    image = encode_cells(pixels * scale, syntax, BitsStored=bits_stored, HighBit=bits_stored - 1)
    with pytest.raises(UnusableImageError, match=f"Bits Stored is {bits_stored}, but the pixel"):
        decode(image)


def test_12_bit_lossy_jpeg_is_decoded(pixels, decode):
    stream = imagecodecs.jpeg8_encode(pixels.astype(np.uint16), level=95, bitspersample=12)
    image = encapsulate_stream(set_pixels(make_view("LCC"), pixels), stream, uid.JPEGExtended12Bit)
    assert np.abs(decode(image) - pixels).mean() < 10


def test_lossy_overshoot_is_clipped_and_does_not_wrap(pixels, decode):
    cells = pixels + (4100 - pixels.max())
    stream = ENCODERS[uid.JPEG2000Lossless](cells.astype(np.uint16))
    image = encapsulate_stream(set_pixels(make_view("LCC"), cells), stream, uid.JPEG2000)
    assert np.array_equal(decode(image), cells.clip(0, 4095))


def test_an_unsupported_syntax_is_named(decode):
    with pytest.raises(UnusableImageError, match=r"transfer syntax \(MPEG2"):
        decode(encapsulate_stream(make_view("LCC"), bytes(8), uid.MPEG2MPML))


def encode_color(samples, photometric, planar=0):
    image = set_pixels(make_view("LCC"), samples[..., 0], bits=8)
    data = np.moveaxis(samples, -1, 0) if planar else samples
    return set_attributes(
        image,
        PixelData=data.astype(np.uint8).tobytes(),
        SamplesPerPixel=3,
        PlanarConfiguration=planar,
        PhotometricInterpretation=photometric,
    )


@pytest.mark.parametrize("planar", [0, 1])
def test_gray_in_a_color_encoding_is_read(planar, pixels, decode):
    gray = pixels // 16
    neutral = np.full_like(gray, 128)
    assert np.array_equal(decode(encode_color(np.dstack([gray] * 3), "RGB", planar)), gray)
    luminance = encode_color(np.dstack([gray, neutral, neutral]), "YBR_FULL", planar)
    assert np.array_equal(decode(luminance), gray)


def test_gray_in_a_color_jpeg_is_read(pixels, decode):
    rgb = np.dstack([pixels // 16] * 3).astype(np.uint8)
    stream = imagecodecs.jpeg8_encode(rgb, level=98)
    image = encapsulate_stream(encode_color(rgb, "YBR_FULL_422"), stream, uid.JPEGBaseline8Bit)
    assert np.abs(decode(image) - pixels // 16).mean() < 1


def test_a_gray_palette_is_applied(pixels, decode):
    image = set_pixels(make_view("LCC"), 255 - pixels // 16, bits=8)
    image.PhotometricInterpretation = "PALETTE COLOR"
    for color in ("Red", "Green", "Blue"):
        image.add_new(f"{color}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        entries = (257 * np.arange(256)[::-1]).astype("<u2").tobytes()
        image.add_new(f"{color}PaletteColorLookupTableData", "OW", entries)
    assert np.array_equal(decode(image), pixels // 16 * 257)


def test_32_bit_cells_are_read_if_their_values_fit(pixels, decode):
    image = set_pixels(make_view("LCC"), pixels, BitsAllocated=32, BitsStored=32, HighBit=31)
    image.PixelData = pixels.astype("<u4").tobytes()
    assert np.array_equal(decode(image), pixels)
    image.PixelData = (pixels << 8).astype("<u4").tobytes()
    with pytest.raises(UnusableImageError, match="must fit in 16 bits"):
        decode(image)


def test_a_color_image_is_refused(pixels, decode):
    rgb = np.dstack([pixels // 16] * 3)
    rgb[100:110, 20:60] = (255, 0, 0)
    with pytest.raises(ColorImageError):
        decode(encode_color(rgb, "RGB"))


@pytest.mark.parametrize("syntax", ENCODERS)
def test_a_damaged_stream_is_refused_without_aborting_the_process(syntax, decode):
    values = np.random.default_rng(0).integers(4096, size=(64, 48), dtype=np.uint16)
    image, intact = set_pixels(make_view("LCC"), values), ENCODERS[syntax](values)
    assert np.array_equal(decode(encapsulate_stream(image, intact, syntax)), values)
    larger = ENCODERS[syntax](np.zeros((640, 480), np.uint16))
    for stream in (intact[: len(intact) // 2], intact[:20] + bytes(3000), larger):
        with pytest.raises(UnusableImageError, match="cannot be decoded"):
            decode(encapsulate_stream(image, stream, syntax))

    rng = np.random.default_rng(1)
    for _ in range(60):
        stream = np.frombuffer(intact, np.uint8).copy()
        stream[rng.integers(2, 90, size=2)] = rng.integers(256, size=2)
        with suppress(UnusableImageError):
            assert decode(encapsulate_stream(image, stream, syntax)).shape == values.shape
