"""Matches features by label. Nothing here quietly drops or guesses one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Array, Floats, Index, Mask
from ..errors import InputError
from .found import listing
from .labels import FeatureGrid, Labels
from .storable import storable_coordinates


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
        local = _positions_in_grid(labels, grid, other, their_grid, _paired_dims(grid, their_grid))
        found.append(np.where(local < 0, -1, local + span.start))
    return np.concatenate(found)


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
            ours, theirs = (
                _on_grid(variable, grid)[flat >= 0],
                _on_grid(other.coords[name], their_grid)[flat[flat >= 0]],
            )
            if not pd.Index(_comparable(ours, theirs)).equals(pd.Index(_comparable(theirs, ours))):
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
    pairs = [(labels.coords[key].values, other.coords[their_key].values) for key, their_key in keys]
    ours = pd.MultiIndex.from_arrays([_comparable(a, b) for a, b in pairs])
    theirs = pd.MultiIndex.from_arrays([_comparable(b, a) for a, b in pairs])
    if ours.equals(theirs):
        return np.arange(size)
    for index in (ours, theirs):
        if index.has_duplicates:
            raise InputError(
                f"The label {listing(index[index.duplicated()][0])} occurs more than once along "
                f"{dim!r}, so features cannot be matched. Keep their order, or make the labels "
                "unique."
            )
    return np.asarray(theirs.get_indexer(ours))


def _comparable(values: Array, others: Array) -> Array:
    """One grid is often saved in float32 by one program and in float64 by another."""
    narrow = values.dtype.kind == "f" and others.dtype == np.float32
    return values.astype(np.float32) if narrow else values


def _on_grid(variable: xr.Variable, grid: FeatureGrid) -> Array:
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
    if (
        isinstance(given, pd.Series)
        and len(grid.dims) == 1
        and not isinstance(given.index, pd.RangeIndex)
    ):
        given = xr.DataArray(given.to_numpy(), {grid.dims[0]: given.index.rename(None)}, grid.dims)
    if not isinstance(given, xr.DataArray):
        values = np.asarray(given)
        if values.shape not in (grid.shape, (grid.size,), ()):
            raise InputError(
                f"{option} has the shape {values.shape}, but the features have {grid.shape}. Pass "
                "that shape, or a DataArray."
            )
        return np.broadcast_to(values.ravel(), grid.size)
    their_grid = FeatureGrid(None, tuple(map(str, given.dims)), given.shape, {})
    if not set(their_grid.dims) <= set(grid.dims):
        raise InputError(
            f"{option} has the dimensions {given.dims}, but may only have those of the features, "
            f"{grid.dims}."
        )
    coords = storable_coordinates({str(k): v for k, v in given.coords.variables.items()})
    found = _positions_in_grid(
        labels, grid, Labels((their_grid,), coords), their_grid, {d: d for d in their_grid.dims}
    )
    if (found < 0).any():
        feature = Labels((grid,), labels.coords).describe(int(found.argmin()))
        raise InputError(
            f"{option} has no value for the feature {feature}. Give it the data's coordinates."
        )
    return np.asarray(given.values).ravel()[found]


def selection(labels: Labels, features: Any, masks: Any) -> Mask:
    """The `features` option as a mask."""
    names = [features] if isinstance(features, str) else features
    if masks is not None and isinstance(names, list) and len(names) == 1 and str(names[0]) in masks:
        names = masks[names[0]].to_numpy()
        if names.dtype != bool:
            raise InputError(
                f"The var column {features!r} is not boolean, so it cannot select features."
            )
    if isinstance(names, dict) and not names.keys() <= set(labels.names):
        mask = np.logical_and.reduce(
            [_by_label(labels, dim, wanted) for dim, wanted in names.items()]
        )
    elif isinstance(names, Mapping) or np.asarray(names).dtype == bool:
        mask = per_feature(labels, names, "features").astype(bool)
    elif (
        len(dims := {dim for grid in labels.grids for dim in grid.dims}) == 1
        and np.ndim(names) == 1
    ):
        mask = _by_label(labels, dims.pop(), names)
    else:
        raise InputError(
            "On a grid, features must be a boolean mask or a dict such as {'lat': slice(-20, 20)}."
        )
    if not mask.any():
        raise InputError("features selects nothing. Check its labels or bounds.")
    return np.asarray(mask)


def _by_label(labels: Labels, name: str, wanted: Any) -> Mask:
    sizes = {
        dim: size for grid in labels.grids for dim, size in zip(grid.dims, grid.shape, strict=True)
    }
    if name not in labels.coords and name not in sizes:
        raise InputError(
            f"features names {name!r}, but the features have only "
            f"{listing({**sizes, **labels.coords})}."
        )
    coordinate = (
        labels.coords[name] if name in labels.coords else xr.Variable(name, np.arange(sizes[name]))
    )
    values = coordinate.values
    if isinstance(wanted, slice):  # both ends count, in either order, as latitudes run both ways
        ends = [end for end in (wanted.start, wanted.stop) if end is not None]
        low, high = sorted(ends) if len(ends) == 2 else (wanted.start, wanted.stop)
        mask = (values >= (values.min() if low is None else low)) & (
            values <= (values.max() if high is None else high)
        )
    else:
        wanted = pd.Index(_comparable(np.ravel(wanted), values))
        if len(unknown := wanted[~wanted.isin(values.ravel())]):
            raise InputError(
                f"There is no feature labelled {listing(unknown)}. Check features against the data."
            )
        mask = pd.Index(values.ravel()).isin(wanted).reshape(values.shape)
    return per_feature(labels, xr.DataArray(mask, dims=coordinate.dims), "features")


def weights(labels: Labels, given: Any) -> Floats:
    """The `weights` option as a vector. NaN is allowed here, as it is common over land."""
    if given is None:
        return np.ones(labels.size)
    if isinstance(given, str):
        if given != "coslat":
            raise InputError(f"weights must be 'coslat' or a value per feature, not {given!r}.")
        return np.concatenate([_coslat(labels, grid) for grid in labels.grids])
    values = per_feature(labels, given, "weights").astype(float)
    if (bad := (values < 0) | np.isinf(values)).any():
        raise InputError(
            f"The weight of {labels.describe(int(bad.argmax()))} is {values[bad][0]}. Weights "
            "must be finite and at least 0."
        )
    return values


def _coslat(labels: Labels, grid: FeatureGrid) -> Floats:
    def rank(name: str) -> int:
        attrs = labels.coords[name].attrs
        north = str(attrs.get("units")).lower().replace("degrees", "degree") in (
            "degree_north",
            "degree_n",
            "degreen",
        )
        return 2 * (attrs.get("standard_name") == "latitude" or north) + (
            name.lower() in ("lat", "latitude")
        )

    usable = [
        name for name, variable in labels.coords.items() if set(variable.dims) <= set(grid.dims)
    ]
    best = max(usable, key=rank, default=None)
    if best is None or not rank(best):
        raise InputError(
            "weights='coslat' needs a coordinate named lat or latitude, or in degrees_north. Add "
            "one, or pass the weights."
        )
    degrees = _on_grid(labels.coords[best], grid).astype(float)
    if (np.abs(degrees) > 90.001).any():
        raise InputError(
            f"{best!r} goes beyond 90 degrees, so it is no latitude. Pass the weights instead of "
            "'coslat'."
        )
    cosine: Floats = np.where(np.abs(degrees) >= 90, 0, np.cos(np.deg2rad(degrees))).clip(0)
    return np.sqrt(cosine)
