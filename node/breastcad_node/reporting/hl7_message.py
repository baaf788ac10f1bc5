"""Renders a notification as HL7 v2.5.1 ORU^R01 messages. docs/conformance.md lists the fields."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from breastcad.core.categories import Band, Side
from breastcad.core.labels import scale_score
from breastcad_node.reporting.labels import (
    BREAST_CONCEPTS,
    DENSITY_CONCEPTS,
    ENHANCEMENT_CONCEPT,
    HOUNSFIELD_UNIT,
    KIND_LABELS,
    LOCAL_SCHEME,
    MARGIN_CONCEPTS,
    SHAPE_CONCEPTS,
    SIDE_NAMES,
    SOFTWARE_NAME,
    Concept,
)
from breastcad_node.reporting.notification import Notification, Order
from breastcad_node.reporting.report import Lesion, Report
from breastcad_node.reporting.statements import build_headline, build_statements, describe_lesion

# HL7 v2.5.1 section 2.7. A control character would end a segment or the MLLP frame.
_ESCAPES = str.maketrans(
    {chr(code): f"\\X{code:02X}\\" for code in range(0x20)}
    | {"|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\", "\\": "\\E\\"}
)
_ABNORMAL_FLAGS: Mapping[Band | None, str] = {Band.ELEVATED: "A"}
_WITHDRAWAL_TEXT = "The earlier result is withdrawn: its images belong to another patient or order."

# One text, or the components of a composite value.
type _Field = str | Sequence[str]


@dataclass(frozen=True)
class MessageHeader:
    """MSH-4, MSH-5 and MSH-6."""

    sending_facility: str = ""
    receiving_application: str = ""
    receiving_facility: str = ""


@dataclass(frozen=True)
class Hl7Message:
    """An encoded message, and the MSH-10 that its acknowledgment must repeat."""

    control_id: str
    text: str


@dataclass(frozen=True)
class _Observation:
    value_type: str
    concept: Concept
    value: _Field
    sub_id: str = ""
    unit: _Field = ""
    flag: str = ""


def build_messages(
    notification: Notification, header: MessageHeader, *, is_correction: bool
) -> list[Hl7Message]:
    """Return the result's message, preceded by a withdrawal if it has moved to another order."""
    status, messages = "C" if is_correction else "F", []
    # MSH-10 has at most 20 characters.
    control_id = notification.id[:19]
    if is_correction and (previous := notification.previous_order):
        withdrawal = _Observation("TX", _get_local_code("RESULT", "Result"), _WITHDRAWAL_TEXT)
        segments = _build_order_segments(notification, previous, status)
        segments += _build_observation_segments([withdrawal], "W")
        messages.append(_build_message(notification, header, f"{control_id}W", segments))
    segments = _build_order_segments(notification, notification, status)
    segments += _build_observation_segments(_list_observations(notification), status)
    return [*messages, _build_message(notification, header, control_id, segments)]


def _build_message(
    notification: Notification, header: MessageHeader, control_id: str, segments: Sequence[str]
) -> Hl7Message:
    fields: dict[int, _Field] = {
        3: SOFTWARE_NAME,
        4: header.sending_facility,
        5: header.receiving_application,
        6: header.receiving_facility,
        7: _format_time(notification),
        9: ("ORU", "R01", "ORU_R01"),
        10: control_id,
        11: "P",
        12: "2.5.1",
        18: "UNICODE UTF-8",
    }
    # MSH-1 and MSH-2 are the delimiters themselves.
    first = _encode_segment("MSH|^~\\&", {number - 2: value for number, value in fields.items()})
    return Hl7Message(control_id, "".join(f"{segment}\r" for segment in (first, *segments)))


def _build_order_segments(notification: Notification, order: Order, status: str) -> list[str]:
    # DICOM puts the prefix before the suffix, and HL7 after it.
    family, given, middle, prefix, suffix, *_ = (
        *order.patient_name.strip("=").partition("=")[0].split("^"),
        *[""] * 4,
    )
    patient: dict[int, _Field] = {
        1: "1",
        3: order.patient_id,
        5: (family, given, middle, suffix, prefix),
        7: _format_date(order.patient_birth_date),
    }
    request: dict[int, _Field] = {
        1: "1",
        3: order.accession_number,
        4: _format_code(_get_local_code("CAD", "Breast CAD result, research use only")),
        7: _format_date(order.study_date),
        18: order.accession_number,
        22: _format_time(notification),
        24: "RAD",
        25: status,
    }
    return [_encode_segment("PID", patient), _encode_segment("OBR", request)]


def _build_observation_segments(observations: Iterable[_Observation], status: str) -> list[str]:
    return [
        _encode_segment(
            "OBX",
            {
                1: str(number),
                2: each.value_type,
                3: _format_code(each.concept),
                4: each.sub_id,
                5: each.value,
                6: each.unit,
                8: each.flag,
                11: status,
            },
        )
        for number, each in enumerate(observations, start=1)
    ]


