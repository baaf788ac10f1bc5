from contextlib import ExitStack, closing

import pytest

from tests.peers.orthanc import run_orthanc
from tests.support.stepped_node import SteppedNode
from tests.support.tcp_proxy import TcpProxy


@pytest.fixture
def create_node(spool, database, new_pacs):
    """A factory of `SteppedNode`s, whose PACS takes one report, the TID 1500 SR, for each job."""
    with ExitStack() as stack:

        def create(**options):
            pacs = new_pacs().start()
            options.setdefault("destinations", [pacs.build_destination(formats=["tid1500"])])
            return stack.enter_context(closing(SteppedNode(spool, database, pacs, **options)))

        yield create


@pytest.fixture
def node(create_node):
    return create_node()


@pytest.fixture(scope="session")
def orthanc(tmp_path_factory):
    with run_orthanc(tmp_path_factory.mktemp("orthanc"), dicomweb_host="127.0.0.1") as server:
        yield server


@pytest.fixture
def create_proxy():
    """A factory of `TcpProxy`s, which are closed after the test."""
    with ExitStack() as stack:
        yield lambda port: stack.enter_context(closing(TcpProxy(port)))
