import psutil
import pytest

from breastcad_node.analysis.process import get_memory_capacity_bytes


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/\n", {".": "2000000\n"}, 2_000_000),
        ("0::/slice/unit\n", {"slice": "3000000\n", "slice/unit": "max\n"}, 3_000_000),
        ("0::/slice/unit\n", {"slice/other": "3000000\n"}, None),
        ("0::/\n", {".": f"{2**60}\n"}, None),
    ],
    ids=["container", "parent-limit", "unlimited", "above-the-machine"],
)
def test_memory_capacity_is_the_lowest_applicable_limit(membership, limits, expected, tmp_path):
    (tmp_path / "membership").write_text(membership)
    for group, limit in limits.items():
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        (tmp_path / group / "memory.max").write_text(limit)
    capacity = get_memory_capacity_bytes(tmp_path, tmp_path / "membership")
    assert capacity == (expected or psutil.virtual_memory().total)
