import re
from importlib.util import find_spec

from breastcad import Bundle
from tests.support.environment import ROOT

PAGE = (ROOT / "docs" / "performance.md").read_text("utf-8")


def test_every_benchmark_that_the_page_names_exists():
    modules = set(re.findall(r"python -m ([\w.]+)", PAGE))
    assert modules
    assert [module for module in modules if find_spec(module) is None] == []


def test_the_headline_is_the_bundles_out_of_fold_sensitivity_at_the_default_point():
    figures = Bundle.load().manifest.provenance["mammography"].figures
    measure = "Balanced point: cancer breasts marked"
    expected = next(figure for figure in figures if figure.measure == measure)
    first_interval = re.search(r"\d\.\d\d \(.*?\)", PAGE)[0]
    assert first_interval == str(expected)
