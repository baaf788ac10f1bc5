"""The model card, which is generated from a bundle's manifest alone."""

import json
from itertools import groupby
from pathlib import Path
from typing import cast

from torch import nn

from breastcad.bundle.manifest import AlgorithmEntry, Manifest
from breastcad.bundle.provenance import Provenance
from breastcad.bundle.registry import (
    ALGORITHM_TYPES,
    CALCIFICATIONS,
    AlgorithmType,
    TrainedAlgorithm,
)
from breastcad.networks.backbones import Backbone
from breastcad.training.recipe import Recipe

MODEL_CARD_FILE_NAME = "MODEL_CARD.md"

_INTENDED_USE = (
    "For research use only. The models look for {targets}distortion or asymmetry. They learned "
    "from cases far richer in cancer than a screening population, so a score ranks findings and "
    "is not a probability of cancer."
)
# Keyed by whether the bundle has a calcification search.
_TARGETS = {True: "masses and calcifications, not for ", False: "masses, not for calcifications, "}


def write_model_card(directory: Path, manifest: Manifest) -> None:
    """Write the Markdown model card of `manifest` into `directory`."""
    use = _INTENDED_USE.format(targets=_TARGETS[CALCIFICATIONS in manifest.algorithms])
    blocks = [f"# Model card: {manifest.name}", use]
    for name, algorithm_type in ALGORITHM_TYPES.items():
        if entry := manifest.algorithms.get(name):
            blocks += _describe_algorithm(algorithm_type, entry)
    (directory / MODEL_CARD_FILE_NAME).write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def list_pretrained_credits(algorithm: TrainedAlgorithm, recipe: Recipe) -> list[str]:
    """Return a line for each set of ImageNet weights that `recipe` initialized `algorithm` with."""
    architectures = dict.fromkeys(
        module.spec.architecture
        for module in cast(nn.Module, algorithm).modules()
        if isinstance(module, Backbone) and recipe.pretrained
    )
    return [f"Starting weights: ImageNet, `timm/{name}` (Apache-2.0)." for name in architectures]


def _describe_algorithm(algorithm_type: AlgorithmType, entry: AlgorithmEntry) -> list[str]:
    spec = algorithm_type.spec_type.model_validate_json(json.dumps(entry.spec))
    blocks = [f"## {algorithm_type.title}", spec.evidence, *_describe_provenance(entry.provenance)]
    if settings := spec.describe_settings():
        blocks += ["### Fitted settings", "\n".join(f"- {line}" for line in settings)]
    return blocks


def _describe_provenance(provenance: Provenance) -> list[str]:
    blocks = [
        f"Evidence: {provenance.evidence}. Preset `{provenance.recipe}`, seed {provenance.seed}.",
        "### Data",
        "\n".join(f"- {line}" for line in provenance.data),
        "### Measured",
        "These figures come from validation cases, each scored by models that had not learned from "
        "it. Thresholds were set on the same cases. Brackets hold 95% limits.",
    ]
    for data, figures in groupby(provenance.figures, key=lambda figure: figure.data):
        rows = "".join(f"\n| {figure.measure} | {figure} |" for figure in figures)
        blocks.append(f"| {data} | |\n|---|---|{rows}")
    if provenance.risk and provenance.risk.is_demonstrated:
        sentence = "Reports also give each exam a probability of cancer, from its highest score."
        blocks.append(f"{sentence} {provenance.risk.basis}")
    return blocks
