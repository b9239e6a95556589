"""The zarr layout of a saved covariance.

The root's attribute `current` names the subgroup that holds it. A replacement is written beside
that subgroup and takes effect when the root's one small metadata file is swapped, so a reader or
a crash never meets half of it.
"""

import json
import uuid
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import locket
import numpy as np
import xarray as xr
import zarr
from zarr.codecs import Crc32cCodec

from .bookmarks import Bookmark
from .errors import InputError
from .files import (
    flush,
    remove,
    replaced_atomically,
    require_apart,
    require_known_format,
    require_writable,
)
from .moments import Means, Moments
from .sources import Labels
from .sources.from_zarr import open_node
from .sources.opening import as_place
from .version import __version__

FORMAT_VERSION = 1
_MATRICES = ("scatter", "cross", "overlap")
_VECTORS = ("count", "origin", "offset")
_CHUNK_CELLS = 2**22


def is_saved_covariance(data: Any, storage_options: Any = None) -> bool:
    place = as_place(data)
    if place is None or (isinstance(place, Path) and not (place / "zarr.json").is_file()):
        return False
    try:
        return bool(open_node(place, storage_options).attrs.get("dask_spca") == "covariance")
    except FileNotFoundError:
        return False


def write(path: Path, covariance: Mapping[str, Any], overwrite: bool) -> None:
    require_apart(path, covariance["bookmarks"])
    require_writable(path, overwrite)
    if is_saved_covariance(path):
        with locket.lock_file(path / ".lock"):
            _write_state(path, covariance)
    else:
        with replaced_atomically(path) as temporary:
            _write_state(temporary, covariance)


def _write_state(root: Path, covariance: Mapping[str, Any]) -> None:
    state = root / f"state-{uuid.uuid4().hex[:12]}"
    try:
        _write_arrays(state, covariance)
        flush(state)
        attributes = {
            "dask_spca": "covariance",
            "format_version": FORMAT_VERSION,
            "current": state.name,
        }
        with replaced_atomically(root / "zarr.json") as temporary:
            temporary.write_text(
                json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes})
            )
    finally:
        # Whatever the root does not point to is an older state, or one that was never finished.
        current = open_node(root).attrs["current"] if (root / "zarr.json").exists() else None
        for other in root.glob("state-*"):
            if other.name != current:
                remove(other)


def _write_arrays(state: Path, covariance: Mapping[str, Any]) -> None:
    moments, labels = covariance["moments"], covariance["labels"]
    attributes = {
        "dask_spca_version": __version__,
        "n_samples": int(moments.means.n_samples),
        "variables": labels.names,
        "bookmarks": {place: asdict(mark) for place, mark in covariance["bookmarks"].items()},
        **{key: covariance[key] for key in ("precision", "reading", "samples_known")},
    }
    group = zarr.create_group(state, zarr_format=3, attributes=attributes)
    arrays = {name: getattr(moments.means, name) for name in _VECTORS}
    arrays |= {name: getattr(moments, name) for name in ("columns", *_MATRICES)}
    for name, values in arrays.items():
        width = max(1, values[:1].size)
        chunks = (max(1, min(len(values), _CHUNK_CELLS // width)), width)[: values.ndim]
        # Every chunk is written, and checksummed, so that a lost or damaged one shows.
        group.create_array(
            name,
            data=values,
            chunks=chunks,
            compressors=Crc32cCodec(),
            fill_value=np.nan if values.dtype.kind == "f" else -1,
        )
    variables = labels.variables("selected", covariance["selected"])
    for grid, variable in zip(labels.grids, variables.values(), strict=True):
        variable.attrs = dict(grid.attrs)
    xr.Dataset(variables, labels.coords).to_zarr(
        state / "features", zarr_format=3, consolidated=False
    )


def read(path: Any, storage_options: Any) -> dict[str, Any]:
    """The fields of a `Covariance`."""
    root = open_node(as_place(path), storage_options)
    if root.attrs.get("dask_spca") != "covariance":
        raise InputError(
            "That store is not a saved covariance. For data, call dask_spca.covariance."
        )
    require_known_format(root.attrs["format_version"], FORMAT_VERSION, "The covariance")
    try:
        state = root[root.attrs["current"]]
        arrays = {name: state[name][...] for name in (*_VECTORS, "columns", *_MATRICES)}
        if any(
            (values < 0 if values.dtype.kind == "i" else np.isnan(values)).any()
            for values in arrays.values()
        ):
            raise ValueError("a chunk is absent")
    except (KeyError, ValueError) as error:
        raise InputError(
            f"The saved covariance is damaged ({error}). Restore it, or build it again."
        ) from None
    attrs = state.attrs
    features = xr.open_zarr(
        root.store, group=f"{state.path}/features", consolidated=False, chunks=None
    ).load()
    labels = Labels.of(features, "selected", attrs["variables"])
    means = Means(attrs["n_samples"], *(arrays[name] for name in _VECTORS))
    return {
        "moments": Moments(means, arrays["columns"], *(arrays[name] for name in _MATRICES)),
        "labels": labels,
        "selected": labels.flat(features, "selected"),
        "bookmarks": {place: Bookmark(**mark) for place, mark in attrs["bookmarks"].items()},
        **{key: attrs[key] for key in ("precision", "reading", "samples_known")},
    }
