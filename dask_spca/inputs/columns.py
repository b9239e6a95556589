"""What all kinds of table share: which columns are the data, and how they are labelled."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dask_spca._util.arrays import Array
from dask_spca._util.scratch import Scratch
from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.inputs.contents import Contents, Field, Wanted
from dask_spca.inputs.counters import FIRST_ROWS, require_no_counter
from dask_spca.labels.samples import label_name
from dask_spca.labels.storable import Coordinates
from dask_spca.table import Storage

# The NumPy type that holds a column's numbers, DATES, or None if it has something else.
type ColumnType = np.dtype[Any] | None
DATES = np.dtype("datetime64[ns]")


@dataclass(frozen=True)
class Columns:
    """The columns of a table that become features, and those that label its rows."""

    positions: list[int]
    labels: pd.Index
    dtype: np.dtype[Any]
    labelling: dict[str, int]  # the positions of the latter, by name
    trusted: bool  # the user or an earlier fit has listed the features

    @classmethod
    def chosen(
        cls,
        labels: pd.Index,
        types: Sequence[ColumnType],
        wanted: Wanted,
        features: Any,
        elsewhere: Collection[Any] = (),
    ) -> "Columns":
        """Columns that `variables`, `features` or `exclude` leave out may hold anything.

        `elsewhere` names labels that are no columns: an index's levels, or keys in folder names.
        """
        names = list(map(str, labels))
        if not isinstance(wanted.exclude, tuple):
            raise InputError("For a table, exclude takes a list of the columns' names.")
        excluded = set(map(str, wanted.exclude))
        wanted.require_labels([*names, *map(str, elsewhere)], excluded)
        named = set(wanted.labels)
        labelling = {
            name: i
            for i, (name, kind) in enumerate(zip(names, types, strict=True))
            if (name in named or kind is DATES) and name not in excluded
        }
        positions = list(range(len(labels)))
        if wanted.asked:
            by_name: dict[str, list[int]] = {}
            for position, name in enumerate(names):
                by_name.setdefault(name, []).append(position)
            positions = [i for name in wanted.among(by_name, by_name) for i in by_name[name]]
        positions = [i for i in positions if names[i] not in excluded and names[i] not in labelling]
        if features is None and len(wanted.earlier_columns):
            features = wanted.earlier_columns
        unusable = list(labels[[i for i in positions if types[i] is None]])
        if unusable and not (
            _are_labels(features) and set(map(str, unusable)).isdisjoint(map(str, features))
        ):
            raise InputError(
                f"The column(s) {listing(unusable)} hold text or categories, not numbers. Name "
                "them in sample_labels to keep them as labels, or in exclude to drop them."
            )
        positions = [i for i in positions if types[i] is not None]
        dtype = np.result_type(np.float32, *{types[i] for i in positions})
        trusted = features is not None or bool(wanted.asked or wanted.earlier)
        return cls(positions, labels[positions], dtype, labelling, trusted)

    def look_at(self, first_rows: Array) -> None:
        if not self.trusted:
            require_no_counter(self.labels, first_rows[:FIRST_ROWS])

    def contents(
        self,
        storage: Storage,
        rows: Callable[[], tuple[Any, Mapping[str, Any]]],
        first_rows: Callable[[], Array] | None = None,
    ) -> Contents:
        """`rows` gives their index, or None, and their other labels by name.

        `first_rows` stands in for a read of the storage's first rows, where that would be dear.
        """
        if not self.trusted and all(shape := storage.grid.shape):
            box = (slice(0, min(shape[0], FIRST_ROWS)), slice(0, shape[1]))
            self.look_at(first_rows() if first_rows else storage.read(box, Scratch()))

        def coordinates(dims: Collection[str]) -> Coordinates:
            found = index_coordinates("feature", self.labels) if "feature" in dims else {}
            return found | (row_coordinates(*rows()) if "sample" in dims else {})

        fields = [Field(storage, dims=("sample", "feature"))]
        return Contents(fields, coordinates, is_table=True)


def row_coordinates(index: Any, labels: Mapping[str, Any]) -> Coordinates:
    """An index that has a name is also a label of that name."""
    found = {} if index is None else index_coordinates("sample", index)
    if index is not None and isinstance(index.name, str) and label_name(index.name) == index.name:
        found[index.name] = found["sample"]
    for name, values in labels.items():
        key = name if name == "sample" and index is None else label_name(name)
        found[key] = xr.Variable("sample", _plain(pd.Series(values)))
    return found


def _plain(column: pd.Series) -> Array:
    """Local dates, numbers, or text. Categories become text, so they never count as sizes."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "M" or holds_dates(column):
        return np.asarray(pd.to_datetime(column).dt.tz_localize(None))
    if column.dtype.kind in "biufm":
        return np.asarray(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        # By the codes, since a gap would turn the category 1 into "1.0". A gap's code is -1.
        names = np.array([*column.cat.categories.astype(str), ""], object)
        return names[np.asarray(column.cat.codes)]
    return np.asarray(column.astype(str).mask(column.isna(), ""), object)


def holds_dates(objects: pd.Series) -> bool:
    return objects.dtype == object and pd.api.types.infer_dtype(objects) in ("date", "datetime")


def index_coordinates(dim: str, index: Any) -> Coordinates:
    if not isinstance(index, pd.MultiIndex):
        return {dim: xr.Variable(dim, index)}
    names = [
        f"{dim}_level_{i}" if name is None else str(name) for i, name in enumerate(index.names)
    ]
    return {name: xr.Variable(dim, index.get_level_values(i)) for i, name in enumerate(names)}


def _are_labels(features: Any) -> bool:
    return (
        isinstance(features, list | tuple | pd.Index | np.ndarray)
        and np.asarray(features).dtype != bool
    )
