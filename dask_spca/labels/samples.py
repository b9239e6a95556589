"""The labels of the samples, by name: coordinates, a table's columns, and parts of dates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dask_spca._util.arrays import Array, Index, Mask
from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.labels import dates
from dask_spca.labels.alignment import per_feature
from dask_spca.labels.labels import FeatureGrid, Labels
from dask_spca.labels.selection import along, require_no_mask
from dask_spca.labels.storable import Coordinates, Variable, storable_coordinates
from dask_spca.options.selections import DATE_PARTS


def label_name(column: str) -> str:
    """The coordinate for a column, which may have the name of a dimension of the scores."""
    return f"{column}_label" if column in ("sample", "feature", "component") else column


@dataclass(frozen=True)
class Label:
    variable: Variable  # of a plain NumPy type
    grouped: bool  # its values name groups, even if they are numbers


@dataclass(frozen=True)
class Samples:
    """Labels can be long, so they are read when they are first needed."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    read: Callable[[], Mapping[str, Variable]]

    @cached_property
    def _stored(self) -> Mapping[str, Variable]:
        return self.read()

    @property
    def names(self) -> list[str]:
        return list(self._stored)

    def coordinates(self, *used: str) -> Coordinates:
        """As a result can hold them. Those that terms have `used` keep their local time."""
        own = {name: variable for name, variable in self._stored.items() if variable.dims}
        return storable_coordinates(own | {name: self.label(name).variable for name in used})

    def origin(self, name: str) -> str | None:
        """The stored label that gives this one: "time" for "time.month"."""
        if found := next((key for key in (label_name(name), name) if key in self._stored), None):
            return found
        stem, _, part = name.rpartition(".")
        if part not in dates.PARTS:
            return None
        return stem if stem in self._stored else self.time if stem == "time" else None

    def label(self, name: str, option: str = "") -> Label:
        if (origin := self.origin(name) or (self.time if name == "time" else None)) is None:
            choices = [*self.names, *(f"{self.time}.{part}" for part in dates.PARTS if self.time)]
            remedy = f"They have {listing(choices)}." if choices else _UNLABELLED
            raise InputError(
                f"{option} names {name!r}, but the samples have no such label. {remedy}"
            )
        found = self._stored[origin]
        values, grouped = _plain(found)
        if self._is_part(name):
            if not dates.are_dates(values):
                raise InputError(f"{option} names {name!r}, but {origin!r} does not hold dates.")
            values, grouped = dates.part(values, name.rpartition(".")[2]), True
        return Label(xr.Variable(found.dims, values, found.attrs), grouped)

    def per_sample(self, variable: Variable, numbers: Index | slice = slice(None)) -> Array:
        """A label's value for each of the samples that have these numbers."""
        whole = variable.set_dims(dict(zip(self.dims, self.shape, strict=True)))
        return np.asarray(whole.transpose(*self.dims).values).reshape(-1)[numbers]

    @cached_property
    def time(self) -> str | None:
        """The label that dates the samples: a dimension's own before any other, then "time"."""
        ranks = {
            name: (bool(variable.dims), name in self.dims, name.lower() == "time")
            for name, variable in self._stored.items()
            if dates.are_dates(_plain(variable)[0])
        }
        best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
        return best[0] if len(best) == 1 else None

    def describe(self, number: int) -> str:
        return self._as_labels().describe(number)

    def chosen(self, wanted: Any, may_be_absent: bool = False) -> Mask:
        """The `samples` option as a mask. A later batch need not have the samples that it names."""
        name = wanted[0] if isinstance(wanted, list) and len(wanted) == 1 else wanted
        if isinstance(wanted, Mapping):
            mask: Mask = np.ones(np.prod(self.shape), bool)
            for key, rule in wanted.items():
                mask &= self._meeting(str(key), rule, may_be_absent)
        elif isinstance(name, str) and self.origin(name):
            mask = self._marked(name)
        elif np.asarray(wanted).dtype == bool:
            mask = per_feature(self._as_labels(), wanted, "samples").astype(bool)
        elif len(self.dims) > 1:
            raise InputError(
                f"The samples have the dimensions {self.dims}, so samples must be a boolean mask "
                "or a dict such as {'time': slice('1980', '2020')}."
            )
        elif np.size(wanted) == self.shape[0] > 2 and set(np.ravel(wanted).tolist()) <= {0, 1}:
            raise InputError(
                "samples holds only 0 and 1, which would be taken for labels. For a mask, use "
                ".astype(bool)."
            )
        else:
            mask = self._meeting(self.dims[0], wanted, may_be_absent)
        if not (mask.any() or may_be_absent):
            raise InputError("samples selects nothing. Check its labels or bounds.")
        return mask

    def _is_part(self, name: str) -> bool:
        return "." in name and name not in self._stored

    def _marked(self, name: str) -> Mask:
        values = self.per_sample(self.label(name).variable)
        if values.dtype == object and set(words := np.char.lower(values.astype(str))) <= _TRUTHS:
            return np.asarray(words == "true")  # as a CSV file gives them
        if pd.api.types.infer_dtype(values) != "boolean":
            raise InputError(
                f"The label {name!r} is not boolean, so it cannot select samples. Name the values "
                f"to keep, as in samples={{{name!r}: [...]}}."
            )
        return np.asarray(pd.array(values, "boolean").to_numpy(bool, na_value=False))

    def _meeting(self, name: str, rule: Any, may_be_absent: bool) -> Mask:
        if name in self.dims and not self.origin(name):  # by position
            variable: Variable = xr.Variable(name, np.arange(self.shape[self.dims.index(name)]))
        else:
            variable = self.label(name, "samples").variable
        require_no_mask(name, variable, rule, "sample")
        if self._is_part(name):  # a first batch may lack a month, so any may be absent
            mask = along(name, variable, _parts_meant(name, rule), "sample", True).values
        elif not dates.are_dates(variable.values) or (isinstance(rule, slice) and rule.step):
            mask = along(name, variable, rule, "sample", may_be_absent).values
        else:
            zone = getattr(self._stored[self.origin(name) or self.time or name].dtype, "tz", None)
            mask = _in_periods(variable.values, rule, zone, may_be_absent)
        return self.per_sample(xr.Variable(variable.dims, mask))

    def _as_labels(self) -> Labels:
        return Labels((FeatureGrid(None, self.dims, self.shape, {}),), self.coordinates())


