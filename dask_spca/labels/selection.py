"""Turns the `features` option into a mask."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dask_spca._util.arrays import Array, Mask
from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.labels import axes
from dask_spca.labels.alignment import per_feature
from dask_spca.labels.labels import FeatureGrid, Labels, own_name
from dask_spca.labels.rounding import ROUNDING, snapped
from dask_spca.labels.storable import Coordinates, Variable
from dask_spca.options.selections import TypedRules


def selection(labels: Labels, features: Any, masks: Any, elsewhere: bool = True) -> Mask:
    """`masks` is a DataFrame, or None, whose boolean columns `features` may name.

    `elsewhere` is for a variable without a coordinate that is named, as a surface has no level.
    """
    dims = {dim for grid in labels.grids for dim in grid.dims}
    if (
        isinstance(features, TypedRules)
        and len(dims) == 1
        and features.keys().isdisjoint({*dims, *labels.coords})
    ):
        features = features.words
    features = _column_or_labels(features, masks)
    if isinstance(features, dict) and not features.keys() <= set(labels.names):
        each = [_by_label(labels, *item, elsewhere) for item in features.items()]
        mask = np.logical_and.reduce(each)
    elif isinstance(features, Mapping) or np.asarray(features).dtype == bool:
        mask = np.nan_to_num(per_feature(labels, features, "features")).astype(bool)
    elif len(dims) == 1 and (isinstance(features, slice) or np.ndim(features) == 1):
        if np.size(features) == labels.size > 2 and set(np.asarray(features).tolist()) <= {0, 1}:
            raise InputError(
                "features holds only 0 and 1, which would be taken for labels. For a mask, use "
                ".astype(bool)."
            )
        mask = _by_label(labels, dims.pop(), features, elsewhere)
    else:
        raise InputError(
            "On a grid, features must be a boolean mask or a dict such as {'lat': slice(-20, 20)}."
        )
    if not mask.any():
        raise InputError("features selects nothing. Check its labels or bounds.")
    return np.asarray(mask)


def _column_or_labels(features: Any, masks: Any) -> Any:
    if isinstance(features, str | set | frozenset):
        features = [features] if isinstance(features, str) else list(features)
    if masks is None or not isinstance(features, list) or len(features) != 1:
        return features
    if (name := str(features[0])) not in masks:
        return features
    if not pd.api.types.is_bool_dtype(masks[name]):
        raise InputError(f"The var column {name!r} is not boolean, so it cannot select features.")
    return masks[name].to_numpy(bool, na_value=False)


def _by_label(labels: Labels, name: str, wanted: Any, elsewhere: bool) -> Mask:
    sizes = {d: n for grid in labels.grids for d, n in zip(grid.dims, grid.shape, strict=True)}
    coords = {dim: xr.Variable(dim, np.arange(size)) for dim, size in sizes.items()} | labels.coords
    keys = {grid.name: _on_grid(name, coords, grid) for grid in labels.grids}
    if name not in coords and not any(own_name(name, grid) in coords for grid in labels.names):
        raise InputError(f"features names {name!r}, but the features have only {listing(coords)}.")
    masks = {key: along(key, coords[key], wanted) for key in keys.values() if key is not None}
    each = {grid: elsewhere if key is None else masks[key] for grid, key in keys.items()}
    return per_feature(labels, each, "features")


def _on_grid(name: str, coords: Coordinates, grid: FeatureGrid) -> str | None:
    """The coordinate of one grid that a name stands for. One may say lat and another latitude."""
    own = {key: v.attrs for key, v in coords.items() if set(v.dims) <= set(grid.dims)}
    attrs = coords[name].attrs if name in coords else {}
    alike = [
        key
        for axis in ("latitude", "longitude")
        for key in own
        if {axes.likeness(name, attrs, axis), axes.likeness(key, own[key], axis)}.isdisjoint(
            (0, axes.ROTATED)
        )
    ]
    return next((key for key in (own_name(name, grid.name), name, *alike) if key in own), None)


def along(
    name: str,
    coordinate: Variable,
    wanted: Any,
    noun: str = "feature",
    may_be_absent: bool = False,
) -> xr.DataArray:
    """Where a coordinate is within a range, or among some labels."""
    if not isinstance(wanted, slice):
        require_no_mask(name, coordinate, wanted, noun)
        mask = _among(coordinate.values, wanted, noun, may_be_absent)
    elif wanted.step is not None or coordinate.dtype.kind not in "iufmM":
        raise InputError(
            f"A range of {name!r} needs numbers or times as labels, and no step. List the labels, "
            "or pass a boolean mask."
        )
    else:
        ends = wanted.start, wanted.stop
        try:
            mask = _in_range(name, coordinate, *ends)
        except (TypeError, ValueError):
            raise InputError(
                f"A range of {name!r} needs ends of the type {coordinate.dtype}, not {ends}."
            ) from None
    return xr.DataArray(mask, dims=coordinate.dims)


def require_no_mask(name: str, coordinate: Variable, wanted: Any, noun: str) -> None:
    """Its True and False would be taken for the labels 1 and 0."""
    is_mask = np.size(wanted) > 1 and np.asarray(wanted).dtype == bool
    if is_mask and coordinate.dtype.kind in "iufmM":
        raise InputError(
            f"The rule for {name!r} is a mask, but a dict takes labels or a range. Pass the mask "
            f"itself as {noun}s, or the labels where it is true."
        )


def _among(values: Array, wanted: Any, noun: str, may_be_absent: bool) -> Mask:
    wanted = list(wanted) if isinstance(wanted, set | frozenset) else wanted
    wanted = np.ravel(wanted if isinstance(wanted, np.ndarray) else np.array(wanted, object))
    asked = pd.Index(wanted.tolist())
    if values.dtype.kind in "iuf":  # the command line gives numbers as text
        wanted = snapped(pd.to_numeric(wanted, errors="coerce"), values)
    elif values.dtype.kind in "bOU" and not pd.Index(wanted).isin(values.ravel()).all():
        values, wanted = values.astype(str), wanted.astype(str)  # or text as numbers
    if len(unknown := asked[~pd.Index(wanted).isin(values.ravel())]) and not may_be_absent:
        raise InputError(
            f"There is no {noun} labelled {listing(unknown)}. Check {noun}s against the data."
        )
    return np.asarray(pd.Index(values.ravel()).isin(wanted)).reshape(values.shape)


def _in_range(name: str, coordinate: Variable, start: Any, stop: Any) -> Mask:
    is_longitude = axes.likeness(name, coordinate.attrs, "longitude")
    values = coordinate.values
    if axes.in_radians(coordinate.attrs) and axes.is_geographic(name, coordinate.attrs):
        ends = np.array([start, stop], float)  # None becomes NaN
        # The ends are in radians too, unless they are too large for that.
        sizes = np.abs([*ends, ends[1] - ends[0]])
        ends = ends if (sizes > 1.1 * np.pi * (1 + bool(is_longitude))).any() else np.rad2deg(ends)
        start, stop = (None if np.isnan(end) else end for end in ends)
        values = axes.degrees(coordinate)
        for end in ends[~np.isnan(ends)]:  # a cell on an end stays there, despite the conversion
            off = (values - end + 180) % 360 - 180
            values = np.where(abs(off) < 360 * ROUNDING, end + (values - end).round(), values)
    wraps = is_longitude and start is not None and stop is not None
    return (_eastward if wraps else _between)(values, start, stop)


def _between(values: Array, start: Any, stop: Any) -> Mask:
    """Both ends count, in either order, as latitudes run both ways."""
    kind = values.dtype if values.dtype.kind in "fmM" else float
    low, high = (None if end is None else np.array(end, kind) for end in (start, stop))
    if low is not None and high is not None and high < low:
        low, high = high, low
    above = np.ones(values.shape, bool) if low is None else values >= low
    return above if high is None else above & (values <= high)


def _eastward(longitudes: Array, west: Any, east: Any) -> Mask:
    """A range may cross the grid's seam, and need not share its choice of 0..360 or -180..180."""
    east += 360 * (east < west)
    turns = [_between(longitudes, west + turn, east + turn) for turn in (-720, -360, 0, 360)]
    return np.asarray(np.any(turns, axis=0))
