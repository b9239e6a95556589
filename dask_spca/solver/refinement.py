"""Joint refinement: truncated gradient ascent on the total adjusted variance."""

from dataclasses import dataclass, replace

import numpy as np

from dask_spca.arrays import Floats, Index, Mask
from dask_spca.solver.operators import Operator, spread
from dask_spca.solver.selection import (
    first_largest,
    largest,
    oriented,
    ranking,
    strength,
    unit,
)
from dask_spca.solver.settings import Settings, Status
from dask_spca.solver.variance import decorrelate

# A restart must win by this much, so that rounding cannot choose between equal optima.
_MARGIN = 1e-5
_MOMENTUM = 0.6
_HEAT_STEPS = 6
_ROUNDS = 4


@dataclass(frozen=True)
class Limits:
    """Each component's number of non-zeros, and the features that it may use."""

    sizes: Index
    usable: Mask

    def impose(self, wanted: Floats, held: Floats, settings: Settings) -> Floats:
        """The nearest loadings to `wanted` within the limits. `held` says who owns a feature."""
        sizes = strength(wanted, settings.nonnegative) * self.usable
        if settings.disjoint:
            kept = held != 0
            for j, count in enumerate(self.sizes):
                kept[:, j] = False
                kept[:, j] = largest(sizes[:, j] * ~kept.any(axis=1), int(count), settings.tie)
        else:
            same = self.sizes.min() == self.sizes.max()
            kept = largest(sizes, int(self.sizes[0]) if same else self.sizes, settings.tie)
        return unit(wanted * kept)


@dataclass(frozen=True)
class _Points:
    """A batch of solutions (batch, component, feature), their totals and their ways uphill."""

    loadings: Floats
    total: Floats
    uphill: Floats

    @classmethod
    def at(cls, operator: Operator, loadings: Floats) -> "_Points":
        product = operator.apply(loadings.reshape(-1, operator.size)).reshape(loadings.shape)
        adjusted, unmix = decorrelate(loadings @ product.mT)
        # Scaled so that a step of 1 is a power step when the scores are uncorrelated.
        scale = np.maximum(adjusted, 1e-12 * adjusted.max(axis=1, keepdims=True) + 1e-290)
        uphill = ((unmix.mT @ unmix) / scale[..., None]) @ product - loadings
        return cls(loadings, adjusted.sum(axis=1) * (adjusted.min(axis=1) > 0), uphill)

    def take(self, rows: Index) -> "_Points":
        return _Points(self.loadings[rows], self.total[rows], self.uphill[rows])


def total_variance(operator: Operator, loadings: Floats) -> float:
    """The total adjusted variance of the rows of `loadings`."""
    return float(decorrelate(loadings @ operator.apply(loadings).T)[0].sum())


def refine(
    operator: Operator, loadings: Floats, limits: Limits, settings: Settings
) -> tuple[Floats, Status]:
    """Raise the total adjusted variance of the rows of `loadings`. It never falls."""
    status = Status()
    for round_ in range(settings.afford(_ROUNDS, 2, _ROUNDS)):
        now = _Points.at(operator, oriented(loadings, settings.tie)[None])
        pool = _pool(now, limits, settings)
        local, local_limits = (
            operator.restrict(pool),
            replace(limits, usable=limits.usable[:, pool]),
        )
        here = _Points(now.loadings[..., pool], now.total, now.uphill[..., pool])
        leader, restarted = _race(local, here, local_limits, settings)
        if round_ and leader.total[0] <= now.total[0] * (1 + _MARGIN):
            break
        summit, status = _ascend(local, leader, local_limits, settings, settings.max_iter)
        loadings = spread(summit.loadings[0], pool, operator.size)
        same_support = np.array_equal(summit.loadings != 0, here.loadings != 0)
        if not restarted and (same_support or len(pool) == operator.size):
            break
    return loadings, status


