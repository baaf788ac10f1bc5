"""Breast CT through `breastcad analyze`: `python -m tests.benchmarks.breast_ct WORK`."""

import argparse
import json
import subprocess
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from pydicom import dcmread
from scipy import ndimage

from breastcad.breast_ct.mass_segmentation import MassSegment
from breastcad.breast_ct.scan_scoring import MIN_MASS_LONG_AXIS_MM, compute_region_dice
from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.categories import Side
from breastcad.core.geometry import Affine, Region
from breastcad.core.images import Volume
from breastcad.datasets.breast_anatomy import SOURCE, Tissue, read_breast_anatomy
from breastcad.datasets.simulation.cohorts import TEST
from breastcad.datasets.simulation.ct_scans import varied_scan
from breastcad.evaluation.auc import auc
from breastcad.evaluation.froc import Detection, Froc, MatchResult, assign_detections
from breastcad_node.dicom.writers.simulated_export import export_scan
from tests.support.breast_ct.victre import SCANNERS, SITES, make_victre_scan
from tests.support.environment import BREASTCAD, SHARED_DATA

CORONAL = np.array([[0, 0, 1], [1, 0, 0], [0, -1, 0]])
TISSUE_HU = {Tissue.AIR: -1000, Tissue.FAT: -110, Tissue.SKIN: 40, Tissue.MUSCLE: 50}
MIN_LARGE_TUMOR_MM3 = 2000


