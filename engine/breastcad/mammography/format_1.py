"""The upgrade of the mammography section of a format-1 bundle."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from breastcad.characterization.format_1 import KEY_RENAMES, upgrade_characterizer_spec
from breastcad.core.categories import OperatingPoint
from breastcad.networks.state_dicts import rename_keys

_LEARNED_DETECTOR = {
    "proposal_backbone": {
        "architecture": "resnet18.a1_in1k",
        "strides": [8, 16],
        "input_channels": 3,
        "input_spacing_mm": 0.5,
    },
    "classifier": {
        "backbone": {
            "architecture": "convnext_pico.d1_in1k",
            "strides": [16],
            "input_channels": 1,
            "input_spacing_mm": 0.32,
            "drop_path_rate": 0.1,
        },
        "patch_pixels": 128,
        "radius_mm": 33,
        "source_spacing_mm": 0.4,
        "predicts_terms": False,
    },
    "predicts_size": False,
    "tissue_window": False,
    "extra_peak_count": 2,
}
_KEY_RENAMES = KEY_RENAMES | {
    r"^characteriser\.": "characterizer.",
    r"^detector\.first_look\.": "detector.proposal_network.",
    r"^detector\.close_look\.verdicts\.": "detector.candidate_classifier.head.",
    r"^detector\.close_look\.": "detector.candidate_classifier.",
    r"\.trunk\.": ".backbone.model.",
}


def upgrade_spec(spec: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a format-1 `spec` to the fields of `MammographySpec`.

    Format 1 has no bands. The elevated band starts at its most specific threshold, and there is
    no low band, because no miss rate was fitted.
    """
    case_model, case_scorer = _upgrade_model(spec["case_weights"]), spec["case_scorer"]
    uses_texture = case_model["weights"]["bilateral_texture"] > 0
    thresholds = spec["cueing"]["without_case_score"]
    return {
        "evidence": spec["evidence"],
        "detector": _LEARNED_DETECTOR if spec["detector"] == "learned" else spec["detector"],
        "characterizer": upgrade_characterizer_spec(spec["characteriser"], patch_spacing_mm=0.35),
        "case_scorer": case_scorer
        | {"validated_views": case_scorer["trained_views"] if uses_texture else []},
        "lesion_scorer": {
            "model": _upgrade_model(spec["ranking"]["two_projections"]),
            "single_projection_model": _upgrade_model(spec["ranking"]["one_projection"]),
        },
        "case_model": case_model,
        "cueing": spec["cueing"],
        "bands": {"low_below": 0, "elevated_above": thresholds[str(OperatingPoint.SPECIFIC)]},
    }


def upgrade_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename format-1 `tensors`, and reshape ConvNeXt's linear layers to 1 × 1 convolutions."""
    return {
        key: tensor[..., None, None] if ".mlp.fc" in key and tensor.ndim == 2 else tensor
        for key, tensor in rename_keys(tensors, _KEY_RENAMES).items()
        if ".candidate_classifier.extent." not in key  # An auxiliary head that no result uses.
    }


def _upgrade_model(model: Mapping[str, Any]) -> dict[str, Any]:
    return {"bias": model["bias"], "weights": model["of"]}
