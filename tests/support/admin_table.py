"""A job table with named patients, and the settings of its node."""

import pytest

from breastcad_node.admin.admin_service import AdminService
from breastcad_node.admin.audit import Actor
from breastcad_node.admin.roles import UserRole
from breastcad_node.jobs.heartbeat import record_heartbeat
from breastcad_node.jobs.schema import jobs
from breastcad_node.jobs.states import ProcessRole
from breastcad_node.reporting.outcome import Status
from breastcad_node.settings import Settings
from tests.support.job_table import PACS, JobTable


class AdminJobTable(JobTable):
    def __init__(self, database, spool, database_url):
        super().__init__(database)
        self.settings = Settings(
            data_dir=spool.root, database_url=database_url, destinations=[PACS]
        )

    def add_study(self, patient_id="SIM-1", name="SIMULATED^1", accession="", **columns):
        """Start receiving a new study, set these `columns` of its job, and return the job's ID."""
        job_id = self.receive(
            f"1.2.{len(self.list_states()) + 1}",
            patient_id=patient_id,
            patient_name=name,
            accession_number=accession,
        )
        self.update_job(job_id, **columns)
        return job_id

    def finish_analysis(self, status=Status.FAILED, outcome=None, **study):
        """Add a study, commit its analysis with the `outcome` fields, and return its job's ID."""
        job_id = self.add_study(**study)
        self.enqueue_complete(0)
        self.commit_outcome(self.claim(), status, **(outcome or {}))
        return job_id

    def update_job(self, job_id, **columns):
        if columns:
            with self.database.write() as connection:
                connection.execute(jobs.update().where(jobs.c.id == job_id).values(columns))

    def create_service(self, role=UserRole.ADMIN):
        return AdminService(self.settings, self.database, Actor("tester", "127.0.0.1"), role)

    def record_heartbeat(self, roles=ProcessRole):
        record_heartbeat(self.database, {role: [] for role in roles}, self.now)


@pytest.fixture
def job_table(database, spool, database_url):
    return AdminJobTable(database, spool, database_url)


SQLITE_ONLY = pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
