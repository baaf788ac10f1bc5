import numpy as np
import pytest

from breastcad.breast_ct.located_masses import extract_located_masses
from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.geometry import Affine, Region
from breastcad.core.images import Volume
from breastcad.datasets.lidc import LungCrop, find_contradictory_labels


def test_a_crop_with_thick_slices_is_cut_at_its_true_size_with_air_beyond():
    mask = np.zeros((5, 40, 40), bool)
    mask[1:4, 15:25, 15:25] = True
    hu = np.where(mask, 50, -850).astype(np.int16)
    crop = Volume("crop", None, hu, Affine.of(np.diag([0.7, 0.7, 2.5])[:, ::-1], np.zeros(3)))
    lesion = Lesion("crop", Region.from_mask(mask), Outcome.BENIGN)
    case = LabeledCase("1", "lidc", Outcome.BENIGN, (crop,), (lesion,))
    (mass,) = extract_located_masses(case, scale=LungCrop)
    axial, inside = mass.patches[2], mass.masks[2]
    assert inside.sum() * 0.273**2 == pytest.approx(7 * 7, rel=0.05)
    assert [axial[64, 64], axial[64, 30], axial[0, 0]] == pytest.approx(
        [0.6, 0.2, 0.133], abs=0.001
    )


def test_only_a_malignant_vote_with_a_low_rating_is_contradicted(tmp_path):
    (tmp_path / "nodules.csv").write_text("file,malignant,malignancy_rating\na,1,2\nb,1,3\nc,0,1\n")
    assert find_contradictory_labels(tmp_path) == {"a"}