def _pool(now: _Points, limits: Limits, settings: Settings) -> Index:
    """The supports, and the features that pull hardest from outside them."""
    held = now.loadings[0] != 0
    taken = held.any(axis=0) if settings.disjoint else held
    pull = strength(now.uphill[0], settings.nonnegative) * (limits.usable & ~taken)
    room = limits.sizes - held.sum(axis=1)
    if settings.disjoint:
        room = np.cumsum(room)
    entrants = largest(pull, room + np.minimum(limits.sizes, 500 + limits.sizes // 8) + 16, 1e-4)
    return np.flatnonzero((held | entrants).any(axis=0))


def _race(
    operator: Operator, here: _Points, limits: Limits, settings: Settings
) -> tuple[_Points, bool]:
    """The leader after a short ascent from `here` and from restarts, and whether it is one."""
    k, size = here.loadings.shape[1:]
    work = k * (15 * size + operator.work(int(limits.sizes.mean())))
    count = settings.afford(5000 / np.sqrt(work), 0, 32)
    if count < 2:
        return _ascend(operator, here, limits, settings, min(2, settings.max_iter))[0], False
    points = _Points.at(operator, _restarts(here, count, limits, settings))
    while True:
        points = _ascend(operator, points, limits, settings, min(_HEAT_STEPS, settings.max_iter))[0]
        if len(points.total) <= 4:
            best = first_largest(points.total, _MARGIN)
            return points.take(best[None]), bool(best)
        rivals = 1 + ranking(1 / np.maximum(points.total[1:], 1e-290), settings.tie)
        points = points.take(np.r_[0, rivals[: max(3, len(rivals) // 6)]])


def _restarts(here: _Points, count: int, limits: Limits, settings: Settings) -> Floats:
    """The current solution, overlong steps from it, and random disturbances of it.

    A feature's own variance holds it in a support, and only an overlong step lets others in.
    """
    wanted = np.repeat(here.loadings, count + 1, axis=0)
    k = wanted.shape[1]
    strides = np.array([3.0, 8.0, 1.8, 20.0])[: max(2, count // 4)]
    wanted[1 : 1 + len(strides)] += strides[:, None, None] * here.uphill
    shaken = wanted[1 + len(strides) :]
    noise = settings.rng.standard_normal(shaken.shape) / np.sqrt(limits.sizes)[:, None]
    shaken += noise * settings.rng.uniform(0, 1, (len(shaken), k, 1)) ** 2 * 1.5
    restarts = limits.impose(wanted, np.broadcast_to(here.loadings, wanted.shape), settings)
    restarts[0] = here.loadings[0]
    return restarts


def _ascend(
    operator: Operator, now: _Points, limits: Limits, settings: Settings, steps: int
) -> tuple[_Points, Status]:
    """Step every solution uphill. A stride grows while it succeeds and is halved when it fails."""
    stride = np.ones((len(now.total), 1, 1))
    move = np.zeros_like(now.loadings)
    stalls = 0
    for n_iter in range(1, steps + 1):
        wanted = now.loadings + stride * now.uphill + _MOMENTUM * move
        trial = _Points.at(operator, limits.impose(wanted, now.loadings, settings))
        gain = trial.total - now.total
        failed = gain <= 0
        trial.loadings[failed], trial.uphill[failed] = now.loadings[failed], now.uphill[failed]
        trial.total[failed] = now.total[failed]
        # Momentum carries on within a support only, since a dropped entry would overshoot zero.
        move = (trial.loadings - now.loadings) * (trial.loadings * now.loadings != 0)
        stride *= np.where(failed, 0.5, 1.15)[:, None, None]
        now = trial
        level = (np.abs(gain) <= settings.tol * now.total) | (stride[:, 0, 0] < 1e-4)
        stalls = stalls + 1 if level.all() else 0
        if stalls == 2:
            return now, Status(n_iter)
    return now, Status(steps, converged=False)
