"""Writes the fixtures in this directory. It runs under release 0.1.0, with that release's API.

From the repository root, on a processor without AVX-512 BF16:

    PYTHONPATH=tests/support RELEASE_PYTHON tests/engine/release_0_1_0/write_fixtures.py
"""

import inspect
import json
import pkgutil
import tarfile
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import analytic_images
import numpy as np
import torch
from engine.bundle import Bundle, save_bundle
from engine.ct.pipeline import CtModels, analyze_volume
from engine.evaluation.risk import Risk
from engine.evaluation.seen import Seen
from engine.geometry import Affine
from engine.images import Side, View, Volume
from engine.mammography.canonical import canonical_mammogram
from engine.mammography.pipeline import MammographyModels, analyze_mammograms

OUTPUT_DIRECTORY = Path(__file__).parent
TILE_LENGTH = 61
DOCUMENTED_NAMES = {
    "bundle": "Bundle Bundle.load",
    "cases": "Outcome",
    "ct.breast": "check_geometry find_breast",
    "ct.pipeline": "analyze_volume",
    "errors": "UnusableImageError",
    "geometry": "Affine Affine.of",
    "images": "Mammogram Side Volume",
    "mammography.bilateral.features": "describe_pair",
    "mammography.bilateral.sffs": "FAST PLAIN",
    "mammography.canonical": "canonical_mammogram",
    "mammography.pipeline": "analyze_mammograms",
    "marks": "Mark",
    "radiomics.registry": "NAMES describe",
    "radiomics.selection": "perturbed select_descriptors",
    "simulation.cohorts": "TEST TRAINING VALIDATION",
    "simulation.ct": "simulate_scan varied_scan",
    "simulation.mammography": "simulate_exam",
    "statistics.auc": "auc delong obuchowski",
    "statistics.binormal": "fit_binormal",
    "statistics.bootstrap": "bootstrap",
    "statistics.confusion": "confusion false_positive_rate_at",
    "statistics.odds": "odds_by_quintile",
    "statistics.sample": "StatisticsError",
    "training.case_score": "train_case_scorer",
    "training.ct": "train_ct",
}


def fill_with_tiles(models):
    """Give each tensor its own short repeating pattern, which compresses to almost nothing."""
    for key, tensor in models.state_dict().items():
        if tensor.is_floating_point():
            tile = np.random.default_rng(zlib.crc32(key.encode())).normal(size=TILE_LENGTH)
            values = torch.tensor(np.resize(tile - tile.mean(), tensor.shape))
            if tensor.ndim > 1:
                tensor.copy_(values / tensor[0].numel() ** 0.5)
            else:
                is_scale = key.endswith(("weight", "running_var", "span", "sd"))
                tensor.copy_(is_scale + 0.1 * values)
    return models


def save_tiled_bundle(directory, starter, *, as_published):
    def update_spec(spec, **changes):
        characteriser = spec.characteriser.model_copy(update={"as_published": as_published})
        return spec.model_copy(update={"characteriser": characteriser, **changes})

    detector = "topographic" if as_published else "learned"
    provenance = starter.manifest.provenance["ct"].model_copy(
        update={
            "risk": Risk(intercept=-2, slope=4, cancers=12, others=30),
            "seen": Seen(training=("0" * 64,), validation=("f" * 64,)),
        }
    )
    mammography = MammographyModels(update_spec(starter.manifest.mammography, detector=detector))
    save_bundle(
        directory,
        name=directory.name,
        mammography=fill_with_tiles(mammography),
        ct=fill_with_tiles(CtModels(update_spec(starter.manifest.ct))),
        provenance={"mammography": provenance, "ct": provenance},
    )


def record_outputs(bundle):
    images = [
        canonical_mammogram(
            analytic_images.make_mammogram_pixels(seed, has_mass=side is Side.LEFT),
            id=side,
            side=side,
            view=View.MLO,
            spacing_mm=analytic_images.MAMMOGRAM_SPACING_MM,
        )
        for seed, side in enumerate(Side)
    ]
    to_patient = Affine.of(np.eye(3) * analytic_images.VOLUME_SPACING_MM, np.zeros(3))
    volume = Volume("ct", Side.LEFT, analytic_images.make_volume_hu(), to_patient)
    fields = ("image_id", "detection", "malignancy", "score", "cued", "long_axis_mm")
    return {
        "label": bundle.label,
        "mammography": [
            {"center": finding.center.tolist(), **{name: getattr(finding, name) for name in fields}}
            for finding in analyze_mammograms(images, bundle.mammography).findings
        ],
        "ct": [
            {"center_mm": item.center_mm.tolist(), **{name: getattr(item, name) for name in fields}}
            for item in analyze_volume(volume, bundle.ct).findings
        ],
    }


def record_parameters(target):
    """Return each parameter as "name:kind", with "=" appended if it has a default."""
    is_dataclass = inspect.isclass(target) and hasattr(target, "__dataclass_fields__")
    if not (inspect.isroutine(target) or is_dataclass) or target is Bundle:
        return None
    return " ".join(
        f"{name}:{item.kind.name}{'' if item.default is item.empty else '='}"
        for name, item in inspect.signature(target).parameters.items()
    )


def write_json(name, content):
    (OUTPUT_DIRECTORY / name).write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    starter = Bundle.load()
    outputs = {"starter": record_outputs(starter)}
    with (
        TemporaryDirectory() as scratch,
        tarfile.open(OUTPUT_DIRECTORY / "bundles.tar.xz", "w:xz") as archive,
    ):
        for preset in ("standard", "paper"):
            directory = Path(scratch, preset)
            save_tiled_bundle(directory, starter, as_published=preset == "paper")
            outputs[preset] = record_outputs(Bundle.load(directory))
            archive.add(directory, preset)
    write_json("outputs.json", outputs)
    write_json(
        "signatures.json",
        {
            name: record_parameters(pkgutil.resolve_name(f"engine.{module}:{name}"))
            for module, names in DOCUMENTED_NAMES.items()
            for name in names.split()
        },
    )
