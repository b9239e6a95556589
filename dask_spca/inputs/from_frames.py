"""Opens pandas, dask and polars DataFrames, and pyarrow tables."""

from typing import Any

import numpy as np
import pandas as pd
from dask.base import compute, is_dask_collection
from dask.delayed import delayed

from dask_spca._util.arrays import Array
from dask_spca._util.internals import shuffles
from dask_spca.errors import InputError
from dask_spca.inputs.columns import DATES, Columns, ColumnType, holds_dates
from dask_spca.inputs.contents import Contents, Wanted
from dask_spca.inputs.counters import FIRST_ROWS
from dask_spca.inputs.from_arrays import any_array
from dask_spca.inputs.from_parquet import arrow_columns, arrow_type
from dask_spca.table import InMemory
from dask_spca.table.parquet_storage import numbers


def is_frame(data: Any) -> bool:
    """By what each kind offers, since their libraries are optional and slow to import."""
    marks = ("iloc", "map_partitions", "get_columns", "column_names")
    return hasattr(type(data), "columns") and any(hasattr(type(data), mark) for mark in marks)


def from_frame(frame: Any, wanted: Wanted, features: Any) -> Contents:
    if isinstance(frame, pd.DataFrame):
        return _from_pandas(frame, wanted, features)
    if is_dask_collection(frame):
        return _from_dask(frame, wanted, features)
    return (_from_arrow if hasattr(frame, "column_names") else _from_polars)(
        frame, wanted, features
    )


def _from_pandas(frame: pd.DataFrame, wanted: Wanted, features: Any) -> Contents:
    types = [
        _object_type(frame.iloc[:, i]) if dtype == np.dtype(object) else _pandas_type(dtype)
        for i, dtype in enumerate(frame.dtypes)
    ]
    columns = Columns.chosen(frame.columns, types, wanted, features, frame.index.names)
    used = (
        frame if columns.positions == list(range(len(types))) else frame.iloc[:, columns.positions]
    )
    labels = {name: frame.iloc[:, i] for name, i in columns.labelling.items()}
    return columns.contents(InMemory(_values(used, columns.dtype)), lambda: (frame.index, labels))


def _from_polars(frame: Any, wanted: Wanted, features: Any) -> Contents:
    import polars

    def column_type(column: Any) -> ColumnType:
        if column.dtype.is_decimal() or column.dtype == polars.Null:
            return np.dtype(np.float64)
        if column.dtype in (polars.Date, polars.Datetime):
            return DATES
        is_number = column.dtype.is_numeric() or column.dtype == polars.Boolean
        return column.clear().to_numpy().dtype if is_number else None

    def label(column: Any) -> Array:
        local = column.dt.replace_time_zone(None) if column.dtype == polars.Datetime else column
        return np.asarray(local.to_numpy())

    columns = Columns.chosen(
        pd.Index(frame.columns), list(map(column_type, frame)), wanted, features
    )
    kind = polars.Float32 if columns.dtype == np.float32 else polars.Float64
    return columns.contents(
        InMemory(frame[:, columns.positions].cast(kind).to_numpy()),
        lambda: (None, {name: label(frame[name]) for name in columns.labelling}),
    )


def _from_arrow(table: Any, wanted: Wanted, features: Any) -> Contents:
    positions, labels = arrow_columns(table.schema)
    types = [arrow_type(table.schema.field(i).type) for i in positions]
    columns = Columns.chosen(labels, types, wanted, features, table.column_names)
    values = np.empty((len(labels[columns.positions]), table.num_rows), columns.dtype)
    for row, position in zip(values, columns.positions, strict=True):
        row[:] = numbers(table.column(positions[position]))
    rest = table.select(sorted(set(range(table.num_columns)) - set(positions)))

    def rows() -> tuple[Any, dict[str, Any]]:
        index = rest.to_pandas().index if table.schema.pandas_metadata else None
        return index, {k: table[positions[i]].to_pandas() for k, i in columns.labelling.items()}

    return columns.contents(InMemory(values.T), rows)


