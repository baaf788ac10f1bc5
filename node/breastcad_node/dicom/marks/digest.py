"""A digest of an object's marks that does not depend on its encoding."""

import hashlib

from breastcad_node.dicom.attributes import get_numbers, get_text
from breastcad_node.dicom.files import DicomFile
from breastcad_node.dicom.marks.recognition import SEGMENTATION_CLASSES, get_graphics
from breastcad_node.dicom.marks.segments import get_lesion_segments, read_lesion_sections


def compute_marks_digest(file: DicomFile) -> bytes:
    """Return a SHA-256 digest of the graphics, segments and labels in `file`.

    Raises:
        UnusableImageError: A mark cannot be parsed, or a segmentation cannot be decoded.
    """
    graphics = [
        (each.kind, each.points.tolist(), each.frames, each.frame_of_reference, each.label)
        for each in get_graphics(file.header)
    ]
    digest = hashlib.sha256(ascii(graphics).encode())
    if get_text(file.header, "SOPClassUID") in SEGMENTATION_CLASSES:
        digest.update(ascii(get_lesion_segments(file.header)).encode())
        for segment, sections in sorted(read_lesion_sections(file).items()):
            for section in sections:
                region = section.region
                position = get_numbers(section.header, "ImagePositionPatient")
                location = segment, section.frames, position, region.origin, region.mask.shape
                digest.update(ascii(location).encode() + region.mask.tobytes())
    return digest.digest()
