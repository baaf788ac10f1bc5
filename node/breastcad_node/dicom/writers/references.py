"""References to source images, and the placeholders that highdicom receives in their stead.

highdicom rejects values that hospitals do send, such as the sex U or the time 10:10:10, and
requires attributes that they omit. A placeholder is always a valid single-frame image, whatever it
represents. `replace_placeholder_references` then points the finished object at the real images.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.uid import CTImageStorage, DigitalMammographyXRayImageStorageForPresentation
from pydicom.valuerep import DSfloat

from breastcad_node.dicom.attributes import get_term
from breastcad_node.dicom.uids import generate_uid
from breastcad_node.dicom.writers.patient_study import REQUIRED_IDENTITY
from breastcad_node.reporting.report import ReportedFinding

_INSTANCE_REFERENCE_TAG = Tag("ReferencedInstanceSequence")  # Its items have no frame numbers.
_REFERENCE_TAGS = {
    Tag("ReferencedImageSequence"),
    Tag("SourceImageSequence"),
    _INSTANCE_REFERENCE_TAG,
}


def build_dataset(attributes: Mapping[Any, Any]) -> Dataset:
    """Return a dataset of `attributes`, which maps keywords to values or tags to elements."""
    dataset = Dataset()
    dataset.update(dict(attributes))
    return dataset


def to_decimal_strings(values: ArrayLike) -> list[DSfloat]:
    """Round `values` to fit the 16 characters of the value representation DS."""
    rounded = np.round(np.atleast_1d(values).astype(float), 9) + 0.0  # The sum removes -0.0.
    return [DSfloat(value, auto_format=True) for value in rounded.tolist()]


def build_sop_reference(sop_class_uid: str, sop_instance_uid: str) -> Dataset:
    """Return a sequence item that references one SOP instance."""
    return build_dataset(
        {"ReferencedSOPClassUID": sop_class_uid, "ReferencedSOPInstanceUID": sop_instance_uid}
    )


def build_image_reference(header: Dataset) -> Dataset:
    """Return a reference to an image, or to one frame of a multi-frame image."""
    reference = build_sop_reference(header.SOPClassUID, header.SOPInstanceUID)
    if "ReferencedFrameNumber" in header:
        reference.ReferencedFrameNumber = header.ReferencedFrameNumber
    return reference


def build_placeholder_image(header: Dataset, shape: tuple[int, ...]) -> Dataset:
    """Return a placeholder for `header`: a CT slice if `shape` has three axes, else a mammogram."""
    is_slice = len(shape) == 3
    is_lossy = get_term(header, "LossyImageCompression") == "01"
    return build_dataset(
        {
            **dict.fromkeys(REQUIRED_IDENTITY, ""),
            "StudyInstanceUID": header.StudyInstanceUID,
            "SeriesInstanceUID": header.SeriesInstanceUID,
            "SOPInstanceUID": generate_uid(),
            "SOPClassUID": (
                CTImageStorage if is_slice else DigitalMammographyXRayImageStorageForPresentation
            ),
            "Rows": shape[-2],
            "Columns": shape[-1],
            "SamplesPerPixel": 1,
            "LossyImageCompression": "01" if is_lossy else "00",
        }
    )


def replace_placeholder_references(
    result: Dataset, placeholders: Iterable[Dataset], headers: Iterable[Dataset]
) -> None:
    """Redirect the references in `result` from `placeholders` to the corresponding `headers`.

    References to several frames of one image are merged into one item.
    """
    pairs = zip(placeholders, headers, strict=True)
    headers_by_uid = {placeholder.SOPInstanceUID: header for placeholder, header in pairs}
    # highdicom shares some items between sequences, so each sequence is rebuilt exactly once.
    sequences = {id(item): item for item in result.iterall() if item.tag in _REFERENCE_TAGS}
    for sequence in sequences.values():
        items, frame_numbers = {}, defaultdict(list)
        for item in sequence.value:
            header = headers_by_uid[item.ReferencedSOPInstanceUID]
            uid = header.SOPInstanceUID
            items[uid] = build_dataset({**item, **build_sop_reference(header.SOPClassUID, uid)})
            if "ReferencedFrameNumber" in header and sequence.tag != _INSTANCE_REFERENCE_TAG:
                frame_numbers[uid].append(header.ReferencedFrameNumber)
        for uid, numbers in frame_numbers.items():
            items[uid].ReferencedFrameNumber = numbers
        sequence.value = list(items.values())


def is_image_of(header: Dataset, finding: ReportedFinding) -> bool:
    """Return whether `header` is that of the image, or frame, on which `finding` is centered."""
    reference = header.SOPInstanceUID, header.get("ReferencedFrameNumber")
    return reference == (finding.sop_instance_uid, finding.frame) or (
        finding.series_instance_uid is None and reference[0] == finding.sop_instance_uid
    )
