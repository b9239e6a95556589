"""Runs a pass's tasks on a distributed cluster, a few at a time, and collects them in order."""

import logging
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from dask.task_spec import Task
from dask.typing import Key

from dask_spca._util.internals import is_cancelled
from dask_spca.table.dask_storage import ancestors
from dask_spca.table.storage import Graph

logger = logging.getLogger("dask_spca")

_TASKS_AHEAD_PER_THREAD = 2
_LOOK_FOR_WORKERS = 0.5  # seconds


def run_on_cluster(
    client: Any, graph: Graph, tasks: list[Task], collect: Callable[[Any], None]
) -> None:
    """The number of tasks submitted follows the cluster's size, so late workers get their share."""
    users = Counter(key for task in tasks for key in task.dependencies)
    shared: dict[Key, Any] = {}
    waiting, running = deque(tasks), deque[tuple[Task, Any]]()
    if tasks and not client.nthreads():
        logger.warning("The cluster has no workers yet. The pass starts when one joins.")
    try:
        with _seceded(), _explained(client):
            while waiting or running:
                room = _TASKS_AHEAD_PER_THREAD * max(1, sum(client.nthreads().values()))
                while waiting and len(running) < room:
                    task = waiting.popleft()
                    running.append((task, _submit(client, graph, task, shared)))
                task, future = running[0]
                if _finishes_soon(future):
                    collect(future.result())
                    running.popleft()
                    future.release()
                    users.subtract(task.dependencies)
                    for key in task.dependencies:
                        if not users[key]:
                            shared.pop(key).release()
    finally:
        # This cancels whatever nobody else wants; shared keys may be the user's too.
        for future in (*(future for _, future in running), *shared.values()):
            future.release()


def stop_if_cancelled() -> None:
    """For a task to call now and then: distributed lets a cancelled task run to its end."""
    from distributed import Reschedule, get_worker

    if is_cancelled(get_worker()):
        raise Reschedule  # unlike an error, harmless if the task is wanted again by now


def _submit(client: Any, graph: Graph, task: Task, shared: dict[Key, Any]) -> Any:
    with warnings.catch_warnings():
        # Probe vectors, and data that is in the client's memory, have to travel.
        warnings.filterwarnings("ignore", "Sending large graph")
        if new := list(task.dependencies - shared.keys()):
            shared.update(zip(new, client.get(ancestors(graph, new), new, sync=False), strict=True))
        known = {key: shared[key] for key in task.dependencies}
        # Earlier tasks go first, also when they are run again: later results wait for them.
        return client.get({**known, task.key: task}, [task.key], sync=False, fifo_timeout=0)[0]


@contextmanager
def _seceded() -> Iterator[None]:
    """A fit that is itself a task gives up its worker's thread, which its own tasks may need."""
    from distributed import get_worker, worker_client

    try:
        get_worker()
    except ValueError:
        waiting: Any = nullcontext()
    else:
        waiting = worker_client()
    with waiting:
        yield


def _finishes_soon(future: Any) -> bool:
    try:
        future.exception(timeout=_LOOK_FOR_WORKERS)
    except TimeoutError:
        return False
    return True


@contextmanager
def _explained(client: Any) -> Iterator[None]:
    from distributed import CancelledError, KilledWorker

    try:
        yield
    except KilledWorker as error:
        raise OSError(
            f"{error.allowed_failures + 1} workers died while they held the same task, most often "
            "for lack of memory. See their logs; lower memory_limit, or give them more."
        ) from None
    except Exception as error:
        if client.status == "running" and not isinstance(error, CancelledError):
            raise
        raise ConnectionError(
            f"The scheduler went away, or cancelled the pass ({error}). Run it again; with "
            "checkpoint, finished work is kept."
        ) from None
