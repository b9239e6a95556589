"""Features that have a latitude and a longitude, drawn there."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca.labels import Labels, axes
from dask_spca.labels.storable import Variable
from dask_spca.results.plot.canvas import GREY, LAND, add_colour_key, literal
from dask_spca.results.plot.coasts import coastlines_within
from dask_spca.results.plot.placing import Placement, place
from dask_spca.results.plot.views import Scale, View, numbered

_SHAPES = (0.12, 1.3)  # the least and most height per width; beyond them a map is stretched


@dataclass(frozen=True)
class Map(View):
    features: Index  # of this level, by cell
    placement: Placement
    coasts: list[Floats]

    @property
    def shape(self) -> float:
        """Height per width, true to scale at the middle latitude."""
        west, east, south, north = self.placement.extent
        width = (east - west) * np.cos(np.deg2rad((south + north) / 2))
        return float(np.clip((north - south) / width, *_SHAPES))

    @property
    def size(self) -> tuple[float, float]:
        width = 9.0 if self.shape < 0.3 else 6.0 if self.shape < 0.8 else 4.8
        return width, 0.7 + (width - 1.6) * self.shape

    def draw(self, ax: Any, values: Floats, scale: Scale) -> None:
        from matplotlib.collections import LineCollection

        x, y, cells = self.placement.x, self.placement.y, self.placement.cells
        shown = np.where(cells < 0, np.nan, values[self.features][cells])
        degrees = self._frame(ax)
        if shown.ndim == 2:
            drawn = ax.pcolormesh(x, y, shown, rasterized=True, **scale.colours, **degrees)
            ax.set_facecolor(LAND)
        else:
            order = np.argsort(np.abs(shown), kind="stable")  # the largest on top
            style = {"s": np.clip(4000 / len(x), 8, 50), "edgecolors": GREY, "linewidths": 0.3}
            drawn = ax.scatter(
                x[order], y[order], c=shown[order], **style, **scale.colours, **degrees
            )
        lines = LineCollection(self.coasts, colors="0.2", linewidths=0.5, **degrees)
        ax.add_collection(lines, autolim=False)
        add_colour_key(ax, drawn, scale.caption)

    def _frame(self, ax: Any) -> dict[str, Any]:
        """Prepares the panel, and returns the keywords that make it take degrees."""
        if hasattr(ax, "projection"):
            from cartopy.crs import PlateCarree

            return {"transform": PlateCarree()}
        west, east, south, north = self.placement.extent
        ax.set(xlim=(west, east), ylim=(south, north), box_aspect=self.shape)
        for axis, extent, most, sides in (
            (ax.xaxis, east - west, 7 if self.shape < 0.8 else 4, "EW"),
            (ax.yaxis, north - south, 3 if self.shape < 0.3 else 6, "NS"),
        ):
            steps = [1, 1.5, 2, 3, 6, 10] if extent > 60 else [1, 2, 5, 10]
            axis.get_major_locator().set_params(nbins=most, steps=steps)
            axis.set_major_formatter(lambda angle, _, sides=sides: _compass(angle, sides))
        ax.tick_params(labelsize=8)
        return {}


def map_views(labels: Labels, in_use: Mask, coastlines: bool) -> list[View]:
    """A map for each level that has features in use; none for features without a place."""
    latitude, longitude = (_true_coordinate(labels, axis) for axis in ("latitude", "longitude"))
    if latitude is None or longitude is None:
        return []
    flat = tuple(dict.fromkeys((*latitude.dims, *longitude.dims)))
    features = numbered(labels).transpose(..., *flat)
    stacked = features.shape[: -len(flat)]
    by_level = features.values.reshape(-1, *features.shape[-len(flat) :])
    placement = place(latitude, longitude, in_use[by_level].any(axis=0))
    if placement is None:
        return []
    coasts = coastlines_within(placement.extent) if coastlines else []
    return [
        Map(labels, level.ravel(), placement, coasts, level=_name(labels, features, at))
        for at, level in zip(np.ndindex(stacked), by_level, strict=True)
        if in_use[level].any()
    ]


def _true_coordinate(labels: Labels, axis: axes.Axis) -> Variable | None:
    """In degrees. A rotated grid's own axes are not true ones."""
    ranks = {
        name: (variable.ndim, axes.likeness(name, variable.attrs, axis))
        for name, variable in labels.coords.items()
        if set(variable.dims) <= set(labels.grids[0].dims)
        and variable.dtype.kind in "iuf"
        and variable.size > 1
        and 0 < axes.likeness(name, variable.attrs, axis) < axes.ROTATED
    }
    if not ranks:
        return None
    found = labels.coords[max(ranks, key=lambda name: ranks[name])]
    return xr.Variable(found.dims, axes.degrees(found).astype(float))


def _name(labels: Labels, features: xr.DataArray, at: tuple[int, ...]) -> str:
    """Such as `depth 50 m`."""
    words = []
    for dim, i in zip(features.dims, at, strict=False):
        if features.sizes[dim] > 1:
            keys = labels.keys_along(str(dim))
            positions = xr.Variable([dim], np.arange(features.sizes[dim]))
            axis = labels.coords[keys[0]] if keys else positions
            value = f"{axis.values[i]:g}" if axis.dtype.kind == "f" else axis.values[i]
            units = str(axis.attrs.get("units", "1"))
            words.append(literal(f"{dim} {value}" + f" {units}" * (units != "1")))
    return ", ".join(words)


def _compass(angle: float, sides: str) -> str:
    angle = round((angle + 180) % 360 - 180, 6)
    return f"{abs(angle):g}°" + ("" if angle in (0, -180) else sides[int(angle < 0)])
