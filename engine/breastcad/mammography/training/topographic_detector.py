"""Training of the published detector's network, which classifies grown regions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from breastcad.core.cases import LabeledCase
from breastcad.core.errors import TrainingError
from breastcad.core.geometry import Floats
from breastcad.core.images import Mammogram
from breastcad.mammography.detection.topographic import TopographicDetector, grow_regions
from breastcad.networks.compute import get_training_device
from breastcad.training.loop import train_network
from breastcad.training.run import Arrays, TrainingRun


def train_topographic_detector(
    cases: Sequence[LabeledCase[Mammogram]], run: TrainingRun
) -> TopographicDetector:
    """Train the network to separate regions on the masses of `cases` from regions on no lesion."""
    regions = run.load_or_compute("regions", lambda: _collect_regions(cases, run))
    if not regions["is_mass"].any():
        raise TrainingError("no grown region lies on a labeled mass")
    features, is_mass = (torch.tensor(regions[name]).float() for name in ("features", "is_mass"))
    sampling_weights = 0.5 / np.bincount(regions["is_mass"])[regions["is_mass"].astype(int)]

    device = get_training_device()
    torch.manual_seed(run.seed)
    detector = TopographicDetector()
    detector.mean, detector.spread = features.mean(dim=0), features.std(dim=0) + 1e-6

    def compute_loss(step: int, rng: np.random.Generator) -> Tensor:
        rows = torch.from_numpy(
            rng.choice(len(features), run.recipe.detector.batch_size, p=sampling_weights)
        )
        return binary_cross_entropy_with_logits(
            detector(features[rows].to(device)), is_mass[rows].to(device)
        )

    train_network(detector, compute_loss, run.recipe.detector, run)
    return detector


def _collect_regions(cases: Sequence[LabeledCase[Mammogram]], run: TrainingRun) -> Arrays:
    labels = [f"patient {case.patient!r}" for case in cases]
    by_case = run.map_items("regions", _label_regions, cases, "Growing regions", labels)
    rows = [row for case_rows in by_case.values() for row in case_rows]
    return {
        "features": np.array([features for features, _ in rows]),
        "is_mass": np.array([is_mass for _, is_mass in rows]),
    }


def _label_regions(case: LabeledCase[Mammogram]) -> list[tuple[Floats, bool]]:
    """Return the features of each region that lies on a mass or on no lesion, and which it is."""
    rows = []
    for image in (image for image in case.images if image.id not in case.unlocated):
        for region in grow_regions(image):
            hit_lesions = [
                lesion
                for lesion in case.get_lesions(image)
                if lesion.region.contains(region.center)
            ]
            if all(lesion.is_mass for lesion in hit_lesions):
                rows.append((region.features, bool(hit_lesions)))
    return rows
