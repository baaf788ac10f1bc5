import threading
import time
from dataclasses import replace

import pytest
from pydicom import Dataset, dcmread, uid
from pynetdicom import build_context
from pynetdicom.dimse_primitives import C_ECHO

from breastcad_node.jobs.commit import commit_outcome
from breastcad_node.jobs.outbox import MAX_REFUSALS, MAX_RETRY_DELAY_SECONDS, AttemptStatus
from breastcad_node.reporting.outcome import ResultFormat, Status, StudyOutcome
from breastcad_node.settings import Settings
from breastcad_node.transport.dimse.associations import VERIFICATION
from breastcad_node.transport.dimse.requestor import Requestor
from breastcad_node.transport.dimse.store_transport import StoreTransport, interpret_store_status
from breastcad_node.transport.messages import Message
from breastcad_node.transport.sender import Sender, check_destination
from tests.support import stub_analyzer
from tests.support.environment import wait_until
from tests.support.job_table import JobTable
from tests.support.listener import on_sqlite


class Outbox(JobTable):
    """One analyzed study, with a result in each of the stub analyzer's formats."""

    def __init__(self, spool, database):
        super().__init__(database)
        self.spool, self.stopping = spool, threading.Event()

    def create_senders(self, *destinations):
        formats = (ResultFormat.TID1500, ResultFormat.SEG, ResultFormat.CAD_SR, ResultFormat.GSPS)
        objects = [
            stub_analyzer.write_result(result_format, self.spool.root) for result_format in formats
        ]
        objects = tuple(replace(o, path=o.path.relative_to(self.spool.root)) for o in objects)
        outcome = StudyOutcome(status=Status.ANALYZED, reason=None, bundle="b", objects=objects)
        commit_outcome(self.database, self.start_job(), outcome, destinations)
        return [
            Sender(d, self.spool, self.database, ae_title="BREASTCAD", stopping=self.stopping)
            for d in destinations
        ]

    def list_deliveries(self):
        return [(delivery.state, delivery.detail) for delivery in self.get_job(1).deliveries]


@pytest.fixture
def outbox(spool, database):
    return Outbox(spool, database)


@pytest.mark.parametrize(
    ("expected", "statuses"),
    [
        (AttemptStatus.STORED, [0x0000, 0xB000, 0xB006, 0xB007, 0x0111]),
        (AttemptStatus.UNAVAILABLE, [0xA700, 0xA76F, 0xA77A, 0xA7FF, 0x0124]),
        (AttemptStatus.REFUSED, [0xA770, 0xA779, 0xA900, 0xC000, 0xC211, 0x0110, 0x1234]),
        (AttemptStatus.UNSUPPORTED, [0x0122]),
    ],
)
def test_store_statuses_are_classified(expected, statuses):
    assert {interpret_store_status(status).status for status in statuses} == {expected}


def test_check_destination_reports_the_cause(new_pacs):
    pacs, stopped = new_pacs([VERIFICATION]).start(), new_pacs()
    assert check_destination(pacs.build_destination(), Settings()) is None
    assert "AE titles" in check_destination(pacs.build_destination(ae_title="OTHER"), Settings())
    assert (
        check_destination(stopped.build_destination(), Settings())
        == f"no answer from 127.0.0.1:{stopped.port}"
    )
    assert "does not take C-ECHO" in check_destination(
        stopped.start().build_destination(), Settings()
    )


def test_response_is_reserved_for_the_blocking_call(new_pacs):
    """pynetdicom's reactor thread is not paused here, as can happen briefly under load."""
    requestor = Requestor(new_pacs([VERIFICATION]).start().build_destination(), "BREASTCAD")
    association = requestor.associate([build_context(VERIFICATION)])
    request = C_ECHO()
    request.MessageID, request.AffectedSOPClassUID = 1, VERIFICATION
    association.dimse.send_msg(request, association.accepted_contexts[0].context_id)
    wait_until(lambda: not association.dimse.msg_queue.empty(), timeout_seconds=10)
    time.sleep(0.1)
    association.dimse_timeout = 1
    _, response = association.dimse.get_msg(block=True)
    association.release()
    assert response.Status == 0


def test_each_destination_gets_only_its_formats(outbox, new_pacs):
    pacs, viewer = new_pacs().start(), new_pacs(name="viewer").start()
    for sender in outbox.create_senders(
        pacs.build_destination(), viewer.build_destination(formats=["gsps"])
    ):
        sender.send_due_deliveries()
    assert [result.SOPClassUID for result in pacs.stored] == [*stub_analyzer.SOP_CLASSES.values()][
        :3
    ]
    assert [r.SOPClassUID for r in viewer.stored] == [uid.GrayscaleSoftcopyPresentationStateStorage]
    assert outbox.list_states() == ["done"]


@on_sqlite
@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_implicit_vr_is_used_only_if_explicit_vr_is_rejected(outbox, new_pacs, syntax):
    pacs = new_pacs().start(syntaxes=[uid.ImplicitVRLittleEndian, syntax])
    outbox.create_senders(pacs.build_destination())[0].send_due_deliveries()
    assert [result.file_meta.TransferSyntaxUID for result in pacs.stored] == [syntax] * 3


