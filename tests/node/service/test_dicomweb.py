"""STOW-RS in both directions."""

import json
import socket
from contextlib import ExitStack

import httpx
import pytest
from pydicom import Dataset

from breastcad_node.admin.roles import UserRole
from breastcad_node.jobs.outbox import AttemptStatus
from breastcad_node.settings import Destination
from breastcad_node.transport.dicomweb.stow_transport import interpret_stow_response
from breastcad_node.transport.sender import check_destination
from breastcad_node.web.app import create_app
from breastcad_node.web.http_server import run_web_server
from tests.peers.ris import run_http_server
from tests.support import scanner
from tests.support.environment import find_free_port, wait_until
from tests.support.orders import (
    STOW_HEADERS,
    create_order,
    create_token,
    encode_dataset,
    encode_multipart,
)

PATH = "/dicomweb/studies"


@pytest.fixture
def database_url():
    return None


@pytest.fixture
def serve_node(create_node):
    """A factory of nodes with a web port, and an operator's `client` for it."""
    with ExitStack() as stack:

        def serve(listener=None, **settings):
            listener = {"quiet_seconds": 0} | (listener or {})
            node = create_node(web={"port": find_free_port()}, listener=listener, **settings)
            app = create_app(node.settings, node.database, list)
            stack.enter_context(run_web_server(node.settings.web, app))
            node.headers = {"Authorization": f"Bearer {create_token(node.database, 'router')}"}
            node.client = stack.enter_context(
                httpx.Client(
                    base_url=node.settings.web.url,
                    headers=node.headers,
                    trust_env=False,
                    timeout=60,
                )
            )
            return node

        yield serve


def post_parts(node, parts, path=PATH):
    response = node.client.post(path, content=encode_multipart(parts), headers=STOW_HEADERS)
    return response.status_code, Dataset.from_json(response.json())


def count_files(node, directory="studies/*"):
    return len(list(node.spool.root.glob(f"{directory}/*.dcm")))


def test_orthanc_stores_a_study_that_is_then_reanalyzed(serve_node, orthanc):
    node, exam = serve_node(), create_order()
    orthanc.store(exam)
    server = {"Url": f"{node.settings.web.url}/dicomweb/", "HttpHeaders": node.headers}
    orthanc.rest.put("/dicom-web/servers/node", json=server).raise_for_status()
    study = orthanc.rest.post("/tools/lookup", content=exam[0].StudyInstanceUID).json()[0]
    request = {"Resources": [study["ID"]]}
    orthanc.rest.post("/dicom-web/servers/node/stow", json=request).raise_for_status()

    (report,) = node.process([])
    assert set(report.ImageComments.split()) == {image.SOPInstanceUID for image in exam}
    assert [(job.origin, job.sender) for job in node.list_jobs()] == [("stow-rs", "router")]

    assert node.client.post("/api/jobs/1/reanalyze").json()["job_id"] == 2
    assert node.process([])[0].SeriesDescription == "v2"
    assert "Studies to analyse again: 1" in node.client.get("/reanalyze?band=elevated").text
    assert node.client.post("/api/jobs/reanalyze?band=low").json()["message"].endswith(": 0.")
    assert node.client.post("/reanalyze?band=elevated").status_code == 303
    assert node.process([])[0].SeriesDescription == "v3"


def test_response_names_each_failed_part(serve_node):
    node, exam = serve_node({"max_object_gb": 0.001}), create_order()
    too_large = scanner.modify_header(exam[1], PixelData=bytes(2_000_000))
    status, response = post_parts(node, [exam[0], too_large, b"not DICOM", exam[2]])
    assert status == 202
    stored_uids = [item.ReferencedSOPInstanceUID for item in response.ReferencedSOPSequence]
    assert stored_uids == [exam[0].SOPInstanceUID, exam[2].SOPInstanceUID]
    assert response.FailedSOPSequence[0].ReferencedSOPInstanceUID == too_large.SOPInstanceUID
    assert response.OtherFailuresSequence[0].FailureReason == 0xC001
    assert post_parts(node, exam[3:], f"{PATH}/1.2.3")[0] == 409
    assert (count_files(node), count_files(node, "incoming")) == (2, 0)
    assert post_parts(node, exam[3:], f"{PATH}/{exam[0].StudyInstanceUID}")[0] == 200
    assert encode_dataset(exam[3]) in {p.read_bytes() for p in node.spool.root.glob("studies/*/*")}


def test_full_disk_asks_for_a_retry(serve_node):
    status, response = post_parts(serve_node(storage={"reserve_gb": 1e6}), create_order()[:1])
    assert (status, response.OtherFailuresSequence[0].FailureReason) == (503, 0xA700)


