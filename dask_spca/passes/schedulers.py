"""Hands tasks to a dask scheduler a few at a time, and collects their results in order."""

import warnings
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from dask.callbacks import Callback
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from ..table.dask_storage import ancestors
from ..table.storage import Graph
from .resources import Resources

_TASKS_AHEAD_PER_THREAD = 2
_LOOK_FOR_WORKERS = 0.5  # seconds


def run_locally(
    resources: Resources,
    window: int,
    graph: Graph,
    tasks: list[Task],
    collect: Callable[[Any], None],
) -> None:
    """Each task waits for the turn of an earlier one, which bounds the results in memory."""
    if not tasks:
        return
    graph = dict(graph)
    window *= resources.processes
    turns = [(f"turn-{task.key}", i) for i, task in enumerate(tasks)]
    for i, task in enumerate(tasks):
        earlier = turns[i - window : i - window + 1] if i >= window else []
        graph[task.key] = Task(task.key, _first, task, *map(TaskRef, earlier))
        graph[turns[i]] = Task(turns[i], _first, None, *map(TaskRef, [task.key, *turns[i - 1 : i]]))
    task_of: dict[Key, Key] = {turn: task.key for turn, task in zip(turns, tasks, strict=True)}
    results: dict[Key, Any] = dict.fromkeys(task_of.values())

    def finished(key: Key, result: Any, *_: Any) -> None:
        if key in results:
            results[key] = result
        elif key in task_of:
            collect(results.pop(task_of.pop(key)))

    callbacks = [*Callback.active, (None, None, None, finished, None)]
    options = {} if resources.in_process else {"optimize_graph": False, "chunksize": 1}
    resources.get(graph, [turns[-1]], callbacks=callbacks, **options)
    if results:
        raise RuntimeError(
            "This scheduler runs no callbacks; use threads, processes or distributed."
        )


def _first(value: Any, *_: Any) -> Any:
    return value


def run_on_cluster(
    client: Any, graph: Graph, tasks: list[Task], collect: Callable[[Any], None]
) -> None:
    """The number of tasks submitted follows the cluster's size, so late workers get their share."""
    users = Counter(key for task in tasks for key in task.dependencies)
    shared: dict[Key, Any] = {}
    waiting, running = deque(tasks), deque[tuple[Task, Any]]()
    try:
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
                        del shared[key]
    finally:
        # Shared keys may be the user's too, so they are only released.
        client.cancel([future for _, future in running])
        for future in shared.values():
            future.release()


def _submit(client: Any, graph: Graph, task: Task, shared: dict[Key, Any]) -> Any:
    with warnings.catch_warnings():
        # Probe vectors, and data that is in the client's memory, have to travel.
        warnings.filterwarnings("ignore", "Sending large graph")
        if new := list(task.dependencies - shared.keys()):
            shared.update(zip(new, client.get(ancestors(graph, new), new, sync=False), strict=True))
        known = {key: shared[key] for key in task.dependencies}
        return client.get({**known, task.key: task}, [task.key], sync=False)[0]


def _finishes_soon(future: Any) -> bool:
    from distributed import wait

    try:
        wait([future], timeout=_LOOK_FOR_WORKERS)
    except TimeoutError:
        return False
    return True
