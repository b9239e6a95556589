"""Truncated gradient ascent on the total adjusted variance, for a batch of whole solutions."""

from dataclasses import dataclass

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca.solver.operators import Operator
from dask_spca.solver.selection import largest, strength, unit
from dask_spca.solver.settings import TINY, Settings, Status
from dask_spca.solver.variance import decorrelate

_MOMENTUM = 0.6
_SHORTEST_STRIDE = 1e-4


@dataclass(frozen=True)
class Limits:
    """Each component's number of non-zeros, and the features that it may use."""

    sizes: Index
    usable: Mask

    def impose(self, wanted: Floats, held: Floats, settings: Settings) -> Floats:
        """The nearest loadings to `wanted` within the limits. `held` says who owns a feature."""
        sizes = strength(wanted, settings.nonnegative) * self.usable
        if not settings.disjoint:
            return unit(wanted * largest(sizes, self.sizes, settings.tie))
        kept = np.broadcast_to(held, wanted.shape) != 0
        for j, count in enumerate(self.sizes):
            kept[:, j] = False
            kept[:, j] = largest(sizes[:, j] * ~kept.any(axis=1), count, settings.tie)
        return unit(wanted * kept)


@dataclass(frozen=True)
class Solutions:
    """Loadings by (solution, component, feature), with each total and the way uphill from it."""

    loadings: Floats
    total: Floats
    uphill: Floats

    @classmethod
    def at(cls, operator: Operator, loadings: Floats) -> "Solutions":
        product = operator.apply(loadings.reshape(-1, operator.size)).reshape(loadings.shape)
        adjusted, unmix = decorrelate(loadings @ product.mT)
        # Scaled so that a stride of 1 is a power step when the scores are uncorrelated.
        scale = np.where(adjusted > 0, adjusted, np.inf)[..., None]
        uphill = ((unmix.mT @ unmix) / scale) @ product - loadings
        return cls(loadings, adjusted.sum(axis=1) * adjusted.all(axis=1) + TINY, uphill)

    def take(self, rows: Index) -> "Solutions":
        return Solutions(self.loadings[rows], self.total[rows], self.uphill[rows])

    def on(self, features: Index) -> "Solutions":
        """The same solutions over `features`, which hold their supports."""
        loadings, uphill = self.loadings.take(features, -1), self.uphill.take(features, -1)
        return Solutions(loadings, self.total, uphill)


def ascend(
    operator: Operator, now: Solutions, limits: Limits, settings: Settings, steps: int
) -> tuple[Solutions, Status]:
    """Step every solution uphill. A stride grows while it succeeds and is halved when it fails."""
    steps = min(steps, settings.max_iter)
    stride = np.ones(len(now.total))
    ahead, was_level = now.loadings, False
    for n_iter in range(1, steps + 1):
        wanted = ahead + stride[:, None, None] * now.uphill
        trial = Solutions.at(operator, limits.impose(wanted, now.loadings, settings))
        gain = trial.total / (now.total + trial.total) * 2 - 1
        failed = gain <= 0
        if failed.any():
            trial.loadings[failed], trial.uphill[failed] = now.loadings[failed], now.uphill[failed]
            trial.total[failed] = now.total[failed]
        # Momentum carries on within a support only, since a dropped entry would overshoot zero.
        move = (trial.loadings - now.loadings) * np.logical_and(trial.loadings, now.loadings)
        now, ahead = trial, trial.loadings + _MOMENTUM * move
        stride *= np.where(failed, 0.5, 1.15)
        level = ((np.abs(gain) <= settings.tol / 2) | (stride < _SHORTEST_STRIDE)).all()
        if level and was_level:
            return now, Status(n_iter)
        was_level = bool(level)
    return now, Status(steps, converged=False)
