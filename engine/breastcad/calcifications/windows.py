"""The second stage: windows where calcifications are densest, and the network that reads them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.special import log_expit
from torch import Tensor, nn

from breastcad.calcifications.spots import (
    SPACING_MM,
    Indices,
    SpotNetwork,
    compress_range,
    extract_patches,
    find_peaks,
)
from breastcad.core.geometry import Floats, Mask
from breastcad.networks.compute import get_device, to_array

PLANE_SIZE = 64  # In pixels of twice `SPACING_MM`.
INPUT_SIZE = 56  # Training shifts the input within the planes.
OUTPUTS = ("cluster_network", "malignancy_network", "morphology_network")
LOCAL_COUNT = "local_count"
MIN_SPOT_COUNT = 3

_MAX_WINDOW_COUNT = 12
_MAX_SPOT_COUNT = 600
_MIN_SPOT_PROBABILITY = 0.05
_MIN_MEMBER_PROBABILITY, _MIN_LINKED_PROBABILITY = 0.12, 0.4
_CENTERING_SIGMA_MM, _LOCAL_SIGMA_MM, _REGIONAL_SIGMAS_MM = 2, 4, (10, 20)
_MAX_FAINT_CONTRAST = 6
_WINDOW_RADIUS_MM = 6
_LINK_DISTANCE_MM = 6
_MIN_CLUSTER_DISTANCE_MM = 10
_BAND_RANGE_MM, _BAND_HALF_WIDTH_MM = (3, 12), 2
_BAND_NORMALS = np.array([f(np.arange(18) * np.pi / 18) for f in (np.cos, np.sin)])
_QUANTIZATION_STEP = 1 / 32
_CHANNELS = (3, 16, 32, 48)


@dataclass(frozen=True, eq=False, kw_only=True)
class Windows:
    """The windows of one image, densest first.

    Attributes:
        centers: One (row, column) index per window.
        planes: The input of `WindowNetwork`: (N, `PLANE_SIZE`, `PLANE_SIZE`, 3), quantized.
        features: By name, a measure of the calcifications around each window.
        groups: A number per window, shared by the windows of one cluster.
        members: For each window, the indices of its cluster's calcifications, most certain first.
    """

    centers: Indices
    planes: NDArray[np.int8]
    features: dict[str, Floats]
    groups: Indices
    members: list[Indices]


class WindowNetwork(nn.Module):
    """Maps planes, (N, `INPUT_SIZE`, `INPUT_SIZE`, 3), to a logit for each of `OUTPUTS`.

    They tell a cluster of fine calcifications from everything else; malignant calcifications from
    benign ones; and a cluster from its mimics, such as an artery's calcifications or a clip.
    """

    def __init__(self) -> None:
        super().__init__()
        blocks = [_build_block(inputs, outputs, 2) for inputs, outputs in pairwise(_CHANNELS)]
        self.body = nn.Sequential(*blocks, _build_block(_CHANNELS[-1], _CHANNELS[-1], 1))
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(2 * _CHANNELS[-1], len(OUTPUTS)))

    def forward(self, planes: Tensor) -> Tensor:
        maps = self.body(planes.permute(0, 3, 1, 2) * _QUANTIZATION_STEP)
        return self.head(torch.cat([maps.mean(dim=(2, 3)), maps.amax(dim=(2, 3))], dim=1))

    @torch.no_grad()
    def predict_logits(self, planes: NDArray[np.int8]) -> Floats:
        """Return the logits of `Windows.planes`, averaged with those of their half turn."""
        center = slice((PLANE_SIZE - INPUT_SIZE) // 2, (PLANE_SIZE + INPUT_SIZE) // 2)
        inputs = torch.from_numpy(planes[:, center, center]).to(get_device(self)).float()
        return to_array((self(inputs) + self(inputs.flip(1, 2))) / 2)


def find_windows(pixels: Floats, tissue: Mask, spot_network: SpotNetwork) -> Windows:
    """Detect the calcifications of `pixels` in `tissue`, group them, and cut out windows.

    A window has at least `MIN_SPOT_COUNT` possible calcifications within 6 mm of its center.
    """
    peaks = find_peaks(pixels, tissue)
    probabilities = spot_network.predict_probabilities(extract_patches(pixels, peaks))
    rows = np.argsort(-probabilities, kind="stable")[:_MAX_SPOT_COUNT]
    rows = rows[probabilities[rows] > _MIN_SPOT_PROBABILITY]
    points, probabilities = peaks.points[rows], probabilities[rows]
    distances_mm = cdist(points, points).astype(np.float32) * SPACING_MM

    seeds = _select_seeds(distances_mm, probabilities)
    seed_distances_mm = distances_mm[seeds]
    weights = _compute_weights(seed_distances_mm, _CENTERING_SIGMA_MM) * probabilities
    centers = np.rint(weights @ points / weights.sum(axis=1, keepdims=True)).astype(np.intp)
    planes = np.zeros((len(seeds), PLANE_SIZE, PLANE_SIZE, 3), np.int8)
    for index, noise_level in enumerate(peaks.get_noise_levels(centers)):
        planes[index] = _extract_planes(pixels, centers[index], noise_level, points, probabilities)
    groups, members = _group_spots(distances_mm, probabilities, seeds)
    features = _compute_features(seed_distances_mm, probabilities, peaks.contrasts[rows])
    offsets_mm = (points - centers[:, None]) * SPACING_MM
    return Windows(
        centers=centers,
        planes=planes,
        features=features | {"isotropy": -_measure_linearity(offsets_mm, probabilities)},
        groups=groups,
        members=[points[is_member] for is_member in members],
    )


def predict_features(
    counts: Mapping[str, Floats], planes: NDArray[np.int8], networks: Iterable[nn.Module]
) -> dict[str, Floats]:
    """Return the features `counts`, and the mean of each of `OUTPUTS` over the `networks`."""
    logits = np.mean([cast(WindowNetwork, each).predict_logits(planes) for each in networks], 0)
    # As a log-probability, the morphology can rule out a mimic but cannot make a cluster.
    logits[:, -1] = log_expit(logits[:, -1])
    return {**counts, **dict(zip(OUTPUTS, logits.T, strict=True))}


def select_best_windows(groups: Indices, suspicion: Floats) -> Indices:
    """Return the index of each group's most suspicious window, in descending order."""
    order = np.argsort(-suspicion, kind="stable")
    return order[np.sort(np.unique(groups[order], return_index=True)[1])]


