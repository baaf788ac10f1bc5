"""Report inputs whose findings are the simulator's truth, on minimal headers; and SR queries."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
from pydicom import dcmread, uid
from skimage.draw import polygon2mask
from skimage.measure import find_contours

from breastcad.core.assessments import Assessment
from breastcad.core.cases import Outcome
from breastcad.core.categories import (
    Band,
    Density,
    Depth,
    FindingKind,
    MassMargin,
    MassShape,
    OperatingPoint,
    Side,
    View,
)
from breastcad.core.findings import (
    AlgorithmResult,
    MammogramFinding,
    MammographyResult,
    UnsearchedImage,
    VolumeFinding,
    VolumeResult,
)
from breastcad.core.geometry import Region
from breastcad.datasets.simulation.ct_scans import simulate_scan
from breastcad.datasets.simulation.mammography_exams import simulate_exam
from breastcad_node.analysis.report_builder import AlgorithmRun, ReportInputs, build_analyzed_study
from breastcad_node.dicom.readers.study_reader import LoadedStudy
from breastcad_node.dicom.study import FailedImage, SourceMammogram, SourceVolume
from breastcad_node.dicom.writers.references import build_dataset
from breastcad_node.dicom.writers.result_files import write_results
from breastcad_node.reporting.outcome import ImageRole, ResultFormat, SkippedInstance

STUDY = "2.25.1"
BUNDLE = "test 0123abcd"
EVIDENCE = "Trained on simulated images – never validated on patients."
ALL_FORMATS = frozenset(ResultFormat)
MAMMOGRAM = uid.DigitalMammographyXRayImageStorageForPresentation
MASSES = frozenset({FindingKind.MASS})
SCORES = {"detection": 0.914, "malignancy": np.float32(0.72), "score": 0.866, "cued": True}
NO_GEOMETRY = {"long_axis_mm": None, "short_axis_mm": None, "shape": None, "margin": None}


def build_header(instance_uid, sop_class=MAMMOGRAM, series_uid="2.25.2", **attributes):
    uids = {"SeriesInstanceUID": series_uid, "SOPInstanceUID": instance_uid}
    return build_dataset(
        {"StudyInstanceUID": STUDY, **uids, "SOPClassUID": sop_class, **attributes}
    )


@cache
def get_simulated_exam():
    return simulate_exam(3, outcome=Outcome.MALIGNANT, shape=(900, 720))


@cache
def get_simulated_scan(shape=(48, 80, 72)):
    return simulate_scan(1, outcome=Outcome.MALIGNANT, shape=shape)


def build_finding(image_id, region, **changes):
    contour = find_contours(np.pad(region.mask, 1), 0.5)[0][:-1] + region.origin - 1
    finding = MammogramFinding(
        image_id=image_id,
        lesion=1,
        long_axis_mm=np.float32(21.34),
        short_axis_mm=14.8,
        shape=MassShape.IRREGULAR,
        margin=MassMargin.SPICULATED,
        center=region.center,
        outline=contour,
        long_axis=contour[[0, len(contour) // 2]],
        area_mm2=region.size * 0.16,
        operating_point=OperatingPoint.SPECIFIC,
        location="upper outer quadrant, 10 o’clock",
        depth=Depth.MIDDLE,
        nipple_distance_mm=48.2,
        **SCORES,
    )
    return replace(finding, **changes)


def build_assessments(band, density=None, **scores):
    """`scores` has each breast's score by "L" or "R"."""
    exam = Assessment(score=max(scores.values()), band=band, density=density)
    return (*(Assessment(side=Side(side), score=score) for side, score in scores.items()), exam)


def build_inputs(study, *runs):
    return ReportInputs(
        study=study,
        bundle=BUNDLE,
        bundle_kinds=MASSES,
        operating_point=OperatingPoint.BALANCED,
        runs=runs,
    )


def build_report(inputs):
    return build_analyzed_study(inputs).report


def replace_result(inputs, **changes):
    """Change the first algorithm's result."""
    first, *others = inputs.runs
    return replace(inputs, runs=(replace(first, result=replace(first.result, **changes)), *others))


def replace_study(inputs, **changes):
    """Change the loaded study. The first algorithm searches all of its mammograms."""
    if "mammograms" in changes:
        image_ids = tuple(source.image.id for source in changes["mammograms"])
        inputs = replace_result(inputs, searched_image_ids=image_ids)
    return replace(inputs, study=replace(inputs.study, **changes))


def set_header_attributes(inputs, **attributes):
    """Return the exam with `attributes` in every header."""
    sources = tuple(
        replace(source, header=build_dataset({**source.header, **attributes}))
        for source in inputs.study.mammograms
    )
    return replace_study(inputs, identity=sources[0].header, mammograms=sources)


def build_replacement(inputs, directory):
    """Return the same inputs, as the successor of a result that is written into `directory`."""
    return replace(inputs, replaces=write_objects(inputs, directory))


