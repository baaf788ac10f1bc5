"""Four indices of structural similarity (Tan 2017, eqs. 1–4). Each is 1 for identical images.

Images hold values from 0 to 1, and may differ in size. The windowed indices resize them alike;
the correlation-based ones search over every shift instead.
"""

from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft, ndimage

from breastcad.core.geometry import Floats

_COMMON_SIZE = (256, 256)
_DECIMATION = 8  # Level four of the steerable pyramid.
_ORIENTATIONS = 8
_WAVELET_WINDOW = 7
_K = 1e-12

Coefficients = NDArray[np.complexfloating]


def compute_ssim(x: Floats, y: Floats) -> float:
    """Compute SSIM (Wang 2004), averaged over 11 × 11 Gaussian windows."""

    def compute_window_means(image: Floats) -> NDArray:
        return cv2.GaussianBlur(image, (11, 11), 1.5)[5:-5, 5:-5]

    x, y = _resize_to_common_size(x), _resize_to_common_size(y)
    mean_x, mean_y = compute_window_means(x), compute_window_means(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    covariance, variances = (
        compute_window_means(x * y) - product,
        compute_window_means(x * x + y * y) - squares,
    )
    return float(
        np.mean(
            _compute_similarity_ratio(product, squares, 0.01**2)
            * _compute_similarity_ratio(covariance, variances, 0.03**2)
        )
    )


def compute_cb_ssim(x: Floats, y: Floats) -> float:
    """Compute correlation-based SSIM (Casti 2015) over whole images."""
    mean_x, mean_y = x.mean(), y.mean()
    x, y = x - mean_x, y - mean_y
    size = [fft.next_fast_len(n, real=True) for n in np.add(x.shape, y.shape) - 1]
    peak = fft.irfft2(fft.rfft2(x, size) * fft.rfft2(y, size).conj(), size).max()
    brightness = _compute_similarity_ratio(mean_x * mean_y, mean_x**2 + mean_y**2, 0.01)
    return float(brightness * _compute_similarity_ratio(peak, np.sum(x * x) + np.sum(y * y), 0.03))


def compute_cw_ssim(x: Floats, y: Floats) -> float:
    """Compute complex-wavelet SSIM (Sampat 2009) over 7 × 7 windows and all orientations."""

    def compute_window_means(bands: NDArray) -> NDArray:
        radius = _WAVELET_WINDOW // 2
        means = ndimage.uniform_filter(bands, _WAVELET_WINDOW, axes=(1, 2))
        return means[:, radius:-radius, radius:-radius]

    a, b = (
        _compute_wavelet_bands(_resize_to_common_size(x)),
        _compute_wavelet_bands(_resize_to_common_size(y)),
    )
    return float(
        np.mean(
            _compute_similarity_ratio(
                abs(compute_window_means(a * b.conj())),
                compute_window_means(abs(a) ** 2 + abs(b) ** 2),
                _K,
            )
        )
    )


def compute_cb_cw_ssim(x: Floats, y: Floats) -> float:
    """Compute complex-wavelet SSIM of whole bands at their best shift, over all orientations."""
    a, b = _compute_wavelet_bands(x), _compute_wavelet_bands(y)
    size = [fft.next_fast_len(n) for n in np.add(a.shape[1:], b.shape[1:]) - 1]
    peaks = abs(fft.ifft2(fft.fft2(a, size) * fft.fft2(b, size).conj())).max(axis=(1, 2))
    energies = np.sum(abs(a) ** 2, axis=(1, 2)) + np.sum(abs(b) ** 2, axis=(1, 2))
    return float(np.mean(_compute_similarity_ratio(peaks, energies, _K)))


SIMILARITY_INDICES: dict[str, Callable[[Floats, Floats], float]] = {
    "ssim": compute_ssim,
    "cb_ssim": compute_cb_ssim,
    "cw_ssim": compute_cw_ssim,
    "cb_cw_ssim": compute_cb_cw_ssim,
}


def _compute_similarity_ratio(product: ArrayLike, squares: ArrayLike, constant: float) -> Floats:
    """The form that every index takes: (2xy + K) / (x² + y² + K)."""
    return (2 * np.asarray(product) + constant) / (np.asarray(squares) + constant)


def _resize_to_common_size(image: Floats) -> NDArray:
    return cv2.resize(image, _COMMON_SIZE, interpolation=cv2.INTER_AREA)


def _compute_wavelet_bands(image: Floats) -> Coefficients:
    """One level of a complex steerable pyramid, indexed (orientation, row, column).

    The level holds nothing above its own Nyquist frequency, so cropping the spectrum decimates it.
    """
    rows, columns = (fft.next_fast_len(-(-n // _DECIMATION)) for n in image.shape)
    padding = np.multiply((rows, columns), _DECIMATION) - image.shape
    spectrum = np.pad(image, [(0, n) for n in padding], mode="reflect")
    for axis, kept_count in (1, columns), (0, rows):
        harmonics = fft.ifftshift(np.arange(kept_count) - kept_count // 2)
        spectrum = fft.fft(spectrum, axis=axis).take(harmonics, axis=axis)
    return fft.ifft2(spectrum * _build_steerable_filters(rows, columns)) / _DECIMATION**2


@lru_cache(maxsize=8)
def _build_steerable_filters(rows: int, columns: int) -> Floats:
    """Responses an octave either side of half the Nyquist frequency, and cos⁷ in angle."""
    frequency = fft.fftfreq(columns) + 1j * fft.fftfreq(rows)[:, None]
    octaves = np.log2(np.clip(4 * abs(frequency), 0.5, 2))
    angles = np.pi / _ORIENTATIONS * np.arange(_ORIENTATIONS)[:, None, None]
    return np.cos(np.pi / 2 * octaves) * np.maximum(np.cos(np.angle(frequency) - angles), 0) ** 7