def _build_block(input_count: int, output_count: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(input_count, output_count, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(output_count),
        nn.ReLU(inplace=True),
    )


def _compute_weights(distances_mm: Floats, sigma_mm: float) -> Floats:
    # The limit keeps the result out of the subnormal range, where arithmetic is slow.
    return np.exp(-np.minimum((distances_mm / sigma_mm) ** 2 / 2, 30))


def _select_seeds(distances_mm: Floats, probabilities: Floats) -> Indices:
    """Return the indices of the spots in the densest surroundings, one to a window."""
    is_near = distances_mm < _WINDOW_RADIUS_MM
    densities = _compute_weights(distances_mm, _LOCAL_SIGMA_MM) @ probabilities
    densities[is_near.sum(axis=1) < MIN_SPOT_COUNT] = 0
    seeds: list[int] = []
    while len(seeds) < _MAX_WINDOW_COUNT and densities.any():
        seeds.append(int(densities.argmax()))
        densities[is_near[seeds[-1]]] = 0
    return np.array(seeds, np.intp)


def _group_spots(
    distances_mm: Floats, probabilities: Floats, seeds: Indices
) -> tuple[Indices, list[Mask]]:
    """Return each window's group, and the spots of the cluster that it shows.

    The spots are in descending order of probability. A cluster has its window's spots, even
    faint ones, and every probable spot that single linkage joins to the first of them.
    """
    is_probable = probabilities > _MIN_LINKED_PROBABILITY
    is_linked = (distances_mm < _LINK_DISTANCE_MM) & np.outer(is_probable, is_probable)
    components = connected_components(is_linked, directed=False)[1]
    anchors, members = [], []
    for seed in seeds:
        rows = np.flatnonzero(distances_mm[seed] < _WINDOW_RADIUS_MM)
        rows = rows[: max(MIN_SPOT_COUNT, (probabilities[rows] > _MIN_MEMBER_PROBABILITY).sum())]
        anchors.append(components[rows[0]])
        members.append(components == anchors[-1])
        members[-1][rows] = True
    is_adjacent = distances_mm[seeds][:, seeds] < _MIN_CLUSTER_DISTANCE_MM
    is_same = is_adjacent | np.equal.outer(anchors, anchors)
    return connected_components(is_same, directed=False)[1], members


def _compute_features(
    distances_mm: Floats, probabilities: Floats, contrasts: Floats
) -> dict[str, Floats]:
    """`distances_mm` has a row for each window and a column for each spot.

    Each feature rises with suspicion. Malignant calcifications are many, grouped and faint, and
    benign ones few or diffuse, and dense.
    """
    weights = _compute_weights(distances_mm, _LOCAL_SIGMA_MM) * probabilities
    counts = weights.sum(axis=1)
    regional, wide = (
        np.log(_compute_weights(distances_mm, sigma_mm) @ probabilities)
        for sigma_mm in _REGIONAL_SIGMAS_MM
    )
    return {
        LOCAL_COUNT: np.log(counts),
        "regional_count": wide,
        "concentration": regional - wide,
        "faint_count": np.log1p(weights @ (contrasts < _MAX_FAINT_CONTRAST)),
        "faintness": -(weights @ np.log(contrasts)) / counts,
        "indistinctness": 1 - weights @ probabilities / counts,
    }


def _measure_linearity(offsets_mm: Floats, probabilities: Floats) -> Floats:
    """Return the excess share of each window's spots that lie in one long band, as in an artery.

    `offsets_mm` has each spot's (row, column) offset from each window's center.
    """
    distances_mm = np.linalg.norm(offsets_mm, axis=-1)
    weights = probabilities * (distances_mm < _BAND_RANGE_MM[1])
    is_in_band = np.abs(offsets_mm @ _BAND_NORMALS) < _BAND_HALF_WIDTH_MM
    counts = np.einsum("ws,wsd->wd", weights * (distances_mm > _BAND_RANGE_MM[0]), is_in_band)
    return (counts.max(axis=1) - counts.mean(axis=1)) / (weights.sum(axis=1) + 2)


def _extract_planes(
    pixels: Floats, center: Indices, noise_level: float, points: Indices, probabilities: Floats
) -> NDArray[np.int8]:
    """Return the fine detail, the tissue's density and the spots' probabilities near `center`."""
    field = cv2.getRectSubPix(pixels, (2 * PLANE_SIZE,) * 2, (center[1] - 0.5, center[0] - 0.5))
    field = cv2.resize(field, (PLANE_SIZE,) * 2, interpolation=cv2.INTER_AREA) / noise_level
    background = np.asarray(cv2.GaussianBlur(field, (0, 0), 3))
    planes = np.zeros((PLANE_SIZE, PLANE_SIZE, 3), np.float32)
    planes[..., 0] = compress_range((field - background) / 4)
    planes[..., 1] = compress_range((background - background.mean()) / 16)
    offsets = (points - center + PLANE_SIZE) // 2
    is_inside = ((offsets >= 0) & (offsets < PLANE_SIZE)).all(axis=1)
    planes[*offsets[is_inside].T, 2] = 3.9 * probabilities[is_inside]
    return np.rint(planes / _QUANTIZATION_STEP).clip(-127, 127).astype(np.int8)
