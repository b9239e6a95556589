"""Opens xarray objects, and tells values that come from a file from those that users computed."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray

from dask_spca._util import internals
from dask_spca._util.arrays import is_real
from dask_spca._util.scratch import Scratch
from dask_spca.inputs import cf
from dask_spca.inputs.checked_reads import FileReader
from dask_spca.inputs.contents import Contents, Field, Wanted
from dask_spca.inputs.from_arrays import any_array
from dask_spca.inputs.netcdf_files import plain_hdf5_fill, require_whole
from dask_spca.inputs.stored_values import MASKS, PACKING, RANGES, decoding
from dask_spca.labels.storable import Coordinates, Variable
from dask_spca.table import Decoding, Grid, InMemory
from dask_spca.table.file_storage import naming_damage

_CHUNK_CELLS = 2**22
_MOST_FLAGS = 8
_COMPARED_STEPS = 64  # along each dimension


def from_xarray(data: xr.DataArray | xr.Dataset, wanted: Wanted) -> Contents:
    if isinstance(data, xr.DataArray):
        name = None if data.name is None else str(data.name)
        if wanted.asked and name is not None:
            wanted.among([name], [name])
        return labelled([_field(name, data)], data)
    data = with_geographic_coordinates(data, wanted)
    keys = {str(key): key for key in data.variables}
    names = wanted.among(keys, candidates(data))
    return labelled([_field(name, data[keys[name]]) for name in names], data)


def with_geographic_coordinates(data: xr.Dataset, wanted: Wanted) -> xr.Dataset:
    plain = {k: data.variables[k].attrs for k in data.data_vars if isinstance(k, str)}
    return data.set_coords(sorted(cf.geographic(plain, wanted.names)))


def candidates(data: xr.Dataset) -> list[str]:
    variables = {str(name): variable for name, variable in data.variables.items()}
    described = {name: {**v.encoding, **v.attrs} for name, v in variables.items()}
    return cf.candidates(variables, cf.auxiliary(described) | set(map(str, data.coords)))


def labelled(fields: list[Field], data: xr.DataArray | xr.Dataset) -> Contents:
    """Fields with the coordinates of the object that they come from."""
    coords = {str(name): variable for name, variable in data.coords.variables.items()}

    def coordinates(dims: Collection[str]) -> Coordinates:
        return {name: v for name, v in coords.items() if set(map(str, v.dims)) <= set(dims)}

    times = [name for name, v in coords.items() if v.dims == (name,) and is_time(v)]
    return Contents(fields, coordinates, times)


def is_time(variable: Variable) -> bool:
    return cf.is_time(variable.attrs, variable.dtype) or calendar_of(variable) is not None


def calendar_of(variable: Variable) -> str | None:
    """That of cftime's dates, which NumPy holds as objects."""
    first = variable.values.flat[0] if variable.dtype == object and variable.size else None
    return getattr(first, "calendar", None)


def _field(name: str | None, array: xr.DataArray) -> Field:
    variable = array.variable
    on_disk = variable.chunks is None and not internals.is_loaded(variable)
    source = Path(variable.encoding.get("source") or "")
    files = {} if variable.chunks is None else internals.stored_files(variable.data)
    for file in filter(Path.is_file, {source, *map(Path, files.values())}):
        with naming_damage(file):
            require_whole(file)
    if not (on_disk and is_real(variable.dtype) and variable.size):
        values = variable.data
    elif source.is_file():
        values = lazily_read(variable, source)
    else:
        values = variable.chunk(dict(zip(variable.dims, _chunks(variable), strict=True))).data
    field = replace(any_array(values), name=name, dims=tuple(map(str, variable.dims)))
    attrs = dict(variable.attrs)
    if _is_from_zarr_v2(variable) and not attrs.keys() & set(PACKING) and _has_zero_fill(attrs):
        del attrs["_FillValue"]  # zarr's default, which xarray shows as an attribute
    if not (field.storage.resident or field.storage.computed):  # the stored array itself
        declared = {"missing_value": variable.encoding.get("missing_value")}
        declared = {key: value for key, value in declared.items() if value is not None}
        return replace(field, attrs=declared | attrs | dict(field.attrs))
    lost = _is_from_zarr_v2(variable) and not variable.encoding.keys() & set(PACKING)
    field = replace(field, attrs=attrs, zeros_became_nan=lost and _has_zero_fill(variable.encoding))
    if not (on_disk or _is_as_stored(array, source)):
        return replace(field, attrs=_without_leftovers(attrs, variable))
    return as_stored(field, variable, source)


def as_stored(field: Field, variable: Variable, source: Path) -> Field:
    """A field of values that xarray has at most decoded, with what it did to them."""
    encoding = variable.encoding
    applied = {key: encoding[key] for key in (*MASKS, *PACKING) if encoding.get(key) is not None}
    applied = applied if variable.dtype.kind == "f" else {}
    attrs, unsigned = dict(field.attrs), encoding.get("_Unsigned")
    if unsigned in ("true", "false"):
        applied["_Unsigned"] = unsigned
    elif unsigned is not None:  # xarray drops other spellings unused
        attrs["_Unsigned"] = unsigned
    if applied:
        applied["dtype"] = np.dtype(encoding.get("dtype", variable.dtype)).newbyteorder("=")
    by_file = _by_file(variable, applied, attrs)
    if any("file" in own for own in by_file):
        attrs = {key: value for key, value in attrs.items() if key not in RANGES}
    store_fill = encoding.get("fill_value") or None
    if source.is_file():
        store_fill = plain_hdf5_fill(source, field.name or "", variable)
    return replace(
        field,
        attrs=attrs,
        applied=by_file or (applied,),
        store_fill=store_fill,
        netcdf="compressors" not in encoding,
        unmasked_fills=() if store_fill is not None else field.unmasked_fills,
    )


