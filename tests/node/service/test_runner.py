"""The node as a whole, in its own process, with a stub of the analysis."""

import copy
import signal
import socket
import stat
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from pydicom import uid

from breastcad.core.errors import BundleError
from breastcad_node.jobs import actions
from breastcad_node.jobs.schema import jobs, processes
from breastcad_node.jobs.states import ProcessRole
from breastcad_node.service.runner import StartupError, run_node
from breastcad_node.settings import Settings
from tests.peers.pacs import Pacs
from tests.support import scanner, stub_analyzer
from tests.support.environment import find_free_port, wait_until
from tests.support.node_process import NodeProcess
from tests.support.scanner import create_exam


@pytest.fixture(scope="module")
def pacs():
    pacs = Pacs(stub_analyzer.SOP_CLASSES.values()).start()
    yield pacs
    pacs.stop()


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def node(request, pacs, tmp_path_factory):
    """One node serves many tests, each with a study of its own."""
    url = (
        request.getfixturevalue("postgres").create_empty_database("shared_node")
        if request.param == "postgres"
        else None
    )
    with NodeProcess(
        tmp_path_factory.mktemp("node"), [pacs.build_destination()], database_url=url
    ) as node:
        yield node


def list_results(pacs, images):
    return [r for r in pacs.stored if r.StudyInstanceUID == images[0].StudyInstanceUID]


def list_states(rows):
    return [job["state"] for job in rows]


