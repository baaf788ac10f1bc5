"""HL7 and webhooks, from a received study to the receiver."""

import json
import re

import hl7
import pytest

from breastcad_node.jobs.outbox import AttemptStatus
from breastcad_node.settings import Hl7Receiver, TlsSettings, Webhook
from breastcad_node.transport.notifications.mllp import interpret_acknowledgment
from breastcad_node.transport.sender import check_destination
from breastcad_node.transport.tls import create_server_context
from tests.peers.ris import run_http_server, run_mllp_server
from tests.support import scanner
from tests.support.certificates import CertificateAuthority
from tests.support.environment import ROOT
from tests.support.orders import create_order

SECRET = "sixteen characters or more"


@pytest.fixture
def database_url():
    return None


@pytest.fixture
def ris():
    with run_mllp_server() as peer:
        yield peer


def build_receiver(port, **options):
    return Hl7Receiver(name="ris", host="127.0.0.1", port=port, **options)


def notify(node, exam=()):
    """Analyze `exam`, attempt the deliveries to "ris", and return the latest of them."""
    node.process(exam)
    node.deliver_to("ris")
    return next(each for each in node.list_jobs()[-1].deliveries if each.destination == "ris")


def read_observations(message):
    return {str(obx[3][0][0]): str(obx[5]) for obx in message.segments("OBX")}


def test_hl7_message_has_the_order_and_coded_results(create_node, ris):
    node = create_node(hl7=[build_receiver(ris.port, receiving_application="RIS|1")])
    exam = create_order(PatientName="Müller|&Łoś^Ann~e^^Dr", AccessionNumber="A^1|2")
    assert notify(node, exam).state == "delivered"

    (message,) = ris.messages
    assert str(message.segment("MSH")[9]) == "ORU^R01^ORU_R01"
    assert (message["MSH.F5"], message["PID.F3"]) == ("RIS|1", exam[0].PatientID)
    name = [message[f"PID.F5.R1.C{number}"] for number in range(1, 6)]
    assert name == ["Müller|&Łoś", "Ann~e", "", "", "Dr"]
    assert (message["OBR.F3"], message["OBR.F18"], message["OBR.F25"]) == ("A^1|2", "A^1|2", "F")
    expected = {
        "113014": exam[0].StudyInstanceUID,
        "COVERAGE": "complete^Complete^99BREASTCAD",
        "BAND": "elevated^Elevated^99BREASTCAD",
        "SCORE": "87",
        "SCORE_R": "87",
        "SCORE_L": "5",
        "129715009": "129717001^Scattered fibroglandular densities^SCT",
        "121071": "4147007^Mass^SCT",
        "363698007": "73056007^Right breast^SCT",
        "103339001": "21.3",
    }
    assert expected.items() <= read_observations(message).items()
    assert node.list_states() == ["done"]
    assert [result.formats for result in node.list_jobs()[0].results] == [["tid1500"]]


def test_hl7_failure_has_no_band_or_score(create_node, ris):
    node = create_node(hl7=[build_receiver(ris.port, rules=[{"bands": ["elevated"]}])])
    notify(node, create_order("fail"))
    observations = read_observations(ris.messages[0])
    assert observations["RESULT"].startswith("ANALYSIS FAILED")
    assert observations["COVERAGE"].startswith("none")
    assert not observations.keys() & {"BAND", "SCORE", "SCORE_R", "SCORE_L"}


def test_hl7_correction_withdraws_the_result_from_the_wrong_patient(create_node, ris):
    node, exam = create_node(hl7=[build_receiver(ris.port)]), create_order(PatientID="WRONG")
    notify(node, exam)
    notify(node, exam := [scanner.modify_pixels(image) for image in exam])
    notify(node, [scanner.modify_header(image, PatientID="RIGHT") for image in exam])
    assert [(m["PID.F3"], m["OBR.F25"], m["OBX.F11"]) for m in ris.messages] == [
        ("WRONG", "F", "F"),
        ("WRONG", "C", "C"),
        ("WRONG", "C", "W"),
        ("RIGHT", "C", "C"),
    ]
    assert len({message["MSH.F10"] for message in ris.messages}) == 4


