"""Matches features by label. Nothing here quietly drops or guesses one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dask_spca._util.arrays import Array, Index
from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.labels.labels import FeatureGrid, Labels, own_name
from dask_spca.labels.rounding import agree, comparable
from dask_spca.labels.storable import Variable, storable_coordinates
from dask_spca.labels.units import same_units


def positions(labels: Labels, other: Labels) -> Index:
    """Where each feature lies among the other's features; -1 for those that it lacks."""
    theirs = {grid.name: (grid, span) for grid, span in other.spans()}
    if len(labels.grids) == len(theirs) == 1:
        theirs = {labels.names[0]: next(other.spans())}
    elif set(labels.names) != theirs.keys():
        raise InputError(
            f"The variables differ: {listing(labels.names)} against {listing(other.names)}."
        )
    found = []
    for grid in labels.grids:
        their_grid, span = theirs[grid.name]
        _require_same_units(grid, their_grid)
        local = _positions_in_grid(labels, grid, other, their_grid, _paired_dims(grid, their_grid))
        found.append(np.where(local < 0, -1, local + span.start))
    return np.concatenate(found)


def _require_same_units(grid: FeatureGrid, other: FeatureGrid) -> None:
    ours, theirs = grid.attrs.get("units"), other.attrs.get("units")
    if not same_units(ours, theirs):
        raise InputError(
            f"The units of {repr(grid.name) if grid.name else 'the data'} differ: {ours!r} "
            f"against {theirs!r}. Convert the values, and set their units attribute to match."
        )


def _paired_dims(grid: FeatureGrid, other: FeatureGrid) -> dict[str, str]:
    if set(grid.dims) == set(other.dims):
        return {dim: dim for dim in grid.dims}
    if (grid.anonymous or other.anonymous) and len(grid.dims) == len(other.dims):
        return dict(zip(grid.dims, other.dims, strict=True))
    raise InputError(
        f"The feature dimensions differ: {grid.dims} against {other.dims}. Rename them, or set "
        "sample_dims."
    )


def _positions_in_grid(
    labels: Labels, grid: FeatureGrid, other: Labels, their_grid: FeatureGrid, pairs: dict[str, str]
) -> Index:
    """Dimensions of `grid` that are not in `pairs` are broadcast."""
    flat, lacking = np.zeros(grid.shape, np.intp), np.zeros(grid.shape, bool)
    for dim, their_dim in pairs.items():
        axis, their_axis = grid.dims.index(dim), their_grid.dims.index(their_dim)
        along = _positions_along(
            labels, dim, grid.shape[axis], other, their_dim, their_grid.shape[their_axis]
        )
        along = along.reshape([-1 if a == axis else 1 for a in range(len(grid.dims))])
        flat += along * int(np.prod(their_grid.shape[their_axis + 1 :]))
        lacking |= along < 0
    flat = np.where(lacking, -1, flat).ravel()
    for name, variable in labels.coords.items():
        if (
            variable.ndim > 1
            and name in other.coords
            and set(variable.dims) <= pairs.keys() & set(their_grid.dims)
        ):
            ours = _at(variable, grid, np.flatnonzero(flat >= 0))
            if not agree(name, ours, _at(other.coords[name], their_grid, flat[flat >= 0])):
                raise InputError(
                    f"The coordinate {name!r} differs, so the grids are not the same. Regrid first."
                )
    return flat


def _positions_along(
    labels: Labels, dim: str, size: int, other: Labels, their_dim: str, their_size: int
) -> Index:
    keys = [(key, key) for key in labels.keys_along(dim) if key in other.keys_along(their_dim)]
    if dim in labels.coords and their_dim in other.coords:
        keys = [(dim, their_dim)]
    if not keys:
        if size != their_size:
            raise InputError(
                f"The sizes along {dim!r} differ, {size} against {their_size}, and there are no "
                "labels to match them by. Pass the same features in the same order."
            )
        return np.arange(size)
    pairs = [(key, labels.coords[key], other.coords[their_key]) for key, their_key in keys]
    if all(agree(*pair) for pair in pairs):
        return np.arange(size)
    sides = zip(*(comparable(*pair) for pair in pairs), strict=True)
    ours, theirs = map(pd.MultiIndex.from_arrays, sides)
    for index in (ours, theirs):
        if index.has_duplicates:
            raise InputError(
                f"The label {listing(index[index.duplicated()][0])} occurs more than once along "
                f"{dim!r}, so features cannot be matched. Keep their order, or make the labels "
                "unique."
            )
    return np.asarray(theirs.get_indexer(ours))


def _at(variable: Variable, grid: FeatureGrid, cells: Index) -> Variable:
    """As a column: unlike the labels along a dimension, these cells have no regular step."""
    return xr.Variable(("cell", "one"), on_grid(variable, grid)[cells, None], variable.attrs)


def on_grid(variable: Variable, grid: FeatureGrid) -> Array:
    return np.asarray(
        variable.set_dims(dict(zip(grid.dims, grid.shape, strict=True))).values
    ).ravel()


def per_feature(labels: Labels, given: Any, option: str) -> Array:
    """An option with a value per feature, as a flat vector."""
    if isinstance(given, Mapping):
        if lacking := [name for name in labels.names if name not in given]:
            raise InputError(
                f"{option} has nothing for the variable {listing(lacking)}. Give each its own."
            )
        return np.concatenate(
            [_per_cell(labels, grid, given[grid.name], option) for grid in labels.grids]
        )
    return np.concatenate([_per_cell(labels, grid, given, option) for grid in labels.grids])


def _per_cell(labels: Labels, grid: FeatureGrid, given: Any, option: str) -> Array:
    noun = "sample" if option == "samples" else "feature"
    if isinstance(given, pd.DataFrame) and {axis.name for axis in given.axes} <= set(grid.dims):
        given = xr.DataArray(given)
    if (
        isinstance(given, pd.Series)
        and len(grid.dims) == 1
        and not given.index.equals(pd.RangeIndex(len(given)))
    ):
        given = xr.DataArray(given.to_numpy(), {grid.dims[0]: given.index.rename(None)}, grid.dims)
    if not isinstance(given, xr.DataArray):
        values = np.asarray(given)
        if values.shape not in (grid.shape, (grid.size,), ()):
            raise InputError(
                f"{option} has the shape {values.shape}, but the {noun}s have {grid.shape}. Pass "
                "that shape, or a DataArray."
            )
        return np.broadcast_to(values.ravel(), grid.size)
    own = {str(name): own_name(str(name), grid.name) for name in (*given.dims, *given.coords)}
    given = given.rename({k: new for k, new in own.items() if new in (*grid.dims, *labels.coords)})
    their_grid = FeatureGrid(None, tuple(map(str, given.dims)), given.shape, {})
    if not set(their_grid.dims) <= set(grid.dims):
        raise InputError(
            f"{option} has the dimensions {given.dims}, but may only have those of the {noun}s, "
            f"{grid.dims}."
        )
    coords = storable_coordinates({str(k): v for k, v in given.coords.variables.items()})
    found = _positions_in_grid(
        labels, grid, Labels((their_grid,), coords), their_grid, {d: d for d in their_grid.dims}
    )
    if (found < 0).any():
        feature = Labels((grid,), labels.coords).describe(int(found.argmin()))
        raise InputError(
            f"{option} has no value for the {noun} {feature}. Give it the data's coordinates."
        )
    return np.asarray(given.values).ravel()[found]
