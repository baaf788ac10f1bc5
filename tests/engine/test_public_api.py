import inspect
import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import breastcad

RELEASE_SIGNATURES = json.loads(
    (Path(__file__).with_name("release_0_1_0") / "signatures.json").read_bytes()
)


@pytest.mark.parametrize("name", RELEASE_SIGNATURES)
def test_names_documented_in_0_1_0_keep_their_signatures(name):
    target = pkgutil.resolve_name(f"breastcad:{name}")
    if RELEASE_SIGNATURES[name] is None:
        assert name in breastcad.__all__
        return
    expected = RELEASE_SIGNATURES[name].split()
    actual = [
        f"{item.name}:{item.kind.name}{'' if item.default is item.empty else '='}"
        for item in inspect.signature(target).parameters.values()
    ]
    assert actual[: len(expected)] == expected
    assert all(added.endswith("=") for added in actual[len(expected) :])


def test_every_export_resolves_to_an_object_other_than_a_module():
    assert [name for name in dir(breastcad) if inspect.ismodule(getattr(breastcad, name))] == []


def test_unknown_name_raises_import_error():
    with pytest.raises(ImportError, match="no_such_name"):
        from breastcad import no_such_name  # noqa: F401


@pytest.mark.parametrize(("name", "module"), [("Side", "numpy"), ("delong", "torch")])
def test_importing_a_name_loads_only_its_own_dependencies(name, module):
    program = f"import sys; from breastcad import {name}; print({module!r} in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
