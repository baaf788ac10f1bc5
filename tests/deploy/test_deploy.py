"""The files in deploy/, each checked by its own tool."""

import json
import os
import re
import subprocess

from breastcad_node.settings import load_settings
from tests.support.environment import BREASTCAD, ROOT, find_program

DEPLOY = ROOT / "deploy"


def run_tool(program, *arguments, variables=None):
    command, environment = [find_program(program), *arguments], os.environ | (variables or {})
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_alert_rules_are_valid_and_fire():
    for arguments in (
        ("check", "config", DEPLOY / "prometheus" / "prometheus.yml"),
        ("test", "rules", ROOT / "tests" / "deploy" / "alerts_test.yml"),
    ):
        result = run_tool("promtool", *arguments)
        assert result.returncode == 0, result.stdout + result.stderr


def test_systemd_unit_is_valid_and_hardened(tmp_path):
    unit = tmp_path / "breastcad.service"
    text = (DEPLOY / unit.name).read_text()
    unit.write_text(text.replace("/opt/breastcad/bin/breastcad", str(BREASTCAD)))
    verified = run_tool("systemd-analyze", "verify", unit)
    assert (verified.returncode, unit.name in verified.stderr) == (0, False), verified.stderr
    exposure = run_tool("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)
    assert exposure.returncode == 0, exposure.stdout


def test_compose_file_requires_passwords_and_publishes_only_on_loopback(tmp_path):
    (env_file := tmp_path / ".env").touch()
    command = (
        "docker-compose",
        "--env-file",
        env_file,
        "--file",
        DEPLOY / "compose.yaml",
        "config",
    )
    assert "set it in deploy/.env" in run_tool(*command).stderr
    result = run_tool(*command, variables={"POSTGRES_PASSWORD": "a", "ORTHANC_PASSWORD": "b"})
    assert result.returncode == 0, result.stderr
    text = (DEPLOY / "compose.yaml").read_text()
    published = [json.loads(line.partition("ports:")[2] or "[]") for line in text.splitlines()]
    assert {port.split(":")[0] for ports in published for port in ports} == {"127.0.0.1"}
    [sender] = load_settings(DEPLOY / "compose" / "breastcad.toml").listener.allowed_senders
    assert f"subnet: {sender.address}" in result.stdout


def test_images_use_the_versions_that_the_tests_use():
    python_version = (ROOT / ".python-version").read_text().strip()
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    assert set(re.findall(r"FROM python:([\d.]+)", dockerfile)) == {python_version}
    [ohif_version] = re.findall(r"ohif_version=(\S+)", (ROOT / ".ci/install-viewer").read_text())
    assert f"@ohif/app@{ohif_version})" in (DEPLOY / "compose/viewer/Dockerfile").read_text()
