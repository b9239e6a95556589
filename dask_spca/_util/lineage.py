"""What the graph of a dask collection tells of where its values come from."""

from typing import Any

from dask_spca._util.internals import stored_chains

# How dask and xarray name the steps that move values and change none.
_SELECTING = (
    *("original-", "open_dataset-", "xarray-", "getitem-", "shuffle-", "concatenate-", "stack-"),
    *("transpose-", "reshape-", "rechunk-", "broadcast_to-"),
)


def only_selects(lazy: Any) -> bool:
    return all(name.startswith(_SELECTING) for name in lazy.dask.layers)


def opened_files(lazy: Any, backend: type) -> set[str]:
    """The netCDF files that a dask array reads through one of xarray's backends."""
    stores = (getattr(chain[-1], "datastore", None) for chain in stored_chains(lazy, backend))
    return {name for store in stores if isinstance(name := getattr(store, "_filename", None), str)}


def shuffles(frame: Any) -> bool:
    """Whether a dask DataFrame moves rows between partitions."""
    return any("Shuffle" in type(step).__name__ for step in frame.optimize(fuse=False).expr.walk())
