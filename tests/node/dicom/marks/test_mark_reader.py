"""A radiologist's mark lands on the mass however it was saved, and nothing else is a mark."""

from copy import deepcopy
from functools import cache

import highdicom as hd
import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.sr.codedict import codes

from breastcad.core.geometry import Region
from breastcad_node.dicom.classification import InstanceKind, classify_instance
from breastcad_node.dicom.files import read_file
from breastcad_node.dicom.marks.digest import compute_marks_digest
from breastcad_node.dicom.marks.mark_reader import MAX_MARK_COUNT
from breastcad_node.dicom.marks.segments import read_lesion_sections
from tests.support import reports
from tests.support.dicom_marks import (
    make_content_item,
    make_graphic,
    make_length_report,
    make_measurement,
    make_presentation_state,
    make_reference,
    make_report,
    make_ring,
    make_scoord,
    make_segmentation,
)
from tests.support.dicom_studies import (
    get_simulated_scan,
    join_reasons,
    make_code_sequence,
    make_extra_view,
    make_item,
    make_multi_frame,
    make_slices,
    make_view,
    read_datasets,
    save_datasets,
    set_attributes,
)

# A right breast is stored mirrored, so a mark on it tests the whole way to the canonical image.
CENTER, RADIUS, PIXEL_MM = np.array([500.5, 380.5]), 25, 0.32
HORIZONTAL_LINE, VERTICAL_LINE = (CENTER + np.outer((-RADIUS, RADIUS), axis) for axis in np.eye(2))
WIDTH_MM = 2 * RADIUS * PIXEL_MM
BOX = CENTER + RADIUS * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)])


def make_disk(center=CENTER, radius=RADIUS):
    rows, columns = np.indices((750, 600)) + 0.5
    return np.hypot(columns - center[0], rows - center[1]) <= radius


def make_graphic_report(image, kind, points):
    return make_report(image, make_measurement(make_scoord(kind, points, image)))


def make_bidirectional_report(image):
    axes = (
        make_scoord("POLYLINE", ends, image)
        for ends in ((VERTICAL_LINE + CENTER) / 2, HORIZONTAL_LINE)
    )
    return make_report(image, make_measurement(*axes))


def make_labeled_spline(image):
    group = make_measurement(make_scoord("POLYLINE", make_ring(CENTER, RADIUS), image))
    group.ContentSequence += [
        make_scoord("POINT", [CENTER - 70], image, name="TextPosition"),
        make_scoord("MULTIPOINT", make_ring(CENTER, 2 * RADIUS, 4), image, name="ControlPoints"),
    ]
    return make_report(image, group)


def make_by_reference_report(image):
    sr = make_length_report(image, HORIZONTAL_LINE)
    line = sr.ContentSequence[1].ContentSequence[0].ContentSequence[1].ContentSequence[0]
    sr.ContentSequence.append(line.ContentSequence[0])
    line.ContentSequence = [make_item(ReferencedContentItemIdentifier=[1, 3])]
    return sr


def make_arrow_state(image):
    ends = [CENTER, CENTER - 90]
    compound = make_item(
        CompoundGraphicType="ARROW",
        CompoundGraphicUnits="PIXEL",
        CompoundGraphicInstanceID=1,
        GraphicData=np.ravel(ends).tolist(),
    )
    shaft = make_graphic("POLYLINE", ends, CompoundGraphicInstanceID=1)
    return make_presentation_state(
        [image], shaft, annotation={"CompoundGraphicSequence": [compound]}
    )


def make_rotated_display_state(image):
    """Columns 401 to 600 and rows 301 to 700, turned clockwise and then flipped: transposed."""
    area = make_item(
        DisplayedAreaTopLeftHandCorner=[401, 301], DisplayedAreaBottomRightHandCorner=[600, 700]
    )
    line = make_graphic(
        "POLYLINE", ((HORIZONTAL_LINE - (400, 300)) / (200, 400))[:, ::-1], "DISPLAY"
    )
    turned = {"ImageRotation": 90, "ImageHorizontalFlip": "Y"}
    return make_presentation_state([image], line, DisplayedAreaSelectionSequence=[area], **turned)


def make_label_map(image):
    seg = make_segmentation([image], make_disk(), "LABELMAP")
    seg.compress(uid.RLELossless)
    return seg


