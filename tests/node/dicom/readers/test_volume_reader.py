"""CT gives the same volume however it is stored, and only breast CT is analysed."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import dcmread, uid

from breastcad.core.geometry import Affine
from breastcad.core.images import Side
from breastcad.datasets.simulation.ct_scans import reorient_scan
from breastcad_node.dicom.readers import ct_stack
from breastcad_node.dicom.writers.simulated_images import build_scan_datasets
from breastcad_node.reporting.outcome import ImageRole
from tests.support.dicom_studies import (
    get_pixels,
    get_simulated_scan,
    join_reasons,
    make_multi_frame,
    make_slices,
    read_datasets,
    set_attributes,
    set_pixels,
    set_raw_value,
)

UNLABELED = {"BodyPartExamined": None, "AnatomicRegionSequence": None}


def assert_equals_simulated_scan(study, skipped=()):
    """Assert that every voxel of the simulated scan has its value at its patient position."""
    assert not study.failed, join_reasons(study.failed)
    assert {entry.sop_instance_uid for entry in study.skipped} == {
        image.SOPInstanceUID for image in skipped
    }
    (source,), (truth,) = study.volumes, get_simulated_scan().images
    volume = source.volume
    assert (volume.side, volume.hu.size, volume.hu.dtype) == (truth.side, truth.hu.size, np.int16)
    assert source.unsearched is None
    assert len(source.headers) == len(volume.hu)
    points = np.argwhere(np.ones_like(truth.hu))[::97]
    indices = truth.to_patient.then(volume.to_patient.inverse)(points)
    assert np.abs(indices - np.rint(indices)).max() < 0.1
    actual = volume.hu[tuple(np.rint(indices).astype(int).T)]
    assert np.array_equal(actual, truth.hu[tuple(points.T)].clip(-1024))


def copy_slice(image, **changes):
    return set_attributes(deepcopy(image), SOPInstanceUID=uid.generate_uid(), **changes)


def make_blank_slice(image, **changes):
    return copy_slice(image, PixelData=bytes(len(image.PixelData)), **changes)


def make_scan(hu, spacing_mm, **changes):
    (volume,) = get_simulated_scan().images
    to_patient = Affine.of(np.diag(spacing_mm)[::-1], np.zeros(3))
    volume = replace(volume, hu=hu.astype(np.int16), to_patient=to_patient)
    return [
        set_attributes(images, **changes)
        for images in build_scan_datasets(replace(get_simulated_scan(), images=(volume,)))
    ]


@settings(max_examples=8)
@given(st.permutations([0, 1, 2]), st.sets(st.sampled_from([0, 1, 2])), st.randoms())
def test_any_orientation_in_any_order(tmp_path_factory, axes, flips, random):
    images = list(
        build_scan_datasets(
            reorient_scan(get_simulated_scan(), axes=tuple(axes), flips=tuple(flips))
        )
    )
    random.shuffle(images)
    for number, image in enumerate(images):
        image.InstanceNumber = number
    study = read_datasets(images, tmp_path_factory.mktemp("ct"))
    assert_equals_simulated_scan(study)
    (source,) = study.volumes
    for index, header in enumerate(source.headers):
        position = source.volume.to_patient([index, 0, 0])
        assert position == pytest.approx(header.ImagePositionPatient, abs=1e-4)


RESCALES = {
    "signed, no intercept": lambda hu: (hu, {"RescaleIntercept": None, "RescaleSlope": None}),
    "unsigned": lambda hu: (hu + 1024, {"signed": False, "RescaleIntercept": -1024}),
    "unsigned, no intercept": lambda hu: (hu + 1024, {"signed": False, "RescaleIntercept": None}),
    "offset, an intercept of zero": lambda hu: (hu + 1024, {}),
    "a slope": lambda hu: (2 * hu + 4000, {"RescaleSlope": 0.5, "RescaleIntercept": -2000}),
    "an unreadable window": lambda hu: (hu, {"WindowCenter": "", "WindowWidth": ""}),
}


@pytest.mark.parametrize("name", RESCALES)
def test_every_rescale_gives_hounsfield_units(name, tmp_path):
    images = make_slices()
    for image in images:
        stored, attributes = RESCALES[name](get_pixels(image).clip(-1024))
        set_pixels(image, stored, **attributes)
    assert_equals_simulated_scan(read_datasets(images, tmp_path))


def test_a_slice_without_an_intercept_takes_that_of_the_others(tmp_path):
    images = [
        set_pixels(images, get_pixels(images) + 1000, RescaleIntercept=-1000)
        for images in make_slices()
    ]
    del images[30].RescaleIntercept
    assert_equals_simulated_scan(read_datasets(images, tmp_path))


def test_a_dense_holder_is_not_taken_for_offset_values(tmp_path):
    hu = draw_ellipses((0, 90, 90, 900), (0, 86, 86, -1000), (0, 55, 55, -120))
    hu[hu < -900] = -1000
    assert read_datasets(make_scan(hu, [1, 1.4, 1.4]), tmp_path).volumes[0].volume.hu.min() == -1000


def test_padding_becomes_air(tmp_path):
    images = make_slices(RescaleIntercept=-1024)
    for image in images:
        stored = get_pixels(image) + 1024
        stored[:4] = -32768
        set_pixels(image, stored).add_new("PixelPaddingValue", "SS", -32768)
    assert (read_datasets(images, tmp_path).volumes[0].volume.hu[:, :4] == -1000).all()


@pytest.mark.parametrize(
    "sop_class", [uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage]
)
def test_multi_frame_objects_with_frames_in_any_order(sop_class, tmp_path):
    images = make_slices()
    order = np.random.default_rng(0).permutation(len(images))
    study = read_datasets(
        [make_multi_frame([images[index] for index in order], sop_class)], tmp_path
    )
    assert_equals_simulated_scan(study)
    for header in study.volumes[0].headers:
        frame = images[order[header.ReferencedFrameNumber - 1]]
        assert header.ImagePositionPatient == frame.ImagePositionPatient


def test_localizers_are_skipped_whether_or_not_they_say_so(tmp_path):
    images = make_slices()
    localizers = [
        copy_slice(images[9], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
        copy_slice(images[9], ImageOrientationPatient=[0, 1, 0, 0, 0, -1]),
        copy_slice(images[9], ImagePositionPatient=None),
    ]
    assert_equals_simulated_scan(
        read_datasets([*localizers, *images], tmp_path), skipped=localizers
    )


def test_repeated_and_dummy_slices_are_skipped(tmp_path):
    images = make_slices()
    x, y, z = images[20].ImagePositionPatient
    excluded = [
        set_attributes(deepcopy(images[30]), SOPInstanceUID="2.25.99"),
        make_blank_slice(images[10]),
        make_blank_slice(images[0], ImagePositionPatient=[x, 500, z]),
        make_blank_slice(images[0], ImagePositionPatient=[x, y + 0.5, z]),
    ]
    assert_equals_simulated_scan(read_datasets([*excluded, *images], tmp_path), skipped=excluded)


def test_a_dummy_slice_evenly_spaced_with_the_rest_is_air(tmp_path):
    images = make_slices()
    images[-1] = make_blank_slice(images[-1])
    source = read_datasets(images, tmp_path).volumes[0]
    index = [h.SOPInstanceUID for h in source.headers].index(images[-1].SOPInstanceUID)
    assert (source.volume.hu[index] == -1000).all()


def test_positions_rounded_to_a_tenth_are_not_gaps(tmp_path):
    images = make_scan(get_simulated_scan().images[0].hu.repeat(2, axis=0), [0.273] * 3)
    for image in images:
        image.ImagePositionPatient = [
            round(offset_mm, 1) for offset_mm in image.ImagePositionPatient
        ]
    assert read_datasets(images, tmp_path).volumes[0].volume.to_patient.steps == pytest.approx(
        0.273, 0.01
    )


def test_one_series_for_each_breast(tmp_path):
    right = [
        copy_slice(image, SeriesInstanceUID="2.25.2", Laterality="R") for image in make_slices()
    ]
    study = read_datasets([*make_slices(Laterality="L"), *right], tmp_path)
    assert sorted(source.volume.side for source in study.volumes) == [Side.LEFT, Side.RIGHT]


def test_a_side_that_is_not_stated_is_not_guessed(tmp_path):
    assert read_datasets(make_slices(Laterality=""), tmp_path).volumes[0].volume.side is None


def shift_slice(image, offset_mm):
    x, y, z = image.ImagePositionPatient
    return set_attributes(image, ImagePositionPatient=[x, round(y + offset_mm, 3), z])


DEFECTS = {
    "missing 1 slice;": lambda images: images[:30] + images[31:],
    "missing 7 slices": lambda images: images[:1] + images[3:30] + images[35:],
    "missing 2 slices": lambda images: [
        *images[:20],
        make_blank_slice(images[20]),
        make_blank_slice(images[21]),
        *images[22:],
    ],
    "not evenly spaced": lambda images: (
        images[:30] + [shift_slice(image, 0.03 * index) for index, image in enumerate(images[30:])]
    ),
    "the same position; send": lambda images: [
        *images,
        copy_slice(images[5], PixelData=images[6].PixelData),
    ],
    "every CT slice": lambda images: [
        set_attributes(image, ImagePositionPatient=[0, 0, 0]) for image in images
    ],
    "conflicting laterality": lambda images: [
        set_attributes(image, ImageLaterality="L", Laterality="R") for image in images
    ],
    "cannot be decoded": lambda images: [
        *images[:31],
        set_attributes(images[31], PixelData=bytes(8)),
        *images[32:],
    ],
    "more than one size": lambda images: (
        images + [copy_slice(image, PixelSpacing=[0.9, 0.9]) for image in images[:20]]
    ),
    "1 slice of the series cannot be placed": lambda images: [
        *images[:31],
        set_attributes(images[31], ImagePositionPatient=None),
        *images[32:],
    ],
    "Image Position (Patient)": lambda images: [
        set_raw_value(images[0], "ImagePositionPatient", b"1;2;3"),
        *images[1:],
    ],
    "too few slices": lambda images: images[20:23],
    "the limits are": lambda images: [
        set_attributes(image, Rows=10000, Columns=10000) for image in images
    ],
}


@pytest.mark.parametrize("cause", DEFECTS)
def test_an_invalid_series_fails_with_the_cause(cause, tmp_path):
    images = DEFECTS[cause](make_slices())
    study = read_datasets(images, tmp_path)
    assert (study.volumes, len(study.failed)) == ((), len(images))
    assert cause in join_reasons(study.failed)


def test_missing_slices_fail_the_whole_study(tmp_path):
    gapped = [copy_slice(image, SeriesInstanceUID="2.25.9") for image in make_slices()]
    del gapped[30]
    study = read_datasets([*make_slices(), *gapped], tmp_path)
    assert not study.volumes
    assert "missing 1 slice" in join_reasons(study.failed)


def test_too_many_slices_are_refused_before_any_is_decoded(tmp_path, monkeypatch):
    monkeypatch.delattr(ct_stack, "decode_frames")
    study = read_datasets(
        [set_attributes(make_multi_frame(make_slices()), NumberOfFrames=9000)], tmp_path
    )
    assert "9,000 slices" in join_reasons(study.failed)


def test_breast_ct_that_names_no_body_part_is_analyzed(tmp_path):
    assert_equals_simulated_scan(read_datasets(make_slices(**UNLABELED), tmp_path))


def draw_ellipses(*ellipses):
    """Return 20 slices of 1.4 mm pixels, from (center column, half width, half height, HU)."""
    rows, columns = np.ogrid[-128:128, -128:128]
    hu = np.full((256, 256), -1000)
    for center, width, height, value in ellipses:
        hu[((1.4 * columns - center) / width) ** 2 + (1.4 * rows / height) ** 2 < 1] = value
    return hu + np.random.default_rng(0).normal(0, 10, (20, 256, 256))


FAT, MUSCLE = (0, 135, 100, -100), (0, 125, 90, 40)
BODIES = {
    "lungs": draw_ellipses(FAT, MUSCLE, (-60, 45, 65, -850), (60, 45, 65, -850)),
    "bone": draw_ellipses((0, 80, 100, -60), (0, 76, 96, 1200), (0, 69, 89, 30)),
    "wider than a breast": draw_ellipses((0, 165, 120, -100), MUSCLE),
    "no fat": draw_ellipses((0, 80, 80, 0)),
    "no breast was found": draw_ellipses(),
}


@pytest.mark.parametrize("sign", BODIES)
def test_other_anatomy_is_skipped_by_its_content_even_with_gaps(sign, tmp_path):
    images = make_scan(BODIES[sign], [1, 1.4, 1.4], **UNLABELED)
    del images[5]
    study = read_datasets(images, tmp_path)
    assert (study.volumes, study.failed, len(study.skipped)) == ((), (), len(images))
    assert sign in join_reasons(study.skipped)


def test_a_chest_scanned_again_and_again_in_one_place_is_skipped(tmp_path):
    images = make_scan(BODIES["lungs"], [1, 1.4, 1.4], ImagePositionPatient=[0, 0, 0], **UNLABELED)
    assert "lungs" in join_reasons(read_datasets(images, tmp_path).skipped)


def test_a_whole_chest_that_is_labeled_as_the_breast_is_skipped(tmp_path):
    assert "lungs" in join_reasons(
        read_datasets(make_scan(BODIES["lungs"], [1, 1.4, 1.4]), tmp_path).skipped
    )


def test_a_breast_inside_its_holder_is_not_taken_for_a_chest(tmp_path):
    hu = draw_ellipses((0, 90, 90, 120), (0, 86, 86, -1000), (0, 55, 55, -120), (0, 20, 20, 40))
    assert read_datasets(make_scan(hu, [1, 1.4, 1.4], **UNLABELED), tmp_path).volumes


@pytest.mark.parametrize("spacing_mm", [(5, 0.7, 0.7), (1, 0.087, 0.087)])
def test_thick_slices_and_tomosynthesis_are_skipped_by_their_voxels(spacing_mm, tmp_path):
    study = read_datasets(make_scan(get_simulated_scan().images[0].hu, spacing_mm), tmp_path)
    assert not study.volumes
    assert "too coarse or too long" in join_reasons(study.skipped)


def test_a_real_chest_slice_is_recognized_by_its_content(shared_data, tmp_path):
    chest = dcmread(next((shared_data / "dicom/ct/syntaxes").glob("*RLE*")))
    hu = np.tile((get_pixels(chest) - 1024).clip(-1024), (8, 1, 1))
    study = read_datasets(make_scan(hu, [0.676] * 3, **UNLABELED), tmp_path)
    assert "not breast CT" in join_reasons(study.skipped)


def set_raw_decimal_commas(image):
    for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"):
        text = "\\".join(f"{value:.5f}" for value in image[keyword].value)
        set_raw_value(image, keyword, text.replace(".", ",").encode())
    return set_raw_value(set_raw_value(image, "RescaleSlope", b"1,0"), "WindowCenter", b"n/a")


def test_decimal_commas_give_the_same_volume_and_valid_headers(tmp_path):
    study = read_datasets([set_raw_decimal_commas(image) for image in make_slices()], tmp_path)
    assert_equals_simulated_scan(study)
    for header in study.volumes[0].headers:
        assert header.PixelSpacing == [1.1, 1]
        assert "WindowCenter" not in header


def test_slices_within_the_tolerance_are_given_equal_grid_attributes(tmp_path):
    images = make_slices()
    for image in images[::2]:
        image.ImageOrientationPatient[1] = "1e-9"
        image.PixelSpacing[0] = "1.100001"
    (source,) = read_datasets(images, tmp_path).volumes
    grids = {(*each.ImageOrientationPatient, *each.PixelSpacing) for each in source.headers}
    assert len(grids) == 1


@pytest.mark.parametrize("is_renumbered", [False, True])
def test_a_changing_increment_is_not_taken_for_missing_slices(is_renumbered, tmp_path):
    images = make_slices()
    images = images[:40] + images[40::2]
    for number, image in enumerate(images, start=1):
        image.InstanceNumber = number if is_renumbered else image.InstanceNumber
    expected = "increment varies from 1 to 2 mm" if is_renumbered else "missing 11 slices"
    assert expected in join_reasons(read_datasets(images, tmp_path).failed)


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2), (2, 1, 0)])
def test_a_stack_that_ends_within_the_breast_is_partial(axes, tmp_path):
    images = list(build_scan_datasets(reorient_scan(get_simulated_scan(), axes=axes, flips=())))
    areas = [np.sum(get_pixels(image) > -500) for image in images]
    if areas[0] < areas[-1]:  # Start from the chest wall, if one end has it.
        images.reverse()
    (source,) = read_datasets(images[: int(0.45 * len(images))], tmp_path).volumes
    assert "ends within the breast" in source.unsearched


def test_the_first_third_from_the_nipple_is_partial(tmp_path):
    (source,) = read_datasets(make_slices()[:28], tmp_path).volumes
    assert "ends in a wide section" in source.unsearched


@pytest.mark.parametrize("step", [1, -1])
def test_a_stack_that_ends_in_blank_slices_is_partial(step, tmp_path):
    images = make_slices()[::step]
    images[36:] = map(make_blank_slice, images[36:])
    (source,) = read_datasets(images, tmp_path).volumes
    assert "28 blank CT slices" in source.unsearched


@pytest.mark.parametrize("step", [1, -1])
def test_a_series_short_of_images_in_acquisition_is_partial(step, tmp_path):
    images = make_slices(ImagesInAcquisition=64)[::step]
    assert read_datasets(images, tmp_path).volumes[0].unsearched is None
    assert "40 of its 64 slices" in read_datasets(images[:40], tmp_path).volumes[0].unsearched


def test_thick_slices_of_a_breast_are_an_unsearched_breast_image(tmp_path):
    study = read_datasets(make_scan(get_simulated_scan().images[0].hu, (5, 0.7, 0.7)), tmp_path)
    assert {entry.role for entry in study.skipped} == {ImageRole.SUPPLEMENTARY}
    chest = read_datasets(make_scan(BODIES["lungs"], (5, 1.4, 1.4)), tmp_path)
    assert {entry.role for entry in chest.skipped} == {ImageRole.OTHER}
