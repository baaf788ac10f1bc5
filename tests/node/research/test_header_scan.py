from breastcad_node.dicom.readers import discovery
from breastcad_node.dicom.readers.discovery import find_studies
from breastcad_node.research import header_scan
from breastcad_node.research.batch import BatchOptions
from tests.support.dicom_studies import make_view, save_datasets


def test_workers_find_the_same_studies_and_a_second_scan_reads_only_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(header_scan, "MIN_BATCH_FILE_COUNT", 1)
    monkeypatch.setattr(header_scan, "_MEAN_CHUNK_FILE_COUNT", 1)
    archive = tmp_path / "archive"
    archive.mkdir()
    views = [make_view("RCC", StudyInstanceUID=f"2.25.{number}") for number in range(3)]
    paths = save_datasets(views, archive)
    (archive / "notes.txt").write_text("not DICOM")

    def scan_archive(worker_count):
        options = BatchOptions(worker_count=worker_count)
        return find_studies([archive], header_scan.create_summarizer(options, tmp_path / "work"))

    assert vars(scan_archive(worker_count=1)) == vars(find_studies([archive]))

    views[1].StudyInstanceUID = "2.25.100"
    views[1].save_as(paths[1])
    read_paths, read_file = [], discovery.read_file
    monkeypatch.setattr(
        discovery, "read_file", lambda path: read_paths.append(path) or read_file(path)
    )
    assert scan_archive(worker_count=0).studies.keys() == {"2.25.0", "2.25.100", "2.25.2"}
    assert read_paths == [paths[1]]
