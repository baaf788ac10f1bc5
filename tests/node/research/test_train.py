import csv
import hashlib
import json
import shutil
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from breastcad.bundle.model_bundle import Bundle
from breastcad.core.cases import Outcome
from breastcad.core.errors import TrainingError
from breastcad.evaluation.image_index import DataSplit
from breastcad.training import loop
from breastcad_node.research.patient_split import split_patients
from breastcad_node.research.training_mode import TrainingMode
from tests.support.site_exports import (
    get_simulated_exam,
    run_breastcad,
    run_evaluate,
    save_study,
    write_png_export,
)

LOW_EFFORT = ("--effort", 0.005)


def run_train(directory, output_directory, *options):
    return run_breastcad(
        "train",
        directory,
        "--outcomes",
        directory / "outcomes.csv",
        "--out",
        output_directory,
        *options,
    )


@pytest.fixture(scope="module")
def views():
    all_views = [view for seed in range(1, 6) for view in get_simulated_exam(seed).views]
    return {f"0051{number:03}": view for number, view in enumerate(all_views)}


@pytest.fixture(scope="module")
def archive(tmp_path_factory, views):
    return write_png_export(tmp_path_factory.mktemp("site") / "archive", views)


@pytest.fixture(scope="module")
def tuned(archive):
    output_directory = archive.with_name("our-site")
    assert run_train(archive, output_directory, *LOW_EFFORT).exit_code == 0
    return output_directory


def test_fine_tuning_changes_one_modality_and_states_the_measured_auc(tuned):
    bundle, default_bundle = Bundle.load(tuned), Bundle.load()
    assert bundle.label.startswith("our-site ")
    for name in default_bundle.algorithms.keys() - {"mammography"}:
        copied, original = bundle.algorithms[name], default_bundle.algorithms[name]
        torch.testing.assert_close(copied.state_dict(), original.state_dict(), rtol=0, atol=0)
        assert copied.spec == original.spec
        assert bundle.manifest.provenance[name] == default_bundle.manifest.provenance[name]
    before, after = (entry.mammography.detector.state_dict() for entry in (default_bundle, bundle))
    assert any(not torch.equal(before[name], after[name]) for name in before)

    provenance, evidence = (
        bundle.manifest.provenance["mammography"],
        bundle.mammography.spec.evidence,
    )
    auc = provenance.figures[0]
    assert "fine-tuned on 12 of the site's patients" in evidence
    assert "8 of the site's patients, 4 with cancer" in evidence
    assert "AUC of {:.2f} (95% limits {:.2f} to {:.2f})".format(auc.value, *auc.limits) in evidence
    assert auc.limits[0] < auc.limits[1]
    card = (tuned / "MODEL_CARD.md").read_text("utf-8")
    assert evidence in card
    assert "research purposes only" in card


def test_the_bundle_holds_no_identifier_nor_a_digest_of_one(tuned, views):
    stored = b"".join(
        path.read_bytes() for path in tuned.iterdir() if path.suffix != ".safetensors"
    )
    for patient in map(str.encode, views):
        digests = (
            hashlib.new(name, patient).hexdigest()[:12] for name in ("md5", "sha1", "sha256")
        )
        assert not any(secret in stored for secret in (patient + b"_", *map(str.encode, digests)))
        assert b'"' + patient not in stored


def test_training_patients_are_not_reported_as_held_out(tuned, views, tmp_path):
    """One patient matches by image under another ID, and one by ID with a new image."""
    with tuned.with_name("our-site.patients.csv").open() as file:
        first, second, *_ = (
            row["patient_id"] for row in csv.DictReader(file) if row["use"] == "training"
        )
    new, other, *_ = get_simulated_exam(6, Outcome.NORMAL).views
    directory = write_png_export(
        tmp_path / "later", {"renamed": views[first], second: new, "new": other}
    )

    _, figures = run_evaluate(directory, "--bundle", tuned)
    assert figures["held_out"] is False
    assert "was trained on 2" in figures["modalities"]["mammography"]["standing"]
    assert "Not held out" in (tmp_path / "later-report" / "report.html").read_text("utf-8")

    without_manifest = shutil.copytree(tuned, tmp_path / "elsewhere")
    _, figures = run_evaluate(
        directory, "--bundle", without_manifest, "--held-out", "--against", "starter"
    )
    assert (figures["held_out"], figures["exams_scored"], len(figures["bundles"])) == (True, 2, 2)


