import re

from breastcad.bundle.manifest import AlgorithmEntry
from tests.support.environment import ROOT

PAGE = (ROOT / "docs" / "models.md").read_text("utf-8")


def test_python_examples_run_and_list_each_algorithm(capsys):
    namespace = {}
    for example in re.findall("```python\n(.*?)```", PAGE, re.DOTALL):
        exec(example, namespace)
    bundle, output = namespace["bundle"], capsys.readouterr().out
    assert all(f"{bundle.label} {name} " in output for name in bundle.algorithms)


def test_every_manifest_entry_key_is_documented():
    assert [name for name in AlgorithmEntry.model_fields if f"| `{name}` |" not in PAGE] == []
