import cv2
import numpy as np
import pytest
from skimage.metrics import structural_similarity

from breastcad.mammography.bilateral.similarity import (
    SIMILARITY_INDICES,
    compute_cb_cw_ssim,
    compute_cb_ssim,
    compute_cw_ssim,
    compute_ssim,
)


def make_texture(seed, shape=(256, 256)):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).random(shape, dtype=np.float32), (0, 0), 3)
    return cv2.normalize(noise, None, 0, 1, cv2.NORM_MINMAX)


@pytest.mark.parametrize("index", SIMILARITY_INDICES.values())
@pytest.mark.parametrize("image", [make_texture(0, (203, 117)), np.zeros((9, 1), dtype=np.float32)])
def test_identical_images_give_one(index, image):
    assert index(image, image) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("index", SIMILARITY_INDICES.values())
def test_unrelated_images_of_different_sizes_score_low_in_either_order(index):
    x, y = make_texture(0, (300, 170)), make_texture(1, (260, 201))
    assert index(x, y) == pytest.approx(index(y, x), abs=1e-5)
    assert 0 < index(x, y) < 0.5


@pytest.mark.parametrize("index", [compute_cw_ssim, compute_cb_cw_ssim])
def test_doubling_the_intensity_gives_four_fifths(index):
    assert index(make_texture(0) / 2, make_texture(0)) == pytest.approx(0.8, abs=1e-5)


def test_cb_ssim_of_a_worked_example():
    x, y = np.array([[1.0, 2], [3, 4]]), np.array([[1.0, 2, 3], [4, 5, 6]])
    assert compute_cb_ssim(x, y) == pytest.approx(0.589083, abs=1e-6)


def test_ssim_agrees_with_scikit_image():
    x, y = make_texture(0), (make_texture(0) + make_texture(1)) / 2
    expected = structural_similarity(
        x, y, data_range=1, gaussian_weights=True, use_sample_covariance=False
    )
    assert compute_ssim(x, y) == pytest.approx(expected, abs=1e-4)


def test_cw_ssim_agrees_with_filtering_at_full_size():
    x, y = make_texture(0), (make_texture(0) + make_texture(1)) / 2
    frequency = 2 * np.pi * (np.fft.fftfreq(256) + 1j * np.fft.fftfreq(256)[:, None])
    q = np.log2(16 * np.maximum(abs(frequency), 1e-9) / np.pi)
    angles = np.arange(8)[:, None, None] * np.pi / 8
    angular = np.maximum(np.cos(np.angle(frequency) - angles), 0) ** 7
    filters = np.cos(np.pi * q / 2) * (abs(q) < 1) * angular
    a, b = (np.fft.ifft2(np.fft.fft2(image) * filters)[:, ::8, ::8] for image in (x, y))

    def sum_windows(bands):
        return np.lib.stride_tricks.sliding_window_view(bands, (7, 7), (1, 2)).sum(axis=(3, 4))

    expected = np.mean(2 * abs(sum_windows(a * b.conj())) / sum_windows(abs(a) ** 2 + abs(b) ** 2))
    assert compute_cw_ssim(x, y) == pytest.approx(expected, abs=1e-5)


def test_the_correlation_based_indices_are_shift_invariant():
    x = np.pad(make_texture(0, (128, 128)), 64)
    shifted = np.roll(x, (16, 24), axis=(0, 1))
    assert min(compute_cb_ssim(x, shifted), compute_cb_cw_ssim(x, shifted)) > 0.95
    assert max(compute_ssim(x, shifted), compute_cw_ssim(x, shifted)) < 0.8
