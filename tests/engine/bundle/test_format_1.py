"""Bundles written by release 0.1.0 open whole, keep their label and give the same findings."""

import io
import json
import subprocess
import tarfile
from collections import Counter
from pathlib import Path

import pytest
import safetensors.torch

from breastcad import (
    Bundle,
    BundleError,
    ComputeSetting,
    analyze_mammograms,
    analyze_volume,
    configure_compute,
)
from breastcad.bundle.model_bundle import MANIFEST_FILE_NAME, save_bundle
from breastcad.mammography import view_candidates
from tests.support.analytic_exam import make_mammograms, make_volume
from tests.support.environment import ROOT

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "release_0_1_0"
RELEASE_OUTPUTS = json.loads((FIXTURE_DIRECTORY / "outputs.json").read_bytes())
RELEASE_COMMIT = "d8f2d54"


@pytest.fixture(autouse=True)
def _use_float32():
    """The release's outputs were recorded in float32."""
    previous = configure_compute(ComputeSetting(precision="float32"))
    yield
    configure_compute(previous)


def extract_bundle(name, parent_directory):
    """Extract the full-size "starter" from git history, or a tiled bundle from the fixture."""
    if name == "starter":
        command = ["git", "archive", f"{RELEASE_COMMIT}:engine", name]
        process = subprocess.run(command, cwd=ROOT, capture_output=True, check=False)
        if process.returncode:
            pytest.skip(f"the git history does not contain release 0.1.0 ({RELEASE_COMMIT})")
        content = process.stdout
    else:
        content = (FIXTURE_DIRECTORY / "bundles.tar.xz").read_bytes()
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        members = [member for member in archive if member.name.startswith(name)]
        archive.extractall(parent_directory, members)
    return parent_directory / name


@pytest.fixture(scope="module", params=RELEASE_OUTPUTS)
def directory(request, tmp_path_factory):
    return extract_bundle(request.param, tmp_path_factory.mktemp("format-1"))


@pytest.fixture(scope="module")
def bundle(directory):
    return Bundle.load(directory)


def count_tensor_values(tensors):
    return Counter(tensor.float().flatten().numpy().tobytes() for tensor in tensors.values())


def assert_findings_match(findings, expected_findings, center_field):
    assert len(findings) == len(expected_findings)
    for finding, expected in zip(findings, expected_findings, strict=True):
        assert (finding.image_id, finding.cued) == (expected["image_id"], expected["cued"])
        assert getattr(finding, center_field) == pytest.approx(expected[center_field], abs=0.05)
        for name in ("detection", "malignancy", "score"):
            assert getattr(finding, name) == pytest.approx(expected[name], abs=1e-3), name
        if finding.cued:
            assert finding.long_axis_mm == pytest.approx(expected["long_axis_mm"], abs=0.2)


def test_label_and_provenance_are_unchanged(directory, bundle):
    stored = json.loads((directory / MANIFEST_FILE_NAME).read_bytes())
    assert stored["format_version"] == 1
    assert bundle.label == RELEASE_OUTPUTS[directory.name]["label"]
    assert {
        name: provenance.model_dump(mode="json", exclude_unset=True)
        for name, provenance in bundle.manifest.provenance.items()
    } == stored["provenance"]


def test_every_stored_tensor_is_loaded(directory, bundle):
    assert list(bundle.algorithms) == ["mammography", "ct"]
    for name, algorithm in bundle.algorithms.items():
        stored = safetensors.torch.load_file(directory / f"{name}.safetensors")
        # This head only added a term to the training loss.
        stored = {key: value for key, value in stored.items() if ".close_look.extent." not in key}
        loaded = algorithm.state_dict()
        if name == "ct":  # The fusion's weights are averaged over the views, which keeps their sum.
            stored_sum = stored.pop("characteriser.hybrid.fusion.weight").sum().item()
            loaded_sum = loaded.pop("characterizer.hybrid.fusion.weight").sum().item()
            assert loaded_sum == pytest.approx(stored_sum, abs=1e-5)
        assert count_tensor_values(loaded) == count_tensor_values(stored)


def test_mammography_findings_match_the_release(directory, bundle, monkeypatch):
    # The release did not merge outlines, and those of the untrained fixtures cover the breast.
    monkeypatch.setattr(view_candidates, "merge_confluent_outlines", lambda *arguments: None)
    findings = analyze_mammograms(make_mammograms(), bundle.mammography).findings
    assert_findings_match(findings, RELEASE_OUTPUTS[directory.name]["mammography"], "center")


def test_ct_findings_match_the_release(directory, bundle):
    findings = analyze_volume(make_volume(), bundle.ct).findings
    assert_findings_match(findings, RELEASE_OUTPUTS[directory.name]["ct"], "center_mm")


def test_saving_writes_format_2_with_the_same_content(bundle, tmp_path):
    provenance = bundle.manifest.provenance
    save_bundle(tmp_path, name="copy", algorithms=bundle.algorithms, provenance=provenance)
    assert json.loads((tmp_path / MANIFEST_FILE_NAME).read_bytes())["format_version"] == 2
    reloaded = Bundle.load(tmp_path)
    assert reloaded.manifest.provenance == provenance
    for name, algorithm in bundle.algorithms.items():
        assert reloaded.algorithms[name].spec == algorithm.spec
        weights = reloaded.algorithms[name].state_dict()
        assert all(weights[key].equal(tensor) for key, tensor in algorithm.state_dict().items())


def test_incomplete_manifest_is_rejected_with_the_field_name(tmp_path):
    path = extract_bundle("paper", tmp_path) / MANIFEST_FILE_NAME
    manifest = json.loads(path.read_bytes())
    del manifest["ct"]["threshold"]
    path.write_text(json.dumps(manifest))
    with pytest.raises(BundleError, match="'threshold' is missing"):
        Bundle.load(path.parent)
