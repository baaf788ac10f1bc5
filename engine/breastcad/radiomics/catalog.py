"""A catalog of named features, which are computed on demand."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from breastcad.core.errors import BundleError


@dataclass(frozen=True, eq=False)
class FeatureBlock[Subject]:
    """Features that share a computation. `compute` returns them in the order of `names`."""

    names: Sequence[str]
    compute: Callable[[Subject], ArrayLike]


class FeatureCatalog[Subject]:
    """All features of one type of subject. The subject caches the intermediates of its blocks."""

    def __init__(self, blocks: Iterable[FeatureBlock[Subject]]) -> None:
        self._locations = {
            name: (block, index) for block in blocks for index, name in enumerate(block.names)
        }
        self.names = tuple(self._locations)

    def evaluate(self, subject: Subject, names: Sequence[str]) -> NDArray[np.float64]:
        """Return the features `names` of `subject`, computing each required block once."""
        try:
            locations = [self._locations[name] for name in names]
        except KeyError as error:
            raise BundleError(f"names holds the unknown feature {error}") from None
        blocks = dict.fromkeys(block for block, _ in locations)
        values = {block: np.ravel(block.compute(subject)) for block in blocks}
        return np.array([values[block][index] for block, index in locations], dtype=np.float64)
