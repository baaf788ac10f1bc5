"""Patient identity, compared by meaning and not by encoding."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass

from anyascii import anyascii
from pydicom import Dataset

from breastcad_node.dicom.attributes import get_text

_UMLAUT_DIGRAPHS = str.maketrans({"Ä": "AE", "Ö": "OE", "Ü": "UE", "Ø": "OE", "Å": "AA"})
_IDEOGRAPHS = re.compile("[\u3400-\u9fff]")


@dataclass(frozen=True)
class Patient:
    """The identifying attributes of a patient. One that the header does not state is empty.

    Attributes:
        name: The decoded Person Name, with its `^` and `=` delimiters.
        birth_date: Digits only.
    """

    id: str
    name: str
    birth_date: str


def parse_patient(patient_id: str, name: str, birth_date: str) -> Patient:
    """Build a `Patient` from the decoded values of Patient ID, Name and Birth Date."""
    with suppress(UnicodeError):  # UTF-8 that was declared, and so decoded, as Latin-1.
        name = name.encode("latin-1").decode("utf-8")
    groups = (group.rstrip("^ ") for group in unicodedata.normalize("NFKC", name).split("="))
    digits = re.sub("[^0-9]", "", birth_date)
    return Patient(
        patient_id.strip(), "=".join(groups).rstrip("="), digits if digits.strip("0") else ""
    )


def get_patient(header: Dataset) -> Patient:
    """Return the patient that `header` states."""
    keywords = ("PatientID", "PatientName", "PatientBirthDate")
    return parse_patient(*(get_text(header, keyword) for keyword in keywords))


def list_differences(first: Patient, second: Patient) -> list[str]:
    """Name the attributes in which two patients differ. An empty value matches any other."""
    is_different = {
        "patient ID": first.id and second.id and first.id.casefold() != second.id.casefold(),
        "name": not _is_same_name(first.name, second.name),
        "birth date": len({first.birth_date, second.birth_date} - {""}) > 1,
    }
    return [attribute for attribute, differs in is_different.items() if differs]


def is_same_patient(first: Patient, second: Patient) -> bool:
    """Whether the ID, family name, given name and birth date agree wherever both are stated."""
    return not list_differences(first, second)


def _is_same_name(first: str, second: str) -> bool:
    """Compare the family and given names of the alphabetic, ideographic and phonetic groups."""
    return all(
        _is_same_component(*components)
        for groups in zip(first.split("="), second.split("="), strict=False)
        for components in zip(*(group.split("^")[:2] for group in groups), strict=False)
    )


def _is_same_component(first: str, second: str) -> bool:
    """Ignore case, punctuation, diacritics and script. `?` matches a character that was lost."""
    if _IDEOGRAPHS.search(first) and _IDEOGRAPHS.search(second):  # Homophones are other names.
        return first.replace(" ", "") == second.replace(" ", "")
    return any(
        not (one and other) or _matches_with_wildcards(one, other)
        for one in _list_spellings(first)
        for other in _list_spellings(second)
    )


def _list_spellings(component: str) -> set[str]:
    upper = component[:64].upper().replace("\ufffd", "?")
    spellings = (anyascii(text).upper() for text in (upper, upper.translate(_UMLAUT_DIGRAPHS)))
    return {re.sub("[^A-Z0-9?]", "", spelling) for spelling in spellings}


def _matches_with_wildcards(first: str, second: str) -> bool:
    """A run of `?` matches up to two letters for each lost byte, as transliteration expands."""

    def build_pattern(spelling: str) -> str:
        return re.sub(r"\?+", lambda run: f".{{1,{2 * len(run[0])}}}", spelling, count=4).replace(
            "?", "."
        )

    return bool(
        re.fullmatch(build_pattern(first), second) or re.fullmatch(build_pattern(second), first)
    )
