"""From a breast's candidates to its distinct masses, with those that a radiologist marked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special
from torch import nn

from breastcad.breast_ct.candidate_search import CandidateSearch, DetectionWeights
from breastcad.breast_ct.confluence import are_confluent, grow_enhancing_segment, merge_segments
from breastcad.breast_ct.implants import is_implant
from breastcad.breast_ct.marked_masses import segment_marked_mass
from breastcad.breast_ct.mass_segmentation import MassSegment, segment_mass
from breastcad.breast_ct.normalization import TISSUE_RANGE, NormalizedBreast
from breastcad.breast_ct.spec import SearchSpec
from breastcad.core.geometry import Floats
from breastcad.core.marks import Mark
from breastcad.core.parallel import map_in_threads
from breastcad.networks.unet_3d import UNet3d

_MIN_CANDIDATE_COUNT = 4
_KEEP_DETECTION = 0.08  # A candidate with this confidence is kept regardless of its rank.
_MIN_CONFLUENT_DETECTION = 0.2  # A less certain neighbor would only add gland to a mass.
_MIN_ENHANCING_VOLUME_MM3 = 65  # A smaller enhancing body may be a bend of a vessel.


class SearchNetworks(nn.Module):
    """The three 3D U-Nets that `spec` describes."""

    def __init__(self, spec: SearchSpec) -> None:
        super().__init__()
        self.search_spec = spec
        build_network = partial(
            UNet3d, spec.widths, background=TISSUE_RANGE[0], amplifies=spec.gland_contrast
        )
        self.detector = build_network(reflects=spec.reflected_search)
        self.segmenter = build_network()
        self.verifier = build_network()


@dataclass(frozen=True, eq=False)
class DetectedMass:
    """A `segment`, with the `VolumeCandidate.compute_features` of its most confident candidate."""

    segment: MassSegment
    features: Floats
    is_marked: bool = False

    @property
    def verifier_logit(self) -> float:
        """The verifier's feature."""
        return float(self.features[-2])

    @property
    def hyperdensity(self) -> float:
        """The feature that `measure_hyperdensity` gave."""
        return float(self.features[-1])

    def predict_detection(self, weights: DetectionWeights) -> float:
        """Return the calibrated confidence, from 0 to 1, that this is a mass."""
        return float(special.expit(self.features @ weights))


def detect_masses(
    breast: NormalizedBreast,
    networks: SearchNetworks,
    weights: DetectionWeights,
    marks: Sequence[Mark] = (),
) -> list[DetectedMass]:
    """Return the most probable masses in `breast`, and one for each of `marks`."""
    search = CandidateSearch.from_breast(breast, networks.detector)
    masses = _segment_candidates(search, networks, weights)
    if networks.search_spec.merges_confluent:
        masses = merge_confluent_masses(masses, weights, breast)
        masses = _grow_enhancing_masses(masses, weights, breast)
        masses = merge_confluent_masses(masses, weights, breast)
    distinct: list[DetectedMass] = []
    for mass in masses:
        if not any(_is_same_mass(other.segment, mass.segment) for other in distinct):
            distinct.append(mass)
    for mark in marks:
        distinct = _add_marked_mass(distinct, mark, search, networks, weights)
    return distinct


def merge_confluent_masses(
    masses: Sequence[DetectedMass], weights: DetectionWeights, breast: NormalizedBreast
) -> list[DetectedMass]:
    """Merge the confident `masses` that touch. Both lists are in descending order of confidence."""
    merged: list[DetectedMass] = []
    uncertain = []
    for mass in masses:
        detection = mass.predict_detection(weights)
        if mass.segment.is_placeholder or detection < _MIN_CONFLUENT_DETECTION:
            uncertain.append(mass)
            continue
        neighbors = [
            other
            for other in merged
            if _is_same_mass(other.segment, mass.segment)
            or are_confluent(other.segment, mass.segment, breast)
        ]
        for neighbor in reversed(neighbors):  # The most confident one's features remain.
            merged.remove(neighbor)
            segment = merge_segments(neighbor.segment, mass.segment, breast.scan.to_patient)
            mass = replace(neighbor, segment=segment)
        merged = sorted([*merged, mass], key=lambda item: -item.predict_detection(weights))
    return [*merged, *uncertain]


def _grow_enhancing_masses(
    masses: Sequence[DetectedMass], weights: DetectionWeights, breast: NormalizedBreast
) -> list[DetectedMass]:
    """Apply `grow_enhancing_segment` to the hyperdense `masses`; return them by confidence.

    An implant is dropped. Unless the verifier accepts it, a part of muscle or of a vessel loses
    the credit for its attenuation.
    """
    grown: list[DetectedMass] = []
    for mass in masses:
        if mass.hyperdensity < 1 or mass.segment.is_placeholder:
            grown.append(mass)
        elif not any(other.segment.region.contains(mass.segment.region.center) for other in grown):
            segment = grow_enhancing_segment(mass.segment, breast)
            features = mass.features
            is_doubtful = not segment or segment.volume_mm3 < _MIN_ENHANCING_VOLUME_MM3
            if is_doubtful and mass.verifier_logit < 0:
                features = np.append(features[:-1], 0)
            if not (segment and is_implant(segment)):
                grown.append(DetectedMass(segment or mass.segment, features))
    return sorted(grown, key=lambda mass: -mass.predict_detection(weights))


def _segment_candidates(
    search: CandidateSearch, networks: SearchNetworks, weights: DetectionWeights
) -> list[DetectedMass]:
    """Verify each candidate, and segment the most confident, in descending order."""
    breast, candidates = search.breast, search.find_candidates(networks.segmenter)
    cube_voxels = networks.search_spec.verifier_voxels
    features = map_in_threads(
        lambda item: item.compute_features(breast, networks.verifier, cube_voxels), candidates
    )
    ranked = sorted(zip(features, candidates, strict=True), key=lambda pair: -pair[0] @ weights)
    confident_count = sum(special.expit(row @ weights) >= _KEEP_DETECTION for row in features)
    masses = map_in_threads(
        lambda pair: DetectedMass(
            segment_mass(breast, networks.segmenter, pair[1].sphere), pair[0]
        ),
        ranked[: max(_MIN_CANDIDATE_COUNT, confident_count)],
    )
    return [
        mass
        for mass in masses
        if not is_implant(mass.segment) and not breast.is_silicone(mass.segment.center_mm)
    ]


def _add_marked_mass(
    masses: list[DetectedMass],
    mark: Mark,
    search: CandidateSearch,
    networks: SearchNetworks,
    weights: DetectionWeights,
) -> list[DetectedMass]:
    """Return `masses` with the one at `mark` marked. A new one replaces its unmarked duplicates."""
    breast, segments = search.breast, [mass.segment for mass in masses]
    segment = segment_marked_mass(breast, networks.segmenter, mark, segments)
    if segment in segments:
        return [
            replace(mass, is_marked=True) if mass.segment is segment else mass for mass in masses
        ]
    duplicates = [
        mass for mass in masses if not mass.is_marked and _is_same_mass(mass.segment, segment)
    ]
    own_features = search.make_candidate(segment.sphere).compute_features(
        breast, networks.verifier, networks.search_spec.verifier_voxels
    )
    features = max(
        [own_features, *(mass.features for mass in duplicates)], key=lambda row: row @ weights
    )
    others = [mass for mass in masses if mass not in duplicates]
    return [*others, DetectedMass(segment, features, is_marked=True)]


def _is_same_mass(first: MassSegment, second: MassSegment) -> bool:
    first_region, second_region = first.region, second.region
    return first_region.contains(second_region.center) or second_region.contains(
        first_region.center
    )
