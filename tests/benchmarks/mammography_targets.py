"""The headline mammography figures: validation patients, as DICOM, through `breastcad analyze`.

    python -m tests.benchmarks.mammography_targets COLLECTIONS WORK [--bundle DIRECTORY]

A bundle's weights and thresholds were fitted on these patients, so by default the benchmark
cross-fits: it refits them on each half of the patients, and analyzes the other half. WORK keeps
the finished steps of one bundle, so an interrupted run resumes.
"""

import argparse
import json
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import (
    DigitalMammographyXRayImageStorageForPresentation,
    ExplicitVRLittleEndian,
    generate_uid,
)
from sklearn.metrics import cohen_kappa_score

from breastcad.bundle.model_bundle import DEFAULT_BUNDLE_DIRECTORY, Bundle, save_bundle
from breastcad.core.cases import LabeledCase, Outcome
from breastcad.core.categories import Band, Density, FindingKind, MassMargin
from breastcad.core.grouping import group_by_key
from breastcad.datasets import cbis_ddsm, cdd_cesm, rsna
from breastcad.datasets.collection_files import read_split
from breastcad.datasets.public_mammograms import read_public_split
from breastcad.evaluation.bootstrap import bootstrap
from breastcad.evaluation.curves import bootstrap_froc, estimate_auc, make_sensitivity_measure
from breastcad.evaluation.froc import (
    Detection,
    assign_detections,
    is_malignant_mass,
    match_detections,
)
from breastcad.evaluation.tables import Table, try_statistic
from breastcad.mammography.canonical import to_canonical_region
from breastcad.mammography.case_score import find_bilateral_pairs
from breastcad.mammography.training.candidate_cache import detect_case_candidates
from breastcad.mammography.training.case_score_training import TrainedCaseScorer
from breastcad.mammography.training.score_calibration import TrainedStages, fit_scores
from breastcad.mammography.validation_figures import (
    FALSE_MARK_RATES,
    ScoredBreast,
    estimate_breast_auc,
    find_normal_image_ids,
)
from breastcad.training.run import TrainingRun
from tests.support.environment import BREASTCAD

LARGE_MASS_MM = 35
SCORED_MARGINS = (MassMargin.SPICULATED, MassMargin.CIRCUMSCRIBED)


@dataclass(frozen=True)
class Study:
    """A case with its result.json."""

    case: LabeledCase
    report: dict

    def list_findings(self, image):
        uid = make_uid(image.id)
        return [item for item in self.report["findings"] if item["sop_instance_uid"] == uid]

    def list_masses(self, *, cued_only=False):
        """Return each mass finding with its `Detection` in canonical pixels."""
        return [
            (
                item,
                Detection(image.id, image.to_stored.inverse(item["center"][::-1]), item["score"]),
            )
            for image in self.case.images
            for item in self.list_findings(image)
            if item["kind"] == FindingKind.MASS and (item["cued"] or not cued_only)
        ]

    def match_masses(self, *, cued_only=False):
        """Return each labeled mass with its highest-scoring finding, or None if it was missed."""
        masses = self.list_masses(cued_only=cued_only)
        lesions = [lesion for lesion in self.case.lesions if lesion.is_mass]
        indices = assign_detections(lesions, [detection for _, detection in masses]).best_indices
        return [
            (lesion, None if index is None else masses[index][0])
            for lesion, index in zip(lesions, indices, strict=True)
        ]


def make_uid(name):
    return generate_uid(entropy_srcs=[name])


def write_case(case, directory):
    """Write each stored image of `case` as a minimal mammography object."""
    directory.mkdir(parents=True, exist_ok=True)
    for image in case.images:
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.set_pixel_data(image.source.load(), "MONOCHROME2", 8)
        dataset.SOPClassUID = DigitalMammographyXRayImageStorageForPresentation
        dataset.SOPInstanceUID = make_uid(image.id)
        dataset.SeriesInstanceUID = make_uid(f"series {image.id}")
        dataset.StudyInstanceUID = make_uid(case.patient)
        dataset.Modality, dataset.PatientID = "MG", case.patient
        dataset.ImageLaterality, dataset.ViewPosition = image.side.value, image.view.value
        dataset.ImagerPixelSpacing = list(image.source.spacing_mm)
        dataset.save_as(directory / f"{image.id}.dcm", enforce_file_format=True)


def analyze_cases(cases, bundle_directory, work_directory):
    """Run `breastcad analyze` on those `cases` that have no result yet; return every study."""
    input_directory, output_directory = work_directory / "dicom", work_directory / "results"
    paths = [output_directory / make_uid(case.patient) / "result.json" for case in cases]
    pending = [case for case, path in zip(cases, paths, strict=True) if not path.exists()]
    for case in pending:
        write_case(case, input_directory / case.patient)
    if pending:
        command = [BREASTCAD, "analyze", *(input_directory / case.patient for case in pending)]
        command += ["--out", output_directory, "--bundle", bundle_directory]
        # The exit status is 1 if any study is partial; the table counts the unsearched images.
        subprocess.run(command, check=False, stdout=subprocess.DEVNULL)
    return [
        Study(case, json.loads(path.read_bytes())) for case, path in zip(cases, paths, strict=True)
    ]


