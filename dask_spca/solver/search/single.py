"""The best single component of an operator, for each kind of sparsity."""

from dataclasses import dataclass, replace

import numpy as np

from dask_spca._util.arrays import Floats
from dask_spca.solver import tuning
from dask_spca.solver.eigen import leading_pairs
from dask_spca.solver.operators import Operator, embed
from dask_spca.solver.search.power import (
    Count,
    Iterates,
    Penalty,
    Target,
    best_of,
    converge,
    evaluate,
    follow,
    race,
    step,
    uncorrelated,
)
from dask_spca.solver.search.refinement import Limits, refine
from dask_spca.solver.search.starts import Starts, ladder
from dask_spca.solver.search.swaps import swap_search
from dask_spca.solver.selection import first_largest, ranking, unit
from dask_spca.solver.settings import Settings, Status

# An eigenvalue this accurate leaves about its square root as the error of the vector.
_REFIT_TOL = 1e-16


@dataclass(frozen=True)
class Candidate:
    """A unit loading vector, how the search for it ended, and other good vectors that it met."""

    vector: Floats
    status: Status
    runners_up: tuple[Floats, ...] = ()


@dataclass(frozen=True)
class Search:
    """The search for the next component. `hints` are extra starts, such as an earlier answer."""

    operator: Operator
    starts: Starts
    settings: Settings
    hints: Floats

    def with_count(self, n_nonzero: int) -> Candidate:
        """The most variance from `n_nonzero` features."""
        if n_nonzero >= np.count_nonzero(self.operator.diagonal > 0):
            return self.unlimited()
        rule, count = Count(n_nonzero), self.affordable(n_nonzero)
        field = evaluate(self.operator, rule, self.cut_starts(n_nonzero, count, self.hints))
        runners_up = uncorrelated(field, min(count, tuning.RUNNERS_UP), self.settings.tie)
        if n_nonzero == 1:
            best = first_largest(self.operator.diagonal, self.settings.tie)
            vector = embed(np.ones(1), best[None], self.operator.size)
            return Candidate(vector, Status(), tuple(runners_up))
        finish = self._by_swaps if n_nonzero <= tuning.MAX_SWAP_SIZE else self._by_ascent
        return replace(finish(rule, field), runners_up=tuple(runners_up))

    def with_penalty(self, rule: Penalty) -> Candidate:
        """The least penalised cost, from starts of every size, then refitted on its support."""
        if rule.l0 == rule.l1 == 0:
            return self.unlimited()
        sizes = [int(size) for size in ladder(self.operator.size, 3)]
        each = [self.cut_starts(n, max(1, self.affordable(n) // 4), self.hints[:0]) for n in sizes]
        field = evaluate(self.operator, rule, np.vstack([self.hints, *each]))
        best, status = best_of(self.operator, rule, field, self.settings)
        searched: set[int] = set()
        while (size := int(np.count_nonzero(best))) <= tuning.MAX_SWAP_SIZE:
            nearby = range(max(size - tuning.NEARBY, 1), size + tuning.NEARBY + 1)
            if not (counts := sorted(set(nearby) - searched)):
                break
            searched.update(counts)
            search = replace(self, hints=best[None])
            rivals = [search.with_count(n).vector for n in counts]
            field = evaluate(self.operator, rule, np.vstack([best, *rivals]))
            best, status = best_of(self.operator, rule, field, self.settings, places=4)
        return self.refit(best, status)

    def with_share(self, share: float, ceiling: float) -> Candidate:
        """The fewest features that keep `share` of the unlimited variance, or of `ceiling`."""
        operator, settings = self.operator, self.settings
        dense = self.unlimited(max(settings.tol, settings.eps))
        most = self.variance(dense.vector)
        rule = Target(share * max(most, ceiling) * (1 - settings.tie))
        if share == 1 or most < rule.variance:
            return self.refit(dense.vector, dense.status)
        starts, status = np.vstack([dense.vector, self.hints]), dense.status
        for _ in range(settings.max_iter):
            now = step(operator, rule, evaluate(operator, rule, starts), settings)
            now = now.take(ranking(now.lam, settings.tie)[:1])
            best, shrunk = converge(operator, rule, now, settings)
            size, status = int(np.count_nonzero(best.f)), status & shrunk
            # That is a local optimum, so a fresh search tries to do with fewer features.
            search = replace(self, hints=best.f)
            rival = search.with_count(size - 1 - size // 200) if size > 1 else None
            if rival is None or self.variance(rival.vector) < rule.variance:
                if size > tuning.MAX_SWAP_SIZE:
                    return self.refit(best.f[0], status)
                found = search.with_count(size)
                return Candidate(found.vector, status & found.status)
            starts = rival.vector[None]
        return Candidate(starts[0], Status(settings.max_iter, converged=False))

    def unlimited(self, tol: float = _REFIT_TOL) -> Candidate:
        """The most variance with no limit on non-zeros."""
        operator, settings = self.operator, self.settings
        if not settings.constraint.any_sign:
            rule = Count(operator.size)
            starts = self.cut_starts(operator.size, self.affordable(operator.size), self.hints)
            return self.refit(*best_of(operator, rule, evaluate(operator, rule, starts), settings))
        # The random part covers directions that the starts missed altogether.
        noise = unit(settings.rng.standard_normal(operator.size))
        start = self.starts.leading(operator, 1, settings) + 1e-2 * noise
        return Candidate(*_leading_vector(operator, start, tol, settings))

    def variance(self, vector: Floats) -> float:
        return float(self.operator.apply(vector[None])[0] @ vector)

    def affordable(self, n_nonzero: int) -> int:
        """How many starts to make. A large support leaves room for few that differ."""
        distinct = 16 + self.operator.size / (2 * n_nonzero)
        cheap = tuning.START_RATE / np.sqrt(self.operator.step_work(n_nonzero))
        return self.settings.afford(min(distinct, cheap), *tuning.STARTS)

    def cut_starts(self, n_nonzero: int, count: int, hints: Floats) -> Floats:
        """Hints, promising columns and leading directions, cut to `n_nonzero` entries."""
        columns = self.starts.columns(self.operator, n_nonzero, count)
        leading = self.starts.leading(self.operator, min(1 + count // 6, 4), self.settings)
        return self._cut(np.vstack([hints, columns, leading]), n_nonzero)

    def _cut(self, mu: Floats, n_nonzero: int) -> Floats:
        starts = follow(Count(n_nonzero), mu, np.ones(len(mu)), self.settings)
        return starts[starts.any(axis=1)]

    def _by_swaps(self, rule: Count, field: Iterates) -> Candidate:
        operator, settings = self.operator, self.settings
        wanted = (tuning.SWAP_RATE / rule.n_nonzero + 1) * settings.effort
        places = settings.afford(wanted, *tuning.SWAP_FINALISTS)
        finalists = race(operator, rule, field, places, settings)
        if operator.size <= tuning.FEW_FEATURES and settings.effort >= 1:
            noise = settings.rng.standard_normal((tuning.RANDOM_STARTS, operator.size))
            random = self._cut(noise * (operator.diagonal > 0), rule.n_nonzero)
            finalists = evaluate(operator, rule, np.vstack([finalists.f, random]))
        found = swap_search(operator, rule, finalists, settings)
        return Candidate(*found) if settings.constraint.any_sign else self.refit(*found)

    def _by_ascent(self, rule: Count, field: Iterates) -> Candidate:
        places = 1 + min(len(field.f) // 12, 2)
        finalists = race(self.operator, rule, field, places, self.settings)
        limits = Limits(np.array([rule.n_nonzero]), self.operator.diagonal[None] > 0)
        rough = self.settings.relaxed(tuning.ROUGH_TOL, tuning.ROUGH_EFFORT)
        vectors, status = refine(self.operator, finalists.f[:, None], limits, rough)
        return self.refit(vectors[0], status)

    def refit(self, vector: Floats, status: Status) -> Candidate:
        """The best vector on the same support, which undoes any shrinkage."""
        support, settings = np.flatnonzero(vector), self.settings
        local, start = self.operator.restrict(support), vector[None, support]
        best, fitted = _leading_vector(local, start, _REFIT_TOL, settings)
        best *= np.sign(best.sum()) or 1
        if settings.constraint.forbids(best):
            rule = Count(len(support))
            run, fitted = converge(local, rule, evaluate(local, rule, start), settings)
            best = run.f[0]
        return Candidate(embed(best, support, len(vector)), status & fitted)


def _leading_vector(
    operator: Operator, start: Floats, tol: float, settings: Settings
) -> tuple[Floats, Status]:
    pairs = leading_pairs(operator, start, max(tol, 100 * settings.eps**2), settings.max_iter)
    # One more product puts exact zeros where the operator has zero rows.
    return unit(operator.apply(pairs.vectors)[0]), pairs.status
