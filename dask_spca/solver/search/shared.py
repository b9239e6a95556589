"""A component's own size: the one with most shared variance for the cube root of its count.

The shared variance is `f'Sf` without the diagonal's part. With that part in, one feature of large
variance would always win. A support counts only if it shares more than noise could.
"""

import math
from dataclasses import dataclass

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca.solver import tuning
from dask_spca.solver.operators import Operator
from dask_spca.solver.search.power import Iterates, better
from dask_spca.solver.search.single import Candidate, Search
from dask_spca.solver.search.starts import ladder
from dask_spca.solver.selection import largest, unit, varied, winner
from dask_spca.solver.settings import TINY, Settings, Status

_BY_CHANCE = 1e6  # multiplies the cost of a support that noise could have produced


def own_size(search: Search) -> Candidate:
    """The support that shares most, with its most variance; one feature if none shares any."""
    operator, settings = search.operator, search.settings
    if (usable := int(np.count_nonzero(operator.diagonal > 0))) == 1:
        return search.with_count(1)
    sizes = np.unique(np.minimum(2 * ladder(usable, tuning.SIZE_RATIO), usable)).tolist()
    nothing = search.hints[:0]
    starts = [search.cut_starts(n, search.affordable(n) // 4 + 1, nothing) for n in sizes]
    sizing = _Sizing(operator, settings)
    now, status = sizing.race(sizing.evaluate(np.vstack([search.hints, *starts])))
    if not sizing.real(now.f, now.variance)[0]:
        return search.with_count(1)
    core = search.refit(now.f[0], status)
    return search.refit(sizing.to_the_edge(core.vector), core.status)


@dataclass(frozen=True)
class _Sizing:
    """The search over supports of every size. The variance of its iterates is the shared one."""

    operator: Operator
    settings: Settings

    @property
    def n_features(self) -> int:
        return max(self.settings.n_features, self.operator.size)

    def evaluate(self, f: Floats) -> Iterates:
        product = self.operator.apply(f) - f * self.operator.diagonal
        shared = np.maximum(np.vecdot(f, product), TINY)
        cost = np.cbrt(np.maximum(np.count_nonzero(f, axis=1), 1)) / shared
        return Iterates(f, product, shared, cost * np.where(self.real(f, shared), 1, _BY_CHANCE))

    def real(self, f: Floats, shared: Floats) -> Mask:
        """Whether each row shares more than the best of so many independent features would.

        A fixed score's variance exceeds its own by a share `x` with a probability of about
        `exp(-n (x - log(1 + x)) / 2)`. That is set against the choice of support and of weights.
        """
        p, sizes = self.n_features, np.count_nonzero(f, axis=1)
        supports = [math.lgamma(p + 1) - math.lgamma(s + 1) - math.lgamma(p - s + 1) for s in sizes]
        excess = shared / np.maximum(f**2 @ self.operator.diagonal, shared / p)
        chance = 2 * (np.hypot(supports, sizes) + 1) / self.settings.n_samples
        shares = (sizes > 1) & (excess > self.settings.tie)
        return np.asarray(shares & (excess - np.log1p(excess) >= chance))

    def race(self, now: Iterates) -> tuple[Iterates, Status]:
        """Step all rows, dropping the worse ones. The last is tried a little larger and smaller."""
        settings = self.settings
        while len(now.f) > 1:
            before = now.lam.min()
            now = better(self._step(now, np.count_nonzero(now.f, axis=1)), now, settings.tie)
            now = better(self._step(now, None), now, settings.tie)
            order = varied(now.lam, np.abs(now.f @ now.f.T), tuning.SAME_START, settings.tie)
            gaining = now.lam.min() < before * (1 - tuning.HANDICAP)
            now = now.take(order[: len(order) * (3 if gaining else 2) // 4])
        for n_iter in range(1, settings.max_iter + 1):
            size = np.count_nonzero(now.f)
            changes = np.array([0, 1, 2, size // 30, size // 8])
            sizes = np.unique(np.maximum(np.r_[size - changes, size + changes], 2))
            field = self._step(now.take(np.zeros(len(sizes), np.intp)), sizes)
            field = better(self._step(field, sizes), field, settings.tie)
            best = field.take(np.array([winner(field.f, field.lam, settings.tie)]))
            level = best.lam[0] >= now.lam[0] * (1 - max(settings.tol, tuning.SIZE_TOL))
            now = better(best, now, settings.tie)
            if level or not self.real(now.f, now.variance)[0]:
                return now, Status(n_iter)
        return now, Status(settings.max_iter, converged=False)

    def _step(self, now: Iterates, sizes: Index | None) -> Iterates:
        """A power step, cut to `sizes` or else to those that one common factor would favour."""
        settings, squares = self.settings, now.f**2
        # That factor's part of the diagonal is put back, so that members pull as outsiders do.
        spread = np.maximum(1 - np.vecdot(squares, squares), 0.5)
        mu = unit(now.product + (now.variance / spread)[:, None] * squares * now.f)
        strength = settings.constraint.strength(mu)
        if sizes is None:
            squares = np.sort(strength**2, axis=1)[:, ::-1]
            total = squares.cumsum(axis=1) + TINY
            shared = total - (squares**2).cumsum(axis=1) / total
            sizes = (shared / np.cbrt(np.arange(1, mu.shape[1] + 1))).argmax(axis=1) + 1
        f = unit(mu * largest(strength, sizes, settings.tie))
        return self.evaluate(np.where(f.any(axis=1, keepdims=True), f, now.f))

    def to_the_edge(self, f: Floats) -> Floats:
        """With the weaker members too, if they are few and the other features show only noise."""
        product, settings = self.operator.apply(f[None])[0], self.settings
        variance, outside = product @ f, (f == 0) & (self.operator.diagonal > 0)
        sigmas = math.sqrt(2 * math.log(self.n_features)) + 0.5  # beyond the largest of the noise
        chance = max(sigmas / math.sqrt(settings.n_samples), settings.tie)
        noise = chance * np.sqrt(variance * self.operator.diagonal.clip(0))
        pull = settings.constraint.strength(product) * outside
        weaker = pull > noise
        near = np.count_nonzero(pull > tuning.NEAR_EDGE * noise) - weaker.sum()
        by_chance = self.n_features * math.erfc(tuning.NEAR_EDGE * sigmas / math.sqrt(2))
        sharp = near <= 2 * by_chance + 3 + weaker.sum() / 4
        few = weaker.sum() <= min(tuning.EDGE * np.count_nonzero(f) + 2, outside.sum() / 2)
        return unit(f + weaker * product / variance) if sharp and few else f
