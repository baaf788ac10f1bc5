"""The settings that each running process loaded, to compare with the settings as they are now."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from pydantic import BaseModel, SecretStr
from pydantic_core import to_jsonable_python

from breastcad_node.admin.admin_tables import loaded_settings
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.heartbeat import HEARTBEAT_RETENTION, get_process_name
from breastcad_node.jobs.schema import processes
from breastcad_node.settings import Settings

DESTINATION_PREFIX = "destinations."


@dataclass(frozen=True, kw_only=True)
class LoadedSettings:
    """`digests` is from `compute_setting_digests`. Only a worker has a `bundle`."""

    bundle: str | None
    operating_point: str
    digests: Mapping[str, str]


def record_loaded_settings(database: Database, settings: Settings, bundle: str | None) -> None:
    """Publish this process's `settings`, and the name of the `bundle` if it has loaded one."""
    name, now = get_process_name(), database.now()
    is_orphaned = (loaded_settings.c.loaded_at < now - HEARTBEAT_RETENTION) & (
        loaded_settings.c.process.not_in(sa.select(processes.c.name))
    )
    row = {
        "process": name,
        "loaded_at": now,
        "bundle": bundle,
        "operating_point": settings.analysis.operating_point,
        "digests": compute_setting_digests(settings),
    }
    with database.write() as connection:
        is_own = loaded_settings.c.process == name
        connection.execute(loaded_settings.delete().where(is_own | is_orphaned))
        connection.execute(loaded_settings.insert(), row)


def read_loaded_settings(
    connection: sa.Connection, process_names: Collection[str]
) -> dict[str, LoadedSettings]:
    """Return what each of `process_names` has published, by name."""
    query = sa.select(loaded_settings).where(loaded_settings.c.process.in_(process_names))
    return {
        row.process: LoadedSettings(
            bundle=row.bundle, operating_point=row.operating_point, digests=row.digests
        )
        for row in connection.execute(query)
    }


def find_unloaded_keys(settings: Settings, loaded: Sequence[LoadedSettings]) -> list[str]:
    """Return the keys of `settings` whose value none of `loaded` has, unless `loaded` is empty.

    One match is enough, since the processes of a node may differ in their ports and paths.
    """
    current = compute_setting_digests(settings)
    keys = {key for each in loaded for key in (*current, *each.digests)}
    return sorted(
        key for key in keys if all(each.digests.get(key) != current.get(key) for each in loaded)
    )


def compute_setting_digests(settings: Settings) -> dict[str, str]:
    """Return a digest of each value, by keys such as "listener.port" and "destinations.pacs".

    Values are not stored, because some are secret.
    """
    values: dict[str, object] = {
        DESTINATION_PREFIX + destination.name: destination for destination in settings.recipients
    }
    for name, section in settings:
        if isinstance(section, BaseModel):
            values |= {f"{name}.{key}": value for key, value in section}
        elif name not in ("destinations", "webhooks", "hl7", "sources", "database_url"):
            values[name] = section
    return {
        key: hashlib.sha256(json.dumps(_canonicalize(value)).encode()).hexdigest()[:16]
        for key, value in values.items()
    }


def _canonicalize(value: object) -> object:
    """Convert `value` to JSON types, in a form that is equal in every process."""
    match value:
        case BaseModel():
            return {key: _canonicalize(field) for key, field in value}
        case frozenset():
            return sorted(map(str, value))
        case tuple():
            return [*map(_canonicalize, value)]
        case SecretStr():
            return value.get_secret_value()
        case int() | float():
            return float(value)
    return to_jsonable_python(value, fallback=str)
