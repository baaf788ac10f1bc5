import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace

from breastcad_node.admin.destination_status import record_check
from breastcad_node.web import health_endpoint
from tests.support.admin_table import SQLITE_ONLY
from tests.support.environment import wait_until
from tests.support.web_client import open_logged_in_client


@pytest.fixture
def client(job_table, monkeypatch):
    monkeypatch.setattr(health_endpoint, "TIMEOUT_SECONDS", 60)
    job_table.record_heartbeat()
    with open_logged_in_client(job_table.settings, job_table.database) as client:
        assert client.get("/healthz").json() == {"status": "ok"}
        yield client


def get_health(client):
    response = client.get("/healthz")
    return response.status_code, response.json().get("failing")


@SQLITE_ONLY
@pytest.mark.parametrize("name", ["incoming", "studies"])
def test_a_directory_that_cannot_be_written_fails_health_status_and_metrics(client, spool, name):
    shutil.rmtree(spool.root / name)
    assert get_health(client) == (503, ["storage"])
    assert (
        f"{name}/ in data_dir cannot be written" in client.get("/api/status").json()["problems"][0]
    )
    assert "cannot store images" in client.get("/").text
    assert "breastcad_storage_up 0.0" in client.get("/metrics").text
    spool.create()
    assert get_health(client) == (200, None)


@SQLITE_ONLY
def test_a_deleted_database_fails_health(client, spool):
    (spool.root / "jobs.sqlite").unlink()
    assert get_health(client) == (503, ["database"])


@SQLITE_ONLY
def test_a_fault_elsewhere_degrades_health_without_a_503(client, job_table):
    record_check(job_table.database, "pacs", "no answer")
    job_table.record_heartbeat(["listener", "sender"])
    response = client.get("/healthz")
    assert response.status_code == 200
    assert response.json() == {"status": "degraded", "failing": ["no worker", "destination pacs"]}
    assert 'breastcad_destination_up{destination="pacs"} 0.0' in client.get("/metrics").text


def test_health_answers_while_the_table_is_locked(client, job_table, monkeypatch):
    monkeypatch.setattr(health_endpoint, "TIMEOUT_SECONDS", 0.2)
    with job_table.database.write() as connection, ThreadPoolExecutor(4) as executor:
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("LOCK TABLE jobs")
        assert list(executor.map(get_health, [client] * 4)) == [(503, ["timeout"])] * 4
        assert sum("_run_probe" in thread.name for thread in threading.enumerate()) == 1
    wait_until(lambda: get_health(client) == (200, None))


@SQLITE_ONLY
def test_no_request_is_traced_where_a_tracer_is_injected(job_table, monkeypatch):
    requested_tracers = []

    class RecordingProvider(trace.TracerProvider):
        def get_tracer(self, name, *_arguments, **_options):
            requested_tracers.append(name)
            return trace.NoOpTracer()

    monkeypatch.setattr(trace, "_TRACER_PROVIDER", RecordingProvider())
    with open_logged_in_client(job_table.settings, job_table.database) as client:
        client.get("/?search=private").raise_for_status()
    assert requested_tracers == []
