"""Turns the `weights` option into one weight per feature."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dask_spca._util.arrays import Floats, is_real
from dask_spca.errors import InputError
from dask_spca.labels import axes
from dask_spca.labels.alignment import on_grid, per_feature
from dask_spca.labels.labels import FeatureGrid, Labels


def weights(labels: Labels, given: Any) -> Floats:
    """NaN is allowed here, as it is common over land."""
    if given is None:
        return np.ones(labels.size)
    each = given if isinstance(given, Mapping) else dict.fromkeys(labels.names, given)
    by_name = {g.name: _of_grid(labels, g, each[g.name]) for g in labels.grids if g.name in each}
    values = per_feature(labels, by_name, "weights")
    if not is_real(values.dtype):
        raise InputError(f"weights must be numbers, not of the type {values.dtype}.")
    values = values.astype(float)
    if not np.nansum(np.abs(values)):
        raise InputError("Every weight is 0 or NaN. Give some features a positive weight.")
    if (bad := (values < 0) | np.isinf(values)).any():
        raise InputError(
            f"The weight of {labels.describe(int(bad.argmax()))} is {values[bad][0]}. Weights "
            "must be finite and at least 0."
        )
    return values


def _of_grid(labels: Labels, grid: FeatureGrid, given: Any) -> Any:
    if isinstance(given, str) and given != "coslat":
        raise InputError(f"weights must be 'coslat' or a value per feature, not {given!r}.")
    return _coslat(labels, grid) if isinstance(given, str) else given


def _coslat(labels: Labels, grid: FeatureGrid) -> Floats:
    likeness = {
        name: axes.likeness(name, variable.attrs, "latitude")
        for name, variable in labels.coords.items()
        if set(variable.dims) <= set(grid.dims) and variable.dtype.kind in "iuf"
    }
    if not any(likeness.values()):
        raise InputError(
            "weights='coslat' needs a coordinate named lat or latitude, or in degrees_north"
            f"{f', and {grid.name!r} has none' * (len(labels.grids) > 1)}. Add one, or pass the "
            "weights."
        )
    best = max(likeness, key=likeness.__getitem__)
    latitude = labels.coords[best]
    degrees = on_grid(latitude.copy(data=axes.degrees(latitude)), grid).astype(float)
    if (np.abs(degrees) > 90.001).any():
        raise InputError(
            f"{best!r} goes beyond 90 degrees, so it is no latitude. Pass the weights instead of "
            "'coslat'."
        )
    cosine: Floats = np.where(np.abs(degrees) >= 90, 0, np.cos(np.deg2rad(degrees))).clip(0)
    return np.sqrt(cosine)
