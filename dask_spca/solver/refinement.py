"""Joint refinement: race restarts of the ascent over a pool of features, then finish the best."""

from dataclasses import replace

import numpy as np

from dask_spca._util.arrays import Floats, Index
from dask_spca.solver.ascent import Limits, Solutions, ascend
from dask_spca.solver.operators import Operator, spread
from dask_spca.solver.selection import first_largest, largest, oriented, strength, varied
from dask_spca.solver.settings import ROUGH_TIE, Settings, Status

# A restart must win by this much, so that rounding cannot choose between equal optima.
_MARGIN = 1e-5
# A restart that wins by this much shows many optima, so the race is run again.
_RUGGED = 1e-3
# The pool is drawn again after a gain of this much.
_WORTH_A_ROUND = 2e-4
_MAX_ROUNDS = 4
_HEAT_STEPS = 4
_FINALISTS = 5
_OVERLONG_STRIDES = (3.0, 8.0, 1.8, 20.0)


def refine(
    operator: Operator, starts: Floats, limits: Limits, settings: Settings
) -> tuple[Floats, Status]:
    """Loadings with a total adjusted variance at least that of `starts[0]`.

    `starts` is a batch of solutions within the limits, with components as rows.
    """
    loadings, others = starts[0], starts[1:]
    for _ in range(_MAX_ROUNDS):
        now = Solutions.at(operator, oriented(loadings, settings.tie)[None])
        pool = _pool(now, others, limits, settings)
        local, within = operator.restrict(pool), replace(limits, usable=limits.usable[:, pool])
        leader, lead = _race(local, now.on(pool), others[..., pool], within, settings)
        summit, status = ascend(local, leader, within, settings, settings.max_iter)
        loadings, others = spread(summit.loadings[0], pool, operator.size), others[:0]
        if lead > _RUGGED:
            continue
        if len(pool) == operator.size or summit.total[0] <= now.total[0] * (1 + _WORTH_A_ROUND):
            break
        if np.array_equal(loadings != 0, now.loadings[0] != 0):
            break
        settings = settings.relaxed(effort=0.1)
    return loadings, status


def _pool(now: Solutions, others: Floats, limits: Limits, settings: Settings) -> Index:
    """The supports, and the features that pull hardest from outside them."""
    held = now.loadings[0] != 0
    taken = held.any(axis=0) if settings.disjoint else held
    pull = strength(now.uphill[0], settings.nonnegative) * (limits.usable & ~taken)
    room = limits.sizes - held.sum(axis=1)
    if settings.disjoint:
        room = np.cumsum(room)
    spare = np.minimum(limits.sizes, 200 + limits.sizes // 8) + 16
    entrants = largest(pull, room + spare, ROUGH_TIE)
    pooled = (held | entrants).any(axis=0) | others.any(axis=(0, 1))
    # Leaving out only a few features would save nothing.
    return np.arange(len(pooled)) if pooled.mean() > 0.8 else np.flatnonzero(pooled)


def _race(
    operator: Operator, here: Solutions, others: Floats, limits: Limits, settings: Settings
) -> tuple[Solutions, float]:
    """The leader of `here`, `others` and restarts after short heats, and its lead over `here`."""
    k = len(limits.sizes)
    work = k * operator.step_work(int(limits.sizes.mean()))
    count = settings.afford(5000 / np.sqrt(work), 0, 32)
    rivals = np.concatenate([_restarts(here, count, limits, settings), others])
    if not len(rivals):
        return here, 0
    rough = settings.relaxed(tol=_MARGIN)
    field = Solutions.at(operator, np.concatenate([here.loadings, rivals]))
    while True:
        field = ascend(operator, field, limits, rough, _HEAT_STEPS)[0]
        if len(field.total) <= _FINALISTS:
            leader = field.take(first_largest(field.total, _MARGIN)[None])
            return leader, float(leader.total[0] / field.total[0] - 1)
        # Two solutions are alike if each component of one has its match in the other.
        rows = field.loadings.reshape(-1, operator.size)
        cosines = np.abs(rows @ rows.T).reshape(-1, k, len(field.total), k)
        order = varied(1 / field.total, cosines.max(axis=1).min(axis=2), 0.97, _MARGIN)
        field = field.take(np.union1d(order[: len(order) // 3], [0]))


def _restarts(here: Solutions, count: int, limits: Limits, settings: Settings) -> Floats:
    """Overlong steps from `here`, and random mixtures of its components.

    A feature's own variance holds it in a support, and only an overlong step lets others in.
    Mixtures let components trade features or places.
    """
    k = len(limits.sizes)
    strides = np.array(_OVERLONG_STRIDES[: count if k == 1 else min(count, 2 + count // 16)])
    noise = settings.rng.standard_normal((0 if k == 1 else count - len(strides), k, k))
    overlong = here.loadings + strides[:, None, None] * here.uphill
    mixed = (np.eye(k) + 0.75 / np.sqrt(k) * noise) @ (here.loadings + here.uphill)
    return limits.impose(np.concatenate([overlong, mixed]), here.loadings, settings)
