"""The same anatomy gives the same canonical image, and the same stored pixel, however encoded."""

import subprocess

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmwrite, uid

from breastcad.core.errors import UnusableImageError
from breastcad.core.images import Side, View
from breastcad_node.dicom.files import read_file
from breastcad_node.dicom.fingerprint import compute_fingerprint
from breastcad_node.dicom.readers.mammogram_reader import read_mammogram
from tests.support.dicom_studies import (
    get_pixels,
    get_simulated_exam,
    make_code_sequence,
    make_item,
    make_view,
    save_datasets,
    set_attributes,
    set_pixels,
)
from tests.support.environment import find_program

NO_WINDOW = {"WindowCenter": None, "WindowWidth": None}
OPPOSITE = str.maketrans("APLRHF", "PARLFH")


@pytest.fixture(scope="module")
def read_image(tmp_path_factory):
    directory = tmp_path_factory.mktemp("views")
    return lambda image: read_mammogram(read_file(save_datasets([image], directory)[0])).image


@pytest.fixture(scope="module")
def expected(read_image):
    return read_image(make_view("LMLO"))


def assert_same_image(image, expected, tolerance=0.001):
    assert (image.side, image.view) == (expected.side, expected.view)
    assert image.pixels.shape == expected.pixels.shape
    assert np.mean(image.breast != expected.breast) < tolerance
    assert np.abs(image.pixels - expected.pixels).mean() < tolerance
    assert (
        np.abs(image.pixels - expected.pixels)[image.breast & expected.breast].max()
        < 10 * tolerance
    )


def make_lut(entries, first, bits, vr="OW"):
    table = make_item()
    table.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    words = np.rint(entries).astype("<u2")
    table.add_new("LUTData", vr, words.tobytes() if vr == "OW" else words.tolist())
    return [table]


def compute_logit(p):
    fraction = np.clip(p / 4095, 1e-5, 1 - 1e-5)
    return np.log(fraction / (1 - fraction))


RAMP = np.arange(4096)
# Each maps the displayed 12-bit pixels to stored pixels and the attributes that go with them.
GRAYSCALES = {
    "MONOCHROME1": lambda p: (
        4095 - p,
        {"PhotometricInterpretation": "MONOCHROME1", "PresentationLUTShape": None},
    ),
    "MONOCHROME1, inverse shape": lambda p: (
        4095 - p,
        {"PhotometricInterpretation": "MONOCHROME1", "PresentationLUTShape": "INVERSE"},
    ),
    "MONOCHROME1, identity shape": lambda p: (
        4095 - p,
        {"PhotometricInterpretation": "MONOCHROME1"},
    ),
    "MONOCHROME2, inverse shape meant": lambda p: (4095 - p, {"PresentationLUTShape": "INVERSE"}),
    "MONOCHROME2, inverse shape left over": lambda p: (p, {"PresentationLUTShape": "INVERSE"}),
    "no window": lambda p: (p, NO_WINDOW),
    "empty window": lambda p: (p, {"WindowCenter": "", "WindowWidth": ""}),
    "zero width": lambda p: (p, {"WindowWidth": 0}),
    "a window for 8 bits": lambda p: (p, {"WindowCenter": 128, "WindowWidth": 256}),
    "a window beyond the pixels": lambda p: (p, {"WindowCenter": 30000, "WindowWidth": 100}),
    "linear window": lambda p: (
        p + 5000,
        {"bits": 14, "WindowCenter": [7048, 100], "WindowWidth": [4096, 10]},
    ),
    "exact linear window": lambda p: (
        p,
        {"VOILUTFunction": "LINEAR_EXACT", "WindowCenter": 2047.5, "WindowWidth": 4095},
    ),
    "sigmoid window": lambda p: (
        32000 + 2500 * compute_logit(p),
        {"bits": 16, "VOILUTFunction": "SIGMOID", "WindowCenter": 32000, "WindowWidth": 10000},
    ),
    "VOI LUT as words": lambda p: (
        100 + 4095 * np.sqrt(p / 4095),
        {"bits": 14, "VOILUTSequence": make_lut(RAMP**2 / 4095 * 16, 100, 16)},
    ),
    "VOI LUT as numbers, MONOCHROME1": lambda p: (
        4095 - p,
        {"VOILUTSequence": make_lut(RAMP, 0, 12, "US"), "PhotometricInterpretation": "MONOCHROME1"},
    ),
    "modality LUT": lambda p: (4095 - p, {"ModalityLUTSequence": make_lut(RAMP[::-1], 0, 16)}),
    "rescale": lambda p: (
        4 * p + 400,
        {"bits": 16, "RescaleSlope": 0.25, "RescaleIntercept": -100},
    ),
    "16 bits": lambda p: (16 * p, {"bits": 16, **NO_WINDOW}),
    "signed": lambda p: (p - 2048, {"signed": True, "WindowCenter": 0}),
    "an overlay in the unused bits": lambda p: (p + 2**15 * (p % 2), {}),
    "white padding for air": lambda p: (np.where(p == 0, 4095, p), {"PixelPaddingValue": 4095}),
    "a range of padding": lambda p: (
        np.where(p == 0, 9000 + np.arange(p.shape[1]) % 30, p),
        {"bits": 14, "PixelPaddingValue": 9029, "PixelPaddingRangeLimit": 9000},
    ),
    "black padding, MONOCHROME1": lambda p: (
        np.where(p == 0, 0, 4096 - p),
        {"bits": 13, "PhotometricInterpretation": "MONOCHROME1", "PixelPaddingValue": 0},
    ),
}
COARSER_GRAYSCALES = {
    "8 bits": lambda p: (p / 4095 * 255, {"bits": 8, "WindowCenter": 128, "WindowWidth": 256}),
    "10 bits": lambda p: (p / 4095 * 1023, {"bits": 10, **NO_WINDOW}),
    "VOI LUT of 8-bit entries": lambda p: (
        p,
        {"VOILUTSequence": make_lut(RAMP / 4095 * 255, 0, 8)},
    ),
}


