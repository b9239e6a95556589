"""The memory that this process may use, and the threads that its BLAS may."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
from threadpoolctl import ThreadpoolController

_LIMIT_FILES = {
    "": ("memory.max", "memory.high"),  # cgroups version 2
    "memory": ("memory.limit_in_bytes", "memory.soft_limit_in_bytes"),
}


def machine_memory(root: Path = Path("/")) -> int:
    """The least of the machine's memory and the limits of a container or a batch job."""
    limits = [psutil.virtual_memory().total]
    if sys.platform == "linux":
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_RSS)[1])
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(file.read_text()))
    return int(min(limit for limit in limits if limit > 0))


def release_free_memory() -> None:
    """glibc keeps what threads have freed, which would count against the next call's limit."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _limit_files(root: Path) -> Iterator[Path]:
    """Of this process's cgroup and of each above it: SLURM limits the job, not its steps."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        for controller in _LIMIT_FILES.keys() & controllers.split(","):
            for folder in (own := Path(group.lstrip("/")), *own.parents):
                for name in _LIMIT_FILES[controller]:
                    yield root / "sys/fs/cgroup" / controller / folder / name


_libraries = cache(ThreadpoolController)


def blas_thread_count() -> int:
    """The threads that BLAS may use now."""
    libraries = _libraries().select(user_api="blas").info()
    return min((one["num_threads"] or 1 for one in libraries), default=1)


@contextmanager
def _lowered(threads: int) -> Iterator[None]:
    """Never raises a limit, so OMP_NUM_THREADS and the user's own limits hold."""
    libraries = _libraries().select(user_api="blas").info()
    above = [one["filepath"] for one in libraries if (one["num_threads"] or 0) > threads]
    with _libraries().select(filepath=above).limit(limits=threads):
        yield


class _SharedLimit:
    """Where the limit is process-wide, the first task in sets it and the last one out undoes it.

    Both happen on a thread of its own: threadpoolctl lets only the thread that set a limit undo it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks = 0
        self._undo = ExitStack()

    @contextmanager
    def __call__(self, threads: int) -> Iterator[None]:
        with ExitStack() as own:
            with self._lock:
                if not self._tasks:
                    keeper, limit = self._undo.enter_context(ThreadPoolExecutor(1)), ExitStack()
                    self._undo.callback(lambda: keeper.submit(limit.close).result())
                    keeper.submit(limit.enter_context, _lowered(threads)).result()
                self._tasks += 1
                own.callback(self._leave)
                own.enter_context(_lowered(threads))  # for a BLAS with a limit per thread
            yield

    def _leave(self) -> None:
        with self._lock:
            self._tasks -= 1
            if not self._tasks:
                self._undo.close()


blas_threads = _SharedLimit()
