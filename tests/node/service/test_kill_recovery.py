"""A node process that is killed with a message in flight on each protocol loses nothing."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import sqlalchemy as sa

from breastcad_node.jobs.outbox import postpone_deliveries
from breastcad_node.jobs.schema import challenger_results, deliveries
from tests.peers.ris import run_http_server, run_mllp_server
from tests.support.environment import wait_until
from tests.support.node_process import NodeProcess
from tests.support.orders import STOW_HEADERS, create_order, create_token, encode_multipart

SETTINGS = """
analysis.challenger = "next"
listener.commitment_peers = [{{ ae_title = "ORTHANC", host = "127.0.0.1", port = {verdict} }}]
hl7 = [{{ name = "ris", host = "127.0.0.1", port = {hl7} }}]
webhooks = [{{ name = "hook", url = "http://127.0.0.1:{hook}/" }}]
[[destinations]]
name = "web"
url = "http://127.0.0.1:{web}/dicom-web"
formats = ["tid1500"]
[[destinations]]
name = "pacs"
ae_title = "ORTHANC"
host = "127.0.0.1"
port = {pacs}
formats = ["cad-sr"]
commitment = true
"""


def read_column(node, column):
    with node.database.read() as connection:
        return connection.scalars(sa.select(column)).all()


def test_kill_with_every_peer_stalled(tmp_path, orthanc, create_proxy):
    with run_mllp_server() as ris, run_http_server() as hook, ThreadPoolExecutor() as executor:
        ports = {"hl7": ris.port, "hook": hook.port, "web": orthanc.rest.base_url.port}
        proxies = {name: create_proxy(port) for name, port in ports.items()}
        proxies["verdict"] = create_proxy(orthanc.dicom_port)
        ports = {name: proxy.port for name, proxy in proxies.items()}
        with NodeProcess(
            tmp_path, [], settings=[SETTINGS.format(pacs=orthanc.dicom_port, **ports)]
        ) as node:
            # The PACS's verdict on our result is lost, like the response of every other peer.
            to_node = create_proxy(node.port)
            orthanc.register_node(to_node.port)
            wait_until(
                lambda: len(read_column(node, sa.text("destination FROM destination_checks"))) == 4
            )
            for proxy in (*proxies.values(), to_node):
                proxy.response_limit = 0
            headers = STOW_HEADERS | {"Authorization": f"Bearer {create_token(node.database, 'a')}"}
            post = partial(node.web.post, "/dicomweb/studies", headers=headers)
            exam, interrupted = create_order(), create_order()
            post(content=encode_multipart(exam)).raise_for_status()
            assert to_node.stalled.wait(60), "the stalled peers blocked the PACS"
            orthanc.register_node(node.port)
            request = {"DicomInstances": [[exam[0].SOPClassUID, exam[0].SOPInstanceUID]]}
            commitment = orthanc.rest.post("/modalities/sender0/storage-commitment", json=request)
            assert all(proxy.stalled.wait(60) for proxy in proxies.values())

            def stream_until_killed():
                yield encode_multipart(interrupted)[:-1000]
                wait_until(lambda: len(list(node.data.glob("studies/*/*.dcm"))) == 7)
                node.stop(signal.SIGKILL)

            assert executor.submit(post, content=stream_until_killed()).exception()
            to_node.close()
            for proxy in proxies.values():
                proxy.restore()
            # Skip the rest of the leases and of the wait for a verdict.
            postpone_deliveries(node.database, read_column(node, deliveries.c.id), timedelta())
            with node.database.write() as connection:
                connection.execute(sa.text("DELETE FROM transfers"))
                update = deliveries.update().where(deliveries.c.commitment_due_at.is_not(None))
                connection.execute(update.values(commitment_due_at=node.database.now()))
            node.start()
            post(content=encode_multipart(interrupted)).raise_for_status()

            for study in (exam, interrupted):
                last_job = node.wait_until_finished(study)[-1]
                assert (last_job["state"], last_job["cued"]) == ("done", 4)
            wait_until(lambda: not any(read_column(node, deliveries.c.commitment_due_at)))
            wait_until(
                lambda: orthanc.rest.get(commitment.json()["Path"]).json()["Status"] == "Success"
            )
            wait_until(lambda: "stand-in 2" in read_column(node, challenger_results.c.bundle))

    study_uid, accession = exam[0].StudyInstanceUID, exam[0].AccessionNumber
    assert len(orthanc.find_instances(StudyInstanceUID=study_uid)) == 2
    first, second = (str(message) for message in ris.messages if message["OBR.F3"] == accession)
    assert first == second
    bodies = [json.loads(request.body) for request in hook.requests]
    first, second = (body for body in bodies if body["study_instance_uid"] == study_uid)
    assert first == second
