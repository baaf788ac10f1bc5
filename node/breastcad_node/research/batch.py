"""Running one function over many studies, in local processes or on a Dask cluster."""

import hashlib
import multiprocessing
import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import psutil
lazy import cloudpickle
lazy from rich.progress import Progress

import breastcad
import breastcad_node
from breastcad.core.batch_results import BatchFailure, ResultCache
from breastcad.core.errors import BreastcadError
from breastcad_node.reporting.errors import log_unexpected_error

TIMEOUT_SECONDS = 3600
WORKER_MEMORY_BYTES = 3 * 2**30
_CLUSTER_TIMEOUT_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """Where a batch runs.

    Attributes:
        worker_count: The number of local processes. With 0, the batch runs in this process. With
            None, there is one for each core, as far as memory allows.
        cluster: The address of a Dask scheduler, which replaces the local processes.
        pool: The workers that `share_workers` started. With None, each batch starts its own.
    """

    worker_count: int | None = None
    cluster: str | None = None
    progress: Progress | None = None
    pool: _LocalPool | _ClusterPool | None = None


@cache
def compute_source_digest() -> bytes:
    """Return the SHA-256 of breastcad's source code, so that no cache outlives a change to it."""
    digest = hashlib.sha256()
    for package in (breastcad, breastcad_node):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


