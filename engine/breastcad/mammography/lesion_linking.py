"""Grouping of the findings that show one lesion on different views."""

from collections.abc import Sequence
from itertools import combinations, product
from typing import Protocol

from breastcad.mammography.position import Position, compute_correspondence

_MIN_CORRESPONDENCE = 0.4
# Two cued findings that nothing else matches are more probably one lesion than two.
_MIN_CUED_CORRESPONDENCE = 0.02


class Observation(Protocol):
    """A possible lesion on one image."""

    @property
    def image_id(self) -> str: ...

    @property
    def position(self) -> Position: ...


def link_lesions(
    observations: Sequence[Observation], *, cued: Sequence[bool], linkable: Sequence[bool]
) -> list[int]:
    """Return a lesion number, from 1 in order of first occurrence, for each of `observations`.

    A lesion is in one breast and has at most one observation per image. Pairs of `cued`
    observations are linked first, best correspondence first, and then the other `linkable` ones.
    """

    def compute_match(first: int, second: int) -> float:
        """Return the correspondence of two observations, or 0 if they cannot be one lesion."""
        a, b = observations[first], observations[second]
        if a.image_id == b.image_id or a.position.side is not b.position.side:
            return 0
        is_lenient = cued[first] and cued[second] and a.position.view is not b.position.view
        minimum = _MIN_CUED_CORRESPONDENCE if is_lenient else _MIN_CORRESPONDENCE
        correspondence = compute_correspondence(a.position, b.position)
        return correspondence if correspondence >= minimum else 0

    groups = [frozenset({index}) for index in range(len(observations))]
    pairs = combinations([index for index, flag in enumerate(linkable) if flag], 2)
    for first, second in sorted(
        pairs, key=lambda pair: (-cued[pair[0]] - cued[pair[1]], -compute_match(*pair))
    ):
        if all(compute_match(*pair) for pair in product(groups[first], groups[second])):
            merged = groups[first] | groups[second]
            for index in merged:
                groups[index] = merged
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups), 1)}
    return [numbers[group] for group in groups]
