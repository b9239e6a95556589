"""The most reconstruction: find components one at a time, then revisit each given the others."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from dask_spca._util.arrays import Floats, Index
from dask_spca.options import SolverOptions
from dask_spca.solver import tuning
from dask_spca.solver.deflation import Remainder
from dask_spca.solver.eigen import descending_eigh, leading_pairs
from dask_spca.solver.objective import Components, Objective
from dask_spca.solver.search.adjusted import AdjustedVariance
from dask_spca.solver.search.starts import random_supports
from dask_spca.solver.search.subsets import Subset, Subsets
from dask_spca.solver.selection import first_largest, largest, oriented, ranking, unit
from dask_spca.solver.settings import FLOAT64_SLACK, ROUGH_TIE, TINY, Settings, Status
from dask_spca.solver.variance import adjusted_variance, reconstructed_variance


class Reconstruction(Objective):
    """The variance of all features that each score predicts beyond those before it."""

    _factor: Floats | None = None

    def added(self, loadings: Floats) -> Floats:
        return reconstructed_variance(loadings, self.operator.apply(loadings))

    def cleaned(self, loadings: Floats) -> Floats:
        """A regression weight can be tiny and still matter, if its feature's variance is large."""
        parts = np.abs(loadings) * np.sqrt(self.operator.diagonal)
        return unit(loadings * (parts > FLOAT64_SLACK * parts.max(axis=1, keepdims=True)))

    def solve(self, options: SolverOptions, warm: Floats | None, effort: float) -> Components:
        settings = self.settings.relaxed(tuning.SWEEP_TOL, effort)
        if min(options.sizes(self.operator.size)) >= self.whole.free.sum() and self._is_pca(
            options
        ):
            pca = replace(options, objective="variance")
            return AdjustedVariance(self.operator, self.settings).solve(pca, None, effort)
        loadings = self._one_by_one(options, settings)
        if options.by_variance or not options.refine:
            return self.finished(loadings, [Status()] * len(loadings))
        if warm is not None and self.added(warm).sum() > self.added(loadings).sum():
            loadings = warm
        fits = [self.climb(options, start, effort) for start in (loadings, *self._random(options))]
        totals = np.array([self.added(fit.loadings.T).sum() for fit in fits])
        return fits[int(first_largest(totals, settings.tie))]

    def _is_pca(self, options: SolverOptions) -> bool:
        """Whether unlimited sizes give dense components, which are best for both objectives."""
        all_free = np.array_equal(self.whole.free, self.operator.diagonal > 0)
        return options.counted and self.settings.constraint.any_sign and all_free

    def _random(self, options: SolverOptions) -> list[Floats]:
        """Among few features the greedy choice often misleads, and restarts are cheap."""
        sizes, free = options.sizes(self.operator.size), self.whole.free
        if options.count == 1 or options.disjoint or sum(sizes) > free.sum():
            return []
        rows = [random_supports(free, size, self.settings) for size in sizes]
        starts = [unit(np.array(start, float)) for start in zip(*rows, strict=True)]
        return [
            one
            for one in starts
            if (adjusted_variance(self.operator, one) > one**2 @ self._ridge).all()
        ]

    def climb(self, options: SolverOptions, warm: Floats, effort: float) -> Components:
        settings = self.settings.relaxed(tuning.SWEEP_TOL, effort)
        sizes = np.minimum(options.sizes(self.operator.size), self.whole.free.sum())
        loadings, status = self._swept(warm, sizes, settings)
        return self.finished(loadings, [status] * len(warm))

    @cached_property
    def _ridge(self) -> Floats:
        least = tuning.LEAST_RIDGE * self.operator.diagonal
        return np.asarray(np.maximum(self.whole.rounding, least) + TINY)

    def left_factor(self, remainder: Remainder, count: int) -> Floats:
        """Rough leading eigenvectors, as a factor of the remainder, for `count` components."""
        count = min(count + tuning.SPARE_TARGETS, self.operator.size)
        if self._factor is None:
            start = self.settings.rng.standard_normal((count, self.operator.size))
            pairs = leading_pairs(self.operator, start, 1e-3, tuning.TARGET_STEPS)
            self._factor = pairs.vectors * np.sqrt(np.maximum(pairs.values, 0))[:, None]
        factor = self._factor
        overlap = factor @ remainder.scores.T
        values, vectors = descending_eigh(np.eye(len(factor)) - overlap @ overlap.T)
        left = vectors * np.sqrt(np.maximum(values, 0))[:, None] @ factor
        return oriented(descending_eigh(left @ left.T)[1] @ left, ROUGH_TIE)

    def subsets(self, remainder: Remainder, rank: int, settings: Settings) -> Subsets:
        operator = remainder.operator(np.ones(self.operator.size, bool))
        usable = remainder.usable() & (operator.diagonal > 2 * self._ridge)
        return Subsets(operator, usable, self._ridge, rank, settings)

    def _one_by_one(self, options: SolverOptions, settings: Settings) -> Floats:
        remainder, found = self.whole, []
        for j, size in enumerate(options.sizes(self.operator.size)):
            search = self.subsets(remainder, 1, settings)
            if not search.usable.any():
                raise remainder.exhausted(options.count, options.disjoint)
            factor = self.left_factor(remainder, options.count)
            if options.by_variance:
                best = _fewest(search, factor, options.shares()[j])
            else:
                best = _searched(search, factor, size)
            found.append(best.rows()[0])
            remainder = remainder.without(found[-1], options.disjoint)
        return np.array(found)

    def _swept(self, loadings: Floats, sizes: Index, settings: Settings) -> tuple[Floats, Status]:
        """Improve each component given all the others, until a sweep gains too little."""
        loadings, product = loadings.copy(), self.operator.apply(loadings)
        total = reconstructed_variance(loadings, product).sum()
        for n_iter in range(1, settings.max_iter + 1):
            before = total
            for j, size in enumerate(sizes):
                others = np.arange(len(sizes)) != j
                remainder = self.whole.after(
                    loadings[others], product[others], settings.constraint.disjoint
                )
                search = self.subsets(remainder, 1, settings)
                best = search.improved(search.around(loadings[j, None]), size, 1)
                if not best.value:
                    continue
                old = loadings[j].copy(), product[j].copy()
                loadings[j] = best.rows()[0]
                product[j] = self.operator.apply(loadings[j, None])[0]
                if (new := reconstructed_variance(loadings, product).sum()) > total:
                    total = new
                else:
                    loadings[j], product[j] = old
            if total <= before * (1 + settings.tol):
                return loadings, Status(n_iter)
        return loadings, Status(settings.max_iter, converged=False)


