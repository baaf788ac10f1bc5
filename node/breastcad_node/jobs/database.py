"""Connections, transactions and the clock, with the same behavior on SQLite and Postgres."""

import fcntl
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa
lazy import alembic.command
lazy import alembic.config
lazy import alembic.util

from breastcad.core.errors import BreastcadError
from breastcad_node.logs import describe_error
from breastcad_node.settings import Settings, SettingsError

log = logging.getLogger(__name__)

# How long a job, a delivery or an open transfer stays leased after its last renewal.
LEASE_DURATION = timedelta(seconds=15)
LOCK_TIMEOUT_SECONDS = 10

_MIGRATION_LOCK_KEY = 0x6272_6561_7374
_SQLITE_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "foreign_keys = ON",
    "secure_delete = ON",
)
# These detect a silent server in half a minute, where the kernel takes 15. The URL overrides them.
_POSTGRES_TIMEOUTS = {
    "connect_timeout": 10,
    "tcp_user_timeout": 30_000,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
}
# SQL_ASCII stores the client's UTF-8 bytes unconverted.
_POSTGRES_ENCODINGS = ("UTF8", "SQL_ASCII")


class DatabaseError(BreastcadError):
    """The job table cannot be reached, or cannot be written."""


class Database:
    """The job table's database. `now()` is the UTC clock for its leases and due times."""

    def __init__(self, url: sa.URL) -> None:
        self.now: Callable[[], datetime] = self._read_clock
        # The server's time and `time.monotonic()` at the last `synchronize_clock`.
        self._clock_reference: tuple[datetime, float] | None = None
        self._sqlite_path = _get_sqlite_path(url)
        self._sqlite_inode: int | None = None
        self._thread_lock = threading.Lock()
        if self._sqlite_path:
            options: dict[str, Any] = {"connect_args": {"timeout": LOCK_TIMEOUT_SECONDS}}
        else:
            timeouts = {k: v for k, v in _POSTGRES_TIMEOUTS.items() if k not in url.query}
            options = {
                "connect_args": timeouts | {"client_encoding": "UTF8"},
                "isolation_level": "READ COMMITTED",
                "pool_pre_ping": True,
            }
        self.engine = sa.create_engine(url, hide_parameters=True, max_overflow=20, **options)
        configure = _configure_sqlite if self._sqlite_path else _configure_postgres
        sa.event.listen(self.engine, "connect", configure)

    @classmethod
    def open(cls, settings: Settings) -> Self:
        """Connect to the database in `settings`, and create or migrate its tables."""
        url = resolve_database_url(settings)
        if path := _get_sqlite_path(url):
            path.touch(mode=0o600)
        database = cls(url)
        with ExitStack() as on_error:
            on_error.callback(database.close)
            database.check_server()
            database.migrate()
            database.synchronize_clock()
            on_error.pop_all()
        return database

    @classmethod
    def open_existing(cls, settings: Settings) -> Self:
        """Connect to the database of a node that has already run, without migrating it."""
        url = resolve_database_url(settings)
        if (path := _get_sqlite_path(url)) and not os.access(path, os.R_OK):
            raise DatabaseError(
                f"cannot read a job table at {path}; give the node's --config, as the node's user"
            )
        return cls(url)

    def check_server(self) -> None:
        """Check the Postgres settings that a session cannot override.

        Raises DatabaseError for an encoding that cannot store every patient's name, and logs a
        warning if `fsync` is off.
        """
        if self._sqlite_path:
            return
        with self.read() as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar_one()
            fsync = connection.exec_driver_sql("SHOW fsync").scalar_one()
        if encoding not in _POSTGRES_ENCODINGS:
            raise DatabaseError(
                f"the database's encoding is {encoding}, which cannot store every patient's name; "
                "create a database with ENCODING 'UTF8', and restore a pg_dump of this one into it"
            )
        if fsync == "off":
            log.warning("the Postgres server has fsync = off, so a power cut can lose jobs")

    def migrate(self) -> None:
        """Apply all pending migrations in one transaction, one process at a time."""
        config = alembic.config.Config()
        config.set_main_option("script_location", "breastcad_migrations:.")
        with self.write() as connection:
            if not self._sqlite_path:
                connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK_KEY)))
            config.attributes["connection"] = connection
            try:
                alembic.command.upgrade(config, "head")
            except alembic.util.CommandError as error:
                raise DatabaseError(f"the job table is from a later breastcad: {error}") from error

    def synchronize_clock(self) -> None:
        """Set `now()` by the Postgres server's clock, so that all hosts agree on every lease."""
        if self._sqlite_path:
            return
        with self.read() as connection:
            before = self._read_clock()
            server_time = connection.execute(sa.select(sa.func.clock_timestamp())).scalar_one()
        # Adjust only by the difference that the query's round trip cannot explain.
        after = self._read_clock()
        offset = server_time - min(max(server_time, before), after)
        self._clock_reference = after + offset, time.monotonic()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Yield a connection for queries. Driver errors are raised as DatabaseError."""
        self._check_sqlite_file()
        with _translate_errors(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Yield a connection in a transaction, which is on disk once the block ends."""
        self._check_sqlite_file()
        with self.lock_writes(), _translate_errors(), self.engine.begin() as connection:
            if self._sqlite_path:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def lock_writes(self) -> Iterator[None]:
        """On SQLite, exclude the writes and checkpoints of all other threads and processes.

        SQLite releases its own write lock before the checkpoint that follows a commit. Before
        3.51.3, a checkpoint that overlaps another connection's commit can corrupt the database.
        This lock is not reentrant. On Postgres it does nothing.
        """
        with ExitStack() as stack:
            if self._sqlite_path:
                deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
                # Threads queue on this lock, so that only one of them polls the file lock.
                if not self._thread_lock.acquire(timeout=LOCK_TIMEOUT_SECONDS):
                    raise _create_lock_timeout_error()
                stack.callback(self._thread_lock.release)
                stack.enter_context(_lock_directory(self._sqlite_path.parent, deadline))
            yield

    def build_insert(self, table: sa.Table) -> Any:
        """Return the dialect's INSERT for `table`, which supports ON CONFLICT."""
        return import_module(f"sqlalchemy.dialects.{self.engine.name}").insert(table)

    def close(self) -> None:
        """Close the pooled connections."""
        self.engine.dispose()

    def _check_sqlite_file(self) -> None:
        """Open connections would go on writing to a deleted file, and new ones would create one."""
        if not self._sqlite_path:
            return
        try:
            inode = self._sqlite_path.stat().st_ino
        except OSError as error:
            raise _create_unusable_error(describe_error(error)) from error
        self._sqlite_inode = self._sqlite_inode or inode
        if inode != self._sqlite_inode:
            raise _create_unusable_error("its file has been replaced; restart the node")

    def _read_clock(self) -> datetime:
        if reference := self._clock_reference:
            return reference[0] + timedelta(seconds=time.monotonic() - reference[1])
        return datetime.now(UTC)


