"""What the user asks of the solver."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Literal

from dask_spca.errors import InputError
from dask_spca.options.declaring import Options, option
from dask_spca.options.kinds import (
    SWITCH,
    Kind,
    choice,
    is_list,
    numbers,
    one_number,
    per_component,
    whole_number,
)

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
_PANELS = per_component(whole_number(1))


def _sizes_or_auto(name: str, value: Any) -> Any:
    if isinstance(value, str):
        if value != "auto":
            raise InputError(
                f"{name} must be a number, a list of numbers or 'auto', not {value!r}."
            )
        return value
    return SIZES.checked(name, value)


def sizes(text: str) -> list[float] | list[str]:
    return [text] if text == "auto" else numbers(text)


_SIZES_OR_AUTO = Kind(_sizes_or_auto, {**SIZES.flag, "type": sizes}, SIZES.from_flag)


@dataclass(frozen=True, kw_only=True)
class SolverOptions(Options):
    """The solving options, as plain Python values. Per-component lists become tuples."""

    LATER_FIELDS: ClassVar = ("objective", "max_features", "certify")

    n_components: int | None = option(
        None, whole_number(1), "How many; else 2, or the length of a per-component list"
    )
    objective: Literal["variance", "reconstruction"] = option(
        "variance",
        choice("variance", "reconstruction"),
        "Find the members of a pattern, or the features that predict all the others",
    )
    n_nonzero: PerComponent | Literal["auto"] | None = option(
        None,
        _SIZES_OR_AUTO,
        "Non-zero loadings per component: a count, a fraction of the features, or `auto`",
    )
    max_features: int | Sequence[int] | None = option(
        None, _PANELS, "The features that all components may use together; a list, for `path`"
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
    certify: bool = option(False, SWITCH, "Prove how much more variance a component could have")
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
        self._check_meaning()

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
        return self.n_nonzero is None and self.max_features is None and not self.penalised

    @property
    def counted(self) -> bool:
        """Whether `n_nonzero` gives each component's size."""
        return self.n_nonzero not in (None, "auto")

    @property
    def sized(self) -> bool:
        """Whether a count limits the non-zeros, of each component or of all."""
        return self.counted or self.max_features is not None

    @property
    def predicting(self) -> bool:
        return self.objective == "reconstruction"

    @property
    def by_variance_alone(self) -> bool:
        """Whether, at the same sizes, more adjusted variance is always better."""
        return not (self.predicting or self.penalised or self.n_nonzero == "auto")

    @property
    def panel(self) -> int | None:
        """`max_features`, for one fit."""
        if isinstance(self.max_features, Sequence):
            raise InputError("One fit takes one max_features. Use path to fit several.")
        return self.max_features

    @property
    def budget(self) -> Any:
        """What a path varies."""
        return self.max_features or self.n_nonzero

    def sizes(self, n_features: int) -> list[int]:
        """The most non-zeros that each component may have."""
        given = self.panel if self.n_nonzero in (None, "auto") else self.n_nonzero
        asked = self._each(given, n_features)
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
        if self.panel and self.panel < self.count:
            raise InputError(
                f"{self.count} components need at least {self.count} features, but max_features is "
                f"{self.panel}. Raise it, or lower n_components."
            )
        if not self.counted:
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
        """These options once for each budget: an `n_nonzero`, or else one of `max_features`."""
        if budgets is None and self.max_features is not None:
            name, varied, budgets = "max_features", "max_features", self.max_features
        elif given := self._kinds_of_sparsity():
            leave_out = "budgets, and list max_features" if self.max_features else given[0]
            raise InputError(f"The budgets of a path set its sparsity. Leave out {leave_out}.")
        elif budgets is None:
            raise InputError("A path needs budgets such as [5, 10, 20], or a list as max_features.")
        else:
            name, varied = "budgets", "n_nonzero"
        if not is_list(budgets):
            raise InputError(f"{name} must be a list such as [5, 10, 20], not {budgets!r}.")
        each = SIZES.checked(name, budgets)
        if len(set(each)) < len(each):
            raise InputError(f"{name}={list(each)} repeats a budget. Give each one once.")
        return [replace(self.only(SolverOptions), **{varied: size}) for size in each]

    def _each(self, value: PerComponent | None, default: float) -> list[float]:
        if isinstance(value, Sequence):
            return list(value)
        return [default if value is None else value] * self.count

    def _lengths(self) -> dict[str, int]:
        values = {field.name: getattr(self, field.name) for field in fields(SolverOptions)}
        del values["max_features"]
        return {name: len(value) for name, value in values.items() if isinstance(value, tuple)}

    def _kinds_of_sparsity(self) -> list[str]:
        kinds = {
            "n_nonzero": self.n_nonzero is not None,
            "max_features": self.max_features is not None,
            "the penalties (l0, l1, l2)": self.penalised,
            "keep_variance": self.keep_variance is not None,
        }
        return [name for name, given in kinds.items() if given]

    def _check_one_kind_of_sparsity(self) -> None:
        if len(given := self._kinds_of_sparsity()) > 1:
            raise InputError(f"{' and '.join(given)} each set the sparsity. Give only one.")

    def _check_meaning(self) -> None:
        if self.disjoint and self.max_features is not None:
            raise InputError(
                "Disjoint components need a size each, but max_features lets them share its "
                "features. Give n_nonzero instead, or turn disjoint off."
            )
        if not self.predicting:
            return
        for given, what, remedy in (
            (self.penalised, "The penalties (l0, l1, l2) are", "Give n_nonzero or max_features"),
            (self.n_nonzero == "auto", "n_nonzero='auto' is", "Give a count, or keep_variance"),
            (self.certify, "certify is", "Leave it out, and compare with pca_variance_ratio"),
        ):
            if given:
                raise InputError(f"{what} defined only for objective='variance'. {remedy}.")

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
