"""Orthanc and nginx with the Compose stack's own configuration, outside containers."""

import json
import os
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress
from io import BytesIO

import httpx
import pytest
from pydicom import dcmread

from breastcad_node.settings import load_settings
from tests.support import scanner, stub_analyzer
from tests.support.environment import ROOT, find_free_port, find_program, wait_until
from tests.support.node_process import NodeProcess

COMPOSE = ROOT / "deploy" / "compose"


class Stack:
    """The node's and Orthanc's configuration on free loopback ports. Nothing is started."""

    def __init__(self, directory):
        self.directory, self.http_port, dicom_port = directory, find_free_port(), find_free_port()
        [destination] = load_settings(COMPOSE / "breastcad.toml").destinations
        formats = frozenset(stub_analyzer.SOP_CLASSES)
        overrides = {"host": "127.0.0.1", "port": dicom_port, "formats": formats}
        self.node = NodeProcess(directory, [destination.model_copy(update=overrides)])

        script = (COMPOSE / "orthanc" / "forward.lua").read_text()
        script = script.replace("RETRY_SECONDS = 10", "RETRY_SECONDS = 2")
        (directory / "forward.lua").write_text(script)
        settings = json.loads((COMPOSE / "orthanc" / "orthanc.json").read_text())
        settings["DicomModalities"]["breastcad"] |= {"Host": "127.0.0.1", "Port": self.node.port}
        settings |= {"StorageDirectory": str(directory / "orthanc"), "StableAge": 1}
        settings |= {"DicomPort": dicom_port, "HttpPort": self.http_port}
        settings |= {"LuaScripts": [str(directory / "forward.lua")]}
        # Orthanc cannot be bound to loopback, so it is configured to refuse other machines.
        settings |= {"RemoteAccessAllowed": False, "DicomCheckModalityHost": True}
        settings |= {"DicomAlwaysAllowEcho": False, "DicomAlwaysAllowStore": False}
        (directory / "orthanc.json").write_text(json.dumps(settings))
        self.client = httpx.Client(
            base_url=f"http://127.0.0.1:{self.http_port}",
            auth=("orthanc", "secret"),
            timeout=60,
            trust_env=False,
        )

    def close(self):
        self.client.close()

    def run_orthanc(self):
        return self._run_server(["Orthanc", self.directory / "orthanc.json"], "/system")

    def run_nginx(self, port):
        configuration = (COMPOSE / "viewer" / "nginx.conf").read_text()
        for in_container, in_test in {
            "/tmp/": f"{self.directory}/",
            "/etc/site": str(COMPOSE / "viewer"),
            "listen 3000": f"listen 127.0.0.1:{port}",
            "orthanc:8042": f"127.0.0.1:{self.http_port}",
            "daemon off;": "daemon off; master_process off;",
        }.items():
            configuration = configuration.replace(in_container, in_test)
        (path := self.directory / "nginx.conf").write_text(configuration)
        url = f"http://127.0.0.1:{port}/dicom-web/studies"
        return self._run_server(["nginx", "-e", "stderr", "-c", path], url)

    def upload(self, datasets):
        for dataset in datasets:
            dataset.save_as(buffer := BytesIO(), enforce_file_format=True)
            self.client.post("/instances", content=buffer.getvalue()).raise_for_status()

    def list_forwarded_counts(self, state):
        """Return the instance count of each of Orthanc's jobs in `state`."""
        jobs = self.client.get("/jobs?expand").json()
        return [job["Content"]["InstancesCount"] for job in jobs if job["State"] == state]

    @contextmanager
    def _run_server(self, command, readiness_url):
        def is_ready():
            assert process.poll() is None
            with suppress(httpx.TransportError):
                return self.client.get(readiness_url).is_success

        environment = os.environ | {"ORTHANC_PASSWORD": "secret", "TCP_NODELAY": "1"}
        with subprocess.Popen([find_program(command[0]), *command[1:]], env=environment) as process:
            try:
                wait_until(is_ready)
                yield
                process.terminate()
                process.wait(60)
            finally:
                process.kill()


@pytest.fixture
def stack(tmp_path):
    with closing(Stack(tmp_path)) as stack:
        yield stack


def test_study_and_its_correction_reach_the_node_and_results_reach_the_viewer(stack):
    viewer_port, exam = find_free_port(), scanner.create_exam()
    viewer_url = f"http://127.0.0.1:{viewer_port}"
    instance_count = len(exam) + len(stub_analyzer.SOP_CLASSES)
    with stack.node as node, stack.run_orthanc(), stack.run_nginx(viewer_port):
        stack.upload(exam)
        wait_until(lambda: instance_count in stack.list_forwarded_counts("Success"), 200)
        assert node.wait_until_finished(exam)[-1]["state"] == "done"
        studies_url = f"{viewer_url}/dicom-web/studies"
        instances = stack.client.get(f"{studies_url}/{exam[0].StudyInstanceUID}/instances").json()
        assert len(instances) == instance_count
        assert stack.client.get(studies_url, auth=None).status_code == 401
        assert "/dicom-web" in stack.client.get(f"{viewer_url}/app-config.js").text

        def list_received_sides():
            received = map(dcmread, node.data.glob("studies/*/*.dcm"))
            uid = exam[0].SOPInstanceUID
            return [each.ImageLaterality for each in received if each.SOPInstanceUID == uid]

        exam[0].ImageLaterality = "R"
        stack.upload(exam[:1])
        wait_until(lambda: "R" in list_received_sides())


@pytest.mark.parametrize("restarts_orthanc", [False, True])
def test_orthanc_retries_until_the_node_is_up(stack, restarts_orthanc):
    exam = scanner.create_exam()
    with ExitStack() as orthanc:
        orthanc.enter_context(stack.run_orthanc())
        stack.upload(exam)
        wait_until(lambda: stack.list_forwarded_counts("Failure"))
        if restarts_orthanc:
            orthanc.close()
            orthanc.enter_context(stack.run_orthanc())
        with stack.node as node:
            assert node.wait_until_finished(exam)[0]["state"] == "done"
