"""`Ingest` with Part 10 streams and no network protocol, and the bounds on reading a header."""

import struct
import tracemalloc
from contextlib import closing
from io import BytesIO

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, dcmread, dcmwrite, uid
from pydicom.misc import is_dicom
from pynetdicom.dsutils import encode

from breastcad_node.jobs.completion import enqueue_complete_studies
from breastcad_node.jobs.queries import list_jobs
from breastcad_node.jobs.schema import instances
from breastcad_node.settings import ScheduleSettings, Settings
from breastcad_node.transport.ingest import Ingest, ObjectRejectedError
from breastcad_node.transport.part10 import (
    MAX_HEADER_BYTES,
    MAX_SCANNED_ELEMENTS,
    encode_file_prefix,
    read_header,
)
from tests.support.environment import wait_until
from tests.support.listener import list_stored_paths, on_sqlite
from tests.support.scanner import create_exam, create_image

SYNTAXES = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
]
UNDEFINED_LENGTH = 0xFFFF_FFFF


def encode_file(dataset, syntax=uid.ExplicitVRLittleEndian):
    dataset.file_meta.TransferSyntaxUID = syntax
    dcmwrite(buffer := BytesIO(), dataset, enforce_file_format=True)
    return buffer.getvalue()


def encode_prefix(dataset, syntax):
    return encode_file_prefix(dataset.SOPClassUID, dataset.SOPInstanceUID, uid.UID(syntax))


def encode_file_with_sequence(dataset, tag, item_count, *, has_defined_length=False):
    """Insert a sequence of tiny items as bytes, which pydicom would take seconds to encode."""
    items = struct.pack("<HHLHHL4s", 0xFFFE, 0xE000, 12, 0x40, 0xA040, 4, b"TEXT") * item_count
    length = len(items) if has_defined_length else UNDEFINED_LENGTH
    delimiter = b"" if has_defined_length else struct.pack("<HHL", 0xFFFE, 0xE0DD, 0)
    sequence = struct.pack("<HHL", *divmod(tag, 2**16), length) + items + delimiter
    before, after = (encode(part, True, True) for part in (dataset[:tag], dataset[tag:]))
    return encode_prefix(dataset, uid.ImplicitVRLittleEndian) + before + sequence + after


@pytest.fixture
def ingest(spool, database):
    return Ingest(Settings(), spool, database)


@pytest.fixture
def transfer(ingest):
    return ingest.open_transfer(sender="upload", address="127.0.0.1")


def store_stream(transfer, content, chunk_bytes=2**20):
    with closing(transfer.open_object()) as incoming:
        for start in range(0, len(content), chunk_bytes):
            incoming.write(content[start : start + chunk_bytes])
        incoming.commit()


def test_streams_are_stored_unchanged_and_held_until_the_transfer_closes(
    ingest, transfer, spool, database
):
    contents = list(map(encode_file, create_exam(), SYNTAXES, strict=True))
    for content in contents:
        store_stream(transfer, content, chunk_bytes=97)
    assert [path.read_bytes() for path in list_stored_paths(spool, database)] == contents
    [job] = list_jobs(database)
    assert (job.images, job.sender, job.modality) == (4, "upload", "MG")
    assert enqueue_complete_studies(database, ScheduleSettings(), quiet_seconds=0) == 0
    ingest.close_transfer(transfer, is_complete=True)
    assert enqueue_complete_studies(database, ScheduleSettings(), quiet_seconds=0) == 1


@on_sqlite
@pytest.mark.parametrize("content", [b"", b"%PDF-1.7" * 100, bytes(128) + b"DICM"])
def test_stream_that_is_not_part_10_is_rejected(transfer, spool, database, content):
    with pytest.raises(ObjectRejectedError, match="not a DICOM Part 10 file"):
        store_stream(transfer, content)
    assert list(spool.root.rglob("*.dcm")) == list_jobs(database) == []


@on_sqlite
@pytest.mark.parametrize("syntax", ["1.2.840.10008.1.2.4.110", "1.2.840.113619.5.2"])
def test_object_in_an_unknown_syntax_joins_its_study(transfer, database, syntax):
    image = create_image("1.2.3", sop_class=uid.UltrasoundImageStorage, modality="US")
    store_stream(transfer, encode_prefix(image, syntax) + encode(image, False, True))
    assert [job.study_instance_uid for job in list_jobs(database)] == ["1.2.3"]


