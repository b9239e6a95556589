"""Labels that are written as text: the numbers and dates that they spell, and Hive's folders."""

import re
from collections.abc import Sequence
from datetime import datetime
from itertools import product
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from dask_spca._util.arrays import Array

_ISO = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d.*)?)?")
_LIKE_A_DATE = re.compile(
    r"(\d+[./-]\d+[./-]\d+|\d+/\d+|"
    r"\d{0,2}[ -]?[A-Za-z]{3,9}[ -]\d[\d, ]+|\d+[A-Za-z]{3,9}\d{4})( .*:.*)?"
)
_ZONE = r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_DAYS = [
    order.replace("/", mark)
    for order in ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d/%m/%y", "%m/%d/%y")
    for mark in "/.-"
]
_DAYS += ["%y-%m-%d", "%m/%Y", "%Y/%m", "%b-%y"]
_DAYS += [
    order.replace("%b", month)
    for order in ("%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%b %d, %Y", "%b %d %Y", "%b %Y", "%d%b%Y")
    for month in ("%b", "%B")
]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
# Not 007 or +1, and no more digits than a float holds.
_PLAIN_NUMBER = r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?"


def date_formats(text: str) -> list[str]:
    """Every way to read a text as a date."""
    if _ISO.fullmatch(text):
        return ["ISO8601"] * (not as_dates(pd.Series([text]), "ISO8601").isna().any())
    if not _LIKE_A_DATE.fullmatch(text):  # which spares most texts many tries
        return []
    times = _TIMES[1:] if ":" in text else [""]
    return [day + time for day, time in product(_DAYS, times) if _fits(text, day + time)]


def _fits(text: str, form: str) -> bool:
    try:
        return bool(datetime.strptime(text, form))
    except ValueError:
        return False


def as_dates(texts: pd.Series, form: str) -> pd.Series:
    """The local time as it is written, whatever its zone, or NaT for what does not fit."""
    texts = texts.str.replace(_ZONE, r"\1", regex=True) if form == "ISO8601" else texts
    return pd.to_datetime(texts, format=form, errors="coerce", utc=True).dt.tz_localize(None)


def iso_dates(column: Any) -> Any:
    """An Arrow column of plain ISO dates, converted many times faster; None for any other."""
    try:
        return column.cast("timestamp[ns]")
    except ValueError:
        return None


def as_numbers(texts: pd.Series) -> pd.Series:
    """Numbers if nothing is lost by that, and otherwise the same texts."""
    written = pd.Series(texts[texts != ""].unique(), dtype=object)
    plain = len(written) and written[:9].str.fullmatch(_PLAIN_NUMBER).all()
    if not (plain and written.str.fullmatch(_PLAIN_NUMBER).all()):
        return texts
    numbers = pd.to_numeric(texts)
    return numbers if numbers.nunique() == len(written) else texts  # 1.1 and 1.10 may differ


def partitions(paths: Sequence[str]) -> dict[str, Array]:
    """Each file's value for the keys that all have in a folder named `key=value`."""
    found = [dict(re.findall(r"(?<![^/\\])([^/\\=]+)=([^/\\]*)(?=[/\\])", path)) for path in paths]
    keys = [key for key in found[0] if all(key in each for each in found)]
    return {unquote(key): _partition([each[key] for each in found]) for key in keys}


def varying(keys: dict[str, Array]) -> list[str]:
    """These are labels even where a writer has kept their columns in the files too."""
    return [key for key, values in keys.items() if len(set(values)) > 1]


def _partition(names: list[str]) -> Any:
    texts = pd.Series([unquote(name) for name in names], dtype=object)
    texts = texts.mask(texts == "__HIVE_DEFAULT_PARTITION__", "")
    if all(map(_ISO.fullmatch, texts)) and (dates := as_dates(texts, "ISO8601")).notna().all():
        return dates.to_numpy()
    return as_numbers(texts).to_numpy()


def for_each_row(by_file: dict[str, Array], lengths: Sequence[int]) -> dict[str, Array]:
    return {key: np.repeat(values, lengths) for key, values in by_file.items()}
