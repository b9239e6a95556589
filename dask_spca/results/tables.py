"""Writes scores and loadings as CSV, TSV or Parquet."""

import codecs
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dask_spca._util.arrays import Array
from dask_spca._util.extras import require
from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.results.export import top_features

type Columns = dict[str, Any]  # of Arrow arrays

SUFFIXES = (".csv", ".tsv", ".parquet")
_SLAB_BYTES = 2**26

_MONTH = "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|"
_MONTH += "oct(ober)?|nov(ember)?|dec(ember)?"
_SIGN = r"[\s\d.,:/%$€£()+-]"
# What a spreadsheet would take for a formula, a truth value, a number or a date...
_CONVERTED = (
    rf"(?is)^\s*([=+@-].*|true|false|{_SIGN}*\d{_SIGN}*((e|[ap]m|{_MONTH}){_SIGN}*)?"
    rf"|({_MONTH}){_SIGN}*\d{_SIGN}*)\s*$|^[\t\r]"
)
# ...unless it would still show the same thing.
_HARMLESS = r"^(0|[1-9]\d{0,10}|\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?)$"


def write_loadings(result: xr.Dataset, file: Path, suffix: str) -> None:
    """The non-zero loadings, a row each."""
    columns = _columns({k: v.to_numpy() for k, v in top_features(result).items()}, suffix)
    _write([columns], file, suffix, columns)


def write_scores(scores: xr.DataArray, file: Path, suffix: str) -> None:
    """A row for each sample: its labels, then its scores. Only a slab of them is held at once."""
    scores = scores.transpose(..., "component")
    dims, names = scores.dims[:-1], [f"component_{n}" for n in scores["component"].values]
    labels = {str(dim): scores[dim].variable for dim in dims} | {
        str(name): label.variable
        for name, label in scores.coords.items()
        if label.dims and set(label.dims) <= set(dims)
    }
    if (index := labels.get("sample")) is not None and any(
        name != "sample" and label.equals(index) for name, label in labels.items()
    ):
        del labels["sample"]  # it repeats a label that has the user's own name
    if taken := labels.keys() & set(names):
        raise InputError(f"The scores' column {listing(taken)} is also a label. Rename that label.")
    columns = _columns({name: label.values.ravel() for name, label in labels.items()}, suffix)

    def slabs() -> Iterator[Columns]:
        import pyarrow

        for rows in _spans(scores):
            slab = scores.variable[rows].compute()
            sizes = {dim: slab.sizes[dim] for dim in dims}
            parts = {}
            for (name, column), label in zip(columns.items(), labels.values(), strict=True):
                places = xr.Variable(label.dims, np.arange(label.size).reshape(label.shape))
                places = places.isel({dims[0]: rows}, missing_dims="ignore").set_dims(sizes)
                parts[name] = column.take(places.values.ravel())
            for name, values in zip(names, slab.values.reshape(-1, len(names)).T, strict=True):
                parts[name] = pyarrow.array(values, from_pandas=True)
            yield parts

    _write(slabs(), file, suffix, columns)


def _spans(scores: xr.DataArray) -> Iterator[slice]:
    """Whole chunks along the first dimension, as many as fit in a slab."""
    most = _SLAB_BYTES * len(scores) / max(scores.nbytes, 1)
    start = 0
    for stop in accumulate(scores.chunks[0]) if scores.chunks else [len(scores)]:
        if stop - start >= most or stop == len(scores):
            yield slice(start, start := stop)


def _columns(labels: Mapping[str, Array], suffix: str) -> Columns:
    require("pyarrow", "tables", "Writing a table")
    columns = {name: _column(values) for name, values in labels.items()}
    if suffix == ".parquet":
        return columns
    names = _as_text(_column(np.array(list(columns), object))).to_pylist()
    return dict(zip(names, map(_as_text, columns.values()), strict=True))


def _column(values: Array) -> Any:
    import pyarrow

    if values.dtype.kind in "OUT":
        if pd.api.types.infer_dtype(values) not in ("string", "floating", "integer"):
            values = np.array([None if value is None else str(value) for value in values], object)
        values = values.astype(object)
    return pyarrow.array(values, from_pandas=True)


def _as_text(column: Any) -> Any:
    """Dates get no needless digits, and labels that a spreadsheet would change an apostrophe."""
    import pyarrow
    import pyarrow.compute as pc

    if pyarrow.types.is_timestamp(column.type):
        for unit, kind in (("day", pyarrow.date32()), ("second", pyarrow.timestamp("s"))):
            if pc.floor_temporal(column, unit=unit).equals(column):
                return column.cast(kind)
    if not pyarrow.types.is_string(column.type):
        return column
    converted, harmless = (pc.match_substring_regex(column, p) for p in (_CONVERTED, _HARMLESS))
    at_risk = pc.and_not(converted, harmless)
    if len(marked := column.filter(at_risk).unique()):
        warnings.warn(
            f"A spreadsheet would change {len(marked):,} label(s), such as {marked[0].as_py()!r}, "
            "so they start with an apostrophe here. A .parquet file holds them as they are.",
            stacklevel=1,
        )
    return pc.if_else(at_risk, pc.binary_join_element_wise("'", column, ""), column)


def _write(slabs: Iterable[Columns], file: Path, suffix: str, labels: Columns) -> None:
    import pyarrow.csv
    import pyarrow.parquet

    tables = map(pyarrow.table, slabs)
    first = next(tables)
    with file.open("wb") as sink:
        if suffix == ".parquet":
            writer = pyarrow.parquet.ParquetWriter(sink, first.schema, use_dictionary=list(labels))
        else:
            sink.write(b"" if _is_ascii(labels) else codecs.BOM_UTF8)  # or Excel guesses
            options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
            writer = pyarrow.csv.CSVWriter(sink, first.schema, write_options=options)
        with writer:
            for table in chain([first], tables):
                writer.write_table(table)


def _is_ascii(labels: Columns) -> bool:
    import pyarrow.compute as pc

    texts = (column for column in labels.values() if column.type == "string")
    return "".join(labels).isascii() and not any(
        pc.string_is_ascii(text).false_count for text in texts
    )
