"""The entries of a Mammography CAD SR's image library (PS3.16 TID 4020)."""

from collections.abc import Iterator

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from breastcad.core.categories import Side, View
from breastcad_node.dicom.attributes import get_spacing_mm, get_term, get_text
from breastcad_node.dicom.writers import content
from breastcad_node.dicom.writers.content import ACQUISITION, CONTAINS, MODIFIER
from breastcad_node.dicom.writers.display_attributes import get_valid_orientation
from breastcad_node.dicom.writers.patient_study import (
    get_optional_items,
    normalize_date,
    normalize_time,
)
from breastcad_node.reporting.labels import BREAST_CONCEPTS

DCM = codes.DCM

_MICROMETER = Code("um", "UCUM", "micrometer")
# CID 4014 has no code for an XCC view whose direction is unspecified.
_VIEW_CODES = {
    View.CC: codes.cid4014.CranioCaudal,
    View.MLO: codes.cid4014.MedioLateralObliqueProjection,
    View.ML: codes.cid4014.MedioLateralProjection,
    View.LM: codes.cid4014.LateroMedial,
    View.XCCL: codes.cid4014.CranioCaudalExaggeratedLaterally,
    View.XCCM: codes.cid4014.CranioCaudalExaggeratedMedially,
}
_TIMESTAMP_ROWS = (
    ("StudyDate", normalize_date, hd.sr.DateContentItem),
    ("StudyTime", normalize_time, hd.sr.TimeContentItem),
    ("ContentDate", normalize_date, hd.sr.DateContentItem),
    ("ContentTime", normalize_time, hd.sr.TimeContentItem),
)


def build_library_entry(header: Dataset, side: Side | None, view: View | None) -> Dataset:
    """Return the entry of the image `header`, with each row whose value the image states."""
    context = []
    if side:
        context.append(content.build_code(ACQUISITION, DCM.ImageLaterality, BREAST_CONCEPTS[side]))
    if view in _VIEW_CODES:
        modifiers = (
            content.build_code(MODIFIER, DCM.ImageViewModifier, modifier)
            for modifier in _find_view_modifiers(header)
        )
        context.append(content.build_code(ACQUISITION, DCM.ImageView, _VIEW_CODES[view], modifiers))
    if orientation := get_valid_orientation(header):
        names = DCM.PatientOrientationRow, DCM.PatientOrientationColumn
        context += [
            content.build_text(ACQUISITION, *row) for row in zip(names, orientation, strict=True)
        ]
    for keyword, normalize, item_type in _TIMESTAMP_ROWS:
        if value := normalize(get_term(header, keyword)):
            context.append(item_type(getattr(DCM, keyword), value, ACQUISITION))
    spacing = get_spacing_mm(header, "ImagerPixelSpacing") or get_spacing_mm(header, "PixelSpacing")
    if spacing:
        vertical_mm, horizontal_mm = spacing
        context += [
            content.build_number(ACQUISITION, name, 1000 * value_mm, _MICROMETER)
            for name, value_mm in (
                (DCM.HorizontalPixelSpacing, horizontal_mm),
                (DCM.VerticalPixelSpacing, vertical_mm),
            )
        ]
    return content.build_image(CONTAINS, header, context)


def _find_view_modifiers(header: Dataset) -> Iterator[Code]:
    """Yield the current code of each standard modifier (CID 4015) in `header`."""
    for owner in (*get_optional_items(header, "ViewCodeSequence"), header):
        for item in get_optional_items(owner, "ViewModifierCodeSequence"):
            value = get_text(item, "CodeValue")
            # pydicom's comparison maps the retired scheme SRT, whose values SNM3 shares, to SCT.
            stated = Code(value, "SCT" if value.isdigit() else "SRT", "")
            yield from (code for code in codes.cid4015.concepts.values() if code == stated)
