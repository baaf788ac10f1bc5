from dataclasses import replace

import numpy as np
import pytest
import torch

from breastcad.breast_ct.pipeline import CtModels, analyze_volume
from breastcad.breast_ct.training.ct_recipes import (
    CT_STANDARD_RECIPE,
    DETECTOR_SCHEDULE,
    adapt_voxel_schedule,
    apply_ct_recipe,
)
from breastcad.breast_ct.training.score_calibration import fit_bands
from breastcad.breast_ct.training.train_models import recalibrate_ct, train_ct
from breastcad.core.cases import Outcome
from breastcad.core.errors import TrainingError
from breastcad.datasets.simulation.ct_scans import simulate_scan
from breastcad.training.recipe import STANDARD_RECIPE, Schedule
from breastcad.training.run import TrainingRun
from tests.support.recipes import TRIAL_RECIPE

SHORT_SCHEDULE = Schedule(step_count=2, batch_size=2)
RECIPE = replace(
    TRIAL_RECIPE,
    detector=SHORT_SCHEDULE,
    segmenter=SHORT_SCHEDULE,
    hybrid=SHORT_SCHEDULE,
    fusion=SHORT_SCHEDULE,
)


def simulate_scans(seeds, outcomes=(Outcome.BENIGN, Outcome.MALIGNANT)):
    return [
        simulate_scan(seed, outcome=outcomes[seed % 2], shape=(56, 70, 72), spacing_mm=0.9)
        for seed in seeds
    ]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    run = TrainingRun(tmp_path_factory.mktemp("ct"), recipe=RECIPE)
    return run, *train_ct(simulate_scans(range(4)), simulate_scans(range(4, 8)), run)


def test_training_reports_figures_and_evidence(trained):
    _, models, figures = trained
    assert figures[0].data == "4 simulated validation scans with 4 masses of 6 mm or more"
    assert {figure.measure: figure.value for figure in figures}["False marks per breast"] <= 0.5
    assert (
        "simulated scans and have not been validated on patients' breast CT" in models.spec.evidence
    )
    assert not any(module.training for module in models.modules())


def test_resumed_run_reads_no_scan_and_gives_the_same_models(trained):
    run, models, figures = trained
    resumed, resumed_figures = train_ct([None] * 4, [None] * 4, run)
    assert (resumed.spec, resumed_figures) == (models.spec, figures)
    torch.testing.assert_close(resumed.state_dict(), models.state_dict(), rtol=0, atol=0)


def test_reloaded_models_rank_and_cue_the_same_findings(trained):
    _, models, _ = trained
    reloaded = CtModels(models.spec)
    reloaded.load_state_dict(models.state_dict())
    (case,) = simulate_scans([9])
    (volume,) = case.images
    findings = analyze_volume(volume, models).findings

    assert [finding.lesion for finding in findings] == list(range(1, len(findings) + 1))
    assert 1 >= findings[0].score >= findings[-1].score >= 0
    for finding, other in zip(findings, analyze_volume(volume, reloaded).findings, strict=True):
        assert finding.cued == (finding.score > models.spec.threshold)
        assert other.center_mm == pytest.approx(finding.center_mm, abs=0.05)
        assert (other.region is None) == (finding.region is None)
        assert other.score == pytest.approx(finding.score, abs=0.01)


@pytest.mark.parametrize("effort", [0.5, 2])
def test_effort_multiplies_the_steps_of_every_network(effort, tmp_path):
    recipe = replace(STANDARD_RECIPE, name=f"standard × {effort}", effort=effort)
    adapted = apply_ct_recipe(TrainingRun(tmp_path, recipe=recipe), CT_STANDARD_RECIPE).recipe
    detector = adapt_voxel_schedule(DETECTOR_SCHEDULE, adapted, fine_tuning=False)
    assert detector.step_count == effort * DETECTOR_SCHEDULE.step_count
    assert adapted.hybrid.step_count == effort * CT_STANDARD_RECIPE.hybrid.step_count


@pytest.mark.parametrize(("scan_count", "low_below"), [(40, 0.22), (10, 0)])
def test_low_band_holds_at_most_5_percent_of_cancers(scan_count, low_below):
    scans = [
        {
            "score": np.array([0.2 + index / 100]),
            "false_scores": np.array([index / 200]),
            "malignant": np.ones(1),
            "long_axis_mm": np.array([10]),
        }
        for index in range(scan_count)
    ]
    bands = fit_bands(scans, specific=0.6, balanced=0.3)
    assert bands.low_below == pytest.approx(low_below)
    assert bands.elevated_above >= 0.3


def test_scans_without_masses_are_rejected(tmp_path):
    normal = simulate_scans([0], [Outcome.NORMAL])
    with pytest.raises(TrainingError, match="needs outlined masses"):
        train_ct(normal, normal, TrainingRun(tmp_path, recipe=RECIPE))


def find_changed_networks(models, start):
    before = start.state_dict()
    names = (name for name, value in models.state_dict().items() if not value.equal(before[name]))
    return {".".join(name.split(".")[: 1 + name.startswith("char")]) for name in names}


def relabel_lesions(case, **changes):
    return replace(case, lesions=tuple(replace(lesion, **changes) for lesion in case.lesions))


@pytest.mark.parametrize(
    ("relabel", "expected_networks"),
    [
        (
            lambda case: case,
            {"detector", "segmenter", "verifier", "characterizer.unet", "characterizer.hybrid"},
        ),
        (lambda case: relabel_lesions(case, traced=False, outcome=None), {"detector"}),
        (lambda case: replace(case, lesions=(), unlocated={case.images[0].id}), set()),
    ],
    ids=["outlines and outcomes", "positions only", "outcomes only"],
)
def test_fine_tuning_changes_only_networks_that_have_labels(
    trained, tmp_path, relabel, expected_networks
):
    _, start, _ = trained
    site = [replace(relabel(case), source="a scanner") for case in simulate_scans(range(10, 15))]
    models, figures = train_ct(
        site[:4], site[4:], TrainingRun(tmp_path, recipe=RECIPE), start=start
    )
    assert find_changed_networks(models, start) == expected_networks
    assert models.spec.characterizer == start.spec.characterizer
    assert bool(figures) == bool(expected_networks)
    assert ("patients'," in models.spec.evidence) == bool(expected_networks)


def test_recalibration_changes_no_weight_and_preserves_the_original(trained, tmp_path):
    _, start, _ = trained
    spec = start.spec
    models, figures = recalibrate_ct(
        start, simulate_scans([20, 21], [Outcome.NORMAL] * 2), TrainingRun(tmp_path)
    )
    assert (find_changed_networks(models, start), start.spec) == (set(), spec)
    assert models.spec.detection_weights != spec.detection_weights
    assert [figure.measure for figure in figures] == ["False marks per breast"]
