"""Storage commitment in both roles, with Orthanc as the modality and as the PACS."""

import pytest
from pydicom import uid

from breastcad_node.jobs.commitments import MAX_COMMITMENT_FAILURES, VERDICT_TIMEOUT
from breastcad_node.settings import Destination
from breastcad_node.transport.dimse.commitment import CommitmentRequestor, CommitmentResponder
from breastcad_node.transport.dimse.listener import Listener
from tests.support.environment import find_free_port, wait_until
from tests.support.orders import create_order


@pytest.fixture
def listen(create_node, orthanc, request):
    """A factory of nodes with a DICOM port that Orthanc knows."""

    def create(commitment_peers=(), **settings):
        port = find_free_port()
        listener = {"port": port, "quiet_seconds": 0, "commitment_peers": commitment_peers}
        node = create_node(listener=listener, **settings)
        server = Listener(node.settings, node.spool, node.database)
        server.start()
        request.addfinalizer(server.stop)
        orthanc.register_node(port)
        return node

    return create


def request_commitment(orthanc, references):
    request = {"DicomInstances": references}
    return orthanc.rest.post("/modalities/sender0/storage-commitment", json=request)


def test_modality_gets_a_verdict_on_each_instance_after_an_outage(listen, orthanc, create_proxy):
    proxy = create_proxy(orthanc.dicom_port)
    node = listen([{"ae_title": "ORTHANC", "host": "127.0.0.1", "port": proxy.port}])
    node.receive(exam := create_order())
    damaged = next(
        path
        for path in node.spool.root.glob("studies/*/*.dcm")
        if exam[3].SOPInstanceUID.encode() in path.read_bytes()
    )
    damaged.write_bytes(damaged.read_bytes()[:-2])
    references = [[image.SOPClassUID, image.SOPInstanceUID] for image in exam]
    references[2][0] = uid.CTImageStorage
    # Enough slices to exceed the size limit of other messages.
    unknown = [[uid.CTImageStorage, uid.generate_uid()] for _ in range(700)]
    path = request_commitment(orthanc, references + unknown).raise_for_status().json()["Path"]

    (peer,) = node.settings.listener.commitment_peers
    responder = CommitmentResponder(peer, node.spool, node.database, ae_title="BREASTCAD")
    proxy.is_down = True
    responder.send_due_verdicts()
    assert orthanc.rest.get(path).json()["Status"] == "Pending"
    proxy.restore()
    node.advance_clock(60)
    responder.send_due_verdicts()

    verdict = orthanc.rest.get(path).json()
    assert [each["SOPInstanceUID"] for each in verdict["Success"]] == [r[1] for r in references[:2]]
    reasons = [each["FailureReason"] for each in verdict["Failures"]]
    assert reasons == [0x0119, 0x0110, *[0x0112] * len(unknown)]


@pytest.mark.parametrize("database_url", [None])
def test_unlisted_modality_is_refused(listen, orthanc):
    node = listen()
    node.receive(exam := create_order())
    assert request_commitment(orthanc, [[exam[0].SOPClassUID, exam[0].SOPInstanceUID]]).is_error


@pytest.fixture
def committing_node(listen, orthanc, create_proxy):
    """A node that has stored one result in Orthanc, and has not asked for commitment yet."""
    proxy = create_proxy(orthanc.dicom_port)
    address = {"ae_title": "ORTHANC", "host": "127.0.0.1", "port": proxy.port}
    destination = Destination(name="pacs", formats=["tid1500"], commitment=True, **address)
    node = listen(destinations=[destination])
    node.proxy = proxy
    node.requestor = CommitmentRequestor(destination, node.database, ae_title="BREASTCAD")
    node.receive(create_order())
    node.run_jobs()
    node.deliver_to("pacs")
    return node


def get_delivery(node):
    return node.list_jobs()[0].deliveries[0]


def is_kept(node):
    node.worker.apply_retention(0)
    return node.list_jobs()[0].removed_at is None


def delete_result(orthanc, node):
    (found,) = orthanc.rest.post(
        "/tools/lookup", content=get_delivery(node).sop_instance_uid
    ).json()
    orthanc.rest.delete(found["Path"]).raise_for_status()


def test_study_is_kept_until_the_pacs_commits_its_result(committing_node, orthanc):
    node = committing_node
    node.proxy.is_down = True
    node.requestor.send_due_request()
    assert get_delivery(node).detail.startswith("not committed yet: no answer")
    assert is_kept(node)

    node.proxy.restore()
    delete_result(orthanc, node)
    node.advance_clock(VERDICT_TIMEOUT.total_seconds())
    node.requestor.send_due_request()
    wait_until(lambda: get_delivery(node).state == "pending")
    assert is_kept(node)

    node.deliver_to("pacs")
    node.requestor.send_due_request()
    wait_until(lambda: get_delivery(node).detail == "committed")
    assert not is_kept(node)


@pytest.mark.parametrize("database_url", [None])
def test_result_that_is_never_committed_keeps_its_study(committing_node, orthanc):
    node = committing_node
    for _ in range(MAX_COMMITMENT_FAILURES):
        node.deliver_to("pacs")
        delete_result(orthanc, node)
        node.requestor.send_due_request()
        wait_until(lambda: get_delivery(node).state != "delivered")
    assert get_delivery(node).state == "refused"
    assert is_kept(node)
