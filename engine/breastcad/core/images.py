"""The canonical images, which readers produce and algorithms consume."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from breastcad.core.categories import Side, View
from breastcad.core.geometry import Affine, Floats, Mask
from breastcad.core.planar import resample_image, warp_image

MAMMOGRAM_SPACING_MM = 0.4
"""The spacing that `canonical_mammogram` produces. Other code reads `Mammogram.spacing_mm`."""

STANDARD_VIEWS = (View.CC, View.MLO)


@dataclass(frozen=True, eq=False, kw_only=True)
class PixelSource:
    """Access to the full-resolution pixels of a `Mammogram`, for `Mammogram.resample`.

    Attributes:
        load: Returns the array that `canonical_mammogram` was given. A reader of many images
            supplies a function that decodes the file again, so that no array stays in memory.
        spacing_mm: That array's spacing between rows and between columns.
        window: The output values of `resample_image` that map to 0 and to 1.
    """

    load: Callable[[], NDArray]
    spacing_mm: tuple[float, float]
    window: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Mammogram:
    """One view, cropped to the breast, on square pixels. Build one with `canonical_mammogram`.

    The chest wall is at column 0, and the head (in CC views, the axilla) is towards row 0.

    Attributes:
        pixels: Intensities from 0 to 1 with tissue bright, and 0 outside `breast`.
        breast: The breast mask.
        to_stored: Maps an index of `pixels` to an index of the stored array.
        stored_shape: The shape of the stored array.
        spacing_mm: The side length of one pixel.
        source: The stored pixels, or None if `pixels` is the only data available.
        has_implant: Whether the source states that an implant is in view.
    """

    id: str
    side: Side
    view: View
    pixels: Floats
    breast: Mask
    to_stored: Affine
    stored_shape: tuple[int, int]
    spacing_mm: float = MAMMOGRAM_SPACING_MM
    source: PixelSource | None = None
    has_implant: bool = False

    @property
    def native_spacing_mm(self) -> float:
        """The finest spacing at which `resample` has real detail along both axes."""
        return max(self.source.spacing_mm) if self.source else self.spacing_mm

    def get_transform_to(self, other: Self) -> Affine:
        """Return the map from this image's indices to those of `other`, a resampling of it."""
        return self.to_stored.then(other.to_stored.inverse)

    def resample(self, spacing_mm: float) -> Self:
        """Return the same field of view, orientation and intensity scale at `spacing_mm`.

        The result is computed from `source` on every call and is not cached. Its grid is aligned
        with the stored pixels, so the stored spacing involves no interpolation; convert points
        with `get_transform_to`. Intensities are not clipped at 1, which would remove the contrast
        of calcifications.
        """
        if not spacing_mm > 0:
            raise ValueError(f"spacing_mm must be positive, got {spacing_mm}")
        if spacing_mm == self.spacing_mm:
            return self
        if self.source:
            source, to_source = self.source, self.to_stored
        else:
            own_spacing_mm = (self.spacing_mm, self.spacing_mm)
            source = PixelSource(load=lambda: self.pixels, spacing_mm=own_spacing_mm, window=(0, 1))
            to_source = Affine.of(np.eye(2), np.zeros(2))
        is_upsampling = spacing_mm < max(source.spacing_mm)
        field, to_field = _crop_field(source.load(), to_source, self.pixels.shape)
        resized, resized_to_field = resample_image(
            field,
            source.spacing_mm,
            spacing_mm,
            interpolation=cv2.INTER_LINEAR if is_upsampling else cv2.INTER_AREA,
        )
        own_to_resized = to_field.then(resized_to_field.inverse)
        to_resized, shape = _align_grid(own_to_resized, self.pixels.shape)
        to_own = to_resized.then(own_to_resized.inverse)
        breast = warp_image(self.breast.astype(np.float32), to_own, shape, mirror=True) > 0.5
        pixels = warp_image(resized, to_resized, shape, mirror=True)
        low, high = map(np.float32, source.window)
        # In place, because allocating an array of a full-size image costs more than filling it.
        pixels -= low
        pixels /= high - low
        np.maximum(pixels, 0, out=pixels)
        pixels *= breast
        return replace(
            self,
            pixels=pixels,
            breast=breast,
            to_stored=to_own.then(self.to_stored),
            spacing_mm=spacing_mm,
        )


@dataclass(frozen=True, eq=False)
class Volume:
    """One CT series in Hounsfield units, indexed (slice, row, column) as it was stored.

    A whole scan is too large to resample, so each stage samples the part that it needs.

    Attributes:
        side: The laterality, or None if the series does not state it.
        to_patient: Maps an index of `hu` to patient coordinates in millimeters.
        unenhanced: For a scan with contrast agent, the same breast's scan without it, which need
            not be aligned.
    """

    id: str
    side: Side | None
    hu: NDArray[np.int16]
    to_patient: Affine
    unenhanced: "Volume | None" = None


def _crop_field(
    source: NDArray, to_source: Affine, shape: tuple[int, ...]
) -> tuple[NDArray, Affine]:
    """Return the part of `source` around an axis-aligned grid of `shape`, and the grid's map."""
    corners = to_source(np.array([(-1, -1), shape]))
    start = np.maximum(np.floor(corners.min(axis=0)), 0).astype(int)
    stop = np.ceil(corners.max(axis=0)).astype(int) + 1
    field = source[start[0] : stop[0], start[1] : stop[1]]
    return field, to_source.then(Affine.of(np.eye(2), -start))


def _align_grid(to_target: Affine, shape: tuple[int, ...]) -> tuple[Affine, tuple[int, ...]]:
    """Return the grid of whole target pixels that covers an axis-aligned grid of `shape`.

    The result has the original grid's orientation: its map to the target, and its shape.
    """
    corners = to_target(np.array([(0, 0), shape]) - 0.5) + 0.5
    start, stop = np.rint(corners.min(axis=0)), np.rint(corners.max(axis=0))
    orientation = np.rint(to_target.linear / to_target.steps)
    origin = np.where(orientation.sum(axis=1) > 0, start, stop - 1)
    aligned_shape = np.maximum((stop - start) @ np.abs(orientation), 1).astype(int)
    return Affine.of(orientation, origin), tuple(aligned_shape.tolist())
