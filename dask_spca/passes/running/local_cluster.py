"""Worker processes on this machine, which nothing outside it can reach."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask

# With no dashboard, sampling stacks and timing the event loops would only take time from the pass.
_UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}


@contextmanager
def local_cluster(workers: int, memory_limit: Any = "auto") -> Iterator[Any]:
    """The client of new single-threaded workers, all of which are closed afterwards."""
    from distributed import Client, LocalCluster

    # distributed sets these for its workers by setting them here, and leaves them set.
    before = {
        name: os.environ.get(name)
        for name in dask.config.get("distributed.nanny.pre-spawn-environ")
    }
    try:
        with (
            dask.config.set(_UNWATCHED),
            LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=memory_limit,
                host="127.0.0.1",
                # A scheduler serves HTTP even without a dashboard, by default on every interface.
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            ) as cluster,
            Client(cluster, direct_to_workers=True) as client,
        ):
            yield client
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
