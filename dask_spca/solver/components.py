"""Whole fits and paths: find components one at a time, then refine them together."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dask_spca.arrays import Floats, Index, Mask
from dask_spca.solver.deflation import Remainder
from dask_spca.solver.operators import Operator
from dask_spca.solver.options import SolverOptions
from dask_spca.solver.power import Penalty
from dask_spca.solver.refinement import Limits, refine, total_variance
from dask_spca.solver.search import Found, Search
from dask_spca.solver.selection import oriented, unit, without_dust
from dask_spca.solver.settings import Settings, Status
from dask_spca.solver.starts import Survey
from dask_spca.solver.variance import decorrelate

# The share of a fresh fit's starts that a fit with a warm start makes.
WARM_EFFORT = 0.15

# Given the earlier components as rows, the variance that `keep_variance` is a share of.
Ceiling = Callable[[list[Floats]], float]


@dataclass(frozen=True)
class Components:
    """Unit loadings as columns; and for each, its longest run of steps and whether all ended."""

    loadings: Floats
    converged: Mask
    n_iter: Index


def solve(operator: Operator, options: SolverOptions, eps: float) -> Components:
    """The sparse components of `operator`, whose entries come from products of precision `eps`."""
    return Problem.of(operator, options, eps).solve(options)


def solve_path(operator: Operator, budgets: list[SolverOptions], eps: float) -> list[Components]:
    """One fit for each budget, in the order given. Each starts from the next smaller one."""
    problem = Problem.of(operator, budgets[0], eps)
    fits: dict[int, Components] = {}
    warm = None
    for position in smallest_first(budgets, operator.size):
        effort = 1 if warm is None else WARM_EFFORT
        fits[position] = problem.solve(budgets[position], warm, effort)
        warm = fits[position].loadings.T
    return [fits[position] for position in range(len(budgets))]


def smallest_first(budgets: list[SolverOptions], n_features: int) -> list[int]:
    """The positions of the budgets, from the sparsest to the densest."""
    return sorted(range(len(budgets)), key=lambda i: sum(budgets[i].sizes(n_features)))


@dataclass(frozen=True)
class Problem:
    """An operator made ready for any number of fits."""

    whole: Remainder
    survey: Survey
    settings: Settings

    @classmethod
    def of(
        cls, operator: Operator, options: SolverOptions, eps: float, effort: float = 1
    ) -> "Problem":
        settings = replace(Settings.of(options, eps), effort=effort)
        whole = Remainder.of(operator, eps)
        if not whole.free.any():
            raise whole.exhausted(options.count)
        return cls(whole, Survey.of(whole.base, options.count, settings), settings)

    def solve(
        self,
        options: SolverOptions,
        warm: Floats | None = None,
        effort: float = 1,
        ceiling: Ceiling | None = None,
    ) -> Components:
        """One fit. With `n_nonzero`, it is no worse than `warm`, rows within the same limits."""
        settings = replace(self.settings, effort=effort * self.settings.effort)
        operator = self.whole.base
        found, usable = self._one_by_one(options, settings, warm, ceiling)
        loadings, statuses = np.array([f.vector for f in found]), [f.status for f in found]
        if options.n_nonzero is not None:
            sizes = np.minimum(options.sizes(operator.size), operator.size)
            free = np.count_nonzero(self.whole.free)
            already_best = options.count == 1 or (sizes.min() >= free and not options.nonnegative)
            fell_behind = warm is not None and (
                total_variance(operator, warm) > total_variance(operator, loadings)
            )
            if fell_behind or (options.refine and not already_best):
                start = warm if warm is not None and fell_behind else loadings
                limits = Limits(sizes, usable | (start != 0))
                loadings, refined = refine(operator, start, limits, settings)
                statuses = [status & refined for status in statuses]
        return self._finished(loadings, statuses)

    def _one_by_one(
        self,
        options: SolverOptions,
        settings: Settings,
        warm: Floats | None,
        ceiling: Ceiling | None,
    ) -> tuple[list[Found], Mask]:
        """Each component as the best addition to those before it, and the features open to it."""
        remainder, survey = self.whole, self.survey
        found: list[Found] = []
        masks = []
        for j in range(options.count):
            usable = remainder.usable()
            if not usable.any():
                raise remainder.exhausted(options.count)
            operator = remainder.operator(usable)
            hints = np.empty((0, operator.size)) if warm is None else warm[j : j + 1] * usable
            search = Search(operator, survey, settings, unit(hints[hints.any(axis=1)]))
            if options.n_nonzero is not None:
                best = search.with_count(options.sizes(operator.size)[j])
            elif options.penalised:
                best = search.with_penalty(Penalty(*options.weights()[j]))
            else:
                most = ceiling([f.vector for f in found]) if ceiling else 0
                best = search.with_share(options.shares()[j], most)
            variance = np.array(search.variance(best.vector))
            vector = without_dust(best.vector, remainder.base.diagonal, variance)
            found.append(Found(vector, best.status))
            masks.append(usable | (self.whole.free & ~remainder.free))
            if j + 1 < options.count:
                remainder = remainder.without(vector, options.disjoint)
                survey = survey.without(vector, remainder.removed[-1])
        return found, np.array(masks)

    def _finished(self, loadings: Floats, statuses: list[Status]) -> Components:
        operator = self.whole.base
        adjusted = decorrelate(loadings @ operator.apply(loadings).T)[0]
        loadings = oriented(without_dust(loadings, operator.diagonal, adjusted), self.settings.tie)
        return Components(
            loadings.T,
            np.array([status.converged for status in statuses]),
            np.array([status.n_iter for status in statuses], dtype=np.intp),
        )
