"""Sparse PCA for data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import ConvergenceWarning, InputError
from .version import __version__

if TYPE_CHECKING:
    from . import plot
    from .api import covariance, fit, path, plan
    from .covariances import Covariance
    from .estimator import SparsePCA as SparsePCA
    from .export import annotate, top_features
    from .projection import transform
    from .reconstruction import inverse_transform

# SparsePCA is left out, since `import *` would then need scikit-learn.
__all__ = [
    "ConvergenceWarning",
    "Covariance",
    "InputError",
    "__version__",
    "annotate",
    "covariance",
    "fit",
    "inverse_transform",
    "path",
    "plan",
    "plot",
    "top_features",
    "transform",
]

# Loaded on first use, so that `dask-spca --help` is quick and the extras stay optional.
_HOMES = {
    "Covariance": "covariances",
    "SparsePCA": "estimator",
    "annotate": "export",
    "covariance": "api",
    "fit": "api",
    "inverse_transform": "reconstruction",
    "path": "api",
    "plan": "api",
    "top_features": "export",
    "transform": "projection",
}


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module(".plot", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES})
