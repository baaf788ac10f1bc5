"""Matching outcome rows with exams, and the resulting ground truth."""

import numpy as np
import pytest
from PIL import Image

from breastcad.core.cases import Outcome
from breastcad.core.errors import UnusableImageError
from breastcad.core.geometry import Affine
from breastcad_node.research.exam_loading import get_images, read_exam
from breastcad_node.research.export import read_export
from breastcad_node.research.ground_truth import build_labeled_case, list_label_problems
from tests.support.dicom_marks import (
    make_graphic,
    make_measurement,
    make_presentation_state,
    make_report,
    make_scoord,
    make_segmentation,
)
from tests.support.dicom_studies import save_datasets
from tests.support.site_exports import (
    get_simulated_exam,
    run_breastcad,
    save_nifti,
    save_png,
    save_study,
    write_outcomes,
)

MALIGNANT, BENIGN, NORMAL = Outcome.MALIGNANT, Outcome.BENIGN, Outcome.NORMAL
HEADER = "patient_id,outcome"


def save_single_view(directory, patient, number, **changes):
    return save_study(
        directory,
        patient,
        get_simulated_exam(1),
        view_filter="LCC",
        StudyInstanceUID=f"2.25.{number}",
        **changes,
    )


def read_case(directory, *lines):
    (exam,) = read_export(directory, write_outcomes(directory, *lines)).exams
    return build_labeled_case(exam, *read_exam(exam))


def test_every_row_that_does_not_match_is_listed_by_line_before_any_analysis(tmp_path):
    for number, patient in enumerate(("007", "ab1", "twice", "0042", "no row", "typo", "drawn")):
        images = save_single_view(tmp_path, patient, number)
    save_datasets(
        [make_segmentation(images, np.pad(np.ones((1, 20, 20)), [(0, 0), (230,) * 2, (20, 360)]))],
        tmp_path,
    )
    outcomes = write_outcomes(
        tmp_path,
        *(HEADER, "007,benign", "AB1,normal", "twice,normal", "twice,malignant", "42,normal"),
        *("absent,benign", "007,benign", "typo,normal", "typo,malignt", "drawn,normal"),
    )
    export = read_export(tmp_path, outcomes)

    assert export.patients == {"007", "ab1", "0042"}
    messages = {problem.line: problem.message for problem in export.problems}
    assert messages.keys() == {4, 5, 7, 9, 10, 11, None}
    assert "normal on line 4, malignant on line 5" in messages[5]
    assert "contradicts the outline" in messages[11]
    assert "'no row' is in the directory but has no row" in messages[None]

    run = run_breastcad(
        "evaluate", tmp_path, "--outcomes", outcomes, "--out", tmp_path / "r", "--check"
    )
    assert run.exit_code == 1
    assert "line 7: patient 'absent' is left out" in run.stderr
    assert not (tmp_path / "r").exists()


def test_a_cancer_is_not_assigned_to_a_patients_earlier_exam(tmp_path):
    save_single_view(tmp_path, "1", 1, StudyDate="20200101", AccessionNumber="A1")
    save_single_view(tmp_path, "1", 2, StudyDate="20230101")
    export = read_export(tmp_path, write_outcomes(tmp_path, HEADER, "1,malignant"))
    assert not export.exams
    assert "studies of 2 dates" in export.problems[0].message

    lines = (f"{HEADER},accession", "1,normal,A1", "1,malignant,2.25.2")
    exams = read_export(tmp_path, write_outcomes(tmp_path, *lines)).exams
    assert [exam.outcome for exam in exams] == [NORMAL, MALIGNANT]


def test_an_id_or_accession_number_that_fits_two_patients_matches_neither(tmp_path):
    for number, (patient, accession) in enumerate((("07", "A"), ("007", "A"), ("8", "0031"))):
        save_single_view(tmp_path, patient, number, AccessionNumber=accession)
    lines = (f"{HEADER},accession", "7,normal,", ",normal,A", ",benign,31")
    export = read_export(tmp_path, write_outcomes(tmp_path, *lines))
    assert export.patients == {"8"}
    assert "'007', '07', so a spreadsheet may have lost" in export.problems[0].message
    assert "2 patients have a study with this ID" in export.problems[1].message


def test_a_pictures_patient_id_may_have_lost_its_zeros(tmp_path):
    save_png(tmp_path, "0042", get_simulated_exam(1).views[0])
    export = read_export(tmp_path, write_outcomes(tmp_path, f"{HEADER},pixel_mm", "42,benign,0.5"))
    assert (export.patients, export.problems) == ({"42"}, [])


