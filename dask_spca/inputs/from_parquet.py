"""Opens Parquet files as one table, from their footers."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.inputs.columns import Columns, NumberType
from dask_spca.inputs.contents import Contents, Wanted
from dask_spca.table.parquet_files import ParquetFiles
from dask_spca.table.parquet_storage import ParquetStorage

_REMOTE_READERS = 16


def from_parquet(files: ParquetFiles, wanted: Wanted, features: Any) -> Contents:
    """Files may give their columns in any order, and each its own numeric type."""
    schemas, row_groups = _footers(files)
    labels: dict[str, Any] = {}
    types: dict[str, NumberType] = {}
    for schema, number in schemas.values():
        positions, own = arrow_columns(schema)
        if own.has_duplicates:
            twice = listing(own[own.duplicated()])
            raise InputError(
                f"{files.name(number)} has {twice} twice. Give each column its own name."
            )
        for field, label in zip(map(schema.field, positions), own, strict=True):
            labels.setdefault(field.name, label)
            before, kind = types.get(field.name, np.dtype(bool)), arrow_type(field.type)
            types[field.name] = (
                None if before is None or kind is None else np.result_type(before, kind)
            )
    columns = Columns.chosen(
        pd.Index(list(labels.values())), list(types.values()), wanted, features
    )
    names = np.array(list(labels), object)[columns.positions].tolist()
    for schema, number in schemas.values():
        if lacking := sorted(set(names) - set(schema.names)):
            raise InputError(
                f"{files.name(number)} lacks the column(s) {listing(lacking)}, which other files "
                "have. Give all files the same columns, or set variables to the shared ones."
            )
    storage = ParquetStorage(files, row_groups, names, columns.dtype)
    found = columns.contents(storage, lambda: _index(files))
    return replace(found, files=tuple(map(Path, files.paths)) if files.local else ())


def arrow_columns(schema: Any) -> tuple[list[int], pd.Index]:
    """The positions and labels of the columns that are not an index that pandas stored."""
    described = schema.pandas_metadata or {}
    index = described.get("index_columns", ())
    positions = [i for i, name in enumerate(schema.names) if name not in index]
    labels = (
        pd.Index([schema.names[i] for i in positions]) if len(index) else pd.Index(schema.names)
    )
    if [level.get("pandas_type") for level in described.get("column_indexes", ())] not in (
        [],
        ["unicode"],
    ):
        labels = schema.empty_table().to_pandas().columns  # numbers or tuples, stored as text
    return positions, labels


def arrow_type(kind: Any) -> NumberType:
    from pyarrow import types

    if types.is_null(kind):
        return np.dtype(bool)  # any other type holds it
    if types.is_decimal(kind):
        return np.dtype(np.float64)
    is_number = types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind)
    return np.dtype(kind.to_pandas_dtype()) if is_number else None


def _footers(files: ParquetFiles) -> tuple[dict[Any, tuple[Any, int]], list[list[int]]]:
    """Each schema with the first file that has it, and the lengths of every file's row groups."""

    def footer(number: int) -> tuple[Any, list[int]]:
        with files.opened(number) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            return file.schema_arrow, [group.num_rows for group in groups]

    schemas: dict[Any, tuple[Any, int]] = {}
    row_groups = []
    with ThreadPoolExecutor(1 if files.local else _REMOTE_READERS) as pool:
        for number, (schema, lengths) in enumerate(pool.map(footer, range(len(files.paths)))):
            schemas.setdefault(schema.remove_metadata().serialize().to_pybytes(), (schema, number))
            row_groups.append(lengths)
    return schemas, row_groups


def _index(files: ParquetFiles) -> pd.Index:
    """Each file's own row labels, as pandas would read them."""

    def own(number: int) -> pd.Index:
        with files.opened(number) as file:
            stored = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
            if any(isinstance(level, str) for level in stored):
                return file.read([], use_pandas_metadata=True).to_pandas().index
            count = file.metadata.num_rows
        ranges = (pd.RangeIndex(r["start"], r["stop"], r["step"]) for r in stored)
        return next((labels for labels in ranges if len(labels) == count), pd.RangeIndex(count))

    first, *rest = map(own, range(len(files.paths)))
    return first.append(rest)
