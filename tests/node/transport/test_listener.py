import logging
import os
import resource
import stat
import subprocess

import pytest
import sqlalchemy as sa
from pydicom import Dataset, dcmread, uid
from pynetdicom.dsutils import create_file_meta, encode, encode_file_meta

from breastcad_node.jobs import queries, queue
from breastcad_node.jobs.completion import enqueue_complete_studies
from breastcad_node.jobs.schema import jobs
from breastcad_node.settings import ScheduleSettings
from breastcad_node.transport.dimse.listener import OUT_OF_RESOURCES
from tests.support import scanner
from tests.support.environment import find_program, wait_until
from tests.support.listener import list_stored_paths, on_sqlite, run_listener
from tests.support.scanner import create_exam, open_association, push, send_datasets


@pytest.fixture
def port(spool, database):
    with run_listener(spool, database) as port:
        yield port


def test_acknowledged_objects_are_stored_unchanged_with_private_permissions(port, spool, database):
    images = create_exam()
    push(port, images)
    for path, image in zip(list_stored_paths(spool, database), images, strict=True):
        meta = create_file_meta(
            sop_class_uid=image.SOPClassUID,
            sop_instance_uid=image.SOPInstanceUID,
            transfer_syntax=uid.ExplicitVRLittleEndian,
        )
        assert path.read_bytes()[132:] == encode_file_meta(meta) + encode(image, False, True)
    assert all(stat.S_IMODE(p.stat().st_mode) & 0o077 == 0 for p in spool.root.rglob("*"))
    [job] = queries.list_jobs(database)
    assert (job.state, job.images, job.sender, job.modality) == ("receiving", 4, "SCANNER", "MG")


@on_sqlite
def test_file_and_directories_are_synced_before_the_row_is_committed(
    port, spool, database, monkeypatch
):
    order, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (fsync(fd), order.append(os.fstat(fd).st_ino)))
    sa.event.listen(database.engine, "commit", lambda _: order.append("commit"))
    images = create_exam(["LCC", "RCC"])
    with open_association(port, images) as association:
        assert association.send_c_store(images[0]).Status == 0
        [path] = list_stored_paths(spool, database)
        inodes = [each.stat().st_ino for each in (path, path.parents[1], path.parent)]
        assert order == [*inodes, "commit"]
        assert association.send_c_store(images[1]).Status == 0
        assert order[4:] == [
            list_stored_paths(spool, database)[1].stat().st_ino,
            inodes[-1],
            "commit",
        ]
    with database.read() as connection:
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2  # FULL


@on_sqlite
def test_dcmtk_echoes_and_stores_other_vendors_files(port, spool, database, shared_data):
    address = ["-aec", "BREASTCAD", "127.0.0.1", str(port)]
    environment = {**os.environ, "TCP_NODELAY": "1"}
    subprocess.run([find_program("echoscu"), *address], check=True, env=environment)
    [file] = shared_data.rglob("ge_essential_jpegll.dcm")
    subprocess.run(
        [find_program("storescu"), "-R", "-xs", *address, file], check=True, env=environment
    )
    [path] = list_stored_paths(spool, database)
    assert dcmread(path).file_meta.TransferSyntaxUID == uid.JPEGLosslessSV1
    assert dcmread(path).PixelData == dcmread(file).PixelData


@on_sqlite
def test_every_storage_class_is_accepted(port, spool, database):
    classes = [
        uid.BreastTomosynthesisImageStorage,
        uid.EncapsulatedPDFStorage,
        uid.HangingProtocolStorage,
        "1.2.840.10008.5.1.4.1.1.6",  # retired
        "1.2.840.10008.5.1.4.1.1.9999",  # newer than pydicom
        "1.2.840.113619.4.30",  # private
    ]
    push(port, [scanner.create_image("1.2", sop_class=name, modality="OT") for name in classes])
    assert [dcmread(path).SOPClassUID for path in list_stored_paths(spool, database)] == classes


def test_calling_title_called_title_and_address_must_all_match(spool, database):
    senders = [
        {"ae_title": "MG1", "address": "127.0.0.1"},
        {"ae_title": "MG2", "address": "192.0.2.1"},
    ]
    with run_listener(spool, database, allowed_senders=senders) as port:
        for calling, called, is_accepted in [
            ("MG1", "BREASTCAD", True),
            ("MG1", "OTHER", False),
            ("MG2", "BREASTCAD", False),
            ("MG3", "BREASTCAD", False),
        ]:
            with open_association(port, [], calling=calling, called=called) as association:
                assert association.is_established == is_accepted


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_sender_text_is_sanitized_and_never_used_in_paths_or_logs(port, spool, database, caplog):
    caplog.set_level(logging.INFO, "breastcad_node")
    [image] = create_exam(["LCC"], study_uid="../../outside")
    image.SOPInstanceUID, image.SeriesInstanceUID = "../outside", "/outside"
    image.PatientName, image.PatientID = "O'SIMULATED^a\x00b\n\x1b[2J", "1'; --"
    push(port, [image])
    [path] = list_stored_paths(spool, database)
    assert path.parents[1] == spool.root / "studies"
    assert "outside" not in str(path)
    job = queries.list_jobs(database)[0]
    assert (job.patient_name, job.patient_id) == ("O'SIMULATED^a�b��[2J", "1'; --")
    messages = [
        record.getMessage() for record in caplog.records if record.name.startswith("breastcad_node")
    ]
    assert messages == ["job 1: receiving"]


