"""The FDA's VICTRE breast and spiculated mass, put through the simulated scanner."""

import numpy as np
import SimpleITK
from scipy import ndimage

from breastcad.core.cases import Lesion, Outcome
from breastcad.core.geometry import Affine, Region
from breastcad.core.images import Volume
from breastcad.datasets.simulation.ct_scanner import Scanner, scan_in_place
from breastcad.datasets.simulation.mass_insertion import AIR_HU, FAT_HU, GLAND_HU

SPACING_MM = np.full(3, 0.2)
SCANNERS = {
    "cone-beam": Scanner(fat_hu=-130, gland_hu=60, noise_hu=16, cupping_hu=25, blur_mm=0.25),
    "spiral": Scanner(fat_hu=-255, gland_hu=-41, noise_hu=25, cupping_hu=0, blur_mm=0.2),
    "noisy": Scanner(fat_hu=-150, gland_hu=-12, noise_hu=35, cupping_hu=40, blur_mm=0.35),
}
# The fraction of gland around the mass, and the mass's level where fat is 0 and gland is 1.
SITES = {"in fat": (0.0, 1.0), "against gland": (0.35, 1.1), "within gland": (0.85, 1.25)}


def make_victre_scan(data_directory, *, scanner, site):
    labels, mass = (
        SimpleITK.GetArrayFromImage(
            SimpleITK.ReadImage(data_directory / "victre" / f"{name}.nii.gz")
        )
        for name in ("breast", "mass")
    )
    levels = np.full(256, GLAND_HU, np.int16)
    levels[:2] = AIR_HU, FAT_HU
    hu = levels[labels]

    gland_fraction, mass_level = SITES[site]
    coarse = labels[::5, ::5, ::5]
    deep = ndimage.minimum_filter(~np.isin(coarse, (0, 2, 40)), 15, mode="constant")
    local_fraction = ndimage.uniform_filter((coarse > 1).astype(float), 13)
    best = np.unravel_index(
        np.where(deep, abs(local_fraction - gland_fraction), 9).argmin(), coarse.shape
    )
    region = Region(tuple(5 * np.array(best) - len(mass) // 2), mass > 0)
    hu[region.box][region.mask] = FAT_HU + mass_level * (GLAND_HU - FAT_HU)

    scan_in_place(np.random.default_rng(0), hu, SPACING_MM, SCANNERS[scanner])
    volume = Volume("victre", None, hu, Affine.of(np.diag(SPACING_MM), np.zeros(3)))
    return volume, Lesion("victre", region, Outcome.MALIGNANT)
