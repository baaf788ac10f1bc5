from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console
from rich.progress import Progress

from breastcad import TrainingRun
from breastcad.core.batch_results import BatchFailure
from breastcad.core.errors import TrainingError
from breastcad.training.recipe import PAPER_RECIPE


def load_or_store(run, value):
    return int(run.load_or_compute("stage", lambda: {"value": np.array(value)})["value"])


def test_cache_is_reused_only_for_the_same_inputs_seed_and_recipe(tmp_path):
    run, inputs = TrainingRun(tmp_path), [b"ab", b"c"]
    runs = [
        run.key_by_inputs(inputs),
        run.key_by_inputs([b"a", b"bc"]),
        replace(run, seed=1).key_by_inputs(inputs),
        replace(run, recipe=PAPER_RECIPE).key_by_inputs(inputs),
        replace(run, worker_count=4).key_by_inputs(inputs),
    ]
    assert [load_or_store(run, index) for index, run in enumerate(runs)] == [0, 1, 2, 3, 0]


def test_cache_is_invalidated_by_a_source_change(tmp_path, monkeypatch):
    source_path = tmp_path / "package" / "subpackage" / "features.py"
    source_path.parent.mkdir(parents=True)
    monkeypatch.setattr("breastcad.training.run._PACKAGE_DIRECTORY", tmp_path / "package")
    cached_values = []
    for index, source in enumerate(["SIGMA = 1", "SIGMA = 1", "SIGMA = 2"]):
        source_path.write_text(source)
        cached_values.append(load_or_store(TrainingRun(tmp_path).key_by_inputs([]), index))
    assert cached_values == [0, 0, 2]


def create_mapper(failing_items, calls):
    def map_in_reverse(function, items):
        for index, item in reversed(list(enumerate(items))):
            calls.append(item)
            yield index, BatchFailure("unreadable") if item in failing_items else function(item)

    return map_in_reverse


def test_interrupted_items_resume_and_a_failed_item_stays_omitted(tmp_path):
    calls, progress = [], Progress(console=Console(record=True))
    run = TrainingRun(tmp_path, progress=progress, mapper=create_mapper({1}, calls))

    def negate(number):
        if len(calls) == 3:
            raise KeyboardInterrupt
        return -number

    with pytest.raises(KeyboardInterrupt):
        run.map_items("stage", negate, range(5), "Negating")
    for _ in range(2):
        results = run.map_items("stage", negate, range(5), "Negating", "ABCDE")
        assert list(results.items()) == [(0, 0), (2, -2), (3, -3), (4, -4)]
    assert calls == [4, 3, 2, 2, 1, 0]
    assert progress.console.export_text().count("Negating: left out B: unreadable") == 2


@pytest.mark.parametrize(("item_count", "failing_items"), [(1, {0}), (20, {0, 5, 6})])
def test_many_failures_stop_the_run_and_are_retried(tmp_path, item_count, failing_items):
    run = TrainingRun(tmp_path, mapper=create_mapper(failing_items, []))
    with pytest.raises(TrainingError, match=f"of {item_count} items failed, such as item 1: unre"):
        run.map_items("stage", abs, range(item_count), "")
    assert len(TrainingRun(tmp_path).map_items("stage", abs, range(item_count), "")) == item_count
