"""Opens Parquet files as one table, from their footers."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dask_spca._util.arrays import Array
from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.inputs.columns import DATES, Columns, ColumnType
from dask_spca.inputs.contents import Contents, Wanted
from dask_spca.inputs.counters import FEWEST_ROWS, FIRST_ROWS
from dask_spca.inputs.text_labels import for_each_row, partitions, varying
from dask_spca.table.parquet_files import ParquetFiles
from dask_spca.table.parquet_storage import ParquetStorage, numbers

_REMOTE_READERS = 16
_NUMBERS = ("INT32", "INT64", "FLOAT", "DOUBLE")
_ANY = np.dtype(bool)  # for a column of nulls, since any other type holds it


def from_parquet(files: ParquetFiles, wanted: Wanted, features: Any) -> Contents:
    """Files may give their columns in any order, and each its own numeric type."""
    schemas, row_groups = _footers(files)
    labels: dict[str, Any] = {}
    types: dict[str, ColumnType] = {}
    for schema, number in schemas.values():
        positions, own = arrow_columns(schema)
        if own.has_duplicates:
            twice = listing(own[own.duplicated()])
            raise InputError(
                f"{files.name(number)} has {twice} twice. Give each column its own name."
            )
        for field, label in zip(map(schema.field, positions), own, strict=True):
            labels.setdefault(field.name, label)
            types[field.name] = _holding(types.get(field.name, _ANY), arrow_type(field.type))
    keys = partitions(files.paths)
    columns = Columns.chosen(
        pd.Index(list(labels.values())),
        list(types.values()),
        replace(wanted, mentioned=[*wanted.mentioned, *varying(keys)]),
        features,
        [*keys, *schema.names],
    )
    keys = {key: keys[key] for key in keys if key not in (*labels, *wanted.exclude)}
    labelling = dict(
        zip(
            columns.labelling,
            np.array(list(labels), object)[list(columns.labelling.values())],
            strict=True,
        )
    )
    names = np.array(list(labels), object)[columns.positions].tolist()
    for schema, number in schemas.values():
        if lacking := sorted({*names, *labelling.values()} - set(schema.names)):
            raise InputError(
                f"{files.name(number)} lacks the column(s) {listing(lacking)}, which other files "
                "have. Give all files the same columns, or name these in exclude."
            )
    storage = ParquetStorage(files, row_groups, names, columns.dtype)

    def rows() -> tuple[pd.Index, dict[str, Any]]:
        index, found = _row_labels(files, labelling)
        return index, found | for_each_row(keys, list(map(sum, row_groups)))

    found = columns.contents(storage, rows, lambda: _first_rows(files, row_groups, names))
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


def arrow_type(kind: Any) -> ColumnType:
    from pyarrow import types

    if types.is_null(kind):
        return _ANY
    if types.is_timestamp(kind) or types.is_date(kind):
        return DATES
    if types.is_decimal(kind):
        return np.dtype(np.float64)
    is_number = types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind)
    return np.dtype(kind.to_pandas_dtype()) if is_number else None


def _holding(one: ColumnType, other: ColumnType) -> ColumnType:
    if one is None or other is None:
        return None
    if one is DATES or other is DATES:
        return DATES if {one, other} <= {DATES, _ANY} else None
    return np.result_type(one, other)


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


def _first_rows(files: ParquetFiles, row_groups: list[list[int]], names: list[str]) -> Array:
    """Zeros stand for the columns whose statistics show that they cannot count the rows."""
    with files.opened(next(i for i, lengths in enumerate(row_groups) if sum(lengths))) as file:
        group = file.metadata.row_group(0)
        chunks = map(group.column, range(group.num_columns))
        cleared = {c.path_in_schema for c in chunks if not _may_count(c.statistics, group.num_rows)}
        suspects = {name: i for i, name in enumerate(names) if name not in cleared}
        values = np.zeros((min(FIRST_ROWS, file.metadata.num_rows), len(names)))
        if suspects:
            batch = next(file.iter_batches(FIRST_ROWS, columns=list(suspects)))
            values = values[: len(batch)]
            for name, i in suspects.items():
                values[:, i] = numbers(batch.column(name))
    return values


def _may_count(statistics: Any, n_rows: int) -> bool:
    if statistics is None or not statistics.has_min_max or statistics.physical_type not in _NUMBERS:
        return True
    least, most = statistics.min_raw, statistics.max_raw
    return bool(least % 1 == most % 1 == 0 and abs(most - least) >= min(n_rows, FEWEST_ROWS) - 1)


def _row_labels(files: ParquetFiles, names: dict[str, str]) -> tuple[pd.Index, dict[str, Any]]:
    """Each file's own index, as pandas would read it, and the columns that `names` leads to."""

    def own(number: int) -> tuple[pd.Index, dict[str, Any]]:
        with files.opened(number) as file:
            table = file.read(list(names.values()))
            return _index(file), {key: table[name].to_pandas() for key, name in names.items()}

    indexes, parts = zip(*map(own, range(len(files.paths))), strict=True)
    joined = {key: pd.concat([part[key] for part in parts]) for key in names}
    return indexes[0].append(list(indexes[1:])), joined


def _index(file: Any) -> pd.Index:
    stored = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
    if any(isinstance(level, str) for level in stored):
        return file.read([], use_pandas_metadata=True).to_pandas().index
    count = file.metadata.num_rows
    ranges = (pd.RangeIndex(r["start"], r["stop"], r["step"]) for r in stored)
    return next((labels for labels in ranges if len(labels) == count), pd.RangeIndex(count))
