"""An index of the images that a bundle was trained on, which holds no patient identifier.

Bundles store 256-bit hashes of pixel data, so the definition of the hash must not change.
"""

import hashlib
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Self

import cv2
import numpy as np
from pydantic import BaseModel, StringConstraints
from scipy.fft import dctn

from breastcad.core.cases import LabeledCase
from breastcad.core.images import Mammogram, Volume

PerceptualHash = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]

_MAX_HAMMING_DISTANCE = 56  # Different images differ in 128 ± 9 bits.


class DataSplit(StrEnum):
    """The split that a patient belonged to when a bundle was trained."""

    TRAINING = "training"
    VALIDATION = "validation"


class TrainingImageIndex(BaseModel, frozen=True, extra="forbid"):
    """Hashes of the images that trained the networks, and of those that set the thresholds."""

    training: tuple[PerceptualHash, ...] = ()
    validation: tuple[PerceptualHash, ...] = ()

    @classmethod
    def from_cases(cls, training: Iterable[LabeledCase], validation: Iterable[LabeledCase]) -> Self:
        """Index every image of the `training` and `validation` cases."""
        return cls().add_hashes(
            *(
                [compute_perceptual_hash(image) for case in cases for image in case.images]
                for cases in (training, validation)
            )
        )

    def add_hashes(self, training: Iterable[str], validation: Iterable[str]) -> Self:
        """Return a copy with more hashes, sorted so that their order does not group patients."""
        return type(self)(
            training=tuple(sorted({*self.training, *training})),
            validation=tuple(sorted({*self.validation, *validation})),
        )

    def find_split(self, hashes: Iterable[str]) -> DataSplit | None:
        """Return the first split with an image that matches any of `hashes`, or None."""
        query_hashes = [int(hash_text, 16) for hash_text in hashes]
        for split, stored_hashes in (
            (DataSplit.TRAINING, self.training),
            (DataSplit.VALIDATION, self.validation),
        ):
            differences = (
                int(hash_text, 16) ^ query_hash
                for hash_text in stored_hashes
                for query_hash in query_hashes
            )
            if any(bits.bit_count() <= _MAX_HAMMING_DISTANCE for bits in differences):
                return split
        return None


def compute_perceptual_hash(image: Mammogram | Volume) -> str:
    """Return a 256-bit hash of `image` in hexadecimal.

    For a mammogram it is the signs of 16 × 16 mid-frequency DCT coefficients of the breast's
    texture, which tolerate resampling, lossy compression and a change of gray scale. For a volume
    it is a digest of the histogram, which tolerates any order of slices and axes but no change to
    a voxel.
    """
    if isinstance(image, Volume):
        counts = sum(
            np.bincount(plane.ravel().view(np.uint16), minlength=2**16) for plane in image.hu
        )
        return hashlib.sha256(np.asarray(counts, dtype="<i8").tobytes()).hexdigest()
    pixels, breast = (
        cv2.resize(plane.astype(np.float32), (96, 96), interpolation=cv2.INTER_AREA)
        for plane in (image.pixels, image.breast)
    )
    # Outline and shading are similar in all breasts, so only the high-pass interior is hashed.
    detail = pixels - cv2.GaussianBlur(pixels, (0, 0), 2)
    inside = cv2.erode(breast, np.ones((9, 9)), borderValue=(0,))
    texture = np.tanh(detail / 0.02) * cv2.GaussianBlur(inside, (0, 0), 2)
    return np.packbits(dctn(texture)[4:20, 4:20] > 0).tobytes().hex()
