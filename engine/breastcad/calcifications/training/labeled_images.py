"""Whole mammograms and lesion crops in one form: fine pixels, with a label for each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from breastcad.calcifications.pipeline import has_fine_pixels
from breastcad.calcifications.spots import SPACING_MM, filter_band
from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.categories import FindingKind
from breastcad.core.geometry import Floats, Mask
from breastcad.core.images import Mammogram
from breastcad.core.planar import resample_image
from breastcad.datasets.cmmd import LesionCrop
from breastcad.mammography.implants import exclude_implant

_CROP_MARGIN = 64  # Half of a window, in pixels.
_FEATHER_PIXELS = 4
_BORDER_SIGMAS = (8, 120)


class Label(IntEnum):
    """What a calcification mark on a pixel would mean."""

    NEGATIVE = 0
    UNKNOWN = 1
    TYPICALLY_BENIGN = 2
    BENIGN_CLUSTER = 3
    MALIGNANT_CLUSTER = 4
    SIMULATED_CLUSTER = 5


@dataclass(frozen=True, eq=False)
class LabeledPixels:
    """An image on pixels of `SPACING_MM`, its tissue mask, and each pixel's `Label`."""

    pixels: Floats
    tissue: Mask
    labels: NDArray[np.uint8]


@dataclass(frozen=True, eq=False, kw_only=True)
class LabeledImage:
    """An image whose pixels are loaded on demand.

    Attributes:
        label: The most severe label of its calcifications, or `Label.NEGATIVE` without any.
        is_whole: Whether it shows a whole breast, so that its false marks can be counted.
    """

    patient: str
    source: str
    label: Label
    is_whole: bool
    load: Callable[[], LabeledPixels]


def convert_cases(cases: Iterable[LabeledCase[Mammogram]]) -> list[LabeledImage]:
    """Return the images of `cases` whose pixels are fine enough and whose lesions are located."""
    return [
        LabeledImage(
            patient=case.patient,
            source=case.source,
            label=max((label for _, label in labeled if label > Label.UNKNOWN), default=Label(0)),
            is_whole=True,
            load=partial(_load_mammogram, image, labeled),
        )
        for case in cases
        for image in case.images
        if has_fine_pixels(image) and image.id not in case.unlocated
        for labeled in [list(_label_lesions(case, image))]
    ]


def convert_crops(
    crops: Sequence[LesionCrop], source: str, backgrounds: Sequence[Floats]
) -> list[LabeledImage]:
    """Return `crops`, each surrounded by one of `backgrounds`, so that no border shows its size."""
    return [
        LabeledImage(
            patient=crop.patient,
            source=source,
            label=_label_crop(crop),
            is_whole=False,
            load=partial(_load_crop, crop, backgrounds[index % len(backgrounds)]),
        )
        for index, crop in enumerate(crops)
    ]


def resample_crop(crop: LesionCrop) -> Floats:
    """Return the pixels of `crop` at `SPACING_MM`."""
    return resample_image(crop.pixels, (crop.spacing_mm, crop.spacing_mm), SPACING_MM)[0]


def blend_crop(background: Floats, crop: Floats) -> Floats:
    """Return `crop` with the noise level and the border values of the same-sized `background`."""
    scaled = crop * (measure_noise(background) / measure_noise(crop))
    difference = background - scaled
    rows, columns = (np.arange(length, dtype=np.float32) for length in crop.shape)
    depths = np.minimum(np.minimum(rows, rows[::-1])[:, None], np.minimum(columns, columns[::-1]))
    # The border's detail fades inwards, so that it leaves no streaks across the lesion.
    detailed, smooth = (_interpolate_border(difference, sigma) for sigma in _BORDER_SIGMAS)
    surface = smooth + (detailed - smooth) / (1 + (depths / _BORDER_SIGMAS[0]) ** 2)
    return background + np.minimum((depths + 1) / _FEATHER_PIXELS, 1) * (surface - difference)


