from tests.node.service.conftest import create_node  # noqa: F401
from tests.support.admin_table import job_table  # noqa: F401
