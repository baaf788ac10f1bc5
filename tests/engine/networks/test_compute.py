"""The `meta` device substitutes for a GPU: it computes nothing, but rejects mixed devices."""

import numpy as np
import pytest
import torch

from breastcad import NAMES, ComputeSetting, configure_compute
from breastcad.characterization.characterizer import Characterizer, CharacterizerSpec
from breastcad.characterization.image_branch import make_image_backbone_spec
from breastcad.networks import compute
from breastcad.networks.unet_3d import UNet3d


@pytest.fixture(autouse=True)
def _restore_setting():
    previous = configure_compute(ComputeSetting())
    yield
    configure_compute(previous)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_precision_setting_applies_to_forward_passes(precision):
    configure_compute(ComputeSetting(precision=precision))
    with compute.autocast():
        output = torch.nn.Linear(2, 2)(torch.ones(2))
    assert output.dtype == getattr(torch, precision)
    assert compute.to_array(output).dtype == np.float32


def test_device_setting_applies_to_training_and_inference():
    assert compute.get_inference_device().type == "cpu"
    configure_compute(ComputeSetting(device="meta"))
    assert compute.get_inference_device() == compute.get_training_device() == torch.device("meta")


def test_networks_create_no_tensor_on_another_device():
    spec = CharacterizerSpec(descriptors=NAMES[:4], backbone=make_image_backbone_spec(0.3), views=9)
    model, voxel_network = Characterizer(spec).to("meta"), UNet3d((4, 8), background=0).to("meta")
    model.hybrid.initialize_fusion()
    patches, descriptors, volumes = (
        compute.to_tensor(np.zeros(shape), compute.get_device(model))
        for shape in [(2, 9, 128, 128), (2, 9, 4), (2, 8, 8, 8)]
    )
    outputs = [
        model.unet(patches[0]),
        model.hybrid(patches, patches, descriptors),
        voxel_network(volumes),
    ]
    assert all(output.is_meta for output in outputs)
