"""The calcification figures of a model card."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from breastcad.calcifications.spec import CalcificationSpec
from breastcad.calcifications.training.calibration import score_clusters
from breastcad.calcifications.training.labeled_images import Label
from breastcad.calcifications.training.window_examples import SIMULATOR, ImageWindows
from breastcad.core.categories import OperatingPoint
from breastcad.core.grouping import group_by_key
from breastcad.evaluation.bootstrap import bootstrap
from breastcad.evaluation.curves import estimate_auc
from breastcad.evaluation.figures import Figure
from breastcad.evaluation.tables import try_statistic

_MISS_SUSPICION = -99.0


def compute_figures(
    examples: Sequence[ImageWindows], spec: CalcificationSpec, description: str
) -> list[Figure]:
    """Measure `spec` on each source of `examples`, which `description` characterizes."""
    figures: list[Figure] = []
    for source, items in group_by_key((item.source, item) for item in examples).items():
        if source == SIMULATOR:
            data = f"Simulated objects in real tissue, {description}"
            figures += _measure_marks(items, spec, OperatingPoint.BALANCED, data, "Balanced point")
            continue
        originals = [item for item in items if item.is_original]
        data = f"`{source}`: {len({item.patient for item in items})} women {description}"
        for point in OperatingPoint:
            figures += _measure_marks(originals, spec, point, data, f"{point.name.title()} point")
        varied = [item for item in items if not item.is_original]
        name = "Balanced point, with varied noise"
        figures += _measure_marks(varied, spec, OperatingPoint.BALANCED, data, name)
        figures += _measure_auc(originals, spec, data)
    return figures


def _measure_marks(
    items: Sequence[ImageWindows],
    spec: CalcificationSpec,
    point: OperatingPoint,
    data: str,
    name: str,
) -> Iterator[Figure]:
    measures: dict[Label, tuple[str, Callable]] = {
        Label.MALIGNANT_CLUSTER: ("images of a malignant cluster hit", np.any),
        Label.TYPICALLY_BENIGN: (
            "images of typically benign calcifications or objects marked",
            np.any,
        ),
        Label.NEGATIVE: ("marks per whole image without a cluster", np.sum),
    }
    for label, (measure, summarize) in measures.items():
        images = [
            item
            for item in items
            if item.label is label and (item.is_whole or label is not Label.NEGATIVE)
        ]
        if images:
            is_cued = (
                score_clusters(item, spec.scorer, label) > spec.thresholds[point] for item in images
            )
            values = np.array(list(map(summarize, is_cued)), float)
            yield _estimate_mean(f"{name}: {measure} (n = {len(images)})", data, values, images)


def _estimate_mean(
    measure: str, data: str, values: np.ndarray, images: Sequence[ImageWindows]
) -> Figure:
    interval = bootstrap(
        lambda rows: values[rows].mean(),
        patients=[item.patient for item in images],
        positive=np.zeros(len(values)),
    )
    return Figure.from_interval(measure, data, interval)


def _measure_auc(
    items: Sequence[ImageWindows], spec: CalcificationSpec, data: str
) -> Iterator[Figure]:
    images = [item for item in items if item.label > Label.UNKNOWN]
    scores = [
        score_clusters(item, spec.scorer, item.label).max(initial=_MISS_SUSPICION)
        for item in images
    ]
    is_malignant = [item.label is Label.MALIGNANT_CLUSTER for item in images]
    patients = [item.patient for item in images]
    if auc := try_statistic(lambda: estimate_auc(scores, is_malignant, patients)):
        measure = f"AUC of the score, malignant against benign (n = {len(images)})"
        yield Figure.from_interval(measure, data, auc)
