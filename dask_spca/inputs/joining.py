"""Joins the datasets of several netCDF files, if they are parts of one whole."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dask_spca.errors import InputError
from dask_spca.inputs import cf
from dask_spca.inputs.contents import Wanted
from dask_spca.inputs.from_xarray import calendar_of, is_time
from dask_spca.inputs.members import Members, members
from dask_spca.labels.rounding import agree, comparable
from dask_spca.labels.storable import Variable
from dask_spca.labels.units import same_units

_DURATIONS = ("seconds", "minutes", "hours", "days")
_GREGORIAN = (None, "standard", "gregorian", "proleptic_gregorian")
_PARTS = (
    "They need one grid and distinct times. If each is a member of an ensemble, set sample_dims "
    "to ['member', 'time']."
)
_MEMBERS = "Members of an ensemble need one grid and the same times."
_EXACTLY: dict[str, Any] = {"compat": "override", "join": "exact", "combine_attrs": "override"}


@dataclass(frozen=True)
class Joined:
    whole: xr.Dataset
    time_dims: Sequence[str] = ()  # one that an auxiliary time ordered
    member_dims: Sequence[str] = ()  # one that was made for the members of an ensemble


def joined(
    files: Mapping[Path, xr.Dataset], names: list[str], wanted: Wanted, sample_dims: Any
) -> Joined:
    """Variables that all the files hold."""
    earlier = wanted.earlier_dims
    ways = [partial(_by_coordinates, files, names, earlier)]
    if ensemble := members(files, sample_dims or ()):  # though runs may also follow each other
        ways.insert(0, partial(_by_member, ensemble, names, earlier))
    elif wanted.for_scores and (ensemble := members(files, ["member"])):  # none counts twice here
        ways.append(partial(_by_member, ensemble, names, earlier))
    errors = []
    for way in ways:
        try:
            return way()
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _by_member(ensemble: Members, names: list[str], feature_dims: Collection[str]) -> Joined:
    runs = [_by_coordinates(files, names, feature_dims) for files in ensemble.files.values()]
    paths = [path for files in ensemble.files.values() for path in files]
    parts = [_only(run.whole, names).drop_vars(ensemble.dim, errors="ignore") for run in runs]
    parts = [_on_grid_of(parts[0], part) for part in parts]
    dim = ensemble.dim
    try:
        whole = xr.concat(parts, dim, data_vars="all", coords="minimal", **_EXACTLY)
    except (ValueError, TypeError):
        raise _misfit(paths, "the members differ in their times or grids", _MEMBERS) from None
    whole = whole.assign_coords({dim: list(ensemble.files)})
    for name in names:
        if conflict := _conflict(whole[name], [part[name] for part in parts]):
            raise _misfit(paths, conflict, _MEMBERS)
    return Joined(whole, runs[0].time_dims, [dim])


def _by_coordinates(
    files: Mapping[Path, xr.Dataset], names: list[str], feature_dims: Collection[str]
) -> Joined:
    first, *others = files.values()
    is_one_sample = all(set(first[name].dims) <= set(feature_dims) for name in names)
    if not others and not is_one_sample:
        return Joined(first)
    parts = _in_one_calendar({path: _only(data, names) for path, data in files.items()})
    try:
        whole, parts, time_dims = _combined([_on_grid_of(parts[0], part) for part in parts])
    except (ValueError, TypeError) as error:
        raise _misfit(files, error) from None
    for name in names:
        if conflict := _conflict(whole[name], [part[name] for part in parts]):
            raise _misfit(files, conflict)
    return Joined(whole, time_dims)


def _only(data: xr.Dataset, names: list[str]) -> xr.Dataset:
    """The variables, with any time as a coordinate, whether they name it or not."""
    times = [k for k, v in data.data_vars.items() if v.ndim < 2 and is_time(v.variable)]
    data = data.set_coords([name for name in times if name not in names])
    return data[names]


def _in_one_calendar(files: Mapping[Path, xr.Dataset]) -> list[xr.Dataset]:
    parts = list(files.values())
    for name in _times(parts):
        times = [part.variables[name] for part in parts]
        kinds = dict(zip(map(_reckoning, times), files, strict=True))
        if len(kinds) > 1:
            found = " and ".join(f"{kind} in {path.name}" for kind, path in kinds.items())
            raise InputError(
                f"The files count {name!r} in different ways: {found}. Give them one calendar, "
                "as with xarray's convert_calendar, and pass the joined Dataset."
            )
        if len({(time.dtype.kind, calendar_of(time)) for time in times}) > 1 and calendar_of(
            max(times, key=lambda time: time.dtype == object)
        ):  # only some dates are beyond the range of NumPy's
            parts = [part.assign_coords({name: _as_cftime(part.variables[name])}) for part in parts]
    return parts


def _reckoning(time: Variable) -> str:
    if time.dtype.kind in "iuf":
        return f"{time.attrs.get('units', 'numbers')} {time.attrs.get('calendar', '')}".strip()
    return f"the {'standard' if calendar_of(time) in _GREGORIAN else calendar_of(time)} calendar"


def _as_cftime(time: Variable) -> Variable:
    numbers = xr.coders.CFDatetimeCoder().encode(time.to_base_variable())
    dates = cf.decoded(xr.Dataset({"dates": numbers}), use_cftime=True)["dates"].values
    same = [date.change_calendar("proleptic_gregorian") for date in dates.flat]
    return xr.Variable(time.dims, np.reshape(same, time.shape), time.attrs)


def _times(parts: list[xr.Dataset]) -> list[str]:
    """The time coordinates that all files have, the likeliest first."""
    found = {
        str(name): (name != "time", variable.attrs.get("standard_name") != "time")
        for name, variable in parts[0].coords.variables.items()
        if variable.ndim < 2
        and (name == "time" or is_time(variable))
        and all(name in part.coords for part in parts)
    }
    return sorted(found, key=found.__getitem__)


def _on_grid_of(first: xr.Dataset, part: xr.Dataset) -> xr.Dataset:
    """A file whose labels are the first's but for rounding, order or whole turns gets those."""
    for dim in first.indexes.keys() & part.indexes.keys():
        ours, theirs = first.variables[dim], part.variables[dim]
        if ours.dtype.kind not in "iuf" or is_time(ours) or ours.equals(theirs):
            continue
        places = np.arange(ours.size)
        if not agree(str(dim), ours, theirs):
            wanted, held = map(pd.Index, comparable(str(dim), ours, theirs))
            places = held.get_indexer(wanted) if held.is_unique else places[:0]
        if np.array_equal(np.sort(places), np.arange(theirs.size)):
            part = part.isel({dim: places}).assign_coords({dim: ours})
    return part


