"""A fast stub of the analysis, and a node that uses it.

    python -m tests.support.stub_analyzer FILE [--role ROLE]...

The first image's StudyDescription selects a behavior. Each result lists its inputs' UIDs in
ImageComments, their contents in TextValue, and the results that it replaces in
DerivationDescription. Its SeriesDescription is its version, and its ContentLabel its kind.
The behaviors "low", "elevated" and "fail" also write a result.json.
"""

import errno
import os
import signal
import sys
import threading
import time
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydicom import Dataset, FileMetaDataset, dcmread, uid
from pydicom.errors import InvalidDicomError

from breastcad.core.errors import BundleError
from breastcad_node.analysis.process import LoadedAnalyzer
from breastcad_node.jobs.states import ProcessRole
from breastcad_node.reporting.outcome import (
    ResultFormat,
    ResultObject,
    SkippedInstance,
    Status,
    StudyOutcome,
)
lazy from breastcad_node.reporting.result_json import save_report
lazy from breastcad_node.service.runner import serve_until_signaled
lazy from breastcad_node.settings import load_settings
lazy from tests.support.light_reports import build_light_report

BUNDLE = "stand-in 1"
SOP_CLASSES = {
    ResultFormat.TID1500: uid.ComprehensiveSRStorage,
    ResultFormat.SEG: uid.SegmentationStorage,
    ResultFormat.CAD_SR: uid.MammographyCADSRStorage,
    ResultFormat.GSPS: uid.GrayscaleSoftcopyPresentationStateStorage,
    ResultFormat.PICTURE: uid.SecondaryCaptureImageStorage,
}
SUMMARY = {
    "headline": "1 mass marked",
    "lesion_count": 1,
    "exam_score": 0.87,
    "exam_band": "elevated",
    "exam_side": "L",
    "density": "b",
}


def load_analyzer(_settings=None):
    return LoadedAnalyzer(BUNDLE, analyze, report_failure)


def load_challenger(_settings=None):
    return LoadedAnalyzer("stand-in 2", _analyze_as_challenger, report_failure)


def _analyze_as_challenger(files, output_directory, **arguments):
    outcome = analyze(files, output_directory, **arguments)
    return replace(outcome, bundle="stand-in 2", exam_score=0.4, exam_band="intermediate")


def load_damaged_analyzer():
    raise BundleError("the bundle is damaged")


def analyze(files, output_directory, *, formats, replaces, progress, version=1):
    progress("Reading headers", 0)
    datasets = [dcmread(file) for file in files]
    damaged = [d for d in datasets if d.get("StudyDescription") == "damaged"]
    used = [d for d in datasets if d.Modality in ("MG", "CT") and d not in damaged]
    used += [d for d in datasets if used and "GraphicAnnotationSequence" in d]
    skipped = tuple(
        SkippedInstance(d.SOPInstanceUID, "unusable") for d in datasets if d not in used
    )
    if not used:
        return StudyOutcome(
            status=Status.SKIPPED, reason="no images", bundle=BUNDLE, skipped=skipped
        )
    if len({d.PatientID for d in datasets if d.Modality != "KO"}) > 1:
        return StudyOutcome(status=Status.FAILED, reason="two patients", bundle=BUNDLE)
    progress("Searching", 0.5)
    behavior = used[0].get("StudyDescription", "")
    _inject_fault(behavior, used[0], data_directory=output_directory.parents[2])
    if behavior == "fail" or len({d.SOPInstanceUID for d in used}) < len(used):
        reason = "conflicting laterality" if behavior == "fail" else "one UID, two images"
        arguments = {"formats": formats, "replaces": replaces, "version": version}
        report = build_light_report((), images=(), status=Status.FAILED, exam_band=None)
        save_report(report, output_directory)
        return report_failure(files, output_directory, reason, **arguments)
    summary = SUMMARY
    if behavior in ("low", "elevated"):
        report = build_light_report([0.87] if behavior == "elevated" else [], density="b")
        save_report(report, output_directory)
        summary = SUMMARY | {"exam_band": behavior, "exam_score": report.exam_score}
    return StudyOutcome(
        status=Status.ANALYZED,
        reason="partial result" if damaged else None,
        partial=bool(damaged),
        bundle=BUNDLE,
        objects=tuple(
            write_result(kind, output_directory, used, replaces, version=version)
            for kind in sorted(formats)
        ),
        skipped=skipped,
        cued_count=len(used),
        **summary,
    )


def report_failure(files, output_directory, reason, *, formats, replaces, version=1):
    headers = []
    for file in files:
        with suppress(FileNotFoundError, InvalidDicomError):
            headers.append(dcmread(file, stop_before_pixels=True))
    objects = tuple(
        write_result(kind, output_directory, headers, replaces, version=version, label="FAILURE")
        for kind in sorted(formats)
        if headers
    )
    return StudyOutcome(status=Status.FAILED, reason=reason, bundle=BUNDLE, objects=objects)


def describe_content(dataset):
    """Return a word that differs between any two versions of an input, but not between copies."""
    crc = zlib.crc32(dataset.pixel_array.tobytes()) if "PixelData" in dataset else 0
    keywords = ("SOPInstanceUID", "PatientID", "AccessionNumber", "ImageLaterality")
    return "/".join([*(str(dataset.get(keyword, "")) for keyword in keywords), str(crc)])


def write_result(kind, output_directory, inputs=(), replaces=(), *, version=1, label="ANALYSIS"):
    result = Dataset()
    result.file_meta = FileMetaDataset()
    result.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    result.SOPClassUID, result.Manufacturer, result.Modality = SOP_CLASSES[kind], "breastcad", "SR"
    result.SOPInstanceUID, result.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    result.StudyInstanceUID = inputs[0].StudyInstanceUID if inputs else uid.generate_uid()
    result.PatientID = inputs[0].PatientID if inputs else ""
    result.SeriesDescription, result.ContentLabel = f"v{version}", label
    result.ImageComments = " ".join(dataset.SOPInstanceUID for dataset in inputs)
    result.TextValue = " ".join(map(describe_content, inputs))
    result.DerivationDescription = " ".join(old.sop_instance_uid for old in replaces)
    path = output_directory / f"{kind}.dcm"
    result.save_as(path, enforce_file_format=True)
    uids = result.SOPClassUID, result.SOPInstanceUID, result.SeriesInstanceUID
    return ResultObject(frozenset({kind}), *map(str, uids), path)


def _inject_fault(behavior, header, data_directory):
    """A file named `cured` in the data directory disables every fault."""
    if (data_directory / "cured").exists():
        return
    match behavior:
        case "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        case "raise":
            raise ValueError(f"cannot read {header.PatientName}")
        case "hang":
            threading.Event().wait()
        case "slow":
            time.sleep(0.3)
        case "allocate":
            _buffer = b"x" * 2**28
            threading.Event().wait()
        case "disk full":
            raise OSError(errno.ENOSPC, "no space")
        case "wait":
            (data_directory / f"waiting-{os.getpid()}").touch()
            while not (data_directory / "cured").exists():
                time.sleep(0.02)


if __name__ == "__main__":
    roles = {ProcessRole(name) for name in sys.argv[3::2]} or set(ProcessRole)
    serve_until_signaled(load_settings(Path(sys.argv[1])), load_analyzer, roles, load_challenger)
