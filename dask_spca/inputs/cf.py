"""The CF conventions on which variables are data, coordinates or time."""

import warnings
from collections.abc import Mapping
from typing import Any

import xarray as xr

from dask_spca._util.arrays import is_real
from dask_spca.labels.axes import is_geographic

_REFERENCES = ("bounds", "climatology", "grid_mapping", "coordinates")


def auxiliary(attributes: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """The variables that others name as their bounds, grid mapping or coordinates."""
    return {
        word.rstrip(":")
        for attrs in attributes.values()
        for key in _REFERENCES
        for word in str(attrs.get(key, "")).split()
    }


def geographic(attributes: Mapping[str, Mapping[str, Any]], asked: Any) -> set[str]:
    """Latitudes and longitudes are coordinates even if no variable names them, unless asked for."""
    found = {name for name, attrs in attributes.items() if is_geographic(name, attrs)}
    return found - set(map(str, asked or ()))


def candidates(arrays: Mapping[str, Any], excluded: set[str]) -> list[str]:
    """The variables that could be the data. Vectors count only where there is nothing wider."""
    names = [
        name
        for name, array in arrays.items()
        if name not in excluded
        and is_real(array.dtype)
        and array.ndim
        and not name.endswith(("_bnds", "_bounds"))
    ]
    return [name for name in names if arrays[name].ndim > 1] or names


def is_time(attrs: Mapping[str, Any], dtype: Any) -> bool:
    return (
        getattr(dtype, "kind", "") == "M"
        or str(attrs.get("axis")) == "T"
        or str(attrs.get("standard_name")) == "time"
        or " since " in str(attrs.get("units"))
    )


def decoded(dataset: xr.Dataset, use_cftime: bool | None = None) -> xr.Dataset:
    """A lazily decoded dataset. Times that cannot be decoded stay numbers, which serve as well."""
    times = xr.coders.CFDatetimeCoder(use_cftime)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xr.SerializationWarning)
        try:
            return xr.decode_cf(dataset, decode_times=times, decode_timedelta=False)
        except (ValueError, OverflowError):
            return xr.decode_cf(dataset, decode_times=False, decode_timedelta=False)
