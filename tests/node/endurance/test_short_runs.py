"""Short forms of the fault run and the soak."""

import pytest

from tests.node.endurance.faults import run_faults
from tests.node.endurance.soak import run_soak

pytestmark = pytest.mark.timeout(600)


def test_kills_and_outages_on_sqlite_with_the_real_analysis(tmp_path):
    counts = run_faults(tmp_path, postgres=None, fault_count=8, study_count=6, seed=1, real=True)
    assert counts["studies"] == 6


def test_kills_and_outages_on_postgres(tmp_path, postgres):
    roles = ["listener", "listener", "worker", "worker", "sender"]
    counts = run_faults(
        tmp_path, postgres=postgres, fault_count=10, study_count=20, seed=1, roles=roles
    )
    assert counts["studies"] == 20


def test_memory_threads_and_files_stay_flat(tmp_path):
    warm, *_, last = run_soak(tmp_path, image_count=800)
    assert last.resident_mb < warm.resident_mb + 15
    assert last.thread_count < warm.thread_count + 15
    assert last.file_count < warm.file_count + 15
