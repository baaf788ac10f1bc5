"""The first stage: bright spots, and the probability that each is one calcification.

Every intensity is divided by the local noise level, so no stage depends on a vendor's gray scale.
All images here have pixels of `SPACING_MM`.
"""

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor, nn

from breastcad.core.geometry import Floats, Mask
from breastcad.networks.compute import get_device, to_array, to_tensor

type Indices = NDArray[np.intp]

SPACING_MM = 0.1
PATCH_SIZE = 21
BLOCK_SIZE = 8  # The side of the pixel blocks on which the noise level is estimated.

_BAND_SIGMAS = (0.9, 2.2)  # In pixels: the band of calcifications from 0.2 to 0.6 mm.
_RIDGE_OFFSETS = np.array([(0, 4), (2, 4), (3, 3), (4, 2), (4, 0), (4, -2), (3, -3), (2, -4)])
_RIDGE_WEIGHT = 0.8
_MIN_CONTRAST = 2.7
_MAX_PEAK_COUNT = 2000
_NOISE_SIGMA_BLOCKS = 3
_MIN_RELATIVE_NOISE = 0.6  # Of the image's median.
_BLACK_LEVEL = 0.02
_MIN_NOISE = 1e-4
_SKIN_MARGIN_BLOCKS = 3
_BATCH_SIZE = 256  # The activations of a batch fit in a processor's cache.


