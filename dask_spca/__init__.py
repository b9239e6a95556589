"""Sparse PCA for data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import ConvergenceWarning, InputError
from .version import __version__

if TYPE_CHECKING:
    from .api import covariance, fit, path, plan
    from .covariances import Covariance
    from .projection import transform
    from .reconstruction import inverse_transform

__all__ = [
    "ConvergenceWarning",
    "Covariance",
    "InputError",
    "__version__",
    "covariance",
    "fit",
    "inverse_transform",
    "path",
    "plan",
    "transform",
]

# Loaded on first use, so that `dask-spca --help` is quick and the extras stay optional.
_HOMES = {
    "Covariance": "covariances",
    "covariance": "api",
    "fit": "api",
    "inverse_transform": "reconstruction",
    "path": "api",
    "plan": "api",
    "transform": "projection",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES})