@cache
def build_positive_exam():
    """One mass cued on RCC and RMLO; one candidate for a more sensitive point, and one for none."""
    case = get_simulated_exam().labelled()
    ids = {image.id: f"2.25.10{index}" for index, image in enumerate(case.images)}
    sources = tuple(
        SourceMammogram(build_header(ids[image.id]), replace(image, id=ids[image.id]))
        for image in case.images
    )
    square = Region((150, 40), np.ones((12, 16), dtype=bool))
    uncued = {"image_id": sources[0].image.id, "region": square, "cued": False}
    findings = (
        *(
            build_finding(ids[lesion.image_id], lesion.region, score=score)
            for lesion, score in zip(case.lesions, (0.866, 0.7), strict=True)
        ),
        build_finding(**uncued, lesion=2, score=0.3, operating_point=OperatingPoint.SENSITIVE),
        build_finding(**uncued, lesion=3, score=0.1, operating_point=None),
    )
    result = MammographyResult(
        findings=findings,
        assessments=build_assessments(Band.ELEVATED, Density.C, R=0.866, L=0.04),
        searched_image_ids=tuple(ids.values()),
        case_score=0.634,
        view_scores={View.CC: 0.61, View.MLO: 0.66},
        missing_scores=(),
        operating_point=OperatingPoint.BALANCED,
        evidence=EVIDENCE,
    )
    study = LoadedStudy(identity=sources[0].header, mammograms=sources)
    return build_inputs(study, AlgorithmRun("mammography", MASSES, result))


def build_normal_exam():
    inputs = build_positive_exam()
    return replace_result(
        inputs,
        findings=inputs.runs[0].result.findings[-1:],
        assessments=build_assessments(Band.LOW, Density.B, R=0.1, L=0.04),
    )


def build_right_breast_exam():
    """Only RCC and RMLO, with nothing cued."""
    inputs = replace_result(build_normal_exam(), assessments=build_assessments(Band.LOW, R=0.1))
    return replace_study(inputs, mammograms=inputs.study.mammograms[::2])


def build_partial_exam():
    """The right breast has nothing cued, and the only left view could not be decoded."""
    header = build_header("2.25.101")
    failed = FailedImage(header, "the pixel data cannot be decoded", Side.LEFT, View.CC)
    return replace_study(build_right_breast_exam(), failed=(failed,))


def build_failed_exam():
    failed = tuple(
        FailedImage(build_header(f"2.25.10{n}"), "no breast was found") for n in range(2)
    )
    return build_inputs(LoadedStudy(identity=failed[0].header, failed=failed))


def build_tomosynthesis_exam():
    header = build_header("2.25.50", uid.BreastTomosynthesisImageStorage, Modality="MG")
    skipped = SkippedInstance("2.25.50", "tomosynthesis", "L", "CC", ImageRole.ALTERNATIVE)
    return build_inputs(LoadedStudy(identity=header, skipped=(skipped,), skipped_headers=(header,)))


def build_point_exam():
    """The positive exam's best finding alone, which could not be segmented."""
    inputs = build_positive_exam()
    best = inputs.runs[0].result.findings[0]
    point = replace(best, outline=None, long_axis=None, area_mm2=None, **NO_GEOMETRY)
    return replace_result(inputs, findings=(point,))


def build_calcification_exam():
    """The positive exam, with a second algorithm that finds a cluster on LCC and skips LMLO."""
    inputs = build_positive_exam()
    *image_ids, coarse_id = (source.image.id for source in inputs.study.mammograms)
    cluster = build_finding(
        image_ids[1],
        Region((150, 40), np.ones((20, 24), dtype=bool)),
        kind=FindingKind.CALCIFICATIONS,
        score=0.93,
        location="outer half",
        calcification_count=12,
        shape=None,
        margin=None,
    )
    result = AlgorithmResult(
        findings=(cluster,),
        assessments=build_assessments(Band.ELEVATED, L=0.93),
        searched_image_ids=tuple(image_ids),
        unsearched=(UnsearchedImage(image_id=coarse_id, reason="coarse pixels", is_failure=False),),
        evidence="Clusters were simulated.",
    )
    run = AlgorithmRun("calcifications", frozenset({FindingKind.CALCIFICATIONS}), result)
    return replace(inputs, runs=(*inputs.runs, run))


def build_calcified_mass_exam():
    """The positive exam, with a cluster in the middle of its mass on both views."""
    inputs = build_calcification_exam()
    masses, run = inputs.runs
    clusters = tuple(
        replace(
            run.result.findings[0],
            image_id=mass.image_id,
            center=mass.center,
            outline=(mass.outline + mass.center) / 2,
            calcifications=mass.center + np.array([(0, 0), (2, 1), (-1, 2)]),
        )
        for mass in masses.result.findings[:2]
    )
    return replace(
        inputs, runs=(masses, replace(run, result=replace(run.result, findings=clusters)))
    )


