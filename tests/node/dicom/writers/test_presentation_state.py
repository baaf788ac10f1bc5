import numpy as np
import pytest
from pydicom import dcmread
from skimage.draw import polygon2mask

from breastcad_node.dicom.writers.references import build_dataset
from breastcad_node.reporting.outcome import ResultFormat
from tests.support import reports
from tests.support.reports import write_and_read


def write_state(inputs, directory):
    (state,) = write_and_read(inputs, directory, ResultFormat.GSPS)
    return state


def get_graphics(annotation):
    return [np.reshape(item.GraphicData, (-1, 2)) for item in annotation.GraphicObjectSequence]


def get_label(annotation):
    return annotation.TextObjectSequence[0].UnformattedTextValue


def test_each_finding_is_outlined_and_labeled_on_its_image(tmp_path):
    _, *annotations = write_state(reports.build_positive_exam(), tmp_path).GraphicAnnotationSequence
    for annotation, (uid, mask) in zip(annotations, reports.get_true_masks().items(), strict=True):
        assert annotation.ReferencedImageSequence[0].ReferencedSOPInstanceUID == uid
        assert reports.compute_dice(*get_graphics(annotation), mask) > 0.97
        assert get_label(annotation) == "Mass 1: 21 mm, score 87"


@pytest.mark.parametrize("build", [reports.build_point_exam, reports.build_point_scan])
def test_unsegmented_finding_is_one_point(build, tmp_path):
    _, annotation = write_state(build(), tmp_path).GraphicAnnotationSequence
    assert [item.GraphicType for item in annotation.GraphicObjectSequence] == ["POINT"]
    assert get_label(annotation) == "Mass 1: score 87"


def test_banner_applies_to_every_image(tmp_path):
    state = write_state(reports.build_normal_exam(), tmp_path)
    (banner,) = state.GraphicAnnotationSequence
    assert "ReferencedImageSequence" not in banner
    assert "No mass marked.\r\nLow: exam score 10 of 100." in get_label(banner)
    assert len(state.ReferencedSeriesSequence[0].ReferencedImageSequence) == 4


def test_ct_finding_is_outlined_on_every_frame_that_contains_it(tmp_path):
    inputs = reports.build_enhanced_scan()
    shape = inputs.study.volumes[0].volume.hu.shape
    drawn = np.zeros(shape, dtype=bool)
    for annotation in write_state(inputs, tmp_path).GraphicAnnotationSequence[1:]:
        index = shape[0] - annotation.ReferencedImageSequence[0].ReferencedFrameNumber
        for outline in get_graphics(annotation):
            drawn[index] ^= polygon2mask(shape[1:], outline[:, ::-1] - 0.5)
    first, second = (finding.region.dense(shape) for finding in inputs.runs[0].result.findings)
    assert (drawn == first | second).all()


def test_images_keep_their_own_polarity_and_window(tmp_path):
    exam = reports.build_positive_exam()
    plain = reports.set_header_attributes(exam, WindowCenter=[900, 5], WindowWidth=700)
    inverted = reports.set_header_attributes(
        exam,
        PhotometricInterpretation="MONOCHROME1",
        WindowCenter=2000,
        WindowWidth=750,
        VOILUTFunction="SIGMOID",
    )
    mammograms = (*plain.study.mammograms[:3], inverted.study.mammograms[3])
    inputs = reports.replace_study(plain, mammograms=mammograms)
    pipelines = [
        (state.PresentationLUTShape, voi.WindowCenter, voi.WindowWidth, voi.VOILUTFunction)
        for state in write_and_read(inputs, tmp_path, ResultFormat.GSPS)
        for voi in state.SoftcopyVOILUTSequence
    ]
    assert pipelines == [("IDENTITY", 900, 700, "LINEAR"), ("INVERSE", 2000, 750, "SIGMOID")]


def test_color_image_gets_no_grayscale_state(tmp_path):
    exam = reports.build_positive_exam()
    inputs = reports.set_header_attributes(exam, PhotometricInterpretation="RGB")
    assert write_and_read(inputs, tmp_path, ResultFormat.GSPS) == []


def test_twelve_bit_big_endian_table_spans_black_to_white(tmp_path):
    table = build_dataset({})
    table.add_new("LUTDescriptor", "US", [3, 100, 12])
    table.add_new("LUTData", "OW", np.array([0, 1365, 4095], dtype=">u2").tobytes())
    path = tmp_path / "source"
    build_dataset({"SOPClassUID": reports.MAMMOGRAM, "VOILUTSequence": [table]}).save_as(
        path, implicit_vr=False, little_endian=False
    )
    tables = dcmread(path, force=True).VOILUTSequence
    inputs = reports.set_header_attributes(reports.build_normal_exam(), VOILUTSequence=tables)
    (lut,) = write_state(inputs, tmp_path).SoftcopyVOILUTSequence[0].VOILUTSequence
    assert lut.LUTDescriptor == [3, 100, 16]
    assert np.frombuffer(lut.LUTData, "<u2").tolist() == [0, 21845, 65535]
