"""When a study is complete, and what the listener records of each object."""

import subprocess
import sys

import pytest
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement

from breastcad_node.dicom.arrival import (
    ACCEPTED_SYNTAXES,
    Readiness,
    assess_readiness,
    describe_arrival,
)
from breastcad_node.dicom.pixel_data import DECODABLE_SYNTAXES
from tests.support.dicom_studies import (
    make_code_sequence,
    make_extra_view,
    make_four_views,
    make_item,
    make_multi_frame,
    make_rejection_note,
    make_slices,
    make_view,
    set_raw_value,
)

SYNTHETIC = {"SeriesDescription": "C-View"}


def make_exam_with_modified_view(**changes):
    return [make_view("LCC"), make_view("RCC"), make_view("LMLO"), make_view("RMLO", **changes)]


STUDIES = {
    Readiness.FULL_EXAM: {
        "four views": make_four_views,
        "four synthetic views": lambda: make_four_views(**SYNTHETIC),
        "with a dose report": lambda: [
            *make_four_views(),
            make_extra_view("LCC", SOPClassUID=uid.XRayRadiationDoseSRStorage),
        ],
    },
    Readiness.GAPLESS_CT: {
        "slices": lambda: make_slices()[::-1],
        "a repeated slice": lambda: make_slices() + make_slices()[:1],
        "all of Images in Acquisition": lambda: make_slices(ImagesInAcquisition=64),
        "one acquisition in two series": lambda: [
            *make_slices(ImagesInAcquisition=128),
            *make_slices(ImagesInAcquisition=128, SeriesInstanceUID="2.25.2"),
        ],
        "multi-frame": lambda: [make_multi_frame(make_slices())],
    },
    Readiness.INCOMPLETE: {
        "nothing": list,
        "an empty header": lambda: [make_item()],
        "a repeat for a view": lambda: [*make_four_views()[:3], make_extra_view("RCC")],
        "a raw view": lambda: make_exam_with_modified_view(PresentationIntentType="FOR PROCESSING"),
        "a spot view": lambda: make_exam_with_modified_view(
            ViewCodeSequence=make_code_sequence("399368009", "399055006")
        ),
        "a lateral view": lambda: make_exam_with_modified_view(
            ViewCodeSequence=make_code_sequence("399260004")
        ),
        "a synthetic view ahead of its twin": lambda: make_exam_with_modified_view(**SYNTHETIC),
        "conflicting laterality": lambda: make_exam_with_modified_view(Laterality="L"),
        "a gap": lambda: make_slices()[:20] + make_slices()[21:],
        "short of Images in Acquisition": lambda: make_slices(ImagesInAcquisition=64)[:40],
        "nipple in profile": lambda: make_exam_with_modified_view(
            ViewCodeSequence=make_code_sequence("399368009", "442581004")
        ),
        "Insight 2D ahead of its twin": lambda: make_exam_with_modified_view(
            ImageType=["DERIVED", "PRIMARY", "INSIGHT_2D"]
        ),
        "an unparsable view": lambda: [
            *make_four_views()[1:],
            set_raw_value(make_four_views()[0], "ViewCodeSequence", b"damaged"),
        ],
        "a few slices": lambda: make_slices()[:3],
        "tomosynthesis as CT": lambda: make_slices(ImageType=["DERIVED", "PRIMARY", "TOMO"]),
        "CT and half an exam": lambda: [*make_slices(), make_view("LCC")],
    },
}


@pytest.mark.parametrize(
    ("expected", "name"), [(state, name) for state, names in STUDIES.items() for name in names]
)
def test_readiness(expected, name):
    assert assess_readiness(map(describe_arrival, STUDIES[expected][name]())) is expected


def test_our_results_are_recognized_and_simulated_images_are_not():
    assert describe_arrival(
        make_view("LCC", Manufacturer="breastcad", ManufacturerModelName="breastcad")
    ).own_result
    assert not describe_arrival(make_view("LCC")).own_result


def test_every_accepted_syntax_has_a_decoder():
    assert set(ACCEPTED_SYNTAXES) == DECODABLE_SYNTAXES


def test_the_listeners_modules_import_no_heavy_library():
    code = (
        "import sys, breastcad_node.dicom.arrival, breastcad_node.dicom.fingerprint;"
        "sys.exit(bool({'torch', 'scipy', 'highdicom'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_rejection_note_lists_its_images():
    image = make_view("LCC")
    assert describe_arrival(make_rejection_note(image)).rejected_uids == (image.SOPInstanceUID,)


def test_a_report_with_very_many_items_is_not_parsed():
    report = Dataset()
    report.SOPClassUID = uid.ComprehensiveSRStorage
    set_raw_value(report, "ContentSequence", b"\xfe\xff\x00\xe0\0\0\0\0" * 100_000)
    assert describe_arrival(report).mark
    assert isinstance(report.get_item("ContentSequence"), RawDataElement)
