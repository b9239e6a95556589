"""Joint refinement: truncated gradient ascent on the total adjusted variance, with restarts."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca.solver import tuning
from dask_spca.solver.operators import Operator, Rough, embed
from dask_spca.solver.selection import first_largest, largest, oriented, unit, varied
from dask_spca.solver.settings import FLOAT64_SLACK, ROUGH_TIE, TINY, Settings, Status
from dask_spca.solver.variance import adjusted_variance, decorrelate


@dataclass(frozen=True)
class Limits:
    """Each component's number of non-zeros, and the features that it may use."""

    sizes: Index
    usable: Mask

    def impose(
        self, wanted: Floats, held: Floats, settings: Settings, weight: Floats | float = 1
    ) -> Floats:
        """The nearest loadings to `wanted` within the limits. `held` are the present loadings."""
        sizes = settings.constraint.strength(wanted) * (self.usable * weight)
        if not settings.constraint.disjoint:
            return unit(wanted * largest(sizes, self.sizes, settings.tie))
        kept = np.broadcast_to(held, wanted.shape) != 0
        for j, count in enumerate(self.sizes):
            kept[:, j] = False
            kept[:, j] = largest(sizes[:, j] * ~kept.any(axis=1), count, settings.tie)
        return unit(wanted * kept)


class Solutions(NamedTuple):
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
        return Solutions(*(each[rows] for each in self))


def ascend(
    operator: Operator, now: Solutions, limits: Limits, settings: Settings, steps: int
) -> tuple[Solutions, Status]:
    """Step every solution uphill. A stride grows while it succeeds and is halved when it fails."""
    steps = min(steps, settings.max_iter)
    stride = np.ones(len(now.total))
    pace = tuning.STEADY if limits.sizes.sum() >= tuning.LONG_CLIMB else tuning.BRISK
    ahead, was_level = now.loadings, False
    curvature = _curvature(operator, now.loadings[0])
    weight = np.sqrt(curvature)
    for n_iter in range(1, steps + 1):
        wanted = ahead + stride[:, None, None] * now.uphill / curvature
        trial = Solutions.at(operator, limits.impose(wanted, now.loadings, settings, weight))
        gain = trial.total / (now.total + trial.total) * 2 - 1
        # Between supports that tie, a gain is only rounding.
        moved = ((trial.loadings == 0) != (now.loadings == 0)).any(axis=(1, 2))
        failed = gain <= FLOAT64_SLACK * moved
        for new, old in zip(trial, now, strict=True):
            new[failed] = old[failed]
        # Momentum carries on within a support only, since a dropped entry would overshoot zero.
        move = (trial.loadings - now.loadings) * np.logical_and(trial.loadings, now.loadings)
        now, ahead = trial, trial.loadings + pace.momentum * move
        stride *= np.where(failed, pace.cut, pace.growth)
        level = ((np.abs(gain) <= settings.tol / 2) | (stride < tuning.SHORTEST_STRIDE)).all()
        if level and was_level:
            return now, Status(n_iter)
        was_level = bool(level)
    return now, Status(steps, converged=False)


def _curvature(operator: Operator, loadings: Floats) -> Floats:
    """How fast the total bends along each loading, relative to that of a feature with no variance.

    A feature's unexplained variance pulls on itself, so it can take a longer step. A few
    components gain nothing by that, since their searches have already tried swaps.
    """
    if len(loadings) < tuning.MANY:
        return np.ones(1)
    product = operator.apply(loadings)
    adjusted, unmix = decorrelate(loadings @ product.T)
    scale = np.where(adjusted > 0, adjusted, np.inf)[:, None]
    left = operator.diagonal - ((unmix @ product) ** 2 / scale).sum(axis=0)
    return np.asarray(np.clip(1 - left / scale, tuning.LEAST_CURVATURE, 1))