@pytest.mark.parametrize("name", [*GRAYSCALES, *COARSER_GRAYSCALES])
def test_every_grayscale_encoding_gives_one_image(name, read_image, expected):
    image = make_view("LMLO")
    stored, attributes = (GRAYSCALES | COARSER_GRAYSCALES)[name](get_pixels(image))
    for keyword in {"PixelPaddingValue", "PixelPaddingRangeLimit"} & set(attributes):
        image.add_new(keyword, "US", attributes.pop(keyword))
    result = read_image(set_pixels(image, stored, **attributes))
    assert_same_image(result, expected, tolerance=0.001 if name in GRAYSCALES else 0.003)
    assert np.allclose(result.to_stored.matrix, expected.to_stored.matrix)


def test_a_frame_of_padding_does_not_turn_gray_air_into_tissue(read_image, expected):
    image = make_view("LMLO", **NO_WINDOW)
    stored = get_pixels(image) + 3000
    stored[:, -40:] = 0
    image.add_new("PixelPaddingValue", "US", 0)
    set_pixels(image, stored, bits=14, WindowCenter=4096, WindowWidth=8192)
    assert_same_image(read_image(image), expected)


def test_a_burned_in_label_changes_nothing(read_image, expected):
    image = make_view("LMLO")
    stored = image.pixel_array.copy()
    label = np.zeros(stored.shape, np.uint8)
    cv2.putText(label, "L MLO", (450, 50), cv2.FONT_HERSHEY_SIMPLEX, 1.2, 255, 4)
    stored[label > 0] = 4095
    assert_same_image(read_image(set_pixels(image, stored)), expected, tolerance=0.002)


def reorient_image(image, *, transpose, flip_rows, flip_columns):
    """Return the image stored in another orientation, and the original index of each pixel."""
    pixels, (horizontal, vertical) = get_pixels(image), image.PatientOrientation
    source = np.moveaxis(np.indices(pixels.shape), 0, -1)
    if transpose:
        source, horizontal, vertical = source.swapaxes(0, 1), vertical, horizontal
    if flip_rows:
        source, vertical = source[::-1], vertical.translate(OPPOSITE)
    if flip_columns:
        source, horizontal = source[:, ::-1], horizontal.translate(OPPOSITE)
    moved = pixels[source[..., 0], source[..., 1]]
    return set_pixels(image, moved, PatientOrientation=[horizontal, vertical]), source


@given(st.sampled_from(["LCC", "RCC", "LMLO", "RMLO"]), st.booleans(), st.booleans(), st.booleans())
def test_mirrored_and_rotated_storage_points_at_the_same_anatomy(
    read_image, name, t, rows, columns
):
    upright = read_image(make_view(name))
    image, source = reorient_image(
        make_view(name), transpose=t, flip_rows=rows, flip_columns=columns
    )
    result = read_image(image)
    assert_same_image(result, upright)
    point = np.array(upright.pixels.shape) // 3
    actual = source[tuple(np.rint(result.to_stored(point)).astype(int))]
    assert np.abs(actual - upright.to_stored(point)).max() <= 0.5


def test_the_mass_is_at_its_true_stored_pixel(read_image):
    for simulated in (each for each in get_simulated_exam().views if each.masses):
        image = read_image(make_view(f"{simulated.side}{simulated.view}"))
        center = simulated.masses[0].region.center
        row, column = np.rint(image.to_stored.inverse(center)).astype(int)
        assert image.pixels[row, column] > np.percentile(image.pixels[image.breast], 80)


