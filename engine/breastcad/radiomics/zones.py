"""Several regions of one image, arranged so that one pass measures them all."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from breastcad.radiomics.first_order import Groups


class Zones(Groups):
    """Numbered regions, given as layers of labels so that they may overlap.

    In a layer, 0 or False is background and each other label is a zone. Zones are numbered from
    0 in order of layer and then of label. A label that no pixel has gets no number.
    """

    def __init__(self, layers: Sequence[NDArray[np.bool_ | np.uint8]]) -> None:
        self.shape = layers[0].shape
        members = [
            (layer_index, pixels)
            for layer_index, layer in enumerate(layers)
            for label in range(1, int(layer.max()) + 1)
            if (pixels := np.flatnonzero(layer.view(np.uint8) == label)).size
        ]
        super().__init__([pixels.size for _, pixels in members])
        self._pixels = np.concatenate([pixels for _, pixels in members])
        self._layer_indices = np.repeat([layer_index for layer_index, _ in members], self.sizes)
        self._layer_count = len(layers)

    def sample(self, image: NDArray) -> NDArray:
        """Return the values of `image`, zone by zone, as the methods of `Groups` expect them."""
        return image.take(self._pixels)

    def scatter(self, values: NDArray[np.integer]) -> NDArray[np.int16]:
        """Write sampled `values` back to their layers, on a background of -1."""
        layers = np.full((self._layer_count, *self.shape), -1, dtype=np.int16)
        layers.reshape(-1)[self._layer_indices * layers[0].size + self._pixels] = values
        return layers