POINTS = {
    "a point": lambda image: make_graphic_report(image, "POINT", [CENTER]),
    "an arrow with its tail": lambda image: make_graphic_report(
        image, "POINT", [CENTER, CENTER - 90]
    ),
    "a line of no length": lambda image: make_length_report(image, [CENTER, CENTER]),
    "a point in a state": lambda image: make_presentation_state(
        [image], make_graphic("POINT", CENTER)
    ),
    "a compound arrow": make_arrow_state,
}
SPANS = {
    "a length": lambda image: make_length_report(image, HORIZONTAL_LINE),
    "two axes": make_bidirectional_report,
    "an image by reference": make_by_reference_report,
    "a circle": lambda image: make_graphic_report(image, "CIRCLE", [CENTER, VERTICAL_LINE[0]]),
    "an ellipse": lambda image: make_graphic_report(
        image, "ELLIPSE", [*HORIZONTAL_LINE, *(VERTICAL_LINE + CENTER) / 2]
    ),
    "a box": lambda image: make_graphic_report(image, "POLYLINE", BOX),
    "a circle in a state": lambda image: make_presentation_state(
        [image], make_graphic("CIRCLE", [CENTER, VERTICAL_LINE[0]])
    ),
    "display units": make_rotated_display_state,
}
OUTLINES = {
    "a labelled spline": make_labeled_spline,
    "an outline left open": lambda image: make_graphic_report(
        image, "POLYLINE", make_ring(CENTER, RADIUS)[:-1]
    ),
    "a curve in a state": lambda image: make_presentation_state(
        [image], make_graphic("INTERPOLATED", make_ring(CENTER, RADIUS))
    ),
    "a binary segment": lambda image: make_segmentation([image], make_disk()),
    "a fractional segment": lambda image: make_segmentation([image], make_disk(), "FRACTIONAL"),
    "a label map": make_label_map,
}


@pytest.mark.parametrize("name", [*POINTS, *SPANS, *OUTLINES])
def test_every_kind_of_mark_on_a_mammogram(name, tmp_path):
    image = make_view("RCC")
    study = read_datasets([(POINTS | SPANS | OUTLINES)[name](image), image], tmp_path)
    assert (study.unplaced, study.skipped, study.failed) == ((), (), ())
    (mark,), (source,) = study.marks, study.mammograms
    assert mark.image_id == image.SOPInstanceUID
    assert source.image.to_stored(mark.center) == pytest.approx(CENTER[::-1] - 0.5, abs=0.3)
    assert mark.diameter_mm == (None if name in POINTS else pytest.approx(WIDTH_MM, abs=0.5))
    area_mm2 = mark.region and mark.region.size * 0.4**2
    expected = pytest.approx(np.pi * WIDTH_MM**2 / 4, rel=0.03) if name in OUTLINES else None
    assert area_mm2 == expected


@cache
def make_sphere():
    """A mask of 7 mm radius on the scan's grid, and its centre as an index."""
    volume = get_simulated_scan().images[0]
    center = np.rint(np.argwhere(volume.hu > -500).mean(axis=0)).astype(int)
    offsets_mm = (np.moveaxis(np.indices(volume.hu.shape), 0, -1) - center) * (1, 1.1, 1)
    return np.linalg.norm(offsets_mm, axis=-1) <= 7.3, center


def to_patient_coordinates(*indices):
    return get_simulated_scan().images[0].to_patient(make_sphere()[1] + np.array(indices))


def make_contour_report(images, center):
    radii = np.sqrt(7.3**2 - np.arange(-7, 8)[:, None] ** 2) / (1, 1.1)
    rings = (
        make_scoord("POLYLINE", make_ring(center[:0:-1] + 0.5, radius), image)
        for radius, image in zip(radii, images[center[0] - 7 :], strict=False)
    )
    return make_report(images[0], *map(make_measurement, rings))


def make_cropped_segmentation(images, _center):
    """Cropped, with its rows and columns exchanged, and naming no source image for any frame."""
    region, to_patient = (
        Region.from_mask(make_sphere()[0]),
        get_simulated_scan().images[0].to_patient,
    )
    _, down, across = (to_patient.linear / to_patient.steps).T
    corners = [to_patient(np.add(region.origin, (k, 0, 0))) for k in range(len(region.mask))]
    return make_segmentation(
        images,
        region.mask.transpose(0, 2, 1),
        plane_orientation=hd.PlaneOrientationSequence("PATIENT", [*down, *across]),
        plane_positions=[hd.PlanePositionSequence("PATIENT", corner) for corner in corners],
        pixel_measures=hd.PixelMeasuresSequence([1, 1.1], 1),
    )


