"""Finding mammograms whose side or view is contradicted by the other images of their exam."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

import cv2
import numpy as np

from breastcad.core.categories import Side
from breastcad.core.geometry import Floats
from breastcad.core.images import Mammogram
from breastcad_node.dicom.attributes import build_frame_headers, get_text
from breastcad_node.dicom.laterality import get_coded_sides
from breastcad_node.dicom.study import SourceMammogram

_THUMBNAIL_SIZE = (96, 96)
_MIN_DUPLICATE_CORRELATION = 0.85  # Different views of one woman stay below 0.4.


def find_doubtful_views(sources: Sequence[SourceMammogram]) -> dict[SourceMammogram, str]:
    """Return the reason for each mammogram of one exam whose label cannot be trusted."""
    return {
        **_find_series_labels(sources),
        **_find_mirrored_views(sources),
        **_find_relabeled_duplicates(sources),
    }


def _find_series_labels(sources: Sequence[SourceMammogram]) -> dict[SourceMammogram, str]:
    """A series' description states the side of one image, and not of several."""
    image_counts = Counter(get_text(source.header, "SeriesInstanceUID") for source in sources)
    return {
        source: "only a description says left or right, and several images of the series share "
        "it; set Image Laterality at the sender"
        for source in sources
        if not get_coded_sides(build_frame_headers(source.header)[0])
        and image_counts[get_text(source.header, "SeriesInstanceUID")] > 1
        and any(
            other is not source and _get_label(other.image) == _get_label(source.image)
            for other in sources
        )
    }


def _find_mirrored_views(sources: Sequence[SourceMammogram]) -> dict[SourceMammogram, str]:
    """Find a view that lies as the other side's would, where it is doubled and that is missing.

    Alone, a left CC view labeled right equals a right one that is stored rotated by 180°.
    """
    labels = {_get_label(source.image) for source in sources}
    conventional_labels = {
        _get_label(source.image)
        for source in sources
        if _get_conventional_side(source.image) is source.image.side
    }
    reasons = {}
    for source in sources:
        image, side = source.image, _get_conventional_side(source.image)
        if (
            side
            and f"{side}{image.view}" not in labels
            and _get_label(image) in conventional_labels
        ):
            reasons[source] = (
                f"conflicting laterality: the exam has another {_get_label(image)} and no "
                f"{side}{image.view}, and this image is oriented as a {side.name.lower()} breast; "
                "correct Image Laterality at the sender"
            )
    return reasons


def _find_relabeled_duplicates(sources: Sequence[SourceMammogram]) -> dict[SourceMammogram, str]:
    """Find one exposure under two labels, even if it was mirrored, windowed or compressed."""
    textures = {source: _compute_texture(source.image) for source in sources}
    reasons = {}
    for first, second in combinations(sources, 2):
        if _get_label(first.image) == _get_label(second.image):
            continue
        # A changed side label also turns a CC view upside down.
        variants = textures[second], textures[second][::-1]
        if max(np.sum(textures[first] * each) for each in variants) > _MIN_DUPLICATE_CORRELATION:
            reasons[first] = reasons[second] = (
                "the same image was sent as more than one side or view, so that it is unknown "
                "which it shows; correct the study at the sender"
            )
    return reasons


def _get_label(image: Mammogram) -> str:
    return f"{image.side}{image.view}"


def _get_conventional_side(image: Mammogram) -> Side | None:
    """A left breast is stored with its chest wall at the left. None if the image is transposed."""
    column_step = image.to_stored.linear[1, 1]
    if not column_step:
        return None
    return Side.LEFT if column_step > 0 else Side.RIGHT


def _compute_texture(image: Mammogram) -> Floats:
    """Return a high-pass thumbnail of unit norm, without the edges that all views share."""
    thumbnail = cv2.resize(image.pixels, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
    mask = cv2.resize(image.breast.view(np.uint8), _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
    interior = cv2.erode(mask, np.ones((11, 11), np.uint8), borderValue=0)
    texture = (thumbnail - cv2.blur(thumbnail, (5, 5))) * interior
    return (texture / (np.linalg.norm(texture) or 1)).astype(np.float32)
