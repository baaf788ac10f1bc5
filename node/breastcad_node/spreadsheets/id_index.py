"""Matching a table's IDs with known IDs, despite the changes that spreadsheets make to them."""

import re
from collections.abc import Iterable

from breastcad.core.grouping import group_by_key


class IdIndex:
    """Resolves a table's IDs to `known_ids`, in constant time each.

    An ID that differs only in letter case, or that has lost leading zeros, resolves if exactly one
    known ID fits and no other entry of `table_ids` names that one exactly.
    """

    def __init__(self, known_ids: Iterable[str], table_ids: Iterable[str] = ()) -> None:
        self._known_ids, self._table_ids = set(known_ids), set(table_ids)
        self._ids_by_key = group_by_key((_normalize_id(name), name) for name in self._known_ids)

    def resolve(self, table_id: str) -> str | None:
        """Return the known ID that `table_id` stands for, or None."""
        if table_id in self._known_ids:
            return table_id
        match self.list_similar(table_id):
            case [name] if name.casefold() == table_id.casefold():
                return name
            case [name] if name not in self._table_ids and not table_id.startswith("0"):
                return name
        return None

    def list_similar(self, table_id: str) -> list[str]:
        """Return the known IDs that equal `table_id` apart from letter case and leading zeros."""
        return sorted(self._ids_by_key.get(_normalize_id(table_id), ()))


def _normalize_id(name: str) -> str:
    number = re.fullmatch(r"0*(\d+)(?:[.,]0)?", name)
    return number[1] if number else name.casefold()
