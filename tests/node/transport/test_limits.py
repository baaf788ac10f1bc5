"""Past each of the listener's limits the refusal is clear, and the next sender is served."""

import select
import socket
import struct
import tracemalloc
from contextlib import ExitStack, suppress
from io import BytesIO

import pytest
from pydicom import uid
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.pdu_primitives import P_DATA

from breastcad_node.transport.dimse import acceptor
from breastcad_node.transport.dimse.listener import OUT_OF_RESOURCES, TOO_LARGE
from breastcad_node.transport.part10 import MAX_HEADER_BYTES
from tests.support.environment import wait_until
from tests.support.listener import list_stored_paths, on_sqlite, run_listener
from tests.support.scanner import create_exam, open_association, push, run_storescu, send_datasets

pytestmark = on_sqlite


def open_connection(port):
    return socket.create_connection(("127.0.0.1", port), timeout=30)


def is_disconnected(connection):
    with suppress(ConnectionError):
        while connection.recv(1024):
            pass
    return True


def send_fragment(association, fragment):
    primitive = P_DATA()
    primitive.presentation_data_value_list = [
        [association.accepted_contexts[-1].context_id, fragment]
    ]
    association.dul.send_pdu(primitive)


def test_oversized_object_is_rejected(spool, database):
    large, small = create_exam(["LCC", "RCC"])
    large.PixelData = bytes(200_000)
    with (
        run_listener(spool, database, max_object_gb=1e-4) as port,
        open_association(port, [large]) as association,
    ):
        response = association.send_c_store(large)
        assert response.Status == TOO_LARGE
        assert response.ErrorComment == "the object is larger than 0.0001 GB"
        assert association.send_c_store(small).Status == 0
    assert list(spool.root.rglob("*.dcm")) == list_stored_paths(spool, database)
    assert len(list_stored_paths(spool, database)) == 1


@pytest.mark.parametrize("keyword", ["PixelData", "EncapsulatedDocument"])
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_a_large_object_is_never_held_in_memory(spool, database, tmp_path, keyword, syntax):
    [image] = create_exam(["LCC"])
    setattr(image, keyword, bytes(6 * MAX_HEADER_BYTES))
    image.file_meta.TransferSyntaxUID = syntax
    image.save_as(tmp_path / "large.dcm", enforce_file_format=True)
    with run_listener(spool, database) as port:
        tracemalloc.start()
        try:
            run_storescu(port, tmp_path / "large.dcm", options=["-xd"] * syntax.is_deflated)
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak_bytes < MAX_HEADER_BYTES
    assert len(list_stored_paths(spool, database)) == 1


def test_disk_reserve_is_not_used(spool, database):
    with run_listener(spool, database, storage={"reserve_gb": 1e6}) as port:
        assert send_datasets(port, create_exam(["LCC"])) == [OUT_OF_RESOURCES]
    assert list(spool.root.rglob("*.dcm")) == []


def test_association_over_the_limit_gets_a_transient_rejection(spool, database):
    def is_accepted():
        with open_association(port, []) as association:
            return association.is_established

    with run_listener(spool, database, max_associations=1) as port:
        with open_association(port, []), open_association(port, []) as second:
            assert second.acceptor.primitive.result_str == "Rejected Transient"
            assert second.acceptor.primitive.reason_str == "Local limit exceeded"
        wait_until(is_accepted)


def test_an_idle_association_is_closed(spool, database):
    with (
        run_listener(spool, database, idle_seconds=1) as port,
        open_association(port, []) as association,
    ):
        wait_until(lambda: association.is_aborted)


def test_port_probes_do_not_count_as_associations(spool, database, monkeypatch):
    monkeypatch.setattr(acceptor, "MAX_PENDING_CONNECTIONS", 4)
    monkeypatch.setattr(acceptor, "HANDSHAKE_TIMEOUT_SECONDS", 200)
    with run_listener(spool, database, max_associations=1) as port, ExitStack() as stack:
        idle = [stack.enter_context(open_connection(port)) for _ in range(8)]
        wait_until(lambda: len(select.select(idle, [], [], 0)[0]) == 4)  # these were dropped
        push(port, create_exam())


@pytest.mark.parametrize(
    "first_bytes",
    [b"GET / HTTP/1.1\r\n\r\n", struct.pack(">BxL", 1, 2**32 - 1), b"\1\0\0\0\0\4oops", b"\1", b""],
    ids=["web", "oversized", "damaged", "unfinished", "silent"],
)
def test_invalid_first_pdu_closes_the_connection(spool, database, monkeypatch, first_bytes):
    monkeypatch.setattr(acceptor, "HANDSHAKE_TIMEOUT_SECONDS", 2)
    with run_listener(spool, database) as port, open_connection(port) as probe:
        probe.sendall(first_bytes)
        assert is_disconnected(probe)
        push(port, create_exam(["LCC"]))


@pytest.mark.parametrize(
    "fragment", [b"\3not a command", b"\1" + bytes(2**17)], ids=["damaged", "oversized"]
)
def test_invalid_message_aborts_its_association(spool, database, fragment):
    with (
        run_listener(spool, database) as port,
        open_association(port, create_exam()) as association,
    ):
        send_fragment(association, fragment)
        wait_until(lambda: association.is_aborted)
        push(port, create_exam(["LCC"]))


def test_partial_object_is_deleted(spool, database):
    [image] = create_exam(["LCC"])
    request, message = C_STORE(), C_STORE_RQ()
    request.MessageID, request.DataSet = 1, BytesIO(bytes(5000))
    request.AffectedSOPClassUID, request.AffectedSOPInstanceUID = image.SOPClassUID, "1.2"
    message.primitive_to_message(request)
    with run_listener(spool, database) as port, open_association(port, [image]) as association:
        for primitive in list(
            message.encode_msg(association.accepted_contexts[-1].context_id, 1000)
        )[:3]:
            association.dul.send_pdu(primitive)
        wait_until(lambda: list(spool.root.rglob("*.dcm")))
        association.abort()
        wait_until(lambda: not list(spool.root.rglob("*.dcm")))


def test_unlisted_address_is_disconnected_before_any_read(spool, database):
    senders = [{"ae_title": "SCANNER", "address": "192.0.2.1"}]
    with (
        run_listener(spool, database, allowed_senders=senders) as port,
        open_connection(port) as connection,
    ):
        connection.settimeout(acceptor.HANDSHAKE_TIMEOUT_SECONDS - 1)
        assert is_disconnected(connection)
