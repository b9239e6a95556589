"""Users' keyword options, checked and sorted into one value per stage."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import numpy as np
from dask.utils import parse_bytes

from .errors import InputError
from .files import as_place
from .moments import Missing


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Which values make up the table."""

    variables: Any = None
    features: Any = None
    feature_names: Any = None
    sample_dims: Any = None
    missing: Missing = "raise"
    fill_value: Any = "auto"
    precision: str = "auto"
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        require_choice("missing", self.missing, get_args(Missing))
        require_choice("precision", self.precision, ("auto", "float64"))
        for name in ("variables", "sample_dims"):
            object.__setattr__(self, name, _names(name, getattr(self, name)))
        fill = (
            self.fill_value.item() if isinstance(self.fill_value, np.generic) else self.fill_value
        )
        if not (
            fill is None or isinstance(fill, Real) or (isinstance(fill, str) and fill == "auto")
        ):
            raise InputError(f"fill_value must be a number, None or 'auto', not {fill!r}.")
        object.__setattr__(self, "fill_value", fill)
        if not isinstance(self.storage_options, Mapping | None):
            raise InputError("storage_options must be a dict of options for fsspec.")

    def lasting(self) -> dict[str, Any]:
        """What later reads of like data inherit. Credentials are never among it."""
        is_nan = self.fill_value != self.fill_value  # JSON has no NaN, which masks nothing anyway
        return {
            "sample_dims": self.sample_dims,
            "missing": self.missing,
            "fill_value": None if is_nan else self.fill_value,
            "precision": self.precision,
        }


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How passes run. These do not change what is computed."""

    memory_limit: Any = None
    checkpoint: str | PathLike[str] | None = None
    progress: bool | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        if self.device == "gpu":
            raise InputError("This version has no GPU back end. Use device='cpu'.")
        require_choice("device", self.device, ("cpu",))
        if self.memory_limit is not None:
            object.__setattr__(self, "memory_limit", _size(self.memory_limit))
        if self.checkpoint is not None and not isinstance(as_place(self.checkpoint), Path):
            raise InputError("checkpoint must be the path of a folder on this machine.")
        require_choice("progress", self.progress, (True, False, None))


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """How features are centred and scaled before the analysis."""

    center: bool = True
    standardize: bool = False
    weights: Any = None

    def __post_init__(self) -> None:
        for name in ("center", "standardize"):
            require_choice(name, getattr(self, name), (True, False))
            object.__setattr__(self, name, bool(getattr(self, name)))


def split_options(caller: str, options: Mapping[str, Any], *kinds: Any) -> list[Any]:
    """One instance of each kind, from the options that are its fields."""
    names = [[item.name for item in fields(kind)] for kind in kinds]
    known = [name for group in names for name in group]
    for name in options.keys() - known:
        close = difflib.get_close_matches(name, known, n=1)
        remedy = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(known)}."
        raise TypeError(f"{caller}() has no option {name!r}. {remedy}")
    return [
        kind(**{name: options[name] for name in group if name in options})
        for kind, group in zip(kinds, names, strict=True)
    ]


def require_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if np.ndim(value) or value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")


def _names(option: str, value: Any) -> tuple[Any, ...] | None:
    if value is None:
        return None
    names = tuple(value) if np.iterable(value) and not isinstance(value, str) else (value,)
    if not names or len(set(names)) < len(names):
        raise InputError(
            f"{option} must give at least one name, and each only once, not {value!r}."
        )
    return tuple(name.item() if isinstance(name, np.generic) else name for name in names)


def _size(value: Any) -> int:
    try:
        size = parse_bytes(value)
    except (ValueError, AttributeError, OverflowError):
        size = 0
    if size <= 0:
        raise InputError(
            f"memory_limit must be a number of bytes or a size such as '4GB', not {value!r}."
        )
    return int(size)
