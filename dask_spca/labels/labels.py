"""The labels of the features: between flat vectors and the input's own grids."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from dask_spca._util.arrays import Array, Index
from dask_spca.labels.storable import Coordinates, Variable, storable_coordinates


@dataclass(frozen=True)
class FeatureGrid:
    """The feature dimensions of one input variable."""

    name: str | None
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    attrs: Mapping[str, Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def anonymous(self) -> bool:
        """Whether its dimensions have our names, not the user's."""
        return all(re.fullmatch(r"feature(_\d+)?", dim) for dim in self.dims)


@dataclass(frozen=True)
class Labels:
    """Features are numbered through the grids in turn, each in C order."""

    grids: tuple[FeatureGrid, ...]
    coords: Coordinates

    @classmethod
    def of(cls, dataset: xr.Dataset, stem: str, names: Sequence[str | None]) -> "Labels":
        """The labels of a dataset that was made with `variables(stem, ...)`."""
        grids = []
        for name in names:
            found = dataset.variables[_key(stem, name, len(names))]
            grids.append(FeatureGrid(name, tuple(map(str, found.dims)), found.shape, found.attrs))
        dims = {dim for grid in grids for dim in grid.dims}
        coords = {
            str(k): v for k, v in dataset.coords.variables.items() if v.dims and set(v.dims) <= dims
        }
        return cls(tuple(grids), storable_coordinates(coords))

    @property
    def size(self) -> int:
        return sum(grid.size for grid in self.grids)

    @property
    def names(self) -> tuple[str | None, ...]:
        return tuple(grid.name for grid in self.grids)

    def spans(self) -> Iterator[tuple[FeatureGrid, slice]]:
        start = 0
        for grid in self.grids:
            yield grid, slice(start, start + grid.size)
            start += grid.size

    def key(self, stem: str, grid: FeatureGrid) -> str:
        return _key(stem, grid.name, len(self.grids))

    def variables(
        self, stem: str, values: Array, leading: tuple[str, ...] = ()
    ) -> dict[str, Variable]:
        """Values whose last axis runs over the features, as one variable per grid."""
        return {
            self.key(stem, grid): xr.Variable(
                leading + grid.dims, values[..., span].reshape(values.shape[:-1] + grid.shape)
            )
            for grid, span in self.spans()
        }

    def flat(self, dataset: xr.Dataset, stem: str, leading: tuple[str, ...] = ()) -> Array:
        """The inverse of `variables`, however the dataset has been transposed since."""
        parts = []
        for grid in self.grids:
            values = dataset.variables[self.key(stem, grid)].transpose(*leading, *grid.dims).values
            parts.append(values.reshape((*values.shape[: len(leading)], grid.size)))
        return np.concatenate(parts, axis=-1)

    def keys_along(self, dim: str) -> list[str]:
        """The coordinates that identify positions along a dimension: its own, or stacked levels."""
        if dim in self.coords:
            return [dim]
        # Sorted, since zarr does not keep their order.
        return sorted(name for name, variable in self.coords.items() if variable.dims == (dim,))

    def columns(self, features: Index) -> dict[str, Array]:
        """The labels of some features, as the columns of a table. None where one does not apply."""
        found: dict[str, list[tuple[Index, Array]]] = {}
        for grid, span in self.spans():
            rows = np.flatnonzero((features >= span.start) & (features < span.stop))
            cells = np.unravel_index(features[rows] - span.start, grid.shape) if grid.dims else ()
            at = dict(zip(grid.dims, cells, strict=True))
            labels = (
                {"variable": np.full(len(rows), grid.name, object)} if len(self.grids) > 1 else {}
            )
            for dim in grid.dims:
                labels |= {k: self.coords[k].values[at[dim]] for k in self.keys_along(dim)} or {
                    dim: at[dim]
                }
            for name, variable in sorted(self.coords.items()):
                if variable.ndim > 1 and set(variable.dims) <= at.keys():
                    labels[name] = variable.values[tuple(at[str(dim)] for dim in variable.dims)]
            for name, values in labels.items():
                found.setdefault(name, []).append((rows, values))
        return {name: _assembled(parts, len(features)) for name, parts in found.items()}

    def describe(self, feature: int) -> str:
        """A feature in words, such as `CD3E` or `lat=2, lon=210`."""
        labels = {k: v[0] for k, v in self.columns(np.array([feature])).items() if v[0] is not None}
        texts = {
            k: f"{v:g}" if isinstance(v, float | np.floating) else str(v) for k, v in labels.items()
        }
        variable = [texts.pop("variable")] if len(self.grids) > 1 else []
        only = len(texts) == 1 and isinstance(labels[next(iter(texts))], str)
        words = ", ".join(texts.values() if only else (f"{k}={v}" for k, v in texts.items()))
        return ": ".join(filter(None, [*variable, words])) or str(self.grids[0].name or 0)


def own_name(name: str, variable: str | None) -> str:
    """For a dimension or coordinate whose name other variables use for other labels."""
    return f"{name}_{variable}".replace("/", "_")


def _key(stem: str, name: str | None, n_grids: int) -> str:
    # A slash would put the variable in a subgroup of a saved file.
    return stem if n_grids == 1 else f"{stem}_{name}".replace("/", "_")


def _assembled(parts: list[tuple[Index, Array]], length: int) -> Array:
    whole = sum(len(rows) for rows, _ in parts) == length
    column = np.empty(length, parts[0][1].dtype if whole else object)
    for rows, values in parts:
        column[rows] = values
    return column
