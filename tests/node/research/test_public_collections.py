"""Small files in the layouts in which RSNA, CBIS-DDSM and CMMD are distributed."""

import pickle

import numpy as np
import openpyxl
import pytest
from pydicom import Dataset, FileMetaDataset, uid

from breastcad.core.cases import Outcome
from breastcad.core.errors import TrainingError
from breastcad.datasets.collection_files import read_grayscale_image, read_table
from breastcad.datasets.public_mammograms import read_public_mammograms
from breastcad.training.run import TrainingRun
from breastcad_node.research.collection_downloads import prepare_collections
from breastcad_node.research.errors import ExportError
from breastcad_node.research.exam_loading import read_exam
from breastcad_node.research.export import read_export
from breastcad_node.research.ground_truth import build_labeled_case
from tests.support.dicom_studies import make_code_sequence
from tests.support.site_exports import (
    get_simulated_exam,
    run_breastcad,
    run_evaluate,
    write_outcomes,
)

RSNA_HEADER = (
    "site_id,patient_id,image_id,laterality,view,age,cancer,biopsy,invasive,BIRADS,implant,"
    "density,machine_id,difficult_negative_case"
)
CBIS_HEADER = (
    "patient_id,breast_density,left or right breast,image view,abnormality id,abnormality type,"
    "mass shape,mass margins,assessment,pathology,subtlety,image file path,"
    "cropped image file path,ROI mask file path"
)


def get_view(side, view):
    return next(
        each for each in get_simulated_exam(1).views if (each.side, each.view) == (side, view)
    )


def save_dicom(path, pixels, sop_class, **attributes):
    """Save an image whose SOP class is only in its meta information."""
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize)
    image.file_meta.MediaStorageSOPClassUID = sop_class
    image.StudyInstanceUID, image.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    image.update(attributes)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save_as(path, enforce_file_format=True)


def write_rsna(directory, *rows):
    for row in rows:
        _, patient, image_id, side, view = row.split(",")[:5]
        save_dicom(
            directory / "train_images" / patient / f"{image_id}.dcm",
            get_view(side, view.replace("AT", "CC")).pixels.astype(np.uint16),
            uid.DigitalXRayImageStorageForPresentation,
            PatientID=patient,
            ImageLaterality=side,
        )
    return write_outcomes(directory, RSNA_HEADER, *rows)


def load_cases(export):
    return [build_labeled_case(exam, *read_exam(exam)) for exam in export.exams]


def test_rsna_takes_view_and_outcome_from_its_table(tmp_path):
    table = write_rsna(
        tmp_path,
        "1,106,41,L,CC,61,1,1,0,0,0,B,49,False",
        "1,106,42,R,MLO,61,0,0,0,,0,B,49,False",
        "1,106,43,R,AT,61,0,0,0,,0,B,49,False",
        "2,107,44,R,CC,50,0,1,0,0,0,,29,True",
    )
    export = read_export(tmp_path, table)
    cancer, biopsied = load_cases(export)
    assert [image.side + image.view for image in cancer.images] == ["LCC", "RMLO"]
    assert cancer.breast_outcomes == {"L": Outcome.MALIGNANT, "R": Outcome.NORMAL}
    assert biopsied.outcome is Outcome.BENIGN
    first = export.exams[0]
    assert (first.age, first.density, first.scanner_name) == (61, "B", "49")
    assert {problem.line for problem in export.problems} == {4}

    (tmp_path / "train_images" / "106" / "42.dcm").unlink()
    assert read_export(tmp_path, table).patients == {"107"}


def test_evaluate_scores_an_rsna_exam(tmp_path):
    write_rsna(tmp_path / "rsna", "1,106,41,L,CC,61,1,1,0,0,0,B,49,False")
    _, figures = run_evaluate(tmp_path / "rsna")
    assert (figures["exams_scored"], figures["failed"], figures["problems"]) == (1, [], [])


def test_a_table_that_contradicts_the_headers_side_fails_the_exam(tmp_path):
    table = write_rsna(tmp_path, "1,106,41,L,CC,61,1,1,0,0,0,B,49,False")
    table.write_text(table.read_text().replace(",L,", ",R,"))
    with pytest.raises(ExportError, match="different sides"):
        load_cases(read_export(tmp_path, table))


