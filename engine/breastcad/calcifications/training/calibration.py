"""The logistic scores and the thresholds, fitted on windows that the networks have not seen."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from breastcad.calcifications.spec import WindowScorer
from breastcad.calcifications.training.labeled_images import Label
from breastcad.calcifications.training.window_examples import SIMULATOR, ImageWindows
from breastcad.calcifications.windows import select_best_windows
from breastcad.core.categories import OperatingPoint
from breastcad.core.errors import TrainingError
from breastcad.core.geometry import Floats
from breastcad.mammography.cueing import Thresholds
from breastcad.mammography.score_fusion import LogisticModel
from breastcad.mammography.training.logistic_fitting import fit_logistic_model

MARKS_PER_NEGATIVE_IMAGE = {
    OperatingPoint.SPECIFIC: 0.02,
    OperatingPoint.BALANCED: 0.05,
    OperatingPoint.SENSITIVE: 0.12,
}
MIN_NEGATIVE_IMAGE_COUNT = 20

_MIN_CLASS_SIZE = 10  # In images, for refitting a model that already exists.
_TAIL_MARKS_PER_IMAGE = 0.3
_MIN_THRESHOLD = -3.0  # Images without any false candidate must not make every window a mark.
_WHOLE_IMAGE_WEIGHT, _SIMULATED_WEIGHT = 5, 0.4

type _Row = tuple[ImageWindows, int]


def fit_window_scorer(examples: Sequence[ImageWindows], prior: WindowScorer | None) -> WindowScorer:
    """Fit both models on `examples`, each regularized towards that of `prior`, or kept as it is.

    An outline says only that a cluster lies somewhere in it, so its densest window represents it.

    Raises:
        TrainingError: A class has no example, and there is no `prior`.
    """
    best_rows = [
        (item, int(rows[0]))
        for item in examples
        if item.label > Label.UNKNOWN and (rows := np.flatnonzero(item.labels == item.label)).size
    ]
    detection_rows = [(item, row) for item, row in best_rows if item.label >= Label.BENIGN_CLUSTER]
    detection_rows += [
        (item, int(row))
        for item in examples
        for row in np.flatnonzero(np.isin(item.labels, (Label.NEGATIVE, Label.TYPICALLY_BENIGN)))
    ]
    is_cluster = [item.labels[row] >= Label.BENIGN_CLUSTER for item, row in detection_rows]
    weights = [_get_weight(item) for item, _ in detection_rows]

    # Each source has equally much of both outcomes, so that its appearance predicts neither.
    is_malignant = [item.label is Label.MALIGNANT_CLUSTER for item, _ in best_rows]
    keys = [(item.source, flag) for (item, _), flag in zip(best_rows, is_malignant, strict=True)]
    sizes = Counter(keys)
    balance = [(sizes[source, not flag] / sizes[source, flag]) ** 0.5 for source, flag in keys]
    return WindowScorer(
        detection=_fit_model(
            "clusters and others",
            detection_rows,
            is_cluster,
            weights,
            prior.detection if prior else None,
        ),
        malignancy=_fit_model(
            "malignant and benign",
            best_rows,
            is_malignant,
            balance,
            prior.malignancy if prior else None,
        ),
    )


def fit_thresholds(
    examples: Sequence[ImageWindows], scorer: WindowScorer, prior: Thresholds | None
) -> Thresholds:
    """Return the thresholds that give `MARKS_PER_NEGATIVE_IMAGE` on whole images without clusters.

    Such rates leave only a few marks in a sample, so an exponential tail is fitted to many more of
    the highest false scores. With too few images the thresholds are those of `prior`.

    Raises:
        TrainingError: There are too few images, and there is no `prior`.
    """
    negatives = [item for item in examples if item.is_whole and item.label is Label.NEGATIVE]
    image_count = sum(item.is_original for item in negatives)
    if image_count < MIN_NEGATIVE_IMAGE_COUNT:
        if prior:
            return prior
        raise TrainingError(
            f"calcification thresholds need {MIN_NEGATIVE_IMAGE_COUNT} images without clusters "
            f"and with fine pixels, got {image_count}"
        )
    # The noisier or the smoother rendering, whichever makes more marks, sets each threshold.
    thresholds = [
        _fit_tail([item for item in negatives if item.is_original is flag], scorer)
        for flag in (True, False)
    ]
    return dict(zip(MARKS_PER_NEGATIVE_IMAGE, np.max(thresholds, axis=0).tolist(), strict=True))


def score_clusters(item: ImageWindows, scorer: WindowScorer, label: Label) -> Floats:
    """Return the suspicion of each cluster of `item` whose center has `label`."""
    suspicion = scorer.score_windows(item.features).suspicion
    rows = select_best_windows(item.groups, suspicion)
    return suspicion[rows[item.labels[rows] == label]]


def _get_weight(item: ImageWindows) -> float:
    if item.source == SIMULATOR:
        return _SIMULATED_WEIGHT
    return _WHOLE_IMAGE_WEIGHT if item.is_whole else 1


def _fit_tail(negatives: Sequence[ImageWindows], scorer: WindowScorer) -> Floats:
    tail_size = round(_TAIL_MARKS_PER_IMAGE * len(negatives))
    scores = [score_clusters(item, scorer, Label.NEGATIVE) for item in negatives]
    padded = np.concatenate([*scores, np.full(tail_size + 1, 2 * _MIN_THRESHOLD)])
    *tail, base = np.sort(padded)[::-1][: tail_size + 1]
    rates = np.array(list(MARKS_PER_NEGATIVE_IMAGE.values()))
    excess = np.mean(tail - base) * np.log(tail_size / len(negatives) / rates)
    return np.maximum(base + excess, _MIN_THRESHOLD + np.log(rates.max() / rates))


def _fit_model(
    classes: str,
    rows: Sequence[_Row],
    labels: Sequence[bool],
    weights: Sequence[float],
    prior: LogisticModel | None,
) -> LogisticModel:
    originals = Counter(
        flag for (item, _), flag in zip(rows, labels, strict=True) if item.is_original
    )
    if prior and min(originals[False], originals[True]) < _MIN_CLASS_SIZE:
        return prior
    features = {
        name: np.array([item.features[name][row] for item, row in rows], float)
        for name in (rows[0][0].features if rows else ())
    }
    prior_scores = prior.predict_scores(features) if prior else None
    # Each image occurs twice, once with varied noise.
    model = fit_logistic_model(features, np.array(labels), np.divide(weights, 2), prior_scores)
    if model := model or prior:
        return model
    raise TrainingError(
        f"calcification scores need examples of {classes}, got {originals[True]} and "
        f"{originals[False]}"
    )
