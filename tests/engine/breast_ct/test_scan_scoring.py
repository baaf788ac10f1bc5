import numpy as np

from breastcad.breast_ct.scan_scoring import compute_scan_figures, score_scan
from breastcad.core.cases import Lesion, Outcome
from breastcad.core.findings import VolumeFinding
from breastcad.core.geometry import Affine, Region
from breastcad.core.images import Volume

VOLUME = Volume("scan", None, np.zeros((1, 1, 1), np.int16), Affine.of(np.eye(3), np.zeros(3)))


def make_cube_region(start, width=8):
    return Region((start, 0, 0), np.ones((width,) * 3, bool))


def make_finding(region, score):
    return VolumeFinding(
        image_id="scan",
        lesion=1,
        detection=score,
        malignancy=0.5,
        score=score,
        cued=True,
        long_axis_mm=8,
        center_mm=region.center,
        region=region,
        volume_mm3=region.size,
    )


def test_misses_count_against_sensitivity_and_second_hits_are_not_false():
    masses = [
        Lesion("scan", region, Outcome.BENIGN)
        for region in (make_cube_region(0), make_cube_region(20), make_cube_region(40, 3))
    ]
    findings = [
        make_finding(make_cube_region(2), 0.9),
        make_finding(make_cube_region(1), 0.8),
        make_finding(make_cube_region(60), 0.7),
    ]
    scans = [
        score_scan(findings, masses, VOLUME),
        score_scan([make_finding(make_cube_region(0), 0.2)], [], VOLUME),
    ]
    figures = compute_scan_figures(scans, threshold=0.5, data="Two scans")
    assert {figure.data for figure in figures} == {"Two scans with 2 masses of 6 mm or more"}
    assert {figure.measure: figure.value for figure in figures} == {
        "Share of masses cued": 0.5,
        "False marks per breast": 0.5,
        "Share of masses found at one false mark per breast": 0.5,
        "3D Dice": 0.75,
    }
