"""The CF conventions: masks and packing, and which variables are data, coordinates or time."""

import logging
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from dask_spca._util.arrays import is_real
from dask_spca.errors import InputError
from dask_spca.inputs.contents import Field
from dask_spca.table import Decoding

logger = logging.getLogger("dask_spca")

MASK_ATTRIBUTES = ("_FillValue", "missing_value")
_REFERENCES = ("bounds", "climatology", "grid_mapping", "coordinates")


def decoding(field: Field, fill_value: Any) -> Decoding:
    attrs = field.attrs
    declared = [value for name in MASK_ATTRIBUTES for value in np.ravel(attrs.get(name, []))]
    packed = "scale_factor" in attrs or "add_offset" in attrs
    if fill_value != "auto":
        values = [] if fill_value is None else [fill_value]
    # 0 is zarr's default, so it says nothing, unless it is all that a packed array has.
    elif field.store_fill is None or (field.store_fill == 0 and (declared or not packed)):
        values = declared
    else:
        values = [*declared, field.store_fill]
        if not np.isnan(field.store_fill):
            logger.info("Treating the zarr fill value %s as missing", field.store_fill)
    for fill in field.unmasked_fills:
        if fill_value == "auto" and fill not in values:
            exact = str(fill).removesuffix(".0")  # rounded, it would mask nothing
            raise InputError(
                f"This lazy array is computed from a zarr array whose fill value, {exact}, is not "
                "masked, so missing values would count as data. Start from "
                f"data.where(data != {exact}) and pass fill_value=None, which alone is enough if "
                "none are missing."
            )
    return Decoding(
        masked=_representable(values, field.storage.dtype),
        scale=float(np.ravel(attrs.get("scale_factor", 1))[0]),
        offset=float(np.ravel(attrs.get("add_offset", 0))[0]),
        unsigned=str(attrs.get("_Unsigned")).lower() == "true" and field.storage.dtype.kind == "i",
        zeros_became_nan=field.zeros_became_nan and fill_value != 0,
    )


def _representable(values: list[Any], dtype: np.dtype[Any]) -> tuple[Any, ...]:
    """The values in the array's own type: 1e20 is another number in float32."""
    found = set()
    for value in values:
        value = float(value) if isinstance(value, str) else value
        with np.errstate(invalid="ignore", over="ignore"):
            cast = np.array(value).astype(dtype)[()]
        if cast == value or (dtype.kind == "f" and np.isfinite(cast)):
            found.add(cast)
    return tuple(sorted(found))


def auxiliary(attributes: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """The variables that others name as their bounds, grid mapping or coordinates."""
    return {
        word.rstrip(":")
        for attrs in attributes.values()
        for key in _REFERENCES
        for word in str(attrs.get(key, "")).split()
    }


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


def decoded(dataset: xr.Dataset) -> xr.Dataset:
    """A lazily decoded dataset. Times that cannot be decoded stay numbers, which serve as well."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xr.SerializationWarning)
        try:
            return xr.decode_cf(dataset, decode_timedelta=False)
        except (ValueError, OverflowError):
            return xr.decode_cf(dataset, decode_times=False, decode_timedelta=False)
