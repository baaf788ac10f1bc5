import json
import re
import socket
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.testing import CliRunner

from breastcad_node.admin import accounts, checks
from breastcad_node.admin.audit import Actor
from breastcad_node.cli.main import app
from breastcad_node.reporting.outcome import Status
from breastcad_node.settings import load_settings
from tests.support import stub_analyzer
from tests.support.admin_table import SQLITE_ONLY
from tests.support.environment import find_free_port
from tests.support.scanner import create_exam, modify_header


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(checks, "load_analyzer", stub_analyzer.load_analyzer)

    def run_command(command, *, stdin=None, code=0):
        result = CliRunner().invoke(app, command, input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.stdout or result.stderr

    return run_command


def write_config(*lines, port=104):
    ports = [f"listener.port = {find_free_port()}", f"web.port = {find_free_port()}"]
    pacs = f'{{ name = "pacs", ae_title = "PACS", host = "127.0.0.1", port = {port} }}'
    Path("breastcad.toml").write_text("\n".join([*ports, f"destinations = [{pacs}]", *lines]))


def parse_checks(output):
    return {each["subject"]: (each["health"], each["message"]) for each in json.loads(output)}


@SQLITE_ONLY
def test_jobs_are_found_shown_and_fixed(run, job_table):
    write_config()
    failed = job_table.finish_analysis(patient_id="SIM-7", name="[bold]SIMULATED^Seven")
    delivering = job_table.finish_analysis(Status.ANALYZED)
    _, line = run("jobs list --search seven --modality mg --since 2029-12-01").splitlines()
    assert re.fullmatch(r"1 .* SIM-7 .* failed +a reason", line)
    assert "[bold]SIMULATED, Seven" in run(f"jobs show {failed}")
    assert json.loads(run(f"jobs show {failed} --json"))["patient_id"] == "SIM-7"
    assert len(run("jobs list --csv").splitlines()) == 3
    assert json.loads(run(f"jobs retry {failed} --json"))["job_id"] == 3
    assert (
        run("jobs analyse-now 3") == "Job 3 was put first in the queue, but no worker is running.\n"
    )
    run(f"jobs resend {delivering} --destination pacs")
    run("jobs cancel 3")
    assert "cannot be cancelled" in run("jobs cancel 3", code=1)
    run(f"jobs delete {failed}", stdin="n\n", code=1)
    assert job_table.get_job(failed).patient_id == "SIM-7"
    run(f"jobs delete {failed} --yes")
    assert job_table.get_job(failed).patient_id == ""
    run("jobs pause")
    assert "Paused by" in run("status", code=1)
    run("jobs resume")
    assert json.loads(run("status --json", code=1))["paused"] is None
    assert [entry["act"] for entry in json.loads(run("audit --job 2 --json"))] == [
        "resend",
    ]


@SQLITE_ONLY
def test_user_commands(run, database):
    assert "10 to 256 characters" in run("users add ann", stdin="short\n", code=1)
    assert "name" in run("users add <b>", stdin="a long password\n", code=1)
    run("users add ann", stdin="a long password\n")
    assert "already" in run("users add ann", stdin="another password\n", code=1)
    token = run("users token ann").strip()
    assert accounts.authenticate_token(database, token).name == "ann"
    run("users role ann viewer")
    assert accounts.authenticate_token(database, token).role == "viewer"
    assert re.search(r"ann +viewer .* yes", run("users list"))
    run("users password ann", stdin=" spaces, and ü \r\n")
    assert accounts.authenticate_token(database, token) is None
    assert accounts.log_in(
        database, Actor("ann", "terminal"), " spaces, and ü ", lifetime=timedelta(1)
    )
    run("users remove ann")
    assert "there is no user ann" in run("users token ann", code=1)


def test_the_first_user_can_be_made_before_the_first_start(run):
    run("users add ann", stdin="a long password")
    assert [user["name"] for user in json.loads(run("users list --json"))] == ["ann"]
    assert Path("data").stat().st_mode & 0o077 == 0


def test_init_writes_the_defaults_and_never_overwrites(run):
    run("init")
    assert load_settings(Path("breastcad.toml")) == load_settings()
    Path("breastcad.toml").write_text("# mine")
    assert "File exists" in run("init", code=1)
    assert Path("breastcad.toml").read_text() == "# mine"


def test_check_passes_a_new_node_and_changes_nothing(run, new_pacs, database_url):
    write_config(
        *([f"database_url = '{database_url}'"] if database_url else []),
        port=new_pacs(["1.2.840.10008.1.1"]).start().port,
    )
    results = parse_checks(run("check --json"))
    assert [subject for subject, (health, _) in results.items() if health != "good"] == ["users"]
    assert "breastcad users add" in results["users"][1]
    assert not Path("data").exists()
    run("users add ann", stdin="a long password")
    assert re.search("ok +database: .* is up to date", run("check"))


def test_check_names_each_thing_to_fix(run, monkeypatch):
    monkeypatch.setattr(checks, "load_analyzer", lambda _: stub_analyzer.load_damaged_analyzer())
    Path("data").write_text("a file")
    write_config(
        f"database_url = 'postgresql://breastcad:secret@127.0.0.1:{find_free_port()}/breastcad'",
        "storage.reserve_gb = 1000000",
        'web.certificate = "absent.pem"\nweb.key = "absent.key"',
        port=find_free_port(),
    )
    with socket.create_server(("127.0.0.1", load_settings(Path("breastcad.toml")).listener.port)):
        output = run("check --json", code=1)
    assert "secret" not in output
    for subject, advice in {
        "data folder": "see data_dir",
        "disk": "free some space",
        "database": "database_url",
        "listener": "listener.port",
        "dashboard": "absent.pem",
        "destination pacs": "no answer",
        "bundle": "damaged",
    }.items():
        health, message = parse_checks(output)[subject]
        assert (health, advice in message) == ("bad", True), message
    write_config("web.prot = 1")
    assert re.fullmatch(r"FIX +settings: +web.prot: unknown setting\n", run("check", code=1))


def test_version_is_that_of_the_distribution(run):
    assert run("--version") == f"breastcad {version('breastcad')}\n"


@SQLITE_ONLY
def test_the_worklist_sorts_and_filters_in_every_output_format(run, job_table):
    for score, band, side in ((0.2, "low", "L"), (0.91, "elevated", "R"), (0.8, "elevated", "L")):
        outcome = {
            "exam_score": score,
            "exam_band": band,
            "exam_side": side,
            "partial": side == "R",
        }
        job_table.finish_analysis(Status.ANALYZED, outcome | {"headline": "First line."})
    options = "--band elevated --min-score 80 --sort score"
    rows = run(f"jobs list {options}").splitlines()[1:]
    assert re.fullmatch(r"2 .* elevated +91 +R +delivering, partial +First line\.", rows[0])
    assert [row[0] for row in rows] == ["2", "3"]
    assert [row[0] for row in run(f"jobs list {options} --csv").splitlines()[1:]] == ["2", "3"]
    jobs = json.loads(run("jobs list --side l --sort band --order asc --json"))
    assert [(job["exam_score"], job["exam_band"]) for job in jobs] == [
        (0.2, "low"),
        (0.8, "elevated"),
    ]


@SQLITE_ONLY
def test_resending_a_superseded_result_asks_first(run, create_node):
    node = create_node()
    write_config()
    images = create_exam()
    [first] = node.process(images[:3])
    node.process(images[3:])
    assert re.search("Superseded by +2", run("jobs show 1"))
    run("jobs resend 1", stdin="n\n", code=1)
    assert node.deliver() == []
    run("jobs resend 1", stdin="y\n")
    assert [result.SOPInstanceUID for result in node.deliver()] == [first.SOPInstanceUID]


@SQLITE_ONLY
def test_a_conflicting_image_is_named_and_can_be_left_out(run, create_node):
    node = create_node()
    images = create_exam()
    stray = modify_header(images[0], new_uid=True, PatientID="SIM-OTHER", PatientName="OTHER^Eve")
    assert node.process([*images, stray]) == []
    pattern = rf"(?m)^(\d+) +\w+ +OTHER, Eve +SIM-OTHER +{stray.SOPInstanceUID} +.*one patient"
    input_id = re.search(pattern, run("jobs show 1"))[1]
    assert "not [99]" in run("jobs leave-out 1 99", code=1)
    run(f"jobs leave-out 1 {input_id}")
    [report] = node.process([])
    assert sorted(report.ImageComments.split()) == sorted(each.SOPInstanceUID for each in images)


@SQLITE_ONLY
def test_outcomes_are_imported_from_a_table(run, job_table):
    for number in (1, 2):
        job_table.finish_analysis(Status.ANALYZED, patient_id=f"SIM-{number}")
    Path("outcomes.csv").write_text("patient_id;outcome\nSIM-1;malignant\nSIM-2;normal\nX;benign")
    assert json.loads(run("jobs import-outcomes outcomes.csv --json")) == {
        "study_count": 2,
        "cancer_count": 1,
        "unmatched": ["line 4: no analysed study matches"],
    }
