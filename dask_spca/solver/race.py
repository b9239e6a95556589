"""Many starts stepped together, with the worse half dropped at each step."""

from dataclasses import replace

import numpy as np

from dask_spca._util.arrays import Floats
from dask_spca.solver.operators import Operator
from dask_spca.solver.power import Count, Iterates, Rule, converge, step
from dask_spca.solver.selection import varied, winner
from dask_spca.solver.settings import Settings, Status


def race(
    operator: Operator, rule: Rule, now: Iterates, places: int, settings: Settings
) -> Iterates:
    """The `places` best and most varied rows after a few steps, the best first."""
    for n_steps in range(settings.max_iter + 1):
        order = varied(now.lam, np.abs(now.f @ now.f.T), 0.95, settings.tie)
        if n_steps == settings.max_iter or (n_steps and len(order) <= 2 * places):
            break
        now = now.take(order[: max(places, -(-len(order) // 2))])
        now = (_overshoot if isinstance(rule, Count) else step)(operator, rule, now, settings)
    return now.take(order[:places])


def best_of(
    operator: Operator, rule: Rule, now: Iterates, settings: Settings, places: int = 1
) -> tuple[Floats, Status]:
    """Race the rows, run the finalists to convergence, and return the winner."""
    finalists = race(operator, rule, now, min(4, places + len(now.f) // 12), settings)
    rows = np.arange(len(finalists.f))[:, None]
    runs = [converge(operator, rule, finalists.take(row), settings) for row in rows]
    vectors, costs = np.vstack([r.f for r, _ in runs]), np.hstack([r.lam for r, _ in runs])
    best = winner(vectors, costs, max(settings.tie, 10 * settings.tol))
    return vectors[best], runs[best][1]


def uncorrelated(now: Iterates, count: int, tie: float) -> Floats:
    """The best `count` rows, passing over those whose scores nearly repeat a better row's."""
    deviation = np.sqrt(now.variance)
    correlation = now.f @ now.product.T / deviation / deviation[:, None]
    return now.f[varied(now.lam, np.abs(correlation), 0.9, tie)[:count]]


def _overshoot(operator: Operator, rule: Rule, now: Iterates, settings: Settings) -> Iterates:
    """A step on `S - cI`, kept only where it helps.

    With a fixed count the shift moves no optimum. It removes most of the pull of a feature on
    itself, which on weakly correlated data stalls the plain step at once.
    """
    own = np.where(now.f != 0, operator.diagonal, now.variance[:, None]).min(axis=1, keepdims=True)
    after = step(operator, rule, replace(now, product=now.product - 0.8 * own * now.f), settings)
    worse = after.lam >= now.lam * (1 - settings.tie)
    after.f[worse], after.product[worse] = now.f[worse], now.product[worse]
    after.variance[worse], after.lam[worse] = now.variance[worse], now.lam[worse]
    return after
