"""What the user asks of the solver."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from dask_spca.errors import InputError
from dask_spca.options.declaring import Options, option
from dask_spca.options.kinds import SWITCH, is_list, one_number, per_component, whole_number

PerComponent = float | Sequence[float]

DEFAULT_COMPONENTS = 2
DEFAULT_KEEP_VARIANCE = 0.5

_WEIGHTS = per_component(one_number("a number of at least 0", lambda x: x >= 0))
_SHARES = per_component(one_number("above 0 and at most 1", lambda x: 0 < x <= 1))
SIZES = per_component(
    one_number(
        "a whole number of at least 1, or a fraction between 0 and 1",
        lambda x: x > 0 and (x < 1 or x == int(x)),
        lambda x: float(x) if x < 1 else int(x),
    )
)


@dataclass(frozen=True, kw_only=True)
class SolverOptions(Options):
    """The solving options, as plain Python values. Per-component lists become tuples."""

    n_components: int | None = option(
        None, whole_number(1), "How many; else 2, or the length of a per-component list"
    )
    n_nonzero: PerComponent | None = option(
        None, SIZES, "Non-zero loadings per component: a count, or a fraction of the features"
    )
    l0: PerComponent | None = option(None, _WEIGHTS, "Weight of the L0 penalty")
    l1: PerComponent | None = option(None, _WEIGHTS, "Weight of the L1 penalty")
    l2: PerComponent | None = option(None, _WEIGHTS, "Weight of the L2 penalty; else `1 - l0 - l1`")
    keep_variance: PerComponent | None = option(
        None, _SHARES, "The share to keep of a dense component's variance; 0.5 with no sparsity"
    )
    nonnegative: bool = option(False, SWITCH, "No negative loadings")
    disjoint: bool = option(False, SWITCH, "No feature in two components")
    refine: bool = option(True, SWITCH, "Improve the components of an `n_nonzero` fit together")
    max_iter: int = option(1000, whole_number(1), "The limit on each iteration")
    tol: float = option(
        1e-8,
        one_number("at least 0 and below 1", lambda x: 0 <= x < 1),
        "The relative gain at which an iteration stops",
    )
    random_state: int | None = option(
        0, whole_number(0, optional=True), "The seed; `None` gives a fresh one"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_one_kind_of_sparsity()
        self._check_lengths()
        if self.penalised:
            self._check_penalties()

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

    def penalties(self) -> list[tuple[float, float, float]]:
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
        if not is_list(budgets):
            raise InputError(f"budgets must be a list such as [5, 10, 20], not {budgets!r}.")
        sizes = SIZES.checked("budgets", budgets)
        if len(set(sizes)) < len(sizes):
            raise InputError(f"budgets={list(sizes)} repeats a budget. Give each one once.")
        return [replace(self.only(SolverOptions), n_nonzero=size) for size in sizes]

    def _each(self, value: PerComponent | None, default: float) -> list[float]:
        if isinstance(value, Sequence):
            return list(value)
        return [default if value is None else value] * self.count

    def _lengths(self) -> dict[str, int]:
        values = {field.name: getattr(self, field.name) for field in fields(SolverOptions)}
        return {name: len(value) for name, value in values.items() if isinstance(value, tuple)}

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

    def _check_penalties(self) -> None:
        for l0, l1, l2 in self.penalties():
            if l2 < 0:
                raise InputError(
                    f"l0={l0} and l1={l1} add up to more than 1, so the default l2 = 1 - l0 - l1 "
                    "is negative. Lower them, or give l2."
                )
            if l0 + l1 + l2 == 0:
                raise InputError("l0, l1 and l2 are all zero. Make at least one of them positive.")
