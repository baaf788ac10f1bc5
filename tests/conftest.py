import logging

import pytest
from hypothesis import settings

from tests.support.environment import SHARED_DATA

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# These take over half a minute each. They run first, so that no process ends long after the other.
_SLOW_TESTS = (
    "tests/node/endurance/",
    "tests/node/test_round_trip.py",
    "tests/node/test_viewer.py",
    "tests/node/cli/",
    "tests/node/research/",
    "tests/node/service/",
    "tests/node/reporting/test_report_docs.py",
    "tests/engine/mammography/training/",
    "tests/engine/breast_ct/",
    "tests/deploy/",
    "tests/node/web/",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(_SLOW_TESTS))


@pytest.fixture(autouse=True)
def _restore_logging():
    """A command that runs in this process reconfigures the logger, which disables `caplog`."""
    logger = logging.getLogger("breastcad_node")
    saved_state = logger.handlers.copy(), logger.propagate, logger.level
    yield
    logger.handlers, logger.propagate, level = saved_state
    logger.setLevel(level)


@pytest.fixture(scope="session")
def shared_data():
    """The directory of public collections and vendor files, which the repository does not hold."""
    if not SHARED_DATA.is_dir():
        pytest.skip(f"the public data is not in {SHARED_DATA}; set PUBLIC_DATA")
    return SHARED_DATA
