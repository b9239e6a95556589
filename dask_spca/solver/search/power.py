"""The inverse power iteration, with a rule for each kind of sparsity, and races between starts.

The symbols are those of docs/method.md. `f` is a unit loading vector, `mu = S f / sqrt(f'Sf)` is
each feature's covariance with its standardised score, and `lam` is its cost `F(f)`.

A rule has a `cost` to minimise, and a `select` that never raises it: from the sizes of `mu`, it
gives the sizes of the next loadings, up to scale.
"""

from typing import NamedTuple

import numpy as np

from dask_spca._util.arrays import Floats, Index
from dask_spca.solver import tuning
from dask_spca.solver.operators import Operator
from dask_spca.solver.selection import largest, unit, varied, winner
from dask_spca.solver.settings import TINY, Settings, Status


class Count(NamedTuple):
    """The most variance from `n_nonzero` features."""

    n_nonzero: int

    def cost(self, f: Floats, variance: Floats) -> Floats:
        return 1 / np.sqrt(variance)

    def select(self, size: Floats, lam: Floats, tie: float) -> Floats:
        return size * largest(size, self.n_nonzero, tie)


class Penalty(NamedTuple):
    """The least `(l2 ||f||_2 + l1 ||f||_1 + l0 ||f||_0) / sqrt(f'Sf)`."""

    l0: float
    l1: float
    l2: float

    def cost(self, f: Floats, variance: Floats) -> Floats:
        numerator = self.l2 + self.l1 * np.abs(f).sum(axis=-1) + self.l0 * (f != 0).sum(axis=-1)
        return np.asarray(numerator / np.sqrt(variance))

    def select(self, size: Floats, lam: Floats, tie: float) -> Floats:
        t = lam[:, None] * size - self.l1
        t *= t > tie * self.l1
        if self.l0 == 0:
            return t
        gain = np.sqrt(_running_squares(t)) - self.l0 * np.arange(1, t.shape[1] + 1)
        return t * largest(t, gain.argmax(axis=1) + 1, tie)


class Target(NamedTuple):
    """The fewest features that reach `variance`, and among those the most variance.

    The next variance is at least the squared length of the kept part of `mu`, so a vector that
    reaches the target never leaves it, and its support never grows.
    """

    variance: float

    def cost(self, f: Floats, variance: Floats) -> Floats:
        count = np.where(variance >= self.variance, (f != 0).sum(axis=-1), f.shape[-1] + 1)
        return np.asarray(count + self.variance / variance)

    def select(self, size: Floats, lam: Floats, tie: float) -> Floats:
        counts = (_running_squares(size) < self.variance).sum(axis=1) + 1
        return size * largest(size, counts, tie)


type Rule = Count | Penalty | Target


def _running_squares(sizes: Floats) -> Floats:
    """The squared length of each row's largest entry, its largest two, and so on."""
    return np.sort(sizes**2, axis=1)[:, ::-1].cumsum(axis=1)


class Iterates(NamedTuple):
    """A batch of unit vectors with what a step needs to know about them."""

    f: Floats
    product: Floats
    variance: Floats
    lam: Floats

    def take(self, rows: Index) -> "Iterates":
        return Iterates(*(each[rows] for each in self))


def _variance(f: Floats, product: Floats) -> Floats:
    return np.asarray(np.maximum(np.vecdot(f, product), TINY))


def evaluate(operator: Operator, rule: Rule, f: Floats) -> Iterates:
    """Apply the operator to unit rows `f`, and cost them."""
    product = operator.apply(f)
    variance = _variance(f, product)
    return Iterates(f, product, variance, rule.cost(f, variance))


def follow(rule: Rule, mu: Floats, lam: Floats, settings: Settings) -> Floats:
    """The unit vectors that `rule` makes of `mu`."""
    sizes = rule.select(settings.constraint.strength(mu), lam, settings.tie)
    return unit(np.copysign(sizes, mu))


def step(operator: Operator, rule: Rule, now: Iterates, settings: Settings) -> Iterates:
    """One inverse power step for every row. A row with no surviving entry stays where it is."""
    f = follow(rule, now.product / np.sqrt(now.variance)[:, None], now.lam, settings)
    empty = ~f.any(axis=1)
    f[empty] = now.f[empty]
    return evaluate(operator, rule, f)


def converge(
    operator: Operator, rule: Rule, now: Iterates, settings: Settings
) -> tuple[Iterates, Status]:
    """Step a single row until a plain step lowers its cost by less than the tolerance.

    Unlike the textbook iteration, each step looks ahead along the last move, which cuts hundreds
    of steps to tens on a flat spectrum. A look that does not lower the cost is discarded.
    """
    before, streak = now, 0
    for n_iter in range(1, settings.max_iter + 1):
        momentum = streak / (streak + 3)
        f = now.f + momentum * (now.f - before.f)
        product = now.product + momentum * (now.product - before.product)
        after = step(operator, rule, Iterates(f, product, _variance(f, product), now.lam), settings)
        progress = after.lam[0] < now.lam[0] * (1 - settings.tol)
        if after.lam[0] < now.lam[0]:
            before, now = now, after
        if not progress and streak == 0:
            return now, Status(n_iter)
        streak = streak + 1 if progress else 0
    return now, Status(settings.max_iter, converged=False)


def race(
    operator: Operator, rule: Rule, now: Iterates, places: int, settings: Settings
) -> Iterates:
    """Step all rows together, dropping the worse half each time, until the best `places` remain."""
    for n_steps in range(settings.max_iter + 1):
        order = varied(now.lam, np.abs(now.f @ now.f.T), tuning.SAME_START, settings.tie)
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
    return now.f[varied(now.lam, np.abs(correlation), tuning.SAME_SCORE, tie)[:count]]


def _overshoot(operator: Operator, rule: Rule, now: Iterates, settings: Settings) -> Iterates:
    """A step on `S - cI`, kept only where it helps.

    With a fixed count the shift moves no optimum. It removes most of the pull of a feature on
    itself, which on weakly correlated data stalls the plain step at once.
    """
    own = np.where(now.f != 0, operator.diagonal, now.variance[:, None]).min(axis=1, keepdims=True)
    shifted = now._replace(product=now.product - tuning.OVERSHOOT * own * now.f)
    return better(step(operator, rule, shifted, settings), now, settings.tie)


def better(after: Iterates, now: Iterates, tie: float) -> Iterates:
    """`after`, with each row that is no cheaper than in `now` put back."""
    worse = after.lam >= now.lam * (1 - tie)
    for new, old in zip(after, now, strict=True):
        new[worse] = old[worse]
    return after
