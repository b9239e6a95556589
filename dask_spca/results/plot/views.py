"""Ways to draw one variable's features in a panel: bars, a profile or a mesh."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from dask_spca._util.arrays import Array, Floats, Mask
from dask_spca.labels import Labels
from dask_spca.labels.axes import likeness
from dask_spca.labels.labels import FeatureGrid
from dask_spca.results.plot.canvas import (
    LAND,
    NEGATIVE,
    POSITIVE,
    add_colour_key,
    caption,
    literal,
    open_frame,
)


@dataclass(frozen=True)
class Scale:
    caption: str
    limit: float
    signed: bool

    @property
    def colours(self) -> dict[str, Any]:
        cmap, lowest = ("RdBu_r", -self.limit) if self.signed else ("Reds", 0)
        return {"cmap": cmap, "vmin": lowest, "vmax": self.limit}


@dataclass(frozen=True)
class View(ABC):
    labels: Labels  # of one grid
    level: str = field(default="", kw_only=True)  # which part of the grid, for the title

    @property
    def grid(self) -> FeatureGrid:
        return self.labels.grids[0]

    @property
    @abstractmethod
    def size(self) -> tuple[float, float]:
        """Of the panel, in inches."""

    @abstractmethod
    def draw(self, ax: Any, values: Floats, scale: Scale) -> None:
        """`values` has an entry for each of the grid's features."""


@dataclass(frozen=True)
class Bars(View):
    count: int

    @property
    def size(self) -> tuple[float, float]:
        return 4.2, 0.9 + 0.19 * max(self.count, 2)

    def draw(self, ax: Any, values: Floats, scale: Scale) -> None:
        sizes = np.abs(np.nan_to_num(values))
        count = int(np.count_nonzero(sizes))
        shown = np.argsort(-sizes, kind="stable")[: min(self.count, count)]
        rows = np.arange(len(shown))
        ax.barh(rows, values[shown], color=np.where(values[shown] > 0, POSITIVE, NEGATIVE))
        ax.set_yticks(rows, [literal(self.labels.describe(i)) for i in shown], fontsize=8)
        ax.set_ylim(max(len(shown), 1) - 0.4, -0.6)
        ax.set_xlabel(
            scale.caption + f" (largest {len(shown)} of {count:,})" * (count > len(shown))
        )
        ax.axvline(0, color="black", linewidth=0.6)
        open_frame(ax)


@dataclass(frozen=True)
class Profile(View):
    features: xr.DataArray  # their numbers, along the axis

    @property
    def size(self) -> tuple[float, float]:
        return 7.0, 1.9

    def draw(self, ax: Any, values: Floats, scale: Scale) -> None:
        axis = self.features[self.features.dims[0]]
        ax.plot(axis, values[self.features.values], color=POSITIVE)
        ax.set(xlabel=caption(axis.name, axis.attrs), ylabel=scale.caption)
        open_frame(ax)


@dataclass(frozen=True)
class Section(View):
    """Two axes that are not latitude and longitude: an image, or a slice through depth."""

    features: xr.DataArray
    in_use: Mask  # of the same shape

    @property
    def size(self) -> tuple[float, float]:
        return (4.2, 3.2) if self.grid.anonymous else (5.5, 3.2)

    def draw(self, ax: Any, values: Floats, scale: Scale) -> None:
        y, x = (self.features[dim] for dim in self.features.dims)
        cells = self.features.values
        # An image keeps its whole frame.
        rows, columns = box_around(self.in_use | self.grid.anonymous)
        mesh = ax.pcolormesh(
            edges(x.values, columns),
            edges(y.values, rows),
            values[cells[rows, columns]],
            rasterized=True,
            **scale.colours,
        )
        ax.set(facecolor=LAND, xlabel=caption(x.name, x.attrs), ylabel=caption(y.name, y.attrs))
        add_colour_key(ax, mesh, scale.caption)
        ax.yaxis.set_inverted(self.grid.anonymous or _points_down(y))
        ax.set_aspect("equal" if self.grid.anonymous else "auto")


def plain_view(labels: Labels, in_use: Mask, n_bars: int) -> View:
    """For features that have no place on the globe."""
    coords = labels.coords
    features = numbered(labels).squeeze(drop=True)
    dims = list(map(str, features.dims))
    kinds = [coords[dim].dtype.kind if dim in coords else "i" for dim in dims]
    # Whole numbers name things more often than they measure them.
    if len(dims) not in (1, 2) or set(kinds) - set("iufM") or kinds in (["i"], ["u"]):
        return Bars(labels, n_bars)
    features = features.assign_coords({dim: coords[dim] for dim in dims if dim in coords})
    features = features.sortby(list(features.coords)) if features.coords else features
    if len(dims) == 1:
        return Profile(labels, features)
    features = features.transpose(*sorted(dims, key=lambda dim: _sideways(features[dim])))
    return Section(labels, features, in_use[features.values])


def numbered(labels: Labels) -> xr.DataArray:
    """The features' numbers, on their grid."""
    grid = labels.grids[0]
    return xr.DataArray(np.arange(grid.size).reshape(grid.shape), dims=grid.dims)


def box_around(mask: Mask) -> tuple[slice, slice]:
    rows, columns = np.nonzero(mask)
    return slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)


def edges(centres: Array, part: slice) -> Array:
    """The edges of some cells of an axis whose centres ascend."""
    halves = np.diff(centres) / 2
    whole = [centres[:1] - halves[0], centres[:-1] + halves, centres[-1:] + halves[-1]]
    return np.concatenate(whole)[part.start : part.stop + 1]


def _sideways(axis: xr.DataArray) -> int:
    name = str(axis.name)
    return 5 * likeness(name, axis.attrs, "longitude") + likeness(name, axis.attrs, "latitude")


def _points_down(axis: xr.DataArray) -> bool:
    pressure = axis.attrs.get("units") in ("Pa", "hPa", "mbar", "millibar", "millibars")
    return pressure or str(axis.attrs.get("positive")).lower() == "down"
