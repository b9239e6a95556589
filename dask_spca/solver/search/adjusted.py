"""The most adjusted variance: find components one at a time, then refine them together."""

from dataclasses import replace
from functools import cached_property
from itertools import groupby

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca.options import SolverOptions
from dask_spca.solver import tuning
from dask_spca.solver.deflation import Remainder
from dask_spca.solver.objective import Components, Objective
from dask_spca.solver.operators import Operator
from dask_spca.solver.search.power import Penalty
from dask_spca.solver.search.refinement import Limits, refine
from dask_spca.solver.search.shared import own_size
from dask_spca.solver.search.single import Candidate, Search
from dask_spca.solver.search.starts import Starts
from dask_spca.solver.search.waves import wave
from dask_spca.solver.selection import first_largest, oriented, ranking, unit, without_rounding
from dask_spca.solver.settings import TINY, Settings
from dask_spca.solver.variance import adjusted_variance


class AdjustedVariance(Objective):
    """The variance that each score adds to those before it."""

    @cached_property
    def starts(self) -> Starts:
        return Starts.of(self.operator, self.settings)

    def _for_waves(self, remainder: Remainder, usable: Mask) -> Operator:
        size, most = self.operator.size, float(remainder.left.max(where=usable, initial=0))
        if size <= tuning.MAX_ROUGH and self.operator.worth_roughening(size, most):
            remainder = replace(remainder, base=self.operator.rough)
        return remainder.operator(usable)

    def added(self, loadings: Floats) -> Floats:
        return adjusted_variance(self.operator, loadings)

    def solve(self, options: SolverOptions, warm: Floats | None, effort: float) -> Components:
        operator, settings = self.operator, self.settings.relaxed(effort=effort)
        found, usable = self._one_by_one(options, settings, warm)
        loadings, statuses = np.array([f.vector for f in found]), [f.status for f in found]
        limits = self._limits(options, usable)
        is_pca = limits.sizes.min() >= self.whole.free.sum() and settings.constraint.any_sign
        if not options.counted or not options.refine or options.count == 1 or is_pca:
            return self.finished(loadings, statuses)
        parts = [np.vstack([f.vector, *f.runners_up]) for f in found]
        others = _recombined(operator, parts, limits, settings)
        if warm is not None and self.added(warm).sum() > self.added(loadings).sum():
            loadings, limits = warm, self._limits(options, usable | (warm != 0))
        starts = np.vstack([loadings[None], others])
        loadings, refined = refine(operator, starts, limits, settings)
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
        while (j := len(found)) < options.count:
            if not (usable := remainder.usable()).any():
                raise remainder.exhausted(options.count, options.disjoint)
            in_waves = _many(options, len(self.whole.free)) and j >= tuning.SEARCHED_ALONE
            operator = (
                self._for_waves(remainder, usable) if in_waves else remainder.operator(usable)
            )
            starts = starts.renewed(operator, settings, tuning.WAVE_AGE if in_waves else tuning.AGE)
            hints = (
                [] if warm is None else [*warm[j : j + (tuning.WAVE_FINALISTS if in_waves else 1)]]
            )
            hints += found[-1].runners_up if in_waves else ()
            effort = settings.relaxed(effort=tuning.LATER_EFFORT if j else 1)
            search = Search(operator, starts, effort, _within(hints, usable))
            if in_waves:
                size, run = next(groupby(options.sizes(operator.size)[j:]))
                found += wave(search, size, len(list(run)))
            else:
                found.append(self._next(search, options, [f.vector for f in found]))
            # Refinement may hand over a feature that an earlier disjoint component took.
            masks += [usable | (self.whole.free & ~remainder.free)] * (len(found) - j)
            for best in found[j:] if len(found) < options.count else ():
                remainder = remainder.without(best.vector, options.disjoint)
                starts = starts.without(best.vector, float(remainder.removed[-1] @ best.vector))
        return found, np.array(masks)

    def _next(self, search: Search, options: SolverOptions, earlier: list[Floats]) -> Candidate:
        j, operator = len(earlier), search.operator
        if options.n_nonzero == "auto":
            best = own_size(search)
        elif options.counted:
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


def _within(vectors: list[Floats], usable: Mask) -> Floats:
    """What the vectors have among the `usable` features, as unit rows."""
    rows = np.reshape(vectors, (len(vectors), len(usable))) * usable
    return unit(rows[rows.any(axis=1)])


def _many(options: SolverOptions, n_features: int) -> bool:
    """Whether the components are many, and joint refinement will make up for a quick search."""
    refined = options.count >= tuning.MANY and options.counted and options.refine
    return refined and min(options.sizes(n_features)) >= tuning.WAVE_SIZE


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
    handicap = tuning.HANDICAP if k < tuning.MANY else 0
    order = ranking(1 / totals, settings.tie)
    order = order[(order != 0) & (totals[order] > (1 - handicap) * totals[0])]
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
