"""Tiles of real tissue without reported calcifications, and simulated objects inserted in them."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from breastcad.calcifications.training.labeled_images import Label, LabeledImage, measure_noise
from breastcad.core.geometry import Floats
from breastcad.training.run import TrainingRun

type Tiles = NDArray[np.float16]

TILE_SHAPE = (192, 192)

_MAX_TILES_PER_IMAGE = 40
_MAX_TILE_COUNT = 3000
_MIN_TISSUE_FRACTION = 0.6
_MIN_LEVEL = 1e-3  # Tells black tissue from the background.
_SMOOTH_GRAIN = 1.2  # Lossy compression leaves about 0.6, and a detector's own noise 1 to 2.


def cut_tiles(images: Sequence[LabeledImage], run: TrainingRun) -> Tiles:
    """Return tiles, 0 outside the tissue, from those `images` that have no calcifications."""
    images = [image for image in images if image.label is Label.NEGATIVE]
    limit = int(np.clip(_MAX_TILE_COUNT // max(len(images), 1), 1, _MAX_TILES_PER_IMAGE))

    def cut_image_tiles(image: LabeledImage) -> list[Tiles]:
        loaded, (height, width) = image.load(), TILE_SHAPE
        boxes = [
            np.s_[top : top + height, left : left + width]
            for top in range(0, loaded.pixels.shape[0] - height + 1, height)
            for left in range(0, loaded.pixels.shape[1] - width + 1, width)
        ]
        boxes = [box for box in boxes if loaded.tissue[box].mean() > _MIN_TISSUE_FRACTION]
        order = np.random.default_rng(run.seed).permutation(len(boxes))[:limit]
        return [
            (np.maximum(loaded.pixels[box], _MIN_LEVEL) * loaded.tissue[box]).astype(np.float16)
            for box in (boxes[index] for index in order)
        ]

    results = run.map_items("tiles", cut_image_tiles, images[:_MAX_TILE_COUNT], "Cutting tiles")
    tiles = [tile for image_tiles in results.values() for tile in image_tiles]
    return np.array(tiles, np.float16).reshape(-1, *TILE_SHAPE)


def select_backgrounds(tiles: Tiles) -> list[Tiles]:
    """Return the brighter half of `tiles` by their minimum: those without skin or clipped fat."""
    order = np.argsort(-tiles.min(axis=(1, 2)), kind="stable")[: len(tiles) // 2 + 1]
    return [tiles[index] for index in np.sort(order)]


def sample_tile(tiles: Tiles, rng: Generator) -> Floats:
    """Return one of `tiles` in a random orientation, as float32."""
    tile = np.rot90(tiles[rng.integers(len(tiles))], rng.integers(4))[:: rng.choice([-1, 1])]
    return np.ascontiguousarray(tile, np.float32)


def insert_object(
    tile: Floats, rendered: Floats, rng: Generator, *, contrast: float
) -> tuple[Floats, Floats]:
    """Add `rendered` to `tile` at `contrast` times its noise level, and vary the result's noise.

    Returns:
        The image, and what was added to it.
    """
    added = rendered * np.float32(contrast * measure_noise(tile)) * (tile != 0)
    pixels = np.minimum(tile + added, np.float32(tile.max() + rng.uniform(0.1, 1)))
    if rng.random() < 0.6:
        pixels = vary_noise(pixels, rng)
    if rng.random() < 0.3:
        pixels = _compress_lossily(pixels, rng)
    return pixels, added


def vary_noise(pixels: Floats, rng: Generator) -> Floats:
    """Return `pixels` with a device's noise and sharpening if they are smooth, or else smoothed."""
    sample = np.ascontiguousarray(pixels[len(pixels) // 3 :][: 2 * TILE_SHAPE[0]])
    noise_level = measure_noise(sample)
    grain = np.abs(sample - cv2.blur(sample, (3, 3)))[sample != 0]
    if grain.size and 1.48 * np.median(grain) > _SMOOTH_GRAIN * noise_level:
        return np.asarray(cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.6, 1)))
    if rng.random() < 0.4:
        detail = pixels - cv2.GaussianBlur(pixels, (0, 0), rng.uniform(1, 2.5))
        pixels = (pixels + np.float32(rng.uniform(0.3, 1.2)) * detail) * (pixels != 0)
    noise = rng.standard_normal(pixels.shape, dtype=np.float32)
    blur_sigma = rng.uniform(0.2, 0.7)
    # At a gain of 4, white noise has about the band-pass response that the image had.
    gain = noise_level * rng.uniform(1, 5) * max(1, 2.2 * blur_sigma)
    return pixels + cv2.GaussianBlur(noise, (0, 0), blur_sigma) * np.float32(gain) * (pixels != 0)


def _compress_lossily(pixels: Floats, rng: Generator) -> Floats:
    """Round to 8 bits, at a typical number of gray levels per noise level, and encode as WebP."""
    gain = min(rng.uniform(1.3, 3) / measure_noise(pixels), 255 / max(float(np.ptp(pixels)), 1e-6))
    levels = np.rint((pixels - pixels.min()) * gain).astype(np.uint8)
    encoded = cv2.imencode(".webp", levels, [cv2.IMWRITE_WEBP_QUALITY, int(rng.integers(80, 94))])
    decoded = np.asarray(cv2.imdecode(encoded[1], cv2.IMREAD_GRAYSCALE), np.float32)
    return (decoded / np.float32(gain) + pixels.min()) * (pixels != 0)
