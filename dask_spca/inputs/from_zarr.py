"""Opens zarr stores directly, since xarray refuses some and misreads the zeros of others."""

import base64
import struct
import warnings
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.abc.store import Store
from zarr.errors import NodeNotFoundError
from zarr.storage import LocalStore, StorePath, ZipStore

from dask_spca._util.arrays import is_real
from dask_spca._util.scratch import Scratch
from dask_spca.errors import InputError
from dask_spca.inputs import cf
from dask_spca.inputs.contents import Contents, Field, Wanted
from dask_spca.labels.storable import Coordinates, Variable
from dask_spca.table.remote import describe, open_url
from dask_spca.table.zarr_storage import ZarrStorage


def open_node(place: Any, storage_options: Any = None) -> Any:
    """The array or group at a path, URL or store, read-only and with fresh metadata."""
    if isinstance(place, Path):
        place = _zipped(place) if place.is_file() else LocalStore(place, read_only=True)
    elif isinstance(place, str):
        place = open_url(place, storage_options)
    place = StorePath(place) if isinstance(place, Store) else place
    options: dict[str, Any] = {"store": place.store, "path": place.path, "mode": "r"}
    try:
        try:
            return zarr.open_group(**options, use_consolidated=False)
        except (ValueError, FileNotFoundError):
            return zarr.open_array(**options)
    except (NodeNotFoundError, FileNotFoundError):
        raise FileNotFoundError(
            f"There is no zarr array or group at {describe(place)}. Check the path."
        ) from None


def _zipped(path: Path) -> StorePath:
    """Zipping a folder by hand puts the store one level down."""
    with zipfile.ZipFile(path) as archive:
        marks = [name.rpartition("/") for name in archive.namelist()]
    roots = [folder for folder, _, name in marks if name in ("zarr.json", ".zgroup", ".zarray")]
    return StorePath(ZipStore(path, mode="r"), min(roots, key=len, default=""))


def array_field(array: zarr.Array[Any], name: str | None = None) -> Field:
    # In v3, 0 is only the default. In v2 it may also be all that is stored of a _FillValue.
    fill = array.fill_value if array.fill_value or array.metadata.zarr_format == 2 else None
    return Field(ZarrStorage(array), name, _dims(array), _attributes(array), store_fill=fill)


def from_group(group: zarr.Group, wanted: Wanted) -> Contents:
    arrays = _arrays(group, wanted)
    attributes = {name: array.attrs for name, array in arrays.items()} | {"": group.attrs}
    indexes = {name for name, array in arrays.items() if _dims(array) == (name,)}
    places = cf.geographic({name: attributes[name] for name in arrays}, wanted.names)
    excluded = cf.auxiliary(attributes) | indexes | places
    chosen = wanted.among(arrays, cf.candidates(arrays, excluded))
    named = places | cf.auxiliary(
        {name: {"coordinates": attributes[name].get("coordinates", "")} for name in ("", *chosen)}
    )

    def coordinates(dims: Collection[str]) -> Coordinates:
        variables = {
            name: _variable(array)
            for name, array in arrays.items()
            if name in indexes | named and _spans_only(array, dims)
        }
        return {
            name: cf.decoded(xr.Dataset({name: raw})).variables[name]
            for name, raw in variables.items()
        }

    times = [name for name in sorted(indexes) if cf.is_time(arrays[name].attrs, arrays[name].dtype)]
    return Contents([array_field(arrays[name], name) for name in chosen], coordinates, times)


def _arrays(group: zarr.Group, wanted: Wanted) -> dict[str, zarr.Array[Any]]:
    """A group's arrays. Consolidated metadata may be stale, so it only ever supplies names."""
    arrays: dict[str, Any] = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # stray files, such as .DS_Store
        if not describe(group.store_path).startswith("http"):
            arrays = dict(sorted(group.arrays()))
        else:  # a web server cannot be listed
            listed = zarr.open_group(
                group.store, path=group.path, mode="r"
            ).metadata.consolidated_metadata
            arrays = {name: group.get(name) for name in (listed.metadata if listed else ())}
            if not (listed or wanted.asked or any(wanted.earlier)):
                raise InputError(
                    "A store on a web server cannot be listed without consolidated metadata. Set "
                    "variables."
                )
    for name in wanted.asked or filter(None, wanted.earlier):
        if name not in arrays and isinstance(array := group.get(str(name)), zarr.Array):
            arrays[str(name)] = array  # in a subgroup, or not listed
            arrays.update(
                {
                    dim: group.get(f"{name}".rpartition("/")[0] + f"/{dim}")
                    for dim in _dims(array) or ()
                }
            )
    return {name: array for name, array in arrays.items() if isinstance(array, zarr.Array)}


def _dims(array: zarr.Array[Any]) -> tuple[str, ...] | None:
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get(
        "_ARRAY_DIMENSIONS"
    )
    return tuple(names) if names and all(names) else None


def _spans_only(array: zarr.Array[Any], dims: Collection[str]) -> bool:
    return not array.ndim or set(_dims(array) or [None]) <= set(dims)


def _attributes(array: zarr.Array[Any]) -> dict[str, Any]:
    attrs: dict[str, Any] = {
        key: value for key, value in array.attrs.items() if key != "_ARRAY_DIMENSIONS"
    }
    fill = attrs.get("_FillValue")
    if isinstance(fill, str) and len(fill) == 12 and fill.endswith("="):
        # xarray writes a float's fill value to zarr v3 as the base64 of a double.
        (attrs["_FillValue"],) = struct.unpack("<d", base64.b64decode(fill))
    return attrs


def _variable(array: zarr.Array[Any]) -> Variable:
    attrs = _attributes(array)
    attrs.pop("coordinates", None)
    if array.metadata.zarr_format == 2 and is_real(array.dtype) and array.fill_value:
        attrs["_FillValue"] = array.fill_value
    if is_real(array.dtype) and array.ndim:
        values = (
            ZarrStorage(array).connect(1).read(tuple(slice(0, n) for n in array.shape), Scratch())
        )
    else:
        values = np.asarray(array[...])
    return xr.Variable(_dims(array) or (), values, attrs)