def resolve_database_url(settings: Settings) -> sa.URL:
    """Return `settings.database_url` with its driver, or else the default SQLite file's URL.

    Errors omit the value, because it may hold a password.
    """
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(settings.data_dir / "jobs.sqlite"))
    try:
        url = sa.make_url(settings.database_url)
    except sa.exc.ArgumentError, ValueError:
        raise SettingsError("database_url: this is not a database URL") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise SettingsError("database_url: give a postgresql:// server or a sqlite:/// file")


def _get_sqlite_path(url: sa.URL) -> Path | None:
    return Path(url.database) if url.drivername == "sqlite" and url.database else None


@contextmanager
def _lock_directory(directory: Path, deadline: float) -> Iterator[None]:
    # Not the database file: closing any descriptor of it would drop SQLite's POSIX locks.
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except OSError as error:
        raise _create_unusable_error(describe_error(error)) from error
    try:
        while not _try_lock(descriptor):
            if time.monotonic() > deadline:
                raise _create_lock_timeout_error()
            time.sleep(0.001)
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _create_lock_timeout_error() -> DatabaseError:
    return _create_unusable_error(f"database is locked for over {LOCK_TIMEOUT_SECONDS:g} s")


def _create_unusable_error(cause: str) -> DatabaseError:
    return DatabaseError(f"the job table cannot be used: {cause}")


def _configure_sqlite(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # `Database.write` begins transactions, not the driver
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _configure_postgres(connection: Any, _: Any) -> None:
    session_settings = {
        # A process that freezes in a transaction would otherwise keep its row locks.
        "idle_in_transaction_session_timeout": "30s",
        "lock_timeout": f"{LOCK_TIMEOUT_SECONDS:g}s",
        "statement_timeout": "0",
        "DateStyle": "ISO",  # the only style in which psycopg parses timestamptz
    }
    # Every other value of synchronous_commit waits for the local disk at least.
    if connection.execute("SHOW synchronous_commit").fetchone() == ("off",):
        session_settings["synchronous_commit"] = "on"
    for name, value in session_settings.items():
        connection.execute("SELECT set_config(%s, %s, false)", (name, value))
    connection.commit()


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except sa.exc.IntegrityError:
        raise  # a violated constraint is a bug in the caller, not an outage
    except sa.exc.DBAPIError as error:
        # Only the first line: Postgres quotes statements and rows in those that follow.
        summary = str(error.orig).partition("\n")[0]
        raise _create_unusable_error(summary) from error
    except sa.exc.TimeoutError as error:
        raise DatabaseError("the job table has no free connection") from error