def test_retries_send_the_same_objects(outbox, new_pacs):
    pacs = new_pacs()
    [sender] = outbox.create_senders(pacs.build_destination())
    sender.send_due_deliveries()
    assert outbox.list_deliveries() == [("pending", f"no answer from 127.0.0.1:{pacs.port}")] * 3
    pacs.start()
    for status in (0xA700, 0xC000, 0xB000):
        pacs.get_status = lambda _, status=status: status
        outbox.advance_clock(10)
        sender.send_due_deliveries()
    assert pacs.offered == pacs.stored * 3
    assert outbox.list_deliveries() == [("delivered", "stored with a warning (status B000)")] * 3


def test_a_destination_that_refuses_one_class_gets_the_others(outbox, new_pacs):
    pacs = new_pacs([uid.ComprehensiveSRStorage, uid.MammographyCADSRStorage]).start()
    outbox.create_senders(pacs.build_destination())[0].send_due_deliveries()
    assert [state for state, _ in outbox.list_deliveries()] == ["delivered", "refused", "delivered"]
    assert (outbox.get_job(1).state, outbox.get_job(1).reason) == (
        "done",
        "Some results were refused by pacs.",
    )


def test_destination_that_rejects_every_class_fails_the_job(outbox, new_pacs):
    outbox.create_senders(new_pacs([uid.CTImageStorage]).start().build_destination())[
        0
    ].send_due_deliveries()
    assert outbox.list_states() == ["failed"]


def test_object_that_aborts_the_association_blocks_no_other(outbox, new_pacs):
    pacs = new_pacs().start()

    def abort_on_seg(dataset):
        if dataset.SOPClassUID != uid.SegmentationStorage:
            return 0
        for association in pacs.ae.active_associations:
            association.abort(block=False)
        return 0xC000

    pacs.get_status = abort_on_seg
    [sender] = outbox.create_senders(pacs.build_destination())
    sender.send_due_deliveries()
    outbox.advance_clock(1)
    sender.send_due_deliveries()
    assert [state for state, _ in outbox.list_deliveries()] == ["delivered", "pending", "delivered"]


def test_a_wrong_ae_title_is_named_and_retried(outbox, new_pacs):
    outbox.create_senders(new_pacs().start().build_destination(ae_title="OTHER"))[
        0
    ].send_due_deliveries()
    assert all(
        state == "pending" and "AE titles" in detail for state, detail in outbox.list_deliveries()
    )


def test_unresponsive_destination_blocks_neither_another_nor_shutdown(outbox, new_pacs):
    blocked, healthy, unblock = (
        new_pacs(name="blocked").start(),
        new_pacs().start(),
        threading.Event(),
    )
    blocked.get_status = lambda _: unblock.wait() and 0xA700
    blocked_sender, healthy_sender = outbox.create_senders(
        blocked.build_destination(), healthy.build_destination()
    )
    thread = threading.Thread(target=blocked_sender.send_due_deliveries)
    thread.start()
    try:
        wait_until(lambda: blocked.offered)
        healthy_sender.send_due_deliveries()
        assert len(healthy.stored) == 3
        outbox.stopping.set()
        thread.join(30)
        assert not thread.is_alive()
    finally:
        unblock.set()
    assert outbox.list_states() == ["delivering"]


@on_sqlite
def test_permanent_error_is_a_refusal_that_shows_its_comment(outbox, new_pacs, caplog):
    pacs, response = new_pacs().start(), Dataset()
    response.Status, response.ErrorComment = 0xA778, "Conflicting Patient ID SIM-0001"
    pacs.get_status = lambda _: response
    [sender] = outbox.create_senders(pacs.build_destination())
    for _ in range(MAX_REFUSALS):
        sender.send_due_deliveries()
        outbox.advance_clock(MAX_RETRY_DELAY_SECONDS)
    [(state, detail)] = set(outbox.list_deliveries())
    assert state == "refused"
    assert "A778" in detail
    assert "Conflicting Patient ID SIM-0001" in detail
    node_log = [each.message for each in caplog.records if each.name.startswith("breastcad_node")]
    assert not any("SIM-0001" in message for message in node_log)


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 192", b"M\xdcLLER^ANNA "),
        ("\\ISO 2022 IR 87", b"A^B=\x1b$B;3\xff^ "),
        ("", b"\xc9A^^^ "),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_implicit_vr_preserves_the_bytes_of_invalid_text(new_pacs, tmp_path, character_set, name):
    path = stub_analyzer.write_result(ResultFormat.TID1500, tmp_path).path
    result, observer = dcmread(path), Dataset()
    placeholder = "X" * len(name)
    result.SpecificCharacterSet = character_set
    result.PatientName = observer.PersonName = placeholder
    result.AuthorObserverSequence = [observer]
    result.save_as(path)
    path.write_bytes(path.read_bytes().replace(placeholder.encode(), name))

    pacs = new_pacs().start(syntaxes=[uid.ImplicitVRLittleEndian])
    transport = StoreTransport(pacs.build_destination(), "BREASTCAD")
    [attempt] = transport.send_batch([Message(result.SOPClassUID, path)])
    [stored] = pacs.stored
    assert attempt.status == AttemptStatus.STORED
    assert stored.get_item("PatientName").value == name
    assert stored.AuthorObserverSequence[0].get_item("PersonName").value == name


@on_sqlite
def test_destination_without_echo_support_is_reachable(outbox, new_pacs):
    pacs = new_pacs()
    [sender] = outbox.create_senders(pacs.build_destination())
    assert sender.check_connection() == f"no answer from 127.0.0.1:{pacs.port}"
    pacs.start()
    assert sender.check_connection() is None
