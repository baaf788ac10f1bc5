"""The default bundle's CT models, mostly on scans that are independent of the simulator."""

from copy import deepcopy

import numpy as np
import pytest

from breastcad.breast_ct.pipeline import analyze_volume
from breastcad.breast_ct.scan_scoring import compute_region_dice
from breastcad.bundle.model_bundle import Bundle
from breastcad.core.cases import Outcome
from breastcad.core.marks import Mark
from breastcad.datasets.simulation.ct_scans import reorient_scan, simulate_scan
from tests.support.analytic_exam import make_volume
from tests.support.breast_ct.phantoms import make_phantom
from tests.support.breast_ct.victre import make_victre_scan
from tests.support.environment import SHARED_DATA


@pytest.fixture(scope="module")
def models():
    return Bundle.load().ct


def find_cued(volume, models, **options):
    return [
        finding for finding in analyze_volume(volume, models, **options).findings if finding.cued
    ]


@pytest.mark.parametrize("implant_hu", [None, 10, 130], ids=["natural", "saline", "silicone"])
def test_skin_nipple_chest_wall_table_and_implant_are_not_cued(models, implant_hu):
    volume, _ = make_phantom(implant_hu=implant_hu)
    findings = find_cued(volume, models)
    assert len(findings) <= 1
    for finding in findings:  # Only an island of gland, some of which are as round as a mass.
        depth_mm, *across_mm = finding.center_mm
        assert finding.long_axis_mm < 12
        assert 4 < depth_mm < 62
        assert np.hypot(*across_mm) < 36


def test_spiculated_masses_score_higher_malignancy_than_smooth_ones(models):
    scores = {0: [], 40: []}
    for spicule_count, malignancies in scores.items():
        for diameter_mm in (8, 18, 50):
            volume, body = make_phantom(diameter_mm=diameter_mm, spicule_count=spicule_count)
            finding = find_cued(volume, models)[0]
            assert compute_region_dice(finding.region, body) > 0.85
            assert finding.long_axis_mm == pytest.approx(diameter_mm, rel=0.25)
            malignancies.append(finding.malignancy)
    assert min(scores[40]) > max(scores[0])


def test_findings_are_invariant_to_stored_axis_order_and_direction(models):
    case = simulate_scan(9, outcome=Outcome.MALIGNANT, shape=(100, 140, 144))
    sagittal = reorient_scan(case, axes=(2, 1, 0), flips=(0, 2))
    (first,), (second,) = (find_cued(each.images[0], models) for each in (case, sagittal))
    assert second.center_mm == pytest.approx(first.center_mm, abs=0.05)
    assert second.volume_mm3 == pytest.approx(first.volume_mm3, rel=0.01)
    assert second.score == pytest.approx(first.score, abs=0.01)


def test_each_mark_is_cued_once_and_leaves_detections_unchanged(models):
    volume, body = make_phantom(diameter_mm=14)
    on_fat = volume.to_patient.inverse([20, -40, 0])
    marks = [
        Mark(image_id=volume.id, center=body.center + 3),
        Mark(image_id=volume.id, center=body.center, diameter_mm=14),
        Mark(image_id=volume.id, center=on_fat),
        Mark(image_id="another series", center=on_fat[::-1]),
    ]
    (unmarked,) = find_cued(volume, models)
    mass, fat = find_cued(volume, models, marks=marks)
    assert (unmarked.marked, mass.marked, fat.marked) == (False, True, True)
    assert mass.score == unmarked.score
    assert mass.center_mm == pytest.approx(volume.to_patient(mass.region.center))
    assert volume.to_patient.inverse(fat.center_mm) == pytest.approx(on_fat, abs=6)
    assert fat.score < models.spec.threshold


@pytest.mark.parametrize("diameter_mm", [None, 12])
def test_finding_is_a_point_where_the_segmenter_finds_nothing(models, diameter_mm):
    models = deepcopy(models)
    models.segmenter.output.weight.data.zero_()
    models.segmenter.output.bias.data.fill_(-20)
    volume = make_volume()
    mark = Mark(image_id=volume.id, center=np.array([30.0, 50, 30]), diameter_mm=diameter_mm)
    findings = analyze_volume(volume, models, marks=[mark]).findings
    for finding in findings:
        assert (finding.region, finding.long_axis_mm, finding.volume_mm3) == (None, None, None)
        assert finding.measurements == {}
    (marked,) = (finding for finding in findings if finding.marked)
    assert marked.center_mm == pytest.approx(volume.to_patient(mark.center), abs=0.5)


@pytest.mark.skipif(not (SHARED_DATA / "victre").is_dir(), reason="the VICTRE data set is absent")
def test_victre_mass_is_detected_and_segmented(models):
    volume, mass = make_victre_scan(SHARED_DATA, scanner="spiral", site="against gland")
    best = find_cued(volume, models)[0]
    assert compute_region_dice(best.region, mass.region) > 0.8
