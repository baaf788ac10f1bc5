"""The labeled windows of real images, and of simulated objects in real tissue."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from breastcad.calcifications.spots import SPACING_MM, Indices, SpotNetwork
from breastcad.calcifications.training.labeled_images import Label, LabeledImage, LabeledPixels
from breastcad.calcifications.training.tissue_tiles import (
    TILE_SHAPE,
    Tiles,
    insert_object,
    sample_tile,
    vary_noise,
)
from breastcad.calcifications.windows import find_windows
from breastcad.core.geometry import Floats
from breastcad.datasets.simulation.calcification_shapes import MIMIC_RENDERERS, render_cluster
from breastcad.training.run import TrainingRun

SIMULATOR = "simulator"

# Vascular calcifications are the most common mimic, and the hardest.
_MIMIC_NAMES = (*MIMIC_RENDERERS, *["vascular"] * 6)
_CLUSTER_FRACTION = 0.25
_CONTRAST_RANGE = (10, 42)
_SAMPLES_PER_TILE = 27
_TILES_PER_ITEM = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageWindows:
    """The windows of one rendering of an image, with the `Label` at each one's center.

    Attributes:
        patient, source, label, is_whole: Those of the `LabeledImage`.
        is_original: False for a rendering with varied noise.
    """

    patient: str
    source: str
    label: Label
    is_whole: bool
    is_original: bool
    planes: NDArray[np.int8]
    features: dict[str, Floats]
    groups: Indices
    labels: NDArray[np.uint8]


def find_image_windows(
    images: Sequence[LabeledImage], spot_network: SpotNetwork, run: TrainingRun
) -> list[ImageWindows]:
    """Return the windows of each of `images`, as it is and with varied noise."""

    def find_both(item: tuple[int, LabeledImage]) -> list[ImageWindows]:
        index, image = item
        loaded = image.load()
        varied_pixels = vary_noise(loaded.pixels, np.random.default_rng([run.seed, index]))
        varied = LabeledPixels(varied_pixels, loaded.tissue, loaded.labels)
        return [
            _label_windows(image, each, spot_network, is_original=each is loaded)
            for each in (loaded, varied)
        ]

    labels = [f"patient {image.patient!r}" for image in images]
    results = run.map_items("windows", find_both, list(enumerate(images)), "Finding spots", labels)
    return [windows for pair in results.values() for windows in pair]


def simulate_windows(
    tiles: Tiles, spot_network: SpotNetwork, run: TrainingRun
) -> list[ImageWindows]:
    """Return the windows of clusters and their mimics, simulated in `tiles`.

    Simulated clusters are included so that a network cannot take simulation itself for benignity.
    """

    def simulate_tile(rng: Generator) -> ImageWindows:
        is_cluster = rng.random() < _CLUSTER_FRACTION
        render = render_cluster if is_cluster else MIMIC_RENDERERS[rng.choice(_MIMIC_NAMES)]
        label = Label.SIMULATED_CLUSTER if is_cluster else Label.TYPICALLY_BENIGN
        tile, contrast = sample_tile(tiles, rng), np.exp(rng.uniform(*np.log(_CONTRAST_RANGE)))
        pixels, _ = insert_object(tile, render(rng, TILE_SHAPE, SPACING_MM), rng, contrast=contrast)
        labels = np.full(TILE_SHAPE, Label.UNKNOWN, np.uint8)
        labels[48:-48, 48:-48] = label
        loaded = LabeledPixels(pixels, tile != 0, labels)
        image = LabeledImage(
            patient=f"tile {rng.integers(2**32)}",
            source=SIMULATOR,
            label=label,
            is_whole=False,
            load=lambda: loaded,
        )
        return _label_windows(image, loaded, spot_network, is_original=False)

    def simulate_item(index: int) -> list[ImageWindows]:
        rng = np.random.default_rng([run.seed, index])
        return [simulate_tile(rng) for _ in range(_TILES_PER_ITEM)]

    schedule = run.recipe.calcification_windows
    tile_count = schedule.step_count * schedule.batch_size / _SAMPLES_PER_TILE
    indices = range(math.ceil(tile_count / _TILES_PER_ITEM))
    results = run.map_items("mimics", simulate_item, indices, "Simulating mimics")
    return [windows for item in results.values() for windows in item]


def _label_windows(
    image: LabeledImage, loaded: LabeledPixels, spot_network: SpotNetwork, *, is_original: bool
) -> ImageWindows:
    windows = find_windows(loaded.pixels, loaded.tissue, spot_network)
    return ImageWindows(
        patient=image.patient,
        source=image.source,
        label=image.label,
        is_whole=image.is_whole,
        is_original=is_original,
        planes=windows.planes,
        features=windows.features,
        groups=windows.groups,
        labels=loaded.labels[tuple(windows.centers.T)],
    )
