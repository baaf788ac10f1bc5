import csv
import pickle

import numpy as np
import pytest

from breastcad.core.cases import Outcome
from breastcad.core.categories import Density, FindingKind, MassMargin, MassShape, Side
from breastcad.core.errors import TrainingError
from breastcad.datasets.birads_terms import parse_margin, parse_shape
from breastcad.datasets.cbis_calcifications import read_cbis_calcifications
from breastcad.datasets.cbis_ddsm import read_cbis_ddsm
from breastcad.datasets.cdd_cesm import read_cdd_cesm
from breastcad.datasets.cmmd import read_cmmd
from breastcad.datasets.collection_files import read_table
from breastcad.datasets.mias import read_mias
from breastcad.datasets.rsna import read_rsna


@pytest.fixture
def make_excerpt(shared_data, tmp_path):
    """Return a function that links a collection, with only `patients`, all in the train split."""

    def make(collection, *patients, table="images.csv"):
        for path in (shared_data / collection).iterdir():
            if path.name != table:
                (tmp_path / path.name).symlink_to(path)
        rows = read_table(shared_data / collection / table)
        with (tmp_path / table).open("w") as file:
            writer = csv.DictWriter(file, rows[0] | {"split": ""})
            writer.writeheader()
            writer.writerows(row | {"split": "train"} for row in rows if row["patient"] in patients)
        return tmp_path

    return make


def get_image_lesions(case, image_id):
    return [lesion for lesion in case.lesions if lesion.image_id == image_id]


def test_a_cbis_mass_maps_back_to_its_box_and_has_its_terms(make_excerpt):
    (case,) = read_cbis_ddsm(make_excerpt("cbis-ddsm", "P_00001"), "train")
    (lesion,) = case.get_lesions(case.images[0])
    assert (case.outcome, lesion.traced) == (Outcome.MALIGNANT, True)
    assert (lesion.shape, lesion.margin) == (MassShape.IRREGULAR, MassMargin.SPICULATED)
    assert case.images[0].to_stored(lesion.region.center) == pytest.approx([442.5, 122.6], abs=10)


def test_a_mias_circle_keeps_its_center_and_is_not_traced(make_excerpt):
    benign, normal = read_mias(make_excerpt("mias", "M001", "M002", table="findings.csv"))
    right = benign.images[1]
    (lesion,) = benign.get_lesions(right)
    assert (right.side, lesion.traced) == (Side.RIGHT, False)
    assert right.to_stored(lesion.region.center) == pytest.approx([744, 522], abs=1)
    assert (normal.outcome, normal.lesions) == (Outcome.NORMAL, ())


def test_a_cdd_cesm_asymmetry_is_not_a_mass(make_excerpt):
    (case,) = read_cdd_cesm(make_excerpt("cdd-cesm", "P102"), "train")
    assert case.lesions
    assert not any(lesion.is_mass for lesion in case.lesions)


def test_a_cdd_cesm_mass_is_separated_from_thickened_skin(make_excerpt):
    (case,) = read_cdd_cesm(make_excerpt("cdd-cesm", "P188"), "train")
    mass, skin = get_image_lesions(case, "P188_R_DM_MLO")
    assert (mass.is_mass, mass.traced, mass.margin) == (True, True, MassMargin.SPICULATED)
    assert (skin.is_mass, skin.outcome) == (False, None)
    image = next(image for image in case.images if image.id == mass.image_id)
    assert image.pixels[mass.region.dense(image.pixels.shape)].mean() > np.percentile(
        image.pixels[image.breast], 80
    )


def test_cdd_cesm_calcifications_beside_a_mass_are_not_masses(make_excerpt):
    (case,) = read_cdd_cesm(make_excerpt("cdd-cesm", "P292"), "train")
    lesions = get_image_lesions(case, "P292_R_DM_MLO")
    assert len(lesions) > 10
    assert [lesion for lesion in lesions if lesion.is_mass] == lesions[:1]


def test_an_rsna_cancer_has_an_outcome_per_breast_and_bright_tissue(make_excerpt, shared_data):
    row = next(
        row
        for row in read_table(shared_data / "rsna" / "images.csv")
        if (row["inverted"], row["outcome"]) == ("1", "malignant")
    )
    (case,) = read_rsna(make_excerpt("rsna", row["patient"]), "train")
    assert case.breast_outcomes[Side(row["side"])] is Outcome.MALIGNANT
    assert row["image"] in case.unlocated
    assert case.scanner == row["machine"]
    for image in case.images:
        stored = image.source.load()
        assert np.median(stored[:, [0, -1]], axis=0).min() < 20
        assert stored[tuple(image.to_stored(np.argwhere(image.breast).mean(0)).astype(int))] > 50


def test_a_pickled_rsna_case_is_resampled_from_its_file(make_excerpt):
    (case,) = pickle.loads(pickle.dumps(read_rsna(make_excerpt("rsna", "25"), "train")))
    assert (case.outcome, case.density, case.unlocated) == (Outcome.NORMAL, Density.B, set())
    image = case.images[0]
    fine = image.resample(0.2)
    assert fine.pixels.shape == pytest.approx(np.multiply(image.pixels.shape, 2), abs=2)
    assert fine.pixels.mean() == pytest.approx(image.pixels.mean(), abs=0.01)


def test_a_cmmd_crop_has_a_mask_of_its_own_size(make_excerpt):
    (crop,) = read_cmmd(make_excerpt("cmmd", "D1-0001"), "train")
    assert (crop.outcome, crop.kinds) == (Outcome.BENIGN, {FindingKind.CALCIFICATIONS})
    assert crop.mask.shape == crop.pixels.shape
    assert 0 < crop.mask.mean() < 1


def test_the_most_suspicious_term_of_a_description_is_used():
    assert parse_margin(["OBSCURED", "ILL_DEFINED", "SPICULATED"]) is MassMargin.SPICULATED
    assert parse_shape(["LOBULATED", "LYMPH_NODE"]) is MassShape.OVAL
    assert parse_shape(["microlobulated"]) is None


def test_a_missing_table_is_named(tmp_path):
    with pytest.raises(TrainingError, match=r"findings\.csv is missing"):
        read_mias(tmp_path)


def test_cdd_cesm_outlines_of_microcalcifications_exclude_skin_and_coarse_ones(make_excerpt):
    (case,) = read_cdd_cesm(make_excerpt("cdd-cesm", "P306"), "train")
    flags = [lesion.has_calcifications for lesion in get_image_lesions(case, "P306_L_DM_MLO")]
    assert flags == [False] * 3 + [True] * 5


def test_cbis_calcifications_are_typically_benign_only_without_fine_morphology(make_excerpt):
    directory = make_excerpt("cbis-ddsm-calcifications", "P_00008", "P_01522")
    morphologies = [row["morphology"] for row in read_table(directory / "images.csv")]
    flags = [crop.is_typically_benign for crop in read_cbis_calcifications(directory, "train")]
    assert set(zip(morphologies, flags, strict=True)) == {("na", True), ("pleomorphic", False)}
