"""Every value of the published examples, each within its stated tolerance."""

import csv

import numpy as np
import pytest

from breastcad.evaluation.auc import auc, delong, obuchowski
from breastcad.evaluation.binormal import fit_binormal
from breastcad.evaluation.confusion import confusion
from breastcad.evaluation.odds import odds_by_quintile


def expand_counts(levels, *, positives, negatives):
    counts = np.concatenate([positives, negatives])
    return np.tile(levels, 2).repeat(counts), np.repeat([1, 0], len(levels)).repeat(counts)


def compute_delong_asah(data):
    models = ["wfns", "s100b", "ndka"]
    estimates = delong([data[model] for model in models], data["poor_outcome"])
    for i, model in enumerate(models):
        yield f"auc_{model}", estimates.of(i).value
        yield f"var_{model}", estimates.of(i).standard_error ** 2
        for j, other in enumerate(models):
            difference = estimates.difference(i, j)
            yield f"cov_{model}_vs_{other}", estimates.covariance[i, j]
            yield f"z_{model}_vs_{other}", difference.z
            yield f"p_{model}_vs_{other}", difference.p
            yield f"diff_ci_low_{model}_vs_{other}", difference.interval.low
            yield f"diff_ci_high_{model}_vs_{other}", difference.interval.high


def compute_delong_ovarian(data):
    models = ["albumin", "total_protein", "kg_reversed"]
    estimates = delong([data[model] for model in models], data["label"])
    for i, model in enumerate(models):
        estimate, difference = estimates.of(i), estimates.difference(i, 2)
        yield f"auc_{model}", estimate.value
        yield f"se_{model}", estimate.standard_error
        yield f"ci_low_{model}", estimate.interval.low
        yield f"ci_high_{model}", estimate.interval.high
        yield f"diff_{model}_vs_kg", difference.value
        yield f"se_diff_{model}_vs_kg", difference.standard_error
        yield f"chi2_{model}_vs_kg", difference.z**2
        yield f"p_{model}_vs_kg", difference.p


def compute_obuchowski_mra(data):
    patients, diseased = data["patient"], data["disease"] == 1
    estimates = obuchowski([data["reader1"], data["reader2"]], diseased, clusters=patients)
    difference = estimates.difference(1, 0)
    yield "I", len(set(patients))
    yield "I10", len(set(patients[diseased]))
    yield "I01", len(set(patients[~diseased]))
    yield "M", estimates.positive_count
    yield "N", estimates.negative_count
    yield "diff_reader2_minus_reader1", difference.value
    yield "se_diff", difference.standard_error
    yield "diff_ci_low", difference.interval.low
    yield "diff_ci_high", difference.interval.high
    yield "p", difference.p
    yield "reader1_ci_low", estimates.of(0).interval.low
    yield "reader1_ci_high_unclipped", estimates.of(0).interval.high
    for i in range(2):
        yield f"auc_reader{i + 1}", estimates.of(i).value
        yield f"se_reader{i + 1}", estimates.of(i).standard_error
        for j in range(2):
            for name, term in {
                "S10": estimates.s10,
                "S01": estimates.s01,
                "S11": estimates.s11,
            }.items():
                yield f"{name}_{i + 1}{j + 1}", term[i, j]


def compute_ratings(data):
    for name in set(data["dataset"]):
        rows = data[data["dataset"] == name]
        sample = expand_counts(
            rows["rating"], positives=rows["positive"], negatives=rows["negative"]
        )
        estimate, curve = delong(*sample).of(), fit_binormal(*sample)
        yield f"{name}_auc", auc(*sample)
        yield f"{name}_delong_se", estimate.standard_error
        yield f"{name}_ci_low", estimate.interval.low
        yield f"{name}_ci_high", estimate.interval.high
        yield f"{name}_binormal_a", curve.a
        yield f"{name}_binormal_b", curve.b
        yield f"{name}_binormal_auc", curve.auc


def compute_tan_table3(data):
    sample = expand_counts(data["quintile"], positives=data["positive"], negatives=data["negative"])
    for quintile, odds_ratio in enumerate(odds_by_quintile(*sample).odds_ratios, start=2):
        yield f"q{quintile}_or", odds_ratio.value
        yield f"q{quintile}_ci_low", odds_ratio.low
        yield f"q{quintile}_ci_high", odds_ratio.high


def compute_tan_table4(data):
    tn, fp, fn, tp = data.item()
    matrix = confusion(
        *expand_counts([0, 1], positives=[fn, tp], negatives=[tn, fp]), threshold=0.5
    )
    yield "accuracy_pct", 100 * matrix.accuracy
    yield "sensitivity_pct", 100 * matrix.sensitivity
    yield "specificity_pct", 100 * matrix.specificity
    yield "ppv_pct", 100 * matrix.positive_predictive_value
    yield "npv_pct", 100 * matrix.negative_predictive_value


@pytest.mark.parametrize(
    "example",
    [
        compute_delong_asah,
        compute_delong_ovarian,
        compute_obuchowski_mra,
        compute_ratings,
        compute_tan_table3,
        compute_tan_table4,
    ],
)
def test_published_values(example, shared_data):
    stem = shared_data / "statistics" / example.__name__.removeprefix("compute_")
    data = np.genfromtxt(f"{stem}_data.csv", delimiter=",", names=True, dtype=None)
    actual = dict(example(data))
    with stem.with_name(f"{stem.name}_expected.csv").open() as table:
        expected = {
            row["quantity"]: pytest.approx(
                float(row["published"] or row["recomputed"]), abs=float(row["tolerance"] or 1e-6)
            )
            for row in csv.DictReader(table)
        }
    assert expected
    assert {quantity: actual[quantity] for quantity in expected} == expected
