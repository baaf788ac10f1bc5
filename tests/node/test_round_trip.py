"""DCMTK pushes real and full-size studies to the node, and Orthanc receives the results."""

import csv
import json
import subprocess

import numpy as np
import pytest
from pydicom import Dataset, dcmread
from pydicom.dataset import FileMetaDataset
from pydicom.uid import (
    DigitalMammographyXRayImageStorageForPresentation,
    ExplicitVRLittleEndian,
    generate_uid,
)

from breastcad.datasets.collection_files import read_grayscale_image
from breastcad_node.settings import Destination
from tests.peers.orthanc import run_orthanc
from tests.peers.validators import run_dciodvfy
from tests.support.environment import BREASTCAD
from tests.support.node_process import SERVE_COMMAND, NodeProcess
from tests.support.scanner import run_storescu


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    with run_orthanc(tmp_path_factory.mktemp("orthanc")) as running:
        yield running


@pytest.fixture(scope="module")
def node(orthanc, tmp_path_factory):
    pacs = Destination(
        name="orthanc", ae_title=orthanc.ae_title, host="127.0.0.1", port=orthanc.dicom_port
    )
    with NodeProcess(tmp_path_factory.mktemp("node"), [pacs], command=SERVE_COMMAND) as running:
        yield running


@pytest.fixture
def round_trip(node, orthanc, tmp_path):
    """Push each study's files. Return its findings, and the modalities that Orthanc received."""

    def run(files, *options):
        run_storescu(node.port, *files, options=options)
        header = dcmread(files[0], stop_before_pixels=True)
        (job,) = node.wait_until_finished([header])
        assert (job["state"], job["reason"]) == ("done", None)

        results = orthanc.find_instances(StudyInstanceUID=header.StudyInstanceUID)
        for result in results:
            result.save_as(tmp_path / "result.dcm")
            assert run_dciodvfy(tmp_path / "result.dcm") == []
        (result_path,) = node.data.glob(f"studies/*/results-{job['id']}-*/result.json")
        return json.loads(result_path.read_bytes())["findings"], {each.Modality for each in results}

    return run


def build_film_dataset(row, directory, study_uid):
    """A scanned film as a minimal mammography object."""
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    image.set_pixel_data(
        read_grayscale_image(directory / "images" / f"{row['image']}.jpg"), "MONOCHROME2", 8
    )
    image.SOPClassUID = DigitalMammographyXRayImageStorageForPresentation
    image.StudyInstanceUID, image.SeriesInstanceUID = study_uid, generate_uid()
    image.Modality, image.PatientID = "MG", row["patient"]
    image.ImageLaterality, image.ViewPosition = row["side"], row["view"]
    image.ImagerPixelSpacing = [row["row_mm"], row["col_mm"]]
    return image


def test_real_cancers_are_marked_and_analyze_agrees(round_trip, shared_data, tmp_path):
    directory = shared_data / "cbis-ddsm"
    with (directory / "images.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "validation"]
    cancers = [row for row in rows if row["outcome"] == "malignant"]
    boxes, findings_by_study = {}, {}
    (films := tmp_path / "films").mkdir()
    for patient in sorted({row["patient"] for row in cancers})[:6]:
        study_uid, files = generate_uid(), []
        for row in (row for row in cancers if row["patient"] == patient):
            image = build_film_dataset(row, directory, study_uid)
            files.append(films / f"{row['image']}.dcm")
            image.save_as(files[-1], enforce_file_format=True)
            boxes[image.SOPInstanceUID] = np.array(json.loads(row["boxes_xywh"]))
        findings_by_study[study_uid], modalities = round_trip(files)
        cued = any(finding["cued"] for finding in findings_by_study[study_uid])
        assert modalities == ({"SR", "SEG"} if cued else {"SR"})

    def is_hit(finding):
        corners, sizes = np.hsplit(boxes[finding["sop_instance_uid"]], 2)
        offsets = finding["center"] - corners
        return finding["cued"] and ((offsets >= 0) & (offsets <= sizes)).all(axis=1).any()

    detected_uids = {
        each["sop_instance_uid"]
        for study in findings_by_study.values()
        for each in study
        if is_hit(each)
    }
    assert len(detected_uids) >= len(boxes) / 2

    subprocess.run([BREASTCAD, "analyze", films, "--out", tmp_path / "out"], check=True)
    for study_uid, findings in findings_by_study.items():
        local_findings = json.loads((tmp_path / "out" / study_uid / "result.json").read_bytes())[
            "findings"
        ]
        assert [each["cued"] for each in local_findings] == [each["cued"] for each in findings]
        for key in ("center", "score"):
            assert np.allclose(
                [f[key] for f in local_findings], [f[key] for f in findings], atol=0.01
            )


def test_compressed_vendor_mammogram_gets_a_report(round_trip, shared_data):
    file = shared_data / "dicom" / "mg" / "ge_essential_jpegll.dcm"
    findings, modalities = round_trip([file], "--propose-lossless")
    assert findings
    assert "SR" in modalities


def test_mass_in_a_full_size_breast_ct_is_located(round_trip, tmp_path):
    options = ["--modality", "ct", "--size", "full", "--outcome", "malignant", "--seed", "3"]
    subprocess.run([BREASTCAD, "simulate", "--out", tmp_path / "ct", *options], check=True)
    files = sorted((tmp_path / "ct").rglob("*.dcm"))
    assert len(files) == 500

    findings, modalities = round_trip(files)
    (truth,) = (tmp_path / "ct").rglob("*.json")
    (mass,) = json.loads(truth.read_bytes())["masses"]
    assert modalities == {"SR", "SEG"}
    assert findings[0]["cued"]
    assert findings[0]["center_mm"] == pytest.approx(mass["center_mm"], abs=2)
