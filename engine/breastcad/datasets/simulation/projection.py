"""The projection image of a compressed breast, with the chest wall at column 0."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from breastcad.core.geometry import Floats
from breastcad.core.images import View
from breastcad.datasets.simulation.random_fields import (
    apply_ramp,
    generate_power_law_noise,
    generate_random_path,
    normalize_vectors,
)


@dataclass(frozen=True)
class BreastShape:
    """The parameters shared by a patient's four views. `density` is from 0 (fatty) to 1."""

    length_mm: float
    half_width_mm: float
    density: float

    @classmethod
    def sample(cls, rng: Generator, *, max_length_mm: float) -> Self:
        """Draw a breast that extends at most `max_length_mm` from the chest wall."""
        length_mm = min(rng.uniform(90, 125), max_length_mm)
        return cls(length_mm, rng.uniform(72, 88), rng.uniform(0.25, 0.7))


@dataclass(frozen=True, eq=False)
class Projection:
    """Brightness from 0 to 1, and the breast's axes in pixels."""

    brightness: Floats
    nipple: Floats
    to_chest_wall: Floats
    to_upper_edge: Floats

    def locate_point(self, *, depth: float, across: float) -> Floats:
        """Return the pixel at fractions `depth` (wall to nipple) and `across` (axis to skin)."""
        return self.nipple + (1 - depth) * self.to_chest_wall + across * self.to_upper_edge


def project_breast(
    rng: Generator, breast: BreastShape, view: View, shape: tuple[int, int], step_mm: float
) -> Projection:
    """Render fat, gland, ligaments, vessels, skin and muscle on pixels of `step_mm`."""
    rows, columns = (axis * np.float32(step_mm) for axis in np.indices(shape, dtype=np.float32))
    oblique = view is View.MLO
    length = breast.length_mm * rng.uniform(0.98, 1.02)
    half_width = breast.half_width_mm * rng.uniform(0.98, 1.02) * (0.85 if oblique else 1)
    droop = 0.22 if oblique else 0.0  # Rows that the breast's axis falls for each column.
    base_row = shape[0] * step_mm * 0.52 + rng.uniform(-4, 4)
    nipple = np.array([base_row + droop * length, length])

    across = (rows - base_row - droop * columns) / half_width
    radius = ((columns / length) ** 2 + np.abs(across) ** 1.9) ** 0.5
    outline = (1 - radius) * half_width
    if oblique:
        axilla = 0.38 * length + 0.12 * rows - columns - 2 * np.maximum(rows - base_row, 0)
        outline = np.logaddexp(outline / 7, axilla / 7) * 7
    inside = cv2.distanceTransform((outline > 0).view(np.uint8), cv2.DIST_L2, 5) * step_mm
    thickness = np.sqrt(1 - (1 - np.minimum(inside / 22, 1)) ** 2)
    from_nipple = np.hypot(rows - float(nipple[0]), columns - length)

    def generate_noise(beta: float, finest_mm: float, coarsest_mm: float) -> Floats:
        return generate_power_law_noise(
            rng, shape, step_mm, beta=beta, scales_mm=(finest_mm, coarsest_mm)
        )

    # Sampling a field by angle and distance from the nipple stretches it into converging strands.
    angle = np.arctan2(rows - float(nipple[0]), length + 15 - columns) + 0.02 * generate_noise(
        4, 8, 30
    )
    strands = cv2.remap(
        generate_noise(2.8, 1.2, 11),
        from_nipple * (0.3 / step_mm),
        angle * (60 / step_mm) + shape[0] / 2,
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REFLECT,
    )
    cone = apply_ramp(inside - 13 + 9 * np.exp(-from_nipple / 20), 22)
    cone *= apply_ramp(
        length * (0.55 + 0.35 * breast.density) - from_nipple + 3 * generate_noise(3, 6, 25), 55
    )
    texture = 0.65 * strands + 0.65 * generate_noise(3, 0.7, 10)
    gland = cone * (breast.density * 0.36 + 0.034 * texture) + 0.013 * texture

    lines = _draw_ligaments_and_vessels(rng, nipple, shape, step_mm) * apply_ramp(inside - 4, 8)
    brightness = 0.13 + 0.21 * thickness + gland * thickness + lines + 0.07 * np.exp(-inside / 1.2)
    if oblique:
        muscle_mm = 0.42 * length * (1 - (rows / (base_row + 15)) ** 1.3) - columns
        fibers = cv2.resize(generate_noise(2, 1, 6)[: shape[0] // 10], shape[::-1])
        muscle = apply_ramp(muscle_mm, 2.5) * (
            0.13 + 0.14 * apply_ramp(muscle_mm - 15, 35) + 0.006 * fibers
        )
        brightness += muscle * thickness
    brightness = np.maximum(
        brightness * apply_ramp(outline, 0.8), 0.24 * apply_ramp(4.5 - from_nipple, 2)
    )
    return Projection(
        brightness.astype(np.float32),
        nipple / step_mm,
        np.array([-droop * length, -length]) / step_mm,
        np.array([-0.85 * half_width, 0]) / step_mm,
    )


def _draw_ligaments_and_vessels(
    rng: Generator, nipple_mm: Floats, shape: tuple[int, int], step_mm: float
) -> Floats:
    """Draw many fine ligaments and a few vessels, all directed roughly at the nipple."""
    total = np.zeros(shape, np.float32)
    for count, length_mm, width_mm, bend, contrast in (
        (500, 22, 0.25, 0.13, 0.04),
        (160, 35, 0.4, 0.1, 0.042),
        (5, 130, 1.2, 0.09, 0.06),
    ):
        layer = np.zeros(shape, np.uint8)
        for start in rng.uniform((0, -20), (shape[0] * step_mm, nipple_mm[1]), (count, 2)):
            heading = normalize_vectors(nipple_mm - start) + rng.normal(0, 0.35, 2)
            path = generate_random_path(
                rng, start, heading, length_mm=length_mm, step_mm=1, bend=bend
            )
            points = np.rint(path[:, ::-1] / step_mm).astype(np.int32)
            width = max(1, round(width_mm / step_mm))
            cv2.polylines(layer, [points], False, int(rng.integers(90, 256)), width, cv2.LINE_AA)
        strength = contrast / 255 * min(1, width_mm / step_mm)
        total += (
            cv2.GaussianBlur(layer.astype(np.float32), (0, 0), width_mm / step_mm / 2) * strength
        )
    return total
