"""Whole fits and paths: find components one at a time, then refine them together."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca.options import SolverOptions
from dask_spca.solver.ascent import Limits
from dask_spca.solver.deflation import Remainder
from dask_spca.solver.operators import Operator
from dask_spca.solver.power import Penalty
from dask_spca.solver.recombination import recombined
from dask_spca.solver.refinement import refine
from dask_spca.solver.search import Found, Search
from dask_spca.solver.selection import oriented, unit, without_dust
from dask_spca.solver.settings import Settings, Status
from dask_spca.solver.starts import Survey
from dask_spca.solver.variance import adjusted_variance

# The share of a fresh fit's starts that a fit with a warm start makes.
WARM_EFFORT = 0.15

# Given the earlier components, the variance that `keep_variance` is a share of.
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
    sparsest, *others = smallest_first(budgets, operator.size)
    fits = {sparsest: problem.solve(budgets[sparsest])}
    warm = fits[sparsest].loadings.T
    for position in others:
        fit = problem.solve(budgets[position], warm, WARM_EFFORT)
        # Without refinement, better early components can leave less for the later ones.
        if problem.total(fit.loadings.T) < problem.total(warm):
            fit = problem.climb(budgets[position], warm, WARM_EFFORT)
        fits[position], warm = fit, fit.loadings.T
    return [fits[position] for position in range(len(budgets))]


def smallest_first(budgets: list[SolverOptions], n_features: int) -> list[int]:
    """The positions of the budgets, from the sparsest to the densest."""
    return sorted(range(len(budgets)), key=lambda i: sum(budgets[i].sizes(n_features)))


@dataclass(frozen=True)
class Problem:
    """An operator made ready for any number of fits. A warm start has components as rows."""

    whole: Remainder
    settings: Settings

    @classmethod
    def of(
        cls, operator: Operator, options: SolverOptions, eps: float, effort: float = 1
    ) -> "Problem":
        return cls(Remainder.of(operator, eps), Settings.of(options, eps).relaxed(effort=effort))

    @cached_property
    def survey(self) -> Survey:
        return Survey.of(self.whole.base, self.settings)

    def total(self, loadings: Floats) -> float:
        return float(adjusted_variance(self.whole.base, loadings).sum())

    def solve(
        self,
        options: SolverOptions,
        warm: Floats | None = None,
        effort: float = 1,
        ceiling: Ceiling | None = None,
    ) -> Components:
        """One fit. If it is refined, it is no worse than `warm`."""
        operator, settings = self.whole.base, self.settings.relaxed(effort=effort)
        found, usable = self._one_by_one(options, settings, warm, ceiling)
        loadings, statuses = np.array([f.vector for f in found]), [f.status for f in found]
        limits = self._limits(options, usable)
        is_pca = limits.sizes.min() >= self.whole.free.sum() and not options.nonnegative
        if options.n_nonzero is None or not options.refine or options.count == 1 or is_pca:
            return self._finished(loadings, statuses)
        parts = [np.vstack([f.vector, *f.runners_up]) for f in found]
        others = recombined(operator, parts, limits, settings)
        if warm is not None and self.total(warm) > self.total(loadings):
            loadings, limits = warm, self._limits(options, usable | (warm != 0))
        starts = np.concatenate([loadings[None], others])
        loadings, refined = refine(operator, starts, limits, settings)
        return self._finished(loadings, [status & refined for status in statuses])

    def climb(self, options: SolverOptions, warm: Floats, effort: float = 1) -> Components:
        """Refine `warm` within `n_nonzero`, with no search for other components."""
        usable, remainder = warm != 0, self.whole
        for j, vector in enumerate(warm):
            usable[j] |= remainder.usable()
            if j + 1 < len(warm):
                remainder = remainder.without(vector, disjoint=False)
        limits, settings = self._limits(options, usable), self.settings.relaxed(effort=effort)
        loadings, status = refine(self.whole.base, warm[None], limits, settings)
        return self._finished(loadings, [status] * len(warm))

    def _limits(self, options: SolverOptions, usable: Mask) -> Limits:
        size = self.whole.base.size
        return Limits(np.minimum(options.sizes(size), size), usable)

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
            survey = survey.renewed(operator, settings)
            hints = np.empty((0, operator.size)) if warm is None else warm[j : j + 1] * usable
            # The first component matters most, and nothing later corrects a fit of only one.
            effort = settings.relaxed(effort=0.5 if j else 1)
            search = Search(operator, survey, effort, unit(hints[hints.any(axis=1)]))
            best = _next_component(search, options, found, ceiling)
            found.append(best)
            # Refinement may hand over a feature that an earlier disjoint component took.
            masks.append(usable | (self.whole.free & ~remainder.free))
            if j + 1 < options.count:
                remainder = remainder.without(best.vector, options.disjoint)
                survey = survey.without(best.vector, float(remainder.removed[-1] @ best.vector))
        return found, np.array(masks)

    def _finished(self, loadings: Floats, statuses: list[Status]) -> Components:
        operator = self.whole.base
        loadings = without_dust(loadings, operator.diagonal, adjusted_variance(operator, loadings))
        return Components(
            oriented(loadings, self.settings.tie).T,
            np.array([status.converged for status in statuses]),
            np.array([status.n_iter for status in statuses], dtype=np.intp),
        )


def _next_component(
    search: Search, options: SolverOptions, earlier: list[Found], ceiling: Ceiling | None
) -> Found:
    j, operator = len(earlier), search.operator
    if options.n_nonzero is not None:
        best = search.with_count(options.sizes(operator.size)[j])
    elif options.penalised:
        best = search.with_penalty(Penalty(*options.penalties()[j]))
    else:
        most = ceiling([f.vector for f in earlier]) if ceiling else 0
        best = search.with_share(options.shares()[j], most)
    if not options.disjoint:
        return best
    # A feature held only by rounding must stay free for later components.
    variance = np.array(search.variance(best.vector))
    return replace(best, vector=without_dust(best.vector, operator.diagonal, variance))
