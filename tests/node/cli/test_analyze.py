import json
import os
import subprocess

from typer.testing import CliRunner

from breastcad_node.cli.main import app
from breastcad_node.dicom.readers.discovery import find_studies, make_directory_name
from breastcad_node.reporting.outcome import FINDINGS_IMAGE, RESULT_JSON
from breastcad_node.research import file_analysis
from tests.support import reports
from tests.support.crashing_analyzer import run_task_crashing_on_left_breasts
from tests.support.dicom_studies import (
    get_simulated_scan,
    make_extra_view,
    make_four_views,
    make_slices,
    make_view,
    save_datasets,
)
from tests.support.environment import BREASTCAD, find_program
from tests.support.site_exports import get_simulated_exam, save_nifti, save_png

STUDY = "2.25.1"


def run_analyze(*arguments):
    """Run in this process, unless `arguments` give --workers again."""
    command = ["analyze", "--workers", "0", *map(str, arguments)]
    return CliRunner().invoke(app, command, catch_exceptions=False)


def read_result(directory):
    return json.loads((directory / "result.json").read_text())


def test_untidy_export_of_several_studies_is_analyzed(tmp_path):
    export, output = tmp_path / "export", tmp_path / "output"
    exam, scan = make_four_views(), make_slices()
    first, *_ = save_datasets(exam, export / "a" / "b")
    first.rename(export / "IM0001")
    save_datasets(scan, export / "[red]ct")
    save_datasets(
        [make_extra_view("LCC", StudyInstanceUID=STUDY, PresentationIntentType="FOR PROCESSING")],
        export,
    )
    (export / "notes.txt").write_text("not DICOM")
    (export / "empty.dcm").touch()
    (export / "loop").symlink_to(export)
    os.mkfifo(export / "pipe")

    run = subprocess.run(
        [BREASTCAD, "analyze", export, export / "IM0001", "--out", output],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert "100%" in run.stderr
    for text in ("exam score", "NOT SEARCHED", "a raw (for", "passed over: 3", "Research use only"):
        assert text in run.stdout
    assert len(read_result(output / exam[0].StudyInstanceUID)["images"]) == 4
    assert read_result(output / scan[0].StudyInstanceUID)["series"][0]["slices"] == len(scan)
    assert read_result(output / STUDY)["status"] == "skipped"
    for directory in output.iterdir():
        assert f"Result: {read_result(directory)['headline']}" in run.stdout


def test_rerun_removes_stale_results_and_nothing_else(tmp_path):
    directory = tmp_path / STUDY
    (image,) = save_datasets([make_view("RCC", StudyInstanceUID=STUDY)], directory)
    reports.write_objects(reports.build_positive_exam(), directory)
    options = ("--format", "picture", "--format", "cad-sr", "--operating-point", "sensitive")
    assert run_analyze(tmp_path, "--out", tmp_path, *options).exit_code == 0
    result = read_result(directory)
    assert sorted(item["formats"] for item in result["objects"]) == [["cad-sr"], ["picture"]]
    assert (result["operating_point"], result["skipped"]) == ("sensitive", [])
    written = {item["file"] for item in result["objects"]}
    assert {p.name for p in directory.iterdir()} == {
        image.name,
        *written,
        RESULT_JSON,
        FINDINGS_IMAGE,
    }


def test_invalid_study_uid_is_not_used_as_a_path(tmp_path):
    uids = ["../../escaped", "..", str(tmp_path / "escaped"), "1.2/3", "9" * 300, ""]
    save_datasets(
        [make_view("LCC", StudyInstanceUID=item, PixelData=None) for item in uids], tmp_path / "in"
    )
    output = tmp_path / "deep" / "output"
    assert run_analyze(tmp_path / "in", "--out", output).exit_code == 1
    results = set(tmp_path.rglob(RESULT_JSON))
    assert results == {output / make_directory_name(item) / RESULT_JSON for item in uids}
    assert all(result.parent.name.startswith("invalid-uid-") for result in results)


def test_study_that_crashes_the_analysis_process_fails_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(file_analysis, "run_task", run_task_crashing_on_left_breasts)
    crashing = make_view("LCC", StudyInstanceUID=STUDY)
    save_datasets([crashing, make_view("RCC")], tmp_path / "in")
    assert run_analyze(tmp_path / "in", "--out", tmp_path, "--workers", 1).exit_code == 1
    failed = read_result(tmp_path / STUDY)
    assert (failed["status"], "crashed" in failed["reason"]) == ("failed", True)
    assert failed["objects"]
    assert read_result(tmp_path / make_view("RCC").StudyInstanceUID)["status"] == "analyzed"


def test_failed_study_or_damaged_file_sets_the_exit_status_and_stops_no_other(tmp_path):
    save_datasets(
        [make_view("LCC", Laterality="R"), make_extra_view("RCC", StudyInstanceUID=STUDY)],
        tmp_path / "in",
    )
    (tmp_path / "in" / "cut.dcm").write_bytes(bytes(128) + b"DICM")
    run = run_analyze(tmp_path / "in", "--out", tmp_path)
    assert run.exit_code == 1
    assert "conflicting laterality" in run.stdout
    assert "cut.dcm': a damaged DICOM file" in run.stderr
    assert read_result(tmp_path / STUDY)["status"] == "analyzed"


def test_invalid_arguments_give_an_error_message(tmp_path):
    run = run_analyze(tmp_path, "--out", tmp_path / "output")
    assert (run.exit_code, "no DICOM study" in run.stderr) == (1, True)
    assert run_analyze(tmp_path / "absent", "--out", tmp_path).exit_code == 2
    run = run_analyze(
        *save_datasets([make_view("LCC")], tmp_path), "--out", tmp_path, "--bundle", tmp_path
    )
    assert (run.exit_code, "Error: " in run.stderr) == (1, True)


def test_pictures_and_nifti_volumes_are_analyzed(tmp_path):
    views, (volume,) = get_simulated_exam(1).views, get_simulated_scan().images
    for view in views:
        if view.view == "CC":
            picture = save_png(tmp_path / "in", "0042", view)
    picture.copy(tmp_path / "in" / "sideless_CC.png")
    save_nifti(tmp_path / "in" / "scan.nii", volume.hu, volume.to_patient)
    run = run_analyze(tmp_path / "in", "--out", tmp_path, "--pixel-mm", views[0].spacing_mm[0])
    assert run.exit_code == 1
    assert {image["side"] for image in read_result(tmp_path / "0042")["images"]} == {"L", "R"}
    assert read_result(tmp_path / "scan.nii")["status"] == "analyzed"
    assert (tmp_path / "scan.nii" / FINDINGS_IMAGE).exists()
    failed = read_result(tmp_path / "sideless")
    assert (failed["status"], "one side and one view" in failed["reason"]) == ("failed", True)


def test_an_interrupted_run_resumes(tmp_path, monkeypatch):
    save_datasets([make_view("LCC", StudyInstanceUID=STUDY), make_view("RCC")], tmp_path / "in")
    tasks = []

    def interrupt_second_task(task):
        tasks.append(task)
        if len(tasks) == 2:
            raise KeyboardInterrupt
        return True

    monkeypatch.setattr(file_analysis, "run_task", interrupt_second_task)
    exit_codes = [run_analyze(tmp_path / "in", "--out", tmp_path).exit_code for _ in range(2)]
    assert (exit_codes, len(tasks), tasks[2]) == ([130, 0], 3, tasks[1])


def test_dicomdir_expands_to_its_files(tmp_path):
    paths = [
        path.rename(path.with_name(f"IM{number}"))
        for number, path in enumerate(save_datasets(make_four_views(), tmp_path / "IMAGES"))
    ]
    subprocess.run([find_program("dcmmkdir"), "+r", "IMAGES"], cwd=tmp_path, check=True)
    for start in (tmp_path, tmp_path / "DICOMDIR"):
        discovered = find_studies([start])
        assert [sorted(files) for files in discovered.studies.values()] == [paths]
        assert not discovered.unreadable

    paths[0].unlink()
    assert list(find_studies([tmp_path / "DICOMDIR"]).unreadable) == paths[:1]
