"""The columns of an outcome table, and the headings that each is known by."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from breastcad.core.cases import Outcome
from breastcad.core.categories import View
from breastcad_node.spreadsheets import terms

KEY_FIELDS = ("patient", "study_uid", "accession")


@dataclass(frozen=True)
class Column:
    """A field of a row, the parser of its cells, and a description of a valid cell."""

    field: str
    parse: Callable[[str], Any] = str
    expected: str = ""


_DIAGNOSIS = Column("outcome", terms.parse_outcome, "normal, benign or malignant, or a diagnosis")
_NUMBER, _FLAG = "a number", "1 or 0"
READER_SCORE = Column("readers", terms.parse_reader_score, "a number or a recall decision")
READER_BIRADS = Column("readers", terms.parse_birads, "a BI-RADS category")

# For each field, the first of these normalized headings that a table has is used.
_COLUMNS = (
    (
        "patientid patient patid ptid pid mrn medicalrecord hospital hospitalid patientmrn "
        "subjectid subject id1",
        Column("patient"),
    ),
    ("studyuid studyinstanceuid studyiuid", Column("study_uid")),
    ("accession accessionid acc accn study studyid", Column("accession")),
    ("outcome finaloutcome", _DIAGNOSIS),
    (
        "malignant malignancy",
        Column("outcome", partial(terms.parse_cancer_flag, negative_outcome=Outcome.BENIGN), _FLAG),
    ),
    (
        "cancer breastcancer",
        Column("outcome", partial(terms.parse_cancer_flag, negative_outcome=Outcome.NORMAL), _FLAG),
    ),
    (
        "finaldiagnosis diagnosis finalpathology pathology pathologyresult histology "
        "histopathology biopsyresult classification groundtruth truth result label",
        _DIAGNOSIS,
    ),
    (
        "side laterality breastside cancerside lesionside leftright leftorrightbreast lr breast",
        Column("side", terms.parse_side, "left, right or both"),
    ),
    ("file image filename", Column("file")),
    ("mask", Column("mask")),
    ("view imageview", Column("view", lambda text: View(text.upper()), "a view such as CC or MLO")),
    ("pixelmm", Column("pixel_mm", terms.parse_millimeters, _NUMBER)),
    ("rowmm", Column("row_mm", terms.parse_millimeters, _NUMBER)),
    ("colmm columnmm", Column("column_mm", terms.parse_millimeters, _NUMBER)),
    ("scanner machine machineid", Column("scanner")),
    (
        "density breastdensity biradsdensity densitybirads acrdensity composition tissue",
        Column("density", terms.parse_density),
    ),
    ("age patientage ageatexam ageatscreening", Column("age", terms.parse_age, "an age in years")),
    (
        "intervalcancer interval detection detectionmode modeofdetection",
        Column("is_interval", terms.parse_interval, "yes or no, or interval or screen-detected"),
    ),
)
_READER_HEADING = re.compile(
    r"(first|second|1st|2nd)?(reader|radiologist).*|.*birads.*|.*recall(ed)?|assessment|r[12]"
)
# A column of readers' names or numbers holds no opinion.
_READER_IDENTITY = re.compile(r".*(name|id|initials|date|comments?|notes?)")


def find_columns(header: Sequence[str]) -> dict[int, Column]:
    """Return the known columns of `header`, by index."""
    names = [normalize_heading(heading) for heading in header]
    indices: dict[str, int] = {}
    columns = {}
    for headings, column in _COLUMNS:
        for name in headings.split():
            if name in names and column.field not in indices:
                indices[column.field] = names.index(name)
                columns[names.index(name)] = column
    # Beside another key, a bare "ID" is often a row number.
    if "id" in names and not indices.keys() & KEY_FIELDS:
        columns[names.index("id")] = Column("patient")
    for index, name in enumerate(names):
        is_opinion = _READER_HEADING.fullmatch(name) and not _READER_IDENTITY.fullmatch(name)
        if is_opinion and index not in columns and "density" not in name:
            is_birads = re.search("(?i)bi.?rads|^assessment$", header[index])
            columns[index] = READER_BIRADS if is_birads else READER_SCORE
    return columns


def normalize_heading(heading: str) -> str:
    """Return `heading` in lower case, without punctuation, a bracketed remark or a final "No."."""
    words = re.sub(r"\(.*?\)|\[.*?\]|\b[ly]/[rn]\b", "", heading.lower())
    return re.sub("(?<=.{3})(number|num|no|nr)$", "", re.sub("[^a-z0-9]", "", words))
