"""Training of the breast CT models from a sequence of labeled scans."""

import hashlib
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn

from breastcad.breast_ct.mass_detection import SearchNetworks
from breastcad.breast_ct.nine_views import VIEW_SPACING_MM
from breastcad.breast_ct.pipeline import CtModels
from breastcad.breast_ct.scan_scoring import compute_scan_figures
from breastcad.breast_ct.spec import CtSpec, SearchSpec
from breastcad.breast_ct.training.ct_recipes import CT_STANDARD_RECIPE, UNET_WIDTH, apply_ct_recipe
from breastcad.breast_ct.training.hard_examples import mine_false_candidates
from breastcad.breast_ct.training.scan_examples import extract_scan_examples
from breastcad.breast_ct.training.score_calibration import (
    PRIOR_DETECTION_WEIGHTS,
    PRIOR_MALIGNANCY_WEIGHTS,
    ValidationScan,
    calibrate_spec,
)
from breastcad.breast_ct.training.voxel_networks import (
    train_detector,
    train_segmenter,
    train_verifier,
)
from breastcad.characterization.image_branch import make_image_backbone_spec
from breastcad.characterization.mass_examples import MassExamples
from breastcad.characterization.training import (
    evaluate_characterizer,
    train_characterizer,
    tune_characterizer,
)
from breastcad.core.cases import LabeledCase
from breastcad.core.errors import TrainingError
from breastcad.core.images import Volume
from breastcad.datasets.simulation.ct_scans import SOURCE as SIMULATOR_SOURCE
from breastcad.evaluation.figures import Figure
from breastcad.networks.compute import to_array
from breastcad.training.run import Arrays, TrainingRun

Scans = Sequence[LabeledCase[Volume]]

_SEARCH_SPEC = SearchSpec(
    widths=(16, 32, 64),
    gland_contrast=True,
    reflected_search=False,
    verifier_voxels=32,
    merges_confluent=True,
)
_VIEW_STRIDE = 2  # The 2D networks downsample each view. The descriptors use every pixel.
_INITIAL_THRESHOLD = 0.3
_MAX_CHARACTERIZER_MASSES = 800

_SIMULATED_EVIDENCE = (
    "The breast CT models were trained on simulated scans and have not been validated on "
    "patients' breast CT."
)
_PATIENT_EVIDENCE = (
    "The breast CT models were trained on scans that include patients', and checked only on the "
    "validation scans of their own training run."
)


def train_ct(
    training: Scans, validation: Scans, run: TrainingRun, *, start: CtModels | None = None
) -> tuple[CtModels, list[Figure]]:
    """Train the models; return them and their figures on `validation`, which sets the threshold.

    Each case has one scan. Cases are read one at a time, and not again once `run` has cached
    them. With `start`, its networks are fine-tuned, except those that the labels cannot train.
    """
    run = apply_ct_recipe(run, CT_STANDARD_RECIPE)
    extract = partial(extract_scan_examples, spec=start.spec if start else _SEARCH_SPEC)
    scans_by_index = _map_scans(training, extract, run, "training")
    scans = list(scans_by_index.values())
    validation_scans = list(_map_scans(validation, extract, run, "validation").values())
    traced_counts = [
        sum(scan["traced"].sum() for scan in part) for part in (scans, validation_scans)
    ]
    if not start and not all(traced_counts):
        raise TrainingError(
            "breast CT needs outlined masses for both training and validation, but training has "
            f"{traced_counts[0]} and validation has {traced_counts[1]}"
        )
    usable_scans = [scan for scan in scans if scan["located"] or scan["traced"].size]
    evidence = start.spec.evidence if start else _SIMULATED_EVIDENCE
    if any(scan["source"] != SIMULATOR_SOURCE for scan in usable_scans):
        evidence = _PATIENT_EVIDENCE

    networks = _train_search_networks(training, scans_by_index, run, start)
    masses = _sample_diagnosed_masses(scans, run.seed)
    validation_masses = _sample_diagnosed_masses(validation_scans, run.seed)
    characterizer_run = run.for_stage("characterizer")
    if start:
        characterizer = tune_characterizer(start.characterizer, masses, characterizer_run)
    else:
        characterizer = train_characterizer(
            masses,
            validation_masses,
            characterizer_run,
            backbone=make_image_backbone_spec(_VIEW_STRIDE * VIEW_SPACING_MM),
            unet_width=UNET_WIDTH,
            unet_stride=_VIEW_STRIDE,
            image_stride=_VIEW_STRIDE,
        )
    view_figures = evaluate_characterizer(characterizer, validation_masses)

    if start:
        spec = start.spec.model_copy(update={"evidence": evidence})
    else:
        spec = CtSpec(
            **dict(_SEARCH_SPEC),
            characterizer=characterizer.spec,
            detection_weights=PRIOR_DETECTION_WEIGHTS,
            malignancy_weights=PRIOR_MALIGNANCY_WEIGHTS,
            threshold=_INITIAL_THRESHOLD,
            evidence=evidence,
        )
    models = CtModels(spec)
    models.detector, models.segmenter = networks.detector, networks.segmenter
    models.verifier = networks.verifier
    models.characterizer = characterizer
    models, figures = recalibrate_ct(models, validation, run)
    if "dice" in view_figures:
        data = f"{view_figures['masses']} masses of the validation scans"
        figures.append(Figure(measure="Dice per view", data=data, value=view_figures["dice"]))
    return models, figures