def refine(
    operator: Operator, starts: Floats, limits: Limits, settings: Settings
) -> tuple[Floats, Status]:
    """Loadings with a total adjusted variance at least that of `starts[0]`.

    `starts` is a batch of solutions within the limits, with components as rows.
    """
    loadings, others = starts[0], starts[1:]
    if len(loadings) >= tuning.MANY:
        settings = settings.relaxed(effort=tuning.MANY_EFFORT)
    for _ in range(tuning.MAX_ROUNDS):
        now = Solutions.at(operator, oriented(loadings, settings.tie)[None])
        pool = _pool(now, others, limits, settings)
        within = replace(limits, usable=limits.usable[:, pool])
        here = Solutions(now.loadings.take(pool, -1), now.total, now.uphill.take(pool, -1))
        local, near = _local(operator, pool, loadings, settings)
        leader, lead = _race(local, here, others[..., pool], within, near)
        summit, status = ascend(local, leader, within, near, settings.max_iter)
        loadings, others = embed(summit.loadings[0], pool, operator.size), others[:0]
        rough = isinstance(local, Rough)
        del local  # so that two copies are never held
        if lead > tuning.RUGGED:
            continue
        if len(pool) == operator.size or summit.total[0] <= now.total[0] * (
            1 + tuning.WORTH_A_ROUND
        ):
            break
        if np.array_equal(loadings != 0, now.loadings[0] != 0):
            break
        settings = settings.relaxed(effort=tuning.REPEAT_EFFORT)
    if not rough:
        return loadings, status
    ends = Solutions.at(operator, np.stack([starts[0], loadings]))
    best = ends.take(first_largest(ends.total, 0)[None])
    summit, last = ascend(operator, best, limits, settings, settings.max_iter)
    return summit.loadings[0], status & last


def _local(
    operator: Operator, pool: Index, loadings: Floats, settings: Settings
) -> tuple[Operator, Settings]:
    """The fastest form of the operator on `pool`, and the tolerance that it allows."""
    long = len(loadings) > 1 and np.count_nonzero(loadings) >= tuning.LONG_CLIMB
    if long and operator.worth_roughening(len(pool), min(adjusted_variance(operator, loadings))):
        local = operator.rough if len(pool) == operator.size else Rough(operator.narrow(pool))
        return local, settings.relaxed(tol=tuning.FLOAT32_TOL)
    return operator.restrict(pool), settings


def _pool(now: Solutions, others: Floats, limits: Limits, settings: Settings) -> Index:
    """The supports, and the features that pull hardest from outside them."""
    held = now.loadings[0] != 0
    taken = held.any(axis=0) if settings.constraint.disjoint else held
    pull = settings.constraint.strength(now.uphill[0]) * (limits.usable & ~taken)
    room = limits.sizes - held.sum(axis=1)
    if settings.constraint.disjoint:
        room = np.cumsum(room)
    spare = np.minimum(limits.sizes, 200 + limits.sizes // 8) + 16
    entrants = largest(pull, room + spare, ROUGH_TIE)
    pooled = (held | entrants).any(axis=0) | others.any(axis=(0, 1))
    # Leaving out only a few features would save nothing.
    return np.arange(len(pooled)) if pooled.mean() > 0.8 else np.flatnonzero(pooled)


def _race(
    operator: Operator, here: Solutions, others: Floats, limits: Limits, settings: Settings
) -> tuple[Solutions, float]:
    """The best of `here`, `others` and restarts after a few steps, and its lead over `here`."""
    k = len(limits.sizes)
    work = k * operator.step_work(int(limits.sizes.mean()))
    count = settings.afford(tuning.RESTART_RATE / np.sqrt(work), *tuning.RESTARTS)
    rivals = np.concatenate([_restarts(here, count, limits, settings), others])
    if not len(rivals):
        return here, 0
    rough = settings.relaxed(tol=tuning.MARGIN)
    field = Solutions.at(operator, np.concatenate([here.loadings, rivals]))
    while True:
        field = ascend(operator, field, limits, rough, tuning.HEAT_STEPS)[0]
        if len(field.total) <= tuning.FINALISTS:
            leader = field.take(first_largest(field.total, tuning.MARGIN)[None])
            return leader, float(leader.total[0] / field.total[0] - 1)
        # Two solutions are alike if each component of one has its match in the other.
        rows = field.loadings.reshape(-1, operator.size)
        cosines = np.abs(rows @ rows.T).reshape(-1, k, len(field.total), k)
        alike = cosines.max(axis=1).min(axis=2)
        order = varied(1 / field.total, alike, tuning.SAME_SOLUTION, tuning.MARGIN)
        field = field.take(np.union1d(order[: len(order) // 3], [0]))


def _restarts(here: Solutions, count: int, limits: Limits, settings: Settings) -> Floats:
    """Overlong steps from `here`, and random mixtures of its components.

    A feature's own variance holds it in a support, and only an overlong step lets others in.
    Mixtures let components trade features or places.
    """
    k = len(limits.sizes)
    strides = np.array(tuning.OVERLONG_STRIDES[: count if k == 1 else min(count, 2 + count // 16)])
    noise = settings.rng.standard_normal((0 if k == 1 else count - len(strides), k, k))
    overlong = here.loadings + strides[:, None, None] * here.uphill
    mixed = (np.eye(k) + tuning.MIXING / np.sqrt(k) * noise) @ (here.loadings + here.uphill)
    return limits.impose(np.concatenate([overlong, mixed]), here.loadings, settings)
