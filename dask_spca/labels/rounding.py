"""Labels that differ only by rounding, or longitudes by whole turns, are the same label."""

import numpy as np
import pandas as pd
import xarray as xr

from dask_spca._util.arrays import Array, Floats
from dask_spca.labels import axes
from dask_spca.labels.storable import Variable

# One grid is often saved in float32 by one program and computed in float64 by another.
ROUNDING = 4 * float(np.finfo(np.float32).eps)  # of the largest label
_SHARE_OF_STEP = 0.01  # the most that rounding may be of the distance between two labels


def comparable(name: str, ours: Variable, theirs: Variable) -> tuple[Array, Array]:
    """The values of both coordinates, made equal wherever they stand for the same label."""
    first, second, period = _in_one_unit(name, ours, theirs)
    return snapped(first, second, period), second


def agree(name: str, ours: Variable, theirs: Variable) -> bool:
    """Whether two coordinates hold the same labels, in the same order."""
    first, second, period = _in_one_unit(name, ours, theirs)
    if first.shape != second.shape:
        return False
    if first.dtype.kind != "f" or second.dtype.kind != "f":
        return bool(pd.Index(first.ravel()).equals(pd.Index(second.ravel())))
    tolerance = _tolerance(second, period)
    if first.ndim == 1 and not period and not axes.is_geographic(name, ours.attrs):
        first, tolerance = snapped(first, second), 0
    near = (first == second) | (_distance(first, second, period) <= tolerance)
    return bool((near | (np.isnan(first) & np.isnan(second))).all())


def snapped(values: Array, labels: Array, period: float | None = None) -> Array:
    """`values`, with each one that is within rounding of one of `labels` replaced by it."""
    if labels.dtype.kind != "f" or values.dtype.kind not in "iuf":
        return values
    known = np.unique(labels[np.isfinite(labels)])
    narrow = values.astype(labels.dtype)
    if (exact := np.isin(narrow, known)).all() or not len(known):
        return narrow
    places, first = np.unique(known.astype(float) % period if period else known, return_index=True)
    known = known[first]
    with np.errstate(invalid="ignore"):
        after = np.searchsorted(places, values.astype(float) % period if period else values)
    below, above = (after - 1) % len(known), after % len(known)
    is_below = _distance(values, known[below], period) < _distance(values, known[above], period)
    nearest = np.where(is_below, below, above)
    steps = np.diff(places, prepend=-np.inf, append=np.inf)
    tolerance = np.minimum(
        _tolerance(known, period), _SHARE_OF_STEP * np.minimum(steps[:-1], steps[1:])
    )
    near = _distance(values, known[nearest], period) <= tolerance[nearest]
    return np.where(near & ~exact, known[nearest], narrow)


def _in_one_unit(name: str, ours: Variable, theirs: Variable) -> tuple[Array, Array, float | None]:
    """Both coordinates' values, in the narrower float type of the two, and their period."""
    first, second, period = ours.values, theirs.values, None
    if first.dtype.kind not in "iuf" or second.dtype.kind not in "iuf":
        return first, second, None
    described = {**theirs.attrs, **ours.attrs}
    if axes.is_geographic(name, described):
        # A coordinate without units is in those of the other.
        first, second = (
            axes.degrees(xr.Variable(side.dims, side.values, {**described, **side.attrs}))
            for side in (ours, theirs)
        )
        period = 360.0 if axes.likeness(name, described, "longitude") else None
    if period or "f" in (first.dtype.kind, second.dtype.kind):
        kind = np.float32 if np.float32 in (first.dtype, second.dtype) else np.float64
        first, second = first.astype(kind), second.astype(kind)
    return first, second, period


def _tolerance(labels: Array, period: float | None) -> float:
    return ROUNDING * float(np.abs(labels[np.isfinite(labels)]).max(initial=period or 0))


def _distance(first: Array, second: Array, period: float | None) -> Floats:
    with np.errstate(invalid="ignore"):
        apart = first.astype(float) - second
        return np.asarray(np.abs((apart + period / 2) % period - period / 2 if period else apart))
