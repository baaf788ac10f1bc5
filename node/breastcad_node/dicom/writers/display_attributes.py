"""An image's orientation and grayscale pipeline, as attributes that a result can restate.

A presentation state replaces the image's whole pipeline (PS3.4 N.2), so one that only adds
graphics must restate it.
"""

import re
from typing import Any

import numpy as np
from pydicom import Dataset

from breastcad_node.dicom.attributes import get_number, get_numbers, get_term, get_uint16_array
from breastcad_node.dicom.view_codes import get_patient_orientation
from breastcad_node.dicom.writers.patient_study import get_optional_items
from breastcad_node.dicom.writers.references import to_decimal_strings

_SOFT_TISSUE_WINDOW = {"WindowCenter": -50, "WindowWidth": 600}
_MAX_UINT16 = 2**16 - 1
_DIRECTION = re.compile("[APRLHF]{1,3}")


def get_modality_lut(header: Dataset) -> dict[str, Any]:
    """Return the Modality LUT module of `header`: its first table, or else its rescale."""
    if table := _copy_first_table(header, "ModalityLUTSequence", rescale_output=False):
        table.ModalityLUTType = "US"
        return {"ModalityLUTSequence": [table]}
    slope, intercept = to_decimal_strings(
        [get_number(header, "RescaleSlope") or 1, get_number(header, "RescaleIntercept")]
    )
    rescale_type = "HU" if get_term(header, "Modality") == "CT" else "US"
    return {"RescaleSlope": slope, "RescaleIntercept": intercept, "RescaleType": rescale_type}


def get_voi_lut(header: Dataset) -> dict[str, Any]:
    """Return the first window of `header`, or else its first table, or else a default for CT."""
    centers, width = get_numbers(header, "WindowCenter"), get_number(header, "WindowWidth")
    if centers and width >= 1:
        function = get_term(header, "VOILUTFunction")
        center_text, width_text = to_decimal_strings([centers[0], width])
        return {
            "WindowCenter": center_text,
            "WindowWidth": width_text,
            "VOILUTFunction": function if function in ("SIGMOID", "LINEAR_EXACT") else "LINEAR",
        }
    if table := _copy_first_table(header, "VOILUTSequence", rescale_output=True):
        return {"VOILUTSequence": [table]}
    return _SOFT_TISSUE_WINDOW if get_term(header, "Modality") == "CT" else {}


def get_presentation_lut(header: Dataset) -> dict[str, Any]:
    """Return the Presentation LUT Shape that preserves the polarity of `header`."""
    is_inverted = get_term(header, "PhotometricInterpretation") == "MONOCHROME1"
    return {"PresentationLUTShape": "INVERSE" if is_inverted else "IDENTITY"}


def get_valid_orientation(header: Dataset) -> tuple[str, str] | None:
    """Return the patient directions of the rows and columns of `header`, if both are valid."""
    orientation = get_patient_orientation(header)
    return orientation if orientation and all(map(_DIRECTION.fullmatch, orientation)) else None


def _copy_first_table(header: Dataset, keyword: str, *, rescale_output: bool) -> Dataset | None:
    """A presentation state's tables have 8 or 16 bits, whereas a mammogram's often have 12.

    With `rescale_output`, entries are scaled to the wider range, as a brightness must be.
    """
    for item in get_optional_items(header, keyword)[:1]:
        descriptor, entries = get_numbers(item, "LUTDescriptor"), get_uint16_array(item, "LUTData")
        if len(descriptor) != 3 or not entries.size:
            break
        entry_count, first_input, bit_count = (int(value) % 2**16 for value in descriptor)
        if bit_count > 8 and rescale_output:
            entries = np.rint(np.minimum(entries / (2 ** min(bit_count, 16) - 1), 1) * _MAX_UINT16)
        table = Dataset()
        table.add_new("LUTDescriptor", "US", [entry_count, first_input, 16 if bit_count > 8 else 8])
        table.add_new("LUTData", "OW", entries.astype("<u2").tobytes())
        return table
    return None
