"""What the command line and the listener load, seen in a fresh process."""

import subprocess
import sys

import pytest

HEAVY = {"torch", "highdicom", "SimpleITK", "sklearn", "skimage"}


@pytest.mark.parametrize(
    ("modules", "forbidden"),
    [
        ("breastcad_node.cli.main", HEAVY | {"numpy", "pydicom", "sqlalchemy", "pydantic"}),
        (
            "breastcad_node.admin.admin_service",
            HEAVY | {"numpy", "pydicom", "alembic", "fastapi", "argon2", "pydantic_settings"},
        ),
        ("breastcad_node.service.runner, breastcad_node.analysis.tasks", HEAVY),
    ],
    ids=["help", "jobs", "serve"],
)
def test_only_the_analysing_process_loads_the_heavy_libraries(modules, forbidden):
    script = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert forbidden & set(loaded.stdout.split()) == set()
