import json
import shutil

import pytest

from breastcad import Bundle, BundleError
from breastcad.bundle.model_bundle import DEFAULT_BUNDLE_DIRECTORY, MANIFEST_FILE_NAME, save_bundle
from breastcad.bundle.model_card import MODEL_CARD_FILE_NAME, write_model_card


@pytest.fixture(scope="module")
def default_bundle():
    return Bundle.load()


def save_copy(bundle, directory):
    manifest = bundle.manifest
    save_bundle(
        directory, name=manifest.name, algorithms=bundle.algorithms, provenance=manifest.provenance
    )
    return directory


@pytest.fixture(scope="module")
def saved_directory(default_bundle, tmp_path_factory):
    return save_copy(default_bundle, tmp_path_factory.mktemp("saved"))


@pytest.fixture
def directory(saved_directory, tmp_path):
    return shutil.copytree(saved_directory, tmp_path / "bundle")


def set_manifest_field(directory, dotted_name, value):
    path = directory / MANIFEST_FILE_NAME
    parent = manifest = json.loads(path.read_bytes())
    *parent_keys, last_key = dotted_name.split(".")
    for key in parent_keys:
        parent = parent[key]
    parent[last_key] = value(manifest) if callable(value) else value
    path.write_text(json.dumps(manifest))


def test_default_bundle_is_within_80_mb_and_has_no_pickle():
    paths = list(DEFAULT_BUNDLE_DIRECTORY.iterdir())
    assert sum(path.stat().st_size for path in paths) < 80e6
    assert {path.suffix for path in paths} == {".json", ".safetensors", ".md"}


def test_default_model_card_matches_its_manifest(default_bundle, tmp_path):
    write_model_card(tmp_path, default_bundle.manifest)
    card = (DEFAULT_BUNDLE_DIRECTORY / MODEL_CARD_FILE_NAME).read_bytes()
    assert (tmp_path / MODEL_CARD_FILE_NAME).read_bytes() == card
    assert b"### Fitted settings" in card
    assert b"research purposes only" in card


def test_saving_a_loaded_bundle_keeps_its_label(saved_directory, tmp_path):
    bundle = Bundle.load(saved_directory)
    assert Bundle.load(save_copy(bundle, tmp_path)).label == bundle.label


def test_label_depends_on_thresholds(saved_directory, directory):
    set_manifest_field(directory, "algorithms.ct.spec.threshold", 0.123)
    assert Bundle.load(directory).label != Bundle.load(saved_directory).label


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        (MANIFEST_FILE_NAME, None, "cannot read .*manifest.json"),
        (MANIFEST_FILE_NAME, b"{", "its JSON"),
        (MANIFEST_FILE_NAME, b"[]", "its JSON"),
        (MANIFEST_FILE_NAME, b"\xff", "its JSON"),
        ("ct.safetensors", None, "cannot read .*ct.safetensors"),
        ("ct.safetensors", b"truncated", "checksum"),
    ],
)
def test_missing_or_damaged_file_is_rejected_with_the_cause(directory, file_name, content, message):
    (directory / file_name).unlink()
    if content:
        (directory / file_name).write_bytes(content)
    with pytest.raises(BundleError, match=message):
        Bundle.load(directory)


BACKBONE = "algorithms.ct.spec.characterizer.backbone"


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("format_version", 99, "format_version"),
        ("algorithms", {}, "no entry for ct or mammography"),
        ("algorithms.mri", lambda manifest: manifest["algorithms"]["ct"], "algorithm 'mri'"),
        ("algorithms.ct.spec.threshold", "high", r"algorithms\.ct\.spec\.threshold"),
        ("algorithms.ct.spec.widths", [4, 8], "do not fit"),
        (f"{BACKBONE}.architecture", "no_such_network", "'no_such_network' is not in timm"),
        (f"{BACKBONE}.strides", [5], r"strides is \(5,\)"),
    ],
)
def test_invalid_manifest_is_rejected_with_the_cause(directory, field, value, message):
    set_manifest_field(directory, field, value)
    with pytest.raises(BundleError, match=message):
        Bundle.load(directory)
