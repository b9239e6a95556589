"""The active dask scheduler, and the threads and memory that a pass may use on it."""

import logging
import multiprocessing.pool
import sys
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import dask
import dask.array  # xarray loads it for the result, so it counts among the libraries
import dask.local
import dask.multiprocessing
import dask.threaded
import psutil
from dask.base import get_scheduler, named_schedulers
from dask.system import CPU_COUNT
from dask.utils import format_bytes

from dask_spca._util.internals import pool_size
from dask_spca._util.machine import machine_memory, release_free_memory
from dask_spca.passes.planning.costs import Costs

logger = logging.getLogger("dask_spca")

_DEFAULT_SHARE = 0.6  # distributed starts to spill at this share of a worker's memory
_ASSUMED_WORKER = {"nthreads": 1, "memory_limit": 2**32}  # until the first one joins
_WORKER_BYTES = 300 * 10**6  # Python and the libraries in another process, with some to spare
_LARGEST_BASE = 400 * 10**6  # what a process holds beyond this is taken for the user's own data
_BASE_STEP = 25 * 10**6  # so that a call is planned alike from one run to the next
_LEAST_ROOM = 2**24


@dataclass(frozen=True)
class Resources:
    get: Callable[..., Any]
    client: Any  # a distributed Client, or None
    threads: int  # per process
    processes: int
    memory: int  # the limit, in bytes per process
    in_process: bool = True  # tasks run in this process
    libraries: int = 0  # bytes that Python and the libraries take in a process
    costs: Costs = field(default_factory=lambda: dask.config.get("spca_costs", Costs()))

    @property
    def base(self) -> int:
        """The libraries' share of the limit. A limit too low for them covers only the fit."""
        if not self.in_process:
            return min(self.libraries, self.memory // 3)
        return self.libraries if self.libraries + _LEAST_ROOM <= self.memory else 0

    @property
    def room(self) -> int:
        return self.memory - self.base

    @classmethod
    def active(cls, memory_limit: int | None) -> "Resources":
        chosen = dask.config.get("scheduler", None)
        # Asking dask would import distributed, only to find that it has no client.
        get = named_schedulers.get(chosen.lower()) if isinstance(chosen, str) else None
        if get is None and (chosen or "distributed" in sys.modules):
            get = get_scheduler()
        client: Any = getattr(get, "__self__", None)
        if not hasattr(client, "scheduler_info"):
            return cls._local(memory_limit, get or dask.threaded.get, chosen)
        workers = list(client.scheduler_info(n_workers=-1)["workers"].values()) or [_ASSUMED_WORKER]
        least = min(worker["memory_limit"] or machine_memory() for worker in workers)
        threads = max(worker["nthreads"] for worker in workers)
        memory = memory_limit or int(least * _DEFAULT_SHARE)
        return cls(client.get, client, threads, len(workers), memory, False, _WORKER_BYTES)

    @classmethod
    def _local(cls, memory_limit: int | None, get: Callable[..., Any], chosen: Any) -> "Resources":
        pool = chosen if isinstance(chosen, Executor) else dask.config.get("pool", None)
        cores = 1 if get is dask.local.get_sync else _cores(pool)
        threaded = ThreadPoolExecutor | multiprocessing.pool.ThreadPool | None
        if get is dask.multiprocessing.get or not isinstance(pool, threaded):
            memory = memory_limit or int(machine_memory() * _DEFAULT_SHARE / cores)
            return cls(get, None, 1, cores, memory, False, _WORKER_BYTES)
        if memory_limit is not None:
            release_free_memory()
        held, whole = psutil.Process().memory_info().rss, machine_memory()
        libraries = _libraries_within(memory_limit or whole, held)
        memory = memory_limit or int(min(whole * _DEFAULT_SHARE, libraries + 0.9 * (whole - held)))
        found = cls(get, None, cores, 1, max(memory, 1), True, libraries)
        if not found.base:
            logger.warning(
                "Python and its libraries take about %s, so the memory limit of %s covers only "
                "what is added to that.",
                format_bytes(libraries),
                format_bytes(memory),
            )
        return found

    def beside(self, kept: int) -> "Resources":
        """This process's threads, for passes over so many bytes that it keeps in memory."""
        if self.in_process:
            return replace(self, memory=self.room - kept, libraries=0)
        return Resources(dask.threaded.get, None, _cores(None), 1, self.room - kept)


def _libraries_within(limit: int, held: int) -> int:
    """What the process holds, and some for later imports and the buffers of BLAS.

    Small matrices hardly touch those, so a tight limit sets aside less.
    """
    loaded = (held // _BASE_STEP + 1) * _BASE_STEP
    spare = (limit - loaded) // 2 - _BASE_STEP
    return min(loaded + min(max(spare, _BASE_STEP), 2 * _BASE_STEP), _LARGEST_BASE)


def _cores(pool: Any) -> int:
    return int(pool_size(pool) or dask.config.get("num_workers", None) or CPU_COUNT)