def test_a_run_resumes_only_from_its_own_data(archive, tuned, views, tmp_path, monkeypatch):
    def interrupt(*_):
        raise TrainingError("training started")

    monkeypatch.setattr(loop.nn.utils, "clip_grad_norm_", interrupt)
    work_directory, second_output = tuned.with_name("our-site.work"), tmp_path / "our-site"
    assert run_train(archive, second_output, *LOW_EFFORT, "--work", work_directory).exit_code == 0
    assert Bundle.load(second_output).label == Bundle.load(tuned).label

    changed = shutil.copytree(archive, tmp_path / "changed")
    outcomes = changed / "outcomes.csv"
    outcomes.write_text(outcomes.read_text().replace("normal", "benign", 1))
    assert (
        "training started"
        in run_train(changed, second_output, *LOW_EFFORT, "--work", work_directory).stderr
    )


def test_outcomes_alone_recalibrate_but_ten_cancers_give_no_probability(archive, tmp_path):
    unmasked = shutil.copytree(
        archive, tmp_path / "bare", ignore=shutil.ignore_patterns("*_mask.png")
    )
    assert "outcomes alone allow --mode recalibrate" in run_train(unmasked, tmp_path / "out").stderr
    run = run_train(unmasked, tmp_path / "out", "--mode", "recalibrate")
    assert run.exit_code == 0
    assert "No probability of cancer is given" in run.stderr

    bundle, default_bundle = Bundle.load(tmp_path / "out"), Bundle.load()
    torch.testing.assert_close(
        bundle.mammography.state_dict(), default_bundle.mammography.state_dict()
    )
    risk = bundle.manifest.provenance["mammography"].risk
    assert (risk.cancers, risk.others) == (10, 10)
    assert risk(0) < 0.3 < 0.7 < risk(1)

    study, results = tmp_path / "study", tmp_path / "results"
    save_study(study, "new", get_simulated_exam(1), view_filter="CC")
    run_breastcad("analyze", study, "--bundle", tmp_path / "out", "--out", results)
    (result_path,) = results.glob("*/result.json")
    assert json.loads(result_path.read_bytes())["cancer_probability"] is None
    assert bundle.mammography.spec.evidence in result_path.read_text("utf-8")


def test_too_few_patients_are_rejected_before_training(archive, tmp_path):
    run = run_train(archive, tmp_path / "out", "--mode", "scratch")
    assert run.exit_code == 1
    assert "needs 40 with cancer and 40 without, and can use 10 and 10" in run.stderr
    assert not list(tmp_path.iterdir())


def test_keep_is_rejected_without_collections(archive, tmp_path):
    run = run_train(archive, tmp_path / "out", "--keep", "ct")
    assert (run.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert "needs" in run.stderr


@given(
    seed=st.integers(0, 99), trained_count=st.integers(0, 12), hold_out=st.sampled_from([0, 0.25])
)
def test_a_split_is_stratified_and_never_validates_on_a_training_patient(
    seed, trained_count, hold_out
):
    outcomes = {f"{number:02}": list(Outcome)[number % 3] for number in range(72)}
    previous_splits = {
        patient: DataSplit.TRAINING if int(patient) < trained_count else None
        for patient in outcomes
    }
    splits = split_patients(
        outcomes, previous_splits, mode=TrainingMode.FINE_TUNE, hold_out=hold_out, seed=seed
    )
    assert all(
        splits[patient] is DataSplit.TRAINING for patient in outcomes if previous_splits[patient]
    )
    included_count = 24 * (1 - hold_out)
    for outcome in Outcome:
        counts = Counter(split for patient, split in splits.items() if outcomes[patient] is outcome)
        assert counts == {
            DataSplit.TRAINING: included_count * 2 / 3,
            DataSplit.VALIDATION: included_count / 3,
        }
