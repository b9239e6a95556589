"""The best single component of an operator, for each kind of sparsity."""

from dataclasses import dataclass, replace

import numpy as np

from dask_spca._util.arrays import Floats
from dask_spca.solver.ascent import Limits
from dask_spca.solver.eigen import leading_pairs
from dask_spca.solver.operators import Operator, spread
from dask_spca.solver.power import Count, Iterates, Penalty, Reach, converge, evaluate, follow, step
from dask_spca.solver.race import best_of, race, uncorrelated
from dask_spca.solver.refinement import refine
from dask_spca.solver.selection import ranking, unit
from dask_spca.solver.settings import Settings, Status
from dask_spca.solver.starts import Survey, ladder
from dask_spca.solver.swaps import swap_search

# Above this many non-zeros, single swaps gain too little to pay for an exact refit each.
_MAX_SWAP_SIZE = 40
# A penalised support is compared with those of up to this many features more or fewer.
_NEARBY = 2
# Up to this many features the columns are too few as starts, and random ones are added.
_FEW_FEATURES = 32
# An eigenvalue this accurate leaves about its square root as the error of the vector.
_REFIT_TOL = 1e-16


@dataclass(frozen=True)
class Found:
    """A unit loading vector, how the search for it ended, and other good vectors that it met."""

    vector: Floats
    status: Status
    runners_up: tuple[Floats, ...] = ()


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
        rule, count = Count(n_nonzero), self._affordable(n_nonzero)
        field = evaluate(self.operator, rule, self._starts(n_nonzero, count, self.hints))
        finish = self._by_swaps if n_nonzero <= _MAX_SWAP_SIZE else self._by_ascent
        runners_up = uncorrelated(field, min(count, 16), self.settings.tie)
        return replace(finish(rule, field), runners_up=tuple(runners_up))

    def with_penalty(self, rule: Penalty) -> Found:
        """The least penalised cost, from starts of every size, then refitted on its support."""
        if rule.l0 == rule.l1 == 0:
            return self.unlimited()
        sizes = [int(size) for size in ladder(self.operator.size, 3)]
        each = [self._starts(n, max(1, self._affordable(n) // 4), self.hints[:0]) for n in sizes]
        field = evaluate(self.operator, rule, np.vstack([self.hints, *each]))
        best, status = best_of(self.operator, rule, field, self.settings)
        # A step clings to a small support, so the counts around it get a search with swaps.
        searched: set[int] = set()
        while (size := int(np.count_nonzero(best))) <= _MAX_SWAP_SIZE:
            counts = sorted(set(range(max(size - _NEARBY, 1), size + _NEARBY + 1)) - searched)
            if not counts:
                break
            searched.update(counts)
            search = replace(self, hints=best[None])
            rivals = [search.with_count(n).vector for n in counts]
            field = evaluate(self.operator, rule, np.vstack([best, *rivals]))
            best, status = best_of(self.operator, rule, field, self.settings, places=4)
        return self._refit(best, status)

    def with_share(self, share: float, ceiling: float) -> Found:
        """The fewest features that keep `share` of the unlimited variance, or of `ceiling`."""
        operator, settings = self.operator, self.settings
        dense = self.unlimited(max(settings.tol, settings.eps))
        most = self.variance(dense.vector)
        rule = Reach(share * max(most, ceiling) * (1 - settings.tie))
        if share == 1 or most < rule.variance:
            return self._refit(dense.vector, dense.status)
        starts, status = np.vstack([dense.vector, self.hints]), dense.status
        for _ in range(settings.max_iter):
            now = step(operator, rule, evaluate(operator, rule, starts), settings)
            now = now.take(ranking(now.lam, settings.tie)[:1])
            best, shrunk = converge(operator, rule, now, settings)
            size, status = int(np.count_nonzero(best.f)), status & shrunk
            # The iteration finds the end of one valley; a fresh search looks for a deeper one.
            search = replace(self, hints=best.f)
            rival = search.with_count(size - 1 - size // 200) if size > 1 else None
            if rival is None or self.variance(rival.vector) < rule.variance:
                if size > _MAX_SWAP_SIZE:
                    return self._refit(best.f[0], status)
                found = search.with_count(size)
                return Found(found.vector, status & found.status)
            starts = rival.vector[None]
        return Found(starts[0], Status(settings.max_iter, converged=False))

    def unlimited(self, tol: float = _REFIT_TOL) -> Found:
        """The most variance with no limit on non-zeros."""
        operator, settings = self.operator, self.settings
        if settings.nonnegative:
            rule = Count(operator.size)
            starts = self._starts(operator.size, self._affordable(operator.size), self.hints)
            return self._refit(*best_of(operator, rule, evaluate(operator, rule, starts), settings))
        # The random part covers directions that the survey missed altogether.
        noise = unit(settings.rng.standard_normal(operator.size))
        start = self.survey.leading(operator, 1, settings) + 1e-2 * noise
        return Found(*_leading_vector(operator, start, tol, settings))

    def variance(self, vector: Floats) -> float:
        return float(self.operator.apply(vector[None])[0] @ vector)

    def _affordable(self, n_nonzero: int) -> int:
        """How many starts to make. A large support leaves room for few that differ."""
        distinct = 16 + self.operator.size / (2 * n_nonzero)
        cheap = 16000 / np.sqrt(self.operator.step_work(n_nonzero))
        return self.settings.afford(min(distinct, cheap), 2, 128)

    def _starts(self, n_nonzero: int, count: int, hints: Floats) -> Floats:
        """Hints, promising columns and leading directions, cut to `n_nonzero` entries."""
        columns = self.survey.columns(self.operator, n_nonzero, count)
        leading = self.survey.leading(self.operator, min(1 + count // 6, 4), self.settings)
        return self._cut(np.vstack([hints, columns, leading]), n_nonzero)

    def _cut(self, mu: Floats, n_nonzero: int) -> Floats:
        starts = follow(Count(n_nonzero), mu, np.ones(len(mu)), self.settings)
        return starts[starts.any(axis=1)]

    def _by_swaps(self, rule: Count, field: Iterates) -> Found:
        operator, settings = self.operator, self.settings
        places = settings.afford((60 / rule.n_nonzero + 1) * settings.effort, 2, 24)
        finalists = race(operator, rule, field, places, settings)
        if operator.size <= _FEW_FEATURES and settings.effort >= 1:
            noise = settings.rng.standard_normal((16, operator.size)) * (operator.diagonal > 0)
            random = self._cut(noise, rule.n_nonzero)
            finalists = evaluate(operator, rule, np.vstack([finalists.f, random]))
        found = swap_search(operator, rule, finalists, settings)
        return self._refit(*found) if settings.nonnegative else Found(*found)

    def _by_ascent(self, rule: Count, field: Iterates) -> Found:
        places = 1 + min(len(field.f) // 12, 2)
        finalists = race(self.operator, rule, field, places, self.settings)
        limits = Limits(np.array([rule.n_nonzero]), self.operator.diagonal[None] > 0)
        # The refit finishes the job, so the ascent only has to settle the support.
        rough = self.settings.relaxed(tol=1e-6, effort=0.25)
        vectors, status = refine(self.operator, finalists.f[:, None], limits, rough)
        return self._refit(vectors[0], status)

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
    pairs = leading_pairs(operator, start, max(tol, 100 * settings.eps**2), settings.max_iter)
    # One more product puts exact zeros where the operator has zero rows.
    return unit(operator.apply(pairs.vectors)[0]), pairs.status
