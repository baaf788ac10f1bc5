"""Association negotiation with peers that bend PS3.8, and the transfer syntaxes that we accept."""

import logging
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from pydicom import uid
from pynetdicom import AE, build_context
from pynetdicom.sop_class import (
    StorageCommitmentPushModel,
    StudyRootQueryRetrieveInformationModelFind,
)

from breastcad_node.settings import Destination
from breastcad_node.transport.dimse.associations import VERIFICATION
from breastcad_node.transport.dimse.requestor import Requestor
from breastcad_node.transport.dimse.store_transport import StoreTransport
from breastcad_node.transport.messages import Message
from tests.support.environment import wait_until
from tests.support.listener import on_sqlite, run_listener

ASSOCIATE_RQ, ASSOCIATE_AC, ASSOCIATE_RJ, RELEASE_RQ, RELEASE_RP = 1, 2, 3, 5, 6
JPEG_XL, PRIVATE_SYNTAX = "1.2.840.10008.1.2.4.110", "1.2.840.113619.5.2"


def encode_item(item_type, value):
    return struct.pack(">BxH", item_type, len(value)) + value


def encode_pdu(pdu_type, body):
    return struct.pack(">BxL", pdu_type, len(body)) + body


def encode_associate_pdu(
    pdu_type, contexts, *, called=b"BREASTCAD", calling=b"SCANNER", user_items=b"", items=b""
):
    fixed_fields = struct.pack(">H2x16s16s32x", 1, called.ljust(16), calling.ljust(16))
    user_items = (
        encode_item(0x51, struct.pack(">L", 16384)) + encode_item(0x52, b"1.2\0") + user_items
    )
    application_context = encode_item(0x10, b"1.2.840.10008.3.1.1.1")
    user_information = encode_item(0x50, user_items)
    return encode_pdu(
        pdu_type, fixed_fields + application_context + contexts + items + user_information
    )


def encode_context_result(context_id, result):
    syntax = encode_item(0x40, uid.ImplicitVRLittleEndian.encode())
    return encode_item(0x21, bytes([context_id, 0, result, 0]) + syntax)


def read_pdu_type(connection):
    pdu_type, length = struct.unpack(">BxL", connection.recv(6, socket.MSG_WAITALL))
    connection.recv(length, socket.MSG_WAITALL)
    return pdu_type


def request_association(port, fields):
    syntaxes = encode_item(0x30, VERIFICATION.encode()) + encode_item(0x40, b"1.2.840.10008.1.2\0")
    context = encode_item(0x20, bytes([1, 0, 0, 0]) + syntaxes)
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(encode_associate_pdu(ASSOCIATE_RQ, context, **fields))
        return read_pdu_type(connection)


@contextmanager
def run_scripted_acceptor(acceptance):
    """Answer one association request with the bytes of `acceptance`, then confirm its release."""

    def serve():
        with server.accept()[0] as connection:
            assert read_pdu_type(connection) == ASSOCIATE_RQ
            connection.sendall(acceptance)
            if connection.recv(10, socket.MSG_WAITALL)[:1] == bytes([RELEASE_RQ]):
                connection.sendall(encode_pdu(RELEASE_RP, bytes(4)))

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as executor:
        server.settimeout(60)
        future = executor.submit(serve)
        yield Destination(name="p", ae_title="P", host="127.0.0.1", port=server.getsockname()[1])
        future.result()


irregular_fields = pytest.mark.parametrize(
    "fields",
    [
        pytest.param({"user_items": encode_item(0x7A, b"vendor")}, id="unknown sub-item"),
        pytest.param({"items": encode_item(0x60, b"vendor")}, id="unknown item"),
        pytest.param({"called": b"BREASTCAD".ljust(16, b"\0")}, id="NUL-padded called title"),
        pytest.param({"calling": b"SCANNER\0garbage"}, id="NUL-terminated calling title"),
        pytest.param({"calling": b""}, id="blank calling title"),
        pytest.param({"calling": b"R\xd6NTGEN\\1"}, id="invalid characters"),
        pytest.param({"user_items": encode_item(0x55, b"V1\0\0")}, id="NUL in version name"),
        pytest.param({"user_items": encode_item(0x55, b"\xae" + b"x" * 30)}, id="long version"),
    ],
)