def _list_observations(notification: Notification) -> Iterator[_Observation]:
    report = notification.report
    study = Concept("113014", "DCM", "Study")
    yield _Observation("ST", study, notification.study_instance_uid)
    yield _Observation("TX", _get_local_code("RESULT", "Result"), build_headline(report))
    coverage = "partial" if report.partial else "complete"
    coverage = coverage if report.analyzed else "none"
    yield _Observation("CWE", _get_local_code("COVERAGE", "Coverage"), _format_term(coverage))
    yield from _list_assessments(report)
    for lesion in report.lesions:
        yield from _describe_lesion(lesion)
    for number, statement in enumerate(build_statements(report), start=1):
        text = f"{statement.topic}: {statement.text}"
        yield _Observation(
            "TX", Concept("18748-4", "LN", "Diagnostic imaging study"), text, str(number)
        )


def _list_assessments(report: Report) -> Iterator[_Observation]:
    if band := report.exam_band:
        flag = _ABNORMAL_FLAGS.get(band, "")
        yield _Observation(
            "CWE", _get_local_code("BAND", "Exam band"), _format_term(band), flag=flag
        )
    yield from _describe_score(_get_local_code("SCORE", "Exam score"), report.exam_score)
    for side in (Side.RIGHT, Side.LEFT):
        concept = _get_local_code(f"SCORE_{side}", f"Score of the {SIDE_NAMES[side]}")
        yield from _describe_score(concept, report.breasts[side].score)
    if report.density:
        concept = Concept("129715009", "SCT", "Breast composition")
        yield _Observation("CWE", concept, _format_code(DENSITY_CONCEPTS[report.density]))
    if (fraction := report.glandular_fraction) is not None:
        concept = _get_local_code("GLANDULARITY", "Glandular fraction")
        yield _Observation("NM", concept, f"{100 * fraction:.1f}", unit=("%", "percent", "UCUM"))


def _describe_lesion(lesion: Lesion) -> Iterator[_Observation]:
    best, sub_id = lesion.best, str(lesion.best.lesion)
    codes = {
        Concept("121071", "DCM", "Finding"): KIND_LABELS[best.kind].finding,
        Concept("363698007", "SCT", "Finding Site"): BREAST_CONCEPTS[best.side],
        Concept("107644003", "SCT", "Shape"): SHAPE_CONCEPTS[best.shape] if best.shape else None,
        Concept("111037", "DCM", "Margins"): MARGIN_CONCEPTS[best.margin] if best.margin else None,
    }
    for concept, value in codes.items():
        if value:
            yield _Observation("CWE", concept, _format_code(value), sub_id)
    if best.long_axis_mm:
        concept, unit = Concept("103339001", "SCT", "Long axis"), ("mm", "millimeter", "UCUM")
        yield _Observation("NM", concept, f"{best.long_axis_mm:.1f}", sub_id, unit)
    if best.enhancement_hu is not None:
        text, hu = f"{best.enhancement_hu:.1f}", _format_code(HOUNSFIELD_UNIT)
        yield _Observation("NM", ENHANCEMENT_CONCEPT, text, sub_id, hu)
    numbers = {
        Concept("111038", "DCM", "Number of calcifications"): best.calcification_count,
        _get_local_code("MASS_LESION", "Within the mass of this number"): best.mass_lesion,
    }
    for concept, number in numbers.items():
        if number:
            yield _Observation("NM", concept, str(number), sub_id)
    yield from _describe_score(
        _get_local_code("LESION_SCORE", "Lesion score"), lesion.score, sub_id
    )
    concept = _get_local_code("LESION_TEXT", "Lesion description")
    yield _Observation("TX", concept, describe_lesion(lesion), sub_id)


def _describe_score(
    concept: Concept, score: float | None, sub_id: str = ""
) -> Iterator[_Observation]:
    if score is not None:
        yield _Observation("NM", concept, str(scale_score(score)), sub_id, ("{score}", "", "UCUM"))


def _get_local_code(value: str, meaning: str) -> Concept:
    return Concept(value, LOCAL_SCHEME, meaning)


def _format_term(term: str) -> _Field:
    return _format_code(_get_local_code(term, term.capitalize()))


def _format_code(concept: Concept) -> _Field:
    return concept.value, concept.meaning, concept.scheme


def _format_time(notification: Notification) -> str:
    return notification.created_at.strftime("%Y%m%d%H%M%S%z")


def _format_date(dicom_date: str) -> str:
    """Omit a malformed date, for which a receiver would reject the whole message."""
    digits = dicom_date.replace(".", "")
    return digits if re.fullmatch("[0-9]{8}", digits) else ""


def _encode_segment(name: str, fields: Mapping[int, _Field]) -> str:
    values = (fields.get(number, "") for number in range(1, max(fields) + 1))
    return "|".join((name, *map(_encode_field, values)))


def _encode_field(field: _Field) -> str:
    components = [field] if isinstance(field, str) else field
    return "^".join(component.translate(_ESCAPES) for component in components).rstrip("^")