def cross_fit_cases(cases, bundle_directory, work_directory):
    """Analyze each half of `cases` with weights and thresholds that were fitted on the other."""
    bundle = Bundle.load(bundle_directory)
    models = bundle.mammography
    cases = sorted(cases, key=lambda case: (case.source, case.outcome, case.scanner or ""))
    run = TrainingRun(work_directory)
    candidates = detect_case_candidates(cases, models.detector, models.characterizer, run)
    texture = TrainedCaseScorer(models.case_scorer, sources=frozenset({cdd_cesm.SOURCE}))
    stages = TrainedStages(models.detector, models.characterizer, texture)
    studies = []
    for half in (0, 1):
        refitted, _ = fit_scores(stages, candidates[1 - half :: 2], evidence=models.spec.evidence)
        save_bundle(
            directory := work_directory / f"bundle-{half}",
            name=f"half-{half}",
            algorithms={**bundle.algorithms, "mammography": refitted},
            provenance=bundle.manifest.provenance,
        )
        studies += analyze_cases(cases[half::2], directory, work_directory)
    return studies


def use_published_boxes(case, rows_by_image):
    """Replace the regions of a CBIS-DDSM case by the radiologists' boxes."""
    lesions = []
    for image in case.images:
        boxes = json.loads(rows_by_image[image.id]["boxes_xywh"])
        for lesion, (left, top, width, height) in zip(case.get_lesions(image), boxes, strict=True):
            box = np.zeros(image.stored_shape, bool)
            box[round(top) : round(top + height), round(left) : round(left + width)] = True
            lesions.append(replace(lesion, region=to_canonical_region(image, box) or lesion.region))
    return replace(case, lesions=tuple(lesions))


def measure_mean(label, observations):
    """Return a table row with the mean of (study, value) `observations`."""
    if not observations:
        return label, 0, None
    patients = [study.case.patient for study, _ in observations]
    values = np.array([value for _, value in observations], float)
    interval = bootstrap(
        lambda rows: values[rows].mean(), patients=patients, positive=np.zeros(len(values))
    )
    return label, len(values), interval


def measure_auc(label, observations):
    """Return a table row with the AUC of (study, score, is_malignant) `observations`."""
    patients = [study.case.patient for study, _, _ in observations]
    scores, labels = ([row[column] for row in observations] for column in (1, 2))
    return label, len(scores), try_statistic(lambda: estimate_auc(scores, labels, patients))


def measure_normal_marks(label, studies):
    return measure_mean(
        f"{label}: marks per normal image",
        [
            (study, sum(finding["cued"] for finding in study.list_findings(image)))
            for study in studies
            for image in study.case.images
            if image.id in find_normal_image_ids(study.case)
        ],
    )


def measure_screening(studies):
    breasts = [
        (study, side, outcome is Outcome.MALIGNANT)
        for study in studies
        for side, outcome in study.case.breast_outcomes.items()
    ]
    scored_breasts = [
        ScoredBreast(
            patient=study.case.patient,
            scanner=study.case.scanner,
            score=study.report["breasts"][side]["score"] or 0,
            is_malignant=is_malignant,
        )
        for study, side, is_malignant in breasts
    ]
    yield (
        "RSNA: AUC per breast, within each scanner",
        len(breasts),
        estimate_breast_auc(scored_breasts),
    )
    yield measure_mean(
        "RSNA: cancer breasts marked",
        [
            (study, any(item["cued"] and item["side"] == side for item in study.report["findings"]))
            for study, side, is_malignant in breasts
            if is_malignant
        ],
    )
    yield measure_normal_marks("RSNA", studies)
    for outcome, band in (Outcome.MALIGNANT, Band.LOW), (Outcome.NORMAL, Band.ELEVATED):
        yield measure_mean(
            f"RSNA: {outcome} exams in the {band} band",
            [
                (study, study.report["exam_band"] == band)
                for study in studies
                if study.case.outcome is outcome
            ],
        )
    yield measure_density(studies)


def measure_density(studies):
    studies = [study for study in studies if study.case.density and study.report["density"]]
    expected = np.array([list(Density).index(study.case.density) for study in studies])
    actual = np.array([list(Density).index(study.report["density"]) for study in studies])

    def compute_kappa(rows):
        return cohen_kappa_score(expected[rows], actual[rows], labels=range(4), weights="linear")

    patients = [study.case.patient for study in studies]
    kappa = try_statistic(
        lambda: bootstrap(compute_kappa, patients=patients, positive=expected > 1)
    )
    return "RSNA: density, linearly weighted kappa", len(studies), kappa


