from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from breastcad.breast_ct.enhancement import RegistrationError, register_unenhanced
from breastcad.breast_ct.mass_segmentation import MassSegment
from breastcad.breast_ct.normalization import find_breast
from breastcad.core.cases import Outcome
from breastcad.core.geometry import Affine
from breastcad.datasets.simulation.ct_scans import simulate_scan
from tests.support.breast_ct.protocols import CASE, VOLUME, enhance_mass

SEGMENT = MassSegment.from_region(CASE.lesions[0].region, VOLUME.to_patient)


def move_volume(degrees, shift_mm):
    rotation = Rotation.from_euler("y", degrees, degrees=True).as_matrix()
    return replace(VOLUME, to_patient=VOLUME.to_patient.then(Affine.of(rotation, shift_mm)))


def bend_volume():
    """Displace each slice sideways, by up to 4 mm at the nipple, and add 12 HU of drift."""
    shifts = 4 * np.linspace(1, 0, len(VOLUME.hu)) ** 2
    planes = [
        ndimage.shift(plane, (shift, 0), order=1, mode="nearest")
        for plane, shift in zip(VOLUME.hu, shifts, strict=True)
    ]
    return replace(VOLUME, hu=np.array(planes) + np.int16(12))


@pytest.mark.parametrize(
    "make_unenhanced",
    [lambda: move_volume(5, (4, -3, 5)), lambda: move_volume(0, (300, 0, 40)), bend_volume],
    ids=["rigid motion", "another origin", "deformation and drift"],
)
def test_enhancement_is_measured_despite_motion(make_unenhanced):
    registered = register_unenhanced(find_breast(enhance_mass(60)), make_unenhanced())
    assert registered.measure_enhancement(SEGMENT) == pytest.approx(60, abs=5)


def test_another_breast_is_not_registered():
    other = simulate_scan(8, outcome=Outcome.NORMAL, shape=VOLUME.hu.shape, spacing_mm=1)
    with pytest.raises(RegistrationError, match="does not match"):
        register_unenhanced(find_breast(VOLUME), other.images[0])
