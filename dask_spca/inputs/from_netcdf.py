"""Opens netCDF files through xarray. Each is decoded by itself: packing and time units differ."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from dask_spca._util.arrays import is_real
from dask_spca._util.extras import require
from dask_spca._util.packing import digest
from dask_spca.errors import InputError
from dask_spca.inputs import cf, from_xarray, joining, stored_values
from dask_spca.inputs.contents import Contents, Field, Wanted
from dask_spca.inputs.from_arrays import any_array
from dask_spca.inputs.netcdf_files import require_whole
from dask_spca.inputs.own_grids import side_by_side
from dask_spca.labels.storable import Variable
from dask_spca.options import ReadOptions
from dask_spca.table import InMemory
from dask_spca.table.file_storage import file_fingerprint, naming_damage

# Named one by one, since open_groups ignores decode_cf=False.
_DECODERS = (
    "mask_and_scale",
    "decode_times",
    "decode_timedelta",
    "concat_characters",
    "decode_coords",
)


def from_netcdf(paths: list[Path], wanted: Wanted, options: ReadOptions) -> Contents:
    fill_value = options.fill_value
    require("netCDF4", "netcdf", "Reading netCDF")
    opened = [_open(path, wanted, fill_value) for path in paths]
    choices = dict.fromkeys(name for data in opened for name in from_xarray.candidates(data))
    names = wanted.among(dict.fromkeys(str(k) for data in opened for k in data.variables), choices)
    files = dict(zip(paths, opened, strict=True))
    fields = {name: _made_lazy(name, files, fill_value, wanted.for_scores) for name in names}
    # A folder may have one variable per file, and each its own grid.
    holders = {
        name: tuple(path for path in paths if name in files[path].variables) for name in names
    }
    wholes = {
        held: joining.joined(
            {path: files[path] for path in held},
            [name for name in names if holders[name] == held],
            wanted,
            options.sample_dims,
        )
        for held in dict.fromkeys(holders.values())
    }
    if len(wholes) == 1:
        return _contents(fields, *wholes.values())
    return side_by_side([_contents({n: fields[n]}, wholes[holders[n]]) for n in names])


def _contents(fields: Mapping[str, Field], joined: joining.Joined) -> Contents:
    whole = joined.whole
    found = from_xarray.labelled(
        [
            replace(field, storage=any_array(whole[name].data).storage, dims=_dims(whole[name]))
            for name, field in fields.items()
        ],
        whole,
    )
    time_dims = [*found.time_dims, *joined.time_dims]
    return replace(found, time_dims=time_dims, member_dims=joined.member_dims)


def _made_lazy(
    name: str, files: dict[Path, xr.Dataset], fill_value: Any, for_scores: bool
) -> Field:
    """Makes a dask array of the variable in each file, and says what its values mean."""
    variables = {path: data.variables[name] for path, data in files.items() if name in data}
    fields = [_described(name, variable, path) for path, variable in variables.items()]
    if not all(is_real(field.storage.dtype) for field in fields):
        return fields[0]
    decodings = [stored_values.decoding(field, fill_value, for_scores) for field in fields]
    alike = len({(d, f.storage.dtype) for d, f in zip(decodings, fields, strict=True)}) == 1
    # Floats are masked as each file is read, since bookmarks hold digests of them with their NaN.
    masked_later = alike and fields[0].storage.dtype.kind != "f"
    for (path, variable), decoding in zip(variables.items(), decodings, strict=True):
        if variable.size and name not in files[path].indexes:
            own = None if masked_later or not decoding.masks else decoding
            token = digest([file_fingerprint(path), name, fill_value, own])
            lazy = from_xarray.lazily_read(variable, path, f"netcdf-{token}", own)
            files[path][name] = xr.Variable(variable.dims, lazy, variable.attrs)
    if masked_later:
        return fields[0]
    causes = [cause for field in fields for cause in stored_values.causes(field, fill_value)]
    attrs = {key: value for key, value in fields[0].attrs.items() if key in ("long_name", "units")}
    return Field(fields[0].storage, name, attrs=attrs, causes=tuple(dict.fromkeys(causes)))


def _described(name: str, variable: Variable, path: Path) -> Field:
    """A field with the variable's type, and none of its values."""
    empty = InMemory(np.empty(0, variable.dtype))
    return from_xarray.as_stored(Field(empty, name, attrs=variable.attrs), variable, path)


def _dims(array: xr.DataArray) -> tuple[str, ...]:
    return tuple(map(str, array.dims))


def _open(path: Path, wanted: Wanted, fill_value: Any) -> xr.Dataset:
    """The root group, unless the variables lie in others."""
    options: dict[str, Any] = {
        "engine": "netcdf4",
        "cache": False,
        "create_default_indexes": False,  # decoding makes them
        **dict.fromkeys(_DECODERS, False),
    }
    with naming_damage(path):
        require_whole(path)
        root = _decoded(xr.open_dataset(path, **options), wanted, fill_value)
        if any("/" in name for name in wanted.names) or not from_xarray.candidates(root):
            groups = xr.open_groups(path, **options).items()
            return flattened({k: _decoded(v, wanted, fill_value) for k, v in groups}, wanted)
    return root


def flattened(groups: Mapping[str, xr.Dataset], wanted: Wanted) -> xr.Dataset:
    """The wanted variables under their paths, with the coordinates of their group and above."""
    places = {
        f"{group}/{name}".lstrip("/"): (group, name)
        for group, data in groups.items()
        for name in data.variables
    }
    choices = [
        k for k, (group, name) in places.items() if name in from_xarray.candidates(groups[group])
    ]
    places |= {f"/{key}": place for key, place in places.items()}
    arrays = {}
    for key in wanted.among(places, choices):
        group, name = places[key]
        array = groups[group][name]
        for above in Path(group).parents:
            coords = groups.get(above.as_posix(), xr.Dataset()).coords.variables.items()
            array = array.assign_coords(
                {
                    k: v
                    for k, v in coords
                    if k not in array.coords and v.sizes.items() <= array.sizes.items()
                }
            )
        arrays[key] = array.rename(key)
    try:
        return xr.merge(arrays.values(), join="exact", compat="equals")
    except ValueError:
        raise InputError(
            "The variables lie in groups that give one name to different coordinates. Open each "
            "with xarray, rename those, and pass them as one Dataset."
        ) from None


def _decoded(raw: xr.Dataset, wanted: Wanted, fill_value: Any) -> xr.Dataset:
    for variable in (raw.variables[name] for name in raw.data_vars):
        attrs = variable.attrs
        if "_Unsigned" in attrs:
            attrs["_Unsigned"] = str(attrs["_Unsigned"]).lower()
        if fill_value != "auto":
            for key in stored_values.MASKS:
                attrs.pop(key, None)
        if (
            fill_value not in ("auto", None)
            and variable.dtype.kind in "iuf"
            and "_Unsigned" not in attrs
        ):
            attrs["_FillValue"] = fill_value
    return from_xarray.with_geographic_coordinates(cf.decoded(raw), wanted)
