"""Opens the data for a pass, once the device that it asks for is known to be there."""

from typing import Any

from dask_spca.inputs import Source, open_source
from dask_spca.labels.labels import Labels
from dask_spca.options import CovarianceOptions
from dask_spca.passes.planning.resources import Resources


def open_for_pass(
    data: Any, options: CovarianceOptions, like: Labels | None = None, for_scores: bool = False
) -> Source:
    if options.device == "gpu":
        Resources.active(None, "gpu")  # fails now, as a text file can take long to open
    return open_source(data, options, like, for_scores)
