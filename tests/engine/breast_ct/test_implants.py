import numpy as np
import pytest

from breastcad.breast_ct.implants import is_implant
from breastcad.breast_ct.mass_segmentation import MassSegment
from breastcad.core.geometry import Affine, Region

TO_PATIENT = Affine.of(np.diag([1, 0.8, 0.8]), np.zeros(3))
POINTS_MM = TO_PATIENT(np.moveaxis(np.indices((70, 130, 130)), 0, -1) - (35, 65, 65))


@pytest.mark.parametrize(
    ("radii_mm", "lobes", "expected"),
    [
        ((18, 45, 45), 0, True),
        ((18, 40, 40), 0.25, False),
        ((30, 33, 33), 0, False),
        ((18, 25, 45), 0, False),
        ((10, 22, 22), 0, False),
    ],
    ids=["implant", "lobed", "sphere", "oval", "small"],
)
def test_only_a_wide_smooth_disk_is_an_implant(radii_mm, lobes, expected):
    waves = np.cos(5 * np.arctan2(POINTS_MM[..., 1], POINTS_MM[..., 2]))
    inside = np.linalg.norm(POINTS_MM / radii_mm, axis=-1) < 1 + lobes * waves
    assert is_implant(MassSegment.from_region(Region.from_mask(inside), TO_PATIENT)) is expected