def paint_breast(breast, index, tumor_hu):
    """Give the labels CT's values, without the simulator: gland of 15-35 HU, noise of 20 HU."""
    rng, box = np.random.default_rng(index), breast.get_field(15)
    labels = breast.labels[box]
    coarse = rng.uniform(15, 35, np.add(labels.shape, 14) // 15)
    gland_hu = ndimage.zoom(coarse, np.divide(labels.shape, coarse.shape), order=1)
    hu = np.where(labels == Tissue.TRANSITION, (gland_hu + TISSUE_HU[Tissue.FAT]) / 2, gland_hu)
    for tissue, level_hu in TISSUE_HU.items():
        hu[labels == tissue] = level_hu
    hu[labels >= Tissue.BENIGN_TUMOR] = tumor_hu
    hu = ndimage.gaussian_filter(hu, 0.4) + rng.normal(0, 20, hu.shape)
    name, corner = f"{breast.patient}-{index}", [span.start for span in box]
    to_patient = Affine.of(CORONAL * breast.spacing_mm, np.zeros(3))
    lesions = tuple(
        Lesion(
            name,
            Region(tuple(np.subtract(item.region.origin, corner)), item.region.mask),
            item.outcome,
        )
        for item in breast.tumors
    )
    volume = Volume(name, Side.LEFT, np.rint(hu).astype(np.int16), to_patient)
    return LabeledCase(name, SOURCE, Outcome.NORMAL, (volume,), lesions)


def generate_anatomy_cases(options):
    for index, breast in enumerate(read_breasts(options)):
        yield paint_breast(breast, index, tumor_hu=45)


def generate_enhancing_cases(options):
    for index, breast in enumerate(read_breasts(options)):
        if any(
            item.outcome is Outcome.MALIGNANT and item.region.size > MIN_LARGE_TUMOR_MM3
            for item in breast.tumors
        ):
            yield paint_breast(breast, index, tumor_hu=100)


def generate_phantom_cases(options):
    for seed, mass_count in list(zip(TEST.seeds, TEST.masses, strict=True))[: options.count]:
        yield varied_scan(seed, masses=mass_count)


def generate_victre_cases(_options):
    for index, (site, scanner) in enumerate(product(SITES, SCANNERS)):
        volume, mass = make_victre_scan(SHARED_DATA, scanner=scanner, site=site)
        yield LabeledCase(f"victre-{index}", "victre", Outcome.MALIGNANT, (volume,), (mass,))


COHORTS = {
    "anatomy": generate_anatomy_cases,
    "enhancing": generate_enhancing_cases,
    "phantoms": generate_phantom_cases,
    "victre": generate_victre_cases,
}


def read_breasts(options):
    return [
        breast
        for split in options.splits
        for breast in read_breast_anatomy(SHARED_DATA / SOURCE, split)
    ]


def analyze_cases(cases, directory, options):
    """Export and analyze `cases`; yield each, without its voxels, with its result directory."""
    exported = []
    for case in cases:
        export_scan(directory / "studies", case, write_marks=False)
        (volume,) = case.images
        hu = np.broadcast_to(np.int16(0), volume.hu.shape)
        exported.append(replace(case, images=(replace(volume, hu=hu),)))
    bundle = ["--bundle", options.bundle] if options.bundle else []
    output = ["--out", directory / "results", "--format", "seg", "--workers", "1"]
    subprocess.run(
        [BREASTCAD, "analyze", directory / "studies", *output, *bundle],
        check=False,
        stdout=subprocess.DEVNULL,
    )
    for case in exported:
        truth = json.loads((directory / "studies" / case.patient / "truth.json").read_text())
        yield case, directory / "results" / truth["study_instance_uid"]


def read_segments(directory, result, volume):
    """Return each cued mass's region in the array of `volume`, by its name."""
    points = {}
    for item in result["objects"]:
        seg = dcmread(directory / item["file"])
        (shared,) = seg.SharedFunctionalGroupsSequence
        frames = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
        for groups, frame in zip(seg.PerFrameFunctionalGroupsSequence, frames, strict=True):
            owner = groups if "SegmentIdentificationSequence" in groups else shared
            number = owner.SegmentIdentificationSequence[0].ReferencedSegmentNumber
            position = groups.PlanePositionSequence[0].ImagePositionPatient
            index = round(volume.to_patient.inverse(position)[0])
            name = seg.SegmentSequence[number - 1].TrackingID
            points.setdefault(name, []).extend(np.insert(np.argwhere(frame), 0, index, axis=1))
    regions = {}
    for name, indices in points.items():
        origin = np.min(indices, axis=0)
        mask = np.zeros(np.ptp(indices, axis=0) + 1, bool)
        mask[tuple((indices - origin).T)] = True
        regions[name] = Region(tuple(origin.tolist()), mask)
    return regions


def score_case(case, directory):
    """Return a row for each mass of 6 mm or more, and the findings that hit no mass."""
    (volume,), result = case.images, json.loads((directory / "result.json").read_text())
    findings, regions = result["findings"], read_segments(directory, result, volume)
    centers = [volume.to_patient.inverse(item["center_mm"]) for item in findings]
    assignment = assign_detections(
        case.lesions,
        [
            Detection(volume.id, center, item["score"])
            for center, item in zip(centers, findings, strict=True)
        ],
    )
    rows = []
    for lesion, index in zip(case.lesions, assignment.best_indices, strict=True):
        truth = MassSegment.from_region(lesion.region, volume.to_patient)
        hit = {"score": -np.inf, "cued": False, "lesion": 0} if index is None else findings[index]
        region = regions.get(f"Mass {hit['lesion']}")
        mark_count = sum(
            item["cued"] and lesion.region.contains(center)
            for center, item in zip(centers, findings, strict=True)
        )
        dice = compute_region_dice(region, lesion.region) if region else None
        if truth.long_axis_mm >= MIN_MASS_LONG_AXIS_MM:
            rows.append(hit | {"truth": truth, "label": lesion, "dice": dice, "marks": mark_count})
    return rows, [findings[index] for index in assignment.false_indices]


def print_figures(scored):
    rows = [row for case_rows, _ in scored for row in case_rows]
    false_count = sum(item["cued"] for _, findings in scored for item in findings)
    print(f"  {len(scored)} breasts, {false_count / len(scored):.2f} false marks per breast")
    for outcome in (Outcome.MALIGNANT, Outcome.BENIGN):
        cued = [row["cued"] for row in rows if row["label"].outcome is outcome]
        print(f"  {outcome} masses cued: {sum(cued)} of {len(cued)}")
    froc = Froc(
        [
            MatchResult(1, *(np.array([item["score"] for item in part]) for part in pair[::-1]))
            for pair in scored
        ]
    )
    for rate in (0.5, 1):
        print(f"  found at {rate} false marks per breast: {froc.compute_sensitivity_at(rate):.2f}")
    print(
        f"  3D Dice of those cued: {np.mean([row['dice'] or 0 for row in rows if row['cued']]):.2f}"
    )
    found = [row for row in rows if "malignancy" in row]
    is_malignant = np.array([row["label"].outcome is Outcome.MALIGNANT for row in found])
    if len(set(is_malignant)) == 2:
        measures = {name: [row[name] for row in found] for name in ("malignancy", "score")}
        measures["true volume"] = [row["truth"].volume_mm3 for row in found]
        for name, values in measures.items():
            print(f"  AUC of {name}, on {len(found)} found: {auc(values, is_malignant):.2f}")
    if labeled := [row for row in found if row["label"].margin]:
        correct_count = sum(row["margin"] == row["label"].margin for row in labeled)
        print(f"  margin named rightly: {correct_count} of {len(labeled)}")


def print_large_tumors(scored):
    for row in (row for case_rows, _ in scored for row in case_rows):
        if (true_mm3 := row["truth"].volume_mm3) > MIN_LARGE_TUMOR_MM3:
            print(
                f"  {true_mm3 / 1000:.1f} ml: {row['marks']} marks, score {row['score']:.2f},",
                f"volume {(row.get('volume_mm3') or 0) / true_mm3 - 1:+.0%}",
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--bundle", type=Path)
    parser.add_argument("--cohorts", nargs="+", choices=COHORTS, default=list(COHORTS))
    parser.add_argument("--splits", nargs="+", default=["test"], help="Of the women.")
    parser.add_argument("--count", type=int, default=len(TEST), help="Of the phantoms.")
    options = parser.parse_args()
    for name in options.cohorts:
        print(name, flush=True)
        analyzed = analyze_cases(COHORTS[name](options), options.work_directory / name, options)
        scored = [score_case(*pair) for pair in analyzed]
        print_figures(scored)
        if name == "enhancing":
            print_large_tumors(scored)
