"""The active dask scheduler, and the threads and memory that a pass may use on it."""

import ctypes
import os
import platform
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import dask
import dask.local
import dask.multiprocessing
import dask.threaded
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

from dask_spca.passes.planning.costs import Costs

# distributed starts to spill at this share of a worker's memory.
_DEFAULT_SHARE = 0.6
_ASSUMED_WORKER = {"nthreads": 1, "memory_limit": 2**32}  # until the first one joins
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_DEFAULT_MMAP_THRESHOLD, _LARGEST_REUSED = 2**17, 2**25


@dataclass(frozen=True)
class Resources:
    get: Callable[..., Any]
    client: Any  # a distributed Client, or None
    threads: int  # per process
    processes: int
    memory: int  # bytes per process
    costs: Costs = field(default_factory=lambda: dask.config.get("spca_costs", Costs()))

    @property
    def in_process(self) -> bool:
        return self.client is None and self.get is not dask.multiprocessing.get

    @classmethod
    def active(cls, memory_limit: int | None) -> "Resources":
        # Asking dask would import distributed, only to find that it has no client.
        chosen = dask.config.get("scheduler", None) or "distributed" in sys.modules
        get = (get_scheduler() if chosen else None) or dask.threaded.get
        client: Any = getattr(get, "__self__", None)
        if not hasattr(client, "scheduler_info"):
            return cls.local(memory_limit, get)
        workers = list(client.scheduler_info(n_workers=-1)["workers"].values()) or [_ASSUMED_WORKER]
        least = min(worker["memory_limit"] or _machine_memory() for worker in workers)
        threads = max(worker["nthreads"] for worker in workers)
        return cls(get, client, threads, len(workers), memory_limit or int(least * _DEFAULT_SHARE))

    @classmethod
    def local(
        cls, memory_limit: int | None, get: Callable[..., Any] = dask.threaded.get
    ) -> "Resources":
        cores = (
            1 if get is dask.local.get_sync else dask.config.get("num_workers", None) or CPU_COUNT
        )
        threads, processes = (1, cores) if get is dask.multiprocessing.get else (cores, 1)
        memory = memory_limit or int(_machine_memory() * _DEFAULT_SHARE / processes)
        return cls(get, None, threads, processes, memory)


@cache
def _machine_memory() -> int:
    from distributed.system import MEMORY_LIMIT

    return int(MEMORY_LIMIT)


class _WhileTasksRun:
    """A setting is process-wide, so the first task in makes it and the last one out undoes it."""

    def __init__(self, setting: Callable[..., AbstractContextManager[Any]]) -> None:
        self._setting = setting
        self._lock = threading.Lock()
        self._tasks = 0
        self._made = ExitStack()

    @contextmanager
    def __call__(self, *arguments: Any) -> Iterator[None]:
        with self._lock:
            if not self._tasks:
                self._made.enter_context(self._setting(*arguments))
            self._tasks += 1
        try:
            yield
        finally:
            with self._lock:
                self._tasks -= 1
                if not self._tasks:
                    self._made.close()


_blas_libraries = cache(ThreadpoolController)


@_WhileTasksRun
def blas_threads(threads: int) -> Any:
    return _blas_libraries().limit(limits=threads, user_api="blas")


@_WhileTasksRun
@contextmanager
def warm_allocator() -> Iterator[None]:
    """Lets glibc reuse the buffers of decoded chunks, as it does by default.

    distributed starts workers with a trim threshold, under which each one is mapped afresh, and
    the page faults take a fifth of a pass.
    """
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdigit() or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
    libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_REUSED)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_THRESHOLD, _DEFAULT_MMAP_THRESHOLD)
        libc.mallopt(_M_TRIM_THRESHOLD, int(trim))
        libc.malloc_trim(0)