@on_sqlite
@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_a_long_header_is_read_to_its_end(port, database, syntax):
    images = create_exam()
    for image in images:
        image.file_meta.TransferSyntaxUID = syntax
        image.private_block(0x0009, "VENDOR", create=True).add_new(1, "OB", os.urandom(100_000))
    push(port, images)
    wait_until(lambda: enqueue_complete_studies(database, ScheduleSettings()))  # a full exam
    [job] = queries.list_jobs(database)
    assert (job.study_instance_uid, job.images) == (images[0].StudyInstanceUID, 4)


@pytest.mark.parametrize(
    ("ending", "wait_seconds"), [("release", 30), ("abort", 300), ("refusal", 300)]
)
def test_interrupted_series_waits_as_long_as_an_incomplete_one(
    spool, database, ending, wait_seconds
):
    *slices, too_large = scanner.create_ct_scan(range(11))
    too_large.PixelData = bytes(200_000)
    with (
        run_listener(spool, database, max_object_gb=1e-4) as port,
        open_association(port, slices) as association,
    ):
        for dataset in [*slices, too_large] if ending == "refusal" else slices:
            association.send_c_store(dataset)
        association.abort() if ending == "abort" else association.release()

    def find_scheduled_job():
        enqueue_complete_studies(database, ScheduleSettings())
        with database.read() as connection:
            return connection.execute(jobs.select().where(jobs.c.due_at.is_not(None))).first()

    job = wait_until(find_scheduled_job)
    assert (job.due_at - job.quiet_since).total_seconds() == wait_seconds


def test_interleaved_studies_and_new_versions_on_one_association(port, spool, database):
    first, second = create_exam(), create_exam()
    push(port, [*first[:2], *second[:2], *first[2:], scanner.modify_pixels(first[3]), *second[2:]])
    assert [job.images for job in queries.list_jobs(database)] == [4, 4]
    assert len(list_stored_paths(spool, database)) == 9


def test_urgency_is_read_from_the_request_and_from_the_header(port, database):
    routine, ordered, sent = create_exam(["LCC"]), create_exam(["LCC"]), create_exam(["LCC"])
    ordered[0].RequestAttributesSequence = [Dataset()]
    ordered[0].RequestAttributesSequence[0].RequestedProcedurePriority = "STAT"
    with open_association(port, routine) as association:
        for [image], priority in ((routine, 0), (ordered, 0), (sent, 1)):
            association.send_c_store(image, priority=priority)

    def are_all_queued():
        enqueue_complete_studies(database, ScheduleSettings(), quiet_seconds=0)
        return {job.state for job in queries.list_jobs(database)} == {"queued"}

    wait_until(are_all_queued)
    claims = [queue.claim_job(database, worker="w", bundle="b").job_id for _ in range(3)]
    assert claims == [2, 3, 1]


def test_objects_without_a_study_uid_get_separate_jobs(port, database):
    images = create_exam(["LCC", "RCC"])
    for image in images:
        del image.StudyInstanceUID
    push(port, images)
    assert [job.images for job in queries.list_jobs(database)] == [1, 1]


def test_own_results_and_exact_copies_are_discarded(port, spool, database):
    images, [result] = create_exam(), create_exam(["LCC"])
    result.Manufacturer = "breastcad"
    push(port, [result, *images, *images])
    assert len(queries.list_jobs(database)) == 1
    assert sorted(spool.root.rglob("*.dcm")) == sorted(list_stored_paths(spool, database))
    assert len(list_stored_paths(spool, database)) == 4


@pytest.mark.parametrize("ending", ["release", "abort", "send_c_echo"])
def test_open_association_defers_its_study(port, database, ending):
    images = create_exam()
    with open_association(port, images) as association:
        for image in images:
            association.send_c_store(image)
            assert enqueue_complete_studies(database, ScheduleSettings(), quiet_seconds=0) == 0
        now = database.now()
        database.now = lambda: now  # so that the lease cannot expire
        getattr(association, ending)()
        wait_until(lambda: enqueue_complete_studies(database, ScheduleSettings(), quiet_seconds=0))


def test_unwritable_disk_returns_out_of_resources_until_it_recovers(port, spool, database):
    images = create_exam(["LCC"])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    logging.disable()
    try:
        statuses = send_datasets(port, images)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        logging.disable(logging.NOTSET)
    assert statuses == [OUT_OF_RESOURCES]
    assert list(spool.root.rglob("*.dcm")) == queries.list_jobs(database) == []
    push(port, images)


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_database_outage_returns_out_of_resources_until_it_recovers(port, database, postgres):
    images = create_exam(["LCC"])
    with postgres.simulate_outage(database.engine.url):
        assert send_datasets(port, images) == [OUT_OF_RESOURCES]
    push(port, images)
    assert len(queries.list_jobs(database)) == 1
