"""Describing an unexpected exception in a report, without quoting a patient's data."""

import logging
import traceback

logger = logging.getLogger(__name__)


def log_unexpected_error(error: Exception) -> str:
    """Log the type and traceback of `error`, and return a reason for a report.

    The message of `error` may quote a header, so it is neither logged nor returned.
    """
    error_type = type(error).__name__
    trace = "".join(traceback.format_tb(error.__traceback__))
    logger.error("the analysis raised %s\n%s", error_type, trace)
    return f"breastcad met an unexpected {error_type}; the log says where"
