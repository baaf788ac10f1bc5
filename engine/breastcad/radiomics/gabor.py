"""Haghighat's bank of Gabor filters: five scales by eight orientations."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from breastcad.core.geometry import Floats

SCALE_COUNT = 5
ORIENTATION_COUNT = 8
KERNEL_RADIUS = 19  # The kernels are 39 × 39.


@lru_cache(maxsize=4096)
def _compute_kernel_spectrum(scale: int, projection: float, length: int) -> NDArray[np.complex64]:
    """Return the spectrum of the kernel's factor along one axis, with direction `projection`."""
    frequency = 0.25 / 2 ** (scale / 2)
    x = frequency * np.arange(-KERNEL_RADIUS, KERNEL_RADIUS + 1)
    kernel = frequency / np.sqrt(2 * np.pi) * np.exp(-(x**2) / 2 + 2j * np.pi * projection * x)
    return fft.fft(kernel, length).astype(np.complex64)


class GaborBank:
    """Responses to g = f²/2π · exp(−f²(x² + y²)/2) · exp(2πi f u), with f = 0.25 / 2^(scale/2).

    The wave runs along u, at orientation × π/8 from a row. `context` is the image padded by
    `KERNEL_RADIUS` pixels on each side, and each response covers the unpadded image.
    """

    def __init__(self, context: Floats) -> None:
        self._shape = context.shape
        self._spectrum = fft.fft2(context, [fft.next_fast_len(n, real=True) for n in self._shape])

    def compute_response(self, scale: int, orientation: int) -> NDArray[np.complex64]:
        """Return the complex response to the filter at indices `scale` and `orientation`."""
        angle = orientation * np.pi / ORIENTATION_COUNT
        rows, columns = self._spectrum.shape
        # The kernel is separable, so the surplus rows are dropped before the second transform.
        partial = self._spectrum * _compute_kernel_spectrum(scale, np.sin(angle), rows)[:, None]
        partial = fft.ifft(partial, axis=0, overwrite_x=True)[2 * KERNEL_RADIUS : self._shape[0]]
        partial *= _compute_kernel_spectrum(scale, np.cos(angle), columns)
        return fft.ifft(partial, overwrite_x=True)[:, 2 * KERNEL_RADIUS : self._shape[1]]
