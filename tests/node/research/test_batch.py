import math
import time
from functools import partial

import pytest
from rich.progress import Progress

from breastcad.core.batch_results import BatchFailure, ResultCache
from breastcad.core.errors import BreastcadError
from breastcad.training.run import TrainingRun
from breastcad_node.research import batch
from breastcad_node.research.batch import (
    BatchOptions,
    map_closure,
    run_batch,
    run_resumable_batch,
    share_workers,
)
from tests.support.batch_functions import square_or_fail
from tests.support.dask_cluster import start_cluster

IN_PROCESS = BatchOptions(worker_count=0)


def test_a_crash_or_an_error_fails_only_its_own_item():
    results = dict(run_batch(square_or_fail, range(8), BatchOptions(worker_count=2), ""))
    assert results == {number: number**2 for number in range(8)} | {
        3: BatchFailure("the worker process crashed or was killed"),
        5: BatchFailure("five is invalid"),
    }


def run_closure_stage(directory, options, name, function, item_count):
    """Run a training stage whose function is a closure over the run."""
    mapper = partial(map_closure, options=options, directory=directory / "functions")
    run = TrainingRun(directory, seed=100, progress=Progress(disable=True), mapper=mapper)
    return run.map_items(name, lambda number: run.seed + function(number), range(item_count), "")


def test_training_stages_share_workers_and_lose_only_the_item_that_crashes_one(tmp_path):
    with share_workers(BatchOptions(worker_count=2)) as options:
        squares = run_closure_stage(tmp_path, options, "squares", square_or_fail, 20)
        negatives = run_closure_stage(tmp_path, options, "negatives", lambda number: -number, 2)
    assert squares == {number: 100 + number**2 for number in range(20) if number not in (3, 5)}
    assert negatives == {0: 100, 1: 99}
    assert not list((tmp_path / "functions").iterdir())


def test_a_cluster_that_loses_a_worker_gives_the_results_of_one_process(tmp_path):
    with start_cluster(tmp_path) as (address, workers):
        results, options = {}, BatchOptions(cluster=address)
        for index, result in run_batch(math.factorial, range(40), options, ""):
            results[index] = result
            if len(results) == 5:
                workers[0].kill()
        assert run_closure_stage(tmp_path, options, "stage", abs, 2) == {0: 100, 1: 101}
    assert results == dict(run_batch(math.factorial, range(40), IN_PROCESS, ""))


def test_an_item_that_exceeds_the_timeout_fails(monkeypatch):
    monkeypatch.setattr(batch, "TIMEOUT_SECONDS", 0.01)
    results = list(run_batch(time.sleep, [60], BatchOptions(worker_count=1), ""))
    assert results == [(0, BatchFailure("the worker process exceeded 0.01 s"))]


def test_an_interrupted_batch_resumes_until_the_source_code_changes(tmp_path, monkeypatch):
    calls = []

    def negate(number):
        calls.append(number)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return -number

    def run():
        result_cache = ResultCache(tmp_path / "cache")
        return list(
            run_resumable_batch(
                negate, range(4), IN_PROCESS, "", result_cache=result_cache, get_key=str
            )
        )

    with pytest.raises(KeyboardInterrupt):
        run()
    assert (run(), calls) == ([0, -1, -2, -3], [0, 1, 2, 2, 3])
    monkeypatch.setattr(batch, "compute_source_digest", lambda: b"changed")
    run()
    assert calls[5:] == [0, 1, 2, 3]


def test_a_cache_that_others_can_write_is_refused(tmp_path):
    tmp_path.chmod(0o777)
    with pytest.raises(BreastcadError, match="writable only by"):
        ResultCache(tmp_path)
