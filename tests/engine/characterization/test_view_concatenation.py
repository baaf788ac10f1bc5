import torch

from breastcad.characterization.hybrid import HybridNetwork


def test_fusion_gives_each_view_weights_of_its_own():
    network = HybridNetwork(descriptor_count=2, view_count=9, backbone=None, embedding_width=3)
    embeddings = torch.randn(4, 9, 5, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        network.fusion.weight.zero_()[1, 5 * 3] = 1  # The first unit of the fourth view.
        network.fusion.bias.zero_()
        torch.testing.assert_close(network.fuse_views(embeddings), embeddings[:, 3, 0])
