"""The part that a CT series plays in its protocol, as its header states it."""

import re
from enum import IntEnum

from pydicom import Dataset

from breastcad_node.dicom.attributes import get_items, get_term, get_terms

_UNENHANCED_PATTERN = re.compile(
    r"\b(PRE|PRE ?CONTRAST|PLAIN|NATIV|NATIVE|UNENHANCED|NCE|BASELINE"
    r"|(NO|NON|WITHOUT|WO|W O|OHNE) ?(CONTRAST|ENHANCED|CE|KM))\b|\bC-(\s|$)"
)
_ENHANCED_PATTERN = re.compile(r"\b(POST\d*|(POST)?CONTRAST|ENHANCED|CE|CECT|KM)\b|\bC\+|\+C\b")
_NO_AGENT_TERMS = {"", "NO", "NONE", "N", "NA", "N/A", "0"}
_REFORMAT_PATTERN = re.compile(r"\b(MPR|REFORMAT\w*|MIP|MINIP|SLAB)\b")
_SHARP_KERNEL_PATTERN = re.compile("BONE|SHARP|EDGE|DETAIL|CALC")


class ContrastPhase(IntEnum):
    """Whether a scan has contrast agent, in ascending order of preference for the search."""

    UNENHANCED = 0
    UNSTATED = 1
    ENHANCED = 2


def get_contrast_phase(header: Dataset) -> ContrastPhase:
    """Return the phase. The description prevails: scanners copy the agent to every series."""
    description = _get_description_words(header)
    if _UNENHANCED_PATTERN.search(description):
        return ContrastPhase.UNENHANCED
    has_agent = get_term(header, "ContrastBolusAgent") not in _NO_AGENT_TERMS or get_items(
        header, "ContrastBolusAgentSequence"
    )
    is_enhanced = has_agent or _ENHANCED_PATTERN.search(description)
    return ContrastPhase.ENHANCED if is_enhanced else ContrastPhase.UNSTATED


def is_reformat(header: Dataset) -> bool:
    """Whether the series was computed from another series, and not from projections."""
    image_type = get_terms(header, "ImageType")
    text = " ".join([*image_type, _get_description_words(header)])
    return image_type[0] == "DERIVED" or bool(_REFORMAT_PATTERN.search(text))


def has_sharp_kernel(header: Dataset) -> bool:
    """Whether the reconstruction favors calcifications, at the cost of noise in soft tissue."""
    return bool(_SHARP_KERNEL_PATTERN.search(get_term(header, "ConvolutionKernel")))


def _get_description_words(header: Dataset) -> str:
    """Return Series Description with spaces for separators, but with the signs of "C+" and "C-"."""
    return re.sub(r"[_/.]|-(?=\w)", " ", get_term(header, "SeriesDescription"))