def measure_noise(pixels: Floats) -> float:
    """Return a robust standard deviation of the band-pass response of the nonzero `pixels`."""
    samples = filter_band(pixels)[::3, ::3][pixels[::3, ::3] != 0]
    return max(1.48 * float(np.median(np.abs(samples))), 1e-6) if samples.size else 1.0


def _interpolate_border(values: Floats, sigma: float) -> Floats:
    """Return the Coons patch of the four edges of `values`, smoothed over `sigma` pixels."""
    top, bottom, left, right = (
        gaussian_filter1d(edge[:_FEATHER_PIXELS].mean(axis=0), sigma)
        for edge in (values, values[::-1], values.T, values.T[::-1])
    )
    down, across = (np.linspace(0, 1, length, dtype=np.float32) for length in values.shape)
    surface = top + np.outer(down, bottom - top)
    left_error, right_error = left - surface[:, 0], right - surface[:, -1]
    return surface + left_error[:, None] + np.outer(right_error - left_error, across)


def _label_lesions(
    case: LabeledCase[Mammogram], image: Mammogram
) -> Iterator[tuple[Lesion, Label]]:
    """A cancer of another kind may contain unreported calcifications, so its label is unknown."""
    for lesion in case.get_lesions(image):
        is_benign = (lesion.outcome or case.breast_outcomes.get(image.side)) is Outcome.BENIGN
        if lesion.has_calcifications:
            yield lesion, Label.BENIGN_CLUSTER if is_benign else Label.MALIGNANT_CLUSTER
        elif not is_benign:
            yield lesion, Label.UNKNOWN


def _label_crop(crop: LesionCrop) -> Label:
    if FindingKind.CALCIFICATIONS not in crop.kinds:
        return Label.NEGATIVE
    if crop.is_typically_benign:
        return Label.TYPICALLY_BENIGN
    return Label.BENIGN_CLUSTER if crop.outcome is Outcome.BENIGN else Label.MALIGNANT_CLUSTER


def _load_mammogram(image: Mammogram, labeled: Sequence[tuple[Lesion, Label]]) -> LabeledPixels:
    """Calcifications often extend beyond their outlines, so a breast with any has no negatives."""
    has_cluster = any(label > Label.UNKNOWN for _, label in labeled)
    labels = np.full(image.pixels.shape, Label.UNKNOWN if has_cluster else Label.NEGATIVE, np.uint8)
    for lesion, label in sorted(labeled, key=lambda pair: pair[1]):
        labels[lesion.region.box][lesion.region.mask] = label
    fine = exclude_implant(image).resample(SPACING_MM)
    return LabeledPixels(fine.pixels, fine.breast, _resize_labels(labels, fine.pixels))


def _load_crop(crop: LesionCrop, background: Floats) -> LabeledPixels:
    crop_pixels, label = resample_crop(crop), _label_crop(crop)
    shape = np.add(crop_pixels.shape, 2 * _CROP_MARGIN)
    padding = [(0, int(length)) for length in np.maximum(shape - background.shape, 0)]
    pixels = np.pad(background.astype(np.float32), padding, "reflect")[
        : shape[0], : shape[1]
    ].copy()
    interior = np.s_[_CROP_MARGIN:-_CROP_MARGIN, _CROP_MARGIN:-_CROP_MARGIN]
    pixels[interior] = blend_crop(pixels[interior], crop_pixels)
    pixels += 0.1 - np.minimum(pixels.min(), 0.1)  # Nothing in a crop counts as clipped to black.
    labels = np.full(pixels.shape, Label.UNKNOWN, np.uint8)
    labels[interior] = label
    if crop.mask is not None:
        is_outlined = _resize_labels(crop.mask.view(np.uint8), crop_pixels) > 0
        if label is not Label.NEGATIVE:
            labels[interior][~is_outlined] = Label.UNKNOWN
        elif crop.outcome is Outcome.MALIGNANT:
            labels[interior][is_outlined] = Label.UNKNOWN
    return LabeledPixels(pixels, np.ones(pixels.shape, bool), labels)


def _resize_labels(labels: NDArray[np.uint8], pixels: Floats) -> NDArray[np.uint8]:
    resized = cv2.resize(labels, pixels.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return np.asarray(resized, np.uint8)