def make_through_plane_outline(images, _center):
    outline = to_patient_coordinates(*np.insert(make_ring((0, 0), 7.3), 1, 0, axis=1))
    return make_graphic_report(images[0], "POLYGON", outline)


CT_MARKS = {
    "a length": lambda images, c: make_length_report(
        images[c[0]], [(c[2] + k, c[1] + 0.5) for k in (-6.5, 7.5)]
    ),
    "a length in patient space": lambda images, _: make_length_report(
        images[0], to_patient_coordinates((-7, 0, 0), (7, 0, 0))
    ),
    "a circle on a run of slices": lambda images, c: make_presentation_state(
        images[c[0] - 3 : c[0] + 4],
        make_graphic("CIRCLE", np.add(c[:0:-1], [(0.5, 0.5), (7.5, 0.5)])),
    ),
    "an outline across the slices": make_through_plane_outline,
}
CT_MASKS = {
    "an outline on each slice": make_contour_report,
    "a segment": lambda images, _: make_segmentation(images, make_sphere()[0]),
    "a segment on its own grid": make_cropped_segmentation,
}


@pytest.mark.parametrize("name", [*CT_MARKS, *CT_MASKS])
def test_every_kind_of_mark_on_a_ct(name, tmp_path):
    (mask, center), images = make_sphere(), make_slices()
    study = read_datasets([*images[::-1], (CT_MARKS | CT_MASKS)[name](images, center)], tmp_path)
    assert study.unplaced == ()
    (mark,), (source,) = study.marks, study.volumes
    assert mark.image_id == source.volume.id
    to_patient = source.volume.to_patient
    assert to_patient(mark.center) == pytest.approx(to_patient_coordinates((0, 0, 0))[0], abs=0.05)
    assert mark.diameter_mm == pytest.approx(14.3, abs=0.5)
    if name in CT_MASKS:
        indices = to_patient.then(get_simulated_scan().images[0].to_patient.inverse)(
            mark.region.points
        )
        assert mask[tuple(np.rint(indices).astype(int).T)].all()
        assert mark.region.size == pytest.approx(mask.sum(), rel=0.03)


def test_a_mark_on_an_enhanced_ct_needs_its_frame(tmp_path):
    _, center = make_sphere()
    enhanced = make_multi_frame(make_slices())
    groups = [
        make_measurement(make_scoord("POINT", [center[:0:-1] + 0.5], enhanced, frame=frame))
        for frame in (int(center[0]) + 1, None)
    ]
    study = read_datasets([enhanced, make_report(enhanced, *groups)], tmp_path)
    (mark,) = study.marks
    assert study.volumes[0].volume.to_patient(mark.center) == pytest.approx(
        to_patient_coordinates((0, 0, 0))[0]
    )
    assert "which one image" in join_reasons(study.unplaced)


def test_patient_coordinates_never_guess_between_two_breasts(tmp_path):
    left, right = (
        make_slices(Laterality=side, SeriesInstanceUID=uid.generate_uid()) for side in "LR"
    )
    for image in right:
        image.SOPInstanceUID = uid.generate_uid()
    ambiguous, unambiguous = (
        make_graphic_report(left[0], "POINT", to_patient_coordinates((0, 0, 0))) for _ in range(2)
    )
    series = make_item(SeriesInstanceUID=right[0].SeriesInstanceUID)
    unambiguous.CurrentRequestedProcedureEvidenceSequence = [
        make_item(ReferencedSeriesSequence=[series])
    ]
    study = read_datasets([*left, *right, ambiguous, unambiguous], tmp_path)
    assert [mark.image_id for mark in study.marks] == [right[0].SeriesInstanceUID]
    assert [each.sop_instance_uid for each in study.unplaced] == [ambiguous.SOPInstanceUID]
    assert "either breast" in join_reasons(study.unplaced)


