"""The published detector as a baseline, trained and tested on the default split.

python -m tests.benchmarks.published_detector COLLECTIONS WORK
"""

import sys
from pathlib import Path

from breastcad.datasets import cbis_ddsm
from breastcad.datasets.public_mammograms import read_public_mammograms
from breastcad.evaluation.froc import Detection, match_detections
from breastcad.evaluation.tables import format_cell
from breastcad.mammography.training.topographic_detector import train_topographic_detector
from breastcad.mammography.validation_figures import FALSE_MARK_RATES, estimate_froc_measure
from breastcad.mammography.view_candidates import CANDIDATES_PER_IMAGE
from breastcad.training.recipe import PAPER_RECIPE
from breastcad.training.run import TrainingRun


def main(collections, work_directory):
    training, validation = read_public_mammograms(collections)
    detector = train_topographic_detector(
        training, TrainingRun(work_directory, recipe=PAPER_RECIPE)
    )

    def list_detections(case):
        for image in case.images:
            for candidate in detector.detect(image, CANDIDATES_PER_IMAGE):
                yield Detection(image.id, candidate.center, candidate.detection)

    matches = [
        match_detections(case, list_detections(case))
        for case in validation
        if case.source == cbis_ddsm.SOURCE
    ]
    for rate in FALSE_MARK_RATES:
        sensitivity = estimate_froc_measure(
            matches, lambda froc, rate=rate: froc.compute_sensitivity_at(rate)
        )
        print(f"At {rate} false marks: {format_cell(sensitivity)}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
