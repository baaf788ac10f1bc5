"""Reading a mammogram's file into the canonical image."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from breastcad.core.categories import Side, View
from breastcad.core.errors import UnusableImageError
from breastcad.core.images import Mammogram
from breastcad.mammography.canonical import canonical_mammogram, with_pixel_loader
from breastcad.mammography.validation import check_breast, check_completeness
from breastcad_node.dicom.attributes import (
    build_frame_headers,
    get_number,
    get_spacing_mm,
    get_term,
    get_terms,
)
from breastcad_node.dicom.files import DicomFile
from breastcad_node.dicom.laterality import get_side
from breastcad_node.dicom.pixel_data import decode_frames, read_frame_format
from breastcad_node.dicom.readers.grayscale import is_negative, render_for_display
from breastcad_node.dicom.study import SourceMammogram
from breastcad_node.dicom.view_codes import (
    get_patient_orientation,
    get_view,
    has_implant_in_view,
    is_synthetic,
)

MAX_PIXEL_SPACING_MM = 1

_EDGE_DEPTH_MM = 10
# Mammography systems also write CHEST, or the breast in another language.
_OTHER_BODY_PARTS = re.compile(
    "HIP|PELVIS|FEMUR|KNEE|LEG|ANKLE|FOOT|SHOULDER|HUMERUS|ELBOW|(FORE)?ARM|WRIST|HAND|FINGER"
    "|EXTREMITY|SKULL|HEAD|JAW|[CTLS]?SPINE|ABDOMEN|PHANTOM"
)


class DoubtfulSideError(UnusableImageError):
    """An image's stated side is contradicted by other evidence, so that its side is unknown."""


def read_mammogram(file: DicomFile, *, keep_pixels: bool = True) -> SourceMammogram:
    """Read the mammogram in `file`.

    Args:
        keep_pixels: Whether the full-resolution pixels stay in memory. If not,
            `Mammogram.resample` decodes the file again.

    Raises:
        UnusableImageError: The image cannot be read with certainty, or is not a whole breast.
        LateralityConflictError: The header states both sides.
    """
    read_frame_format(file)
    header = build_frame_headers(file.header)[0]
    side, view = _read_side_and_view(header)
    if (frame_count := get_number(header, "NumberOfFrames", 1)) > 1:
        raise UnusableImageError(
            f"Number of Frames is {frame_count:.0f}, but a mammogram must have one frame"
        )
    if body_part := _OTHER_BODY_PARTS.fullmatch(get_term(header, "BodyPartExamined")):
        raise UnusableImageError(f"the image is not a breast: Body Part Examined is {body_part[0]}")
    spacing_mm = _read_spacing_mm(header)
    is_transposed, is_upside_down = _read_orientation(header, side)

    displayed = _render_file(file)
    if is_negative(displayed):
        # A white blank band also makes an image appear negative.
        check_completeness(~displayed, spacing_mm, transposed=is_transposed)
        raise UnusableImageError(
            "the image is not a breast, or displays as a negative, with bright air; check its "
            "Photometric Interpretation"
        )
    check_completeness(displayed, spacing_mm, transposed=is_transposed)
    build_image = partial(
        canonical_mammogram, displayed, id=file.uid, side=side, view=view, spacing_mm=spacing_mm
    )
    image = build_image(transposed=is_transposed, upside_down=bool(is_upside_down))
    if _is_rotated_by_90_degrees(image):
        check_breast(build_image(transposed=not is_transposed))  # It may be no breast at all.
        raise UnusableImageError(
            "the image is turned on its side, and Patient Orientation does not say which way"
        )
    if is_upside_down is None and view is View.MLO and _is_mlo_upside_down(image):
        image = build_image(transposed=is_transposed, upside_down=True)
    check_breast(image)
    image = replace(image, has_implant=has_implant_in_view(header))
    if not keep_pixels:
        image = with_pixel_loader(image, partial(_render_file, file))
    return SourceMammogram(file.header, image, synthetic=is_synthetic(header))