UNPLACED = {
    "not among those stored": lambda image: make_length_report(
        make_extra_view("RCC"), HORIZONTAL_LINE
    ),
    "one that was not analysed": lambda image: make_length_report(make_raw_twin(), HORIZONTAL_LINE),
    "outside the breast": lambda image: make_graphic_report(image, "POINT", [(20, 20)]),
    "lies outside": lambda image: make_graphic_report(image, "POINT", [(-4e9, 1e30)]),
    "too large for a mass": lambda image: make_graphic_report(
        image, "POLYLINE", make_ring(CENTER, 1e9)
    ),
    "too large": lambda image: make_segmentation([image], make_disk(radius=250)),
    "malformed": lambda image: make_graphic_report(image, "POLYLINE", [(np.nan, 1), (2, 3)]),
    "are malformed": lambda image: make_graphic_report(image, "CIRCLE", [CENTER]),
    "which one image": lambda image: make_presentation_state(
        [image, make_view("LCC")], make_graphic("POINT", CENTER)
    ),
    "no CT series": lambda image: make_graphic_report(
        make_view("RCC", FrameOfReferenceUID="1.2"), "POINT", [(1, 2, 3)]
    ),
    "differ in size": lambda image: set_attributes(
        make_segmentation([image], make_disk()), Rows=600, Columns=750
    ),
    "cannot be decoded": lambda image: set_attributes(
        make_segmentation([image], make_disk()), PixelData=bytes(8)
    ),
    "is empty": lambda image: set_attributes(
        make_segmentation([image], make_disk()), PixelData=bytes(56250)
    ),
    "the limits are": lambda image: set_attributes(
        make_segmentation([image], make_disk()), NumberOfFrames=10**6
    ),
}


def make_raw_twin():
    return make_view("RCC", SOPInstanceUID="2.25.7", PresentationIntentType="FOR PROCESSING")


@pytest.mark.parametrize("cause", UNPLACED)
def test_a_mark_that_cannot_be_placed_says_why_and_stops_nothing(cause, tmp_path):
    image = make_view("RCC")
    bad = UNPLACED[cause](image)
    study = read_datasets(
        [image, make_raw_twin(), bad, make_length_report(image, HORIZONTAL_LINE)], tmp_path
    )
    assert (len(study.mammograms), len(study.marks), study.failed) == (1, 1, ())
    (unplaced,) = study.unplaced
    assert unplaced.sop_instance_uid == bad.SOPInstanceUID
    assert cause in unplaced.reason


def test_a_mass_gets_its_fullest_and_then_its_latest_mark(tmp_path):
    image = make_view("RCC")
    first, second = (
        set_attributes(make_segmentation([image], make_disk(radius=radius)), ContentDate=day)
        for radius, day in ((40, "20240101"), (RADIUS, "20240102"))
    )
    group = make_measurement(make_scoord("POLYLINE", HORIZONTAL_LINE, image), label="malignant")
    study = read_datasets(
        [image, make_report(image, group, ContentDate="20240103"), second, first], tmp_path
    )
    (mark,) = study.marks
    assert mark.region
    assert mark.diameter_mm == pytest.approx(WIDTH_MM, abs=0.5)
    assert study.mark_labels[mark] == "Lesion 1 Mass malignant"


def test_one_segment_over_two_masses_is_two_marks_and_a_speck_is_none(tmp_path):
    image = make_view("RCC")
    painted = make_disk() | make_disk(CENTER - (0, 90), 12) | make_disk(CENTER - (0, -90), 1.2)
    study = read_datasets([image, make_segmentation([image], painted)], tmp_path)
    assert [round(mark.diameter_mm) for mark in study.marks] == [16, 8]


def test_a_report_replaces_the_one_that_it_names(tmp_path):
    image = make_view("RCC")
    old = make_length_report(image, HORIZONTAL_LINE - (0, 90))
    named = make_item(
        ReferencedSeriesSequence=[make_item(ReferencedSOPSequence=[make_reference(old)])]
    )
    new = make_length_report(image, HORIZONTAL_LINE, PredecessorDocumentsSequence=[named])
    study = read_datasets([image, old, new], tmp_path)
    assert len(study.marks) == 1
    assert [each.sop_instance_uid for each in study.skipped] == [old.SOPInstanceUID]


def test_marks_past_the_limit_are_listed(tmp_path):
    image = make_view("RCC")
    grid = CENTER + 8 * np.indices((8, 8)).reshape(2, -1).T
    study = read_datasets([image, make_graphic_report(image, "MULTIPOINT", grid)], tmp_path)
    assert len(study.marks) == MAX_MARK_COUNT
    assert f"over {MAX_MARK_COUNT} marks" in join_reasons(study.unplaced)


def test_a_mark_of_another_patient_fails_the_study(tmp_path):
    study = read_datasets(
        [
            make_view("RCC"),
            make_length_report(make_view("RCC"), HORIZONTAL_LINE, PatientID="other"),
        ],
        tmp_path,
    )
    assert study.marks == ()
    assert "two patients" in join_reasons(study.failed)