@on_sqlite
@irregular_fields
def test_listener_accepts_an_irregular_request(spool, database, fields):
    with run_listener(spool, database) as port:
        assert request_association(port, fields) == ASSOCIATE_AC


@irregular_fields
def test_requestor_accepts_an_irregular_acceptance(fields):
    acceptance = encode_associate_pdu(ASSOCIATE_AC, encode_context_result(1, 0), **fields)
    with run_scripted_acceptor(acceptance) as destination:
        association = Requestor(destination, "BREASTCAD").associate([build_context(VERIFICATION)])
        is_established = association.is_established
        association.release()
    assert is_established


@on_sqlite
def test_trimmed_titles_are_authorized_and_every_refusal_is_logged(spool, database, caplog):
    caplog.set_level(logging.WARNING, "breastcad_node")
    senders = [{"ae_title": "SCANNER", "address": "127.0.0.1"}]
    with run_listener(spool, database, allowed_senders=senders) as port:
        assert request_association(port, {"calling": b"SCANNER".ljust(16, b"\0")}) == ASSOCIATE_AC
        assert request_association(port, {"calling": b""}) == ASSOCIATE_RJ
        assert "its AE title '(blank)' is not among the allowed senders" in caplog.text
        assert request_association(port, {"called": b""}) == ASSOCIATE_RJ
        assert "it called the AE title '(blank)', not 'BREASTCAD'" in caplog.text
        assert request_association(port, {"items": b"\x20\0\xff\xff"}) != ASSOCIATE_AC
        wait_until(lambda: "refused 127.0.0.1: no valid association request" in caplog.text)
        contexts = [build_context(StudyRootQueryRetrieveInformationModelFind)]
        AE("SCANNER").associate("127.0.0.1", port, contexts, ae_title="BREASTCAD")
        wait_until(lambda: "SOP classes: Study Root Query/Retrieve" in caplog.text)


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ((1, 1), "UNAVAILABLE"),
        ((2, 2), "UNAVAILABLE"),
        ((4, 2), "UNAVAILABLE"),
        ((3, 3), "UNSUPPORTED"),
        ((4, 4), "UNSUPPORTED"),
    ],
)
def test_only_context_results_3_and_4_are_permanent(tmp_path, results, expected):
    contexts = b"".join(map(encode_context_result, (1, 3), results, strict=True))
    messages = [Message(uid.SegmentationStorage, tmp_path / name) for name in "ab"]
    with run_scripted_acceptor(encode_associate_pdu(ASSOCIATE_AC, contexts)) as destination:
        attempts = list(StoreTransport(destination, "BREASTCAD").send_batch(messages))
    assert [attempt.status.name for attempt in attempts] == [expected] * 2


@on_sqlite
def test_lossless_and_decodable_syntaxes_are_preferred_and_others_are_accepted(spool, database):
    proposals = [
        (uid.CTImageStorage, [uid.JPEGBaseline8Bit, uid.JPEG2000, uid.JPEG2000Lossless]),
        (uid.CTImageStorage, [JPEG_XL]),  # rejected, so that the sender uses the context above
        (uid.VideoEndoscopicImageStorage, [uid.ExplicitVRLittleEndian]),
        (uid.VideoEndoscopicImageStorage, [uid.MPEG4HP41]),
        (uid.MRImageStorage, [uid.JPEGExtended12Bit]),
        (uid.UltrasoundImageStorage, [JPEG_XL]),
        (uid.EnhancedCTImageStorage, [PRIVATE_SYNTAX]),
        (StorageCommitmentPushModel, [uid.ImplicitVRLittleEndian]),
        (StudyRootQueryRetrieveInformationModelFind, [uid.ImplicitVRLittleEndian]),
    ]
    contexts = [build_context(*proposal) for proposal in proposals]
    with run_listener(spool, database) as port:
        association = AE().associate("127.0.0.1", port, contexts, ae_title="BREASTCAD")
        accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
        association.release()
    assert accepted == [
        uid.JPEG2000Lossless,
        uid.ExplicitVRLittleEndian,
        uid.MPEG4HP41,
        uid.JPEGExtended12Bit,
        JPEG_XL,
        PRIVATE_SYNTAX,
        uid.ImplicitVRLittleEndian,  # storage commitment, but not C-FIND
    ]
