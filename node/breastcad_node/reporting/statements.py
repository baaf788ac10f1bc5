"""The text of a `Report`, written once for every format.

The text is ASCII, which every DICOM character set contains: a result declares the character set
of its source images, in order to keep the patient's name unchanged.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from breastcad.core.categories import FindingKind, OperatingPoint, Side
from breastcad.core.labels import format_score, scale_score
from breastcad_node.reporting.labels import (
    DENSITY_CONCEPTS,
    FORMAT_LABELS,
    KIND_LABELS,
    RESEARCH_USE,
    SIDE_NAMES,
    SOFTWARE_NAME,
    UNSUPPORTED_TARGETS,
)
from breastcad_node.reporting.outcome import Status
from breastcad_node.reporting.report import Lesion, Report, ReportedFinding, UnusedInstance

_SCALE = "Scores run from 0 to 100. They rank suspicion, and do not give the risk of cancer."
_UNSEARCHED_STATUS = {Status.FAILED: "ANALYSIS FAILED", Status.SKIPPED: "NOT SEARCHED"}
_SIDES = (Side.RIGHT, Side.LEFT)
_MAX_LISTED_UIDS = 12
_MAX_DESCRIPTION_LENGTH = 64  # The limit of the value representation LO.
_MAX_LESION_COUNT_LENGTH = 24
_ASCII_SYMBOLS = str.maketrans({"×": "x", "–": "-", "−": "-", "’": "'", "α": "alpha", "σ": "sigma"})


class Topic(StrEnum):
    """The heading of a statement. Each name is also a code value, of at most 16 characters."""

    RESULT = "Result"
    NOT_SEARCHED = "Not searched"
    UNUSED_MARKS = "Marks not used"
    NOT_WRITTEN = "Not written"
    ASSESSMENT = "Assessment"
    FINDING = "Finding"
    DENSITY = "Density"
    ENHANCEMENT = "Enhancement"
    PROBABILITY = "Probability"
    SEARCHED = "Searched"
    NOT_LOOKED_FOR = "Not looked for"
    SYNTHETIC = "Synthetic images"
    SKIPPED = "Left out"
    REPLACES = "Replaces"
    USE = "Use"
    EVIDENCE = "Evidence"
    SOFTWARE = "Software"


WARNING_TOPICS = frozenset({Topic.NOT_SEARCHED, Topic.UNUSED_MARKS, Topic.NOT_WRITTEN})


@dataclass(frozen=True)
class Statement:
    """One paragraph of a report, and the SOP Instance UIDs of the objects that it describes."""

    topic: Topic
    text: str
    uids: tuple[str, ...] = ()

    @property
    def text_with_uids(self) -> str:
        """The text, followed by the first UIDs in parentheses."""
        if not self.uids:
            return self.text
        unlisted_count = len(self.uids) - _MAX_LISTED_UIDS
        suffix = f" and {unlisted_count} more" if unlisted_count > 0 else ""
        return to_ascii(f"{self.text} ({', '.join(self.uids[:_MAX_LISTED_UIDS])}{suffix})")


def build_statements(report: Report) -> list[Statement]:
    """Return the whole of `report` as paragraphs, the most important first."""
    statements = (
        Statement(Topic.RESULT, build_headline(report)),
        *_describe_warnings(report),
        *_describe_results(report),
        *_describe_inputs(report),
        *_describe_provenance(report),
    )
    return [
        Statement(item.topic, to_ascii(item.text), tuple(filter(None, item.uids)))
        for item in statements
    ]


def join_statements(statements: Iterable[Statement]) -> str:
    """Return `statements` as one DICOM text value, with a line for each."""
    return "\r\n".join(f"{item.topic}: {item.text_with_uids}" for item in statements)


def build_headline(report: Report) -> str:
    """Return the first line: whatever was not searched, and the number of lesions marked."""
    if not report.analyzed:
        targets = _join_targets(report.looks_for, "or")
        return (
            f"{_UNSEARCHED_STATUS[report.status]}. Nothing was searched for {targets}: "
            "this is not a normal result."
        )
    searched_kinds = set(report.looks_for) - _find_excluded_kinds(report)
    lesions = _count_lesions([lesion.best for lesion in report.lesions])
    lesions = lesions or "no " + " or ".join(
        labels.singular for kind, labels in KIND_LABELS.items() if kind in searched_kinds
    )
    if report.partial:
        gaps = _capitalize(describe_gaps(report))
        sentences = [f"PARTIAL RESULT. {gaps}; {lesions} marked on the rest."]
    else:
        sentences = [_to_sentence(f"{lesions} marked")]
    absent_sides = [side for side in _SIDES if not report.breasts[side].imaged]
    sides = {item.side for item in report.series} | {gap.side for gap in report.not_searched}
    if len(absent_sides) == 1 and None not in sides:
        sentences.append(f"No image of the {SIDE_NAMES[absent_sides[0]]} was received.")
    if report.unplaced_marks:
        sentences.append("A radiologist's mark could not be used.")
    return " ".join(sentences)


def build_series_description(
    report: Report, subject: str, findings: Sequence[ReportedFinding] | None = None
) -> str:
    """Return at most 64 characters for a PACS list, beginning with band, score and side.

    Args:
        subject: The content of the series, such as "Summary" or "LCC".
        findings: The findings of a series that contains only some of the report's.
    """
    if findings is None:
        findings = [lesion.best for lesion in report.lesions]
    parts = []
    if report.exam_band and report.exam_score is not None:
        score = scale_score(report.exam_score)
        parts.append(f"{report.exam_band.title()} {score} {report.exam_side or ''}".rstrip())
    series = subject if report.version == 1 else f"{subject} v{report.version}"
    # Viewers truncate descriptions, so only a warning precedes the name of the series.
    if not report.analyzed:
        parts += [_UNSEARCHED_STATUS[report.status], series]
    elif report.partial:
        parts += [_abbreviate_gaps(report), series]
    elif len(lesions := _count_lesions(findings)) > _MAX_LESION_COUNT_LENGTH:
        parts += [series, _count_nouns(len(findings), "lesion")]
    else:
        parts += [series, lesions or "no marks"]
    text = ", ".join(parts)
    candidates = (f"{text} ({RESEARCH_USE})", f"{text} (research)", f"{text} RUO")
    return next(
        (item for item in candidates if len(item) <= _MAX_DESCRIPTION_LENGTH),
        text[:_MAX_DESCRIPTION_LENGTH],
    )


def describe_gaps(report: Report) -> str:
    """Return a clause that names whatever was imaged and not searched. `report` must have a gap."""
    subjects, count = [], 0
    for side in _SIDES:
        breast = report.breasts[side]
        if breast.not_searched and breast.searched:
            names = sorted({name for gap in breast.not_searched for name in gap.images})
            suffix = f" ({', '.join(names)})" if names else ""
            subjects.append(f"part of the {SIDE_NAMES[side]}{suffix}")
        elif breast.not_searched:
            subjects.append(f"the {SIDE_NAMES[side]}")
    if gaps := [gap for gap in report.not_searched if gap.side is None]:
        count = sum(len(gap.sop_instance_uids) for gap in gaps)
        images = f"{_count_nouns(count, 'image')} of unknown side"
        subjects.append(images if count else f"part of a {SIDE_NAMES[None]}")
    verb = "were" if len(subjects) > 1 or count > 1 else "was"
    return f"{_join_words(subjects, 'and')} {verb} not searched"


def describe_assessment(report: Report) -> str | None:
    """Return the exam's band and score and each breast's score, or None without an exam score."""
    if report.exam_band is None or report.exam_score is None:
        return None
    sentences = [f"{report.exam_band.title()}: exam score {format_score(report.exam_score)}."]
    for side in _SIDES:
        breast, name = report.breasts[side], _capitalize(SIDE_NAMES[side])
        if breast.score is not None:
            extent = " on the part searched" if breast.not_searched else ""
            sentences.append(f"{name} {scale_score(breast.score)}{extent}.")
        elif breast.imaged:
            sentences.append(f"{name} not searched.")
    return " ".join(sentences)


def describe_lesion(lesion: Lesion) -> str:
    """Return one sentence, in BI-RADS terms, that a radiologist could dictate."""
    best = lesion.best
    size_source = next((view for view in lesion.findings if view.long_axis_mm), best)
    size = _format_size(size_source)
    noun = " ".join(filter(None, (size, best.shape, KIND_LABELS[best.kind].singular)))
    margin = f" with {best.margin} margins" if best.margin else ""
    clauses = [f"{noun}{margin} in the {SIDE_NAMES[best.side]}", best.location]
    if best.depth:
        clauses.append(f"{best.depth} depth")
    if best.nipple_distance_mm is not None:
        clauses.append(f"{best.nipple_distance_mm:.0f} mm from the nipple")
    if best.volume_mm3:
        clauses.append(f"volume {best.volume_mm3:.0f} mm3")
    if best.enhancement_hu is not None:
        clauses.append(f"enhancement {round(best.enhancement_hu)} HU")
    if best.calcification_count:
        clauses.append(f"with {_count_nouns(best.calcification_count, 'calcification')}")
    if best.mass_lesion:
        clauses.append(f"within {KIND_LABELS[FindingKind.MASS].title} {best.mass_lesion}")
    if not size:
        clauses.append("not outlined or measured")
    clauses.append(f"seen on {_join_words(lesion.image_names, 'and')}")
    sentence = (
        f"{best.name}: {', '.join(filter(None, clauses))}; score {scale_score(lesion.score)}."
    )
    origin = (
        " Indicated by a radiologist, and so shown whatever its score." if lesion.marked else ""
    )
    return to_ascii(sentence + origin)


def describe_scope(kinds: Iterable[FindingKind]) -> str:
    """Return a sentence that names the signs that are searched for, and those that are not."""
    included = set(kinds)
    excluded = [labels.search_target for k, labels in KIND_LABELS.items() if k not in included]
    others = _join_words([*excluded, *UNSUPPORTED_TARGETS], "or")
    return f"Looks for {_join_targets(included, 'and')} only, not {others}."


def build_finding_label(report: Report, finding: ReportedFinding) -> str:
    """Return a label that is short enough to display over the image."""
    size = f"{finding.long_axis_mm:.0f} mm, " if finding.long_axis_mm else ""
    return f"{finding.name}: {size}score {scale_score(report.get_lesion_score(finding))}"


def to_ascii(text: str) -> str:
    """Return `text` as one line of printable ASCII."""
    decomposed = unicodedata.normalize("NFKD", text.translate(_ASCII_SYMBOLS))
    return re.sub("[^ -~]", "", " ".join(decomposed.split()))


def _describe_warnings(report: Report) -> Iterator[Statement]:
    for gap in report.not_searched:
        count = _count_nouns(len(gap.sop_instance_uids), "image")
        images = ", ".join(gap.images) or count
        text = _to_sentence(f"{SIDE_NAMES[gap.side]}, {images}: {gap.reason}")
        yield Statement(Topic.NOT_SEARCHED, text, gap.sop_instance_uids)
    yield from _describe_by_reason(Topic.UNUSED_MARKS, report.unplaced_marks)
    for result_format, reason in report.failed_formats.items():
        yield Statement(
            Topic.NOT_WRITTEN, _to_sentence(f"{FORMAT_LABELS[result_format]}: {reason}")
        )


def _describe_results(report: Report) -> Iterator[Statement]:
    if assessment := describe_assessment(report):
        yield Statement(Topic.ASSESSMENT, assessment)
    for lesion in report.lesions:
        yield Statement(Topic.FINDING, describe_lesion(lesion))
    if report.density:
        meaning = DENSITY_CONCEPTS[report.density].meaning.lower()
        if (fraction := report.glandular_fraction) is not None:
            meaning += f"; glandular fraction {fraction:.0%} on CT"
        yield Statement(Topic.DENSITY, f"BI-RADS {report.density}, {meaning}.")
    for series in report.series:
        if series.enhancement_failure or (series.contrast and not series.unenhanced_series_uid):
            reason = series.enhancement_failure or "no series without contrast agent was read"
            yield Statement(Topic.ENHANCEMENT, f"Not measured on {series.name}: {reason}.")
    for modality, probability in (report.cancer_probability or {}).items():
        text = f"Probability of cancer in this exam, by {modality}: {probability:.0%}."
        yield Statement(Topic.PROBABILITY, f"{text} {report.probability_basis.get(modality, '')}")


def _describe_inputs(report: Report) -> Iterator[Statement]:
    names = report.image_names
    searched = [names[image.sop_instance_uid] for image in report.images] + [
        f"{item.name} ({SIDE_NAMES[item.side]}, {item.slices} slices)" for item in report.series
    ]
    if searched and report.operating_point:
        number = OperatingPoint[report.operating_point.upper()]
        searched.append(f"at operating point {number} ({report.operating_point})")
    if searched:
        yield Statement(Topic.SEARCHED, _to_sentence(", ".join(searched)))
    for item in report.not_looked_for:
        text = f"{_join_targets(item.kinds, 'and')} on {', '.join(item.images)}: {item.reason}"
        yield Statement(Topic.NOT_LOOKED_FOR, _to_sentence(text))
    if synthetic := [names[image.sop_instance_uid] for image in report.images if image.synthetic]:
        text = f"{', '.join(synthetic)}: synthetic 2D was analysed, for lack of a true 2D image."
        yield Statement(Topic.SYNTHETIC, text)
    described = {
        *((uid, gap.reason) for gap in report.not_searched for uid in gap.sop_instance_uids),
        *((item.sop_instance_uid, item.reason) for item in report.unplaced_marks),
    }
    others = (i for i in report.skipped if (i.sop_instance_uid, i.reason) not in described)
    yield from _describe_by_reason(Topic.SKIPPED, others)


def _describe_provenance(report: Report) -> Iterator[Statement]:
    if report.version > 1:
        text = f"This is version {report.version}. It replaces every earlier result of the study."
        yield Statement(Topic.REPLACES, text, report.replaces)
    yield Statement(Topic.USE, f"For {RESEARCH_USE}. {describe_scope(report.looks_for)} {_SCALE}")
    yield Statement(Topic.EVIDENCE, report.evidence or "None: no model gave a result.")
    software = f"{SOFTWARE_NAME} {report.software_version}, model bundle {report.bundle}."
    yield Statement(Topic.SOFTWARE, software)


def _describe_by_reason(topic: Topic, instances: Iterable[UnusedInstance]) -> Iterator[Statement]:
    groups = defaultdict(list)
    for instance in instances:
        groups[instance.reason].append(instance.sop_instance_uid)
    for reason, uids in groups.items():
        text = _to_sentence(f"{_count_nouns(len(uids), 'object')}: {reason}")
        yield Statement(topic, text, tuple(uids))


def _find_excluded_kinds(report: Report) -> set[FindingKind]:
    """Return the kinds that were not looked for on some image, whose absence is not claimed."""
    excluded = {kind for item in report.not_looked_for for kind in item.kinds}
    return excluded if set(report.looks_for) - excluded else set()


def _abbreviate_gaps(report: Report) -> str:
    """At most one breast is entirely unsearched, unless a series of unknown side was searched."""
    breasts = report.breasts
    if sides := [side for side in _SIDES if breasts[side].imaged and not breasts[side].searched]:
        return f"PARTIAL {'+'.join(sides)} not searched"
    sides = [side for side in _SIDES if breasts[side].not_searched]
    return f"PARTIAL search of {'+'.join(sides)}" if sides else "PARTIAL search"


def _format_size(finding: ReportedFinding) -> str:
    axes_mm = [f"{mm:.0f}" for mm in (finding.long_axis_mm, finding.short_axis_mm) if mm]
    return f"{' x '.join(axes_mm)} mm" if axes_mm else ""


def _count_lesions(findings: Iterable[ReportedFinding]) -> str:
    counts = Counter(finding.kind for finding in findings)
    return " and ".join(
        _count_nouns(counts[kind], labels.singular, labels.plural)
        for kind, labels in KIND_LABELS.items()
        if counts[kind]
    )


def _count_nouns(count: int, singular: str, plural: str | None = None) -> str:
    return f"1 {singular}" if count == 1 else f"{count} {plural or singular + 's'}"


def _join_targets(kinds: Iterable[FindingKind], conjunction: str) -> str:
    included = set(kinds)
    targets = [labels.search_target for kind, labels in KIND_LABELS.items() if kind in included]
    return _join_words(targets, conjunction)


def _join_words(words: Sequence[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def _capitalize(text: str) -> str:
    return text[:1].upper() + text[1:]


def _to_sentence(clause: str) -> str:
    return f"{_capitalize(clause).rstrip('.')}."
