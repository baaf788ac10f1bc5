"""LIDC-IDRI lung nodules: real CT lesions, on which the nine-view method can be measured.

Each image is a tight NIfTI crop about one nodule, and is read as any export's volumes are.
`malignant` is the radiologists' vote, not pathology.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from breastcad.core.geometry import Floats
from breastcad.core.images import Volume
from breastcad.core.volumetric import VoxelBlock
from breastcad.datasets.collection_files import read_table

_AIR_HU, _LUNG_HU, _SOFT_TISSUE_HU = -1000, -850, 50


def find_contradictory_labels(directory: Path) -> frozenset[str]:
    """Return the file names of nodules that were voted malignant but rated 1 or 2 out of 5."""
    return frozenset(
        row["file"]
        for row in read_table(directory / "nodules.csv")
        if row["malignant"] == "1" and float(row["malignancy_rating"]) <= 2
    )


@dataclass(frozen=True, eq=False)
class LungCrop:
    """A crop on the tissue scale, with lung at 0 and soft tissue at 1, surrounded by air."""

    volume: Volume

    def sample_tissue(self, points_mm: Floats, spacing_mm: float) -> VoxelBlock:
        """Return the scaled voxels around `points_mm`, for sampling at `spacing_mm`."""

        def scale_hu(hu: Floats | int) -> Floats:
            return np.subtract(hu, _LUNG_HU) / (_SOFT_TISSUE_HU - _LUNG_HU)

        block = VoxelBlock(self.volume.hu, self.volume.to_patient, _AIR_HU).crop_and_downsample(
            points_mm, spacing_mm
        )
        return VoxelBlock(scale_hu(block.values), block.to_patient, float(scale_hu(_AIR_HU)))
