"""Opens pandas, dask and polars DataFrames, and pyarrow tables."""

from typing import Any

import numpy as np
import pandas as pd
from dask.base import compute, is_dask_collection
from dask.delayed import delayed

from dask_spca._util.arrays import Array
from dask_spca._util.lineage import shuffles
from dask_spca.errors import InputError
from dask_spca.inputs.columns import Columns, NumberType
from dask_spca.inputs.contents import Contents, Wanted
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
    columns = Columns.chosen(frame.columns, types, wanted, features)
    used = (
        frame if columns.positions == list(range(len(types))) else frame.iloc[:, columns.positions]
    )
    return columns.contents(InMemory(_values(used, columns.dtype)), lambda: frame.index)


def _from_polars(frame: Any, wanted: Wanted, features: Any) -> Contents:
    import polars

    def number_type(column: Any) -> NumberType:
        if column.dtype.is_decimal() or column.dtype == polars.Null:
            return np.dtype(np.float64)
        is_number = column.dtype.is_numeric() or column.dtype == polars.Boolean
        return column.clear().to_numpy().dtype if is_number else None

    columns = Columns.chosen(
        pd.Index(frame.columns), list(map(number_type, frame)), wanted, features
    )
    kind = polars.Float32 if columns.dtype == np.float32 else polars.Float64
    return columns.contents(InMemory(frame[:, columns.positions].cast(kind).to_numpy()))


def _from_arrow(table: Any, wanted: Wanted, features: Any) -> Contents:
    positions, labels = arrow_columns(table.schema)
    types = [arrow_type(table.schema.field(i).type) for i in positions]
    columns = Columns.chosen(labels, types, wanted, features)
    values = np.empty((len(labels[columns.positions]), table.num_rows), columns.dtype)
    for row, position in zip(values, columns.positions, strict=True):
        row[:] = numbers(table.column(positions[position]))
    rest = table.select(sorted(set(range(table.num_columns)) - set(positions)))
    index = (lambda: rest.to_pandas().index) if table.schema.pandas_metadata else None
    return columns.contents(InMemory(values.T), index)


def _from_dask(frame: Any, wanted: Wanted, features: Any) -> Contents:
    """Lengths, labels and values come from one graph, as dask would plan each differently."""
    import dask.array

    columns = Columns.chosen(frame.columns, list(map(_pandas_type, frame.dtypes)), wanted, features)
    frame = frame if columns.labels.equals(frame.columns) else frame[list(columns.labels)]
    parts = frame.to_delayed()
    # A shuffle may give its rows in another order each time, so the first order is kept.
    orders = compute(*map(delayed(_Order, pure=True), parts)) if shuffles(frame) else None
    lengths = [len(o.index) for o in orders] if orders else compute(*map(delayed(len), parts))
    blocks = [
        dask.array.from_delayed(
            delayed(_values, pure=True)(part, columns.dtype, orders and orders[i]),
            (lengths[i], len(columns.labels)),
            columns.dtype,
        )
        for i, part in enumerate(parts)
    ]

    def index() -> Any:
        first, *rest = [o.index for o in orders] if orders else compute(*(p.index for p in parts))
        return first.append(rest)

    return columns.contents(any_array(dask.array.concatenate(blocks)).storage, index)


class _Order:
    """The order of a partition's rows: by their labels if those tell, or else by their values."""

    def __init__(self, part: pd.DataFrame) -> None:
        self.index = part.index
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


def _values(frame: Any, dtype: np.dtype[Any], order: _Order | None = None) -> Any:
    frame = order.restored(frame) if order else frame
    if all(isinstance(kind, np.dtype) and kind != np.dtype(object) for kind in frame.dtypes):
        return frame.to_numpy(dtype)
    values = np.empty(frame.shape[::-1], dtype)
    for row, (_, column) in zip(values, frame.items(), strict=True):
        row[:] = column.to_numpy(dtype, na_value=np.nan)
    return values.T


def _pandas_type(dtype: Any) -> NumberType:
    if isinstance(dtype, pd.ArrowDtype):
        return arrow_type(dtype.pyarrow_dtype)
    if not pd.api.types.is_numeric_dtype(dtype) or pd.api.types.is_complex_dtype(dtype):
        return None
    plain: np.dtype[Any] = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    return plain


def _object_type(column: pd.Series) -> NumberType:
    """pandas holds decimals, and a column of nothing but nulls, as objects."""
    is_number = pd.api.types.infer_dtype(column) in ("decimal", "empty")
    return np.dtype(np.float64) if is_number else None
