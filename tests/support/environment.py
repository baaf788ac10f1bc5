"""What the tests need from the machine: public data, third-party programs and free ports."""

import os
import shutil
import socket
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED_DATA = Path(os.environ.get("PUBLIC_DATA", ROOT.parent / "shared" / "data"))
BREASTCAD = Path(sys.executable).with_name("breastcad")


def report_missing_program(name):
    """Skip the test, or in CI fail it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


def find_program(program, *directories):
    """Return the path of a system program, never pynetdicom's script of the same name."""
    search_path = [*directories, "/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"]
    path = shutil.which(program, path=os.pathsep.join(map(str, search_path)))
    return path or report_missing_program(program)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_port_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, timeout_seconds=60):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_seconds} s"
        time.sleep(0.02)
    return value
