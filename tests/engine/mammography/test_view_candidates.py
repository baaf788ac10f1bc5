"""Candidate handling, with networks replaced by rules on images of bright disks."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from breastcad.core.geometry import Affine
from breastcad.core.marks import Mark
from breastcad.core.planar import find_longest_chord
from breastcad.mammography import view_candidates
from breastcad.mammography.detection.candidate import MassCandidate
from breastcad.mammography.mass_characterization import CharacterizedMass
from breastcad.mammography.outline_axes import measure_axis_mm
from breastcad.mammography.view_candidates import detect_candidates
from tests.support.synthetic_mammograms import make_mammogram

RADIUS_PX = 25
ROWS, COLUMNS = np.mgrid[:500, :300]


class ListDetector:
    """Detects `centers` in order, then unremarkable points."""

    def __init__(self, centers):
        self.candidates = [MassCandidate(np.array(center, float), 0.9) for center in centers]
        self.candidates += [MassCandidate(np.array([440.0, 10 + 26 * n]), 0.1) for n in range(5)]

    def detect(self, image, count, marked):
        return [MassCandidate(center, 0.9) for center in marked] + self.candidates[:count]


@pytest.fixture(autouse=True)
def _outline_disks(monkeypatch):
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    circle = RADIUS_PX * np.column_stack([np.sin(angles), np.cos(angles)])

    def characterize_masses(image, candidates, model):
        return [CharacterizedMass(item.center + circle, 314, 0.5) for item in candidates]

    monkeypatch.setattr(view_candidates, "characterize_masses", characterize_masses)


def detect_masses(centers, *, bright_radius_px=RADIUS_PX, marks=()):
    breast = np.hypot((ROWS - 250) / 250, COLUMNS / 300) < 1
    pixels = np.full(breast.shape, 0.3, np.float32)
    for row, column in centers:
        cv2.circle(pixels, (column, row), bright_radius_px, 0.8, thickness=-1)
    image = replace(
        make_mammogram(0),
        id="disks",
        pixels=pixels * breast,
        breast=breast,
        to_stored=Affine(np.eye(3)),
    )

    def is_cueable(candidate):
        return candidate.detection > 0.5

    candidates = detect_candidates(
        image, ListDetector(centers), None, marks=marks, is_cueable=is_cueable
    )
    return list(filter(is_cueable, candidates))


@pytest.mark.parametrize("mass_count", [1, 4, 5, 8, 12])
def test_every_mass_of_an_image_is_a_candidate(mass_count):
    centers = [(120 + 70 * (index // 3), 40 + 70 * (index % 3)) for index in range(mass_count)]
    assert [tuple(mass.center) for mass in detect_masses(centers)] == centers


def test_three_pieces_of_a_confluent_mass_become_one_mass_of_its_full_length():
    (mass,) = detect_masses([(200, 100), (296, 100), (248, 100)], bright_radius_px=30)
    assert measure_axis_mm(find_longest_chord(mass.outline), 0.4) == pytest.approx(58, abs=2)
    assert mass.area_mm2 == pytest.approx(3 * 314, rel=0.15)


def test_adjacent_masses_with_fat_between_them_stay_separate():
    assert len(detect_masses([(200, 100), (252, 100)], bright_radius_px=21)) == 2


def test_a_marked_mass_keeps_its_own_outline():
    mark = Mark(image_id="disks", center=np.array([200.0, 100]))
    marked, _ = detect_masses([(200, 100), (248, 100)], bright_radius_px=30, marks=[mark])
    assert (marked.marked, marked.area_mm2) == (True, 314)
