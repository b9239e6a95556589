"""Rewrites coordinates and attributes so that both zarr and netCDF can hold them."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dask_spca._util.arrays import Array

type Variable = xr.Variable[Any, Any]  # never evaluated, so an older xarray need not be generic
type Coordinates = dict[str, Variable]

# These describe how an input was stored, or point to variables that results do not carry.
_DROPPED = {
    "_FillValue",
    "missing_value",
    "scale_factor",
    "add_offset",
    "_Unsigned",
    "bounds",
    "climatology",
    "coordinates",
    "grid_mapping",
}


def storable_coordinates(coordinates: Coordinates) -> Coordinates:
    """A stacked dimension loses its index and keeps its levels, as plain coordinates."""
    return {
        name: xr.Variable(variable.dims, _values(variable), storable_attributes(variable.attrs))
        for name, variable in coordinates.items()
        if not (
            variable.ndim == 1
            and variable.dims == (name,)
            and isinstance(variable.to_index(), pd.MultiIndex)
        )
    }


def storable_attributes(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, str):
            return str(value)
        if isinstance(value, int | float | np.number | list | tuple | np.ndarray):
            array = np.array(value, dtype=object)
            if array.ndim < 2 and array.size and all(_is_number(item) for item in array.flat):
                return np.asarray(value).tolist()
        return json.dumps(value, default=str)

    return {str(key): plain(value) for key, value in attrs.items() if key not in _DROPPED}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def _values(variable: Variable) -> Array:
    if isinstance(variable.dtype, pd.DatetimeTZDtype):
        return np.asarray(variable.to_index().tz_convert("UTC").tz_localize(None))
    values = np.asarray(variable.values)
    if values.dtype.kind in "biufmM":
        return values.astype(
            np.float32 if values.dtype == np.float16 else values.dtype.newbyteorder("=")
        )
    items = values.astype(object).ravel()
    if len(items) and hasattr(items[0], "calendar"):  # cftime
        return values
    kind = pd.api.types.infer_dtype(items, skipna=False)
    if kind in ("integer", "floating", "boolean"):
        return np.array(items.tolist()).reshape(values.shape)
    if kind != "string":
        items = np.array(
            [i.decode(errors="replace") if isinstance(i, bytes) else str(i) for i in items], object
        )
    return items.reshape(values.shape)
