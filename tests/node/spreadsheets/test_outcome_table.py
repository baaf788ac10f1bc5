import openpyxl
import pytest

from breastcad.core.cases import Outcome
from breastcad.core.categories import Side
from breastcad_node.spreadsheets.id_index import IdIndex
from breastcad_node.spreadsheets.outcome_table import read_keys, read_outcomes
from breastcad_node.spreadsheets.sheets import TableError
from breastcad_node.spreadsheets.terms import parse_outcome

EXPECTED_ROWS = [("007", Outcome.MALIGNANT, {"reader 1": 4.5}), ("0012", Outcome.NORMAL, {})]


def read_content(tmp_path, content):
    path = tmp_path / "outcomes.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_outcomes(path)


@pytest.mark.parametrize(
    "content",
    [
        "patient_id,outcome,reader 1\n007,malignant,4.5\n0012,normal,\n",
        "\ufeffPatient ID;OUTCOME;reader 1\r\n007;Malignant;4,5\r\n0012;NORMAL;n/a\r\n",
        "Audit, 2024\n\n,,\npatient_id, outcome, reader 1\n 007 , malignant ,4.5\n,,\n0012,normal",
        "MRN\tHistology\treader 1\n007\tIDC\t4B\n0012\tNAD\t\n".encode("utf-16"),
        "sep=\t\routcome\tPatientID\treader 1\rmalignant\t007\t4.5\rnormal\t0012\t\r",
        'patient_id,outcome,reader 1\n="007",malignant,"4,5"\n\'0012,normal,-\n',
        "patient_id;note;outcome;reader 1\n007;Müller;malignant;4,5\n0012;;normal".encode("cp1252"),
        "patient_id,outcome,reader 1\n007,malignant,4.5\npatient_id,outcome,reader 1\n0012,normal",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    table = read_content(tmp_path, content)
    assert [(row.patient, row.outcome, row.readers) for row in table.rows] == EXPECTED_ROWS
    assert table.problems == []


def test_problems_name_the_physical_line_number(tmp_path):
    table = read_content(
        tmp_path,
        'Title\npatient_id,outcome,side,note\n1,benign,left,"two\nlines"\n\n'
        "2,unsure,,\n,normal,,\n3,,,\n4,normal,up,\n",
    )
    assert [(row.line, row.side) for row in table.rows] == [(3, Side.LEFT), (9, None)]
    assert [problem.line for problem in table.problems] == [6, 7, 8, 9]
    assert "'unsure', not normal, benign or malignant" in table.problems[0].message
    assert {row.patient for row in table.invalid_rows} == {"2", "3"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "patient_id and outcome"),
        ("name,result\n1,benign\n", "patient_id and outcome"),
        (b"\xd0\xcf\x11\xe0" * 9, "save it as xlsx or CSV"),
        (b"PK\x03\x04\x00\xff" * 9, "not a readable xlsx"),
        ("patient_id,outcome,Outcome\n1,benign,normal\n", "two columns are named 'outcome'"),
    ],
)
def test_an_ambiguous_or_binary_table_is_rejected(tmp_path, content, cause):
    with pytest.raises(TableError, match=cause):
        read_content(tmp_path, content)


def test_a_workbook_reads_as_it_is_displayed(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    first, second, hidden = map(workbook.create_sheet, ("2023", "2024", "old"))
    for sheet in (first, second, hidden):
        sheet.append(["Screening audit"])
        sheet.append(["Hospital No.", "Accession #", "Laterality (L/R)", "Cancer?", "Remark"])
        sheet.append([42, 1234567890123.0, "Lt", True, "x"])
    first["A3"].number_format = "000000"
    first.append([None, None, "Right breast", "No"])
    first.merge_cells("A3:A4")
    hidden.sheet_state = "hidden"
    workbook.save(tmp_path / "audit.xlsx")

    table = read_outcomes(tmp_path / "audit.xlsx")
    assert [(row.sheet, row.patient, row.study, row.side, row.outcome) for row in table.rows] == [
        ("2023", "000042", "1234567890123", "L", "malignant"),
        ("2023", "000042", "", "R", "normal"),
        ("2024", "42", "1234567890123", "L", "malignant"),
    ]
    assert (table.problems, table.ignored_headings) == ([], ["Remark"])


@pytest.mark.parametrize(
    ("outcome", "texts"),
    [
        (
            "malignant",
            ["IDC", "Invasive ductal carcinoma, grade 2, ER+", "DCIS + papilloma", "B5b"],
        ),
        ("benign", ["Fibroadenoma", "LCIS", "lobular carcinoma in situ", "cyst, no malignancy"]),
        ("normal", ["Negative", "no evidence of malignancy", "Routine recall"]),
    ],
)
def test_pathology_terms_are_understood(outcome, texts):
    assert {parse_outcome(text) for text in texts} == {outcome}


@pytest.mark.parametrize(
    "text", ["?IDC", "history of cancer", "no DCIS", "cancer: negative", "phyllodes", "B4", "1"]
)
def test_a_hedged_or_unknown_diagnosis_is_never_guessed(text):
    with pytest.raises(ValueError, match=text[-1]):
        parse_outcome(text)


def test_readers_columns_give_scores_and_recall_thresholds(tmp_path):
    table = read_content(
        tmp_path,
        "patient,outcome,BI-RADS,Reader A,Reader B,Reader C,Reader name\n"
        "1,benign,0,4C,recall,80,Ann\n2,normal,1,0,no,5,Bo\n3,benign,BI-RADS 4a,2,yes,1,Cy",
    )
    scores = [list(row.readers.values()) for row in table.rows]
    assert scores == [[3.5, 4.75, 1, 80], [1, 3.5, 0, 5], [4.25, 2, 1, 1]]
    assert table.recall_thresholds == {"BI-RADS": 3, "Reader A": 3, "Reader B": 1}
    assert (table.problems, table.ignored_headings) == ([], ["Reader name"])


def test_a_row_with_surplus_cells_is_left_out(tmp_path):
    table = read_content(tmp_path, "patient,outcome,reader\n1,benign,4,5\n")
    assert (table.rows, "has 4 cells" in table.problems[0].message) == ([], True)


def test_a_list_of_studies_needs_no_outcome(tmp_path):
    (tmp_path / "list.csv").write_text("Accession No.;\nA1;\n;note\n")
    keys, problems = read_keys(tmp_path / "list.csv")
    assert ([key.study for key in keys], [problem.line for problem in problems]) == (["A1"], [3])


def test_an_id_without_its_zeros_resolves_only_where_that_is_certain():
    index = IdIndex(["0042", "07", "007", "09", "5", "Ab"], table_ids=["09"])
    table_ids = ("42", "42.0", "aB", "7", "9", "005")
    assert list(map(index.resolve, table_ids)) == ["0042", "0042", "Ab", None, None, None]


def test_full_width_letters_and_a_unit_in_the_cell_are_read(tmp_path):
    def widen(text):
        return "".join(chr(ord(letter) + 0xFEE0) for letter in text)

    path = tmp_path / "outcomes.csv"
    path.write_text(
        f"patient,outcome,reader,pixel_mm\n1,{widen('IDC')},{widen('Recall')},0.07 mm\n", "utf-8"
    )
    (row,) = read_outcomes(path).rows
    assert (row.outcome, row.readers, row.pixel_mm) == ("malignant", {"reader": 1}, 0.07)
