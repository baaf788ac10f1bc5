"""A listener without the other roles, in the test's own process."""

from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from breastcad_node.jobs.schema import instances
from breastcad_node.settings import Settings
from breastcad_node.transport.dimse.listener import Listener
from tests.support.environment import find_free_port

on_sqlite = pytest.mark.parametrize("database_url", [None], ids=["sqlite"])


@contextmanager
def run_listener(spool, database, *, storage=None, **settings):
    settings = Settings(listener={"port": find_free_port(), **settings}, storage=storage or {})
    listener = Listener(settings, spool, database)
    listener.start()
    try:
        yield settings.listener.port
    finally:
        listener.stop()


def list_stored_paths(spool, database):
    with database.read() as connection:
        paths = connection.scalars(sa.select(instances.c.path).order_by(instances.c.id))
        return [spool.root / path for path in paths]