def has_exited(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    return True


def test_a_study_from_dcmtk_comes_back_as_results(node, pacs, tmp_path):
    images = create_exam()
    for index, image in enumerate(images):
        image.save_as(tmp_path / f"{index}.dcm", enforce_file_format=True)
    scanner.run_storescu(node.port, tmp_path, options=["+sd"])
    [job] = node.wait_until_finished(images)
    assert (job["state"], job["images"], job["bundle"]) == ("done", 4, stub_analyzer.BUNDLE)
    timeline = list_states(node.get_job(job)["events"])
    assert timeline == ["receiving", "queued", "running", "delivering", "done"]
    assert len(list_results(pacs, images)) == 3
    assert all(stat.S_IMODE(p.stat().st_mode) & 0o077 == 0 for p in node.data.rglob("*"))


def test_a_pacs_that_forwards_everything_back_causes_no_loop(node, pacs):
    images = create_exam()
    node.push(images)
    first = node.wait_until_finished(images)
    files = set(node.data.rglob("*.dcm"))
    own_results = list_results(pacs, images)
    for forwarded in (images, [*map(scanner.transcode_image, images)]):
        node.push([*forwarded, *own_results])
        assert node.wait_until_finished(images) == first
    assert len(list_results(pacs, images)) == 3
    assert set(node.data.rglob("*.dcm")) == files
    assert "started nothing" in node.get_job(first[0])["events"][-1]["detail"]


@pytest.mark.parametrize("change", ["late", "changed"])
def test_a_late_or_changed_image_gives_one_result_that_replaces_the_old(node, pacs, change):
    images = create_exam()
    node.push(images[:3])
    node.wait_until_finished(images)
    new = images[3] if change == "late" else scanner.modify_pixels(images[0])
    node.push([scanner.transcode_image(images[1]), new])
    assert list_states(node.wait_until_finished(images)) == ["done", "done"]
    old, latest = list_results(pacs, images)[:3], list_results(pacs, images)[3:]
    assert len(latest) == 3
    assert len(latest[0].ImageComments.split()) == (4 if change == "late" else 3)
    assert latest[0].DerivationDescription.split() == [result.SOPInstanceUID for result in old]


def test_a_late_object_that_is_not_analyzed_sends_nothing(node, pacs):
    images = create_exam()
    node.push(images)
    node.wait_until_finished(images)
    node.push([scanner.create_dose_report(images[0].StudyInstanceUID)])
    done, late = node.wait_until_finished(images)
    assert late["state"] == "skipped"
    assert f"job {done['id']}'s result stands" in late["reason"]
    assert len(list_results(pacs, images)) == 3


def test_a_late_image_that_cannot_be_analyzed_is_not_ignored(node, pacs):
    images = create_exam()
    node.push(images)
    node.wait_until_finished(images)
    node.push(create_exam(["LCC"], behavior="damaged", study_uid=images[0].StudyInstanceUID))
    assert [job["reason"] for job in node.wait_until_finished(images)] == [None, "partial result"]
    assert len(list_results(pacs, images)) == 6


def test_a_study_with_nothing_to_analyze_is_skipped(node):
    report = scanner.create_dose_report(uid.generate_uid())
    node.push([report])
    [job] = node.wait_until_finished([report])
    assert (job["state"], job["reason"], job["cued"]) == ("skipped", "no images", None)
    assert node.get_job(job)["left_out"][0]["sop_instance_uid"] == report.SOPInstanceUID


def test_a_failed_study_is_reported_once(node, pacs):
    images = create_exam(behavior="fail")
    node.push(images)
    wait_until(lambda: len(list_results(pacs, images)) == 3)
    node.push([*map(scanner.transcode_image, images)])
    [job] = node.wait_until_finished(images)
    assert (job["state"], job["reason"]) == ("failed", "conflicting laterality")


def test_a_mark_sent_later_gives_one_result_that_replaces_the_old(node, pacs):
    images = create_exam()
    node.push(images)
    node.wait_until_finished(images)
    node.push([mark := scanner.create_mark(images[0])])
    assert list_states(node.wait_until_finished(images)) == ["done", "done"]
    old, latest = list_results(pacs, images)[:3], list_results(pacs, images)[3:]
    assert mark.SOPInstanceUID in latest[0].ImageComments
    assert latest[0].DerivationDescription.split() == [result.SOPInstanceUID for result in old]

    mark.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    rewritten = copy.deepcopy(latest)
    for result in rewritten:
        result.Manufacturer = "The archive"
    node.push([mark, *rewritten])
    assert list_states(node.wait_until_finished(images)) == ["done", "done"]

    moved = scanner.create_mark(images[0], at=(30.0, 30.0))
    moved.SOPInstanceUID, moved.SeriesInstanceUID = mark.SOPInstanceUID, mark.SeriesInstanceUID
    node.push([moved])
    assert list_states(node.wait_until_finished(images)) == ["done"] * 3
    assert len(list_results(pacs, images)) == 9


def test_the_log_follows_each_job(node):
    images = create_exam()
    node.push(images)
    [job] = node.wait_until_finished(images)
    for state in ("receiving", "queued", "running", "delivering", "done"):
        assert f"INFO job {job['id']}: {state}\n" in node.log.read_text()


def test_the_metrics_and_the_log_name_no_patient(node):
    images = create_exam()
    node.push(images)
    node.wait_until_finished(images)
    texts = [node.web.get(page).raise_for_status().text for page in ("/healthz", "/metrics")]
    for text in [*texts, node.log.read_text()]:
        assert "SIMULATED" not in text
        assert scanner.PATIENT_ID not in text


def test_each_role_has_a_heartbeat_and_each_stage_a_time(node):
    images = create_exam()
    node.push(images)
    [job] = node.wait_until_finished(images)
    with node.database.read() as connection:
        row = connection.execute(jobs.select().where(jobs.c.id == job["id"])).one()
        heartbeats = connection.execute(processes.select()).all()
    assert list(row.stages) == ["Reading headers", "Searching"]
    assert len(list((node.data / row.folder).glob("*.dcm"))) == 3
    assert {(each.name, each.role) for each in heartbeats} == {
        (row.worker, role) for role in ProcessRole
    }


def test_cancelling_stops_an_analysis_that_hangs(node, pacs):
    hanging, healthy = create_exam(behavior="hang"), create_exam()
    node.push(hanging)
    wait_until(lambda: list_states(node.list_jobs(hanging)) == ["running"])
    actions.cancel_job(node.database, node.list_jobs(hanging)[0]["id"], actor="tester")
    node.push(healthy)
    assert list_states(node.wait_until_finished(healthy) + node.wait_until_finished(hanging)) == [
        "done",
        "cancelled",
    ]
    assert list_results(pacs, hanging) == []


def test_a_frozen_worker_loses_its_job_and_cannot_report_it_again(tmp_path, database_url, new_pacs):
    pacs, images = new_pacs().start(), create_exam(behavior="wait")
    create_process = partial(
        NodeProcess,
        destinations=[pacs.build_destination()],
        database_url=database_url,
        data_directory=tmp_path / "data",
    )
    with (
        create_process(tmp_path / "a", roles=["worker"]) as frozen,
        create_process(tmp_path / "b", roles=["listener", "sender"]) as node,
    ):
        node.push(images)
        wait_until(lambda: list(node.data.glob("waiting-*")))
        with node.database.write() as connection:  # so that it freezes outside a transaction
            connection.execute(jobs.select().with_for_update())
            frozen.process.send_signal(signal.SIGSTOP)
            connection.execute(jobs.update().values(due_at=node.database.now()))
        (node.data / "cured").touch()
        with create_process(tmp_path / "c", roles=["worker"]):
            [job] = node.wait_until_finished(images)
        frozen.process.send_signal(signal.SIGCONT)
        wait_until(lambda: "has lost its lease" in frozen.log.read_text())
        assert (job["state"], job["tries"], len(list_results(pacs, images))) == ("done", 2, 3)


def test_retention_runs_by_itself_and_a_removed_study_is_not_reported_again(
    tmp_path, database_url, new_pacs
):
    pacs, images, failing = new_pacs().start(), create_exam(), create_exam(behavior="fail")
    with NodeProcess(
        tmp_path,
        [pacs.build_destination()],
        database_url=database_url,
        settings=["storage.retention_days = 0"],
    ) as node:
        node.push([*failing, *images])
        node.wait_until_finished(failing), node.wait_until_finished(images)
        wait_until(lambda: len(list(node.data.glob("studies/*"))) == 1)
        node.push(images)
        assert list_states(node.wait_until_finished(images)) == ["done", "skipped"]
        assert len(list_results(pacs, images)) == 3
        assert len(list(node.data.glob("studies/*/*.dcm"))) >= len(failing)


def test_after_kill_9_every_study_is_reported_exactly_once(tmp_path, database_url, new_pacs):
    pacs = new_pacs()
    undelivered, running, queued, arriving = (
        create_exam(),
        create_exam(behavior="wait"),
        create_exam(),
        create_exam(),
    )
    with NodeProcess(tmp_path, [pacs.build_destination()], database_url=database_url) as node:
        node.push(undelivered)
        wait_until(lambda: list_states(node.list_jobs(undelivered)) == ["delivering"])
        expected_uids = {
            d["sop_instance_uid"]
            for d in node.get_job(node.list_jobs(undelivered)[0])["deliveries"]
        }
        node.push(running)
        [marker] = wait_until(lambda: list(node.data.glob("waiting-*")))
        node.push(queued)
        with scanner.open_association(node.port, arriving) as association:
            assert [association.send_c_store(image).Status for image in arriving] == [0] * 4
            node.stop(signal.SIGKILL)
            wait_until(lambda: not association.is_established)
        wait_until(lambda: has_exited(marker.name.removeprefix("waiting-")))

        (node.data / "cured").touch()
        pacs.start()
        node.start()
        for images in (undelivered, running, queued, arriving):
            assert list_states(node.wait_until_finished(images)) == ["done"]
            inputs = [result.ImageComments.split() for result in list_results(pacs, images)]
            assert inputs == [[image.SOPInstanceUID for image in images]] * 3
        assert {
            result.SOPInstanceUID for result in list_results(pacs, undelivered)
        } == expected_uids
        assert len(list(node.data.rglob("results-*"))) == 4


def test_sigterm_releases_work_and_ends_every_process(tmp_path, database_url, new_pacs):
    """With the default quiet periods, the full exam starts at once and the partial one does not."""
    pacs, full, half = new_pacs().start(), create_exam(behavior="wait"), create_exam(["LCC"])
    with NodeProcess(
        tmp_path, [pacs.build_destination()], database_url=database_url, quiet_seconds=None
    ) as node:
        node.push([*half, *full])
        [marker] = wait_until(lambda: list(node.data.glob("waiting-*")))
        with scanner.open_association(node.port, []) as association:
            assert node.stop() == 0
            wait_until(lambda: not association.is_established)
        assert has_exited(marker.name.removeprefix("waiting-"))
        assert "ERROR" not in node.log.read_text()

        (node.data / "cured").touch()
        node.start()
        [job] = node.wait_until_finished(full)
        assert "The node was stopped." in [event["detail"] for event in node.get_job(job)["events"]]
        assert list_states([job, *node.list_jobs(half)]) == ["done", "receiving"]


@pytest.mark.parametrize("section", ["listener", "web"])
def test_a_port_in_use_is_named(tmp_path, section):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        ports = {name: {"port": find_free_port()} for name in ("listener", "web")}
        settings = Settings(data_dir=tmp_path, **ports | {section: {"port": port}})
        with pytest.raises(StartupError, match=f"port {port}: Address already in use"):
            run_node(settings, stub_analyzer.load_analyzer, threading.Event())


def test_a_damaged_bundle_stops_the_start(tmp_path):
    with pytest.raises(BundleError, match="damaged"):
        run_node(
            Settings(data_dir=tmp_path), stub_analyzer.load_damaged_analyzer, threading.Event()
        )
