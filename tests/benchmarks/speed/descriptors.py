"""Our descriptors of one mass against PyRadiomics', which needs NumPy 1 and so its own Python."""

import json
import os
import subprocess
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from breastcad.radiomics.registry import NAMES, describe
from tests.benchmarks.speed.harness import Comparison
from tests.support.environment import ROOT

ENVIRONMENT = ROOT / ".peers" / "pyradiomics"
FAMILIES = ("mass.intensity.", "mass.cooccurrence.", "mass.run_length.", "shape.")


def install_pyradiomics():
    """Return its interpreter. The first run compiles it for PYRADIOMICS_PYTHON, or python3.11."""
    python, installed = ENVIRONMENT / "bin" / "python", ENVIRONMENT / "installed"
    if not installed.exists():
        base_python = os.environ.get("PYRADIOMICS_PYTHON", "python3.11")
        subprocess.run([base_python, "-m", "venv", "--clear", ENVIRONMENT], check=True)
        install = [python, "-m", "pip", "install", "--quiet", "numpy<2"]
        subprocess.run([*install, "scipy", "setuptools", "wheel"], check=True)
        subprocess.run([*install, "--no-build-isolation", "pyradiomics==3.0.1"], check=True)
        installed.touch()
    return python


def create_mass():
    """A lobulated mass, 56 pixels across, on correlated noise."""
    rows, columns = np.ogrid[-64:64, -64:64]
    mask = np.hypot(rows, columns) < 28 + 3 * np.cos(5 * np.arctan2(rows, columns))
    noise = np.random.default_rng(0).normal(0, 0.25, mask.shape)
    return ndimage.gaussian_filter(0.3 + 0.4 * mask + noise, 1.5).astype(np.float32), mask


def compare_with_pyradiomics(benchmark):
    patch, mask = create_mass()
    np.savez(benchmark.work_directory / "mass.npz", patch=patch, mask=mask)
    program = Path(__file__).with_name("pyradiomics_peer.py")
    peer_results = json.loads(
        subprocess.check_output(
            [install_pyradiomics(), "-I", program, benchmark.work_directory / "mass.npz"]
        )
    )
    basic = [name for name in NAMES if name.startswith(FAMILIES)]
    workloads = {
        f"{len(basic)} first-order, co-occurrence, run-length and shape descriptors": (basic, 5),
        f"All {len(NAMES):,} descriptors": (NAMES, 1),
    }
    for (work, (names, target_speedup)), (count, seconds) in zip(
        workloads.items(), peer_results, strict=True
    ):
        times = timeit.repeat(partial(describe, patch, mask, names), number=1, repeat=15)
        peer = f"PyRadiomics 3.0.1, {count} features"
        yield Comparison(
            f"{work} of a 128×128 patch", np.median(times), peer, seconds, target_speedup
        )
