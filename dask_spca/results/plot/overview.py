"""A whole result in one picture."""

from dataclasses import replace
from typing import Any

from dask_spca.results.plot import curves, patterns
from dask_spca.results.plot.canvas import new_figure
from dask_spca.results.result import Result, open_result

_PANELS = 12


def summary(result: Any, *, ax: Any = None, figure: Any = None) -> Any:
    """A fit's first loadings above its variances, or a path's curves."""
    if "budget" in (dataset := open_result(result)).dims:
        return curves.path(dataset, ax=ax, figure=figure)
    fitted = Result.of(dataset)
    views = patterns.views_of(fitted)
    first = fitted.dataset.head(component=max(1, _PANELS // len(views)))
    layout = patterns.layout_of(views, first.sizes["component"])
    if ax is not None:
        *above, below = replace(layout, count=layout.count + 1).panels(ax, figure)
        patterns.loadings(first, ax=above)
        return curves.variance(dataset, ax=below)
    widths, heights = zip(layout.size, curves.LAYOUT.size, strict=True)
    figure = figure or new_figure((max(widths), sum(heights)))
    top, bottom = figure.subfigures(2, height_ratios=heights)
    patterns.loadings(first, figure=top)
    curves.variance(dataset, figure=bottom)
    return figure