def _from_dask(frame: Any, wanted: Wanted, features: Any) -> Contents:
    """Lengths, labels and values come from one graph, as dask would plan each differently."""
    import dask.array

    types = list(map(_pandas_type, frame.dtypes))
    columns = Columns.chosen(frame.columns, types, wanted, features, [frame.index.name])
    kept, width = [*columns.positions, *columns.labelling.values()], len(columns.positions)
    frame = frame if kept == list(range(len(types))) else frame[list(frame.columns[kept])]
    parts = frame.to_delayed()
    # A shuffle may give its rows in another order each time, so the first order is kept.
    orders, lengths, first_rows = compute(
        list(map(delayed(_Order, pure=True), parts)) if shuffles(frame) else [None] * len(parts),
        list(map(delayed(len), parts)),
        parts[0].iloc[:FIRST_ROWS, :width],
    )
    parts = [
        delayed(_Order.restored, pure=True)(order, part) if order else part
        for order, part in zip(orders, parts, strict=True)
    ]
    blocks = [
        dask.array.from_delayed(
            delayed(_values, pure=True)(part, columns.dtype, width), (length, width), columns.dtype
        )
        for part, length in zip(parts, lengths, strict=True)
    ]

    def rows() -> tuple[Any, dict[str, Any]]:
        labels = pd.concat(compute(*(part.iloc[:, width:].copy() for part in parts)))
        return labels.index, {name: labels.iloc[:, i] for i, name in enumerate(columns.labelling)}

    storage = any_array(dask.array.concatenate(blocks)).storage
    return columns.contents(storage, rows, lambda: _values(first_rows, columns.dtype))


class _Order:
    """The order of a partition's rows: by their labels if those tell, or else by their values."""

    def __init__(self, part: pd.DataFrame) -> None:
        self._by_label = part.index.is_unique and not part.index.equals(pd.RangeIndex(len(part)))
        self._hashes = self._hashed(part)

    def restored(self, part: pd.DataFrame) -> pd.DataFrame:
        hashes = self._hashed(part)
        now, before = np.argsort(hashes), np.argsort(self._hashes)
        if not np.array_equal(hashes[now], self._hashes[before]):
            raise InputError(
                "This dask DataFrame gives other rows each time it is computed. Call its persist "
                "method first, or write it to Parquet."
            )
        return part.iloc[now[np.argsort(before)]]

    def _hashed(self, part: pd.DataFrame) -> Array:
        rows = part.index if self._by_label else part
        return np.asarray(pd.util.hash_pandas_object(rows, index=False))


def _values(frame: Any, dtype: np.dtype[Any], width: int | None = None) -> Any:
    frame = frame.iloc[:, :width]
    if all(isinstance(kind, np.dtype) and kind != np.dtype(object) for kind in frame.dtypes):
        return frame.to_numpy(dtype)
    values = np.empty(frame.shape[::-1], dtype)
    for row, (_, column) in zip(values, frame.items(), strict=True):
        row[:] = column.to_numpy(dtype, na_value=np.nan)
    return values.T


def _pandas_type(dtype: Any) -> ColumnType:
    if isinstance(dtype, pd.ArrowDtype):
        return arrow_type(dtype.pyarrow_dtype)
    if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
        return DATES
    if not pd.api.types.is_numeric_dtype(dtype) or pd.api.types.is_complex_dtype(dtype):
        return None
    plain: np.dtype[Any] = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    return plain


def _object_type(column: pd.Series) -> ColumnType:
    """pandas holds decimals, days, and a column of nothing but nulls, as objects."""
    if holds_dates(column):
        return DATES
    is_number = pd.api.types.infer_dtype(column) in ("decimal", "empty")
    return np.dtype(np.float64) if is_number else None