def measure_referrals(studies):
    hits_by_image = group_by_key(
        (lesion.image_id, (study, finding is not None))
        for study in studies
        for lesion, finding in study.match_masses(cued_only=True)
        if is_malignant_mass(lesion)
    )
    yield measure_mean(
        "CDD-CESM: images of a malignant mass hit",
        [(hits[0][0], any(is_hit for _, is_hit in hits)) for hits in hits_by_image.values()],
    )
    yield measure_normal_marks("CDD-CESM", studies)
    yield measure_auc(
        "CDD-CESM: AUC of four-view exams",
        [
            (study, study.report["exam_score"] or 0, study.case.outcome is Outcome.MALIGNANT)
            for study in studies
            if len(find_bilateral_pairs(study.case.images)) == 2
        ],
    )


def measure_films(studies):
    matches = [
        match_detections(study.case, (detection for _, detection in study.list_masses()))
        for study in studies
    ]
    patients = [study.case.patient for study in studies]
    sensitivities = bootstrap_froc([matches], patients, make_sensitivity_measure(FALSE_MARK_RATES))
    mass_count = sum(match.lesion_scores.size for match in matches)
    for rate, sensitivity in zip(FALSE_MARK_RATES, sensitivities, strict=True):
        yield (
            f"CBIS-DDSM: malignant masses at {rate} false marks per image",
            mass_count,
            sensitivity,
        )
    for key in "score", "malignancy":
        yield measure_auc(
            f"CBIS-DDSM: AUC of `{key}`, detected masses",
            [
                (study, finding[key], is_malignant_mass(lesion))
                for study, lesion, finding in list_detected_masses(studies)
                if lesion.outcome
            ],
        )


def list_detected_masses(studies):
    return [
        (study, lesion, finding)
        for study in studies
        for lesion, finding in study.match_masses()
        if finding
    ]


def measure_descriptors(label, studies):
    masses = list_detected_masses(studies)
    sizes = []
    for study, lesion, finding in masses:
        box_mm = max(lesion.region.mask.shape) * study.case.images[0].spacing_mm
        sizes.append((study, box_mm, abs((finding["long_axis_mm"] or 0) / box_mm - 1) <= 0.25))
    for subset, min_mm in ("all", 0), (f"over {LARGE_MASS_MM} mm", LARGE_MASS_MM):
        yield measure_mean(
            f"{label}: long axis within 25% of the box, {subset}",
            [(study, is_close) for study, box_mm, is_close in sizes if box_mm > min_mm],
        )
    yield measure_mean(
        f"{label}: spiculated or circumscribed named correctly",
        [
            (study, finding["margin"] == lesion.margin)
            for study, lesion, finding in masses
            if lesion.margin in SCORED_MARGINS
        ],
    )


def build_table(studies):
    by_source = group_by_key((study.case.source, study) for study in studies)
    image_count = sum(len(study.case.images) for study in studies)
    searched_count = sum(len(study.report["images"]) for study in studies)
    return Table(
        title="Mammography through `breastcad analyze`, at the default operating point",
        columns=("Measure", "n", "Value"),
        rows=[
            *measure_screening(by_source[rsna.SOURCE]),
            *measure_referrals(by_source[cdd_cesm.SOURCE]),
            *measure_films(by_source[cbis_ddsm.SOURCE]),
            *measure_descriptors("CBIS-DDSM", by_source[cbis_ddsm.SOURCE]),
            *measure_descriptors("CDD-CESM", by_source[cdd_cesm.SOURCE]),
        ],
        note=f"{searched_count} of {image_count} images were searched; others count as unmarked.",
    )


def read_cases(collections, patients_per_group):
    """Read the validation patients; with `patients_per_group`, that many per source and outcome."""
    film_rows = read_split(collections / cbis_ddsm.SOURCE, "validation")
    rows_by_image = {row["image"]: row for row in film_rows}
    cases = read_public_split(collections, "validation")
    groups = group_by_key(((case.source, case.outcome), case) for case in cases)
    return [
        use_published_boxes(case, rows_by_image) if case.source == cbis_ddsm.SOURCE else case
        for group in groups.values()
        for case in group[:patients_per_group]
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("collections", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--bundle", type=Path, default=DEFAULT_BUNDLE_DIRECTORY)
    parser.add_argument("--patients", type=int, help="a limit per collection and outcome")
    parser.add_argument("--no-refit", action="store_true", help="use the bundle as it is")
    options = parser.parse_args()
    analyze = analyze_cases if options.no_refit else cross_fit_cases
    cases = read_cases(options.collections, options.patients)
    print(build_table(analyze(cases, options.bundle, options.work)))


if __name__ == "__main__":
    main()
