"""The best single component of an operator, for each kind of sparsity."""

from dataclasses import dataclass, replace

import numpy as np

from dask_spca.arrays import Floats
from dask_spca.solver.eigen import leading_pairs
from dask_spca.solver.operators import Operator, spread
from dask_spca.solver.power import (
    Count,
    Iterates,
    Penalty,
    Reach,
    Rule,
    converge,
    evaluate,
    follow,
    step,
)
from dask_spca.solver.refinement import Limits, refine
from dask_spca.solver.selection import ranking, unit, winner
from dask_spca.solver.settings import Settings, Status
from dask_spca.solver.starts import Survey, ladder
from dask_spca.solver.swaps import swap_search

# Above this many non-zeros, single swaps gain too little to pay for an exact refit each.
_MAX_SWAP_SIZE = 40
# An eigenvalue this accurate leaves about its square root as the error of the vector.
_REFIT_TOL = 1e-16


@dataclass(frozen=True)
class Found:
    """A unit loading vector, and how the search for it ended."""

    vector: Floats
    status: Status


@dataclass(frozen=True)
class Search:
    """The search for the next component. `hints` are extra starts, such as an earlier answer."""

    operator: Operator
    survey: Survey
    settings: Settings
    hints: Floats

    def with_count(self, n_nonzero: int) -> Found:
        """The most variance from `n_nonzero` features."""
        if n_nonzero >= np.count_nonzero(self.operator.diagonal > 0):
            return self.unlimited()
        rule, settings = Count(n_nonzero), self.settings
        starts = self._starts(n_nonzero, self._affordable(n_nonzero), self.hints)
        if n_nonzero <= _MAX_SWAP_SIZE:
            finalists = self._race(rule, starts, settings.afford(80 / n_nonzero + 2, 2, 24))
            vector, status = swap_search(self.operator, rule, finalists, settings)
            return self._refit(vector, status) if settings.nonnegative else Found(vector, status)
        limits = Limits(np.array([n_nonzero]), self.operator.diagonal[None] > 0)
        # The refit finishes the job, so the ascent only has to settle the support.
        rough = replace(settings, tol=max(settings.tol, 1e-6), effort=settings.effort / 4)
        vectors, status = refine(self.operator, self._race(rule, starts, 1).f, limits, rough)
        return self._refit(vectors[0], status)

    def with_penalty(self, rule: Penalty) -> Found:
        """The least penalised cost, from starts of every size, then refitted on its support."""
        if rule.l0 == rule.l1 == 0:
            return self.unlimited()
        sizes = [int(size) for size in ladder(self.operator.size, 3)]
        each = [self._starts(n, self._affordable(n) // 4, self.hints[:0]) for n in sizes]
        best, status = self._best(rule, np.vstack([self.hints, *each]))
        return self._refit(best.f[0], status)

    def with_share(self, share: float, ceiling: float) -> Found:
        """The fewest features that keep `share` of the unlimited variance, or of `ceiling`."""
        found = self.unlimited(tol=max(self.settings.tol, self.settings.eps))
        most = self.variance(found.vector)
        rule = Reach(share * max(most, ceiling) * (1 - self.settings.tie))
        if share == 1 or most < rule.variance:
            return self._refit(found.vector, found.status)
        starts, status = np.vstack([found.vector, self.hints]), found.status
        while True:
            now = step(self.operator, rule, evaluate(self.operator, rule, starts), self.settings)
            now = now.take(ranking(now.lam, self.settings.tie)[:1])
            best, shrunk = converge(self.operator, rule, now, self.settings)
            status &= shrunk
            size = int(np.count_nonzero(best.f))
            # The iteration finds the end of one valley; a fresh search looks for a deeper one.
            fewer = size - 1 - size // 200
            rival = replace(self, hints=best.f).with_count(max(fewer, 1))
            if size == 1 or self.variance(rival.vector) < rule.variance:
                return rival if size == 1 else self._refit(best.f[0], status)
            starts = rival.vector[None]

    def unlimited(self, tol: float = _REFIT_TOL) -> Found:
        """The most variance with no limit on non-zeros."""
        operator, settings = self.operator, self.settings
        if settings.nonnegative:
            starts = self._starts(operator.size, self._affordable(operator.size), self.hints)
            best, status = self._best(Count(operator.size), starts)
            return self._refit(best.f[0], status)
        # The random part covers directions that the survey missed altogether.
        noise = unit(settings.rng.standard_normal(operator.size))
        start = self.survey.leading(operator, 1, settings) + 1e-2 * noise
        return Found(*_leading_vector(operator, start, tol, settings))

    def variance(self, vector: Floats) -> float:
        return float(self.operator.apply(vector[None])[0] @ vector)

    def _affordable(self, n_nonzero: int) -> int:
        work = 15 * self.operator.size + self.operator.work(n_nonzero)
        return self.settings.afford(16000 / np.sqrt(work), 2, 128)

    def _starts(self, n_nonzero: int, count: int, hints: Floats) -> Floats:
        """Hints, promising columns and leading directions, cut to `n_nonzero` entries."""
        columns = self.survey.columns(self.operator, n_nonzero, max(count, 1))
        leading = self.survey.leading(self.operator, min(1 + count // 6, 4), self.settings)
        mu = np.vstack([hints, columns, leading])
        starts = follow(Count(n_nonzero), mu, np.ones(len(mu)), self.settings)
        return starts[starts.any(axis=1)]

    def _race(self, rule: Rule, starts: Floats, places: int) -> Iterates:
        """Step all starts together, dropping the worse half each time, until `places` are left."""
        now = evaluate(self.operator, rule, starts)
        for _ in range(self.settings.max_iter):
            now = step(self.operator, rule, now, self.settings)
            now = _survivors(now, max(places, len(now.f) // 2), self.settings.tie)
            if len(now.f) <= places:
                break
        return now.take(np.arange(min(places, len(now.f))))

    def _best(self, rule: Rule, starts: Floats) -> tuple[Iterates, Status]:
        """Race the starts, and run the finalists to convergence."""
        finalists = self._race(rule, starts, min(4, 1 + len(starts) // 12))
        runs = [
            converge(self.operator, rule, finalists.take(np.array([row])), self.settings)
            for row in range(len(finalists.f))
        ]
        vectors, costs = np.vstack([r.f for r, _ in runs]), np.hstack([r.lam for r, _ in runs])
        return runs[winner(vectors, costs, max(self.settings.tie, 10 * self.settings.tol))]

    def _refit(self, vector: Floats, status: Status) -> Found:
        """The best vector on the same support, which undoes any shrinkage."""
        support, settings = np.flatnonzero(vector), self.settings
        local, start = self.operator.restrict(support), vector[None, support]
        best, fitted = _leading_vector(local, start, _REFIT_TOL, settings)
        best *= np.sign(best.sum()) or 1
        if settings.nonnegative and (best < 0).any():
            rule = Count(len(support))
            run, fitted = converge(local, rule, evaluate(local, rule, start), settings)
            best = run.f[0]
        return Found(spread(best, support, len(vector)), status & fitted)


def _leading_vector(
    operator: Operator, start: Floats, tol: float, settings: Settings
) -> tuple[Floats, Status]:
    pairs = leading_pairs(operator, start, max(tol, 10 * settings.eps**2), settings.max_iter)
    # One more product puts exact zeros where the operator has zero rows.
    return unit(operator.apply(pairs.vectors)[0]), pairs.status


def _survivors(now: Iterates, count: int, tie: float) -> Iterates:
    """The best `count` rows. One that resembles a better row gives way to all that do not."""
    order = ranking(now.lam, tie)
    f = now.f[order]
    resemblance = np.tril(np.abs(f @ f.T), -1).max(axis=1)
    order = order[np.argsort(resemblance > 0.95, kind="stable")]
    return now.take(order[: min(count, np.count_nonzero(resemblance < 0.9999))])
