"""Opens pandas and dask DataFrames, and Parquet files through dask."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dask_spca._util.extras import require
from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.inputs.contents import Contents, Wanted
from dask_spca.inputs.from_arrays import any_array
from dask_spca.labels.storable import Coordinates
from dask_spca.options import ReadOptions

PARQUET = (".parquet", ".parq", ".pq")


def from_frame(frame: Any, wanted: Wanted, features: Any, count_by_index: bool = False) -> Contents:
    """Columns that `variables` or `features` leave out may hold anything."""
    if wanted.asked:
        by_name = {str(column): column for column in frame.columns}
        frame = frame[[by_name[name] for name in wanted.among(by_name, by_name)]]
    numeric = np.array([_is_numeric(dtype) for dtype in frame.dtypes], bool)
    unusable = list(frame.columns[~numeric])
    if features is None and len(wanted.earlier_columns):
        features = wanted.earlier_columns
    if (
        features is not None
        and _are_labels(features)
        and not set(map(str, unusable)) & set(map(str, features))
    ):
        frame = frame[list(frame.columns[numeric].unique())] if unusable else frame
    elif unusable:
        raise InputError(
            f"The column(s) {listing(unusable)} hold text, dates or categories, not numbers. Drop "
            "them, move them to the index, or list the columns to use in features."
        )
    lazy = not isinstance(frame, pd.DataFrame)
    dtypes = [
        getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
        for dtype in set(frame.dtypes)
    ]
    dtype = np.result_type(np.float32, *dtypes)
    if lazy:
        values = frame.map_partitions(_values, dtype, meta=np.empty((0, len(frame.columns)), dtype))
        lengths = (frame.index if count_by_index else frame).map_partitions(len).compute()
        chunks = (tuple(map(int, lengths)), (len(frame.columns),))
        values = type(values)(values.dask, values.name, chunks, dtype)
    else:
        values = _values(frame, dtype)

    def coordinates(dims: Collection[str]) -> Coordinates:
        found = index_coordinates("feature", frame.columns) if "feature" in dims else {}
        if "sample" in dims:
            found |= index_coordinates("sample", frame.index.compute() if lazy else frame.index)
        return found

    return Contents([replace(any_array(values), dims=("sample", "feature"))], coordinates)


def from_parquet(
    path: Any, local_files: list[Path], wanted: Wanted, options: ReadOptions
) -> Contents:
    parquet = require("pyarrow.parquet", "tables", "Reading Parquet")
    import dask.dataframe

    _require_same_columns({file: set(parquet.read_schema(file).names) for file in local_files})
    storage_options = None if local_files else options.storage_options
    frame = dask.dataframe.read_parquet(path, storage_options=storage_options)
    # The index gives the lengths without reading a column, but tuning would join its partitions.
    with dask.config.set({"optimization.tune.active": False}):
        return from_frame(frame, wanted, options.features, count_by_index=True)


def parquet_files(folder: Path) -> list[Path]:
    """Not those that readers skip, such as _metadata and hidden copies."""
    files = (file for file in folder.rglob("[!._]*") if file.suffix in PARQUET)
    return sorted(file for file in files if file.is_file())


def _require_same_columns(columns: dict[Path, set[str]]) -> None:
    """dask would take the first file's for those of all."""
    every = set().union(*columns.values()) - {"__index_level_0__"}  # pandas omits a plain range
    for file, own in columns.items():
        if lacking := sorted(every - own):
            raise InputError(
                f"{file} lacks the column(s) {listing(lacking)}, which other files have. Give all "
                "files the same columns, or read the shared ones with dask and pass the DataFrame."
            )


def index_coordinates(dim: str, index: Any) -> Coordinates:
    if not isinstance(index, pd.MultiIndex):
        return {dim: xr.Variable(dim, index)}
    names = [
        f"{dim}_level_{i}" if name is None else str(name) for i, name in enumerate(index.names)
    ]
    return {name: xr.Variable(dim, index.get_level_values(i)) for i, name in enumerate(names)}


def _values(frame: Any, dtype: np.dtype[Any]) -> Any:
    if all(isinstance(kind, np.dtype) for kind in frame.dtypes):
        return frame.to_numpy(dtype)
    return frame.to_numpy(dtype, na_value=np.nan)


def _is_numeric(dtype: Any) -> bool:
    types = pd.api.types
    return bool(types.is_numeric_dtype(dtype) and not types.is_complex_dtype(dtype))


def _are_labels(features: Any) -> bool:
    return (
        isinstance(features, list | tuple | pd.Index | np.ndarray)
        and np.asarray(features).dtype != bool
    )
