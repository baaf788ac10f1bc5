"""A study passes through the node to Orthanc, and a radiologist opens it in OHIF."""

import numpy as np
import pytest
from scipy.ndimage import distance_transform_edt

from breastcad.core.cases import Outcome
from breastcad.datasets.simulation.ct_scans import simulate_scan
from breastcad.datasets.simulation.mammography_exams import simulate_exam
from breastcad_node.dicom.writers.simulated_images import build_exam_datasets, build_scan_datasets
from breastcad_node.reporting.outcome import ResultFormat
from breastcad_node.settings import Destination
from tests.peers.ohif import run_viewer
from tests.support.node_process import SERVE_COMMAND, NodeProcess
from tests.support.reports import compute_dice, find_values

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    with run_viewer(tmp_path_factory.mktemp("orthanc")) as running_viewer:
        yield running_viewer


@pytest.fixture(scope="module")
def node(viewer, tmp_path_factory):
    destination = Destination(
        name="orthanc",
        ae_title=viewer.orthanc.ae_title,
        host="127.0.0.1",
        port=viewer.orthanc.dicom_port,
        formats={ResultFormat.TID1500, ResultFormat.SEG_OHIF, ResultFormat.PICTURE},
    )
    directory = tmp_path_factory.mktemp("node")
    with NodeProcess(directory, [destination], command=SERVE_COMMAND) as running_node:
        yield running_node


def send_and_open_study(images, node, viewer):
    """Send the study to the PACS and the node, and open it once the result has been delivered."""
    viewer.orthanc.store(images)
    node.push(images)
    (job,) = node.wait_until_finished(images)
    assert job["state"] == "done", job
    assert job["cued"], "the node marked no mass"
    viewer.open_study(images[0].StudyInstanceUID)


def navigate_to_mass(viewer, masks):
    """Step through the marks until one outlines the mass, and return the UID of its image."""

    def get_uid_if_outlined():
        if outlines := viewer.get_outlines():
            uid = viewer.get_displayed_uid()
            if uid in masks and max(compute_dice(item, masks[uid]) for item in outlines) > 0.6:
                return uid
            viewer.go_to_next_mark()
        return None

    viewer.open_series(", Marks, ")
    uid = viewer.wait_until(get_uid_if_outlined)
    assert {label.partition(":")[0] for label in viewer.get_labels()} >= {"Long axis", "Score"}
    return uid


def is_tinted(viewer, mask):
    """Return whether the viewer colors the center of `mask`."""
    center = np.argwhere(mask).mean(axis=0)[::-1] + 0.5
    points = viewer.get_tinted_points()
    return len(points) > 0 and np.linalg.norm(points - center, axis=1).min() < 2


def request_characterization(viewer, node, images, tool, points):
    """Draw in OHIF, send the saved SR to the node, and check the result that answers it."""
    viewer.draw_annotation(tool, points)
    node.push([viewer.export_measurements()])
    first, second = node.wait_until_finished(images)
    assert (second["state"], second["cued"]) == ("done", first["cued"] + 1)
    study_uid = images[0].StudyInstanceUID
    documents = viewer.orthanc.find_instances(StudyInstanceUID=study_uid, Modality="SR")
    (summary,) = (item for item in documents if "Summary v2" in item.SeriesDescription)
    assert "PredecessorDocumentsSequence" in summary
    findings = find_values(summary, "Finding")
    assert sum("Indicated by a radiologist" in text for text in findings) == 1


def find_plain_tissue(mass, tissue):
    """Return the (column, row) in `tissue` that is farthest from its edge and from `mass`."""
    depth = distance_transform_edt(np.pad(tissue & ~mass, 1))[1:-1, 1:-1]
    return np.array(np.unravel_index(depth.argmax(), depth.shape))[::-1] + 0.5


def test_mammogram_mass_is_displayed_and_a_later_line_is_answered(node, viewer, tmp_path):
    exam = simulate_exam(3, outcome=Outcome.MALIGNANT)
    images = build_exam_datasets(exam)
    views = {image.SOPInstanceUID: view for image, view in zip(images, exam.views, strict=True)}
    masks = {
        uid: mass.region.dense(view.pixels.shape)
        for uid, view in views.items()
        for mass in view.masses
    }
    send_and_open_study(images, node, viewer)

    uid = navigate_to_mass(viewer, masks)
    viewer.page.screenshot(path=tmp_path / "ohif.png")

    viewer.open_series(f", {views[uid].side}{views[uid].view}, ")
    viewer.wait_until(lambda: is_tinted(viewer, masks[uid]))
    assert viewer.get_displayed_uid() == uid

    viewer.open_series(", Summary, ")
    viewer.page.get_by_text("exam score").wait_for()

    viewer.open_study(images[0].StudyInstanceUID)
    uid = viewer.wait_until(viewer.get_displayed_uid)
    center = find_plain_tissue(masks.get(uid, np.False_), views[uid].pixels > 0)
    line = center + np.array([(-20, 0), (0, 0), (20, 0)])
    request_characterization(viewer, node, images, "Length", line)
    assert viewer.hosts == {"127.0.0.1"}


def test_ct_mass_is_outlined_and_tinted(node, viewer):
    case = simulate_scan(1, outcome=Outcome.MALIGNANT)
    images = list(build_scan_datasets(case))
    mass = case.lesions[0].region.dense(case.images[0].hu.shape)
    masks = {image.SOPInstanceUID: mask for image, mask in zip(images, mass, strict=True)}
    send_and_open_study(images, node, viewer)

    uid = navigate_to_mass(viewer, masks)

    viewer.open_series(", CT, ")
    viewer.page.locator("[data-cy=yes-hydrate-btn]").wait_for()
    viewer.wait_until(lambda: viewer.show_image(uid) or is_tinted(viewer, masks[uid]))
    assert viewer.hosts == {"127.0.0.1"}
