"""Conversion of stored weights to the keys that today's networks use."""

import re
from collections.abc import Mapping

from torch import Tensor


def rename_keys(tensors: Mapping[str, Tensor], renames: Mapping[str, str]) -> dict[str, Tensor]:
    """Apply each regular expression and replacement of `renames`, in order, to every key."""

    def rename(key: str) -> str:
        for pattern, replacement in renames.items():
            key = re.sub(pattern, replacement, key)
        return key

    return {rename(key): tensor for key, tensor in tensors.items()}