def write_cbis_case(directory, patient, pathology, *, abnormality="mass", mask_name="1-2.dcm"):
    """Write a film, and a mask beside the lesion's crop; return the view and the table's row."""
    view = next(view for view in get_simulated_exam(1).views if view.masses)
    region, pixels = view.masses[0].region, view.pixels.astype(np.uint16)
    name = f"{abnormality[:4].title()}-Training_{patient}_{view.side.name}_{view.view}"
    series = "07-20-2016-DDSM-NA-74994/1.000000-images-24515"
    files = {
        f"{name}/{series}/1-1.dcm": pixels,
        f"{name}_1/{series}/1-1.dcm": pixels[region.box].copy(),
        f"{name}_1/{series}/1-2.dcm": pixels[region.box].copy(),
    }
    files[f"{name}_1/{series}/{mask_name}"] = 255 * region.dense(pixels.shape).astype(np.uint8)
    for path, values in files.items():
        attributes = {"Modality": "MG", "PatientOrientation": view.view.value, "PatientID": name}
        save_dicom(
            directory / "CBIS-DDSM" / path, values, uid.SecondaryCaptureImageStorage, **attributes
        )
    terms = "OVAL,OBSCURED" if abnormality == "mass" else "PLEOMORPHIC,N/A"
    return view, (
        f"{patient},3,{view.side.name},{view.view},1,{abnormality},{terms},4,{pathology},4,"
        f'{name}/1.2/1.3/000000.dcm,{name}_1/1.4/1.5/000000.dcm,"{name}_1/1.4/1.5/000001.dcm\n"'
    )


def write_cmmd(directory, sides="R"):
    """Write one patient, whose right breast has a cancer; return the table's path."""
    for number, side in enumerate(sides, 1):
        view = get_view(side, "CC")
        save_dicom(
            directory / f"CMMD/D1-0001/07-18-2010-NA-NA-79377/1.000000-NA-70244/1-{number}.dcm",
            (view.pixels / view.pixels.max() * 255).astype(np.uint8),
            uid.DigitalMammographyXRayImageStorageForPresentation,
            PatientID="D1-0001",
            StudyInstanceUID="2.25.1",
            ImageLaterality=side,
            ImagerPixelSpacing=[round(value, 4) for value in view.spacing_mm],
            ViewCodeSequence=make_code_sequence("R-10242", scheme="SNM3"),
        )
    workbook = openpyxl.Workbook()
    workbook.active.append(["ID1", "LeftRight", "Age", "number", "abnormality", "classification"])
    workbook.active.append(["D1-0001", "R", 44, 2, "calcification", "Malignant"])
    workbook.save(path := directory / "CMMD_clinicaldata_revision.xlsx")
    return path


@pytest.mark.parametrize("mask_name", ["1-1.dcm", "1-2.dcm"])
def test_cbis_ddsm_finds_the_mask_beside_the_crop(tmp_path, mask_name):
    view, row = write_cbis_case(tmp_path, "P_00001", "BENIGN_WITHOUT_CALLBACK", mask_name=mask_name)
    export = read_export(tmp_path, write_outcomes(tmp_path, CBIS_HEADER, row))
    (case,) = load_cases(export)
    (image,), (lesion,) = case.images, case.lesions
    assert (export.problems, lesion.outcome, image.side) == ([], Outcome.BENIGN, view.side)
    assert image.to_stored(lesion.region.center) == pytest.approx(
        view.masses[0].region.center, abs=1
    )


def test_cmmd_and_rsna_are_read_together_from_their_own_tables(tmp_path):
    rsna_table = write_rsna(tmp_path, "1,106,41,L,CC,61,0,0,0,1,0,B,49,False")
    export = read_export(tmp_path, write_cmmd(tmp_path), rsna_table)
    outcomes = [case.breast_outcomes for case in load_cases(export)]
    assert (outcomes, export.problems) == ([{"L": "normal"}, {"R": "malignant"}], [])


@pytest.fixture
def downloads(tmp_path):
    """The three downloads, as `train --collections` expects them."""
    root = tmp_path / "downloads"
    write_rsna(
        root / "rsna",
        "1,106,41,L,CC,61,1,1,1,0,0,B,49,False",
        "1,106,42,R,MLO,61,0,0,0,,0,B,49,False",
        "1,106,43,R,AT,61,0,0,0,,0,B,49,False",
        "2,107,44,R,CC,50,0,1,0,0,1,,29,True",
        *(f"2,{number},{number},R,CC,50,0,0,0,1,0,,29,False" for number in range(110, 113)),
    ).rename(root / "rsna" / "train.csv")
    directory = root / "cbis-ddsm"
    calcification_header = CBIS_HEADER.replace(
        "mass shape,mass margins", "calc type,calc distribution"
    )
    tables = {
        "mass_case_description_train_set.csv": (CBIS_HEADER, "mass", ["P_00001", "P_00002"]),
        "calc_case_description_train_set.csv": (calcification_header, "calcification", ["P_00001"]),
        "calc_case_description_test_set.csv": (calcification_header, "calcification", ["P_00002"]),
    }
    for name, (header, abnormality, patients) in tables.items():
        rows = [
            write_cbis_case(directory, patient, "MALIGNANT", abnormality=abnormality)[1]
            for patient in patients
        ]
        write_outcomes(directory, header, *rows).rename(directory / name)
    write_cmmd(root / "cmmd", sides="RL")
    return root


