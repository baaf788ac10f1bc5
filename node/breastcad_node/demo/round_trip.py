"""Two simulated studies, from the scanner through the node to the PACS."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event

import typer
from PIL import Image
from pydicom import Dataset, uid

from breastcad.core.cases import Outcome
from breastcad.datasets.simulation.ct_scans import simulate_scan
from breastcad.datasets.simulation.mammography_exams import simulate_exam
from breastcad_node.analysis.tasks import load_analyzer
from breastcad_node.demo.node_setup import create_demo_user, create_node_settings
from breastcad_node.demo.peers import DemoError, run_pacs, send_echo, send_images
from breastcad_node.dicom.writers.simulated_images import build_exam_datasets, build_scan_datasets
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.queries import JobDetail, get_job_detail, list_jobs
from breastcad_node.jobs.states import TERMINAL_STATES, JobState, ProcessRole
from breastcad_node.logs import describe_error
from breastcad_node.reporting.result_json import load_report
from breastcad_node.reporting.statements import WARNING_TOPICS, Topic, build_statements
from breastcad_node.service.runner import ALL_ROLES, run_node
from breastcad_node.settings import Settings

SEED = 1
EXAM_SHAPE = (2400, 1900)  # Pixels of 0.1 mm, which show calcifications.
NODE_DIRECTORY = "demo-node"
TIMEOUT_SECONDS = 240

_PRINTED_TOPICS = WARNING_TOPICS | {Topic.RESULT, Topic.ASSESSMENT, Topic.FINDING, Topic.DENSITY}


@dataclass(frozen=True)
class DemoStudy:
    title: str
    file_stem: str
    simulate: Callable[[], Sequence[Dataset]]


STUDIES = (
    DemoStudy(
        "Four-view mammogram",
        "mammogram",
        lambda: build_exam_datasets(
            simulate_exam(SEED, outcome=Outcome.MALIGNANT, shape=EXAM_SHAPE)
        ),
    ),
    DemoStudy(
        "Breast CT",
        "breast-ct",
        lambda: list(build_scan_datasets(simulate_scan(SEED, outcome=Outcome.MALIGNANT))),
    ),
)


def run_demo(output_directory: Path) -> None:
    """Send each of `STUDIES` through a real node, and save its results in `output_directory`."""
    node_directory = output_directory / NODE_DIRECTORY
    with run_pacs() as pacs:
        with _report_write_errors(output_directory):
            settings = create_node_settings(node_directory, pacs.port)
        listener = settings.listener
        typer.echo(f"Starting the node on port {listener.port}, and a PACS on {pacs.port}.")
        with _run_node_in_thread(settings) as node:
            typer.echo(
                "Simulating two patients with a malignant mass, one with calcifications too."
            )
            simulated = [(study, study.simulate()) for study in STUDIES]
            _wait_until(partial(send_echo, listener), node, "the node to start")
            for study, images in simulated:
                typer.secho(f"\n{study.title}: sending {len(images)} images", bold=True)
                send_images(images, listener)
                sent_at, study_uid = time.monotonic(), images[0].StudyInstanceUID
                job = _wait_for_delivery(node, settings, study_uid)
                results = [each for each in pacs.received if each.StudyInstanceUID == study_uid]
                elapsed_seconds = time.monotonic() - sent_at
                typer.echo(f"  The PACS had {len(results)} results {elapsed_seconds:.1f} s later.")
                assert job.folder
                _print_report(settings.data_dir / job.folder)
                with _report_write_errors(output_directory):
                    _save_results(results, output_directory, study.file_stem)
    typer.echo("\nThe images are simulated. breastcad is for research use only.")
    typer.secho("\nTo see both studies on the dashboard, start the same node again:", bold=True)
    typer.echo(create_demo_user(node_directory, settings))


@contextmanager
def _run_node_in_thread(settings: Settings) -> Iterator[Future[None]]:
    stop_event, load = Event(), partial(load_analyzer, settings.analysis)
    roles = ALL_ROLES - {ProcessRole.WEB}
    with ThreadPoolExecutor(1) as executor:
        try:
            yield executor.submit(run_node, settings, load, stop_event, roles)
        finally:
            stop_event.set()


def _wait_until[T](condition: Callable[[], T | None], node: Future[None], description: str) -> T:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        if node.done():
            node.result()  # raises the exception that stopped the node
        if time.monotonic() > deadline:
            raise DemoError(f"timed out after {TIMEOUT_SECONDS} s waiting for {description}")
        time.sleep(0.1)
    return value


def _wait_for_delivery(node: Future[None], settings: Settings, study_uid: str) -> JobDetail:
    def find_finished_job() -> JobDetail | None:
        for job in list_jobs(database):
            if job.study_instance_uid == study_uid and job.state in TERMINAL_STATES:
                return get_job_detail(database, job.id)
        return None

    with closing(Database.open_existing(settings)) as database:
        job = _wait_until(find_finished_job, node, "the results")
    if job.state != JobState.DONE or job.reason:
        raise DemoError(f"the study's results did not all come back: {job.reason}")
    return job


def _print_report(results_directory: Path) -> None:
    report = load_report(results_directory)
    assert report
    for statement in build_statements(report):
        if statement.topic in _PRINTED_TOPICS:
            typer.echo(f"  {statement.text}")


def _save_results(results: Sequence[Dataset], output_directory: Path, file_stem: str) -> None:
    """Write the objects that the PACS received, replacing those of an earlier run."""
    directory, image_path = output_directory / file_stem, output_directory / f"{file_stem}.png"
    directory.mkdir(exist_ok=True)
    for stale_path in directory.glob("result-*.dcm"):
        stale_path.unlink()
    for index, result in enumerate(results, start=1):
        path = directory / f"result-{index}-{result.Modality}.dcm"
        result.save_as(path, enforce_file_format=True)
        if result.SOPClassUID == uid.SecondaryCaptureImageStorage:
            Image.fromarray(result.pixel_array).save(image_path)
    typer.echo(f"  Saved {image_path}, and the DICOM results in {directory}")


@contextmanager
def _report_write_errors(output_directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DemoError(
            f"cannot write to {output_directory}: {describe_error(error)}; "
            "choose another with --out"
        ) from error
