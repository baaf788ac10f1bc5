from contextlib import closing

import pytest

from breastcad_node.jobs.database import Database
from breastcad_node.settings import Settings
from breastcad_node.storage.spool import Spool
from tests.peers.pacs import Pacs
from tests.peers.postgres import run_postgres
from tests.support.stub_analyzer import SOP_CLASSES


@pytest.fixture(scope="session")
def postgres():
    with run_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """Runs a test on both databases. None selects the default, SQLite in the data directory."""
    if request.param == "sqlite":
        return None
    return request.getfixturevalue("postgres").create_empty_database("one_test")


@pytest.fixture
def spool(tmp_path):
    spool = Spool(tmp_path / "data")
    spool.create()
    return spool


@pytest.fixture
def database(spool, database_url):
    with closing(Database.open(Settings(data_dir=spool.root, database_url=database_url))) as opened:
        yield opened


@pytest.fixture
def new_pacs():
    """A factory of scripted archives, not yet started, which are stopped after the test."""
    archives = []

    def create_pacs(classes=None, *, name="pacs"):
        archives.append(Pacs(classes or SOP_CLASSES.values(), name=name))
        return archives[-1]

    yield create_pacs
    for pacs in archives:
        pacs.stop()
