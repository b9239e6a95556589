"""Sets variables side by side that share their samples, though each may have its own grid."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import xarray as xr

from dask_spca.errors import InputError
from dask_spca.inputs.contents import Contents, Field
from dask_spca.labels import axes
from dask_spca.labels.labels import own_name
from dask_spca.labels.rounding import agree
from dask_spca.labels.storable import Coordinates, Variable


def side_by_side(parts: Sequence[Contents]) -> Contents:
    """Their coordinates are reconciled by `reconciled`, once the sample dimensions are known."""
    if len(parts) == 1:
        return parts[0]
    fields = [
        replace(field, coordinates=part.coordinates(field.dims or ()))
        for part in parts
        for field in part.fields
    ]
    _require_distinct(fields)
    counts = Counter(field.name for field in fields)
    for i, field in enumerate(fields):
        if field.name is None or counts[field.name] > 1:
            fields[i] = replace(field, name=f"{field.name}_{i}" if field.name else str(i))
    return replace(parts[0], fields=fields, time_dims=[d for p in parts for d in p.time_dims])


def _require_distinct(fields: list[Field]) -> None:
    """One name on one grid is more likely a list of samples than of variables."""
    for i, field in enumerate(fields):
        for other in fields[:i]:
            grids = [
                {k: v for k, v in (one.coordinates or {}).items() if v.dims}
                for one in (field, other)
            ]
            alike = (field.name, _sizes(field)) == (other.name, _sizes(other))
            if alike and not _differing(grids):
                raise InputError(
                    "A list of DataArrays is a list of variables, but two have the same name and "
                    "grid. If they are samples, join them with xarray.concat; else rename them."
                )


def reconciled(
    found: Contents, fields: list[Field], sample_dims: Collection[str], earlier: Collection[str]
) -> tuple[Contents, list[Field]]:
    """A name that means different things on different grids gets its variable's added: `lat_sst`.

    `earlier` has the feature dimensions of an earlier input, whose names are followed.
    """
    if fields[0].coordinates is None:
        return found, fields
    grids = [field.coordinates or {} for field in fields]
    differing = _differing(grids)
    sizes = {pair for field in fields for pair in _sizes(field).items()}
    dims = {dim for dim, count in Counter(dim for dim, _ in sizes).items() if count > 1}
    if unlike := [dim for dim in sample_dims if dim in dims | differing]:
        raise InputError(
            f"The variables differ along {unlike[0]!r}, but must share their samples. Align them "
            "with xarray.align(..., join='inner', exclude=...), or join parts with xarray.concat."
        )
    for grid in grids:
        dims |= {str(d) for name in differing & grid.keys() for d in grid[name].dims}
    dims -= set(sample_dims)
    merged: Coordinates = {}
    renamed = []
    for field, grid in zip(fields, grids, strict=True):
        own = {d: own_name(d, field.name) for d in field.dims or ()}
        own = {dim: new for dim, new in own.items() if dim in dims or new in earlier}
        for name, variable in grid.items():
            apart = name in differing or not own.keys().isdisjoint(map(str, variable.dims))
            new = own_name(name, field.name) if apart else name
            merged.setdefault(new, _on_dims(name, variable, own) if apart else variable)
        renamed.append(replace(field, dims=tuple(own.get(d, d) for d in field.dims or ())))

    def coordinates(dims: Collection[str]) -> Coordinates:
        return {name: v for name, v in merged.items() if set(map(str, v.dims)) <= set(dims)}

    return replace(found, coordinates=coordinates), renamed


def _sizes(field: Field) -> dict[str, int]:
    return dict(zip(field.dims or (), field.storage.grid.shape, strict=True))


def _differing(grids: Sequence[Coordinates]) -> set[str]:
    first: Coordinates = {}
    return {
        name
        for grid in grids
        for name, variable in grid.items()
        if first.setdefault(name, variable).sizes != variable.sizes
        or not agree(name, first[name], variable.transpose(*first[name].dims))
    }


def _on_dims(name: str, variable: Variable, dims: Mapping[str, str]) -> Variable:
    """What its name said of a latitude or longitude, its attributes now have to say."""
    attrs = dict(variable.attrs)
    for axis in ("latitude", "longitude"):
        if likeness := axes.likeness(name, attrs, axis):
            attrs.setdefault("standard_name", f"grid_{axis}" if likeness == axes.ROTATED else axis)
    return xr.Variable([dims.get(str(dim), dim) for dim in variable.dims], variable.values, attrs)
