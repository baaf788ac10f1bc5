"""A Dask scheduler on loopback with two worker processes, started as a site would start them."""

import subprocess
import sys
from contextlib import contextmanager

from distributed import Client, LocalCluster

from tests.support.environment import ROOT


@contextmanager
def start_cluster(directory):
    """Yield the scheduler's address and its two workers, which nothing restarts."""
    with (
        LocalCluster(
            n_workers=0, protocol="tcp", host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        command = [
            *(sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address),
            *("--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"),
            *("--local-directory", directory),
        ]
        workers = [subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=120)
            yield cluster.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
