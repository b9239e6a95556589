"""The zarr layout of a saved covariance.

The root's attribute `current` names the subgroup that holds it. A replacement is written beside
that subgroup and takes effect when the root's one small metadata file is swapped, so a reader or
a crash never meets half of it.
"""

import hashlib
import json
import uuid
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import locket
import numpy as np
import xarray as xr
import zarr
from zarr.codecs import Crc32cCodec
from zarr.storage import LocalStore, StorePath

from dask_spca._util.files import (
    as_place,
    flush,
    naming_full_disk,
    remove,
    replaced_atomically,
    require_apart,
    require_known_format,
    require_writable,
)
from dask_spca._util.packing import flattened, rebuilt
from dask_spca._util.version import __version__
from dask_spca.errors import InputError
from dask_spca.fitting.preparing import Preparation
from dask_spca.inputs.from_zarr import open_node
from dask_spca.labels import Labels
from dask_spca.labels.covariates import Covariates
from dask_spca.reductions import Moments
from dask_spca.streaming.bookmarks import Bookmark
from dask_spca.table.remote import fetch

FORMAT_VERSION = 2  # only for covariances of prepared data, which release 1 would misread
_CHUNK_CELLS = 2**22


def is_saved_covariance(data: Any, storage_options: Any = None) -> bool:
    place = as_place(data)
    if place is None or (isinstance(place, Path) and not (place / "zarr.json").is_file()):
        return False
    try:
        return bool(open_node(place, storage_options).attrs.get("dask_spca") == "covariance")
    except FileNotFoundError:
        return False


def write(place: Any, covariance: Mapping[str, Any], overwrite: bool) -> None:
    if not isinstance(path := as_place(place), Path):
        raise InputError("A covariance is saved to a path on this machine. Copy it from there.")
    require_apart(path, covariance["bookmarks"])
    require_writable(path, overwrite)
    if is_saved_covariance(path):
        with naming_full_disk(path), locket.lock_file(path / ".lock"):
            current = open_node(path).attrs["current"]
            if covariance["saved_as"].get(str(path), current) != current:
                raise InputError(
                    f"{path} has been replaced since this covariance was loaded from it, and "
                    "saving would lose that update. Load it and update it again."
                )
            state = _write_state(path, covariance)
    else:
        with replaced_atomically(path) as temporary:
            state = _write_state(temporary, covariance)
    if str(path) in covariance["saved_as"]:
        covariance["saved_as"][str(path)] = state


def _write_state(root: Path, covariance: Mapping[str, Any]) -> str:
    state = root / f"state-{uuid.uuid4().hex[:12]}"
    try:
        _write_arrays(state, covariance)
        flush(state)
        prepared = covariance["preparation"] or (covariance["reading"] or {}).get("preprocess")
        attributes = {
            "dask_spca": "covariance",
            "format_version": FORMAT_VERSION if prepared else 1,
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
    return state.name


def _write_arrays(state: Path, covariance: Mapping[str, Any]) -> None:
    arrays, labels = flattened(covariance["moments"]), covariance["labels"]
    preparation = covariance["preparation"]
    if preparation.bounds is not None:
        arrays["bounds"] = preparation.bounds
    attributes = {
        "dask_spca_version": __version__,
        "n_samples": int(arrays.pop("n_samples")),
        "variables": labels.names,
        "arrays": list(arrays),
        "covariates": preparation.covariates.record(),
        "has_gaps": preparation.has_gaps,
        "bookmarks": {place: asdict(mark) for place, mark in covariance["bookmarks"].items()},
        **{key: covariance[key] for key in ("precision", "reading", "samples_known")},
    }
    group = zarr.create_group(state, zarr_format=3, attributes=attributes)
    for name, values in arrays.items():
        width = max(1, values[:1].size)
        chunks = (max(1, min(len(values), _CHUNK_CELLS // width)), width)[: values.ndim]
        # No chunk is all fill values, and each has a checksum, so a lost or damaged one shows.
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
    with warnings.catch_warnings():
        # A web server cannot list the coordinates. A state never changes, so this cannot go stale.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        xr.Dataset(variables, labels.coords).to_zarr(state / "features", zarr_format=3)
    files = [file for file in (state / "features").rglob("*") if file.is_file()]
    keys = [file.relative_to(state).as_posix() for file in files]
    group.attrs["sha256"] = _checksums(StorePath(LocalStore(state)), keys)


def _checksums(place: StorePath, keys: Iterable[str]) -> dict[str, str]:
    """For the labels, whose lost chunks would read as other labels."""
    found: dict[str, bytes | None] = {}
    fetch(place, keys, found.__setitem__)
    return {key: hashlib.sha256(found[key] or b"").hexdigest() for key in sorted(found)}


def read(path: Any, storage_options: Any) -> dict[str, Any]:
    """The fields of a `Covariance`."""
    root = _open_root(path, storage_options)
    while True:
        try:
            state = root.attrs["current"]
            return _read_state(root[state]) | {"saved_as": {str(as_place(path)): state}}
        except (KeyError, ValueError, RuntimeError, FileNotFoundError) as error:
            earlier, root = root, _open_root(path, storage_options)
            if root.attrs["current"] == earlier.attrs["current"]:  # or else replaced meanwhile
                raise InputError(
                    f"The saved covariance is damaged ({error}). Restore it, or build it again."
                ) from None


def _open_root(path: Any, storage_options: Any) -> Any:
    root = open_node(as_place(path), storage_options)
    if root.attrs.get("dask_spca") != "covariance":
        raise InputError(
            "That store is not a saved covariance. For data, call dask_spca.covariance."
        )
    require_known_format(root.attrs["format_version"], FORMAT_VERSION, "The covariance")
    return root


def _read_state(state: Any) -> dict[str, Any]:
    attrs = state.attrs
    if _checksums(state.store_path, attrs["sha256"]) != attrs["sha256"]:
        raise ValueError("the labels have changed")
    features = xr.open_zarr(state.store_path / "features", consolidated=True, chunks=None).load()
    labels = Labels.of(features, "selected", attrs["variables"])
    names = attrs.get("arrays", flattened(Moments.empty(0)))
    arrays = {name: state[name][...] for name in names if name != "n_samples"}
    filled = (v < 0 if v.dtype.kind == "i" else np.isnan(v) for v in arrays.values())
    if any(cells.any() for cells in filled):
        raise ValueError("a chunk is absent")
    return {
        "moments": rebuilt(Moments, arrays | {"n_samples": attrs["n_samples"]}),
        "labels": labels,
        "preparation": Preparation(
            arrays.get("bounds"),
            Covariates.of(attrs.get("covariates", ())),
            attrs.get("has_gaps", False),
        ),
        "selected": labels.flat(features, "selected"),
        "bookmarks": {
            place: Bookmark.restored(place, labels.names, mark)
            for place, mark in attrs["bookmarks"].items()
        },
        **{key: attrs[key] for key in ("precision", "reading", "samples_known")},
    }
