import html
import re
import subprocess
from pathlib import Path

import pytest

from breastcad_node.jobs.schema import jobs
from breastcad_node.reporting.outcome import Status
from breastcad_node.reporting.report import CoverageGap
from breastcad_node.reporting.result_json import save_report
from breastcad_node.reporting.statements import build_headline, build_statements
from breastcad_node.web import pages
from tests.support.admin_table import SQLITE_ONLY
from tests.support.environment import ROOT, find_program
from tests.support.light_reports import FOUR_VIEWS, build_light_report
from tests.support.web_client import open_logged_in_client


@pytest.fixture
def client(job_table):
    with open_logged_in_client(job_table.settings, job_table.database) as client:
        yield client


def test_the_api_lists_shows_and_acts(job_table, client):
    failed, waiting = job_table.finish_analysis(patient_id="SIM-7"), job_table.add_study()
    [job] = client.get("/api/jobs", params={"search": "sim-7", "state": "", "since": ""}).json()
    assert (job["id"], job["patient_id"], job["state"]) == (failed, "SIM-7", "failed")
    assert [job["id"] for job in client.get("/api/jobs?limit=1").json()] == [waiting]
    assert client.get("/api/jobs/1").json()["actions"] == [
        "retry",
        "resend",
        "reanalyze",
        "delete",
        "leave-out",
    ]
    assert client.submit("/api/jobs/1/retry").json()["job_id"] == 3
    assert client.submit("/api/jobs/2/analyse-now").status_code == 200
    assert client.submit("/api/jobs/2/resend").status_code == 409
    assert client.submit("/api/jobs/1/resend?destination=other").status_code == 404
    assert client.get("/api/status").json()["jobs"]["queued"] == 2
    assert client.get("/api/audit?limit=1&job=1").json()[0]["act"] == "retry"
    assert len(client.get("/api/jobs.csv?state=queued").text.splitlines()) == 3


def test_a_bad_address_gets_a_plain_answer(job_table, client):
    job_table.add_study()
    for address, code in {
        "/?state=lost": 422,
        "/?since=yesterday": 422,
        f"/?before={2**63}": 422,
        "/?since=0001-01-01&until=9999-12-31&sender=%00&search=%00%25": 200,
        "/audit?user=%00&job=": 200,
        "/jobs/2": 404,
        "/jobs/one": 404,
        "/nowhere": 404,
        "/api/jobs?limit=0": 422,
        "/pause": 405,
        "/api/jobs/1/files/result.json": 404,
    }.items():
        response = client.get(address)
        kind = "application/json" if address.startswith("/api") else "text/html"
        assert (response.status_code, response.headers["content-type"].split(";")[0]) == (
            code,
            kind,
        )


@SQLITE_ONLY
def test_only_a_jobs_own_results_can_be_downloaded(job_table, client, spool):
    job_table.finish_analysis(Status.ANALYZED)
    directory = spool.root / "studies"
    with job_table.database.write() as connection:
        connection.execute(jobs.update().values(folder=directory.relative_to(spool.root)))
    for name in ("result.json", "image.dcm"):
        (directory / name).write_text("{}")
    responses = {"result.json": 200, "findings.jpg": 404, "image.dcm": 404, "..%2Fjobs.sqlite": 404}
    assert {n: client.get(f"/api/jobs/1/files/{n}").status_code for n in responses} == responses