@dataclass(frozen=True, eq=False, kw_only=True)
class Peaks:
    """The local maxima of one image's band-pass response.

    Attributes:
        points: One (row, column) index per peak.
        contrasts: Each peak's response, in units of the local noise level.
        noise_levels: The standard deviation of the response around each block of pixels.
    """

    points: Indices
    contrasts: Floats
    noise_levels: Floats

    def get_noise_levels(self, points: Indices) -> Floats:
        """Return the noise level at each of `points`."""
        blocks = np.minimum(points // BLOCK_SIZE, np.subtract(self.noise_levels.shape, 1))
        return self.noise_levels[tuple(blocks.T)]


class SpotNetwork(nn.Sequential):
    """Maps patches, (N, `PATCH_SIZE`, `PATCH_SIZE`), to the logit of a central calcification."""

    def __init__(self) -> None:
        super().__init__(
            nn.Conv2d(1, 24, 5, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(24, 32, 3, stride=2),
            nn.ReLU(inplace=True),
            nn.Flatten(),
            nn.Linear(32 * 4 * 4, 64),
            nn.ReLU(inplace=True),
            nn.Linear(64, 1),
        )

    def forward(self, patches: Tensor) -> Tensor:
        return super().forward(patches[:, None])[:, 0]

    @torch.no_grad()
    def predict_probabilities(self, patches: Floats) -> Floats:
        """Return the probability of a calcification for each of `patches`."""
        batches = to_tensor(patches, get_device(self)).split(_BATCH_SIZE)
        return to_array(torch.cat([self(batch) for batch in batches]).sigmoid())


def filter_band(pixels: Floats) -> Floats:
    """Return the difference of Gaussians of the float32 `pixels` that matches a calcification."""
    fine, coarse = (
        cv2.GaussianBlur(pixels, (2 * round(3 * sigma) + 1,) * 2, sigma) for sigma in _BAND_SIGMAS
    )
    return cast(Floats, cv2.subtract(fine, coarse, dst=fine))


def find_peaks(pixels: Floats, tissue: Mask) -> Peaks:
    """Return the strongest peaks of the float32 `pixels` in `tissue`, except for the skin line."""
    response = filter_band(pixels)
    block_counts = np.maximum(np.floor_divide(pixels.shape, BLOCK_SIZE), 1)
    blocked = tuple(slice(count * BLOCK_SIZE) for count in block_counts)
    size = (int(block_counts[1]), int(block_counts[0]))
    interior = cv2.erode(
        cv2.resize(tissue[blocked].view(np.uint8), size, interpolation=cv2.INTER_NEAREST),
        np.ones((2 * _SKIN_MARGIN_BLOCKS + 1,) * 2, np.uint8),
    ).astype(bool)
    buffer = np.abs(response)
    deviations = cv2.resize(buffer[blocked], size, interpolation=cv2.INTER_AREA)
    samples = cv2.resize(pixels[blocked], size, interpolation=cv2.INTER_NEAREST)
    is_black = cv2.erode(samples, np.ones((3, 3), np.uint8)) < _BLACK_LEVEL
    noise_levels = _estimate_noise_levels(cast(Floats, deviations), interior, is_black)

    # Raising the local maximum to the lowest threshold leaves few pixels for the exact test.
    cv2.dilate(response, np.ones((5, 5), np.uint8), dst=buffer)
    np.maximum(buffer, _MIN_CONTRAST * noise_levels.min(), out=buffer)
    points = np.column_stack(np.divmod(np.flatnonzero(response == buffer), pixels.shape[1]))
    is_clear = (points >= PATCH_SIZE // 2) & (points < np.subtract(pixels.shape, PATCH_SIZE // 2))
    points = points[is_clear.all(axis=1)]
    blocks = tuple((points // BLOCK_SIZE).T)
    contrasts = _measure_blob_responses(response, points) / noise_levels[blocks]
    (rows,) = np.nonzero((contrasts > _MIN_CONTRAST) & interior[blocks])
    rows = rows[np.argsort(-contrasts[rows], kind="stable")[:_MAX_PEAK_COUNT]]
    return Peaks(points=points[rows], contrasts=contrasts[rows], noise_levels=noise_levels)


def extract_patches(pixels: Floats, peaks: Peaks) -> Floats:
    """Return the input of `SpotNetwork` for each of the `peaks` of `pixels`."""
    if not len(peaks.points):
        return np.empty((0, PATCH_SIZE, PATCH_SIZE), np.float32)
    corners = peaks.points - PATCH_SIZE // 2
    patches = sliding_window_view(pixels, (PATCH_SIZE, PATCH_SIZE))[tuple(corners.T)]
    patches -= patches.mean(axis=(1, 2), keepdims=True)
    return compress_range(patches / (8 * peaks.get_noise_levels(peaks.points)[:, None, None]))


def compress_range(values: Floats) -> Floats:
    """Return `values` with magnitudes above 1 reduced to about their square root."""
    return values / np.sqrt(1 + np.abs(values))


def _measure_blob_responses(response: Floats, points: Indices) -> Floats:
    """Return the `response` at `points`, less part of any ridge, such as a fiber, through them."""
    values, indices = response.ravel(), points @ (response.shape[1], 1)
    offsets = _RIDGE_OFFSETS @ (response.shape[1], 1)
    ridges = (values[indices[:, None] + offsets] + values[indices[:, None] - offsets]) / 2
    return values[indices] - _RIDGE_WEIGHT * np.maximum(ridges.max(axis=1), 0)


def _estimate_noise_levels(deviations: Floats, interior: Mask, is_black: Mask) -> Floats:
    """Smooth the blocks' mean absolute responses, robustly, so that a cluster hardly raises them.

    Clipping to black or white removes noise, and would make any remaining structure stand out.
    """
    unclipped = deviations[interior & ~is_black]
    typical = max(float(np.median(unclipped)) if unclipped.size else 0, _MIN_NOISE)
    floors = np.where(is_black, typical, _MIN_RELATIVE_NOISE * typical).astype(np.float32)
    logs = np.log(np.maximum(deviations, floors))
    logs = cv2.medianBlur(np.where(interior, logs, np.float32(np.log(typical))), 5)
    mean_absolute = np.exp(cv2.GaussianBlur(logs, (0, 0), _NOISE_SIGMA_BLOCKS))
    return cast(Floats, mean_absolute * np.float32(np.sqrt(np.pi / 2)))
