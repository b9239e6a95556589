"""What the user asks of the solver, checked once and held as one value."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from dask_spca.errors import InputError

PerComponent = float | tuple[float, ...]

DEFAULT_COMPONENTS = 2
DEFAULT_KEEP_VARIANCE = 0.5


@dataclass(frozen=True, kw_only=True)
class SolverOptions:
    """The solving options, as plain Python values. Per-component lists become tuples."""

    n_components: int | None = None
    n_nonzero: PerComponent | None = None
    l0: PerComponent | None = None
    l1: PerComponent | None = None
    l2: PerComponent | None = None
    keep_variance: PerComponent | None = None
    nonnegative: bool = False
    disjoint: bool = False
    refine: bool = True
    max_iter: int = 1000
    tol: float = 1e-8
    random_state: int | None = 0

    def __post_init__(self) -> None:
        for name, field in _FIELDS.items():
            object.__setattr__(self, name, field.read(name, getattr(self, name)))
        self._check_one_kind_of_sparsity()
        self._check_lengths()
        if self.penalised:
            self._check_weights()

    @property
    def count(self) -> int:
        """The number of components."""
        return self.n_components or next(iter(self._lengths().values()), DEFAULT_COMPONENTS)

    @property
    def penalised(self) -> bool:
        """Whether penalty weights set the sparsity."""
        return any(weight is not None for weight in (self.l0, self.l1, self.l2))

    @property
    def by_variance(self) -> bool:
        """Whether `keep_variance` sets the sparsity, as it does by default."""
        return self.n_nonzero is None and not self.penalised

    def sizes(self, n_features: int) -> list[int]:
        """Each component's `n_nonzero` as a count."""
        asked = self._each(self.n_nonzero, n_features)
        return [max(1, round(size * n_features)) if size < 1 else int(size) for size in asked]

    def weights(self) -> list[tuple[float, float, float]]:
        """Each component's `(l0, l1, l2)`."""
        given = zip(self._each(self.l0, 0), self._each(self.l1, 0), strict=True)
        return [
            (l0, l1, round(1 - l0 - l1, 14) if self.l2 is None else l2)
            for (l0, l1), l2 in zip(given, self._each(self.l2, 0), strict=True)
        ]

    def shares(self) -> list[float]:
        """Each component's `keep_variance`."""
        return self._each(self.keep_variance, DEFAULT_KEEP_VARIANCE)

    def check(self, n_features: int) -> None:
        """Refuse what no data with `n_features` features could satisfy."""
        if self.count > n_features:
            raise InputError(
                f"{self.count} components were asked for, but the data has {n_features} "
                f"feature(s), so at most {n_features} direction(s). Lower n_components."
            )
        if self.n_nonzero is None:
            return
        sizes = self.sizes(n_features)
        if max(sizes) > n_features:
            raise InputError(
                f"n_nonzero={max(sizes)} is more than the data's {n_features} feature(s). "
                "Lower n_nonzero."
            )
        if self.disjoint and sum(sizes) > n_features:
            raise InputError(
                f"Disjoint components need {sum(sizes)} features in all, but the data has "
                f"{n_features}. Lower n_nonzero or n_components, or turn disjoint off."
            )

    def for_budgets(self, budgets: Any) -> list["SolverOptions"]:
        """These options once for each budget of a path, with that budget as `n_nonzero`."""
        if given := self._kinds_of_sparsity():
            raise InputError(f"The budgets of a path set its sparsity. Leave out {given[0]}.")
        if not _is_list(budgets):
            raise InputError(f"budgets must be a list such as [5, 10, 20], not {budgets!r}.")
        sizes = _SIZE.read("budgets", budgets)
        if len(set(sizes)) < len(sizes):
            raise InputError(f"budgets={list(sizes)} repeats a budget. Give each one once.")
        return [replace(self, n_nonzero=size) for size in sizes]

    def _each(self, value: PerComponent | None, default: float) -> list[float]:
        if isinstance(value, tuple):
            return list(value)
        return [default if value is None else value] * self.count

    def _lengths(self) -> dict[str, int]:
        return {name: len(value) for name, value in vars(self).items() if isinstance(value, tuple)}

    def _kinds_of_sparsity(self) -> list[str]:
        kinds = {
            "n_nonzero": self.n_nonzero is not None,
            "the penalties (l0, l1, l2)": self.penalised,
            "keep_variance": self.keep_variance is not None,
        }
        return [name for name, given in kinds.items() if given]

    def _check_one_kind_of_sparsity(self) -> None:
        if len(given := self._kinds_of_sparsity()) > 1:
            raise InputError(f"{' and '.join(given)} each set the sparsity. Give only one.")

    def _check_lengths(self) -> None:
        for name, length in self._lengths().items():
            if length != self.count:
                raise InputError(
                    f"{name} has {length} value(s) for {self.count} component(s). "
                    "Give one value in all, or one per component."
                )

    def _check_weights(self) -> None:
        for l0, l1, l2 in self.weights():
            if l2 < 0:
                raise InputError(
                    f"l0={l0} and l1={l1} add up to more than 1, so the default l2 = 1 - l0 - l1 "
                    "is negative. Lower them, or give l2."
                )
            if l0 + l1 + l2 == 0:
                raise InputError("l0, l1 and l2 are all zero. Make at least one of them positive.")


def _is_list(value: Any) -> bool:
    if isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0:
        return False
    return isinstance(value, Iterable)


def _plain(value: Any) -> Any:
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _is_whole(value: float) -> bool:
    return value == int(value)


@dataclass(frozen=True)
class _Number:
    """How to read a numeric option."""

    expected: str
    accepts: Callable[[float], bool]
    convert: Callable[[float], float] = float
    optional: bool = True
    per_component: bool = False

    def read(self, name: str, value: Any) -> Any:
        if value is None and self.optional:
            return None
        if not (self.per_component and _is_list(value)):
            return self._read_one(name, value)
        if values := tuple(self._read_one(name, item) for item in value):
            return values
        raise InputError(f"{name} is empty. Each of its values must be {self.expected}.")

    def _read_one(self, name: str, value: Any) -> float:
        value = _plain(value)
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if not (is_number and math.isfinite(value) and self.accepts(value)):
            raise InputError(f"{name} must be {self.expected}, not {value!r}.")
        return self.convert(value)


class _Flag:
    """How to read a yes-or-no option."""

    def read(self, name: str, value: Any) -> bool:
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"{name} must be True or False, not {value!r}.")
        return bool(value)


_COUNT = _Number("a whole number of at least 1", lambda x: x >= 1 and _is_whole(x), int)
_WEIGHT = _Number("a number of at least 0", lambda x: x >= 0, per_component=True)
_SIZE = _Number(
    "a whole number of at least 1, or a fraction between 0 and 1",
    lambda x: x > 0 and (x < 1 or _is_whole(x)),
    lambda x: float(x) if x < 1 else int(x),
    per_component=True,
)
_FIELDS: dict[str, _Number | _Flag] = {
    "n_components": _COUNT,
    "n_nonzero": _SIZE,
    "l0": _WEIGHT,
    "l1": _WEIGHT,
    "l2": _WEIGHT,
    "keep_variance": _Number("above 0 and at most 1", lambda x: 0 < x <= 1, per_component=True),
    "nonnegative": _Flag(),
    "disjoint": _Flag(),
    "refine": _Flag(),
    "max_iter": replace(_COUNT, optional=False),
    "tol": _Number("at least 0 and below 1", lambda x: 0 <= x < 1, optional=False),
    "random_state": _Number(
        "a whole number of at least 0, or None", lambda x: x >= 0 and _is_whole(x), int
    ),
}
