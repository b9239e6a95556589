"""Opens xarray objects."""

from collections.abc import Collection
from dataclasses import replace

import xarray as xr

from dask_spca._util.arrays import is_real
from dask_spca._util.internals import is_loaded
from dask_spca.inputs import cf
from dask_spca.inputs.contents import Contents, Field, Wanted
from dask_spca.inputs.from_arrays import any_array
from dask_spca.labels.storable import Coordinates
from dask_spca.table import Grid
from dask_spca.table.zarr_storage import ZarrStorage

_CHUNK_CELLS = 2**22


def from_xarray(data: xr.DataArray | xr.Dataset, wanted: Wanted) -> Contents:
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
    return Contents(fields, coordinates, times)


def _field(name: str | None, variable: xr.Variable) -> Field:
    field = any_array(chunked(variable).data)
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


def chunked(variable: xr.Variable) -> xr.Variable:
    """A variable that is still on disk, as a dask array whose chunks follow the stored ones."""
    if (
        is_loaded(variable)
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
