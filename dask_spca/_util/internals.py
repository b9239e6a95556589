"""All that rests on private parts of other libraries, none of which is imported until needed.

tests/test_internals_still_hold.py fails when one of those parts changes.
"""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

# xarray's lazy wrappers that leave values as they are.
_TRANSPARENT = (
    "ImplicitToExplicitIndexingAdapter",
    "CopyOnWriteArray",
    "MemoryCachedArray",
    "NativeEndiannessArray",
    "ZarrArrayWrapper",
)
# How dask and xarray name the steps that move values and change none.
_SELECTING = (
    *("original-", "open_dataset-", "xarray-", "getitem-", "shuffle-", "concatenate-", "stack-"),
    *("transpose-", "reshape-", "rechunk-", "broadcast_to-"),
)


def is_loaded(variable: Any) -> bool:
    return bool(variable._in_memory)


def stored_chains(lazy: Any, kind: type) -> Iterator[list[Any]]:
    """For each array of a kind that a dask array reads: xarray's wrappers of it, then itself."""
    return (chain for _, chain in _named_chains(lazy, kind))


def _named_chains(lazy: Any, kind: type) -> Iterator[tuple[str, list[Any]]]:
    for name, layer in sorted(lazy.dask.layers.items()):
        chain = [layer.get(name) if name.startswith("original-") else None]
        while (inner := chain[-1]) is not None and not isinstance(inner, kind):
            chain.append(getattr(inner, "array", getattr(inner, "_array", None)))
        if inner is not None:
            yield name, chain


def with_originals(lazy: Any, kind: type, new: Callable[[list[Any]], Any]) -> Any:
    """The same dask array, which reads from `new(chain)` in place of each chain."""
    from dask.highlevelgraph import HighLevelGraph

    made = ((name, chain[0], new(chain)) for name, chain in _named_chains(lazy, kind))
    layers: dict[str, Any] = {name: {name: array} for name, old, array in made if array is not old}
    if not layers:
        return lazy
    graph = HighLevelGraph({**lazy.dask.layers, **layers}, lazy.dask.dependencies)
    return type(lazy)(graph, lazy.name, lazy.chunks, meta=lazy._meta)


def only_selects(lazy: Any) -> bool:
    return all(name.startswith(_SELECTING) for name in lazy.dask.layers)


def stored_attributes(backend: Any) -> dict[str, Any]:
    """Those in the file, of one of xarray's backend arrays."""
    return dict(backend.datastore.get_variables()[backend.variable_name].attrs)


def stored_files(lazy: Any) -> dict[Any, str]:
    """The netCDF, HDF5 and memory-mapped files in a dask array's graph, by their keys there."""
    found = {}
    for name, layer in lazy.dask.layers.items():
        inner = next(iter(layer.values())) if name.startswith("original-") else None
        while inner is not None and not (file := file_of(inner)):
            inner = getattr(inner, "array", getattr(inner, "_array", None))
        if inner is not None:
            found[name] = str(file)
    return found


def file_of(array: Any) -> Any:
    """Of one of our own readers, of xarray's, of an h5py dataset or of a memory map."""
    if isinstance(path := getattr(array, "path", None), Path):
        return path
    backend = getattr(getattr(array, "datastore", None), "_filename", None)
    return backend or getattr(getattr(array, "file", array), "filename", None)


def untouched_chain(lazy: Any, kind: type) -> list[Any] | None:
    """The chain of a dask array that only reads and decodes one whole array."""
    if lazy.dask.layers.keys() == {lazy.name, f"original-{lazy.name}"}:
        for chain in stored_chains(lazy, kind):
            if chain[-1].shape == lazy.shape and only_decodes(chain):
                return chain
    return None


def only_decodes(chain: list[Any]) -> bool:
    return all(map(_only_decodes, chain[:-1]))


def _only_decodes(wrapper: Any) -> bool:
    if type(wrapper).__name__ == "LazilyIndexedArray":
        return wrapper.shape == wrapper.array.shape and all(
            isinstance(key, slice) and key.step in (None, 1) for key in wrapper.key.tuple
        )
    return type(wrapper).__name__ in _TRANSPARENT or bool(applied_attributes([wrapper]))


def applied_attributes(chain: list[Any]) -> dict[str, Any]:
    """The CF attributes that xarray's wrappers apply."""
    attrs: dict[str, Any] = {}
    for step in (getattr(wrapper, "func", None) for wrapper in chain):
        name = getattr(getattr(step, "func", None), "__name__", "")
        given = getattr(step, "keywords", {})
        if name == "_apply_mask":
            attrs["missing_value"] = list(given["encoded_fill_values"])
        elif name == "_scale_offset_decoding":
            attrs |= {k: given[k] for k in ("scale_factor", "add_offset") if given[k] is not None}
    return attrs


def as_task_objects(graph: dict[Any, Any]) -> dict[Any, Any]:
    from dask._task_spec import convert_legacy_graph

    return dict(convert_legacy_graph(graph))


def shuffles(frame: Any) -> bool:
    """Whether a dask DataFrame moves rows between partitions."""
    return any("Shuffle" in type(step).__name__ for step in frame.optimize(fuse=False).expr.walk())


def is_shuffle_barrier(node: Any) -> bool:
    return type(node).__name__ == "P2PBarrierTask"


def pool_size(pool: Any) -> int | None:
    """As dask finds it, for an executor or a pool of `multiprocessing`."""
    return getattr(pool, "_max_workers", None) or getattr(pool, "_processes", None)


def chunk_type(lazy: Any) -> Any:
    """An empty array of the kind that a dask array's chunks are."""
    return lazy._meta


def start_by_rank(state: Any, ranks: Mapping[Any, int]) -> None:
    """Of the ready tasks in a local scheduler's state, have the highest rank start next."""
    state["ready"].sort(key=lambda key: ranks.get(key, 0))


def is_cancelled(worker: Any) -> bool:
    """Of the task that this thread runs for a worker of distributed."""
    task = worker.state.tasks.get(worker.get_current_task())
    return getattr(task, "state", None) == "cancelled"


def producing_task(key: Any, *call: Any, produces: bool = True) -> Any:
    """A task that reads data, which distributed gives to any free worker."""
    from dask.task_spec import Task

    return Task(key, *call, _data_producer=produces)
