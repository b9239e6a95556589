"""The most adjusted variance: find components one at a time, then refine them together."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca.options import SolverOptions
from dask_spca.solver import tuning
from dask_spca.solver.objective import Components, Objective
from dask_spca.solver.operators import Operator
from dask_spca.solver.search.power import Penalty
from dask_spca.solver.search.refinement import Limits, refine
from dask_spca.solver.search.single import Candidate, Search
from dask_spca.solver.search.starts import Starts
from dask_spca.solver.selection import first_largest, oriented, ranking, unit, without_rounding
from dask_spca.solver.settings import TINY, Settings
from dask_spca.solver.variance import adjusted_variance


class AdjustedVariance(Objective):
    """The variance that each score adds to those before it."""

    @cached_property
    def starts(self) -> Starts:
        return Starts.of(self.operator, self.settings)

    def added(self, loadings: Floats) -> Floats:
        return adjusted_variance(self.operator, loadings)

    def solve(self, options: SolverOptions, warm: Floats | None, effort: float) -> Components:
        operator, settings = self.operator, self.settings.relaxed(effort=effort)
        found, usable = self._one_by_one(options, settings, warm)
        loadings, statuses = np.array([f.vector for f in found]), [f.status for f in found]
        limits = self._limits(options, usable)
        is_pca = limits.sizes.min() >= self.whole.free.sum() and settings.constraint.any_sign
        if options.n_nonzero is None or not options.refine or options.count == 1 or is_pca:
            return self.finished(loadings, statuses)
        parts = [np.vstack([f.vector, *f.runners_up]) for f in found]
        others = _recombined(operator, parts, limits, settings)
        if warm is not None and self.added(warm).sum() > self.added(loadings).sum():
            loadings, limits = warm, self._limits(options, usable | (warm != 0))
        loadings, refined = refine(operator, np.vstack([loadings[None], others]), limits, settings)
        return self.finished(loadings, [status & refined for status in statuses])

    def climb(self, options: SolverOptions, warm: Floats, effort: float) -> Components:
        usable, remainder = warm != 0, self.whole
        for j, vector in enumerate(warm):
            usable[j] |= remainder.usable()
            remainder = remainder.without(vector, disjoint=False)
        limits, settings = self._limits(options, usable), self.settings.relaxed(effort=effort)
        loadings, status = refine(self.operator, warm[None], limits, settings)
        return self.finished(loadings, [status] * len(warm))

    def _limits(self, options: SolverOptions, usable: Mask) -> Limits:
        return Limits(np.minimum(options.sizes(self.operator.size), self.operator.size), usable)

    def _one_by_one(
        self, options: SolverOptions, settings: Settings, warm: Floats | None
    ) -> tuple[list[Candidate], Mask]:
        """Each component as the best addition to those before it, and the features open to it."""
        remainder, starts = self.whole, self.starts
        found: list[Candidate] = []
        masks = []
        for j in range(options.count):
            if not (usable := remainder.usable()).any():
                raise remainder.exhausted(options.count)
            operator = remainder.operator(usable)
            starts = starts.renewed(operator, settings)
            hints = np.empty((0, operator.size)) if warm is None else warm[j : j + 1] * usable
            effort = settings.relaxed(effort=tuning.LATER_EFFORT if j else 1)
            search = Search(operator, starts, effort, unit(hints[hints.any(axis=1)]))
            found.append(best := self._next(search, options, [f.vector for f in found]))
            # Refinement may hand over a feature that an earlier disjoint component took.
            masks.append(usable | (self.whole.free & ~remainder.free))
            if j + 1 < options.count:
                remainder = remainder.without(best.vector, options.disjoint)
                starts = starts.without(best.vector, float(remainder.removed[-1] @ best.vector))
        return found, np.array(masks)

    def _next(self, search: Search, options: SolverOptions, earlier: list[Floats]) -> Candidate:
        j, operator = len(earlier), search.operator
        if options.n_nonzero is not None:
            best = search.with_count(options.sizes(operator.size)[j])
        elif options.penalised:
            best = search.with_penalty(Penalty(*options.penalties()[j]))
        else:
            best = search.with_share(options.shares()[j], self.ceiling(earlier))
        if not options.disjoint:
            return best
        # A feature held only by rounding must stay free for later components.
        variance = np.array(search.variance(best.vector))
        return replace(best, vector=without_rounding(best.vector, operator.diagonal, variance))


def _recombined(
    operator: Operator, parts: list[Floats], limits: Limits, settings: Settings
) -> Floats:
    """A few promising solutions. `parts[j]` holds component j's choice, then its runners-up.

    The best first component may overlap all the other good ones. So each part is tried in the
    first place, and the later places are filled greedily, using only the parts' small covariance.
    """
    k, each = len(parts), max(1, tuning.MAX_PARTS // len(parts))
    vectors = oriented(np.vstack([rows[:each] for rows in parts]), settings.tie)
    held = vectors != 0
    fits = held.sum(axis=1) == limits.sizes[:, None]
    fits &= np.array([~held[:, ~usable].any(axis=1) for usable in limits.usable])
    if settings.constraint.disjoint or not (fits[0, 0] and fits.any(axis=1).all()):
        return np.empty((0, k, operator.size))
    picks, totals = _completions(vectors @ operator.apply(vectors).T, fits, settings.tie)
    order = ranking(1 / totals, settings.tie)
    order = order[(order != 0) & (totals[order] > (1 - tuning.HANDICAP) * totals[0])]
    work = k * operator.step_work(int(limits.sizes.mean()))
    count = settings.afford(tuning.RECOMBINED_RATE / np.sqrt(work), *tuning.RECOMBINED)
    return np.asarray(vectors[picks[order[:count]]])


def _completions(covariance: Floats, fits: Mask, tie: float) -> tuple[Index, Floats]:
    """For each part that fits the first place, the greedy sequence and its adjusted variance."""
    first = np.flatnonzero(fits[0])
    each, variances = np.arange(len(first)), covariance.diagonal()
    picks = np.empty((len(first), len(fits)), dtype=np.intp)
    left = np.tile(variances, (len(first), 1))
    removed = np.zeros((len(first), len(fits), len(variances)))
    totals = np.full(len(first), TINY)
    for j, fitting in enumerate(fits):
        picks[:, j] = pick = first_largest(left * fitting, tie) if j else first
        real = fitting[pick] & (left[each, pick] > 1e-9 * variances[pick])
        added = np.where(real, left[each, pick], np.inf)
        explained = (removed[each, None, :, pick] @ removed)[:, 0]
        removed[:, j] = (covariance[pick] - explained) / np.sqrt(added)[:, None]
        left -= removed[:, j] ** 2
        totals = np.where(real & ((totals > TINY) | (j == 0)), totals + added, TINY)
    return picks, totals
