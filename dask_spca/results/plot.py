"""Pictures of a result. Each function returns a matplotlib figure."""

import math
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr

from dask_spca._util.arrays import Array, Floats
from dask_spca._util.extras import require
from dask_spca._util.text import printable
from dask_spca.errors import InputError
from dask_spca.labels import Labels
from dask_spca.labels.axes import likeness
from dask_spca.labels.labels import FeatureGrid
from dask_spca.options.kinds import require_choice
from dask_spca.results.result import Result, open_result

_POSITIVE, _NEGATIVE, _GREY, _LAND = "#b2182b", "#2166ac", "0.45", "0.8"
_FIGURES = {
    "dense PCA": ("pca_variance_ratio", _GREY, "--"),
    "reconstruction": ("reconstruction_ratio", _NEGATIVE, "-"),
    "adjusted variance": ("cumulative_variance_ratio", _POSITIVE, "-"),
}
_CURVES_SIZE = (6.0, 3.6)  # inches
_LONGEST_LABEL = 40
_SHORT_UNITS = {"degrees_north": "°N", "degrees_east": "°E"}  # to fit beside a low map
_SUMMARISED_COMPONENTS = 12


def loadings(result: Any, *, n: int = 20, show: str = "loadings", figure: Any = None) -> Any:
    """A panel for each component and variable: a map, a profile, or the `n` largest as bars.

    `show="regression"` draws the dense patterns instead. Choose components with `result.sel`.
    """
    require_choice("show", show, ("loadings", "regression"))
    fitted = Result.of(result)
    shape, size = _layout(fitted, n)
    figure = figure or _new_figure(size)
    axes = iter(figure.subplots(*shape, squeeze=False).flat)
    shares, numbers = (
        fitted.dataset[name].values for name in ("explained_variance_ratio", "component")
    )
    for number, share, values in zip(numbers, shares, fitted.flat(show), strict=True):
        for grid, span in fitted.labels.spans():
            ax, labels = next(axes), Labels((grid,), fitted.labels.coords)
            caption = _caption(show, fitted.dataset[fitted.labels.key(show, grid)].attrs)
            _panel(ax, labels, values[span], caption, n)
            variable = f", {_literal(grid.name)}" * (len(fitted.labels.grids) > 1)
            ax.set_title(f"Component {number} ({share:.1%}){variable}", loc="left", fontsize=10)
    for unused in axes:
        unused.remove()
    return figure


def variance(result: Any, *, ax: Any = None) -> Any:
    """Both cumulative shares of variance by component, beside that of dense PCA."""
    dataset = Result.of(result).dataset
    ax = _curves(ax, dataset["component"].values, _cumulative(dataset))
    ax.set(xlabel="components", ylabel="cumulative share of variance")
    ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    return ax.figure


def path(result: Any, *, ax: Any = None) -> Any:
    """What all components together explain at each budget of a `dask_spca.path`."""
    dataset = open_result(result)
    if "budget" not in dataset.dims:
        raise InputError("This result is one fit, not a path. Make one with dask_spca.path.")
    dataset = dataset.sortby(dataset["n_nonzero"].sum("component"))
    counts = dataset["n_nonzero"].max("component").values
    ax = _curves(ax, counts, _cumulative(dataset).isel(component=-1))
    ax.set(xlabel="non-zero loadings per component", ylabel="share of variance")
    if counts[-1] > 10 * counts[0]:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:,.0f}")
    else:
        ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    return ax.figure


def save_summary(result: xr.Dataset, target: str | PathLike[str], format: str) -> None:
    """A path's curves, or a fit's first loadings above its variances. No window opens."""
    figure = require("matplotlib.figure", "plot", "Plotting").Figure(
        _CURVES_SIZE, layout="constrained"
    )
    require_choice("The picture's suffix", format, ("png", "pdf", "svg", "jpg"))
    if "budget" in result.dims:
        path(result, ax=figure.subplots())
    else:
        first = Result.of(result).dataset.head(component=_SUMMARISED_COMPONENTS)
        _, (width, height) = _layout(Result.of(first), 20)
        figure.set_size_inches(max(width, _CURVES_SIZE[0]), height + _CURVES_SIZE[1])
        above, below = figure.subfigures(2, height_ratios=[height, _CURVES_SIZE[1]])
        loadings(first, figure=above)
        variance(result, ax=below.subplots())
    figure.savefig(target, format=format, dpi=120)


def _new_figure(size: tuple[float, float]) -> Any:
    return require("matplotlib.pyplot", "plot", "Plotting").figure(
        figsize=size, layout="constrained"
    )


