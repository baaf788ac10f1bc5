"""Logging. Records hold job IDs and addresses, and never a value read from a DICOM object."""

import logging
import os
import threading
import traceback
from typing import Any

# The parent of every module's `logging.getLogger(__name__)`.
PACKAGE_LOGGER_NAME = __name__.partition(".")[0]


def describe_error(error: BaseException) -> str:
    """Return the errno text or type name of `error`. Its message may quote patient data."""
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return type(error).__name__


class _RedactingFormatter(logging.Formatter):
    def formatException(self, ei: Any) -> str:  # noqa: N802
        _, error, trace = ei
        return "".join(traceback.format_tb(trace)) + describe_error(error)


def configure_logging(*, level: str = "INFO") -> None:
    """Send this package's records of at least `level` to standard error.

    The DICOM libraries' loggers are silenced, because they quote text from senders.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(_RedactingFormatter("%(asctime)s %(levelname)s %(message)s"))
    levels = {PACKAGE_LOGGER_NAME: level, "apscheduler": "ERROR", "uvicorn": "ERROR"}
    for name, minimum_level in levels.items():
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(minimum_level)
    logging.root.handlers = [logging.NullHandler()]
    logging.captureWarnings(True)
    threading.excepthook = lambda failure: logging.getLogger(__name__).error(
        "a thread raised an unhandled exception", exc_info=failure.exc_value
    )
