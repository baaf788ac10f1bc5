"""Thread-level parallelism over images or masses. Decoders, NumPy and torch release the GIL."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

THREAD_COUNT = min(os.cpu_count() or 1, 4)  # Limited because each thread holds a decoded image.


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Apply `function` to `items` on up to `THREAD_COUNT` threads; return the results in order.

    The first exception is raised, and cancels the items that have not started. torch's
    thread-local modes, such as autocast, are not inherited: `function` must enter them itself.
    """
    if len(items := list(items)) == 1:
        return [function(items[0])]
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return list(pool.map(function, items))
