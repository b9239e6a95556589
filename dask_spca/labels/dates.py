"""Dates of any calendar: their parts, their place in the year, and periods such as "1997-12"."""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dask_spca._util.arrays import Array, Floats, Mask
from dask_spca.errors import InputError
from dask_spca.options.selections import DATE_PARTS

PARTS = tuple(DATE_PARTS)
_FIELDS = ("year", "month", "day", "hour", "minute", "second")
_ISO = re.compile(r"(\d{1,4})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d).*)?)?)?)?)?")
_ZONED = re.compile(r":\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)$")
_DAYS_A_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}
_GREGORIAN_YEAR = 365.2425


def are_dates(values: Array) -> bool:
    return values.dtype.kind == "M" or (values.size > 0 and hasattr(values.flat[0], "calendar"))


def part(dates: Array, name: str) -> Array:
    flat = xr.DataArray(dates.ravel())
    values = np.asarray(getattr(flat.dt, name).values).reshape(dates.shape)
    # xarray gives NaT the season "nan", which would count as a group.
    return np.where(pd.isna(dates), "", values).astype(object) if name == "season" else values


def years(dates: Array) -> Floats:
    """Since the start of 1970, in mean years of the dates' own calendar."""
    if dates.dtype.kind == "M":
        seconds = (dates - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        return np.asarray(seconds / 86400 / _GREGORIAN_YEAR)
    import cftime

    calendar = dates.flat[0].calendar
    days = np.asarray(cftime.date2num(dates, "days since 1970-01-01", calendar), float)
    return np.asarray(days / _DAYS_A_YEAR.get(calendar, _GREGORIAN_YEAR))


def _fields(period: str) -> dict[str, int]:
    match = _ISO.fullmatch(period)
    texts = zip(_FIELDS, match.groups() if match else (), strict=False)
    fields = {name: int(text) for name, text in texts if text}
    if not fields or any(n not in (DATE_PARTS.get(name) or [n]) for name, n in fields.items()):
        raise InputError(f"{period!r} is not a date. Write it as 1997, 1997-12 or 1997-12-31.")
    return fields


def in_zone(when: Any, zone: Any) -> Any:
    """A time that names its own zone, as the clock in `zone` shows it."""
    if zone is None or not _ZONED.search(str(when)):
        return when
    return pd.Timestamp(str(when)).tz_convert(zone)


def within(dates: Array, start: Any, stop: Any) -> Mask:
    """From the start of one period to the end of another: "2020" includes all of that year."""
    inside = ~pd.isna(dates)
    for end, sign in ((start, 1), (stop, -1)):
        if end is None:
            continue
        order = np.zeros(dates.shape)  # by the first field that differs
        for name, value in _fields(str(end)).items():
            order = np.where(order == 0, part(dates, name) - value, order)
        inside &= sign * order >= 0
    return np.asarray(inside)