@SQLITE_ONLY
def test_paging_goes_both_ways_and_keeps_the_filter(job_table, client, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_SIZE", 2)
    for sender in "AABAAA":
        job_table.add_study(sender=sender)
    text, pages_seen = client.get("/?sender=A").text, []
    for label in ("Older", "Older", "Newer", "Newer"):
        text = client.get(re.search(f'href="([^"]+)">{label}<', text)[1].replace("amp;", "")).text
        pages_seen.append("".join(re.findall(r'<tr id="job-(\d)">', text)))
    assert pages_seen == ["42", "1", "42", "65"]
    assert ">Newer<" not in text


@SQLITE_ONLY
def test_a_failure_never_reads_as_a_normal_exam(job_table, client):
    failed, clear = job_table.finish_analysis(), job_table.finish_analysis(Status.ANALYZED)
    assert "No mass" not in client.get(f"/jobs/{failed}").text + client.get("/?state=failed").text
    assert "Not analysed" in client.get(f"/jobs/{failed}").text
    assert "No mass marked" in client.get(f"/jobs/{clear}").text


@SQLITE_ONLY
def test_metrics_pass_promtool_and_feed_every_alert(job_table, client):
    job_table.finish_analysis()
    job_table.add_study()
    metrics = client.get("/metrics").text
    subprocess.run(
        [find_program("promtool"), "check", "metrics"], input=metrics, text=True, check=True
    )
    samples = dict(line.split() for line in metrics.splitlines() if not line.startswith("#"))
    assert all(name.startswith("breastcad_") for name in samples)
    assert samples['breastcad_jobs{state="failed"}'] == samples["breastcad_open_failures"] == "1.0"
    assert samples['breastcad_pending_deliveries{destination="pacs"}'] == "3.0"
    used = re.findall(r"breastcad_\w+", (ROOT / "deploy/prometheus/alerts.yml").read_text())
    assert set(used) <= {name.partition("{")[0] for name in samples}


@SQLITE_ONLY
def test_a_lost_database_is_said_plainly(job_table, client, spool):
    job_table.database.close()
    (spool.root / "jobs.sqlite").write_bytes(b"damaged" * 1000)
    assert client.get("/healthz").json() == {"status": "failing", "failing": ["database"]}
    for address in ("/", "/login", "/metrics", "/api/jobs"):
        response = client.get(address)
        assert (response.status_code, "breastcad check" in response.text) == (503, True)


@SQLITE_ONLY
def test_errors_name_the_parameter_and_its_value(job_table, client):
    job_table.finish_analysis(Status.ANALYZED)
    for address, expected in {
        "/?since=20300-01-01": """"since" must be a date such as 2027-01-31, not '20300-01-01'""",
        "/?band=high": """"band" must be one of 'low', 'intermediate' or 'elevated', not 'high'""",
        "/?min_score=0.8": """"min_score" must be a whole number, not '0.8'""",
        "/jobs/abc": "There is nothing at this address.",
        "/nope": "There is nothing at this address.",
    }.items():
        assert expected in html.unescape(client.get(address).text)
    unknown = {"detail": '"destinaton" is not a known parameter'}
    for path in ("jobs", "jobs.csv", "jobs/1", "status", "audit", "monitoring"):
        assert client.get(f"/api/{path}?destinaton=pacs").json() == unknown
    for path in ("jobs/1/cancel", "pause"):
        assert client.submit(f"/api/{path}?destinaton=pacs").json() == unknown
    assert job_table.list_states() == ["delivering"]


@SQLITE_ONLY
def test_the_page_and_the_api_state_what_the_report_states(job_table, client, spool):
    gap = CoverageGap(side="L", images=("LCC", "LMLO"), reason="the breast has an implant")
    report = build_light_report((0.87, 0.6), images=FOUR_VIEWS[::2], not_searched=(gap,))
    summary = report.model_dump(include={"partial", "exam_score", "exam_band", "exam_side"})
    headline = build_headline(report)
    job_table.finish_analysis(Status.ANALYZED, summary | {"headline": headline, "cued_count": 7})
    job_table.update_job(1, folder=Path("studies"))
    save_report(report, spool.root / "studies")
    page = html.unescape(client.get("/jobs/1").text)
    assert "left breast was not searched" in headline.lower()
    assert all(statement.text in page for statement in build_statements(report))
    row = client.get("/").text.partition('<tr id="job-1">')[2]
    assert all(text in row for text in (headline, ">partial<", ">elevated<", ">87<"))
    job = client.get("/api/jobs/1").json()
    assert (job["exam_score"], job["exam_band"], job["partial"]) == (0.87, "elevated", True)
    assert 'breastcad_exams{band="elevated"} 1.0' in client.get("/metrics").text
    (spool.root / "studies" / "result.json").write_text("{")
    assert "result.json is damaged" in client.get("/jobs/1").text


@SQLITE_ONLY
def test_waiting_jobs_say_what_they_wait_for(job_table, client):
    def describe_wait():
        return client.get("/api/jobs/1").json()["waiting"]

    job_table.add_study()
    job_table.advance_clock(1)
    job_table.enqueue_complete()
    assert re.fullmatch(r"Waiting for more images, until 20\d\d-.*:\d\d\.", describe_wait())
    job_table.record_heartbeat()
    client.submit("/api/pause")
    message = client.submit("/api/jobs/1/analyse-now").json()["message"]
    assert message == "Job 1 was put first in the queue, but the queue is paused."
    assert describe_wait() == "Waiting, because the queue is paused."
    client.submit("/api/resume")
    assert describe_wait() == "Waiting until a worker is free."


@SQLITE_ONLY
def test_the_api_resends_a_superseded_result_only_when_confirmed(job_table, client):
    for _ in range(2):
        job_table.commit_outcome(job_table.start_job())
        job_table.deliver()
    assert client.submit("/api/jobs/1/resend").status_code == 409
    assert job_table.deliver() == []
    assert client.submit("/api/jobs/1/resend?confirm_superseded=true").status_code == 200
    assert {delivery.job_id for delivery in job_table.deliver()} == {1}
