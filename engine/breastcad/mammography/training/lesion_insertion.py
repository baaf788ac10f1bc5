"""Insertion of real lesions into normal tissue.

Normal tissue is inserted by the same procedure and labeled negative, so that the seam carries no
information about the label.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from breastcad.core.cases import Outcome
from breastcad.core.categories import FindingKind
from breastcad.core.geometry import Floats
from breastcad.core.planar import (
    compute_local_mean,
    make_patch_transform,
    resample_image,
    warp_image,
)
from breastcad.datasets.cmmd import LesionCrop
from breastcad.training.augmentation import sample_pose

DONOR_SPACING_MM = 0.2

_MIN_DONOR_AREA_MM2 = 8
_SCREENING_DIAMETER_MM, _DIAMETER_LOG_SD = 14, 0.4  # Screening finds smaller cancers than referral.
_SCALE_RANGE = (0.4, 1.1)
_MIN_DONOR_CONTRAST = 0.02
_CONTRAST_RANGE = (0.1, 0.3)
_HALO_SD_MM = 2.5


@dataclass(frozen=True, eq=False, kw_only=True)
class LesionDonor:
    """The pixels around a lesion, from 0 to 1, on square pixels of `spacing_mm`.

    Attributes:
        mask: The fraction of each pixel that is inside the lesion.
        outcome: `Outcome.NORMAL` if normal tissue has replaced the lesion.
    """

    patient: str
    pixels: Floats
    mask: Floats
    outcome: Outcome
    spacing_mm: float = DONOR_SPACING_MM

    @property
    def diameter_mm(self) -> float:
        """The diameter of a disk with the lesion's area."""
        return 2 * float(np.sqrt(self.mask.sum() / np.pi)) * self.spacing_mm

    def with_normal_tissue(self, pixels: Floats, center: Floats, spacing_mm: float) -> Self:
        """Return a donor with this mask, and the normal `pixels` around `center` as its content."""
        linear = np.eye(2) * self.spacing_mm / spacing_mm
        to_source = make_patch_transform(center, linear, max(self.mask.shape))
        tissue = warp_image(pixels, to_source, self.mask.shape, mirror=True)
        return replace(self, pixels=tissue, outcome=Outcome.NORMAL)

    def sample_screening_scale(self, rng: Generator) -> float:
        """Return a magnification that gives the lesion a size typical of screening."""
        diameter_mm = rng.lognormal(np.log(_SCREENING_DIAMETER_MM), _DIAMETER_LOG_SD)
        return float(np.clip(diameter_mm / self.diameter_mm, *_SCALE_RANGE))


def build_mass_donors(crops: Iterable[LesionCrop]) -> list[LesionDonor]:
    """Convert the outlined masses among `crops` to donors."""

    def resample(values: Floats, crop: LesionCrop) -> Floats:
        return resample_image(values, (crop.spacing_mm, crop.spacing_mm), DONOR_SPACING_MM)[0]

    return [
        LesionDonor(
            patient=crop.patient,
            pixels=resample(crop.pixels * np.float32(1 / 255), crop),
            mask=resample(crop.mask.astype(np.float32), crop),
            outcome=crop.outcome,
        )
        for crop in crops
        if crop.mask is not None
        and FindingKind.MASS in crop.kinds
        and crop.mask.sum() * crop.spacing_mm**2 >= _MIN_DONOR_AREA_MM2
    ]


def insert_donor(
    pixels: Floats,
    center: Floats,
    spacing_mm: float,
    donor: LesionDonor,
    scale: float,
    rng: Generator,
) -> Floats | None:
    """Blend `donor`, in a random pose and magnified by `scale`, into `pixels` in place.

    A mammogram is a projection, so the donor's contrast with its surround is added to the host,
    whose own texture is weakened there to keep the total variance plausible.

    Args:
        pixels: The host, from 0 to 1 and 0 outside the breast, on pixels of `spacing_mm`.
        center: The index of the host at which to put the lesion's center.

    Returns:
        The lesion's mask in the shape of `pixels`; or None, with `pixels` unchanged, if it has too
        little contrast or surround there.
    """
    radius = scale * donor.diameter_mm / 2 / spacing_mm
    size = int(4 * radius + 10 / spacing_mm) | 1
    step = spacing_mm / donor.spacing_mm / scale
    moments = cv2.moments(donor.mask)
    donor_center = np.array([moments["m01"], moments["m10"]]) / moments["m00"]
    to_donor = make_patch_transform(donor_center, sample_pose(rng, zoom=1) * step, size)
    antialiased = cv2.GaussianBlur(donor.pixels, (0, 0), max(0.3, 0.42 * step))

    corner = np.rint(center).astype(int) - size // 2
    start, stop = np.maximum(corner, 0), np.minimum(corner + size, pixels.shape)
    host_box = tuple(map(slice, start, stop))
    patch_box = tuple(map(slice, start - corner, stop - corner))
    host = pixels[host_box]
    source = warp_image(np.asarray(antialiased), to_donor, (size, size), mirror=True)[patch_box]
    mask = warp_image(donor.mask, to_donor, (size, size))[patch_box] * (host > 0)

    feather = 0.6 * radius + 3 / spacing_mm
    distance = cv2.distanceTransform((mask < 0.5).view(np.uint8), cv2.DIST_L2, 3) / feather
    surround = ((distance > 0.55) & (distance < 1.3) & (host > 0)).astype(np.float32)
    if surround.sum() < 10 or (mask > 0.5).sum() < 3:
        return None
    width = int(2 * radius + feather)
    signal = source - compute_local_mean(source, surround, width)
    signal -= np.minimum(cv2.GaussianBlur(signal, (0, 0), _HALO_SD_MM / spacing_mm), 0)
    texture = host - compute_local_mean(host, surround, width)

    deviations = [np.sqrt(np.average(part**2, weights=surround)) for part in (texture, signal)]
    gain = (deviations[0] + 0.005) / (deviations[1] + 0.005) * rng.uniform(0.7, 1.2)
    if donor.outcome is not Outcome.NORMAL:
        if (contrast := np.average(signal, weights=mask)) < _MIN_DONOR_CONTRAST:
            return None
        gain = np.clip(gain * contrast, *_CONTRAST_RANGE) / contrast
    ramp = np.clip(1.25 * (1 - distance), 0, 1)
    change = ramp**2 * (3 - 2 * ramp) * (gain * signal - rng.uniform(0.3, 0.8) * texture)
    pixels[host_box] = np.where(host > 0, np.clip(host + change, 1 / 255, 1), 0)
    host_mask = np.zeros_like(pixels)
    host_mask[host_box] = mask
    return host_mask
