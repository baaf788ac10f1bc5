"""Removal of the old row versions that a deletion leaves in the database's files."""

import sqlalchemy as sa

from breastcad_node.jobs.database import Database, DatabaseError
from breastcad_node.jobs.schema import instances, jobs

# VACUUM FULL blocks intake while it rewrites a table, so it is limited to about a second's work.
MAX_REWRITE_BYTES = 64 * 2**20


def purge_deleted_rows(database: Database) -> str | None:
    """Remove deleted patient data from the database's files.

    Returns:
        None if that is complete, or else a sentence that says what remains and how to remove it.
    """
    try:
        with database.read() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            if database.engine.name == "sqlite":
                with database.lock_writes():
                    return _truncate_write_ahead_log(connection)
            return _rewrite_tables(connection)
    except DatabaseError:
        return "The database was busy, so its files keep the old rows until they are overwritten."


def _truncate_write_ahead_log(connection: sa.Connection) -> str | None:
    """`secure_delete` has zeroed the rows in the new pages, but the log keeps the old pages."""
    if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy:
        return "A reader held SQLite's log, which keeps the old rows until the node stops."
    return None


def _rewrite_tables(connection: sa.Connection) -> str | None:
    names = [instances.name, jobs.name]  # the tables that name patients
    statement = f"VACUUM (FULL, ANALYZE) {', '.join(names)}"
    sizes = (connection.scalar(sa.select(sa.func.pg_total_relation_size(name))) for name in names)
    if sum(filter(None, sizes)) > MAX_REWRITE_BYTES:
        return f"Postgres's files keep the old rows until they are reused, or you run {statement}."
    connection.exec_driver_sql(statement)
    return None
