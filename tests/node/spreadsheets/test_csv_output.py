import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from breastcad_node.spreadsheets import escape_formula, unescape_formula, write_csv


@pytest.mark.parametrize(
    ("text", "expected"),
    [("=1+1", "'=1+1"), (" =1+1", "' =1+1"), ("a;=1+1", "a;'=1+1"), ("007", "007")],
)
def test_no_cell_of_a_file_starts_a_formula(tmp_path, text, expected):
    write_csv(tmp_path / "table.csv", ["id", "score"], [[text, -1]])
    with (tmp_path / "table.csv").open(newline="") as file:
        assert list(csv.reader(file))[1] == [expected, "-1"]


@given(st.text("a;'=\" \t"))
def test_escaping_is_reversible(text):
    assert unescape_formula(escape_formula(text)) == text


def test_a_table_is_private_and_survives_a_failed_rewrite(tmp_path):
    path = tmp_path / "table.csv"
    write_csv(path, ["id"], [["007"]])
    with pytest.raises(ZeroDivisionError):
        write_csv(path, ["id"], ([1 / divisor] for divisor in (1, 0)))
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text().split() == ["id", "007"]
    assert path.stat().st_mode & 0o777 == 0o600
