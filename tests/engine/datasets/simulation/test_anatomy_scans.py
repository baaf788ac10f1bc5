from dataclasses import replace

import numpy as np
import pytest
import SimpleITK
from scipy import ndimage

from breastcad.core.cases import Outcome
from breastcad.core.errors import TrainingError
from breastcad.core.volumetric import erode_mask
from breastcad.datasets.breast_anatomy import Tissue, read_breast_anatomy
from breastcad.datasets.simulation.anatomy_scans import MassLibrary, simulate_anatomy_scan
from breastcad.datasets.simulation.mass_insertion import FAT_HU, MassPlan, insert_mass
from breastcad.datasets.simulation.mass_models import ConfluentMass, DonorMass, OutlineMass

SPACING_MM = (1.5, 1.25, 1.25)


def draw_labels():
    """Return two breasts on a chest wall, the first with a cancer and a speck of tumor."""
    slices, rows, columns = np.ogrid[:48, :72, :136]

    def make_ellipsoid(center, radii):
        pairs = zip((slices, rows, columns), center, radii, strict=True)
        return sum(((axis - middle) / radius) ** 2 for axis, middle, radius in pairs) < 1

    def make_breasts(radii):
        return make_ellipsoid((40, 36, 34), radii) | make_ellipsoid((40, 36, 102), radii)

    layers = {
        Tissue.MALIGNANT_TUMOR: make_ellipsoid((24, 30, 34), (4, 6, 3))
        | make_ellipsoid((30, 50, 34), (1, 1, 1)),
        Tissue.MUSCLE: slices >= 44,
        Tissue.GLAND: make_breasts((24, 14, 14)) & (slices < 38),
        Tissue.FAT: make_breasts((34, 28, 28)) | (slices >= 40),
        Tissue.SKIN: make_breasts((36, 30, 30)) | (slices >= 38),
    }
    return np.select(list(layers.values()), list(layers)).astype(np.uint8)


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    directory = tmp_path_factory.mktemp("anatomy")
    image = SimpleITK.GetImageFromArray(draw_labels())
    image.SetSpacing(SPACING_MM[::-1])
    for index in range(5):
        SimpleITK.WriteImage(image, directory / f"exam_{index}.nii.gz")
    return directory


def test_women_are_split_and_each_breast_has_its_tumors(collection, tmp_path):
    splits = [read_breast_anatomy(collection, name) for name in ("train", "validation", "test")]
    patients = [{breast.patient for breast in split} for split in splits]
    assert list(map(len, patients)) == [3, 1, 1]
    assert len(set.union(*patients)) == 5
    first, second = splits[2]
    assert first.spacing_mm == pytest.approx(SPACING_MM)
    assert ([tumor.outcome for tumor in first.tumors], second.tumors) == ([Outcome.MALIGNANT], ())
    with pytest.raises(TrainingError, match="expected at least 5"):
        read_breast_anatomy(tmp_path, "train")


@pytest.mark.parametrize("seed", range(4))
def test_scan_keeps_her_tumor_and_contrast_changes_only_attenuation(collection, seed):
    breast, _ = read_breast_anatomy(collection, "test")
    library = MassLibrary.from_collections([breast])
    plain, enhanced = (
        simulate_anatomy_scan(seed, breast, library, masses=2, contrast=contrast)
        for contrast in (False, True)
    )
    (volume,), own = plain.images, plain.lesions[0].region
    expected_mm3 = breast.tumors[0].region.size * np.prod(SPACING_MM)
    assert own.size * volume.to_patient.steps.prod() == pytest.approx(expected_mm3, rel=0.1)
    assert len(plain.lesions) > 1
    for before, after in zip(plain.lesions, enhanced.lesions, strict=True):
        assert np.array_equal(before.region.points, after.region.points)
    rise_hu = enhanced.images[0].hu[own.box] - volume.hu[own.box]
    assert rise_hu[own.mask].mean() > 15


def test_moved_tumor_keeps_its_volume_and_outline_its_proportions():
    rng, spacing_mm = np.random.default_rng(0), np.full(3, 0.5)
    donor = DonorMass(np.ones((12, 6, 8), bool), np.ones(3), Outcome.BENIGN)
    volumes_mm3 = [donor.render(rng, 12, spacing_mm).body.sum() / 8 for _ in range(10)]
    assert np.mean(volumes_mm3) == pytest.approx(donor.mask.sum(), rel=0.12)
    disk = np.hypot(*np.indices((101, 101)) - 50) < 45
    sphere = OutlineMass.from_mask(disk, Outcome.BENIGN).render(rng, 20, spacing_mm)
    assert sphere.body.sum() / 8 == pytest.approx(np.pi / 6 * 20**3, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_confluent_mass_is_one_body_and_a_necrotic_one_enhances_at_its_rim(seed):
    rng = np.random.default_rng(seed)
    mass = ConfluentMass().render(rng, 50, np.ones(3))
    assert ndimage.label(mass.body, np.ones((3, 3, 3)))[1] == 1
    hu = np.full(mass.body.shape, FAT_HU, np.int16)
    plan = replace(MassPlan(ConfluentMass(), 50), enhancement=0.5, core_fraction=0.6)
    insert_mass(rng, hu, mass, plan, np.divide(hu.shape, 2))
    depth = ndimage.distance_transform_edt(mass.body)
    rim = erode_mask(mass.body, 1) & (depth < 3)
    assert hu[rim].mean() > hu[depth > 0.8 * depth.max()].mean() + 50
