"""Components that share a panel: a limited number of features in all."""

from abc import abstractmethod
from dataclasses import replace
from itertools import product

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca.options import SolverOptions
from dask_spca.solver import tuning
from dask_spca.solver.eigen import Eigenpairs, leading_pairs
from dask_spca.solver.objective import Components, Objective
from dask_spca.solver.operators import embed
from dask_spca.solver.search.adjusted import AdjustedVariance
from dask_spca.solver.search.reconstruction import Reconstruction
from dask_spca.solver.search.starts import random_supports
from dask_spca.solver.search.swaps import top_eigenvalue
from dask_spca.solver.selection import first_largest, largest, ranking, unit
from dask_spca.solver.settings import ROUGH_TIE, TINY, Settings, Status


class Panel(Objective):
    """Put before an objective in a class's bases, this limits the features instead of each size."""

    @abstractmethod
    def signed(self, count: int, size: int, starts: list[Mask], settings: Settings) -> Floats:
        """The best loadings of any sign that exchanges of features reach from the starts."""

    def solve(self, options: SolverOptions, warm: Floats | None, effort: float) -> Components:
        if not options.panel:
            return super().solve(options, warm, effort)  # type: ignore[safe-super]
        count, size = options.count, min(options.panel, int(self.whole.free.sum()))
        if count == 1 or size == self.whole.free.sum():
            return self.solve(_with_sizes(options, [max(size, 1)] * count), warm, effort)
        shares = _with_sizes(options, _shared_out(max(size, count), count))
        apart = self.solve(shares, None, effort * tuning.LATER_EFFORT).loadings.T
        starts = [apart] if warm is None else [warm, apart]
        settings = self.settings.relaxed(effort=effort)
        panels = [*map(_used, starts), *random_supports(self.whole.free, size, settings)]
        best = self.signed(count, size, panels, settings)
        if settings.constraint.any_sign:
            return self.finished(best, [Status()] * count)
        within = self.among(_used(best)).solve(_with_sizes(options, [size] * count), None, 1)
        fits = [self._filled(options, size, start) for start in (*starts, within.loadings.T)]
        totals = np.array([self.added(fit.loadings.T).sum() for fit in fits])
        return fits[int(first_largest(totals, settings.tie))]

    def climb(self, options: SolverOptions, warm: Floats, effort: float) -> Components:
        if options.panel:
            return self.solve(options, warm, effort)
        return super().climb(options, warm, effort)  # type: ignore[safe-super]

    def _filled(self, options: SolverOptions, size: int, loadings: Floats) -> Components:
        """Let each component use the whole panel, and share out any places that are left."""
        unlimited = _with_sizes(options, [size] * len(loadings))
        for _ in range(tuning.MAX_ROUNDS):
            spare = _shared_out(size - int(_used(loadings).sum()), len(loadings))
            sizes = np.count_nonzero(loadings, axis=1) + spare
            wider = self.climb(_with_sizes(options, sizes.tolist()), loadings, 0).loadings.T
            if _used(wider).sum() <= size:
                loadings = wider
            fit = self.among(_used(loadings)).climb(unlimited, loadings, 0)
            loadings = fit.loadings.T
            if _used(loadings).sum() == size:
                break
        return fit


def _used(loadings: Floats) -> Mask:
    return np.asarray(loadings.any(axis=0))


def _with_sizes(options: SolverOptions, sizes: list[int]) -> SolverOptions:
    return replace(options, max_features=None, n_nonzero=tuple(sizes), refine=True)


