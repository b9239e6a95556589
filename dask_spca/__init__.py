"""Sparse PCA for data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dask_spca._util.version import __version__
from dask_spca.errors import ConvergenceWarning, InputError

if TYPE_CHECKING:
    from dask_spca.api import covariance, fit, path, plan
    from dask_spca.estimator import SparsePCA as SparsePCA
    from dask_spca.results import plot
    from dask_spca.results.export import annotate, top_features
    from dask_spca.results.inverse_transform import inverse_transform
    from dask_spca.results.signs import flip
    from dask_spca.results.transform import transform
    from dask_spca.streaming.covariance import Covariance

# SparsePCA is left out, since `import *` would then need scikit-learn.
__all__ = [
    "ConvergenceWarning",
    "Covariance",
    "InputError",
    "__version__",
    "annotate",
    "covariance",
    "fit",
    "flip",
    "inverse_transform",
    "path",
    "plan",
    "plot",
    "top_features",
    "transform",
]

# Loaded on first use, so that `dask-spca --help` is quick and the extras stay optional.
_HOMES = {
    "Covariance": "streaming.covariance",
    "SparsePCA": "estimator",
    "annotate": "results.export",
    "covariance": "api",
    "fit": "api",
    "flip": "results.signs",
    "inverse_transform": "results.inverse_transform",
    "path": "api",
    "plan": "api",
    "top_features": "results.export",
    "transform": "results.transform",
}


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module(".results.plot", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES})
