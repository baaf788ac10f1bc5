"""Grouping of items by key."""

from collections import defaultdict
from collections.abc import Hashable, Iterable


def group_by_key[Key: Hashable, Item](pairs: Iterable[tuple[Key, Item]]) -> dict[Key, list[Item]]:
    """Group the items of (key, item) `pairs`, preserving the order of keys and of items."""
    groups = defaultdict(list)
    for key, item in pairs:
        groups[key].append(item)
    return dict(groups)