def test_invalid_requests_store_nothing(serve_node):
    node, body = serve_node(), encode_multipart(create_order()[:1])
    viewer_token = create_token(node.database, "viewer", UserRole.VIEWER)
    for content, headers, expected_status in (
        (body, {"Authorization": "Bearer unknown"}, 401),
        (body, {"Authorization": f"Bearer {viewer_token}"}, 403),
        (body, {"Content-Type": "application/dicom"}, 415),
        (body, {"Content-Type": "multipart/related"}, 400),
        (body[:-100], {}, 400),
        (b"", {}, 400),
    ):
        response = node.client.post(PATH, content=content, headers=STOW_HEADERS | headers)
        assert response.status_code == expected_status
    assert (count_files(node), count_files(node, "incoming")) == (0, 0)
    assert node.client.post("/login", data={"name": "x" * 20_000}).status_code == 413


def test_stalled_request_holds_its_study_until_it_times_out(serve_node):
    node = serve_node({"idle_seconds": 2, "max_associations": 1})
    body = encode_multipart(exam := create_order())
    headers = STOW_HEADERS | node.headers | {"Host": "node", "Content-Length": len(body)}
    lines = [f"POST {PATH} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    with socket.create_connection(("127.0.0.1", node.settings.web.port), 60) as connection:
        connection.sendall("\r\n".join([*lines, "", ""]).encode() + body[:-1000])
        wait_until(lambda: count_files(node) == 3)
        assert node.enqueue_complete() == 0
        assert node.client.post(PATH, headers=STOW_HEADERS).status_code == 503
        assert connection.recv(12) == b"HTTP/1.1 408"
    assert (count_files(node), count_files(node, "incoming")) == (3, 0)
    assert post_parts(node, exam)[0] == 200
    assert len(node.process([])[0].ImageComments.split()) == 4


def test_results_reach_orthanc_after_an_outage(create_node, orthanc, create_proxy):
    proxy = create_proxy(orthanc.rest.base_url.port)
    destination = Destination(name="web", url=f"http://127.0.0.1:{proxy.port}/dicom-web/")
    node, exam = create_node(destinations=[destination]), create_order()
    proxy.is_down = True
    node.process(exam)
    assert node.list_states() == ["delivering"]
    assert check_destination(destination, node.settings).startswith("no answer")
    proxy.restore()
    node.deliver()
    assert node.list_states() == ["done"]
    assert check_destination(destination, node.settings) is None
    stored = orthanc.find_instances(StudyInstanceUID=exam[0].StudyInstanceUID)
    assert {each.SOPInstanceUID for each in stored} == {
        result.sop_instance_uid for result in node.list_jobs()[0].results
    }


def test_destination_gets_its_token(create_node):
    with run_http_server() as peer:
        peer.respond = lambda _: (401, {}, b"")
        url = f"http://127.0.0.1:{peer.port}/web"
        node = create_node(destinations=[Destination(name="web", url=url, token="abc")])
        node.process(create_order())
    assert (peer.requests[0].path, peer.requests[0].headers["Authorization"]) == (
        "/web/studies",
        "Bearer abc",
    )
    assert node.list_jobs()[0].deliveries[0].detail == "it answered HTTP 401; check the token"


def encode_failure(reason):
    item = {"00081197": {"vr": "US", "Value": [reason]}}
    return json.dumps({"00081198": {"vr": "SQ", "Value": [item]}}).encode()


@pytest.mark.parametrize(
    ("status_code", "media_type", "body", "expected"),
    [
        (202, "json", encode_failure(0xA700), AttemptStatus.UNAVAILABLE),
        (202, "json", encode_failure(0xC000), AttemptStatus.REFUSED),
        (200, "json", encode_failure(0x0110), AttemptStatus.REFUSED),
        (409, "json", encode_failure(0x0122), AttemptStatus.UNSUPPORTED),
        (409, "json", encode_failure(0x0111), AttemptStatus.STORED),
        (202, "json", b'{"00081199": {"vr": "SQ", "Value": [{}]}}', AttemptStatus.STORED),
        (202, "json", b"", AttemptStatus.UNAVAILABLE),
        (202, "json", b"[1]", AttemptStatus.UNAVAILABLE),
        (200, "text/html", b"<h1>Log in</h1>", AttemptStatus.UNAVAILABLE),
    ],
)
def test_stow_response(status_code, media_type, body, expected):
    assert interpret_stow_response(status_code, media_type, body).status == expected
