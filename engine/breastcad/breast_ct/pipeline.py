"""The breast CT algorithm: from volumes to findings and assessments."""

from collections.abc import Sequence
from dataclasses import replace

from breastcad.breast_ct.enhancement import RegistrationError, register_unenhanced
from breastcad.breast_ct.glandularity import classify_density, measure_glandular_fraction
from breastcad.breast_ct.mass_detection import SearchNetworks, detect_masses
from breastcad.breast_ct.mass_scoring import ExaminedMass, build_finding, examine_mass
from breastcad.breast_ct.nine_views import VIEW_SPACING_MM
from breastcad.breast_ct.normalization import (
    SEARCH_SPACING_MM,
    NormalizedBreast,
    calibrate_gland_level,
    find_breast,
)
from breastcad.breast_ct.spec import CtSpec
from breastcad.characterization.characterizer import Characterizer
from breastcad.core.assessments import Assessment, merge_assessments
from breastcad.core.categories import FindingKind, OperatingPoint
from breastcad.core.errors import UnusableImageError
from breastcad.core.exam import Exam
from breastcad.core.findings import UnsearchedImage, VolumeFinding, VolumeResult
from breastcad.core.images import Volume
from breastcad.core.marks import Mark
from breastcad.core.parallel import map_in_threads


class CtModels(SearchNetworks):
    """The networks that `spec` describes. They implement `Algorithm`."""

    finding_kinds = frozenset({FindingKind.MASS})
    spacings_mm = (SEARCH_SPACING_MM, VIEW_SPACING_MM)

    def __init__(self, spec: CtSpec) -> None:
        super().__init__(spec)
        self.spec = spec
        self.characterizer = Characterizer(spec.characterizer)
        self.eval()

    def accepts(self, exam: Exam) -> bool:
        """Return whether `exam` has a CT volume."""
        return bool(exam.volumes)

    def analyze(
        self, exam: Exam, *, operating_point: OperatingPoint = OperatingPoint.BALANCED
    ) -> VolumeResult:
        """Search each volume of `exam`, and number the lesions across all of them."""
        results, unsearched = [], []
        for volume in exam.volumes:
            try:
                results.append(
                    analyze_volume(volume, self, marks=exam.marks, operating_point=operating_point)
                )
            except UnusableImageError as error:
                unsearched.append(UnsearchedImage(image_id=volume.id, reason=str(error)))
        assessments = merge_assessments(item for result in results for item in result.assessments)
        return VolumeResult(
            findings=_rank_findings([item for result in results for item in result.findings]),
            assessments=tuple(assessments.values()),
            searched_image_ids=tuple(result.searched_image_ids[0] for result in results),
            unsearched=tuple(unsearched),
            evidence=self.spec.evidence,
            operating_point=operating_point,
            unregistered={
                image_id: reason
                for result in results
                for image_id, reason in result.unregistered.items()
            },
        )


def analyze_volume(
    volume: Volume,
    models: CtModels,
    *,
    marks: Sequence[Mark] = (),
    operating_point: OperatingPoint = OperatingPoint.BALANCED,
) -> VolumeResult:
    """Return the masses that `models` detect in `volume`, and one for each of its `marks`.

    If `volume.unenhanced` is set, each mass's enhancement is measured, and counts in its score.

    Raises:
        UnusableImageError: With the reason, if the scan is not of a breast.
    """
    breast, masses = examine_volume(volume, models, marks=marks)
    unregistered = {}
    if volume.unenhanced:
        try:
            unenhanced = register_unenhanced(breast, volume.unenhanced)
        except RegistrationError as error:
            unregistered[volume.id] = str(error)
        else:
            masses = [
                replace(mass, enhancement_hu=unenhanced.measure_enhancement(mass.detected.segment))
                for mass in masses
            ]
    findings = [build_finding(mass, models.spec, volume.id, operating_point) for mass in masses]
    top_score = max((finding.score for finding in findings), default=0.0)
    glandular_fraction = measure_glandular_fraction(breast)
    assessment = Assessment(
        score=top_score,
        band=models.spec.bands.classify(top_score),
        density=classify_density(glandular_fraction),
        glandular_fraction=glandular_fraction,
    )
    breast_assessments = [replace(assessment, side=volume.side)] if volume.side else []
    return VolumeResult(
        findings=_rank_findings(findings),
        assessments=(*breast_assessments, assessment),
        searched_image_ids=(volume.id,),
        evidence=models.spec.evidence,
        operating_point=operating_point,
        unregistered=unregistered,
    )


def examine_volume(
    volume: Volume, models: CtModels, *, marks: Sequence[Mark] = ()
) -> tuple[NormalizedBreast, list[ExaminedMass]]:
    """Run every network on `volume`; return its breast and its masses, which are not yet scored."""
    breast = find_breast(volume)
    if models.spec.gland_contrast:
        breast = calibrate_gland_level(breast)
    own_marks = [mark for mark in marks if mark.image_id == volume.id]
    masses = detect_masses(breast, models, models.spec.detection_weights, own_marks)
    return breast, map_in_threads(
        lambda mass: examine_mass(breast, mass, models.characterizer), masses
    )


def _rank_findings(findings: list[VolumeFinding]) -> tuple[VolumeFinding, ...]:
    """Sort `findings` by descending score, and number their lesions in that order."""
    ranked = sorted(findings, key=lambda finding: -finding.score)
    return tuple(replace(finding, lesion=rank) for rank, finding in enumerate(ranked, start=1))
