"""The upgrade of the breast CT models in a format 1 bundle."""

from typing import Any

from torch import Tensor

from breastcad.characterization.format_1 import KEY_RENAMES, upgrade_characterizer_spec
from breastcad.characterization.image_branch import EMBEDDING_WIDTH
from breastcad.networks.state_dicts import rename_keys

_FUSION_KEY = "characterizer.hybrid.fusion.weight"
_KEY_RENAMES = KEY_RENAMES | {
    r"^characteriser\.": "characterizer.",
    r"^outliner\.": "segmenter.",
    r"^(\w+)\.down\.": r"\1.encoders.",
    r"^(\w+)\.bottom\.": r"\1.bottleneck.",
    r"^(\w+)\.narrow\.": r"\1.projections.",
    r"^(\w+)\.up\.": r"\1.decoders.",
    r"^(\w+)\.voxels\.": r"\1.output.",
}


def upgrade_spec(spec: dict[str, Any]) -> dict[str, Any]:
    """Convert the JSON of a format 1 `spec` to that of a `CtSpec`."""
    return {
        "evidence": spec["evidence"],
        "characterizer": upgrade_characterizer_spec(spec["characteriser"], patch_spacing_mm=0.273),
        "widths": spec["widths"],
        "detection_weights": spec["calibration"],
        "threshold": spec["threshold"],
    }


def upgrade_tensors(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert format 1 `tensors` to a state dict of `CtModels`."""
    upgraded = rename_keys(tensors, _KEY_RENAMES)
    # Format 1 averaged the fusion over all cyclic shifts, which gives each view the mean weights.
    by_view = upgraded[_FUSION_KEY].double().unflatten(1, (-1, EMBEDDING_WIDTH))
    averaged = by_view.mean(dim=1, keepdim=True).expand_as(by_view).flatten(1).float()
    return upgraded | {_FUSION_KEY: averaged}
