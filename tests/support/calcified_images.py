"""Small mammograms with fine pixels, and simulated objects in their middle."""

from functools import lru_cache

import numpy as np

from breastcad import LabeledCase, Lesion, Outcome, Region, Side, View, canonical_mammogram
from breastcad.datasets.simulation.calcification_shapes import render_particles
from breastcad.datasets.simulation.random_fields import generate_power_law_noise

SHAPE, SPACING_MM = (720, 480), 0.1
OBJECT_SHAPE = (200, 200)
OBJECT_CENTER = (360, 180)
CLUSTER_OFFSETS_MM = np.random.default_rng(3).uniform(-4, 4, (16, 2))


@lru_cache(maxsize=4)
def _make_breast(seed):
    rng = np.random.default_rng(seed)
    texture = generate_power_law_noise(rng, SHAPE, SPACING_MM, beta=3, scales_mm=(0.4, 15))
    rows, columns = np.indices(SHAPE)
    is_breast = np.hypot((rows - 360) / 340, columns / 440) < 1
    return (1800 + 120 * texture + rng.normal(0, 20, SHAPE)) * is_breast


def render_test_cluster():
    """Sixteen particles in a square of 8 mm."""
    rng = np.random.default_rng(0)
    return render_particles(rng, CLUSTER_OFFSETS_MM, OBJECT_SHAPE, SPACING_MM, size_mm=0.3)


def make_stored_pixels(rendered=None, *, seed=0, contrast=280):
    pixels = _make_breast(seed).copy()
    if rendered is not None:
        corner = np.subtract(OBJECT_CENTER, np.floor_divide(OBJECT_SHAPE, 2))
        pixels[Region(tuple(corner), np.ones(OBJECT_SHAPE, bool)).box] += contrast * rendered
    return pixels.clip(0, 4095).astype(np.uint16)


def make_image(stored, *, side=Side.LEFT, view=View.CC, spacing_mm=SPACING_MM):
    return canonical_mammogram(
        stored, id=side + view, side=side, view=view, spacing_mm=(spacing_mm, spacing_mm)
    )


def make_case(seed, outcome):
    """One image, with an outlined cluster unless `outcome` is normal."""
    has_cluster = outcome is not Outcome.NORMAL
    contrast = 200 if outcome is Outcome.MALIGNANT else 500
    rendered = render_test_cluster() if has_cluster else None
    image = make_image(make_stored_pixels(rendered, seed=seed % 4, contrast=contrast))
    corner = np.rint(image.to_stored.inverse(OBJECT_CENTER)).astype(int) - 20
    region = Region(tuple(corner), np.ones((40, 40), bool))
    lesion = Lesion(image.id, region, outcome, is_mass=False, has_calcifications=True)
    return LabeledCase(f"patient-{seed}", "test", outcome, (image,), (lesion,) * has_cluster)
