"""Heartbeats: which processes have which roles, and which of their tasks are failing."""

import os
import socket
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from breastcad_node.jobs.database import Database
from breastcad_node.jobs.schema import processes
from breastcad_node.jobs.states import ProcessRole

# A dead process stays listed for this long, so that an admin can see that it died.
HEARTBEAT_RETENTION = timedelta(hours=1)


def get_process_name() -> str:
    """Return this process's name in the job table, as `host:pid`."""
    return f"{socket.gethostname()}:{os.getpid()}"


def record_heartbeat(
    database: Database, failing_tasks: Mapping[ProcessRole, Sequence[str]], started_at: datetime
) -> None:
    """Record that this process is alive in each role that is a key of `failing_tasks`."""
    now, name = database.now(), get_process_name()
    process = {"name": name, "host": socket.gethostname(), "started_at": started_at, "seen_at": now}
    rows = [process | {"role": role, "failing": tasks} for role, tasks in failing_tasks.items()]
    is_stale = (processes.c.name == name) | (processes.c.seen_at < now - HEARTBEAT_RETENTION)
    with database.write() as connection:
        connection.execute(processes.delete().where(is_stale))
        connection.execute(processes.insert(), rows)


def delete_heartbeat(database: Database) -> None:
    """Remove this process from the list, on a clean shutdown."""
    with database.write() as connection:
        connection.execute(processes.delete().where(processes.c.name == get_process_name()))
