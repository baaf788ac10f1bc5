"""The long-lived child process in which studies are decoded and analyzed.

Decoders and networks are native code, which a malformed file can crash or hang. In a child process
that costs one attempt at one study, and the listener's process never imports torch.
"""

import errno
import gc
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import psutil

from breastcad.core.errors import BreastcadError
from breastcad_node.logs import configure_logging, describe_error
from breastcad_node.reporting.outcome import StudyOutcome

logger = logging.getLogger(__name__)

LOAD_TIMEOUT_SECONDS = 300
_POLL_INTERVAL_SECONDS = 0.1
_EXIT_TIMEOUT_SECONDS = 5
_DEFAULT_MEMORY_FRACTION = 0.75
# Faults of the machine, which do not count as crashes of a study.
_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


@dataclass(frozen=True)
class LoadedAnalyzer:
    """The state that the child process loads once: a bundle's label, and `Analyzer` methods."""

    bundle: str
    analyze: Callable[..., StudyOutcome]
    report_failure: Callable[..., StudyOutcome]


class CrashError(BreastcadError):
    """The child process exited, raised an exception, or exceeded its time or memory limit."""


class StoppedError(BreastcadError):
    """The task was cancelled before the child process returned its result."""


class AnalysisProcess:
    """A child process that runs tasks one at a time, and is restarted after any failure.

    Args:
        load: Runs once in the child. It and each task are pickled, so they must be module-level
            functions or partials of them.
        is_cancelled: Polled while a task runs. If it returns True, the child is killed.
        memory_limit_gb: The resident memory above which the child is killed. None means three
            quarters of the memory available to this machine or container.
    """

    def __init__(
        self,
        load: Callable[[], LoadedAnalyzer],
        *,
        is_cancelled: Callable[[], bool],
        memory_limit_gb: float | None,
    ) -> None:
        self._load, self._is_cancelled = load, is_cancelled
        self._memory_limit_gb = memory_limit_gb or round(
            _DEFAULT_MEMORY_FRACTION * get_memory_capacity_bytes() / 1e9, 1
        )
        self._child: tuple[BaseProcess, Connection] | None = None
        self._bundle_label = ""

    def ensure_started(self) -> str:
        """Start the child process unless it is running, and return the label of its bundle."""
        if not (self._child and self._child[0].is_alive()):
            self.close()
            context = multiprocessing.get_context("spawn")
            parent_end, child_end = context.Pipe()
            process = context.Process(
                target=_serve_tasks, args=(self._load, child_end), daemon=True
            )
            process.start()
            child_end.close()
            self._child = process, parent_end
            self._bundle_label = self._exchange_messages(None, LOAD_TIMEOUT_SECONDS)
        return self._bundle_label

    def run_task[T](self, task: Callable[[LoadedAnalyzer], T], *, timeout_seconds: float) -> T:
        """Run `task` in the child process and return its result.

        Raises:
            CrashError, StoppedError: See those classes.
            OSError: The disk is full or read-only.
        """
        self.ensure_started()
        return self._exchange_messages(task, timeout_seconds)

    def close(self) -> None:
        """Kill the child process, if there is one."""
        if self._child:
            process, pipe = self._child
            self._child = None
            process.kill()
            process.join()
            pipe.close()

    def _exchange_messages(self, task: Callable[..., Any] | None, timeout_seconds: float) -> Any:
        """Send `task`, if any, and receive a response. A child that fails may be corrupt."""
        assert self._child
        process, pipe = self._child
        try:
            if task:
                pipe.send(task)
            self._wait_for_response(process, pipe, timeout_seconds)
            if isinstance(response := pipe.recv(), Exception):
                raise response
        except EOFError, ConnectionError:
            process.join(_EXIT_TIMEOUT_SECONDS)
            exit_code = process.exitcode
            self.close()
            raise CrashError(_describe_exit(exit_code)) from None
        except BaseException:
            self.close()
            raise
        return response

    def _wait_for_response(
        self, process: BaseProcess, pipe: Connection, timeout_seconds: float
    ) -> None:
        deadline, limit_gb = time.monotonic() + timeout_seconds, self._memory_limit_gb
        while not pipe.poll(_POLL_INTERVAL_SECONDS):
            if self._is_cancelled():
                raise StoppedError("the analysis was stopped")
            if psutil.Process(process.pid).memory_info().rss > limit_gb * 1e9:
                raise CrashError(f"The analysis took more than {limit_gb:g} GB of memory")
            if time.monotonic() > deadline:
                raise CrashError(f"The analysis did not end within {timeout_seconds:g} seconds")


def get_memory_capacity_bytes(
    cgroup_root: Path = Path("/sys/fs/cgroup"), membership_path: Path = Path("/proc/self/cgroup")
) -> int:
    """Return the machine's memory, or the lowest limit of this process's cgroup v2 hierarchy."""
    limits = [psutil.virtual_memory().total]
    group = Path()
    with suppress(OSError):
        group = Path(membership_path.read_text().rpartition("0::/")[2].strip())
    for directory in (group, *group.parents):
        with suppress(OSError, ValueError):  # An unlimited group has the value "max".
            limits.append(int((cgroup_root / directory / "memory.max").read_text()))
    return min(limits)


def _describe_exit(exit_code: int | None) -> str:
    if exit_code == -signal.SIGKILL:
        return "The analysis was killed, most likely for lack of memory"
    if exit_code and exit_code < 0:
        return f"The analysis crashed ({signal.strsignal(-exit_code)})"
    return f"The analysis crashed (exit status {exit_code})"


def _serve_tasks(load: Callable[[], LoadedAnalyzer], pipe: Connection) -> None:
    # Ctrl-C and systemd signal the whole process group. The parent decides what to do.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    os.umask(0o077)
    for library in ("OMP", "OPENBLAS"):  # The engine's own threads, one per image, are faster.
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    with suppress(OSError):  # Make this process the first target of Linux's OOM killer.
        Path("/proc/self/oom_score_adj").write_text("1000")
    configure_logging()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        analyzer = load()
    except BreastcadError as error:
        pipe.send(error)
        return
    gc.freeze()  # Otherwise each full collection traverses torch and the DICOM standard's tables.
    with suppress(EOFError, ConnectionError):
        pipe.send(analyzer.bundle)
        while True:
            pipe.send(_run_task(pipe.recv(), analyzer))


def _run_task(task: Callable[[LoadedAnalyzer], object], analyzer: LoadedAnalyzer) -> object:
    """Return the result of `task`, or an exception that quotes no patient data."""
    try:
        return task(analyzer)
    except MemoryError:
        return CrashError("The analysis ran out of memory")
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _DISK_ERRNOS:
            return OSError(error.errno, describe_error(error))
        logger.exception("the analysis raised an error")
        return CrashError(f"The analysis met an unexpected error ({describe_error(error)})")


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
