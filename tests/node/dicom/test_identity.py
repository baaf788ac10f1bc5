"""Patients are compared by meaning."""

import pytest

from breastcad_node.dicom.identity import is_same_patient, list_differences, parse_patient


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("MÜLLER^ANNA", "MULLER^ANNA", True),
        ("Müller^Anna", "MUELLER^ANNA^^^", True),
        ("MU\u0308LLER^ANNA", "MÜLLER^ANNA", True),
        ("MÜLLER^ANNA", "MÜLLER^ANNA".encode().decode("latin-1"), True),
        ("MÜLLER^ANNA", "M\ufffdLLER^ANNA", True),
        ("Wałęsa^Danuta", "WA??SA^DANUTA", True),
        ("Wałęsa^Danuta", "WALESA^DANUTA", True),
        ("Sørensen^Liv", "SORENSEN", True),
        ("O'Brien^Mary-Ann^J", "OBRIEN^MARY ANN", True),
        ("Иванова^Анна", "Иванова^Анна".upper(), True),
        ("Иванова^Анна", "IVANOVA^ANNA", True),
        ("Yamada^Hana=山田^花", "YAMADA^HANA", True),
        ("Иванова^Анна", "Петрова^Анна", False),
        ("Παππά^Μαρία", "Παππά^Ελένη", False),
        ("王^芳", "汪^芳", False),
        ("=山田^花", "=田中^花", False),
        ("MÜLLER^ANNA", "MÖLLER^ANNA", False),
        ("M?LLER^ANNA", "MEYER^ANNA", False),
    ],
)
def test_names_are_compared_by_meaning(first, second, is_same):
    patients = [parse_patient("1", name, "") for name in (first, second)]
    assert is_same_patient(*patients) is is_same
    assert is_same_patient(*patients[::-1]) is is_same


def test_differences_are_named_and_empty_values_match():
    patient = parse_patient("p1", "A^B", "1970-01-02")
    assert list_differences(patient, parse_patient("P1 ", "", "19700102")) == []
    assert list_differences(patient, parse_patient("", "A^B", "00000000")) == []
    other = parse_patient("p2", "A^C", "19700103")
    assert list_differences(patient, other) == ["patient ID", "name", "birth date"]
