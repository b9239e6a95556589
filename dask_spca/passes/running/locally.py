"""Runs a pass's tasks on a local dask scheduler, a few at a time, and collects them in order."""

import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from dask.callbacks import Callback
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from dask_spca._util.internals import start_by_rank
from dask_spca.passes.planning.resources import Resources
from dask_spca.table.storage import Graph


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
    urgency = {key: rank for rank, key in enumerate(reversed([*task_of, *results]), 1)}

    def in_order(_: Any, state: Any) -> None:
        # dask starts the task that became ready last. The one it overtakes would hold up the rest.
        start_by_rank(state, urgency)

    def finished(key: Key, result: Any, _: Any, state: Any, *__: Any) -> None:
        if key in results:
            results[key] = result
        elif key in task_of:
            collect(results.pop(task_of.pop(key)))
            in_order(None, state)

    callbacks = [*Callback.active, (None, in_order, None, finished, None)]
    options = {} if resources.in_process else {"optimize_graph": False, "chunksize": 1}
    resources.get(graph, [turns[-1]], callbacks=callbacks, **options)
    if results:
        raise RuntimeError(
            "This scheduler runs no callbacks; use threads, processes or distributed."
        )


def in_turns(task: Callable[..., Any], name: str, most: int) -> Callable[..., Any]:
    """For a lazy result, whose tasks dask starts on all its threads, whatever memory they need."""
    return partial(_in_turn, task, name, most)


def _in_turn(task: Callable[..., Any], name: str, most: int, *arguments: Any) -> Any:
    with _turns(name, most):
        return task(*arguments)


@lru_cache
def _turns(name: str, most: int) -> threading.Semaphore:
    return threading.Semaphore(most)


def _first(value: Any, *_: Any) -> Any:
    return value
