"""Functions for batch workers. This module imports nothing heavy, so that workers start quickly."""

import os
import signal

from breastcad.core.errors import BreastcadError


def square_or_fail(number):
    """Square `number`, but crash the process for 3 and raise an error for 5."""
    if number == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    if number == 5:
        raise BreastcadError("five is invalid")
    return number**2