def _by_file(
    variable: Variable, applied: Mapping[str, Any], attrs: Mapping[str, Any]
) -> tuple[Mapping[str, Any], ...]:
    """Files that xarray has joined show the first one's packing and range, but have their own."""
    ranges = {key: attrs[key] for key in RANGES if key in attrs}
    if variable.chunks is None or not (ranges or applied.keys() & set(PACKING)):
        return ()
    chains = list(internals.stored_chains(variable.data, BackendArray))
    shared = {key: value for key, value in applied.items() if key not in PACKING}
    found = [
        shared | {k: v for k, v in internals.applied_attributes(chain).items() if k in PACKING}
        for chain in chains
    ]
    files = [internals.file_of(chain[-1]) for chain in chains]
    if ranges and len(chains) > 1 and all(files):
        stored = [internals.stored_attributes(chain[-1]) for chain in chains]
        limits = [{key: own[key] for key in RANGES if key in own} for own in stored]
        if repr(ranges) in map(repr, limits):  # or else the user has set it
            each = zip(found, limits, files, strict=True)
            return tuple(own | limit | {"file": str(file)} for own, limit, file in each)
    return tuple({repr(own): own for own in found}.values())


def _is_as_stored(array: xr.DataArray, source: Path) -> bool:
    """Arithmetic drops a variable's encoding, but `-=` and `copy(data=...)` keep it."""
    encoding = array.encoding
    stored = encoding.get("dtype")
    if not (isinstance(stored, np.dtype) or encoding.keys() & {"source", "preferred_chunks"}):
        return False
    if array.attrs.keys() & set(PACKING) and getattr(stored, "kind", "") != array.dtype.kind:
        return False
    if array.chunks is not None and not internals.only_selects(array.data):
        return False
    if array.chunks is not None and any(internals.stored_chains(array.data, BackendArray)):
        return True
    if not array.attrs.keys() & {*RANGES, *PACKING}:
        return True
    steps = {dim: slice(None, None, max(1, n // _COMPARED_STEPS)) for dim, n in array.sizes.items()}
    differs = _differs_from_file(array, steps, source) if source.is_file() else None
    return not (_defies_its_range(array.isel(steps)[:1]) if differs is None else differs)


def _defies_its_range(sample: xr.DataArray) -> bool:
    """Whether so many different values lie outside it that it cannot describe them."""
    variable = sample.variable.compute()
    values = variable.values[~np.isnan(variable.values)]
    field = as_stored(Field(InMemory(values), attrs=sample.attrs), variable, Path())
    masked = decoding(field, "auto", True).mask(values[None].copy(), np.dtype(float), Scratch())
    return len(np.unique(values[np.isnan(masked[0])])) > max(_MOST_FLAGS, len(values) / 4)


def _differs_from_file(
    array: xr.DataArray, steps: Mapping[Any, slice], source: Path
) -> bool | None:
    """Whether most values of its first step are not the file's, if that can be told."""
    decoded = bool(array.encoding.keys() & {*MASKS, *PACKING, "_Unsigned"})
    ours = array.isel(steps)[:1]
    try:
        with xr.open_dataset(source, decode_cf=False) as raw:
            raw = raw[[array.name]]
            if not decoded:
                raw[array.name].attrs = {}
            stored = cf.decoded(raw)[array.name]
            if array.shape == stored.shape:
                unlabelled = [dim for dim in array.dims if dim not in stored.indexes]
                stored = stored.isel(
                    {d: slice(1) if d == array.dims[0] else steps[d] for d in unlabelled}
                )
            stored = stored.sel({dim: ours[dim] for dim in stored.indexes})
            apart = (stored.variable - ours.variable).values
    except (KeyError, ValueError, OSError, TypeError):
        return None
    return bool(2 * np.count_nonzero(np.nan_to_num(apart)) > np.count_nonzero(~np.isnan(apart)))


def _without_leftovers(attrs: Mapping[str, Any], variable: Variable) -> dict[str, Any]:
    """Ranges and packing describe stored values, not what is computed from those.

    An array may also have been built by hand from stored values, so fill values still count, and
    so does the packing of integers in memory, which no fractional scale factor has multiplied.
    """
    scale = np.asarray(attrs.get("scale_factor", attrs.get("add_offset", 0.0)))
    packed = variable.dtype.kind in "iu" and scale.dtype.kind == "f" and variable.chunks is None
    return {k: v for k, v in attrs.items() if k not in RANGES and (packed or k not in PACKING)}


def _is_from_zarr_v2(variable: Variable) -> bool:
    return "compressors" in variable.encoding and "serializer" not in variable.encoding


def _has_zero_fill(attrs: Mapping[Any, Any]) -> bool:
    return bool(np.array_equal(attrs.get("_FillValue", np.nan), 0))


def lazily_read(
    variable: Variable, path: Path, name: Any = False, masking: Decoding | None = None
) -> Any:
    """A variable that is still in its file, as a dask array whose chunks follow the stored ones."""
    import dask.array

    reader = FileReader(variable, path, masking)
    meta = np.empty((0,) * variable.ndim, reader.dtype)
    return dask.array.from_array(reader, _chunks(variable), name, asarray=False, meta=meta)


def _chunks(variable: Variable) -> tuple[Any, ...]:
    stored = variable.encoding.get("preferred_chunks") or {}
    sides = [stored.get(dim, 1) for dim in variable.dims]
    if not all(isinstance(side, int) for side in sides):
        return tuple(sides)
    return Grid.of(variable.shape, sides).joined(_CHUNK_CELLS).steps
