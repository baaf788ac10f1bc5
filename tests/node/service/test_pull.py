"""`breastcad pull`, from Orthanc and from DCMTK's dcmqrscp."""

import json
import os
import subprocess
from datetime import timedelta
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from breastcad_node.cli.main import app
from breastcad_node.jobs.pulls import measure_queue_load
from breastcad_node.settings import Source
from breastcad_node.transport import pull
from breastcad_node.transport.dicomweb import web_archive
from breastcad_node.transport.dimse.listener import Listener
from tests.peers.ris import run_http_server
from tests.support import scanner
from tests.support.environment import (
    BREASTCAD,
    find_free_port,
    find_program,
    is_port_open,
    wait_until,
)
from tests.support.orders import create_order

METHODS = ("get", "move", "web")
# More than a query's response and one image, and less than a study.
PARTIAL_STUDY_BYTES = 20_000
MOVE_STALL_BYTES = 30_000


@pytest.fixture
def database_url(request):
    """SQLite, unless a test is parametrized with "postgres"."""
    if getattr(request, "param", None) == "postgres":
        return request.getfixturevalue("postgres").create_empty_database("one_test")
    return None


@pytest.fixture(autouse=True)
def _skip_retry_delays(monkeypatch):
    monkeypatch.setattr(pull, "compute_retry_delay", lambda _: timedelta())


@pytest.fixture
def node(create_node):
    node = create_node(listener={"port": find_free_port()}, schedule={"skip_after_days": 30})
    listener = Listener(node.settings, node.spool, node.database)
    listener.start()
    yield node
    listener.stop()


@pytest.fixture
def connect_archive(node, orthanc, create_proxy, tmp_path):
    """Write the node's settings file with Orthanc, behind a proxy, as the source "archive"."""

    def connect(method):
        orthanc.register_node(node.settings.listener.port)
        proxy = create_proxy(orthanc.rest.base_url.port if method == "web" else orthanc.dicom_port)
        source = {
            "ae_title": "ORTHANC",
            "host": "127.0.0.1",
            "port": proxy.port,
            "retrieve": method,
        }
        if method == "web":
            source = {"url": f"http://127.0.0.1:{proxy.port}/dicom-web"}
        return SimpleNamespace(proxy=proxy, options=write_settings(node, tmp_path, source))

    return connect


def write_settings(node, directory, source):
    lines = [
        f"data_dir = '{node.spool.root}'",
        "[[sources]]",
        "name = 'archive'",
        "pause_seconds = 0",
    ]
    lines += [f"{key} = {json.dumps(value)}" for key, value in source.items()]
    (path := directory / "node.toml").write_text("\n".join(lines))
    return ["--source", "archive", "--config", str(path)]


def write_table(directory, heading, values):
    (path := directory / "table.csv").write_text("\n".join([heading, *values]))
    return str(path)


def run_pull(*arguments):
    """Return the exit status, and each result's status."""
    result = CliRunner().invoke(app, ["pull", *arguments, "--json"], catch_exceptions=False)
    return result.exit_code, [each["status"] for each in json.loads(result.stdout)]


def assert_analyzed_and_not_sent(node, exams):
    wait_until(lambda: node.run_jobs() or not measure_queue_load(node.database).pulled_count)
    assert node.deliver() == []
    assert {(j.study_instance_uid, j.state, j.cued, j.origin) for j in node.list_jobs()} == {
        (exam[0].StudyInstanceUID, "done", 4, "pull") for exam in exams
    }


@pytest.mark.parametrize("method", METHODS)
def test_pull_resumes_after_an_outage_and_a_kill(
    node, orthanc, connect_archive, create_proxy, tmp_path, method
):
    archive, exams = connect_archive(method), [create_order(age_days=700) for _ in range(2)]
    exams[1] = [scanner.transcode_image(image) for image in exams[1]]
    orthanc.store([image for exam in exams for image in exam])
    accessions = [exam[0].AccessionNumber for exam in exams]
    table = write_table(tmp_path, "accession_number", [*accessions, "ABSENT", "*"])

    archive.proxy.is_down = True
    assert run_pull(table, *archive.options) == (1, ["failed"] * 3 + ["not found"])
    archive.proxy.restore()

    stalling = archive.proxy
    stalling.response_limit = PARTIAL_STUDY_BYTES
    if method == "move":  # the objects take another connection
        stalling.restore()
        stalling = create_proxy(node.settings.listener.port)
        stalling.request_limit = MOVE_STALL_BYTES
        orthanc.register_node(stalling.port)
    with subprocess.Popen([BREASTCAD, "pull", table, *archive.options]) as process:
        try:
            wait_until(lambda: list(node.spool.root.glob("studies/*/*.dcm")))
            assert stalling.stalled.wait(60)
        finally:
            process.kill()
    stalling.restore()
    if method == "move":
        stalling.close()
        orthanc.register_node(node.settings.listener.port)
    node.restart()

    assert run_pull(table, *archive.options) == (0, ["fetched"] * 2 + ["not found"] * 2)
    assert run_pull(table, *archive.options) == (0, ["already here"] * 2 + ["not found"] * 2)
    node.restart()
    assert_analyzed_and_not_sent(node, exams)


