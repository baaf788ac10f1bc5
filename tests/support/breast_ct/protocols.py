"""The series of one breast CT study."""

from dataclasses import replace

import numpy as np

from breastcad_node.dicom.writers.simulated_images import build_scan_datasets
from tests.support.dicom_studies import get_simulated_scan, set_attributes

CASE = get_simulated_scan()
(VOLUME,) = CASE.images


def make_series(volume, number, **changes):
    """Return `volume` as a series of the left breast, in one study and frame of reference."""
    attributes = {
        "StudyInstanceUID": "2.25.1",
        "FrameOfReferenceUID": "2.25.2",
        "SeriesInstanceUID": f"2.25.3{number}",
        "SeriesNumber": number,
        "SeriesDescription": "Breast CT",
        "Laterality": "L",
        "ContentTime": "120000",
    }
    return [
        set_attributes(image, SOPInstanceUID=f"2.25.4{number}.{index}", **attributes | changes)
        for index, image in enumerate(build_scan_datasets(replace(CASE, images=(volume,))), 1)
    ]


def enhance_mass(enhancement_hu):
    """Return `VOLUME` with its mass raised by `enhancement_hu`, and with noise of its own."""
    change = np.random.default_rng(0).normal(0, 10, VOLUME.hu.shape)
    change[CASE.lesions[0].region.dense(VOLUME.hu.shape)] += enhancement_hu
    return replace(VOLUME, hu=np.rint(VOLUME.hu + change).astype(np.int16))
