"""A task runner for `breastcad analyze` that crashes its process on a left breast."""

import os
import signal

from pydicom import dcmread

from breastcad_node.research import file_analysis


def run_task_crashing_on_left_breasts(task):
    if not task.failure_reason and any(dcmread(path).ImageLaterality == "L" for path in task.paths):
        os.kill(os.getpid(), signal.SIGKILL)
    return file_analysis.run_task(task)
