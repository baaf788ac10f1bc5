"""A breast CT scanner model: calibration, cupping, blur and noise."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from breastcad.core.geometry import Floats
from breastcad.datasets.simulation.mass_insertion import AIR_HU, FAT_HU, GLAND_HU

_CUPPING_GRID = 32


@dataclass(frozen=True, kw_only=True)
class Scanner:
    """The imaging characteristics of a scanner.

    `cupping_hu` is the attenuation deficit at the center of the breast, `noise_hu` is the standard
    deviation of the noise, and `blur_mm` is that of the Gaussian point spread function.
    `noise_grain_mm` is the width of the noise's correlation in a slice; None draws one in voxels.
    """

    fat_hu: float
    gland_hu: float
    noise_hu: float
    cupping_hu: float
    blur_mm: float
    noise_grain_mm: float | None = None

    @classmethod
    def sample(cls, rng: Generator) -> Self:
        """Draw characteristics from the ranges reported for cone-beam and spiral scanners."""
        fat_hu, contrast_hu = rng.uniform(-260, -60), rng.uniform(130, 270)
        return cls(
            fat_hu=fat_hu,
            gland_hu=fat_hu + contrast_hu,
            noise_hu=rng.uniform(4, 35),
            cupping_hu=contrast_hu * rng.uniform(0, 0.3),
            blur_mm=rng.uniform(0.1, 0.45),
        )


# "low-dose" is outside every range of `Scanner.sample`, so it is out of distribution for training.
SCANNERS = {
    "typical": Scanner(fat_hu=-140, gland_hu=40, noise_hu=20, cupping_hu=20, blur_mm=0.25),
    "spiral": Scanner(fat_hu=-255, gland_hu=-41, noise_hu=25, cupping_hu=0, blur_mm=0.2),
    "low-dose": Scanner(fat_hu=-290, gland_hu=-175, noise_hu=48, cupping_hu=40, blur_mm=0.6),
}


def scan_in_place(
    rng: Generator, hu: NDArray[np.int16], spacing_mm: Floats, scanner: Scanner
) -> None:
    """Replace the ideal values of `hu` with the values that `scanner` would measure.

    `spacing_mm` is the voxel size on each axis. Only a few slices are held as floats at a time.
    """
    slope = (scanner.gland_hu - scanner.fat_hu) / (GLAND_HU - FAT_HU)
    blur_kernels = [_build_gaussian_kernel(sigma) for sigma in scanner.blur_mm / spacing_mm]
    noise_kernel = _build_gaussian_kernel(
        scanner.noise_grain_mm / spacing_mm[1] if scanner.noise_grain_mm else rng.uniform(0.4, 1)
    )
    noise_gain = scanner.noise_hu / float((noise_kernel**2).sum() * np.linalg.norm(blur_kernels[0]))

    def measure_slice(index: int) -> Floats:
        ideal = hu[np.clip(index, 0, len(hu) - 1)].astype(np.float32)
        body = np.minimum((ideal - AIR_HU) / (FAT_HU - AIR_HU), 1)
        values = body * (scanner.fat_hu - AIR_HU - scanner.cupping_hu * _compute_centrality(body))
        values += AIR_HU + slope * np.maximum(ideal - FAT_HU, 0)
        noise = cv2.sepFilter2D(
            rng.standard_normal(body.shape, dtype=np.float32), -1, noise_kernel, noise_kernel
        )
        return cv2.sepFilter2D(values, -1, blur_kernels[2], blur_kernels[1]) + noise_gain * noise

    kernel_radius = len(blur_kernels[0]) // 2
    window = [measure_slice(index) for index in range(-kernel_radius - 1, kernel_radius)]
    for index in range(len(hu)):
        window = [*window[1:], measure_slice(index + kernel_radius)]
        blended = sum(weight * plane for weight, plane in zip(blur_kernels[0], window, strict=True))
        hu[index] = np.maximum(blended, -1024)


def _build_gaussian_kernel(sigma: float) -> Floats:
    return cv2.getGaussianKernel(2 * int(np.ceil(2 * sigma)) + 1, sigma).astype(np.float32).ravel()


def _compute_centrality(body: Floats) -> NDArray:
    """Return a map that rises from about 0 at the skin to 1 at the center of a wide slice."""
    downsampled = cv2.resize(body, (_CUPPING_GRID, _CUPPING_GRID))
    blurred = cv2.GaussianBlur(
        downsampled, (0, 0), _CUPPING_GRID / 6, borderType=cv2.BORDER_CONSTANT
    )
    return cv2.resize(2 * blurred - 1, body.shape[::-1])
