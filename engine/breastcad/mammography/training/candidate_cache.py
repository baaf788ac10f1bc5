"""The per-candidate outputs of the networks on labeled cases, cached so that refits are fast."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from breastcad.characterization.characterizer import Characterizer
from breastcad.core.cases import LabeledCase
from breastcad.core.images import Mammogram
from breastcad.mammography.view_candidates import Detector, ViewCandidate, detect_candidates
from breastcad.training.run import TrainingRun


@dataclass(frozen=True, eq=False)
class CaseCandidates:
    """A labeled case and the candidates on its images, without their outlines."""

    case: LabeledCase[Mammogram]
    candidates: Sequence[ViewCandidate]


def detect_case_candidates(
    cases: Sequence[LabeledCase[Mammogram]],
    detector: Detector,
    characterizer: Characterizer,
    run: TrainingRun,
) -> list[CaseCandidates]:
    """Run the per-image stages on `cases`, or load their output from the cache of `run`.

    A case that fails in a worker of `run` is omitted.
    """

    def detect_in_case(case: LabeledCase[Mammogram]) -> list[ViewCandidate]:
        return [
            replace(candidate, outline=None)
            for image in case.images
            for candidate in detect_candidates(image, detector, characterizer)
        ]

    labels = [f"patient {case.patient!r}" for case in cases]
    by_index = run.map_items("candidates", detect_in_case, cases, "Detecting candidates", labels)
    return [CaseCandidates(cases[index], candidates) for index, candidates in by_index.items()]
