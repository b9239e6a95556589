"""A process that cannot see a zarr store reads fill values without complaint. This complains."""

import platform
from pathlib import Path
from typing import Any

import zarr
from dask.task_spec import DataNode, Task
from dask.typing import Key
from zarr.storage import FsspecStore, LocalStore

from dask_spca._util.internals import producing_task, stored_chains
from dask_spca.errors import InputError


def cannot_see(location: object) -> InputError:
    return InputError(
        f"The process on {platform.node()} cannot see {location}. Put the store where every "
        "worker can read it under the same absolute path or URL."
    )


def metadata_key(array: zarr.Array[Any]) -> str:
    return "zarr.json" if array.metadata.zarr_format == 3 else ".zarray"


def local_folder(array: zarr.Array[Any]) -> Path | None:
    """The array's folder. Subclasses of the stores keep their own way of reading."""
    store = array.store
    if type(store) is LocalStore:
        return Path(store.root, array.path)
    if type(store) is FsspecStore and "local" in getattr(store.fs, "sync_fs", store.fs).protocol:
        return Path(store.path, array.path)
    return None


def require_visible(metadata_files: list[Path]) -> None:
    for file in metadata_files:
        if not file.is_file():
            raise cannot_see(file.parent)


def stored_arrays(lazy: Any) -> list[zarr.Array[Any]]:
    """The zarr arrays behind a dask array, where `from_zarr` or `open_zarr` opened them."""
    return [chain[-1] for chain in stored_chains(lazy, zarr.Array)]


def guarded(graph: dict[Key, Any], lazy: Any) -> dict[Key, Any]:
    """The graph of a dask array, in which each first task checks that it sees the local stores."""
    folders = ((local_folder(array), metadata_key(array)) for array in stored_arrays(lazy))
    files = [folder / name for folder, name in folders if folder]
    check = Task(None, require_visible, DataNode(None, files))
    return graph | {
        key: producing_task(key, _second, check, node, produces=node.data_producer)
        for key, node in graph.items()
        if files
        and isinstance(node, Task)
        and not any(isinstance(graph.get(parent), Task) for parent in node.dependencies)
    }


def _second(_: None, value: Any) -> Any:
    return value