@on_sqlite
@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("is_nested", [False, True])
def test_view_with_a_large_private_element_joins_its_exam(
    ingest, transfer, database, syntax, is_nested
):
    images = create_exam()
    owner = Dataset() if is_nested else images[1]
    owner.private_block(0x0009, "VENDOR", create=True).add_new(1, "OB", bytes(17 * 2**20))
    if is_nested:
        owner.is_undefined_length_sequence_item = True
        images[1].add_new(0x0009_1001, "SQ", [owner])
        images[1][0x0009_1001].is_undefined_length = True
    for image in images:
        store_stream(transfer, encode_file(image, syntax))
    ingest.close_transfer(transfer, is_complete=True)
    wait_until(lambda: enqueue_complete_studies(database, ScheduleSettings()))  # a full exam
    assert [job.images for job in list_jobs(database)] == [4]


@on_sqlite
@pytest.mark.parametrize(
    ("tag", "item_count", "limit"),
    [
        (0x0008_1140, 30_000, "20,000 sequence items"),
        (0x0009_1001, MAX_SCANNED_ELEMENTS, "elements"),
    ],
)
def test_limit_before_the_study_uid_rejects_the_object(transfer, database, tag, item_count, limit):
    content = encode_file_with_sequence(create_exam()[0], tag, item_count)
    with pytest.raises(ObjectRejectedError, match=f"{limit} before Study Instance UID"):
        store_stream(transfer, content)
    assert list_jobs(database) == []


@on_sqlite
@pytest.mark.parametrize("has_defined_length", [False, True])
def test_report_with_100000_items_is_stored_without_parsing_them(
    transfer, spool, database, has_defined_length
):
    report = create_image("1.2.3", sop_class=uid.ComprehensiveSRStorage, modality="SR")
    content = encode_file_with_sequence(
        report, 0x0040_A730, 100_000, has_defined_length=has_defined_length
    )
    tracemalloc.start()
    try:
        store_stream(transfer, content)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < MAX_HEADER_BYTES
    assert [path.read_bytes() for path in list_stored_paths(spool, database)] == [content]
    assert [job.study_instance_uid for job in list_jobs(database)] == ["1.2.3"]
    with database.read() as connection:  # it may hold a mark, so the analysis classifies it
        assert connection.scalar(sa.select(instances.c.arrival)) is None


@on_sqlite
def test_value_with_a_wrong_vr_does_not_fail_the_store(transfer, database):
    [image] = create_exam(["LCC"])
    image.AccessionNumber = "123456"
    store_stream(transfer, encode_file(image).replace(b"SH\6\x00123456", b"FD\6\x00123456"))
    assert [job.study_instance_uid for job in list_jobs(database)] == [image.StudyInstanceUID]


@st.composite
def draw_sequence_items(draw, depth=0):
    items = []
    for text in draw(st.lists(st.text("AB", max_size=5), max_size=3)):
        items.append(item := Dataset())
        item.CodeMeaning, item.is_undefined_length_sequence_item = text, draw(st.booleans())
        if depth < 2:
            item.ContentSequence = draw(draw_sequence_items(depth + 1))
            item["ContentSequence"].is_undefined_length = draw(st.booleans())
    return items


@given(draw_sequence_items(), st.booleans(), st.sampled_from(SYNTAXES), st.floats(0.3, 1))
def test_header_matches_pydicom_and_any_truncation_is_tolerated(
    tmp_path_factory, items, is_undefined_length, syntax, kept_fraction
):
    [image] = create_exam(["LCC"])
    image.ProcedureCodeSequence, image.PixelData = items, bytes(2)
    image["ProcedureCodeSequence"].is_undefined_length = is_undefined_length
    path = tmp_path_factory.getbasetemp() / "header.dcm"
    path.write_bytes(content := encode_file(image, syntax))
    header, expected = read_header(path), dcmread(path, stop_before_pixels=True)
    assert header.is_complete
    assert list(header.dataset.iterall()) == list(expected.iterall())

    prefix_bytes = 144 + expected.file_meta.FileMetaInformationGroupLength
    path.write_bytes(content[: prefix_bytes + int(kept_fraction * (len(content) - prefix_bytes))])
    assert all(element == expected[element.tag] for element in read_header(path).dataset)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_header_of_each_vendor_file_has_the_public_tags_that_pydicom_reads(shared_data):
    paths = [path for path in (shared_data / "dicom").rglob("*.dcm") if is_dicom(path)]
    assert paths
    for path in paths:
        header, expected = read_header(path), dcmread(path, stop_before_pixels=True)
        public_tags = {tag for tag in expected.keys() if not tag.is_private and tag < 0x7FE0_0000}  # noqa: SIM118
        assert (header.is_complete, set(header.dataset.keys())) == (True, public_tags), path.name
