"""The upgrade of a characterizer in a format 1 bundle."""

from typing import Any

KEY_RENAMES = {
    r"\.unet\.halvers\.": ".unet.up_convolutions.",
    r"\.hybrid\.image\.trunk\.": ".hybrid.image.backbone.model.",
    r"\.hybrid\.low$": ".hybrid.descriptor_minimum",
    r"\.hybrid\.span$": ".hybrid.descriptor_range",
}
"""For `rename_keys`. They leave the name of the characterizer's own attribute unchanged."""


def upgrade_characterizer_spec(spec: dict[str, Any], patch_spacing_mm: float) -> dict[str, Any]:
    """Convert the JSON of a format 1 `spec`, whose patches had `patch_spacing_mm`, to format 2."""
    backbone = {
        "architecture": "resnet18.a1_in1k",
        "strides": [16],
        "input_channels": 3,
        "input_spacing_mm": patch_spacing_mm,
    }
    retained = {key: spec[key] for key in ("descriptors", "views", "unet_width", "unet_stride")}
    return retained | {"backbone": None if spec["as_published"] else backbone}