@pytest.mark.parametrize("method", ["auto", "web"])
def test_pull_by_patient_and_by_date(node, orthanc, connect_archive, tmp_path, monkeypatch, method):
    monkeypatch.setattr(web_archive, "PAGE_SIZE", 1)
    archive, year = connect_archive(method), 2001 + len(method)
    exams = [create_order(PatientID=f"Zoë {year}", StudyDate=f"{year}0101") for _ in range(2)]
    exams.append(create_order(StudyDate=f"{year}0103"))
    ultrasound = create_order(StudyDate=f"{year}0102", Modality="US")[:1]
    orthanc.store([image for exam in (*exams, ultrasound) for image in exam])

    table = write_table(tmp_path, "patient_id", [exams[2][0].PatientID, ultrasound[0].PatientID])
    assert run_pull(table, *archive.options) == (0, ["fetched", "not found"])
    days = ["--since", f"{year}-01-01", "--until", f"{year}-01-03"]
    assert run_pull(*days, *archive.options) == (
        0,
        ["fetched", "fetched", "not found", "already here"],
    )
    assert_analyzed_and_not_sent(node, exams)


@pytest.mark.parametrize("method", ["get", "web"])
def test_interrupted_study_is_a_failure(orthanc, connect_archive, tmp_path, method):
    archive = connect_archive(method)
    orthanc.store(exam := create_order())
    table = write_table(tmp_path, "accession_number", [exam[0].AccessionNumber])
    archive.proxy.response_limit, archive.proxy.disconnects = PARTIAL_STUDY_BYTES, True
    assert run_pull(table, *archive.options) == (1, ["failed"])
    archive.proxy.restore()
    assert run_pull(table, *archive.options) == (0, ["fetched"])


def test_patient_id_confirms_an_accession_number(orthanc, connect_archive, tmp_path):
    archive = connect_archive("web")
    orthanc.store(exam := create_order(PatientID="00826"))
    accession = exam[0].AccessionNumber
    rows = [f"827,{accession}", "826,", f"826,{accession}"]
    table = write_table(tmp_path, "patient_id,accession_number", rows)
    assert run_pull(table, *archive.options) == (0, ["not found", "not found", "fetched"])


def test_pull_from_dcmtk(node, tmp_path):
    port, exams = find_free_port(), [create_order(), create_order()]
    (storage := tmp_path / "dcmtk").mkdir()
    (configuration := tmp_path / "dcmqrscp.cfg").write_text(
        f"NetworkTCPPort = {port}\nMaxPDUSize = 16384\nMaxAssociations = 16\n"
        "HostTable BEGIN\npeers = (SCANNER, localhost, 1), "
        f"(BREASTCAD, localhost, {node.settings.listener.port})\n"
        "HostTable END\nVendorTable BEGIN\nVendorTable END\n"
        f"AETable BEGIN\nBREASTCAD {storage} RW (20, 10mb) peers\nAETable END\n"
    )
    command = [find_program("dcmqrscp"), "--config", configuration]
    with subprocess.Popen(command, env=os.environ | {"TCP_NODELAY": "1"}) as process:
        try:
            wait_until(lambda: is_port_open(port))
            for exam, method in zip(exams, ("get", "move"), strict=True):
                scanner.push(port, exam)
                source = {"ae_title": "BREASTCAD", "host": "127.0.0.1", "port": port}
                options = write_settings(node, tmp_path, source | {"retrieve": method})
                table = write_table(tmp_path, "accession_number", [exam[0].AccessionNumber])
                assert run_pull(table, *options) == (0, ["fetched"])
        finally:
            process.kill()
    assert_analyzed_and_not_sent(node, exams)


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_pull_waits_for_live_work_and_for_its_own_backlog(node, orthanc):
    address = {"ae_title": "ORTHANC", "host": "127.0.0.1", "port": orthanc.dicom_port}
    source = Source(name="archive", max_waiting_studies=1, pause_seconds=0, **address)
    exams, causes = [create_order(PatientID="BACKLOG") for _ in range(2)], []
    orthanc.store([image for exam in exams for image in exam])
    node.receive(create_order())
    node.advance_clock(1)
    node.enqueue_complete()

    def record_and_run(cause):
        causes.append((cause, len(node.list_jobs())))
        node.advance_clock(1)
        node.run_jobs()

    puller = pull.Puller(
        node.settings, node.database, source, modalities=["MG"], on_wait=record_and_run
    )
    assert len(list(puller.pull_request(pull.PullRequest("", {"PatientID": "BACKLOG"})))) == 2
    assert causes == [
        ("live studies are being analysed", 1),
        ("1 pulled studies wait for `breastcad serve`", 2),
    ]
    # The second study is still waiting, so pushing it makes it live work.
    waiting_uid = node.list_jobs()[-1].study_instance_uid
    node.receive(next(exam for exam in exams if exam[0].StudyInstanceUID == waiting_uid))
    node.advance_clock(60)
    node.run_jobs()
    assert [job.origin for job in node.list_jobs()] == ["c-store", "pull", "c-store"]
    assert len(node.deliver()) == 2


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ((204, {}, b""), "not found"),
        ((200, {}, b""), "failed"),
        ((200, {}, b"{}"), "failed"),
        ((200, {}, b"<h1>Log in</h1>"), "failed"),
        ((200, {"Warning": "299 web: There are 5 additional results"}, b"[]"), "failed"),
        # A server that ignores the query must not make the node fetch another patient.
        ((200, {}, b'[{"0020000D": {"vr": "UI", "Value": ["1.2"]}}]'), "not found"),
    ],
)
def test_unusable_search_response_is_not_an_empty_result(
    spool, database, tmp_path, response, expected
):
    with run_http_server() as peer:
        peer.respond = lambda _: response
        source = {"url": f"http://127.0.0.1:{peer.port}"}
        options = write_settings(SimpleNamespace(spool=spool), tmp_path, source)
        assert run_pull(write_table(tmp_path, "patient_id", ["P1"]), *options)[1] == [expected]