@cache
def build_positive_scan(shape=(48, 80, 72)):
    """The simulated mass, and a small second one on other slices."""
    (volume,), (lesion,) = get_simulated_scan(shape).images, get_simulated_scan(shape).lesions
    volume = replace(volume, id="2.25.3", side=Side.LEFT)
    steps = volume.to_patient.steps
    cosines = (volume.to_patient.linear / steps).T
    headers = tuple(
        build_header(
            f"2.25.{1000 + index}",
            uid.CTImageStorage,
            volume.id,
            Modality="CT",
            ImagePositionPatient=volume.to_patient((index, 0, 0)).round(4).tolist(),
            ImageOrientationPatient=[*cosines[2], *cosines[1]],
            PixelSpacing=steps[1:].round(6).tolist(),
        )
        for index in range(shape[0])
    )
    regions = (lesion.region, Region((0, 30, 20), np.ones((2, 4, 7), dtype=bool)))
    findings = tuple(
        VolumeFinding(
            image_id=volume.id,
            lesion=number,
            long_axis_mm=15.0 / number,
            center_mm=volume.to_patient(region.center),
            region=region,
            volume_mm3=region.size * steps.prod(),
            **SCORES,
        )
        for number, region in enumerate(regions, 1)
    )
    result = VolumeResult(
        findings=findings,
        assessments=build_assessments(Band.ELEVATED, L=0.866),
        searched_image_ids=(volume.id,),
        evidence=EVIDENCE,
    )
    study = LoadedStudy(identity=headers[0], volumes=(SourceVolume(headers, volume),))
    return build_inputs(study, AlgorithmRun("ct", MASSES, result))


def replace_volume(inputs, **changes):
    (source,) = inputs.study.volumes
    return replace_study(inputs, volumes=(replace(source, **changes),))


def build_enhanced_scan():
    """The positive scan as the frames of one object, stored in reverse order."""
    headers = tuple(map(deepcopy, build_positive_scan().study.volumes[0].headers))
    for frame_number, frame in enumerate(reversed(headers), 1):
        frame.SOPClassUID, frame.SOPInstanceUID = uid.EnhancedCTImageStorage, "2.25.4"
        frame.ReferencedFrameNumber = frame_number
    return replace_volume(build_positive_scan(), headers=headers)


def build_point_scan():
    inputs = build_enhanced_scan()
    best = inputs.runs[0].result.findings[0]
    return replace_result(
        inputs, findings=(replace(best, region=None, volume_mm3=None, **NO_GEOMETRY),)
    )


def build_normal_scan():
    assessments = build_assessments(Band.LOW, L=0.1)
    return replace_result(build_positive_scan(), findings=(), assessments=assessments)


def build_truncated_scan():
    return replace_volume(build_normal_scan(), unsearched="the series has 48 of its 170 slices")


def build_failed_scan():
    headers = build_positive_scan().study.volumes[0].headers
    failed = tuple(FailedImage(header, "3 slices are missing", Side.LEFT) for header in headers)
    return build_inputs(LoadedStudy(identity=headers[0], failed=failed))


def write_objects(inputs, directory, *formats):
    """Write the results in `formats`, or in all, and require that none fails."""
    study = build_analyzed_study(inputs)
    report, objects = write_results(study, directory, frozenset(formats) or ALL_FORMATS)
    assert report.failed_formats == {}
    return objects


def write_and_read(inputs, directory, *formats):
    return [dcmread(result.path) for result in write_objects(inputs, directory, *formats)]


def find_items(item, meaning):
    """Return every content item below `item` with the concept name `meaning`, in document order."""
    found = []
    for child in item.get("ContentSequence", []):
        if [name.CodeMeaning for name in child.get("ConceptNameCodeSequence", [])] == [meaning]:
            found.append(child)
        found += find_items(child, meaning)
    return found


def find_values(item, meaning):
    """Return the value of each item that `find_items` finds. A code gives its code value."""
    getters = {
        "TEXT": lambda found: found.TextValue,
        "UIDREF": lambda found: found.UID,
        "DATE": lambda found: str(found.Date),
        "TIME": lambda found: str(found.Time),
        "CODE": lambda found: found.ConceptCodeSequence[0].CodeValue,
        "NUM": lambda found: float(found.MeasuredValueSequence[0].NumericValue),
        "SCOORD": lambda found: np.reshape(found.GraphicData, (-1, 2)),
    }
    return [getters[found.ValueType](found) for found in find_items(item, meaning)]


def get_pixel_centers(mask):
    """Return the center of each pixel of `mask`, as DICOM's (column, row)."""
    return np.argwhere(mask)[:, ::-1] + 0.5


def compute_dice(outline, mask):
    """Return the Dice coefficient of `mask` and a closed polyline in DICOM's coordinates."""
    inside = polygon2mask(mask.shape, outline[:, ::-1] - 0.5)
    return 2 * (inside & mask).sum() / (inside.sum() + mask.sum())


def get_true_masks():
    """Return the positive exam's mass in stored pixels, by SOP Instance UID."""
    sources, views = build_positive_exam().study.mammograms, get_simulated_exam().views
    return {
        source.image.id: mass.region.dense(view.pixels.shape)
        for source, view in zip(sources, views, strict=True)
        for mass in view.masses
    }
