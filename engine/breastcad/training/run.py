"""One training run: its seed, its progress display, and the cache that it resumes from."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import NDArray
from rich.progress import Progress

from breastcad.core.batch_results import BatchFailure, ResultCache
from breastcad.core.errors import TrainingError
from breastcad.core.parallel import THREAD_COUNT
from breastcad.training.recipe import STANDARD_RECIPE, Recipe

Arrays = dict[str, NDArray]

type Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[tuple[int, Any]]]
"""Applies a function to items. Yields each index and its result or `BatchFailure`, in any order."""

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_MAX_FAILURE_FRACTION = 0.1  # More failures indicate a fault of the run, not of single items.


def map_locally(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    """The default `Mapper`, which uses this process's threads and propagates exceptions."""
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        yield from enumerate(executor.map(function, items))


@dataclass(frozen=True)
class TrainingRun:
    """The context of a training stage.

    Attributes:
        directory: Caches results by name, so it must serve one set of inputs: see `key_by_inputs`.
        worker_count: The number of processes that prepare batches; with 0, the main one does.
        mapper: Runs the items of `map_items`, for example in other processes or on a cluster.
    """

    directory: Path
    seed: int = 0
    recipe: Recipe = STANDARD_RECIPE
    progress: Progress | None = None
    worker_count: int = 0
    mapper: Mapper = map_locally

    def __getstate__(self) -> dict[str, Any]:
        """Omit the display and the mapper, which belong to this process, when pickling."""
        return vars(self) | {"progress": None, "mapper": map_locally}

    def key_by_inputs(self, inputs: Iterable[bytes]) -> Self:
        """Return this run in a subdirectory keyed by `inputs`, seed, recipe and source code."""
        digest = hashlib.sha256(repr((self.seed, self.recipe)).encode())
        for content in chain(iterate_source_files(_PACKAGE_DIRECTORY), inputs):
            digest.update(hashlib.sha256(content).digest())
        return self.for_stage(digest.hexdigest()[:16])

    def for_stage(self, name: str) -> Self:
        """Return this run in the subdirectory `name`."""
        return replace(self, directory=self.directory / name)

    def load_or_compute(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """Return the arrays cached as `name`, calling `compute` first if there are none."""
        path = self.directory / f"{name}.npz"
        if not path.exists():
            arrays = compute()
            with self.open_atomic(path.name) as file:
                np.savez(file, allow_pickle=False, **arrays)
        with np.load(path) as cached:
            return dict(cached)

    @contextmanager
    def open_atomic(self, name: str) -> Iterator[BinaryIO]:
        """Open the file `name` in `directory` for writing; it appears only once it is complete."""
        self.directory.mkdir(parents=True, exist_ok=True)
        partial_path = self.directory / f"{name}.partial"
        with partial_path.open("wb") as file:
            yield file
        partial_path.replace(self.directory / name)

    def map_items[Item, Result](
        self,
        name: str,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        description: str,
        labels: Sequence[str] = (),
    ) -> dict[int, Result]:
        """Apply `function` to `items` with `mapper`, caching each result in the directory `name`.

        `function` may be a closure, which is copied to each worker with all that it refers to, so
        bulky per-item data belong in `items`. Items and results must be picklable.

        Args:
            description: The text of the progress bar.
            labels: The name of each item in a message about its failure.

        Returns:
            The results by index, in ascending order. A failed item is reported and omitted. It
            is also omitted on resuming, because later stages were cached without it.

        Raises:
            TrainingError: Every item failed, or several did and they are over a tenth of `items`.
        """
        cache = ResultCache(self.directory / name)
        pending = [index for index in range(len(items)) if not cache.get_path(str(index)).exists()]
        failures = {}
        if pending:
            completed = self.mapper(function, [items[index] for index in pending])
            for position, result in self.track(completed, description, len(pending)):
                if isinstance(result, BatchFailure):
                    failures[pending[position]] = result
                else:
                    cache.save(str(pending[position]), result)

        def describe_failure(index: int, failure: BatchFailure) -> str:
            return f"{labels[index] if labels else f'item {index + 1}'}: {failure.reason}"

        if len(failures) > max(_MAX_FAILURE_FRACTION * len(items), int(len(items) > 1)):
            raise TrainingError(
                f"{description}: {len(failures)} of {len(items)} items failed, such as "
                f"{describe_failure(*min(failures.items()))}"
            )
        for index, failure in failures.items():
            cache.save(str(index), failure)
        results = {}
        for index in range(len(items)):
            if not isinstance(result := cache.load(str(index)), BatchFailure):
                results[index] = result
            elif self.progress:
                self.progress.console.out(
                    f"{description}: left out {describe_failure(index, result)}"
                )
        return results

    def map_in_threads[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], description: str
    ) -> list[Result]:
        """Apply `function` to `items` on every processor, with a progress bar."""
        with ThreadPoolExecutor(os.cpu_count()) as executor:
            return list(self.track(executor.map(function, items), description, len(items)))

    def track[Item](
        self, items: Iterable[Item], description: str, total: int | None = None
    ) -> Iterable[Item]:
        """Iterate over `items` with a progress bar, if the run has a display."""
        if self.progress is None:
            return items
        return self.progress.track(items, total=total, description=description)


def iterate_source_files(package_directory: Path) -> Iterator[bytes]:
    """Yield the content of each Python file under `package_directory`, for use in a cache key."""
    return (path.read_bytes() for path in sorted(package_directory.rglob("*.py")))
