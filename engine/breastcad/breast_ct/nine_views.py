"""The nine views of Caballo 2021: sections of a mass along the symmetry planes of a cube."""

from typing import Protocol

import numpy as np

from breastcad.characterization.characterizer import PATCH_PIXELS
from breastcad.core.geometry import Floats
from breastcad.core.volumetric import VoxelBlock, VoxelGrid

VIEW_SPACING_MM = 0.273

_WINDOW = (-0.5, 2.0)  # The range of the tissue scale that maps to 0–1 in a patch.
_MAX_MASS_FRACTION = 0.75  # Of the patch's width.
_X, _Y, _Z = np.eye(3)
# Each plane's row direction and column direction.
_PLANES = [
    (_Z, _Y),
    (_Z, _X),
    (_Y, _X),
    *(
        (axis, (first + sign * second) / np.sqrt(2))
        for axis, first, second in ((_Z, _X, _Y), (_Y, _X, _Z), (_X, _Y, _Z))
        for sign in (-1, 1)
    ),
]


class TissueSource(Protocol):
    """A scan that can be sampled on the tissue scale, such as a `NormalizedBreast`."""

    def sample_tissue(self, points_mm: Floats, spacing_mm: float) -> VoxelBlock:
        """Return the crop that bounds `points_mm`, at `spacing_mm`, on the tissue scale."""


def make_view_grids(center_mm: Floats, long_axis_mm: float) -> list[VoxelGrid]:
    """Return nine planes through `center_mm`. A long mass gets larger pixels, to fit its margin."""
    spacing_mm = max(VIEW_SPACING_MM, long_axis_mm / (_MAX_MASS_FRACTION * PATCH_PIXELS))
    return [
        VoxelGrid.from_center(
            center_mm,
            np.column_stack([np.cross(row_step, column_step), row_step, column_step]) * spacing_mm,
            (1, PATCH_PIXELS, PATCH_PIXELS),
        )
        for row_step, column_step in _PLANES
    ]


def extract_view_patches(scan: TissueSource, grids: list[VoxelGrid]) -> Floats:
    """Return one patch of `scan`, with values from 0 to 1, for each of `grids`."""
    tissue = _interpolate_views(scan.sample_tissue(*_get_bounds_and_spacing(grids)), grids)
    return np.clip((tissue - _WINDOW[0]) / (_WINDOW[1] - _WINDOW[0]), 0, 1)


def extract_view_masks(mass: VoxelBlock, grids: list[VoxelGrid]) -> Floats:
    """Return the fraction of each pixel of `grids` that the mask `mass` fills."""
    return _interpolate_views(mass.crop_and_downsample(*_get_bounds_and_spacing(grids)), grids)


def _get_bounds_and_spacing(grids: list[VoxelGrid]) -> tuple[Floats, float]:
    return np.concatenate([grid.corners_mm for grid in grids]), grids[0].spacing_mm


def _interpolate_views(block: VoxelBlock, grids: list[VoxelGrid]) -> Floats:
    return np.concatenate([block.interpolate(grid) for grid in grids])
