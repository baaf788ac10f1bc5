import pytest
import timm
import torch
from pydantic import ValidationError

from breastcad.networks.backbones import PRETRAINED_REVISIONS, Backbone, BackboneSpec


def make_spec(architecture, strides=(8, 16)):
    return BackboneSpec(
        architecture=architecture, strides=strides, input_channels=2, input_spacing_mm=0.2
    )


@pytest.mark.parametrize(
    "architecture", ["resnet18.a1_in1k", "convnext_pico.d1_in1k", "tf_efficientnetv2_b0"]
)
def test_backbone_returns_the_requested_strides_and_has_no_unused_weights(architecture):
    backbone = Backbone(make_spec(architecture))
    features = backbone(torch.rand(2, 2, 64, 96))
    first, second = backbone.channels
    assert [feature.shape for feature in features] == [(2, first, 8, 12), (2, second, 4, 6)]
    sum(feature.sum() for feature in features).backward()
    assert [name for name, value in backbone.named_parameters() if value.grad is None] == []


@pytest.mark.parametrize("strides", [(3,), (16, 8), (8, 8)])
def test_invalid_strides_are_rejected(strides):
    with pytest.raises(ValueError, match="expected ascending values among"):
        Backbone(make_spec("resnet10t", strides))


def test_architecture_with_a_download_source_is_rejected():
    with pytest.raises(ValidationError, match="not in timm's registry"):
        make_spec("hf-hub:timm/resnet18.a1_in1k")


def test_pretrained_weights_come_from_the_pinned_revision(monkeypatch):
    architecture, requested_ids = "resnet18.a1_in1k", []
    published = timm.create_model(architecture).state_dict()

    def load_from_hub(hub_id, **options):
        requested_ids.append(hub_id)
        return dict(published)

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", load_from_hub)
    backbone = Backbone(make_spec(architecture))
    backbone.load_pretrained_weights()
    assert requested_ids == [f"timm/{architecture}@{PRETRAINED_REVISIONS[architecture]}"]
    weights = backbone.model.state_dict()
    torch.testing.assert_close(weights["conv1.weight"][:, 0], published["conv1.weight"].sum(dim=1))
    assert not weights["conv1.weight"][:, 1].any()
    assert weights["layer3.1.conv2.weight"].equal(published["layer3.1.conv2.weight"])


@pytest.mark.parametrize(
    ("architecture", "frozen", "trained"),
    [
        ("resnet18", ["conv1", "layer1.1.bn2"], ["layer2.0.conv1", "layer3.1.bn2"]),
        (
            "convnext_pico",
            ["stem.0", "stages.0.blocks.1.mlp.fc2", "stages.2.blocks.0.conv_dw"],
            ["stages.1.downsample.1", "stages.2.blocks.0.mlp.fc1"],
        ),
    ],
)
def test_freezing_stops_only_the_early_and_depthwise_layers(architecture, frozen, trained):
    backbone = Backbone(make_spec(architecture))
    backbone.freeze_generic_layers()
    assert not any(backbone.model.get_submodule(name).weight.requires_grad for name in frozen)
    assert all(backbone.model.get_submodule(name).weight.requires_grad for name in trained)
