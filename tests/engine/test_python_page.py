import re

import pytest

import breastcad
from tests.support.environment import ROOT

PAGE = (ROOT / "docs" / "python.md").read_text("utf-8")


def test_the_examples_run_and_find_the_simulated_masses():
    names = {}
    for example in re.findall("```python\n(.*?)```", PAGE, re.DOTALL):
        exec(example, names)

    views = {f"{view.side} {view.view}": view for view in names["views"]}
    assert views[names["best"].image_id].masses[0].region.contains((names["row"], names["column"]))
    assert names["scan"].lesions[0].region.contains(names["mass"].region.center)
    assert names["assessment"].density in "abcd"  # The last algorithm to accept the exam.
    descriptors, area = names["descriptors"], names["mask"][names["widest"]].sum()
    assert descriptors["shape.geometry.area"] == pytest.approx(area, rel=0.1)
    assert names["subset"][0] == pytest.approx(descriptors["shape.geometry.circularity"])
    assert names["areas"].of(0).value == pytest.approx(8 / 9)


def test_every_function_that_the_prose_calls_is_exported():
    functions = set(re.findall(r"`(\w+)\(", PAGE))
    assert "odds_by_quintile" in functions
    assert functions <= set(breastcad.__all__)
