"""The wheel, the lock file and the Makefile's installation step."""

import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata

from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.environment import ROOT, find_program

PACKAGES = ("engine/breastcad", "node/breastcad_node", "migrations/breastcad_migrations")


def test_wheel_has_every_file_of_the_three_packages_and_nothing_else(tmp_path):
    expected = {
        path.relative_to((ROOT / package).parent).as_posix()
        for package in PACKAGES
        for path in (ROOT / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    [wheel_path] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel_path) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall(tmp_path / "site")

    # The working directory precedes the editable installation on the path.
    [distribution] = metadata.distributions(path=[str(tmp_path / "site")])
    [script] = distribution.entry_points.select(group="console_scripts", name="breastcad")
    program = (
        f"import os, {script.module} as cli; assert cli.__file__.startswith(os.getcwd()); "
        f"cli.{script.attr}(['init', '../breastcad.toml'])"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path / "site", check=True)
    assert "[listener]" in (tmp_path / "breastcad.toml").read_text()


def test_lock_file_pins_every_dependency_within_its_bounds():
    _comment, *lines = (ROOT / "constraints.txt").read_text().splitlines()
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+", line)] == []
    pins = {canonicalize_name(name): pin for name, pin in (line.split("==") for line in lines)}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], *project["optional-dependencies"]["dev"]]
    for requirement in map(Requirement, requirements):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier


def test_make_stops_on_an_older_python_before_creating_anything(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    python = tmp_path / "python3.11"
    python.write_text(
        f"#!{sys.executable}\n"
        "import sys\n"
        "sys.version_info = (3, 11, 2)\n"
        "exec(sys.argv[2]) if sys.argv[1] == '-c' else print('Python 3.11.2')\n"
    )
    python.chmod(0o755)
    command = [find_program("make"), "demo", f"PYTHON={python}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode != 0
    assert f"breastcad needs Python 3.15, but {python} is: Python 3.11.2" in result.stderr
    assert not (tmp_path / ".venv").exists()
