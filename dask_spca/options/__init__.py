"""Every option, declared once. This imports no NumPy, so that `dask-spca --help` is quick."""

from dask_spca.options.declaring import Options, takes
from dask_spca.options.groups import (
    CovarianceOptions,
    FitOptions,
    Method,
    OpenOptions,
    ReadOptions,
    Resampling,
    RunOptions,
    Scaling,
    TransformOptions,
)
from dask_spca.options.solving import SolverOptions

__all__ = [
    "CovarianceOptions",
    "FitOptions",
    "Method",
    "OpenOptions",
    "Options",
    "ReadOptions",
    "Resampling",
    "RunOptions",
    "Scaling",
    "SolverOptions",
    "TransformOptions",
    "takes",
]
