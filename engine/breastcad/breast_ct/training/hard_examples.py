"""Mining of the detector's errors on the training scans, so that training can dwell on them."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from breastcad.breast_ct.candidate_search import CandidateSearch, Peak, find_peaks, smooth_logits
from breastcad.breast_ct.mass_detection import SearchNetworks
from breastcad.breast_ct.training.scan_examples import (
    EXAMPLE_CUBE_VOXELS,
    dequantize_tissue,
    extract_example_cube,
    normalize_labeled_scan,
)
from breastcad.core.cases import LabeledCase
from breastcad.core.geometry import Floats, Region
from breastcad.core.images import Volume
from breastcad.core.volumetric import dilate_mask
from breastcad.networks.unet_3d import UNet3d
from breastcad.training.run import Arrays

_MAX_NEGATIVES_PER_SCAN = 8
_MIN_MASS_LOGIT = -9


def mine_detector_errors(scan: Arrays, detector: UNet3d) -> Arrays:
    """Return the "centers" and "logits" of the false peaks in `scan`, and its "mass_logits"."""
    logits = detector.predict_logits(dequantize_tissue(scan["tissue"]))
    logits = smooth_logits(logits, scan["tissue"] > 0)
    peaks = _find_false_peaks(logits, scan["mass_labels"])
    return {
        "centers": np.rint([peak.center for peak in peaks]).astype(int).reshape(-1, 3),
        "logits": np.array([peak.logit for peak in peaks]),
        "mass_logits": _find_mass_logits(logits, scan["mass_labels"], len(scan["traced"])),
    }


def mine_false_candidates(
    case: LabeledCase[Volume], volume: Volume, networks: SearchNetworks
) -> Arrays:
    """Return the "cubes" and "logits" of the false candidates in `volume`, and "mass_logits"."""
    breast, mass_labels = normalize_labeled_scan(case, volume, networks.search_spec)
    search = CandidateSearch.from_breast(breast, networks.detector)
    peaks = [] if volume.id in case.unlocated else _find_false_peaks(search.logits, mass_labels)
    in_mass, to_index = Region((0, 0, 0), mass_labels > 0), breast.grid.to_patient.inverse
    candidates = [search.refine_peak(peak, networks.segmenter) for peak in peaks]
    negatives = [
        item for item in candidates if not in_mass.contains(to_index(item.sphere.center_mm))
    ]
    cubes = [extract_example_cube(breast, negative.sphere) for negative in negatives]
    mass_count = sum(lesion.is_mass for lesion in case.get_lesions(volume))
    return {
        "cubes": np.array(cubes, np.uint8).reshape(-1, *(EXAMPLE_CUBE_VOXELS,) * 3),
        "logits": np.array([negative.logit for negative in negatives]),
        "mass_logits": _find_mass_logits(search.logits, mass_labels, mass_count),
    }


def weigh_masses(logits: Floats) -> Floats:
    """Return sampling probabilities for masses with these detector `logits`.

    Those near the decision boundary weigh most. A mass far below it may be invisible.
    """
    weights = 0.25 + np.exp(-(((logits + 0.5) / 3) ** 2))
    return weights / weights.sum()


def weigh_negatives(logits: Floats) -> Floats:
    """Return sampling probabilities for false peaks, which rise with their detector `logits`."""
    return special.softmax(np.minimum(logits, 1) / 3) if logits.size else logits


def _find_false_peaks(logits: Floats, mass_labels: NDArray[np.uint8]) -> list[Peak]:
    outside_masses = np.where(dilate_mask(mass_labels > 0, 3), -np.inf, logits)
    # A peak on the rim of a blanked mass is only that mass's halo.
    near_mass = Region((0, 0, 0), dilate_mask(mass_labels > 0, 5))
    peaks = [peak for peak in find_peaks(outside_masses) if not near_mass.contains(peak.center)]
    return peaks[:_MAX_NEGATIVES_PER_SCAN]


def _find_mass_logits(logits: Floats, mass_labels: NDArray[np.uint8], mass_count: int) -> Floats:
    boxes = ndimage.find_objects(mass_labels, mass_count) if mass_count else []
    maxima = [
        logits[box][mass_labels[box] == label].max() if box else -np.inf
        for label, box in enumerate(boxes, start=1)
    ]
    return np.maximum(maxima, _MIN_MASS_LOGIT)