def _shared_out(total: int, count: int) -> list[int]:
    return [total // count + (j < total % count) for j in range(count)]


class ReconstructionPanel(Panel, Reconstruction):
    def signed(self, count: int, size: int, starts: list[Mask], settings: Settings) -> Floats:
        any_sign = replace(settings, constraint=replace(settings.constraint, any_sign=True))
        search = self.subsets(self.whole, count, any_sign)
        field = [search.around(start[None]) for start in starts]
        field.append(search.towards(unit(self.left_factor(self.whole, count)[:count]), size))
        field = [one for one in field if len(one.loadings) == count]
        return search.best_of(field, size, settings.max_iter).rows()


class VariancePanel(Panel, AdjustedVariance):
    """On a given panel the best components are its eigenvectors."""

    def signed(self, count: int, size: int, starts: list[Mask], settings: Settings) -> Floats:
        directions = self.starts.directions
        extra = settings.afford(tuning.PANEL_RATE / (size + 4 * count), *tuning.PANEL_STARTS)
        # The best panel often lies within one pattern, and holds its subpatterns.
        columns = unit(self.starts.columns(self.operator, size, extra)) ** 2
        merits = np.vstack([self.operator.diagonal, (directions[:count] ** 2).sum(axis=0), columns])
        panels = [*starts, *largest(merits * self.whole.free, size, ROUGH_TIE)]
        ends = [self._exchanged(one, count, size) for one in panels if one.sum() >= count]
        totals = np.array([self._total(pairs) for pairs in ends])
        return ends[int(first_largest(totals, settings.tie))].vectors

    def _total(self, pairs: Eigenpairs) -> float:
        """Nothing, if the panel has too few directions, as one of duplicates has."""
        real = pairs.values > pairs.vectors**2 @ self.whole.rounding
        return float(pairs.values.sum() * real.all())

    def _pairs(self, panel: Index, start: Floats) -> Eigenpairs:
        local, settings = self.operator.restrict(panel := np.sort(panel)), self.settings
        noise = settings.rng.standard_normal((len(start), len(panel)))
        pairs = leading_pairs(local, start[:, panel] + 1e-2 * unit(noise), 1e-12, settings.max_iter)
        return pairs._replace(vectors=embed(pairs.vectors, panel, self.operator.size))

    def _exchanged(self, start: Mask, count: int, size: int) -> Eigenpairs:
        panel = np.flatnonzero(start)
        now = self._pairs(panel, np.zeros((count, self.operator.size)))
        for _ in range(self.settings.max_iter):
            for trial in self._exchanges(panel, now, size):
                new = self._pairs(trial, now.vectors)
                grew = len(trial) > len(panel)
                if grew or self._total(new) > self._total(now) * (1 + self.settings.tie):
                    panel, now = trial, new
                    break
            else:
                break
        return now

    def _exchanges(self, panel: Index, now: Eigenpairs, size: int) -> list[Index]:
        """Panels to try: many of the weakest members replaced, then fewer, then single swaps."""
        values, diagonal = now.values[:, None], self.operator.diagonal
        # Each feature's covariance with what the others make of each score.
        others = self.operator.apply(now.vectors) - now.vectors * diagonal
        rest = np.maximum(1 - now.vectors**2, ROUGH_TIE)
        without = np.maximum(values - now.vectors * (2 * others + now.vectors * diagonal), 0) / rest
        gains = top_eigenvalue(without, others / np.sqrt(rest), diagonal) - without
        # A feature's own variance can join only one score.
        alone = np.maximum(diagonal - without, 0)
        worth = np.maximum((gains - alone).sum(axis=0) + alone.max(axis=0), 0) + TINY
        order = ranking(1 / worth, self.settings.tie)
        inside = np.isin(order, panel)
        members, outsiders = order[inside], order[~inside & self.whole.free[order]]
        if len(panel) < size:
            return [np.r_[panel, outsiders[: size - len(panel)]]]
        count, trials = int(np.isin(outsiders, order[:size]).sum()), []
        while count > 1:
            trials.append(np.r_[members[:-count], outsiders[:count]])
            count //= 3
        near = max(1, min(tuning.LEAVERS, tuning.SWAP_RATE // size))
        pairs = product(range(1, min(near, size) + 1), outsiders[:near])
        return trials + [np.r_[np.delete(members, -i), entrant] for i, entrant in pairs]
