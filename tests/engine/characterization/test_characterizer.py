import numpy as np
import pytest
import torch

from breastcad import NAMES
from breastcad.characterization.characterizer import (
    Characterizer,
    CharacterizerSpec,
    find_central_mask,
    select_central_mask,
)
from breastcad.characterization.image_branch import make_image_backbone_spec

BACKBONE = make_image_backbone_spec(patch_spacing_mm=0.3)


def build_characterizer(backbone):
    torch.manual_seed(0)
    spec = CharacterizerSpec(descriptors=NAMES[:36], backbone=backbone, views=1)
    return Characterizer(spec).eval()


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


def test_published_networks_have_the_expected_parameter_counts():
    model = build_characterizer(backbone=None)
    assert count_parameters(model.unet) == 1_940_817
    assert count_parameters(model.hybrid) == 2_388_709


@pytest.mark.parametrize("backbone", [BACKBONE, None], ids=["standard", "as published"])
def test_one_loss_trains_both_branches(backbone):
    hybrid = build_characterizer(backbone).hybrid
    patches = torch.rand(2, 1, 128, 128)
    optimizer = torch.optim.SGD(hybrid.parameters(), lr=0.01)
    for _ in range(2):  # timm initializes each residual branch to zero, which blocks step 1.
        hybrid(patches, (patches > 0.5).float(), torch.rand(2, 1, 36)).sum().backward()
        optimizer.step()
    parameters = [*hybrid.radiomic.parameters(), *hybrid.image.parameters()]
    assert all(parameter.grad.any() for parameter in parameters)


def test_central_component_is_selected_and_filled():
    probability = np.zeros((128, 128))
    probability[:40, :40] = probability[55:75, 55:75] = 1
    probability[60, 60] = 0
    assert find_central_mask(probability).sum() == select_central_mask(probability).sum() == 400


@pytest.mark.parametrize("corner_probability", [0, 1])
def test_without_a_central_component_only_the_classifier_gets_a_mask(corner_probability):
    probability = np.zeros((128, 128))
    probability[:20, :20] = corner_probability
    assert find_central_mask(probability) is None
    assert np.argwhere(select_central_mask(probability)).mean(axis=0) == pytest.approx([63.5, 63.5])