def _combined(parts: list[xr.Dataset]) -> tuple[xr.Dataset, list[xr.Dataset], list[str]]:
    """The whole, its parts as they were joined, and the dimension of an auxiliary time."""
    times = _times(parts)
    varying = [
        k for k in times if not all(p.variables[k].equals(parts[0].variables[k]) for p in parts)
    ]
    name = next(iter(times if len(parts) == 1 else varying), None)
    if name and not parts[0][name].dims:
        parts = [_with_time_dimension(part, name) for part in parts]
    elif name and not any(key in parts[0].indexes for key in varying):
        return _by_auxiliary_time(parts, name)
    first = parts[0].indexes
    if len(parts) > 1 and all(first[d].equals(p.indexes.get(d)) for p in parts for d in first):
        raise ValueError("they hold one variable for the same times, or for none")
    whole = xr.combine_by_coords(parts, data_vars="minimal", coords="minimal", **_EXACTLY)
    assert isinstance(whole, xr.Dataset)
    return whole, parts, []


def _with_time_dimension(part: xr.Dataset, name: str) -> xr.Dataset:
    """One map as one sample. Its other times, such as a forecast's lead, go with it."""

    def stepped(variable: Variable) -> Variable:
        return xr.Variable((name, *variable.dims), variable.data[None], variable.attrs)

    def is_step(variable: Variable) -> bool:
        return is_time(variable) or str(variable.attrs.get("units")) in _DURATIONS

    coords = {
        key: stepped(variable)
        if key == name or (not variable.dims and is_step(variable))
        else variable
        for key, variable in part.coords.variables.items()
    }
    return xr.Dataset({key: stepped(part.variables[key]) for key in part.data_vars}, coords)


def _by_auxiliary_time(
    parts: list[xr.Dataset], name: str
) -> tuple[xr.Dataset, list[xr.Dataset], list[str]]:
    dim = str(parts[0][name].dims[0])
    if dim in parts[0].indexes and len({part[dim].values[0] for part in parts}) == 1:
        parts = [part.drop_vars(dim) for part in parts]  # each file numbers its own steps
    parts = sorted(parts, key=lambda part: part[name].values.min())
    if pd.Index(np.concatenate([pd.unique(part[name].values) for part in parts])).has_duplicates:
        raise ValueError(f"they overlap along {name!r}")
    return xr.concat(parts, dim, data_vars="minimal", coords="minimal", **_EXACTLY), parts, [dim]


def _conflict(whole: xr.DataArray, parts: list[xr.DataArray]) -> str | None:
    """A difference between the files that joining them has hidden, in words."""
    if sum(part.size for part in parts) != whole.size:
        return f"some hold {whole.name!r} for the same times, or for none"
    units = sorted({str(part.attrs["units"]).strip() for part in parts if "units" in part.attrs})
    if not all(same_units(units[-1], other) for other in units):
        return f"{whole.name!r} is in {' and '.join(units)}"
    along = {dim for dim in whole.dims if whole.sizes[dim] != parts[0].sizes.get(dim)}
    for name, coordinate in whole.coords.variables.items():
        if name in along and whole.indexes[name].has_duplicates:
            return f"they overlap along {name!r}"
        others = (part[name].variable for part in parts if name in part.coords)
        if along.isdisjoint(coordinate.dims) and not all(
            coordinate.equals(other) or agree(str(name), coordinate, other) for other in others
        ):
            return f"the coordinate {name!r} differs"
    return None


def _misfit(files: Collection[Path], cause: object, need: str = _PARTS) -> InputError:
    return InputError(
        f"The {len(files)} files do not line up ({cause}). {need} Otherwise combine them with "
        "xarray.open_mfdataset and pass the result."
    )