class TestGroundTruth:
    @pytest.fixture
    def views(self, tmp_path):
        images = save_study(tmp_path, "1", get_simulated_exam(1))
        return {image.ImageLaterality + image.ViewPosition: image for image in images}

    @staticmethod
    def make_point(image, label=""):
        center = np.argwhere(image.pixel_array > np.median(image.pixel_array) + 1).mean(axis=0)
        return make_measurement(make_scoord("POINT", [center[::-1]], image), label=label)

    @staticmethod
    def get_view_names(views, uids):
        return {name for name, image in views.items() if image.SOPInstanceUID in uids}

    def test_outcomes_alone_leave_only_normal_breasts_free_of_lesions(self, tmp_path, views):
        assert len(read_case(tmp_path, HEADER, "1,malignant").unlocated) == 4
        assert not read_case(tmp_path, HEADER, "1,normal").unlocated
        case = read_case(tmp_path, f"{HEADER},side", "1,normal,L", "1,malignant,right")
        assert (case.outcome, self.get_view_names(views, case.unlocated)) == (
            MALIGNANT,
            {"RCC", "RMLO"},
        )

    @pytest.mark.parametrize(
        ("rows", "marked_view", "expected"),
        [
            (["1,normal,"], None, {"L": NORMAL, "R": NORMAL}),
            (["1,malignant,"], None, {}),
            (["1,malignant,"], "LCC", {"L": MALIGNANT}),
            (["1,malignant,R"], None, {"L": NORMAL, "R": MALIGNANT}),
            (["1,malignant,R"], "LCC", {"R": MALIGNANT}),
        ],
    )
    def test_a_breast_has_an_outcome_only_where_a_row_or_mark_gives_its_side(
        self, tmp_path, views, rows, marked_view, expected
    ):
        if image := views.get(marked_view):
            save_datasets([make_report(image, self.make_point(image))], tmp_path)
        assert read_case(tmp_path, f"{HEADER},side", *rows).breast_outcomes == expected

    def test_the_unmarked_view_of_a_marked_breast_is_not_taken_for_normal(self, tmp_path, views):
        save_datasets(
            [
                make_presentation_state(
                    [views["LCC"]], make_graphic("CIRCLE", [(60, 240), (80, 240)])
                )
            ],
            tmp_path,
        )
        case = read_case(tmp_path, HEADER, "1,malignant")
        (lesion,) = case.lesions
        assert (lesion.outcome, lesion.traced) == (MALIGNANT, False)
        radius_mm = 20 * float(views["LCC"].ImagerPixelSpacing[1])
        assert lesion.region.size * 0.4**2 == pytest.approx(np.pi * radius_mm**2, rel=0.1)
        assert self.get_view_names(views, case.unlocated) == {"LMLO"}

    @pytest.mark.parametrize(
        ("labels", "rows", "expected"),
        [
            (("", ""), ["1,malignant,"], [None, None]),
            (("", ""), ["1,benign,"], [BENIGN, BENIGN]),
            (("", ""), ["1,benign,L", "1,malignant,R"], [BENIGN, MALIGNANT]),
            (("Malignant mass", "benign"), ["1,malignant,"], [MALIGNANT, BENIGN]),
            (("not malignant", "probably benign"), ["1,malignant,"], [None, None]),
        ],
    )
    def test_which_of_two_lesions_is_the_cancer_is_never_guessed(
        self, tmp_path, views, labels, rows, expected
    ):
        left, right = views["LCC"], views["RCC"]
        save_datasets(
            [
                make_report(
                    left, self.make_point(left, labels[0]), self.make_point(right, labels[1])
                )
            ],
            tmp_path,
        )
        (exam,) = read_export(tmp_path, write_outcomes(tmp_path, f"{HEADER},side", *rows)).exams
        study, mask_outcomes = read_exam(exam)
        case = build_labeled_case(exam, study, mask_outcomes)
        outcomes = {lesion.image_id: lesion.outcome for lesion in case.lesions}
        assert [outcomes[image.SOPInstanceUID] for image in (left, right)] == expected
        assert bool(list_label_problems(study, case)) == (None in expected)


def test_raster_images_take_side_and_view_from_their_names_and_never_guess_them(tmp_path):
    view = next(view for view in get_simulated_exam(1).views if view.masses)
    png_path = save_png(tmp_path, "L7", view)
    lines = (f"{HEADER},row_mm,col_mm", "L7,benign,{},{}".format(*view.spacing_mm))
    case = read_case(tmp_path, *lines)
    (image,), (lesion,) = case.images, case.lesions
    assert (image.side, image.view, lesion.outcome) == (view.side, view.view, BENIGN)
    assert image.to_stored(lesion.region.center) == pytest.approx(
        view.masses[0].region.center, abs=1
    )

    Image.new("L", (8, 8)).save(png_path.with_name(f"{png_path.stem}_mask.png"))
    with pytest.raises(UnusableImageError, match=r"has shape \(8, 8\), but its image has"):
        read_case(tmp_path, *lines)
    png_path.rename(tmp_path / "L7_CC.png")
    (problem,) = read_export(tmp_path, tmp_path / "outcomes.csv").problems
    assert (problem.line, "a side and a view" in problem.message) == (2, True)


def test_volumes_keep_their_geometry_and_each_row_applies_to_its_own_file(tmp_path):
    to_patient = Affine.of([[0, 0, -0.5], [2, 0, 0], [0, 0.7, 0]], [5, -6, 7])
    mask = np.zeros((10, 30, 40), np.uint8)
    mask[2:4, 3:9, 4:12] = 1
    for name in ("a.nii.gz", "b.nii.gz"):
        save_nifti(tmp_path / "images" / name, mask * 50.4 - 100, to_patient)
        save_nifti(tmp_path / "masks" / name, mask, to_patient)
    lines = ("file,patient,malignant", "a.nii.gz,1,0", "images\\b,1,1")
    case = read_case(tmp_path, *lines)
    assert [lesion.outcome for lesion in case.lesions] == [BENIGN, MALIGNANT]
    assert case.images[0].to_patient.matrix == pytest.approx(to_patient.matrix)
    assert case.images[0].hu[case.lesions[0].region.box].max() == -50
    assert case.lesions[0].region.origin == (2, 3, 4)

    save_nifti(tmp_path / "masks" / "b.nii.gz", mask, Affine.of(np.eye(3), [0, 0, 0]))
    with pytest.raises(UnusableImageError, match="differs from its image"):
        read_case(tmp_path, *lines)


def test_real_nodules_are_matched_by_their_own_table(shared_data):
    export = read_export(shared_data / "lidc", shared_data / "lidc" / "nodules.csv")
    assert (len(export.patients), export.problems) == (394, [])
    assert sum(len(exam.files) for exam in export.exams) == 727
    study, mask_outcomes = read_exam(export.exams[0])
    assert (len(get_images(study)), list(mask_outcomes.values())) == (1, [MALIGNANT])
