"""What each mammography stage adds, and the tables of Tan 2017, on the validation patients.

    python -m tests.benchmarks.mammography COLLECTIONS WORK [BUNDLE]

The networks' outputs are cached in WORK, which must therefore serve one bundle only.
"""

import sys
from pathlib import Path

from breastcad.baselines.tan_tables import PairedExam, build_tan_tables
from breastcad.bundle.model_bundle import DEFAULT_BUNDLE_DIRECTORY, Bundle
from breastcad.core.cases import Outcome
from breastcad.core.grouping import group_by_key
from breastcad.datasets import cbis_ddsm, cdd_cesm, rsna
from breastcad.datasets.public_mammograms import read_public_split
from breastcad.evaluation.curves import bootstrap_froc, make_sensitivity_measure
from breastcad.evaluation.estimates import Interval
from breastcad.evaluation.tables import Table
from breastcad.mammography.case_score import find_bilateral_pairs
from breastcad.mammography.training.candidate_cache import detect_case_candidates
from breastcad.mammography.training.case_score_training import train_case_scorer
from breastcad.mammography.training.fusion_fitting import fit_case_model, fit_lesion_scorer
from breastcad.mammography.validation_figures import (
    FALSE_MARK_RATES,
    estimate_breast_auc,
    list_scored_breasts,
)
from breastcad.training.run import TrainingRun

# The lesion features that each stage contributes. A detector may lack some of them.
STAGE_FEATURES = {
    "Proposal network": ("proposal_mass", "proposal_malignancy"),
    "Candidate classifier": ("detection", "classifier_mass"),
    "Its malignancy output": ("suspicion", "classifier_malignancy"),
    "Hybrid network": ("malignancy",),
    "Other view": ("agreement", "other_view"),
    "Other breast": ("asymmetry",),
}


def build_ablation_table(cases):
    """Refit the lesion score with one more stage in each row, and measure it out of fold."""
    available_names = fit_lesion_scorer(cases)[0].model.weights.keys()
    rows, feature_names = [], set()
    for stage, names in STAGE_FEATURES.items():
        if not (feature_names := feature_names | (available_names & names)):
            continue
        _, scored_cases = fit_lesion_scorer(cases, feature_names)
        by_source = group_by_key((item.case.source, item) for item in scored_cases)
        films = by_source[cbis_ddsm.SOURCE]
        sensitivities = bootstrap_froc(
            [[item.match_candidates() for item in films]],
            [item.case.patient for item in films],
            make_sensitivity_measure(FALSE_MARK_RATES),
        )
        breast_aucs = [
            estimate_breast_auc(list_scored_breasts(by_source[source]))
            for source in (rsna.SOURCE, cdd_cesm.SOURCE)
        ]
        rows.append((stage, *breast_aucs, *sensitivities))
    if unassigned_names := available_names - feature_names:
        raise ValueError(f"STAGE_FEATURES lacks the features {sorted(unassigned_names)}")
    columns = (
        "Stages up to",
        "RSNA: breast AUC",
        "CDD-CESM: breast AUC",
        *(f"CBIS-DDSM: sensitivity at {rate}" for rate in FALSE_MARK_RATES),
    )
    return Table(title="What each stage adds", columns=columns, rows=rows)


def list_paired_exams(cases, case_scorer):
    """Score the pairs of CDD-CESM. The lesion and case weights are fitted out of fold."""
    _, scored_cases = fit_lesion_scorer(cases)
    bilateral_scores = {
        item.case.patient: case_scorer.score_pairs(pairs, item.candidates)
        for item in cases
        if (pairs := find_bilateral_pairs(item.case.images))
    }
    texture_scores = {patient: fused for patient, (fused, _) in bilateral_scores.items()}
    _, case_scores = fit_case_model(scored_cases, texture_scores)
    return [
        PairedExam(
            patient=patient,
            cancer=item.case.outcome is Outcome.MALIGNANT,
            view_scores=bilateral_scores[patient][1],
            fused=texture_scores[patient],
            case_score=case_scores[patient],
            matches=item.match_candidates(),
        )
        for item in scored_cases
        if item.case.source == cdd_cesm.SOURCE and (patient := item.case.patient) in case_scores
    ]


def build_texture_table(cases, run):
    """Cross-validate Tan's networks on his 158 features alone, which no detector has influenced."""
    cases = [case for case in cases if len(find_bilateral_pairs(case.images)) == 2]
    figures = train_case_scorer(cases, run).figures
    rows = [
        (label, Interval(figures[key], figures[f"{key}_low"], figures[f"{key}_high"]))
        for label, key in (("CC", "cc_auc"), ("MLO", "mlo_auc"), ("Fused", "auc"))
    ]
    title = f"Tan's 158 features: {len(cases)} four-view exams, {figures['cancers']} with cancer"
    return Table(title=title, columns=("Network", "AUC"), rows=rows)


def generate_tables(collections, work_directory, bundle_directory=DEFAULT_BUNDLE_DIRECTORY):
    models, run = Bundle.load(bundle_directory).mammography, TrainingRun(work_directory)
    validation = read_public_split(collections, "validation")
    cases = detect_case_candidates(validation, models.detector, models.characterizer, run)
    yield build_ablation_table(cases)
    exams = list_paired_exams(cases, models.case_scorer)
    yield from build_tan_tables(exams, alpha=models.spec.cueing.alpha)
    digital_cases = cdd_cesm.read_cdd_cesm(collections / cdd_cesm.SOURCE, "train")
    digital_cases += [case for case in validation if case.source == cdd_cesm.SOURCE]
    yield build_texture_table(digital_cases, run)


if __name__ == "__main__":
    for table in generate_tables(*map(Path, sys.argv[1:])):
        print(table, end="\n\n", flush=True)
