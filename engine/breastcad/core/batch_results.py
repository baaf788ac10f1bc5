"""The per-item results of a batch: a failure, and the cache from which a batch resumes."""

import hashlib
import os
import pickle
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from breastcad.core.errors import BreastcadError


@dataclass(frozen=True)
class BatchFailure:
    """The result of an item whose function raised an exception, or whose worker was lost."""

    reason: str


class ResultCache:
    """Each item's result in a private `directory`, from which an interrupted batch resumes."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = directory.stat()
        # Entries are pickles, so nobody else may be able to write one.
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            raise BreastcadError(f"{directory} must belong to, and be writable only by, this user")
        self._directory = directory

    def get_path(self, key: str) -> Path:
        """Return the file of the entry `key`."""
        return self._directory / hashlib.sha256(key.encode(errors="replace")).hexdigest()

    def load(self, key: str) -> Any:
        """Return the result that is stored as `key`."""
        return pickle.loads(self.get_path(key).read_bytes())

    def save(self, key: str, result: object) -> None:
        """Store `result` as `key`, atomically and durably."""
        with NamedTemporaryFile(dir=self._directory, delete_on_close=False) as file:
            pickle.dump(result, file)
            file.flush()
            os.fsync(file.fileno())
            Path(file.name).replace(self.get_path(key))