def test_downloads_become_the_cases_of_the_default_training(downloads, tmp_path):
    run = TrainingRun(tmp_path / "work")
    prepared = prepare_collections(downloads, run, 2, lambda _: None)
    training, validation = read_public_mammograms(prepared, run)
    cases = {case.patient: case for case in training + validation}
    assert [case.source for case in cases.values() if case.outcome == "normal"] == ["rsna"] * 2
    assert "P_00002" not in cases

    cancer, biopsied, referred = cases["106"], cases["107"], cases["D1-0001"]
    assert (cancer.source, cancer.scanner, cancer.density) == ("rsna", "49", "b")
    assert (biopsied.outcome, biopsied.has_implant) == (Outcome.BENIGN, True)
    assert (referred.source, referred in training) == ("cmmd-views", True)
    for case, side in ((cancer, "L"), (referred, "R")):
        assert sorted(case.breast_outcomes.values()) == ["malignant", "normal"]
        assert case.breast_outcomes[side] is Outcome.MALIGNANT
        assert [image.side for image in case.images if image.id in case.unlocated] == [side]

    region = next(view for view in get_simulated_exam(1).views if view.masses).masses[0].region
    (image,), (lesion,) = cases["P_00001"].images, cases["P_00001"].lesions
    assert (lesion.outcome, lesion.traced, lesion.shape) == (Outcome.MALIGNANT, True, "oval")
    assert image.to_stored(lesion.region.center) == pytest.approx(region.center, abs=1)
    (row,) = read_table(prepared / "cbis-ddsm-calcifications" / "images.csv")
    crop_path = prepared / "cbis-ddsm-calcifications" / "images" / f"{row['image']}.webp"
    assert read_grayscale_image(crop_path).shape == region.mask.shape
    assert (row["morphology"], row["distribution"]) == ("pleomorphic", "na")
    assert (row["split"] == "train") == (cases["P_00001"] in training)


def test_a_full_size_image_is_reduced_once_and_not_kept_in_memory(downloads, tmp_path):
    pixels = np.kron(get_view("R", "CC").pixels, np.ones((6, 6), np.uint16)).astype(np.uint16)
    path = downloads / "rsna" / "train_images" / "107" / "44.dcm"
    save_dicom(path, pixels, uid.DigitalXRayImageStorageForPresentation, PixelSpacing=[0.07, 0.07])
    prepared = prepare_collections(downloads, TrainingRun(tmp_path / "work"), 1, lambda _: None)
    (case,) = (
        case for split in read_public_mammograms(prepared) for case in split if case.has_implant
    )
    assert case.images[0].native_spacing_mm == pytest.approx(0.1, rel=0.001)
    assert len(pickle.dumps(case)) < pixels.nbytes / 10

    resumed = TrainingRun(tmp_path / "work", mapper=lambda *_: pytest.fail("converted again"))
    assert prepare_collections(downloads, resumed, 1, lambda _: None) == prepared


def test_train_converts_downloads_and_omits_only_a_damaged_exam(downloads, tmp_path, monkeypatch):
    patients = set()

    def read_cases(collections, _output_directory, run, **_):
        for split in read_public_mammograms(collections, run):
            patients.update(case.patient for case in split)

    monkeypatch.setattr("breastcad_node.cli.train.train_default_bundle", read_cases)
    (downloads / "rsna" / "train_images" / "110" / "110.dcm").write_bytes(b"truncated")
    run = run_breastcad("train", "--collections", downloads, "--out", tmp_path / "out")
    assert run.exit_code == 0
    assert "left out patient '110': not a DICOM file" in run.stderr
    assert patients == {"106", "107", "111", "112", "P_00001", "D1-0001"}


def test_a_collection_without_its_table_is_rejected(downloads, tmp_path):
    (downloads / "rsna" / "train.csv").unlink()
    with pytest.raises(TrainingError, match=r"neither the owner's train\.csv nor"):
        prepare_collections(downloads, TrainingRun(tmp_path), 1, print)