@pytest.mark.parametrize("flip_rows", [False, True])
def test_without_an_orientation_an_mlo_view_is_set_upright(flip_rows, read_image, expected):
    image, _ = reorient_image(
        make_view("LMLO"), transpose=False, flip_rows=flip_rows, flip_columns=True
    )
    assert_same_image(read_image(set_attributes(image, PatientOrientation=None)), expected)


@pytest.mark.parametrize("name", ["LCC", "RMLO"])
@pytest.mark.parametrize("orientation", [None, ["A", "F"]])
def test_a_rotation_by_90_degrees_that_the_header_does_not_state_is_refused(
    name, orientation, read_image
):
    image, _ = reorient_image(make_view(name), transpose=True, flip_rows=True, flip_columns=False)
    with pytest.raises(UnusableImageError, match="turned on its side"):
        read_image(set_attributes(image, PatientOrientation=orientation))


UNCODED = dict.fromkeys(
    ("ImageLaterality", "ViewPosition", "ViewCodeSequence", "SeriesDescription")
)
HEADERS = {
    "SCT code alone": {"ViewPosition": None},
    "SRT code": {
        "ViewPosition": "",
        "ViewCodeSequence": make_code_sequence("R-10226", scheme="SRT"),
    },
    "SNM3 code": {
        "ViewPosition": None,
        "ViewCodeSequence": make_code_sequence("R-10226", scheme="SNM3"),
    },
    "the code over the position": {"ViewPosition": "CC"},
    "position alone": {"ViewCodeSequence": None},
    "a private code": {"ViewCodeSequence": make_code_sequence("V2", scheme="99LOCAL")},
    "side in the position": {
        "ViewCodeSequence": [],
        "ViewPosition": "LMLO",
        "ImageLaterality": None,
    },
    "laterality on the series": {"ImageLaterality": None, "Laterality": "L"},
    **{
        f"{keyword} alone: {text}": {**UNCODED, keyword: text}
        for keyword, text in [
            ("ViewPosition", "MLO L"),
            ("SeriesDescription", "Mammo LT_MLO"),
            ("ProtocolName", "Left breast medio-lateral oblique"),
            ("AcquisitionDeviceProcessingDescription", "L-MLO"),
        ]
    },
    "side in the anatomic region": {
        **UNCODED,
        "ViewPosition": "MLO",
        "AnatomicRegionSequence": make_code_sequence("80248007"),
    },
    "a stale description": {"SeriesDescription": "R CC"},
    "a converter's identity orientation": {
        "PatientOrientation": None,
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
    },
    "calibrated spacing": {"PixelSpacing": [0.32, 0.32], "ImagerPixelSpacing": [0.4, 0.4]},
    "pixel spacing alone": {"PixelSpacing": [0.32, 0.32], "ImagerPixelSpacing": None},
    "a film scanner's spacing": {
        "NominalScannedPixelSpacing": [0.32, 0.32],
        "ImagerPixelSpacing": [0, 0],
    },
    "magnification": {
        "ImagerPixelSpacing": [0.352, 0.352],
        "EstimatedRadiographicMagnificationFactor": 1.1,
    },
}


@pytest.mark.parametrize("name", HEADERS)
def test_every_way_of_stating_side_view_and_spacing(name, read_image, expected):
    assert_same_image(read_image(make_view("LMLO", **HEADERS[name])), expected)


def test_a_film_wrapped_with_few_attributes_and_oblong_pixels(read_image, expected):
    full = make_view("LMLO")
    film = make_item(
        **{k: full[k].value for k in ("SOPClassUID", "SOPInstanceUID", "SamplesPerPixel")},
        PhotometricInterpretation="MONOCHROME2",
        ImageLaterality="L",
        ViewPosition="MLO",
        ImagerPixelSpacing=[0.32, 0.16],
    )
    film.file_meta, film.preamble = full.file_meta, full.preamble
    result = read_image(set_pixels(film, get_pixels(full).repeat(2, axis=1), bits=12, signed=False))
    assert_same_image(result, expected)
    row, column = expected.to_stored([100, 100])
    assert result.to_stored([100, 100]) == pytest.approx([row, 2 * column + 0.5])


@pytest.fixture
def original_path(tmp_path):
    return save_datasets([make_view_with_lut()], tmp_path)[0]


def make_view_with_lut():
    return make_view("LMLO", VOILUTSequence=make_lut(RAMP, 0, 12))