_TRUTHS = {"true", "false", ""}
_UNLABELLED = "They have none at all. Pass a DataArray, a DataFrame or an AnnData that has some."


def _plain(label: Variable) -> tuple[Array, bool]:
    """The values, with numbers and dates in NumPy's types; and whether they name groups."""
    if isinstance(label.dtype, np.dtype) and label.dtype.kind in "biufmM":
        return np.asarray(label.values), label.dtype.kind == "b"
    index = label.to_index() if label.ndim == 1 else pd.Index(label.values.ravel())
    kind = index.inferred_type
    if kind == "period":
        index = pd.PeriodIndex(index).to_timestamp()
    elif kind in ("date", "datetime", "datetime64"):
        index = pd.to_datetime(index).tz_localize(None)  # a day is the local one
    elif kind in ("integer", "floating", "integer-na", "mixed-integer-float", "decimal"):
        index = pd.Index(index.to_numpy(float, na_value=np.nan))
    elif kind == "bytes":
        index = index.str.decode("utf-8")
    values = np.asarray(index).reshape(label.shape)
    return values, kind == "categorical" or not (
        values.dtype.kind in "fm" or dates.are_dates(values)
    )


def _parts_meant(name: str, rule: Any) -> Any:
    """A rule for a part of the date, as values. The months 11 to 2 pass the turn of the year."""
    if not len(cycle := np.array(DATE_PARTS[name.rpartition(".")[2]])):
        return rule
    try:
        meant = along(name, xr.Variable("value", cycle), rule).values
    except InputError:
        values = listing(cycle.tolist()) if len(cycle) < 5 else f"{cycle[0]} to {cycle[-1]}"
        raise InputError(f"{name!r} takes the values {values}, not {rule!r}.") from None
    if isinstance(rule, slice) and None not in (rule.start, rule.stop):
        start, stop = float(rule.start), float(rule.stop)
        meant = (cycle >= start) | (cycle <= stop) if start > stop else meant
    return cycle[meant]


def _in_periods(values: Array, rule: Any, zone: Any, may_be_absent: bool) -> Mask:
    if isinstance(rule, slice):
        return dates.within(values, *(dates.in_zone(end, zone) for end in (rule.start, rule.stop)))
    periods = np.ravel(list(rule) if isinstance(rule, set | frozenset) else rule)
    # Instants, of which there may be many, are looked up together.
    if periods.dtype.kind == "M" or dates.are_dates(periods):
        mask, found = np.isin(values, periods), np.isin(periods, values)
    else:
        local = (dates.in_zone(period, zone) for period in periods)
        masks = np.array([dates.within(values, period, period) for period in local], bool)
        mask = np.asarray(masks.any(axis=0))
        found = np.asarray(masks.reshape(len(periods), values.size).any(axis=1))
    if not (found.all() or may_be_absent):
        absent = listing(map(str, periods[~found]))
        raise InputError(f"There is no sample dated {absent}. Check samples against the data.")
    return np.asarray(np.broadcast_to(mask, values.shape))
