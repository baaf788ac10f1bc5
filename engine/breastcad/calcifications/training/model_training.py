"""Training of the calcification models, in dependency order."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import nn

from breastcad.calcifications.pipeline import CalcificationModels
from breastcad.calcifications.spec import CalcificationSpec
from breastcad.calcifications.spots import SpotNetwork
from breastcad.calcifications.training.calibration import fit_thresholds, fit_window_scorer
from breastcad.calcifications.training.figures import compute_figures
from breastcad.calcifications.training.labeled_images import (
    LabeledImage,
    convert_cases,
    convert_crops,
)
from breastcad.calcifications.training.spot_training import train_spot_network
from breastcad.calcifications.training.tissue_tiles import Tiles, cut_tiles, select_backgrounds
from breastcad.calcifications.training.window_examples import (
    ImageWindows,
    find_image_windows,
    simulate_windows,
)
from breastcad.calcifications.training.window_training import train_window_network
from breastcad.calcifications.windows import WindowNetwork, predict_features
from breastcad.core.cases import LabeledCase
from breastcad.core.errors import TrainingError
from breastcad.core.images import Mammogram
from breastcad.datasets.cmmd import LesionCrop
from breastcad.evaluation.figures import Figure
from breastcad.training.run import TrainingRun

_FOLD_COUNT = 3


@dataclass(frozen=True, eq=False)
class CalcificationData:
    """The whole mammograms of some patients, and lesion crops by the name of their source."""

    cases: Sequence[LabeledCase[Mammogram]]
    crops: Mapping[str, Sequence[LesionCrop]] = field(default_factory=dict)

    def list_crop_images(self, tiles: Tiles) -> list[LabeledImage]:
        """Return the crops, each surrounded by tissue from `tiles`."""
        return [
            image
            for source, crops in self.crops.items()
            for image in convert_crops(crops, source, select_backgrounds(tiles))
        ]


def train_calcifications(
    training: CalcificationData,
    validation: CalcificationData,
    run: TrainingRun,
    *,
    evidence: str,
    start: CalcificationModels | None = None,
) -> tuple[CalcificationModels, list[Figure]]:
    """Train every stage. Images with coarse pixels or unlocated lesions are not used.

    Each window network leaves out one fold of the `training` patients, whose outputs then fit the
    scores and thresholds. `validation` is only measured.

    Args:
        evidence: The statement that every report will carry.
        start: Models to fine-tune, which are not modified. With None, weights start at random.

    Raises:
        TrainingError: `training` lacks images with clusters, or images without.
    """
    whole_images = convert_cases(training.cases)
    whole_tiles = cut_tiles(whole_images, run.for_stage("whole"))
    if not len(whole_tiles):
        raise TrainingError(
            "the calcification search needs whole mammograms with fine pixels and no cluster"
        )
    crop_images = training.list_crop_images(whole_tiles)
    tiles = np.concatenate([whole_tiles, cut_tiles(crop_images, run.for_stage("crops"))])

    torch.manual_seed(run.seed)
    spot_network = deepcopy(start.spot_network) if start else SpotNetwork()
    networks = nn.ModuleList(WindowNetwork() for _ in range(_FOLD_COUNT))
    networks = deepcopy(start.window_networks) if start else networks
    train_spot_network(spot_network, tiles, run.for_stage("spots"))

    examples = find_image_windows([*whole_images, *crop_images], spot_network, run)
    examples += simulate_windows(tiles, spot_network, run)
    folds = np.array([zlib.crc32(item.patient.encode()) % len(networks) for item in examples])
    held_out = []
    for fold, network in enumerate(networks):
        assert isinstance(network, WindowNetwork)
        others = [examples[index] for index in np.flatnonzero(folds != fold)]
        fold_run = replace(run.for_stage(f"windows-{fold + 1}"), seed=run.seed + fold)
        train_window_network(network, others, fold_run)
        held_out += _add_outputs((examples[i] for i in np.flatnonzero(folds == fold)), [network])

    models = _calibrate(spot_network, networks, held_out, evidence, start.spec if start else None)
    images = [*convert_cases(validation.cases), *validation.list_crop_images(whole_tiles)]
    unused = find_image_windows(images, spot_network, run.for_stage("validation"))
    return models, [
        *compute_figures(held_out, models.spec, "under cross-validation"),
        *compute_figures(_add_outputs(unused, networks), models.spec, "who set no threshold"),
    ]


def recalibrate_calcifications(
    models: CalcificationModels,
    cases: Sequence[LabeledCase[Mammogram]],
    run: TrainingRun,
    *,
    evidence: str,
) -> tuple[CalcificationModels, list[Figure]]:
    """Return the networks of `models` with whatever scores and thresholds `cases` can refit."""
    examples = find_image_windows(convert_cases(cases), models.spot_network, run)
    examples = _add_outputs(examples, models.window_networks)
    refitted = _calibrate(
        models.spot_network, models.window_networks, examples, evidence, models.spec
    )
    return refitted, compute_figures(examples, refitted.spec, "who set the thresholds")


def _add_outputs(
    examples: Iterable[ImageWindows], networks: Iterable[nn.Module]
) -> list[ImageWindows]:
    return [
        replace(item, features=predict_features(item.features, item.planes, networks))
        for item in examples
    ]


def _calibrate(
    spot_network: SpotNetwork,
    window_networks: nn.ModuleList,
    examples: Sequence[ImageWindows],
    evidence: str,
    prior: CalcificationSpec | None,
) -> CalcificationModels:
    scorer = fit_window_scorer(examples, prior.scorer if prior else None)
    spec = CalcificationSpec(
        evidence=evidence,
        window_network_count=len(window_networks),
        scorer=scorer,
        thresholds=fit_thresholds(examples, scorer, prior.thresholds if prior else None),
    )
    models = CalcificationModels(spec)
    models.spot_network, models.window_networks = spot_network, window_networks
    return models.eval()
