import pytest

from tests.support.job_table import JobTable


@pytest.fixture
def table(database):
    return JobTable(database)