def recalibrate_ct(
    models: CtModels, cases: Scans, run: TrainingRun
) -> tuple[CtModels, list[Figure]]:
    """Return a copy of `models` with its scores, thresholds and bands fitted to `cases`.

    The cases must not have trained the networks. Scans with an unlocated mass are excluded; if
    none remains, the copy is unchanged and there are no figures.
    """
    models = deepcopy(models)
    stage_name = f"calibration-{_compute_digest(models, models.spec.detection_weights)}"
    examined = _map_scans(cases, partial(ValidationScan.from_case, models=models), run, stage_name)
    scans = [scan for scan in examined.values() if scan.is_located]
    if not scans:
        return models, []
    models.spec = calibrate_spec(models.spec, scans)
    are_simulated = all(scan.source == SIMULATOR_SOURCE for scan in scans)
    data = f"{len(scans)} {'simulated ' if are_simulated else ''}validation scans"
    scored_scans = [scan.score(models.spec) for scan in scans]
    return models, compute_scan_figures(scored_scans, models.spec.threshold, data=data)


def _train_search_networks(
    cases: Scans, scans: dict[int, Arrays], run: TrainingRun, start: CtModels | None
) -> SearchNetworks:
    """Train the detector and the segmenter, and then the verifier on their false positives.

    From scratch, each network starts from the weights of the one before it.
    """
    fine_tuning = start is not None
    torch.manual_seed(run.seed)
    networks = deepcopy(start) if start else SearchNetworks(_SEARCH_SPEC)
    located_scans = [scan for scan in scans.values() if scan["located"]]
    if any(scan["mass_labels"].any() for scan in located_scans):
        train_detector(networks.detector, located_scans, run, fine_tuning=fine_tuning)
    cubes = {
        (scan_index, mass_index): scan["cubes"][mass_index]
        for scan_index, scan in scans.items()
        for mass_index in np.flatnonzero(scan["traced"])
    }
    if not cubes:
        return networks
    if not fine_tuning:
        networks.segmenter.load_state_dict(networks.detector.state_dict())
    segmenter_run = run.for_stage("segmenter")
    train_segmenter(networks.segmenter, [*cubes.values()], segmenter_run, fine_tuning=fine_tuning)
    if not fine_tuning:
        networks.verifier.load_state_dict(networks.segmenter.state_dict())

    mine = partial(mine_false_candidates, networks=networks.eval())
    mined = _map_scans(cases, mine, run, "negatives")
    masses = [
        (cube, mined[scan_index]["mass_logits"][mass_index])
        for (scan_index, mass_index), cube in cubes.items()
        if scan_index in mined
    ]
    negatives = [
        pair for scan in mined.values() for pair in zip(scan["cubes"], scan["logits"], strict=True)
    ]
    if masses and negatives:
        train_verifier(
            networks.verifier,
            masses,
            negatives,
            run.for_stage("verifier"),
            cube_voxels=networks.search_spec.verifier_voxels,
            fine_tuning=fine_tuning,
        )
    return networks


def _map_scans[Result](
    cases: Scans,
    compute: Callable[[LabeledCase[Volume], Volume], Result],
    run: TrainingRun,
    stage_name: str,
) -> dict[int, Result]:
    """Apply `compute` to the scan of each of `cases`; return the cached results by index."""

    def compute_case(index: int) -> Result:
        case = cases[index]
        if len(case.images) != 1:
            raise TrainingError(
                f"breast CT case {index + 1} has {len(case.images)} scans, expected 1"
            )
        return compute(case, case.images[0])

    description = f"Breast CT {stage_name.partition('-')[0]}"
    return run.map_items(stage_name, compute_case, range(len(cases)), description)


def _compute_digest(models: nn.Module, *settings: object) -> str:
    weights = b"".join(to_array(tensor).tobytes() for tensor in models.state_dict().values())
    return hashlib.sha256(weights + repr(settings).encode()).hexdigest()[:8]


def _sample_diagnosed_masses(scans: list[Arrays], seed: int) -> MassExamples:
    """Return a random sample of the masses in `scans` that have views, which are freed."""
    mass_counts = [len(scan["viewed"]) for scan in scans]

    def concatenate_masses(name: str) -> np.ndarray:
        return np.concatenate([scan[name][scan["viewed"]] for scan in scans])

    masses = MassExamples(
        patches=np.concatenate([scan.pop("patches") for scan in scans]),
        masks=np.concatenate([scan.pop("masks") for scan in scans]),
        malignant=concatenate_masses("malignant"),
        patients=np.repeat([scan["patient"] for scan in scans], mass_counts),
        sources=np.repeat([scan["source"] for scan in scans], mass_counts),
        traced=concatenate_masses("traced"),
    )
    order = np.random.default_rng(seed).permutation(len(masses.malignant))
    sample = masses.select_rows(order[:_MAX_CHARACTERIZER_MASSES])
    return replace(sample, patches=sample.patches.astype(np.float32) / 255)
