"""Opens netCDF files through xarray, and joins several if they are parts of one whole."""

from pathlib import Path
from typing import Any

import xarray as xr

from dask_spca._util.extras import require
from dask_spca.errors import InputError
from dask_spca.inputs import cf
from dask_spca.inputs.contents import Contents, Wanted
from dask_spca.inputs.from_xarray import chunked, from_xarray

_NETCDF_DEFAULT_FILL = 9.969209968386869e36  # what floats hold where nothing was written


def from_netcdf(paths: list[Path], wanted: Wanted, fill_value: Any) -> Contents:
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
        raise _misfit(paths, error) from None
    found = from_xarray(combined, wanted)
    for name in (field.name for field in found.fields):
        if conflict := _conflict(combined[name], [d[name] for d in datasets if name in d]):
            raise _misfit(paths, conflict)
    return found


def _conflict(whole: xr.DataArray, parts: list[xr.DataArray]) -> str | None:
    """What joining overrode. Only the variables in use matter, so it is looked for afterwards."""
    if sum(part.size for part in parts) != whole.size:
        return f"some hold {whole.name!r} for the same times, or for none"
    if len(units := {str(part.attrs["units"]) for part in parts if "units" in part.attrs}) > 1:
        return f"{whole.name!r} is in {' and '.join(sorted(units))}"
    joined = {dim for dim in whole.dims if whole.sizes[dim] != parts[0].sizes.get(dim)}
    for name, coordinate in whole.coords.variables.items():
        if name in joined and whole.indexes[name].has_duplicates:
            return f"they overlap along {name!r}"
        others = (part[name].variable for part in parts if name in part.coords)
        if joined.isdisjoint(coordinate.dims) and not all(map(coordinate.equals, others)):
            return f"the coordinate {name!r} differs"
    return None


def _misfit(paths: list[Path], cause: object) -> InputError:
    return InputError(
        f"The {len(paths)} files do not line up ({cause}). They need one grid and distinct "
        "times; otherwise combine them with xarray.open_mfdataset and pass the result."
    )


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
    return dataset.assign({name: chunked(dataset.variables[name]) for name in dataset.data_vars})
