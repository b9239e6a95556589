"""The tolerances and the effort that every stage of a solve shares."""

import math
from dataclasses import dataclass, replace

import numpy as np

from dask_spca.options import SolverOptions
from dask_spca.solver.constraints import Constraint

# What float64 sums and the solver's own arithmetic may lose, whatever the products' precision.
FLOAT64_SLACK = 1e-12
# Estimates that only decide where to look count as tied within this.
ROUGH_TIE = 1e-4
# Stands in for a variance of zero in a denominator.
TINY = 1e-290


def rank_tolerance(eps: float) -> float:
    """The share of a feature's variance that may be rounding. Sparse counts err the most."""
    return max(100 * eps, FLOAT64_SLACK)


@dataclass(frozen=True)
class Settings:
    """How to search. `effort` scales the number of starts, and is 1 for a fit from scratch."""

    constraint: Constraint
    max_iter: int
    tol: float
    eps: float
    rng: np.random.Generator
    effort: float
    n_samples: float = math.inf  # behind the operator, which tells what chance could produce
    n_features: int = 0  # of the data, if the operator has only some

    @classmethod
    def of(cls, options: SolverOptions, eps: float, effort: float = 1) -> "Settings":
        constraint, rng = Constraint.of(options), np.random.default_rng(options.random_state)
        return cls(constraint, options.max_iter, max(options.tol, 1e-15), float(eps), rng, effort)

    @property
    def tie(self) -> float:
        """The relative difference below which two values count as equal."""
        return max(16 * self.eps, 10 * FLOAT64_SLACK)

    def afford(self, count: float, least: int, most: int) -> int:
        """How many starts to make, where full effort would pay for `count`."""
        return max(least, int(self.effort * min(count, most)))

    def relaxed(self, tol: float = 0, effort: float = 1) -> "Settings":
        """These settings with a tolerance no tighter than `tol`, and a share of the effort."""
        return replace(self, tol=max(self.tol, tol), effort=self.effort * effort)


@dataclass(frozen=True)
class Status:
    """How an iteration ended. Joined, they give the longest run and whether all converged."""

    n_iter: int = 1
    converged: bool = True

    def __and__(self, other: "Status") -> "Status":
        return Status(max(self.n_iter, other.n_iter), self.converged and other.converged)
