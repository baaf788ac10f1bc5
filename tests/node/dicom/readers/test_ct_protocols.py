"""A protocol's many CT series give one searched volume for each breast."""

from dataclasses import replace

import numpy as np
import pytest
from pydicom import uid

from breastcad.core.cases import Outcome
from breastcad.core.categories import Side
from breastcad.core.geometry import Affine
from breastcad.datasets.simulation.ct_scans import simulate_scan
from breastcad_node.dicom import pixel_data
from breastcad_node.dicom.readers import ct_selection
from breastcad_node.dicom.readers.ct_protocol import ContrastPhase, get_contrast_phase
from breastcad_node.reporting.outcome import ImageRole
from tests.support.breast_ct.protocols import VOLUME, make_series
from tests.support.dicom_studies import join_reasons, make_item, read_datasets

THICK = replace(
    VOLUME,
    hu=VOLUME.hu[::2],
    to_patient=Affine.of(np.diag([2, 1, 1]), np.zeros(3)).then(VOLUME.to_patient),
)
OTHER_BREAST = simulate_scan(
    8, outcome=Outcome.NORMAL, shape=VOLUME.hu.shape, spacing_mm=(1, 1.1, 1)
).images[0]
DIFFERENCE = replace(
    VOLUME, hu=np.random.default_rng(0).normal(0, 20, VOLUME.hu.shape).astype(np.int16)
)


def read_series(directory, *all_series):
    return read_datasets([image for series in all_series for image in series], directory)


def get_series_numbers(study):
    return sorted(source.headers[0].SeriesNumber for source in study.volumes)


@pytest.mark.parametrize(
    ("description", "agent", "expected"),
    [
        ("L breast", "", ContrastPhase.UNSTATED),
        ("L breast", "NONE", ContrastPhase.UNSTATED),
        ("L breast", "Omnipaque 350", ContrastPhase.ENHANCED),
        ("RT_POST_120s", "", ContrastPhase.ENHANCED),
        ("Breast C+", "", ContrastPhase.ENHANCED),
        ("CE-CBBCT", "", ContrastPhase.ENHANCED),
        ("Breast C-", "Omnipaque 350", ContrastPhase.UNENHANCED),
        ("L non-contrast", "", ContrastPhase.UNENHANCED),
        ("Pre-contrast", "Omnipaque 350", ContrastPhase.UNENHANCED),
        ("w/o contrast", "", ContrastPhase.UNENHANCED),
        ("posterior", "", ContrastPhase.UNSTATED),
    ],
)
def test_contrast_phase_comes_from_description_then_agent(description, agent, expected):
    header = make_item(SeriesDescription=description, ContrastBolusAgent=agent)
    assert get_contrast_phase(header) is expected


REDUNDANT_SERIES = {
    "thicker slices": lambda: make_series(THICK, 2),
    "a sharp kernel": lambda: make_series(VOLUME, 2, ConvolutionKernel="BONE"),
    "part of the field": lambda: make_series(VOLUME, 2)[20:],
    "a reformat with a gap": lambda: make_series(
        VOLUME, 2, ImageType=["DERIVED", "SECONDARY", "MPR"], Laterality=""
    )[:40:7],
    "an unlabeled subtraction": lambda: make_series(DIFFERENCE, 2),
}


@pytest.mark.parametrize("name", REDUNDANT_SERIES)
def test_redundant_series_is_left_out_without_a_gap(name, tmp_path):
    redundant = REDUNDANT_SERIES[name]()
    study = read_series(tmp_path, make_series(VOLUME, 1), redundant)
    assert (get_series_numbers(study), study.failed) == ([1], ())
    assert [entry.role for entry in study.skipped] == [ImageRole.OTHER] * len(redundant)


@pytest.mark.parametrize("side", ["L", ""])
def test_other_anatomy_at_the_same_coordinates_is_searched(side, tmp_path):
    first, second = (
        make_series(VOLUME, 1, Laterality=side),
        make_series(OTHER_BREAST, 2, Laterality=side),
    )
    assert get_series_numbers(read_series(tmp_path, first, second)) == [1, 2]


@pytest.mark.parametrize(
    "changes",
    [{"FrameOfReferenceUID": uid.generate_uid()}, {"Laterality": ""}],
    ids=["another frame of reference", "no side"],
)
def test_plain_series_becomes_the_baseline_of_the_contrast_series(changes, tmp_path):
    plain = make_series(VOLUME, 2)
    contrast = make_series(VOLUME, 1, ContrastBolusAgent="Iodine", **changes)
    (source,) = read_series(tmp_path, plain, contrast).volumes
    assert (source.volume.id, source.volume.side) == (contrast[0].SeriesInstanceUID, Side.LEFT)
    assert source.volume.unenhanced.id == plain[0].SeriesInstanceUID


def test_reformat_is_searched_if_it_is_the_only_series_of_its_breast(tmp_path):
    reformat = make_series(THICK, 2, ImageType=["DERIVED", "SECONDARY"], Laterality="R")
    assert get_series_numbers(read_series(tmp_path, make_series(VOLUME, 1), reformat)) == [1, 2]


def test_subtraction_of_an_unsearched_breast_is_not_dismissed(tmp_path):
    labeled = make_series(DIFFERENCE, 2, SeriesDescription="Subtraction", Laterality="R")
    unlabeled = make_series(DIFFERENCE, 3, Laterality="R")
    study = read_series(tmp_path, make_series(VOLUME, 1), labeled, unlabeled)
    assert {(entry.side, entry.role) for entry in study.skipped} == {("R", ImageRole.SUPPLEMENTARY)}
    assert len(study.failed) == len(unlabeled)


def test_voxel_limit_applies_to_each_series(tmp_path, monkeypatch):
    monkeypatch.setattr(pixel_data, "MAX_VOXEL_COUNT", VOLUME.hu.size)
    breasts = make_series(VOLUME, 1), make_series(VOLUME, 2, Laterality="R")
    assert get_series_numbers(read_series(tmp_path / "both", *breasts)) == [1, 2]
    monkeypatch.setattr(ct_selection, "MAX_SEARCHED_SERIES_COUNT", 1)
    assert "more than 1 distinct" in join_reasons(read_series(tmp_path / "one", *breasts).failed)


@pytest.mark.parametrize("silicone_hu", [500, 900])
def test_silicone_is_not_taken_for_bone(silicone_hu, tmp_path):
    slices, rows, columns = np.ogrid[-64:0, -48:48, -52:52]
    implant = (slices / 24) ** 2 + (rows / 28) ** 2 + (columns / 30) ** 2 < 1
    volume = replace(VOLUME, hu=np.where(implant, np.int16(silicone_hu), VOLUME.hu))
    series = make_series(volume, 1, BodyPartExamined=None, AnatomicRegionSequence=None)
    assert get_series_numbers(read_series(tmp_path, series)) == [1]


def test_labeled_series_that_the_engine_would_reject_fails_in_the_reader(tmp_path):
    bone = replace(VOLUME, hu=np.where(VOLUME.hu > 0, np.int16(1500), VOLUME.hu))
    study = read_series(tmp_path, make_series(bone, 1))
    assert study.volumes == ()
    assert "shows bone" in join_reasons(study.failed)
