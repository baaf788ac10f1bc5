"""The data directory: received instances and results, private and synced, under generated names.

    incoming/<random>.dcm                                    not yet acknowledged
    studies/<digest of the study UID>/<random>.dcm           as received
    studies/<digest of the study UID>/results-<job>-<try>/   as written by the analysis
    trash/<random>/                                          a study that is being deleted

The job table holds paths relative to the root, so hosts may mount it at different paths.
"""

import errno
import filecmp
import hashlib
import os
import shutil
import time
import uuid
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# Listeners may share `incoming/`, so only files this old are assumed to be left by a crash.
_ABANDONED_SECONDS = 3600
_CHUNK_BYTES = 2**21


class IncomingFile:
    """A file that is being received. `close` deletes it, unless it has been committed."""

    def __init__(self, path: Path, *, available_bytes: int) -> None:
        self.path, self._available_bytes = path, available_bytes
        self._file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
        self._written_bytes = self._flushed_bytes = self._crc = 0

    @property
    def checksum(self) -> str:
        """The checksum of all that has been written, for `Spool.is_intact`."""
        return _format_checksum(self._written_bytes, self._crc)

    def write(self, content: bytes | memoryview) -> None:
        """Append `content`. Raises OSError(ENOSPC) once the file exceeds `available_bytes`."""
        self._written_bytes += len(content)
        if self._written_bytes > self._available_bytes:
            raise OSError(errno.ENOSPC, "the remaining disk space is reserved")
        self._file.write(content)
        self._crc = zlib.crc32(content, self._crc)
        if self._written_bytes - self._flushed_bytes >= _CHUNK_BYTES:
            self.flush()

    def flush(self) -> None:
        """Flush the buffer and start writeback, so that `sync` has little to wait for."""
        self._file.flush()
        if hasattr(os, "posix_fadvise"):  # Linux starts writing the pages, and keeps them cached
            os.posix_fadvise(self._file.fileno(), self._flushed_bytes, 0, os.POSIX_FADV_DONTNEED)
        self._flushed_bytes = self._written_bytes

    def sync(self) -> None:
        """Block until the content is on disk."""
        self._file.flush()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        """Close the file, and delete it if it is still in `incoming/`."""
        with self._file:
            self.path.unlink(missing_ok=True)


@dataclass(frozen=True)
class Spool:
    """The data directory at `root`. A `stored_path` is relative to `root`."""

    root: Path

    def create(self) -> None:
        """Create the root and its subdirectories, where they are missing."""
        _create_directory(self.root)
        for name in ("incoming", "studies", "trash"):
            _create_directory(self.root / name)

    def remove_abandoned_files(self) -> None:
        """Delete the incoming files that a crashed listener left."""
        for path in (self.root / "incoming").iterdir():
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()

    def open_incoming(self, compute_reserve_bytes: Callable[[int], int]) -> IncomingFile:
        """Create an incoming file that leaves `compute_reserve_bytes(disk size in bytes)` free."""
        disk = shutil.disk_usage(self.root)
        path = self.root / "incoming" / f"{uuid.uuid4().hex}.dcm"
        return IncomingFile(path, available_bytes=disk.free - compute_reserve_bytes(disk.total))

    def commit_file(self, incoming_path: Path, study_uid: str) -> Path:
        """Durably move a synced file to its study's directory, and return its stored path."""
        if not (directory := self._get_study_directory(study_uid)).is_dir():
            _create_directory(directory)
        path = incoming_path.rename(directory / incoming_path.name)
        _fsync_path(directory)
        return path.relative_to(self.root)

    def is_copy(self, incoming_path: Path, stored_path: Path) -> bool:
        """Return whether the stored file exists and has the same bytes as the incoming one."""
        try:
            return filecmp.cmp(incoming_path, self.root / stored_path, shallow=False)
        except FileNotFoundError:
            return False

    def is_intact(self, stored_path: Path, checksum: str | None) -> bool:
        """Return whether a stored file still has the `checksum` that it had when acknowledged.

        Release 0.1.0 recorded no checksums. With None, the file must only exist and not be empty.
        """
        size_bytes = crc = 0
        try:
            with (self.root / stored_path).open("rb", buffering=0) as file:
                while chunk := file.read(_CHUNK_BYTES):
                    size_bytes, crc = size_bytes + len(chunk), zlib.crc32(chunk, crc)
        except FileNotFoundError:
            return False
        return size_bytes > 0 and checksum in (None, _format_checksum(size_bytes, crc))

    def remove_files(self, stored_paths: Iterable[Path]) -> None:
        """Delete stored files. Those that are already missing are ignored."""
        for path in stored_paths:
            (self.root / path).unlink(missing_ok=True)

    def discard_study(self, study_uid: str) -> None:
        """Move all of a study's files to the trash, with one rename."""
        with suppress(FileNotFoundError):
            self._get_study_directory(study_uid).rename(self.root / "trash" / uuid.uuid4().hex)

    def empty_trash(self) -> None:
        """Delete the studies that have been discarded."""
        for directory in (self.root / "trash").iterdir():
            with suppress(FileNotFoundError):  # another process is emptying it too
                shutil.rmtree(directory)

    def get_results_directory(self, study_uid: str, *, job_id: int, attempt: int) -> Path:
        """Return the absolute path for the results of a job's `attempt`, counted from 1."""
        return self._get_study_directory(study_uid) / f"results-{job_id}-{attempt}"

    def create_results_directory(self, study_uid: str, *, job_id: int, attempt: int) -> Path:
        """Create an empty directory for a job's `attempt`, and delete those of earlier attempts."""
        for number in range(1, attempt + 1):
            directory = self.get_results_directory(study_uid, job_id=job_id, attempt=number)
            self.remove_results(directory)
        _create_directory(directory)
        return directory

    def sync_results(self, directory: Path) -> None:
        """Block until a results directory and its files are on disk."""
        for path in (*directory.rglob("*"), directory):
            _fsync_path(path)

    def remove_results(self, directory: Path) -> None:
        """Delete a results directory, if it exists."""
        shutil.rmtree(directory, ignore_errors=True)

    def _get_study_directory(self, study_uid: str) -> Path:
        return self.root / "studies" / hashlib.sha256(study_uid.encode()).hexdigest()[:32]


def _format_checksum(size_bytes: int, crc: int) -> str:
    # CRC-32 detects accidental damage, and is several times faster than a cryptographic hash.
    return f"{size_bytes}:{crc:08x}"


def _create_directory(directory: Path) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    _fsync_path(directory.parent)


def _fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
