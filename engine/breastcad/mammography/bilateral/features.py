"""The 158 features of a left–right pair of one view (Tan 2017), by name.

Similarities compare the two breasts. Every other feature is taken from each breast, and the
greater is kept. Canonical images already face the same way, so nothing is mirrored here.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from breastcad.core.geometry import Floats
from breastcad.core.images import Mammogram
from breastcad.mammography.bilateral.similarity import SIMILARITY_INDICES
from breastcad.mammography.bilateral.tissue import REGIONS, BreastTissue
from breastcad.radiomics.catalog import FeatureBlock, FeatureCatalog
from breastcad.radiomics.first_order import MOMENTS, divide_or_zero
from breastcad.radiomics.matrices import COOCCURRENCE, RUN_LENGTH

TissuePair = tuple[BreastTissue, BreastTissue]
Measure = Callable[[BreastTissue], Floats]

# Bundles store feature names, so the keys of these tables must not change.
_WEBER_MAPS = {
    "weber_excitation": BreastTissue.compute_weber_excitation,
    "weber_orientation": BreastTissue.compute_weber_orientation,
}
_GABOR_MAPS = {
    "gabor_magnitude": BreastTissue.compute_gabor_magnitude,
    "gabor_phase": BreastTissue.compute_gabor_phase,
}
_MAPS: dict[str, Measure] = {
    **{name: partial(BreastTissue.extract_region, name=name) for name in REGIONS},
    **{
        f"{name}.radius{radius}": partial(compute_map, radius=radius)
        for (name, compute_map), radius in product(_WEBER_MAPS.items(), (1, 2, 3))
    },
    **{
        f"{name}.scale{scale}": partial(compute_map, scale=scale)
        for (name, compute_map), scale in product(_GABOR_MAPS.items(), (0, 4))
    },
}
# Tan lists Haralick's correlation and MATLAB's, which are the same quantity.
_COOCCURRENCE = {
    **{
        name: COOCCURRENCE[name]
        for name in (
            "contrast",
            "energy",
            "maximum_probability",
            "inverse_difference",
            "inverse_difference_moment",
            "normalised_inverse_difference",
            "normalised_inverse_difference_moment",
            "correlation",
        )
    },
    "matlab_correlation": COOCCURRENCE["correlation"],
}
_PERCENTS = (5, 30, 70, 95)
_HISTOGRAM = (*MOMENTS, "entropy", *(f"p{percent}" for percent in _PERCENTS), "balance")
_LOCAL = ("gradient_across", "gradient_down", "fluctuation_mean", "fluctuation_sd")


def _compute_similarity(
    pair: TissuePair, *, source: Measure, index: Callable[[Floats, Floats], float]
) -> float:
    left, right = map(source, pair)
    scale = float(divide_or_zero(1, max(left.max(), right.max())))
    return index(left * scale, right * scale)


def _summarize_directions(measures: Sequence[Floats]) -> Floats:
    """From (measure, direction, region) to (measure, mean or maximum, region)."""
    return np.stack([np.mean(measures, axis=1), np.max(measures, axis=1)], axis=1)


def _compute_cooccurrence_features(tissue: BreastTissue) -> Floats:
    return _summarize_directions(
        [compute_measure(tissue.levels.cooccurrence) for compute_measure in _COOCCURRENCE.values()]
    )


def _compute_run_length_features(tissue: BreastTissue) -> Floats:
    return _summarize_directions(
        [compute_measure(tissue.levels.runs) for compute_measure in RUN_LENGTH.values()]
    )


def _compute_histogram_features(tissue: BreastTissue) -> Floats:
    values = tissue.zones.sample(tissue.pixels)
    moments, percentiles = (
        tissue.zones.compute_moments(values),
        tissue.zones.compute_percentiles(values, _PERCENTS),
    )
    balance = divide_or_zero(percentiles[2] - moments[0], moments[0] - percentiles[1])
    return np.vstack([moments, tissue.levels.entropy, percentiles, balance])


def _compute_local_features(tissue: BreastTissue) -> Floats:
    """Mean absolute gradients, and the mean and SD of the range within 5 × 5 pixels."""
    zones, pixels = tissue.zones, tissue.pixels
    gradients = [
        zones.compute_mean(abs(zones.sample(np.gradient(pixels, axis=axis)))) for axis in (1, 0)
    ]
    fluctuation = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((5, 5), dtype=np.uint8))
    return np.vstack([*gradients, zones.compute_moments(zones.sample(fluctuation))[:2]])


def _compute_extent_features(tissue: BreastTissue) -> Floats:
    """The area, and the percentage of it that is brighter than Otsu's threshold.

    The dense region is half of the breast by definition, so it cannot measure density.
    """
    gray = (tissue.pixels[tissue.masks["whole"]] * 255).astype(np.uint8)
    _, bright = cv2.threshold(gray, 0, 100, cv2.THRESH_OTSU)
    return np.array([gray.size * tissue.spacing_mm**2, bright.mean()])


def _generate_blocks() -> Iterator[FeatureBlock[TissuePair]]:
    def build_maximum_block(names: Sequence[str], measure: Measure) -> FeatureBlock[TissuePair]:
        return FeatureBlock(names, lambda pair: np.maximum(*map(measure, pair)))

    def build_names(family: str, *parts: Sequence[str]) -> list[str]:
        return [".".join([r, family, *rest]) for *rest, r in product(*parts, REGIONS)]

    for (name, source), (kind, index) in product(_MAPS.items(), SIMILARITY_INDICES.items()):
        yield FeatureBlock(
            [f"similarity.{name}.{kind}"], partial(_compute_similarity, source=source, index=index)
        )
    summaries = ("mean", "maximum")
    yield build_maximum_block(
        build_names("cooccurrence", tuple(_COOCCURRENCE), summaries), _compute_cooccurrence_features
    )
    yield build_maximum_block(
        build_names("run_length", tuple(RUN_LENGTH), summaries), _compute_run_length_features
    )
    yield build_maximum_block(build_names("intensity", _HISTOGRAM), _compute_histogram_features)
    yield build_maximum_block(build_names("local", _LOCAL), _compute_local_features)
    yield build_maximum_block(["whole.area_mm2", "whole.percent_density"], _compute_extent_features)


_CATALOG = FeatureCatalog(_generate_blocks())
BILATERAL_FEATURE_NAMES = _CATALOG.names


def describe_pair(
    left: Mammogram, right: Mammogram, names: Sequence[str] = BILATERAL_FEATURE_NAMES
) -> NDArray[np.float64]:
    """Compute the features in `names`, in that order, from one view of both breasts.

    The values do not change if `left` and `right` are swapped.
    """
    return _CATALOG.evaluate((BreastTissue(left), BreastTissue(right)), names)