def describe_files(paths: Iterable[Path]) -> list[tuple[str, int, int] | None]:
    """Return each file's path, size and modification time for a cache key, or None if absent."""
    return [
        (str(path), path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None
        for path in paths
    ]


def run_batch[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    options: BatchOptions,
    description: str,
) -> Iterator[tuple[int, Result | BatchFailure]]:
    """Yield the index of each of `items` and its result, in the order of completion.

    `function` and `items` must be picklable. At most two items for each worker are in flight. Those
    in flight when a worker is lost run again, one at a time, so only the cause of a crash fails.
    """
    if not items:
        return
    results = _run_items(partial(_call_function, function), items, options)
    if options.progress:
        results = iter(options.progress.track(results, len(items), description=description))
    yield from results


def run_resumable_batch[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    options: BatchOptions,
    description: str,
    *,
    result_cache: ResultCache,
    get_key: Callable[[Item], str],
) -> Iterator[Result | BatchFailure]:
    """Compute the results that `result_cache` lacks, then yield all in the order of `items`.

    A failure is not stored, so the next run tries its item again. No entry outlives a change to
    breastcad's source code.
    """
    keys = [compute_source_digest().hex() + get_key(item) for item in items]
    pending = [index for index, key in enumerate(keys) if not result_cache.get_path(key).exists()]
    if options.progress and len(pending) < len(items):
        done_count = len(items) - len(pending)
        options.progress.console.out(
            f"Resuming: {done_count} of {len(items)} are already done ({description.lower()})."
        )
    failures = {}
    for index, result in run_batch(function, [items[i] for i in pending], options, description):
        if isinstance(result, BatchFailure):
            failures[pending[index]] = result
        else:
            result_cache.save(keys[pending[index]], result)
    for index, key in enumerate(keys):
        yield failures.get(index) or result_cache.load(key)


@contextmanager
def share_workers(options: BatchOptions, item_count: int | None = None) -> Iterator[BatchOptions]:
    """Yield `options` with workers that serve every batch until the context ends.

    `item_count` is the size of the largest batch, if it is known.
    """
    if options.pool or (options.worker_count == 0 and not options.cluster):
        yield options
        return
    pool = (
        _ClusterPool(options.cluster)
        if options.cluster
        else _LocalPool(options.worker_count, item_count)
    )
    with closing(pool):
        yield replace(options, pool=pool)


def map_closure(
    function: Callable, items: Sequence, *, options: BatchOptions, directory: Path
) -> Iterator[tuple[int, Any]]:
    """Like `run_batch` without a display, for a `function` that is a closure or holds networks.

    `function` is written once to `directory`, from which each worker loads it once.
    """
    with share_workers(replace(options, progress=None), len(items)) as shared:
        if shared.pool is None:
            yield from run_batch(function, items, shared, "")
            return
        functions, key = ResultCache(directory.absolute()), uuid4().hex
        functions.save(key, cloudpickle.dumps(function))
        try:
            yield from run_batch(
                partial(_call_stored, directory.absolute(), key), items, shared, ""
            )
        finally:
            functions.get_path(key).unlink()


@lru_cache(maxsize=1)
def _load_function(directory: Path, key: str) -> Callable:
    return pickle.loads(ResultCache(directory).load(key))


def _call_stored(directory: Path, key: str, item: object) -> Any:
    return _load_function(directory, key)(item)


class _LocalPool:
    """Worker processes that share this machine's cores."""

    lost_worker_error: type[Exception] = BrokenProcessPool

    def __init__(self, worker_count: int | None, item_count: int | None) -> None:
        core_count = os.process_cpu_count() or 1
        affordable_count = max(psutil.virtual_memory().available // WORKER_MEMORY_BYTES, 1)
        worker_count = worker_count or min(core_count, affordable_count)
        self._worker_count = min(worker_count, item_count or worker_count)
        self._create_executor = partial(
            ProcessPoolExecutor,
            self._worker_count,
            multiprocessing.get_context("spawn"),
            _initialize_worker,
            (max(core_count // self._worker_count, 1),),
        )
        self._executor = self._create_executor()

    def count_workers(self) -> int:
        return self._worker_count

    def submit(self, function: Callable, item: object) -> Future:
        try:
            return self._executor.submit(function, item)
        except BrokenProcessPool:
            self._executor = self._create_executor()
            return self._executor.submit(function, item)

    def handle_timeout(self) -> None:
        self._executor.kill_workers()
        self._executor = self._create_executor()

    def close(self) -> None:
        self._executor.kill_workers()


class _ClusterPool:
    """A Dask cluster, whose scheduler moves the items of a lost worker to the others."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError as error:
            raise BreastcadError("--cluster needs Dask: install breastcad[cluster]") from error
        self.lost_worker_error: type[Exception] = distributed.KilledWorker
        try:
            self._client = distributed.Client(address, set_as_default=False)
            self._client.wait_for_workers(1, timeout=_CLUSTER_TIMEOUT_SECONDS)
        except (OSError, ValueError) as error:
            raise BreastcadError(f"--cluster {address} cannot be used: {error}") from error
        self.submit = self._client.get_executor(pure=False).submit

    def count_workers(self) -> int:
        return max(sum(self._client.nthreads().values()), 1)

    def handle_timeout(self) -> None:
        raise BreastcadError(
            f"the cluster finished nothing in {TIMEOUT_SECONDS} s; run the command again to resume"
        )

    def close(self) -> None:
        self._client.close()


def _run_items(
    function: Callable, items: Sequence, options: BatchOptions
) -> Iterator[tuple[int, Any]]:
    pending, interrupted = deque(range(len(items))), deque[int]()
    in_flight: dict[Future, int] = {}
    with share_workers(options, len(items)) as shared:
        if (pool := shared.pool) is None:
            yield from enumerate(map(function, items))
            return
        while pending or interrupted or in_flight:
            is_retry = not (pending or in_flight)
            queue, limit = (interrupted, 1) if is_retry else (pending, 2 * pool.count_workers())
            while queue and len(in_flight) < limit:
                index = queue.popleft()
                in_flight[pool.submit(function, items[index])] = index
            done, _ = wait(in_flight, TIMEOUT_SECONDS, FIRST_COMPLETED)
            if not done:
                pool.handle_timeout()
            for future in done or list(in_flight):
                index = in_flight.pop(future)
                if done and not isinstance(future.exception(), pool.lost_worker_error):
                    yield index, future.result()
                elif is_retry:
                    cause = "crashed or was killed" if done else f"exceeded {TIMEOUT_SECONDS} s"
                    yield index, BatchFailure(f"the worker process {cause}")
                else:
                    interrupted.append(index)


def _call_function(function: Callable, item: object) -> Any:
    try:
        return function(item)
    except BreastcadError as error:
        return BatchFailure(str(error))
    except OSError as error:
        return BatchFailure(f"{error.filename or 'a file'}: {error.strerror or error}")
    except Exception as error:
        return BatchFailure(log_unexpected_error(error))


def _initialize_worker(thread_count: int) -> None:
    """Limit the threads of libraries that are not yet imported, and exit with the parent."""

    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(name, str(thread_count))
    threading.Thread(target=exit_with_parent, daemon=True).start()
