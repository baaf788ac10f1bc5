"""`breastcad serve` with the default bundle, between DCMTK and Orthanc."""

import os
import subprocess

import pytest
from pydicom import uid

from breastcad.core.cases import Outcome
from breastcad.datasets.simulation.mammography_exams import simulate_exam
from breastcad_node.dicom.writers.simulated_images import build_exam_datasets
from breastcad_node.settings import Destination
from tests.peers.orthanc import run_orthanc
from tests.support.environment import BREASTCAD, find_program
from tests.support.node_process import SERVE_COMMAND, NodeProcess
from tests.support.scanner import transcode_image


def test_an_exam_reaches_orthanc_and_forwarding_it_back_starts_nothing(tmp_path):
    images = build_exam_datasets(simulate_exam(1, outcome=Outcome.MALIGNANT, shape=(600, 475)))
    files = [tmp_path / f"{number}.dcm" for number in range(len(images))]
    for image, file in zip(images, files, strict=True):
        image.save_as(file)
    with run_orthanc(tmp_path / "orthanc") as orthanc:
        pacs = Destination(
            name="pacs", ae_title=orthanc.ae_title, host="127.0.0.1", port=orthanc.dicom_port
        )
        with NodeProcess(tmp_path, [pacs], command=SERVE_COMMAND, quiet_seconds=None) as node:
            command = [
                find_program("storescu"),
                "-R",
                "-aec",
                "BREASTCAD",
                "127.0.0.1",
                str(node.port),
            ]
            subprocess.run([*command, *files], check=True, env=os.environ | {"TCP_NODELAY": "1"})
            [job] = node.wait_until_finished(images)
            assert (job["state"], job["reason"]) == ("done", None)
            assert job["bundle"] in node.log.read_text()
            results = orthanc.find_instances(StudyInstanceUID=job["study_instance_uid"])
            assert uid.MammographyCADSRStorage in {result.SOPClassUID for result in results}
            assert len(results) == len(node.get_job(job)["deliveries"])

            node.push([*results, *map(transcode_image, images)])
            assert node.wait_until_finished(images) == [job]
            assert node.stop() == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [("[listener]\nprot = 104", "listener.prot"), ("[analysis]\nbundle = 'absent'", "absent")],
    ids=["unknown key", "no bundle"],
)
def test_it_does_not_start_with_bad_settings(tmp_path, settings, message):
    (config := tmp_path / "node.toml").write_text(settings)
    serve = subprocess.run([BREASTCAD, "serve", "--config", config], capture_output=True, text=True)
    assert serve.returncode == 1
    assert message in serve.stderr.splitlines()[-1]
    assert "Traceback" not in serve.stderr