def assert_same_file(path, original_path, expected):
    assert_same_image(read_mammogram(read_file(path)).image, expected)
    assert compute_fingerprint(path) == compute_fingerprint(original_path)


@pytest.mark.parametrize(
    "command",
    [
        "dcmconv +ti",
        "dcmconv +tb",
        "dcmconv +td",
        "dcmconv +ti -F",
        "dcmconv +te -F",
        "dcmconv +tb -F",
        "dcmcjpeg +e1",
        "dcmcjpeg +el",
        "dcmcjpls +el",
        "dcmcrle",
    ],
)
def test_every_syntax_that_dcmtk_writes(command, original_path, expected):
    program, *options = command.split()
    path = original_path.with_name("IM000001")
    subprocess.run([find_program(program), *options, original_path, path], check=True)
    assert_same_file(path, original_path, expected)


def test_jpeg_2000(original_path, expected):
    image = make_view_with_lut()
    image.compress(uid.JPEG2000Lossless, generate_instance_uid=False)
    assert_same_file(save_datasets([image], original_path.parent)[0], original_path, expected)


def test_a_file_without_its_preamble(original_path, expected):
    path = original_path.with_name("headless")
    path.write_bytes(original_path.read_bytes()[132:])
    assert_same_file(path, original_path, expected)


def test_a_file_that_misstates_its_syntax(original_path, expected):
    path = original_path.with_name("misstated")
    dcmwrite(path, make_view_with_lut(), implicit_vr=True, little_endian=True, force_encoding=True)
    with pytest.warns(UserWarning, match="Expected explicit VR"):
        assert_same_file(path, original_path, expected)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ImageLaterality": None, "SeriesDescription": "Left"}, "left or right"),
        ({"ImageLaterality": "B", "Laterality": "L"}, "left or right"),
        (
            {"ViewPosition": None, "ViewCodeSequence": None, "SeriesDescription": None},
            "names the view",
        ),
        ({"ImagerPixelSpacing": None}, "Pixel Spacing"),
        ({"ImagerPixelSpacing": [1, 1]}, "750 × 600 mm"),
        ({"PixelSpacing": [74.7, 46.6]}, "at full size"),
        ({"PhotometricInterpretation": "MONOCHROME1"}, "displays as a negative"),
        ({"PixelData": None}, "cannot be decoded"),
        ({"PixelData": bytes(100)}, "cannot be decoded"),
        ({"PixelData": bytes(900_000)}, "all of its pixels are equal"),
        ({"BitsStored": None}, "without BitsStored"),
        ({"Rows": 60000, "Columns": 60000}, "the limit is 128,000,000"),
        ({"PhotometricInterpretation": "RGB", "SamplesPerPixel": 3}, "cannot be decoded"),
        ({"PhotometricInterpretation": "CMYK"}, "Photometric Interpretation is missing or"),
        ({"BodyPartExamined": "HIP"}, "Body Part Examined is HIP"),
        ({"NumberOfFrames": 2}, "one frame"),
    ],
)
def test_an_image_that_cannot_be_read_names_the_cause(changes, cause, read_image):
    with pytest.raises(UnusableImageError, match=cause):
        read_image(make_view("LMLO", **changes))


def test_a_vendors_mammogram(shared_data):
    path = shared_data / "dicom/mg/ge_essential_jpegll.dcm"
    image = read_mammogram(read_file(path)).image
    assert (image.side, image.view, image.stored_shape) == (Side.RIGHT, View.MLO, (3062, 2394))
    assert image.to_stored([0, 0])[1] > 2380  # The chest wall is stored on the right.
    assert image.to_stored.steps == pytest.approx(0.4 / 0.09409, rel=0.002)
    assert 100 < image.breast.sum() * 0.16 / 100 < 400  # cm²


@pytest.mark.parametrize(
    ("name", "cosines"),
    [
        ("LCC", [0, 1, 0, 1, 0, 0]),
        ("RCC", [0, -1, 0, -1, 0, 0]),
        ("LMLO", [0, 1, 0, 0.6, 0, 0.8]),
        ("RMLO", [0, -1, 0, -0.8, 0, 0.6]),
    ],
)
def test_image_orientation_patient_undoes_a_rotation_by_180_degrees(name, cosines, read_image):
    image = make_view(name)
    orientation = [make_item(ImageOrientationPatient=cosines)]
    set_pixels(
        image,
        get_pixels(image)[::-1, ::-1],
        SOPClassUID=uid.BreastTomosynthesisImageStorage,
        PatientOrientation=None,
        SharedFunctionalGroupsSequence=[make_item(PlaneOrientationSequence=orientation)],
        PerFrameFunctionalGroupsSequence=[make_item()],
    )
    assert_same_image(read_image(image), read_image(make_view(name)))
