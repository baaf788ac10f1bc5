"""A job table and spool from release 0.1.0 open whole, on both databases."""

from contextlib import ExitStack, closing
from datetime import timedelta

import pytest
import sqlalchemy as sa
from pydicom import dcmread, uid

from breastcad_node.admin import accounts
from breastcad_node.admin.audit import Actor
from breastcad_node.jobs import actions, queries
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.queries import JobFilter
from breastcad_node.reporting.result_json import load_report
from breastcad_node.settings import Settings
from tests.support import release_fixture, scanner, stub_analyzer
from tests.support.listener import list_stored_paths
from tests.support.stepped_node import SteppedNode

SOP_CLASSES = [*stub_analyzer.SOP_CLASSES.values(), uid.Comprehensive3DSRStorage]
# What release 0.1.0 recorded for a second report of job 2's study, while the PACS was down.
SECOND_REPORT = """
INSERT INTO jobs (id, study_id, state, modality, sender, priority, forced, cut_short, created_at,
        received_at, quiet_since, finished_at, tries, crashes, stalls, outcome, given_up)
    SELECT 4, study_id, 'done', modality, sender, priority, forced, cut_short, created_at,
        received_at, quiet_since, created_at, tries, crashes, stalls, outcome, given_up
    FROM jobs WHERE id = 2;
INSERT INTO results SELECT 99, 4, formats, sop_class_uid, '1.2.3', series_instance_uid, path
    FROM results WHERE id = 5;
"""


@pytest.fixture
def upgrade(spool, database_url, new_pacs):
    """Restores the fixture, and returns a node on the migrated table and the user's token."""
    with ExitStack() as stack:

        def restore_and_open(extra_sql=""):
            token = release_fixture.restore_release_data(
                spool.root, database_url, extra_sql=extra_sql
            )
            settings = Settings(data_dir=spool.root, database_url=database_url)
            database = stack.enter_context(closing(Database.open(settings)))
            node = SteppedNode(spool, database, new_pacs(SOP_CLASSES).start())
            stack.callback(node.close)
            # The fixture's due times must be past, whatever this machine's date.
            written_at = node.list_jobs()[-1].created_at
            node.advance_clock(max(0, (written_at - database.now()).total_seconds() + 3600))
            return node, token

        yield restore_and_open


def test_jobs_files_users_and_audit_entries_survive(upgrade):
    node, token = upgrade()
    jobs = node.list_jobs()
    assert [(job.state, job.patient_name, job.images, job.version) for job in jobs] == [
        ("done", "SIMULATED^0001", 1, 1),
        ("delivering", "SIMULATED^0002", 2, 1),
        ("queued", "SIMULATED^0003", 1, None),
    ]
    assert [event.state for event in jobs[0].events][-2:] == ["delivering", "done"]
    assert [job.id for job in queries.list_jobs(node.database, JobFilter(search="0002"))] == [2]
    assert load_report(node.spool.root / jobs[1].folder).analyzed
    images = map(dcmread, list_stored_paths(node.spool, node.database))
    assert [image.pixel_array.shape for image in images] == [(380, 300)] * 4

    with node.database.read() as connection:
        actions_taken = connection.scalars(sa.text("SELECT act FROM audit ORDER BY id")).all()
    assert actions_taken == ["add user", "new token", "pause", "view job"]
    actor = Actor(release_fixture.USER_NAME, "terminal")
    assert accounts.authenticate_token(node.database, token)
    assert accounts.log_in(
        node.database, actor, release_fixture.PASSWORD, lifetime=timedelta(hours=1)
    )


def test_the_undelivered_result_is_delivered_and_the_queued_job_runs(upgrade):
    node, _ = upgrade()
    expected = [dcmread(node.spool.root / result.path) for result in node.list_jobs()[1].results]
    assert len(expected) == 4
    assert node.process([]) == expected
    assert node.list_states() == ["done", "done", "queued"]
    actions.resume_queue(node.database)
    assert len(node.process([])) == 3
    assert node.list_states() == ["done"] * 3


def test_an_old_study_tells_a_copy_from_a_correction(upgrade):
    node, _ = upgrade()
    actions.resume_queue(node.database)
    node.process([])
    image = dcmread(list_stored_paths(node.spool, node.database)[0])
    assert node.process([image]) == node.process([scanner.transcode_image(image)]) == []
    report, *_ = node.process([scanner.modify_header(image, PatientID="SIM-9")])
    old_uids = [result.sop_instance_uid for result in node.list_jobs()[0].results]
    assert (report.SeriesDescription, report.DerivationDescription.split()) == ("v2", old_uids)


def test_a_result_that_was_already_superseded_is_not_sent(upgrade):
    node, _ = upgrade(SECOND_REPORT)
    assert node.deliver() == []
    _, old, _, new = node.list_jobs()
    assert (old.state, old.superseded_by, new.version) == ("skipped", 4, 2)
    assert old.reason == old.events[-1].detail == "Superseded by job 4."
