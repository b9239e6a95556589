"""Opens xarray objects, and netCDF files through xarray."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import xarray as xr

from ..errors import InputError
from ..extras import require
from ..table import Grid
from ..table.zarr_storage import ZarrStorage
from . import cf
from .found import Coordinates, Field, Found, Wanted, is_real
from .from_arrays import any_array

_CHUNK_CELLS = 2**22
_NETCDF_DEFAULT_FILL = 9.969209968386869e36  # what floats hold where nothing was written


def from_xarray(data: xr.DataArray | xr.Dataset, wanted: Wanted) -> Found:
    if isinstance(data, xr.DataArray):
        name = None if data.name is None else str(data.name)
        if wanted.asked and name is not None:
            wanted.among([name], [name])
        fields = [_field(name, data.variable)]
    else:
        variables = {str(name): variable for name, variable in data.variables.items()}
        described = {name: {**v.encoding, **v.attrs} for name, v in variables.items()}
        candidates = cf.candidates(variables, cf.auxiliary(described) | set(map(str, data.coords)))
        fields = [_field(name, variables[name]) for name in wanted.among(variables, candidates)]
    coords = {str(name): variable for name, variable in data.coords.variables.items()}

    def coordinates(dims: Collection[str]) -> Coordinates:
        return {name: v for name, v in coords.items() if set(map(str, v.dims)) <= set(dims)}

    times = [
        name
        for name, variable in coords.items()
        if variable.dims == (name,)
        and (
            cf.is_time(variable.attrs, variable.dtype)
            or isinstance(data.indexes.get(name), xr.CFTimeIndex)
        )
    ]
    return Found(fields, coordinates, times)


def _field(name: str | None, variable: xr.Variable) -> Field:
    field = any_array(_chunked(variable).data)
    encoding = variable.encoding
    from_v2 = "compressors" in encoding and "serializer" not in encoding
    unpacked = "scale_factor" not in encoding and "add_offset" not in encoding
    if field.store_fill is None and unpacked:
        lost = (
            from_v2
            and encoding.get("_FillValue") == 0
            and not isinstance(field.storage, ZarrStorage)
        )
        field = replace(field, store_fill=encoding.get("fill_value"), zeros_became_nan=lost)
    dims = tuple(map(str, variable.dims))
    return replace(field, name=name, dims=dims, attrs={**variable.attrs, **field.attrs})


def _chunked(variable: xr.Variable) -> xr.Variable:
    """A variable that is still on disk, as a dask array whose chunks follow the stored ones."""
    if (
        variable._in_memory
        or variable.chunks is not None
        or not is_real(variable.dtype)
        or not variable.size
    ):
        return variable
    stored = variable.encoding.get("preferred_chunks") or {}
    sides = [stored.get(dim, 1) for dim in variable.dims]
    if not all(isinstance(side, int) for side in sides):
        return variable.chunk(dict(zip(variable.dims, sides, strict=True)))
    steps = Grid.of(variable.shape, sides).joined(_CHUNK_CELLS).steps
    return variable.chunk(dict(zip(variable.dims, steps, strict=True)))


def from_netcdf(paths: list[Path], wanted: Wanted, fill_value: Any) -> Found:
    """Each file is decoded by itself, since packing and time units often differ between them."""
    require("netCDF4", "netcdf", "Reading netCDF")
    datasets = [_open_netcdf(path, fill_value) for path in paths]
    if len(datasets) == 1:
        return from_xarray(datasets[0], wanted)
    try:
        combined = xr.combine_by_coords(
            datasets,
            data_vars="minimal",
            coords="minimal",
            compat="override",
            join="exact",
            combine_attrs="override",
        )
    except ValueError as error:
        raise InputError(
            f"The {len(paths)} files do not line up ({error}). They need one grid and distinct "
            "times; otherwise combine them with xarray.open_mfdataset and pass the result."
        ) from None
    return from_xarray(combined, wanted)


def _open_netcdf(path: Path, fill_value: Any) -> xr.Dataset:
    raw = xr.open_dataset(path, engine="netcdf4", decode_cf=False, cache=False)
    for name in raw.data_vars:
        attrs = raw.variables[name].attrs
        if fill_value != "auto":
            for key in cf.MASK_ATTRIBUTES:
                attrs.pop(key, None)
            if fill_value is not None:
                attrs["_FillValue"] = fill_value
        elif raw[name].dtype.kind == "f":
            attrs.setdefault("_FillValue", raw[name].dtype.type(_NETCDF_DEFAULT_FILL))
    dataset = cf.decoded(raw)
    return dataset.assign({name: _chunked(dataset.variables[name]) for name in dataset.data_vars})
