"""Pictures of a result and of scores. Each function returns a matplotlib figure.

Each draws on a new figure, on the `figure` that it is given, or on `ax`: one Axes for each panel.
"""

from dask_spca.results.plot.curves import path, reproducibility, scree, variance
from dask_spca.results.plot.overview import summary
from dask_spca.results.plot.patterns import loadings
from dask_spca.results.plot.samples import scores

__all__ = ["loadings", "path", "reproducibility", "scores", "scree", "summary", "variance"]
