import numpy as np
from scipy import ndimage

from breastcad.core.categories import Side, View
from breastcad.mammography.canonical import canonical_mammogram
from breastcad.mammography.tissue_window import apply_tissue_window

ROWS, COLUMNS = np.mgrid[-300:300, :300]
RADII = np.hypot(ROWS / 280, COLUMNS / 250)
TEXTURE = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(RADII.shape), 4)


def build_image(level, contrast):
    skin_falloff = np.clip((1 - RADII) / 0.03, 0, 1)
    pixels = (skin_falloff * (level + contrast * TEXTURE)).astype(np.float32)
    return canonical_mammogram(pixels, id="", side=Side.LEFT, view=View.CC, spacing_mm=(0.2, 0.2))


def measure_contrast(image):
    rows, columns = np.array(image.pixels.shape) // 4
    return image.pixels[rows:-rows, : 2 * columns].std()


def test_windowed_and_unwindowed_images_get_the_same_tissue_contrast():
    unwindowed, windowed = build_image(0.8, 0.2), build_image(0.4, 1)
    assert measure_contrast(unwindowed) < 0.3 * measure_contrast(windowed)
    contrasts = [measure_contrast(apply_tissue_window(image)) for image in (unwindowed, windowed)]
    np.testing.assert_allclose(*contrasts, rtol=0.05)


def test_resampled_pixels_share_the_window():
    image = apply_tissue_window(build_image(0.8, 0.2))
    np.testing.assert_allclose(measure_contrast(image.resample(0.2)), measure_contrast(image), 0.05)