def _layout(fitted: Result, n: int) -> tuple[tuple[int, int], tuple[float, float]]:
    """The rows and columns of panels, and the figure's size in inches."""
    grids, count = fitted.labels.grids, fitted.dataset.sizes["component"]
    labels = Labels(grids[:1], fitted.labels.coords)
    width, height, columns = 4.2, 0.9 + 0.19 * min(n, int(fitted.dataset["n_nonzero"].max())), 3
    if len(dims := _numeric_dims(labels)) == 2:
        rows, cells = (grids[0].shape[grids[0].dims.index(dim)] for dim in dims)
        wide = cells > 3 * rows
        width, columns = (9.0, 1) if wide else (5.5, 2)
        height = 0.8 + float(np.clip(0.75 * width * rows / cells, 0.9, 3.5))
    elif dims:
        width, height, columns = 7.0, 1.9, 1
    columns = (
        len(grids) if len(grids) > 1 else 2 if (count, columns) == (4, 3) else min(columns, count)
    )
    rows = math.ceil(count * len(grids) / columns)
    return (rows, columns), (columns * width, rows * height)


def _numeric_dims(labels: Labels) -> list[str]:
    """The axes of a map (vertical first) or of a profile; none where bars suit the features."""
    grid, coords = labels.grids[0], labels.coords
    dims = [dim for dim, size in zip(grid.dims, grid.shape, strict=True) if size > 1]
    if len(dims) > 2 or any(dim in coords and coords[dim].dtype.kind not in "iufM" for dim in dims):
        return []
    if len(dims) == 1 and (dims[0] not in coords or coords[dims[0]].dtype.kind in "iu"):
        return []  # whole numbers name things more often than they measure them
    return sorted(
        dims, key=lambda d: likeness(d, coords[d].attrs if d in coords else {}, "longitude")
    )


def _panel(ax: Any, labels: Labels, values: Floats, caption: str, n: int) -> None:
    grid = labels.grids[0]
    if not (dims := _numeric_dims(labels)):
        _bars(ax, labels, values, caption, n)
        return
    coords = {dim: labels.coords[dim] for dim in dims if dim in labels.coords}
    field = xr.DataArray(values.reshape(grid.shape), coords, grid.dims).squeeze()
    field = field.transpose(*dims).sortby(list(coords)) if coords else field.transpose(*dims)
    captions = [_caption(dim, field[dim].attrs) for dim in dims]
    if len(dims) == 1:
        ax.plot(field[dims[0]], field, color=_POSITIVE)
        ax.set(xlabel=captions[0], ylabel=caption)
    else:
        _map(ax, field, grid, caption)
        ax.set(xlabel=captions[1], ylabel=captions[0])


def _map(ax: Any, field: xr.DataArray, grid: FeatureGrid, caption: str) -> None:
    limit = np.nan_to_num(np.abs(field.values)).max() or 1
    y, x = (field[dim].values for dim in field.dims)
    mesh = ax.pcolormesh(
        x, y, field.values, cmap="RdBu_r", vmin=-limit, vmax=limit, rasterized=True
    )
    ax.set_facecolor(_LAND)
    ax.figure.colorbar(mesh, ax=ax, label=caption, pad=0.02, aspect=12)
    if grid.anonymous:  # the pixels of an image
        ax.invert_yaxis()
        ax.set_aspect("equal")


def _bars(ax: Any, labels: Labels, values: Floats, caption: str, n: int) -> None:
    sizes = np.abs(np.nan_to_num(values))
    count = int(np.count_nonzero(sizes))
    shown = np.argsort(-sizes, kind="stable")[: min(n, count)]
    rows = np.arange(len(shown))
    ax.barh(rows, values[shown], color=np.where(values[shown] > 0, _POSITIVE, _NEGATIVE))
    ax.set_yticks(rows, [_literal(labels.describe(feature)) for feature in shown], fontsize=8)
    ax.set_ylim(max(len(shown), 1) - 0.4, -0.6)
    ax.set_xlabel(caption + f" (largest {n} of {count:,})" * (count > n))
    ax.axvline(0, color="black", linewidth=0.6)
    ax.spines[["top", "right"]].set_visible(False)


def _cumulative(dataset: xr.Dataset) -> xr.Dataset:
    shares = dataset[[name for name, _, _ in _FIGURES.values()]]
    return shares.assign(pca_variance_ratio=shares["pca_variance_ratio"].cumsum("component"))


def _curves(ax: Any, x: Array, shares: xr.Dataset) -> Any:
    ax = ax or _new_figure(_CURVES_SIZE).subplots()
    for label, (name, colour, style) in _FIGURES.items():
        y = np.broadcast_to(shares[name].values, x.shape)
        ax.plot(x, y, style, color=colour, label=label, marker="o", markersize=4)
    ax.set_ylim(0, 1.08 * float(shares["pca_variance_ratio"].max()))
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    return ax


def _caption(name: str, attrs: Any) -> str:
    units = str(attrs.get("units", "1"))
    units = _SHORT_UNITS.get(units, units)
    return _literal(name) + ("" if units == "1" else f" [{_literal(units)}]")


def _literal(value: object) -> str:
    """Users' text, short, and not mistaken for matplotlib's mathematics."""
    text = printable(value)
    short = text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
    return short.replace("$", r"\$")
