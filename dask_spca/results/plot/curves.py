"""Shares of variance and reproducibility, by component or by budget."""

from typing import Any

import numpy as np
import xarray as xr

from dask_spca._util.arrays import Array
from dask_spca.errors import InputError
from dask_spca.results.plot.canvas import GREY, NEGATIVE, POSITIVE, Layout, open_frame
from dask_spca.results.result import Result, dense_cumulative, open_result

LAYOUT = Layout(1, 1, (6.0, 3.6))
_MOST_LABELLED = 12
_CUMULATIVE = {
    "dense PCA": ("pca_variance_ratio", GREY, "--"),
    "reconstruction": ("reconstruction_ratio", NEGATIVE, "-"),
    "adjusted variance": ("cumulative_variance_ratio", POSITIVE, "-"),
    "reconstruction, held out": ("held_out_reconstruction_ratio", NEGATIVE, ":"),
    "adjusted variance, held out": ("held_out_variance_ratio", POSITIVE, ":"),
}


def scree(result: Any, *, ax: Any = None, figure: Any = None) -> Any:
    """Each component's own share of adjusted variance, beside that of dense PCA."""
    dataset = Result.of(result).dataset
    (ax,), numbers = LAYOUT.panels(ax, figure), dataset["component"].values
    ax.bar(numbers, dataset["explained_variance_ratio"], color=POSITIVE, label="adjusted variance")
    ax.plot(numbers, dataset["pca_variance_ratio"], "o--", ms=4, color=GREY, label="dense PCA")
    _count_along(ax)
    return _finish(ax, "component", "share of variance")


def variance(result: Any, *, ax: Any = None, figure: Any = None) -> Any:
    """Both cumulative shares of variance by component, beside that of dense PCA."""
    dataset = Result.of(result).dataset
    (ax,) = LAYOUT.panels(ax, figure)
    _draw(ax, dataset["component"].values, _cumulative(dataset))
    _count_along(ax)
    return _finish(ax, "components", "cumulative share of variance")


def reproducibility(result: Any, *, ax: Any = None, figure: Any = None) -> Any:
    """How alike each component is in two halves of the samples, after a fit with `resamples`."""
    dataset = Result.of(result).dataset
    if "reproducibility" not in dataset:
        raise InputError("This result has no reproducibility. Fit again with resamples=20.")
    (ax,) = LAYOUT.panels(ax, figure)
    bars = ax.bar(dataset["component"].values, dataset["reproducibility"], color=POSITIVE)
    if len(bars) <= _MOST_LABELLED:  # a bar of no height would look like a missing one
        ax.bar_label(bars, fmt="%.2f")
    ax.set(xlabel="component", ylabel="median cosine between halves", ylim=(0, 1.08))
    _count_along(ax)
    open_frame(ax)
    return ax.figure


def path(result: Any, *, ax: Any = None, figure: Any = None) -> Any:
    """What all components together explain at each budget of a `dask_spca.path`."""
    dataset = open_result(result)
    if "budget" not in dataset.dims:
        raise InputError("This result is one fit, not a path. Make one with dask_spca.path.")
    panels = Result.of(dataset.isel(budget=0)).options.get("max_features")
    dataset = dataset.sortby("budget" if panels else dataset["n_nonzero"].sum("component"))
    counts = (dataset["budget"] if panels else dataset["n_nonzero"].max("component")).values
    (ax,) = LAYOUT.panels(ax, figure)
    _draw(ax, counts, _cumulative(dataset).isel(component=-1))
    if counts[-1] > 10 * counts[0]:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:,.0f}")
    else:
        _count_along(ax)
    counted = "features in all" if panels else "non-zero loadings per component"
    return _finish(ax, counted, "share of variance")


def _cumulative(dataset: xr.Dataset) -> xr.Dataset:
    return dataset.assign(pca_variance_ratio=dense_cumulative(dataset))


def _draw(ax: Any, x: Array, shares: xr.Dataset) -> None:
    for label, (name, colour, style) in _CUMULATIVE.items():
        if name in shares:
            y = np.broadcast_to(shares[name].values, x.shape)
            ax.plot(x, y, style, color=colour, label=label, marker="o", markersize=4)


def _count_along(ax: Any) -> None:
    ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def _finish(ax: Any, xlabel: str, ylabel: str) -> Any:
    ax.set(xlabel=xlabel, ylabel=ylabel, ylim=(0, 1.08 * ax.dataLim.ymax))
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    open_frame(ax)
    ax.legend(frameon=False)
    return ax.figure
