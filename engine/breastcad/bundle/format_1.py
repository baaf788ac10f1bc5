"""The upgrade of a format 1 bundle, as written by release 0.1.0. It is applied in memory."""

from typing import Any

from torch import Tensor

from breastcad.breast_ct import format_1 as ct_format_1
from breastcad.mammography import format_1 as mammography_format_1

_UPGRADERS = {"mammography": mammography_format_1, "ct": ct_format_1}


def upgrade_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Convert the JSON of a format 1 `manifest` to format 2; raise KeyError if it is incomplete."""
    return {
        "format_version": 2,
        "name": manifest["name"],
        "algorithms": {
            name: {
                "spec": upgrader.upgrade_spec(manifest[name]),
                "provenance": manifest["provenance"][name],
                "sha256": manifest["sha256"][f"{name}.safetensors"],
            }
            for name, upgrader in _UPGRADERS.items()
        },
    }


def upgrade_tensors(algorithm_name: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert the keys and shapes of one algorithm's format 1 `tensors` to format 2."""
    return _UPGRADERS[algorithm_name].upgrade_tensors(tensors)
