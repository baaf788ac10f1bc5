"""The labeled case: the single form of ground truth that training and evaluation read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from breastcad.core.categories import Density, MassMargin, MassShape, Side
from breastcad.core.geometry import Region
from breastcad.core.images import Mammogram, Volume


class Outcome(StrEnum):
    """A diagnosis, in ascending order of severity."""

    NORMAL = "normal"
    BENIGN = "benign"
    MALIGNANT = "malignant"


@dataclass(frozen=True, eq=False)
class Lesion:
    """One lesion as it appears on one image, in that canonical image's grid.

    Attributes:
        outcome: None if it is unknown for this lesion.
        traced: False if `region` only locates the lesion (a box, a circle or a poor mask), so
            that it is not used to train segmentation.
        has_calcifications: Whether the lesion is or contains a cluster of fine calcifications.
        shape, margin: The radiologist's terms, or None if the source has none.
    """

    image_id: str
    region: Region
    outcome: Outcome | None
    traced: bool = True
    is_mass: bool = True
    shape: MassShape | None = None
    margin: MassMargin | None = None
    has_calcifications: bool = False


@dataclass(frozen=True, eq=False)
class LabeledCase[Image: (Mammogram, Volume)]:
    """One patient's images and ground truth.

    Attributes:
        source: The name of the collection or site.
        outcome: The most severe outcome among the images.
        unlocated: The IDs of images that contain a lesion of unknown position, which therefore
            cannot be counted as free of masses.
        calcifications_only: Whether the cancer is visible only as calcifications.
        breast_outcomes: The outcome of each breast for which it is known.
        density, scanner: None if the source does not state them.
    """

    patient: str
    source: str
    outcome: Outcome
    images: tuple[Image, ...]
    lesions: tuple[Lesion, ...] = ()
    unlocated: frozenset[str] = frozenset()
    calcifications_only: bool = False
    breast_outcomes: Mapping[Side, Outcome] = field(default_factory=dict)
    density: Density | None = None
    scanner: str | None = None
    has_implant: bool = False

    def get_lesions(self, image: Image) -> list[Lesion]:
        """Return the lesions that are located on `image`."""
        return [lesion for lesion in self.lesions if lesion.image_id == image.id]
