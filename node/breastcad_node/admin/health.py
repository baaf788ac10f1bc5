"""Health levels, and probes of whether an image could be stored at this moment."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import sqlalchemy as sa

from breastcad.core.errors import BreastcadError
from breastcad_node.admin.display import format_gigabytes
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.schema import events, instances, jobs, studies
from breastcad_node.settings import Settings

# The disk is low when its free space is under this multiple of the reserve.
_LOW_DISK_FACTOR = 5


class Health(StrEnum):
    GOOD = "good"
    IDLE = "idle"
    WARN = "warn"
    BAD = "bad"


class StorageError(BreastcadError):
    """The data directory cannot take an image."""


@dataclass(frozen=True, kw_only=True)
class DiskStatus:
    """The disk of the data directory. Images are refused once only `reserve_bytes` is free."""

    free_bytes: int
    total_bytes: int
    reserve_bytes: int

    @property
    def health(self) -> Health:
        if self.free_bytes <= self.reserve_bytes:
            return Health.BAD
        is_low = self.free_bytes < _LOW_DISK_FACTOR * self.reserve_bytes
        return Health.WARN if is_low else Health.GOOD


def read_disk(settings: Settings) -> DiskStatus:
    """Measure the disk that holds, or will hold, `settings.data_dir`."""
    usage = shutil.disk_usage(find_nearest_directory(settings))
    reserve_bytes = settings.storage.compute_reserve_bytes(usage.total)
    return DiskStatus(free_bytes=usage.free, total_bytes=usage.total, reserve_bytes=reserve_bytes)


def find_nearest_directory(settings: Settings) -> Path:
    """Return `settings.data_dir` if it exists, and otherwise its closest existing ancestor."""
    candidates = (settings.data_dir, *settings.data_dir.parents)
    return next(path for path in candidates if os.access(path, os.F_OK))


def probe_storage(settings: Settings) -> None:
    """Create a nameless file wherever the listener writes. Raises `StorageError` on failure."""
    if (disk := read_disk(settings)).health is Health.BAD:
        free_space = format_gigabytes(disk.free_bytes)
        raise StorageError(f"The disk has only {free_space} free, so images are refused.")
    for name in ("incoming", "studies"):
        try:
            tempfile.TemporaryFile(dir=settings.data_dir / name).close()
        except OSError as error:
            raise StorageError(
                f"{name}/ in data_dir cannot be written ({error.strerror}), so images are refused."
            ) from error


def probe_database(database: Database) -> None:
    """Take the write locks that storing an image takes, and change no row.

    Raises `DatabaseError` if the database is unreachable, read-only, locked or deleted.
    """
    with database.write() as connection:
        for table in (studies, jobs, instances, events):
            connection.execute(table.delete().where(sa.false()))
