"""A value for each feature of each component, drawn in the way that suits the features."""

from typing import Any

import numpy as np

from dask_spca.labels import Labels
from dask_spca.options.kinds import require_choice
from dask_spca.results.plot.canvas import Layout, caption, entitle, literal, title
from dask_spca.results.plot.maps import map_views
from dask_spca.results.plot.views import Scale, View, plain_view
from dask_spca.results.result import SCHEMA, Result

_WIDEST_FIGURE = 13  # inches


def loadings(
    result: Any,
    *,
    n: int = 20,
    show: str = "loadings",
    coastlines: bool = True,
    ax: Any = None,
    figure: Any = None,
) -> Any:
    """A panel for each component, variable and level: a map, a profile, or the `n` largest as bars.

    `show` names another variable over components and features, such as "regression". Choose
    components or levels with `result.sel`. Maps have coastlines if cartopy is installed, and follow
    the projection of a cartopy `ax`.
    """
    fitted = Result.of(result)
    require_choice("show", show, tuple(drawable(fitted)))
    dataset, labels = fitted.dataset, fitted.labels
    views = views_of(fitted, n, show, coastlines)
    axes = layout_of(views, dataset.sizes["component"]).panels(ax, figure)
    unused = iter(axes)
    shares = dataset["explained_variance_ratio"].values
    for number, share, row in zip(
        dataset["component"].values, shares, fitted.flat(show), strict=True
    ):
        for grid, span in labels.spans():
            # A variable's levels share one scale, so that they can be compared.
            words = caption(show.replace("_", " "), dataset[labels.key(show, grid)].attrs)
            scale = Scale(words, np.abs(np.nan_to_num(row[span])).max() or 1, SCHEMA[show].signed)
            variable = literal(grid.name) * (len(labels.grids) > 1)
            for view in (view for view in views if view.grid is grid):
                view.draw(panel := next(unused), row[span], scale)
                entitle(panel, title(number, share, variable, view.level))
    return axes[0].figure


def drawable(fitted: Result) -> list[str]:
    """The result's variables that have a value for each component and feature."""
    return [
        name
        for name, entry in SCHEMA.items()
        if entry.per_feature
        and entry.dims == ("component",)
        and fitted.labels.key(name, fitted.labels.grids[0]) in fitted.dataset
    ]


def views_of(
    fitted: Result, n: int = 20, show: str = "loadings", coastlines: bool = True
) -> list[View]:
    """The panels of one component."""
    in_use, values = ~np.isnan(fitted.flat("feature_mean")), np.nan_to_num(fitted.flat(show))
    views: list[View] = []
    for grid, span in fitted.labels.spans():
        if in_use[span].any():
            labels = Labels((grid,), fitted.labels.coords)
            n_bars = min(n, np.count_nonzero(values[:, span], axis=1).max())
            views += map_views(labels, in_use[span], coastlines) or [
                plain_view(labels, in_use[span], n_bars)
            ]
    return views


def layout_of(views: list[View], n_components: int) -> Layout:
    """A component's panels make a row if they fit in one."""
    width, height = np.max([view.size for view in views], axis=0)
    count, most = n_components * len(views), max(1, int(_WIDEST_FIGURE / width))
    columns = len(views) if 1 < len(views) <= most + 1 else 2 if (count, most) == (4, 3) else most
    return Layout(count, min(columns, count), (width, height))