def _searched(search: Subsets, factor: Floats, size: int) -> Subset:
    """The best score of `size` features, from leading directions and the best single features."""
    operator, settings = search.operator, search.settings
    size = min(size, int(search.usable.sum()))
    work = size * (operator.step_work(size) + size * operator.size)
    count = settings.afford(tuning.TARGET_RATE / np.sqrt(work), *tuning.TARGETS)
    leading = settings.constraint.orientations(unit(factor[: 1 + count // 4]))
    single = _best_columns(search, factor, count if size == 1 else count // 2)
    field = [search.towards(target[None], size) for target in leading if target.any()]
    for column in single:
        start = search.around(np.arange(operator.size)[None] == column)
        field.append(search.improved(start, size, 1))
    field += [search.around(one[None]) for one in random_supports(search.usable, size, settings)]
    return search.best_of(field, size, tuning.HEAT_EXCHANGES)


def _best_columns(search: Subsets, factor: Floats, count: int) -> Index:
    """The features that reconstruct most alone: at least one."""
    left = np.maximum(search.operator.diagonal, 0) + search.ridge
    shared = np.vecdot(factor, factor) @ factor**2
    expected = shared / np.where(search.usable, left, np.inf) + left * search.usable
    listed = np.flatnonzero(largest(expected, tuning.SHORTLIST, ROUGH_TIE))
    rows = search.operator.rows(listed)
    order = ranking(left[listed] / (np.vecdot(rows, rows) + TINY), search.settings.tie)
    return listed[order[: max(count, 1)]]


def _fewest(search: Subsets, factor: Floats, share: float) -> Subset:
    """The fewest features that reconstruct `share` of what any number would."""
    settings, most = search.settings, int(search.usable.sum())
    if settings.constraint.any_sign:
        start = unit(factor[:1]) + 1e-2 * unit(settings.rng.standard_normal(len(search.usable)))
        goal = leading_pairs(search.operator, start, 1e-8, settings.max_iter).values[0]
    else:
        goal = _searched(search, factor, most).value
    goal *= share * (1 - settings.tol)
    low, high = 0, 1
    while (best := _searched(search, factor, high)).value < goal and high < most:
        if len(best.basis.features) < high // 2:  # more features would add nothing
            return best
        low, high = high, min(2 * high, most)
    while high - low > 1 and best.value >= goal:
        middle = (low + high) // 2
        if (found := _searched(search, factor, middle)).value >= goal:
            best, high = found, middle
        else:
            low = middle
    return best