DEVICE = make_content_item(
    "HAS OBS CONTEXT", "CODE", "121005", ConceptCodeSequence=make_code_sequence("121007")
)
LABEL = make_item(UnformattedTextValue="L CC", AnchorPoint=[5.0, 5.0])
NOT_MARKS = {
    "window": (
        lambda i: set_attributes(make_presentation_state([i]), GraphicAnnotationSequence=None),
        "no point",
    ),
    "text": (
        lambda i: make_presentation_state([i], annotation={"TextObjectSequence": [LABEL]}),
        "no point",
    ),
    "angle": (
        lambda i: make_report(
            i, make_measurement(make_scoord("POLYLINE", BOX, i), name="285285000")
        ),
        "no point",
    ),
    "device": (lambda i: make_length_report(i, HORIZONTAL_LINE, observer=DEVICE), "CAD"),
    "CAD SR": (
        lambda i: make_length_report(i, HORIZONTAL_LINE, SOPClassUID=uid.MammographyCADSRStorage),
        "CAD",
    ),
    "CAD state": (
        lambda i: make_presentation_state(
            [i], make_graphic("POINT", CENTER), ContentLabel="CAD_MARKS"
        ),
        "CAD",
    ),
    "automatic": (lambda i: make_segmentation([i], make_disk(), algorithm="AUTOMATIC"), "CAD"),
    "anatomy": (
        lambda i: make_segmentation([i], make_disk(), category=codes.SCT.AnatomicalStructure),
        "anatomy",
    ),
}


@pytest.mark.parametrize("name", NOT_MARKS)
def test_what_is_not_a_mark(name):
    make, reason = NOT_MARKS[name]
    classification = classify_instance(make(make_view("RCC")))
    assert classification.kind is InstanceKind.OTHER
    assert reason in classification.reason


@pytest.mark.parametrize("creator", ["Tanaka^Ai", "reader1"])
def test_a_named_person_outranks_words_that_suggest_software(creator):
    words = {"SeriesDescription": "For CAD", "ContentCreatorName": creator}
    assert (
        classify_instance(
            make_presentation_state([make_view("RCC")], make_graphic("POINT", CENTER), **words)
        ).kind
        is InstanceKind.MARK
    )


@pytest.mark.parametrize("result", [reports.build_positive_exam, reports.build_positive_scan])
def test_our_results_are_marks_only_once_a_person_has_edited_them(result, tmp_path):
    edited = set()
    for own_result in reports.write_and_read(result(), tmp_path):
        assert classify_instance(own_result).kind is InstanceKind.OWN_RESULT
        assert (
            classify_instance(set_attributes(deepcopy(own_result), Manufacturer="Archive")).kind
            is InstanceKind.OWN_RESULT
        )
        if own_result.Modality == "SEG":
            own_result.SegmentSequence[0].SegmentAlgorithmType = "SEMIAUTOMATIC"
        elif own_result.Modality == "SR":
            own_result.ContentSequence[1] = make_report(make_view("RCC")).ContentSequence[0]
        else:
            own_result.ContentCreatorName = "Reader^One"
        if classify_instance(own_result).kind is InstanceKind.MARK:
            edited.add(own_result.Modality)
    assert edited == {"SEG", "SR", "PR"}


def test_the_digest_follows_what_is_drawn_and_not_its_encoding(tmp_path):
    image = make_view("RCC")
    implicit = make_length_report(image, HORIZONTAL_LINE)
    implicit.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    pairs = (
        *(make_length_report(image, HORIZONTAL_LINE), implicit),
        *(make_segmentation([image], make_disk(), "LABELMAP"), make_label_map(image)),
    )
    others = (
        make_length_report(image, VERTICAL_LINE),
        make_segmentation([image], make_disk(radius=20), "LABELMAP"),
    )
    digests = [
        compute_marks_digest(read_file(path)) for path in save_datasets([*pairs, *others], tmp_path)
    ]
    assert [digests.index(each) for each in digests] == [0, 0, 2, 2, 4, 5]


@pytest.mark.parametrize("name", ["23x38x3", "liver", "partial_overlaps", "sr_example_seg"])
def test_other_programs_segments_decode_as_highdicom_has_them(name, shared_data):
    path = shared_data / f"dicom/seg/dcmqi_{name}.dcm"
    sections = read_lesion_sections(read_file(path))
    found = sum(section.region.size for each in sections.values() for section in each)
    assert found == np.count_nonzero(dcmread(path).pixel_array) > 0
