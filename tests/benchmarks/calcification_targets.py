"""The calcification figures: validation patients, as DICOM, through `breastcad analyze`.

    python -m tests.benchmarks.calcification_targets COLLECTIONS WORK [--bundle DIRECTORY]

These patients fitted no calcification weight or threshold. Each crop is blended into a whole
normal image. WORK keeps the finished steps of one bundle, so an interrupted run resumes.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from itertools import batched, cycle, pairwise, product
from pathlib import Path

import cv2
import numpy as np

from breastcad.bundle.model_bundle import DEFAULT_BUNDLE_DIRECTORY
from breastcad.calcifications.pipeline import has_fine_pixels
from breastcad.calcifications.spots import SPACING_MM
from breastcad.calcifications.training.default_data import read_calcification_data
from breastcad.calcifications.training.labeled_images import blend_crop, resample_crop
from breastcad.core.cases import LabeledCase, Outcome
from breastcad.core.categories import FindingKind, Side
from breastcad.core.geometry import Region
from breastcad.core.images import STANDARD_VIEWS
from breastcad.evaluation.tables import Table
from breastcad.mammography.validation_figures import find_normal_image_ids
from breastcad.training.run import TrainingRun
from breastcad_node.analysis.analyzer import Analyzer
from tests.benchmarks.mammography_targets import (
    analyze_cases,
    measure_auc,
    measure_mean,
    write_case,
)

FULL_SHAPE, FULL_SPACING_MM = (3584, 2816), 0.085
TIMING_RUN_COUNT = 5
SLOTS = list(product(Side, STANDARD_VIEWS))


def list_clusters(study, image):
    return [item for item in study.list_findings(image) if item["kind"] == "calcifications"]


def get_stored_index(finding):
    return np.subtract(finding["center"][::-1], 0.5)


def measure_whole_images(studies):
    hits, marks, normal_marks = [], [], []
    for study in studies:
        case = study.case
        for image in case.images:
            cued = [item for item in list_clusters(study, image) if item["cued"]]
            centers = [image.to_stored.inverse(get_stored_index(item)) for item in cued]
            outlines = [item.region for item in case.get_lesions(image) if item.has_calcifications]
            if not outlines:
                marks.append((study, len(cued)))
            elif case.breast_outcomes[image.side] is Outcome.MALIGNANT:
                is_hit = any(region.contains(point) for region in outlines for point in centers)
                hits.append((study, is_hit))
            if image.id in find_normal_image_ids(case):
                normal_marks.append((study, len(cued)))
    yield measure_mean("cdd-cesm: images of a malignant cluster with a mark in its outline", hits)
    yield measure_mean("cdd-cesm: calcification marks per normal image", normal_marks)
    yield measure_mean("cdd-cesm: the same, per image without a reported cluster", marks)


def paste_crop(crop, host):
    """Return `host` with `crop` in its largest square of tissue, and the crop's stored region."""
    stored = host.source.load()
    depths = cv2.distanceTransform(np.pad(host.breast, 1).view(np.uint8), cv2.DIST_C, 3)[1:-1, 1:-1]
    center = np.rint(host.to_stored(np.unravel_index(depths.argmax(), depths.shape))).astype(int)
    pixels = resample_crop(crop)
    shape = np.minimum(pixels.shape, int(2 * (depths.max() - 8) * host.spacing_mm / SPACING_MM))
    excess = (pixels.shape - shape) // 2
    pixels = pixels[Region(tuple(excess), np.ones(shape, bool)).box]
    region = Region(tuple(center - shape // 2), np.ones(shape, bool))

    def load_pasted():
        pasted = stored.copy()
        blended = blend_crop(stored[region.box].astype(np.float32), pixels)
        pasted[region.box] = np.rint(blended).clip(1, 255)
        return pasted

    return replace(host, id=crop.id, source=replace(host.source, load=load_pasted)), region


def measure_crops(source, crops, hosts, analyze):
    """Analyze four crops to a study, each on an image of its own."""
    crops = [crop for crop in crops if FindingKind.CALCIFICATIONS in crop.kinds]
    pasted = [(crop, *paste_crop(crop, host)) for crop, host in zip(crops, cycle(hosts))]
    groups = list(batched(pasted, len(SLOTS), strict=False))
    cases = [
        LabeledCase(
            f"{source}-{number}",
            source,
            Outcome.NORMAL,
            tuple(
                replace(image, side=side, view=view)
                for (_, image, _), (side, view) in zip(group, SLOTS, strict=False)
            ),
        )
        for number, group in enumerate(groups)
    ]
    rows = []
    for study, group in zip(analyze(cases), groups, strict=True):
        for crop, image, region in group:
            findings = list_clusters(study, image)
            inside = [item for item in findings if region.contains(get_stored_index(item))]
            values = {
                "`score`": max((item["score"] for item in inside), default=0),
                "`malignancy`": max((item["malignancy"] for item in inside), default=0),
                "the crop's size alone": crop.pixels.size,
            }
            patient_study = replace(study, case=replace(study.case, patient=crop.patient))
            rows.append((patient_study, crop, values, any(item["cued"] for item in inside)))
    for key in rows[0][2]:
        yield measure_auc(
            f"{source}: AUC of {key}, malignant against benign",
            [(s, values[key], crop.outcome is Outcome.MALIGNANT) for s, crop, values, _ in rows],
        )
    yield measure_mean(
        f"{source}: malignant crops marked",
        [(study, cued) for study, crop, _, cued in rows if crop.outcome is Outcome.MALIGNANT],
    )
    if benign := [(study, cued) for study, crop, _, cued in rows if crop.is_typically_benign]:
        yield measure_mean(f"{source}: vascular, coarse, rim and skin types marked", benign)


def enlarge_image(image, side, view):
    """Return `image` on a detector of `FULL_SHAPE`."""
    scale = SPACING_MM / FULL_SPACING_MM
    pixels = cv2.resize(image.source.load(), None, fx=scale, fy=scale)[: FULL_SHAPE[0]]
    pixels = np.pad(pixels, [(0, n) for n in np.subtract(FULL_SHAPE, pixels.shape)])
    source = replace(image.source, load=lambda: pixels, spacing_mm=(FULL_SPACING_MM,) * 2)
    return replace(image, side=side, view=view, source=source)


def measure_time(images, bundle_directory, work_directory):
    """Time each search, as the analyzer's own progress reports delimit them."""
    views = tuple(enlarge_image(image, *slot) for image, slot in zip(images, SLOTS, strict=False))
    write_case(LabeledCase("timing", "timing", Outcome.NORMAL, views), work_directory)
    analyzer, runs = Analyzer(bundle_directory), []
    for _ in range(TIMING_RUN_COUNT):
        events = []
        analyzer.analyze(
            sorted(work_directory.glob("*.dcm")),
            work_directory / "results",
            progress=lambda stage, done, events=events: events.append((stage, time.process_time())),
        )
        runs.append({stage: end - start for (stage, start), (_, end) in pairwise(events)})
    masses, clusters = (
        float(np.median([run[f"Searching ({name})"] for run in runs]))
        for name in ("mammography", "calcifications")
    )
    yield "Four views of 2816 × 3584: CPU seconds of the mass search", len(runs), masses
    yield "The same: CPU seconds of the calcification search", len(runs), clusters
    yield "The same: their ratio", len(runs), clusters / masses


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("collections", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--bundle", type=Path, default=DEFAULT_BUNDLE_DIRECTORY)
    options = parser.parse_args()
    data = read_calcification_data(options.collections, "validation", TrainingRun(options.work))
    cases = [
        replace(case, images=images)
        for case in data.cases
        if (images := tuple(filter(has_fine_pixels, case.images)))
    ]
    hosts = [image for case in cases for image in case.images if not case.get_lesions(image)]
    analyze = partial(analyze_cases, bundle_directory=options.bundle, work_directory=options.work)
    rows = list(measure_whole_images(analyze(cases)))
    for source, crops in data.crops.items():
        rows += measure_crops(source, crops, hosts, analyze)
    rows += measure_time(hosts, options.bundle, options.work / "timing")
    title = "Calcifications through `breastcad analyze`, at the default operating point"
    print(Table(title=title, columns=("Measure", "n", "Value"), rows=rows))


if __name__ == "__main__":
    main()