def test_hl7_is_retried_unchanged_until_acknowledged(create_node, ris, create_proxy):
    proxy = create_proxy(ris.port)
    node = create_node(hl7=[build_receiver(proxy.port)])
    proxy.is_down = True
    assert notify(node, create_order()).state == "pending"
    assert len(node.pacs.stored) == 1
    proxy.restore()
    ris.acknowledge = lambda message: message.create_ack("AE")
    assert notify(node).detail == "it did not accept the message (AE)"
    ris.acknowledge = lambda message: message.create_ack("CA")
    assert notify(node).state == "delivered"
    first, second = map(str, ris.messages)
    assert first == second


@pytest.mark.parametrize(
    ("segment", "status"),
    [
        ("MSA|AA|7", AttemptStatus.STORED),
        ("MSA|AA|8", AttemptStatus.UNAVAILABLE),
        ("MSA|AR|7|busy", AttemptStatus.UNAVAILABLE),
        ("MSA|AE|7|unknown order", AttemptStatus.REFUSED),
        ("MSA|OK|7", AttemptStatus.UNAVAILABLE),
        ("MSA", AttemptStatus.UNAVAILABLE),
        ("", AttemptStatus.UNAVAILABLE),
    ],
)
def test_hl7_acknowledgment(segment, status):
    for ending in ("\r", "\r\n"):
        text = f"MSH|^~\\&|RIS{ending}{segment}{ending}"
        assert interpret_acknowledgment(text, "7").status == status
    assert interpret_acknowledgment(segment, "7").status == AttemptStatus.UNAVAILABLE


def test_hl7_over_mutual_tls(create_node, tmp_path):
    authority = CertificateAuthority.create(tmp_path, "hospital")
    tls = TlsSettings(trusted=authority.certificate, **authority.issue("peer"))
    with run_mllp_server(create_server_context(tls)) as ris:
        node = create_node(hl7=[build_receiver(ris.port, tls=tls)])
        assert notify(node, create_order()).state == "delivered"
        assert isinstance(ris.messages[0], hl7.Message)
        assert "TLS" in check_destination(build_receiver(ris.port, tls={}), node.settings)


def test_webhook_is_signed_and_retried_with_one_id(create_node):
    with run_http_server() as peer:
        url = f"http://127.0.0.1:{peer.port}/results?key=private"
        webhook = Webhook(name="ris", url=url, secret=SECRET)
        node, exam = create_node(webhooks=[webhook]), create_order()
        assert check_destination(webhook, node.settings) is None
        assert (peer.requests, "private" in webhook.address) == ([], False)
        for status in (503, 302):
            peer.respond = lambda _, status=status: (status, {"Location": "/login"}, b"")
            assert notify(node, exam).detail == f"it answered HTTP {status}"
        peer.respond = lambda _: (200, {}, b"")
        assert notify(node).state == "delivered"
        notify(node, [scanner.modify_pixels(image) for image in exam])

    *attempts, correction = peer.requests
    assert len({(request.headers["webhook-id"], request.body) for request in attempts}) == 1
    headers, body = attempts[2].headers, attempts[2].body
    (example,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/hospital.md").read_text())
    exec(example, namespace := {})
    assert namespace["verify_webhook"](headers, body, SECRET)
    assert not namespace["verify_webhook"](headers, body + b" ", SECRET)
    assert attempts[2].path == "/results?key=private"
    expected = {
        "study_instance_uid": exam[0].StudyInstanceUID,
        "accession_number": exam[0].AccessionNumber,
        "exam_score": 0.87,
        "exam_band": "elevated",
        "correction": False,
    }
    assert expected.items() <= json.loads(body).items()
    assert json.loads(correction.body)["correction"] is True
