"""What all kinds of table share: which columns are the data, and how they are labelled."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.inputs.contents import Contents, Field, Wanted
from dask_spca.labels.storable import Coordinates
from dask_spca.table import Storage

# The NumPy type that holds a column's numbers, or None if it has something else.
NumberType = np.dtype[Any] | None


@dataclass(frozen=True)
class Columns:
    """The columns of a table that become features."""

    positions: list[int]
    labels: pd.Index
    dtype: np.dtype[Any]

    @classmethod
    def chosen(
        cls, labels: pd.Index, types: Sequence[NumberType], wanted: Wanted, features: Any
    ) -> "Columns":
        """Columns that `variables` or `features` leave out may hold anything."""
        positions = list(range(len(labels)))
        if wanted.asked:
            by_name: dict[str, list[int]] = {}
            for position, label in enumerate(labels):
                by_name.setdefault(str(label), []).append(position)
            positions = [i for name in wanted.among(by_name, by_name) for i in by_name[name]]
        if features is None and len(wanted.earlier_columns):
            features = wanted.earlier_columns
        unusable = list(labels[[i for i in positions if types[i] is None]])
        if unusable and not (
            _are_labels(features) and set(map(str, unusable)).isdisjoint(map(str, features))
        ):
            raise InputError(
                f"The column(s) {listing(unusable)} hold text, dates or categories, not numbers. "
                "Drop them, move them to the index, or list the columns to use in features."
            )
        positions = [i for i in positions if types[i] is not None]
        dtype = np.result_type(np.float32, *{types[i] for i in positions})
        return cls(positions, labels[positions], dtype)

    def contents(self, storage: Storage, index: Callable[[], Any] | None = None) -> Contents:
        """`index` gives the labels of the rows, if they have any."""

        def coordinates(dims: Collection[str]) -> Coordinates:
            found = index_coordinates("feature", self.labels) if "feature" in dims else {}
            if index and "sample" in dims:
                found |= index_coordinates("sample", index())
            return found

        return Contents([Field(storage, dims=("sample", "feature"))], coordinates)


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
