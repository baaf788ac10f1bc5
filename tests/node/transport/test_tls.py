"""TLS in both directions, with an authority from plain `openssl req -x509`."""

import socket
import ssl
import subprocess
from contextlib import contextmanager

import httpx
import pytest
from fastapi import FastAPI
from pydicom import dcmread

from breastcad_node.settings import Destination, Settings, SettingsError, TlsSettings, WebSettings
from breastcad_node.transport.sender import check_destination
from breastcad_node.transport.tls import create_client_context, create_server_context
from breastcad_node.web.http_server import run_web_server
from tests.support.certificates import CertificateAuthority
from tests.support.environment import find_free_port, find_program, is_port_open, wait_until
from tests.support.listener import list_stored_paths, on_sqlite, run_listener
from tests.support.node_process import NodeProcess
from tests.support.scanner import create_exam, run_storescu


@pytest.fixture(scope="module")
def identities(tmp_path_factory):
    """All trust the hospital's authority, which issued every certificate but `untrusted`."""
    directory = tmp_path_factory.mktemp("tls")
    hospital = CertificateAuthority.create(directory, "hospital")
    issued = {
        "node": hospital.issue("node"),
        "peer": hospital.issue("peer"),
        "wrong_host": hospital.issue("wrong_host", "DNS:pacs.example"),
        "untrusted": CertificateAuthority.create(directory, "other").issue("untrusted"),
    }
    return {name: files | {"trusted": hospital.certificate} for name, files in issued.items()}


@pytest.fixture
def image_path(tmp_path):
    create_exam(["LCC"])[0].save_as(tmp_path / "image.dcm", enforce_file_format=True)
    return tmp_path / "image.dcm"


def build_dcmtk_options(tls):
    return ["+tls", tls["key"], tls["certificate"], "+cf", tls["trusted"]]


@contextmanager
def run_storescp(output_directory, tls):
    """DCMTK requires a client certificate by default."""
    port = find_free_port()
    options = [*build_dcmtk_options(tls), "-od", output_directory, str(port)]
    with subprocess.Popen([find_program("storescp"), *options]) as process:
        try:
            wait_until(lambda: is_port_open(port))
            yield {"name": "pacs", "ae_title": "PACS", "host": "127.0.0.1", "port": port}
        finally:
            process.kill()


def test_study_is_received_and_results_are_sent(identities, image_path, tmp_path, database_url):
    (archive := tmp_path / "archive").mkdir()
    settings = [f"listener.tls.{key} = '{path}'" for key, path in identities["node"].items()]
    with run_storescp(archive, identities["peer"]) as address:
        pacs = Destination(**address, tls=identities["node"])
        with NodeProcess(tmp_path, [pacs], settings=settings, database_url=database_url) as node:
            run_storescu(node.port, image_path, options=build_dcmtk_options(identities["peer"]))
            [job] = node.wait_until_finished([dcmread(image_path)])
    assert job["state"] == "done"
    assert len(list(archive.iterdir())) == 3


@on_sqlite
def test_listener_accepts_only_trusted_certificates(identities, image_path, spool, database):
    anonymous = ["+tla", "+cf", identities["peer"]["trusted"]]
    with run_listener(spool, database, tls=identities["node"]) as port:
        for options in ([], anonymous, build_dcmtk_options(identities["untrusted"])):
            assert not run_storescu(port, image_path, options=options, check=False)
        assert list_stored_paths(spool, database) == []
        with socket.create_connection(("127.0.0.1", port)) as stalled:
            stalled.sendall(b"\x16")  # a stalled handshake must not block other connections
            run_storescu(port, image_path, options=build_dcmtk_options(identities["peer"]))


@pytest.mark.parametrize(
    ("client", "server", "is_accepted"),
    [
        ("node", "peer", True),
        ("node", "untrusted", False),
        ("node", "wrong_host", False),
        ("untrusted", "peer", False),
    ],
)
def test_destination_and_node_verify_each_other(identities, tmp_path, client, server, is_accepted):
    with run_storescp(tmp_path, identities[server]) as address:
        error = check_destination(Destination(**address, tls=identities[client]), Settings())
    assert error is None if is_accepted else "certificate" in error


def test_web_port_serves_a_certificate_that_strict_verification_rejects(identities):
    node = identities["node"]
    web = WebSettings(port=find_free_port(), certificate=node["certificate"], key=node["key"])
    context = create_client_context(TlsSettings(trusted=node["trusted"]))
    strict_context = ssl.create_default_context(cafile=node["trusted"])
    with run_web_server(web, FastAPI()):
        url = f"{web.url}/openapi.json"
        assert httpx.get(url, verify=context, trust_env=False, timeout=60).is_success
        with pytest.raises(httpx.ConnectError, match="key usage"):
            httpx.get(url, verify=strict_context, trust_env=False, timeout=60)


def test_error_names_the_unusable_file(identities, tmp_path):
    for override, message in [
        ({"key": identities["peer"]["key"]}, r"cannot use .*node\.pem with the key .*peer\.key"),
        ({"trusted": tmp_path / "absent.pem"}, r"cannot read .*absent\.pem"),
    ]:
        with pytest.raises(SettingsError, match=message):
            create_server_context(TlsSettings(**identities["node"] | override))
