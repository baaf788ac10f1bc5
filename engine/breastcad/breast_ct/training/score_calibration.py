"""Calibration of the breast CT scores, thresholds, bands and margins on validation scans."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn.linear_model import LogisticRegression

from breastcad.breast_ct.located_masses import get_masses
from breastcad.breast_ct.mass_scoring import ExaminedMass, build_finding
from breastcad.breast_ct.mass_terms import MarginClassifier
from breastcad.breast_ct.pipeline import CtModels, examine_volume
from breastcad.breast_ct.scan_scoring import (
    MIN_MASS_LONG_AXIS_MM,
    ScoredScan,
    compute_scan_froc,
    score_scan,
)
from breastcad.breast_ct.spec import CtSpec
from breastcad.breast_ct.training.logistic_prior import fit_logistic_weights
from breastcad.core.algorithm import BandThresholds
from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.categories import OperatingPoint
from breastcad.core.images import Volume
from breastcad.evaluation.froc import is_hit
from breastcad.mammography.training.cueing_calibration import (
    ELEVATED_NORMAL_FRACTION,
    MAX_LOW_CANCER_FRACTION,
)

FALSE_MARKS_PER_BREAST = {
    OperatingPoint.SPECIFIC: 0.15,
    OperatingPoint.BALANCED: 0.45,
    OperatingPoint.SENSITIVE: 1.0,
}
PRIOR_DETECTION_WEIGHTS = (0.3, 0, -1, 0.55, 0.8)
DETECTION_DEVIATIONS = (0.2, 0.5, 1.5, 0.3, 0.5)
# Larger masses are more often malignant among patients, though not among procedural masses.
PRIOR_MALIGNANCY_WEIGHTS = (1, 1, 0, 0.7)
MALIGNANCY_DEVIATIONS = (0.3, 0.25, 0.3, 0.25)

# A lower score is not cued, however few the false marks are.
_MIN_THRESHOLDS = {
    OperatingPoint.SPECIFIC: 0.2,
    OperatingPoint.BALANCED: 0.1,
    OperatingPoint.SENSITIVE: 0.05,
}
_MIN_SAMPLE_SIZE = 20  # With fewer scans or cancers, one of them is more than 5% of the sample.
_MIN_MASSES_PER_MARGIN = 5
_MARGIN_PENALTY = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class ValidationScan:
    """The networks' output for one scan, and its ground truth. `volume` has no voxels."""

    volume: Volume
    masses: list[ExaminedMass]
    lesions: list[Lesion]
    source: str
    is_located: bool

    @classmethod
    def from_case(cls, case: LabeledCase[Volume], volume: Volume, models: CtModels) -> Self:
        """Run `models` on `volume` of `case`."""
        return cls(
            volume=replace(volume, hu=np.empty((0, 0, 0), np.int16), unenhanced=None),
            masses=examine_volume(volume, models)[1],
            lesions=get_masses(case, volume),
            source=case.source,
            is_located=volume.id not in case.unlocated,
        )

    def find_lesion(self, mass: ExaminedMass) -> Lesion | None:
        """Return the lesion that `mass` hits, or None if it is a false mark."""
        center = self.volume.to_patient.inverse(mass.detected.segment.center_mm)
        return next((lesion for lesion in self.lesions if is_hit(lesion, center)), None)

    def score(self, spec: CtSpec) -> ScoredScan:
        """Return the result of `score_scan` under the calibration in `spec`."""
        findings = [build_finding(mass, spec, self.volume.id) for mass in self.masses]
        return score_scan(findings, self.lesions, self.volume)


def calibrate_spec(spec: CtSpec, scans: Sequence[ValidationScan]) -> CtSpec:
    """Return `spec` with its weights, margins, thresholds and bands fitted to `scans`.

    The current weights are the prior, so that few scans move them little.
    """
    pairs = [(mass, scan.find_lesion(mass)) for scan in scans for mass in scan.masses]
    hits = [(mass, lesion) for mass, lesion in pairs if lesion]
    diagnosed = [(mass, lesion) for mass, lesion in hits if lesion.outcome]
    fitted = {
        "detection_weights": fit_logistic_weights(
            [mass.detected.features for mass, _ in pairs],
            [lesion is not None for _, lesion in pairs],
            spec.detection_weights,
            DETECTION_DEVIATIONS,
        ),
        "malignancy_weights": fit_logistic_weights(
            [mass.malignancy_features for mass, _ in diagnosed],
            [lesion.outcome is Outcome.MALIGNANT for _, lesion in diagnosed],
            spec.malignancy_weights,
            MALIGNANCY_DEVIATIONS,
        ),
        "margin_classifier": _fit_margin_classifier(hits) or spec.margin_classifier,
    }
    spec = spec.model_copy(update=fitted)
    scored = [scan.score(spec) for scan in scans]
    froc = compute_scan_froc(scored)
    specific, balanced, sensitive = (
        max(froc.find_threshold(FALSE_MARKS_PER_BREAST[point]), _MIN_THRESHOLDS[point])
        for point in OperatingPoint
    )
    thresholds = {
        "specific_threshold": specific,
        "threshold": balanced,
        "sensitive_threshold": sensitive,
        "fitted_bands": fit_bands(scored, specific=specific, balanced=balanced),
    }
    return spec.model_copy(update=thresholds)


def fit_bands(scans: Sequence[ScoredScan], *, specific: float, balanced: float) -> BandThresholds:
    """Set the bands as mammography does, given the `specific` and `balanced` thresholds.

    A scan may hold several masses. Its highest false mark is therefore taken as a normal breast's
    score, and each cancer as the only one in its breast. A cued breast is never low.
    """
    normal_scores = [scan["false_scores"].max(initial=0) for scan in scans]
    elevated_above = specific
    if len(scans) >= _MIN_SAMPLE_SIZE:
        elevated_above = float(np.quantile(normal_scores, 1 - ELEVATED_NORMAL_FRACTION))
    cancer_scores = sorted(
        max(score, normal_score)
        for scan, normal_score in zip(scans, normal_scores, strict=True)
        for score in scan["score"][
            (scan["malignant"] == 1) & (scan["long_axis_mm"] >= MIN_MASS_LONG_AXIS_MM)
        ]
    )
    low_below = 0.0
    if len(cancer_scores) >= _MIN_SAMPLE_SIZE:
        low_below = cancer_scores[int(MAX_LOW_CANCER_FRACTION * len(cancer_scores))]
    return BandThresholds(
        low_below=min(low_below, balanced), elevated_above=max(elevated_above, balanced)
    )


def _fit_margin_classifier(hits: Sequence[tuple[ExaminedMass, Lesion]]) -> MarginClassifier | None:
    """Fit the margins that enough of `hits` are labeled with; None if there are under three."""
    margins = [lesion.margin for _, lesion in hits]
    terms = sorted(
        {term for term in margins if term and margins.count(term) >= _MIN_MASSES_PER_MARGIN}
    )
    if len(terms) < 3:
        return None
    features = np.array([mass.margin_features for mass, lesion in hits if lesion.margin in terms])
    labels = [terms.index(margin) for margin in margins if margin and margin in terms]
    mean, deviation = features.mean(axis=0), features.std(axis=0) + 1e-9
    model = LogisticRegression(alpha=_MARGIN_PENALTY, max_iter=1000)
    model.fit((features - mean) / deviation, labels)
    weights = model.coef_ / deviation
    return MarginClassifier(
        terms=tuple(terms),
        weights=weights.tolist(),
        intercepts=(model.intercept_ - weights @ mean).tolist(),
    )
