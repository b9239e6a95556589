"""Scores: a series for each component, or one component against another."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dask_spca._util.arrays import Array, Floats
from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.results.plot.canvas import (
    GREY,
    NEGATIVE,
    Layout,
    add_colour_key,
    caption,
    entitle,
    literal,
    open_frame,
    title,
)
from dask_spca.results.result import Result

_MOST_GROUPS = 20  # that colours can tell apart
_MOST_PAIRS = 6


def scores(
    scores: Any, result: Any = None, *, by: str | None = None, ax: Any = None, figure: Any = None
) -> Any:
    """What `transform` gives, as a series for each component.

    Samples that have names and no dates, such as cells, are dots in a panel for each pair of
    components. `by` names a label of the samples to colour them by. With `result`, each component
    is shown with its share of variance.
    """
    if not isinstance(scores, xr.DataArray) or "component" not in scores.coords:
        raise InputError("Pass the scores that transform gives, or xarray.open_dataarray(path).")
    scores = scores if "component" in scores.dims else scores.expand_dims("component")
    labels = {str(k): v for k, v in scores.coords.items() if v.dims and "component" not in v.dims}
    if scores.ndim < 2 or not scores.size:
        raise InputError("There are too few samples to draw. Pass the scores of several.")
    if by is not None and by not in labels:
        raise InputError(
            f"by names {by!r}, but the samples have only the labels {listing(labels)}."
        )
    numbers = scores["component"].values.tolist()
    shares = dict.fromkeys(numbers) | ({} if result is None else _shares(result))
    along = _ordering(scores, labels)
    if along is None and len(numbers) > 1:
        return _pairs(scores, shares, by, ax, figure)
    axes = Layout(len(numbers), 1 + (len(numbers) > 8), (7.5, 1.7)).panels(ax, figure)
    dim = scores.dims[scores.dims[0] == "component"] if along is None else along.dims[0]
    x = np.arange(scores.sizes[dim]) if along is None else _drawable(along.values)
    order = np.argsort(x, kind="stable")
    scores = scores.transpose("component", dim, ...).compute().isel({dim: order})
    for panel, number, values in zip(axes, numbers, scores, strict=True):
        _series(panel, x[order], values, by, legend=panel is axes[0])
        entitle(panel, title(number, shares[number]))
    axes[-1].set_xlabel(literal(dim) if along is None else caption(along.name, along.attrs))
    return axes[0].figure


def _shares(result: Any) -> dict[int, float]:
    return dict(Result.of(result).dataset["explained_variance_ratio"].to_series())


def _ordering(scores: xr.DataArray, labels: dict[str, xr.DataArray]) -> xr.DataArray | None:
    """The samples' dates, or else the numbers along a dimension that the user named."""
    flat = [label for label in labels.values() if label.ndim == 1]
    dates = [label for label in flat if label.dtype.kind == "M" or _is_cftime(label.values)]
    axes = [scores[dim] for dim in scores.dims if dim not in ("component", "sample")]
    numbers = [axis for axis in axes if axis.dtype.kind in "iuf"]
    return max(
        dates or numbers,
        key=lambda label: (label.size, label.name != "sample", label.name in label.dims),
        default=None,
    )


def _is_cftime(values: Array) -> bool:
    return hasattr(values[0], "calendar")


def _drawable(values: Array) -> Array:
    """matplotlib knows only the usual calendar, so others are drawn as years."""
    return xr.DataArray(values).dt.decimal_year.values if _is_cftime(values) else values


def _series(ax: Any, x: Array, values: xr.DataArray, by: str | None, legend: bool) -> None:
    y = values.values.reshape(len(x), -1)
    ax.axhline(0, color=GREY, linewidth=0.6)
    if by is not None:
        _dots(ax, np.repeat(x, y.shape[1]), y.ravel(), _per_sample(values, by), legend)
    elif (x[1:] == x[:-1]).any():  # a line would zigzag among the samples of one date
        _dots(ax, np.repeat(x, y.shape[1]), y.ravel(), None, legend)
    else:
        ax.plot(x, y, color=NEGATIVE, linewidth=0.9, alpha=max(y.shape[1] ** -0.5, 0.15))
    ax.set_ylabel(caption("score", values.attrs))
    ax.margins(x=0.01)
    open_frame(ax)
    if x.dtype.kind == "M":
        from matplotlib.dates import ConciseDateFormatter

        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))


def _pairs(
    scores: xr.DataArray, shares: dict[int, Any], by: str | None, ax: Any, figure: Any
) -> Any:
    """1 against 2, 3 against 4, and so on; an odd last one is set against the one before it."""
    scores = scores.head(component=2 * _MOST_PAIRS).transpose("component", ...).compute()
    count = len(scores)
    firsts = np.minimum(np.arange(0, count, 2), count - 2)
    columns = 2 if len(firsts) == 4 else min(len(firsts), 3)
    width = 4.0 + 2.2 / columns * (by is not None)
    axes = Layout(len(firsts), columns, (width, 3.6)).panels(ax, figure)
    for panel, first in zip(axes, firsts, strict=True):
        x, y = scores[first], scores[first + 1]
        groups = None if by is None else _per_sample(x, by)
        _dots(panel, x.values.ravel(), y.values.ravel(), groups, panel is axes[columns - 1])
        for axis, values in ((panel.xaxis, x), (panel.yaxis, y)):
            number = int(values["component"])
            axis.set_label_text(title(number, shares[number]), fontsize=9)
        open_frame(panel)
    return axes[0].figure


def _per_sample(values: xr.DataArray, by: str) -> pd.Series:
    """The label of each sample."""
    return pd.Series(
        values[by].broadcast_like(values).transpose(*values.dims).values.ravel(), name=by
    )


def _dots(ax: Any, x: Array, y: Floats, groups: pd.Series | None, legend: bool) -> None:
    from matplotlib import colormaps
    from matplotlib.lines import Line2D

    style = {"s": np.clip(6000 / len(x), 1, 20), "linewidths": 0, "rasterized": len(x) > 5000}
    if groups is None:
        ax.scatter(x, y, color=NEGATIVE, **style)
        return
    codes, names = pd.factorize(groups, sort=True, use_na_sentinel=False)
    if groups.dtype.kind in "iuf" and len(names) > _MOST_GROUPS:
        add_colour_key(ax, ax.scatter(x, y, c=groups, **style), literal(groups.name))
        return
    palette = colormaps["tab10" if len(names) <= 10 else "tab20"](
        np.arange(len(names)) % _MOST_GROUPS
    )
    ax.scatter(x, y, c=palette[codes], **style)
    if legend and len(names) <= _MOST_GROUPS:
        keys = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in palette]
        ax.legend(
            keys,
            map(literal, names),
            title=literal(groups.name),
            frameon=False,
            fontsize=8,
            loc="upper left",
            bbox_to_anchor=(1, 1),
        )