def _render_file(file: DicomFile) -> NDArray[np.uint16]:
    (stored,) = decode_frames(file, [0])
    return render_for_display(stored, build_frame_headers(file.header)[0])


def _read_side_and_view(header: Dataset) -> tuple[Side, View]:
    side, view = get_side([header]), get_view(header)
    if side is None:
        raise UnusableImageError("neither Image Laterality nor Laterality says left or right")
    if view is None:
        raise UnusableImageError("neither View Code Sequence nor View Position names the view")
    # Along an MLO view's chest wall, inferior is also medial, however the image is rotated.
    directions = set(map(frozenset, get_terms(header, "PatientOrientation")))
    other_side = Side.RIGHT if side is Side.LEFT else Side.LEFT
    if view is View.MLO and directions & {frozenset(("F", side)), frozenset(("H", other_side))}:
        raise DoubtfulSideError(
            f"conflicting laterality: the image is labelled {side.name.lower()}, but its Patient "
            f"Orientation is that of a {other_side.name.lower()} MLO view; correct it at the sender"
        )
    return side, view


def _read_spacing_mm(header: Dataset) -> tuple[float, float]:
    """Return the spacing in the breast. Pixel Spacing is calibrated if it is not the detector's."""
    spacing_mm = get_spacing_mm(header, "PixelSpacing")
    detector_mm = get_spacing_mm(header, "ImagerPixelSpacing")
    if detector_mm and (spacing_mm is None or np.allclose(spacing_mm, detector_mm, rtol=1e-3)):
        magnification = max(get_number(header, "EstimatedRadiographicMagnificationFactor"), 1)
        spacing_mm = detector_mm[0] / magnification, detector_mm[1] / magnification
    spacing_mm = spacing_mm or get_spacing_mm(header, "NominalScannedPixelSpacing")
    if spacing_mm is None:
        raise UnusableImageError(
            "Imager Pixel Spacing, Pixel Spacing and Nominal Scanned Pixel Spacing are all "
            "absent or zero"
        )
    if max(spacing_mm) > MAX_PIXEL_SPACING_MM:
        raise UnusableImageError(
            f"the pixel spacing is {max(spacing_mm):.3g} mm, and the limit is "
            f"{MAX_PIXEL_SPACING_MM} mm; send the image at full size"
        )
    return spacing_mm


def _read_orientation(header: Dataset, side: Side) -> tuple[bool, bool | None]:
    """Return whether the image is transposed, and whether it is upside down (None if unstated).

    One image axis runs between the chest wall and the nipple (A or P), and the other along the
    chest wall.
    """
    horizontal, vertical = get_patient_orientation(header) or ("", "")
    is_transposed = vertical.startswith(("A", "P")) and not horizontal.startswith(("A", "P"))
    along_chest_wall = horizontal if is_transposed else vertical
    if "H" in along_chest_wall or "F" in along_chest_wall:
        return is_transposed, "H" in along_chest_wall
    if "L" in along_chest_wall or "R" in along_chest_wall:
        return is_transposed, side in along_chest_wall
    return is_transposed, None


def _is_rotated_by_90_degrees(image: Mammogram) -> bool:
    """The chest wall is the longest straight edge of a breast, and must be vertical."""
    depth = round(_EDGE_DEPTH_MM / image.spacing_mm)
    vertical_length, horizontal_length = (
        max(mask[:, :depth].any(axis=1).sum(), mask[:, -depth:].any(axis=1).sum())
        for mask in (image.breast, image.breast.T)
    )
    return bool(vertical_length < 0.75 * horizontal_length)


def _is_mlo_upside_down(image: Mammogram) -> bool:
    """An upright MLO view has its nipple below the middle, and bright muscle at the top."""
    rows, columns = image.breast.shape
    nipple_row = np.nonzero(image.breast[:, int(0.85 * columns) :])[0].mean()
    posterior = image.pixels[:, : columns // 5]
    top_mean, bottom_mean = posterior[: rows // 4].mean(), posterior[-(rows // 4) :].mean()
    return bool(nipple_row < 0.45 * rows and top_mean < bottom_mean - 0.05)
