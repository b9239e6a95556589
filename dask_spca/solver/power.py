"""The inverse power iteration: one step, with a rule for each kind of sparsity.

The symbols are those of docs/method.md. `f` is a unit loading vector, `mu = S f / sqrt(f'Sf)` is
each feature's covariance with its standardised score, and `lam` is its cost `F(f)`.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dask_spca._util.arrays import Floats, Index
from dask_spca.solver.operators import Operator
from dask_spca.solver.selection import dots, largest, strength, unit
from dask_spca.solver.settings import TINY, Settings, Status


class Rule(Protocol):
    """A cost to minimise, and the selection that never raises it."""

    def cost(self, f: Floats, variance: Floats) -> Floats:
        """The positive cost of each row."""

    def select(self, size: Floats, lam: Floats, tie: float) -> Floats:
        """The sizes of the next loadings, up to scale, from the sizes of `mu`."""


@dataclass(frozen=True)
class Count:
    """The most variance from `n_nonzero` features."""

    n_nonzero: int

    def cost(self, f: Floats, variance: Floats) -> Floats:
        return 1 / np.sqrt(variance)

    def select(self, size: Floats, lam: Floats, tie: float) -> Floats:
        return size * largest(size, self.n_nonzero, tie)


@dataclass(frozen=True)
class Penalty:
    """The least `(l2 ||f||_2 + l1 ||f||_1 + l0 ||f||_0) / sqrt(f'Sf)`."""

    l0: float
    l1: float
    l2: float

    def cost(self, f: Floats, variance: Floats) -> Floats:
        numerator = self.l2 + self.l1 * np.abs(f).sum(axis=-1) + self.l0 * (f != 0).sum(axis=-1)
        cost: Floats = numerator / np.sqrt(variance)
        return cost

    def select(self, size: Floats, lam: Floats, tie: float) -> Floats:
        t = lam[:, None] * size - self.l1
        t *= t > tie * self.l1
        if self.l0 == 0:
            return t
        gain = np.sqrt(_running_squares(t)) - self.l0 * np.arange(1, t.shape[1] + 1)
        return t * largest(t, gain.argmax(axis=1) + 1, tie)


@dataclass(frozen=True)
class Reach:
    """The fewest features that reach `variance`, and among those the most variance.

    The next variance is at least the squared length of the kept part of `mu`, so a vector that
    reaches the target never leaves it, and its support never grows.
    """

    variance: float

    def cost(self, f: Floats, variance: Floats) -> Floats:
        count = np.where(variance >= self.variance, (f != 0).sum(axis=-1), f.shape[-1] + 1)
        cost: Floats = count + self.variance / variance
        return cost

    def select(self, size: Floats, lam: Floats, tie: float) -> Floats:
        counts = (_running_squares(size) < self.variance).sum(axis=1) + 1
        return size * largest(size, counts, tie)


def _running_squares(sizes: Floats) -> Floats:
    """The squared length of each row's largest entry, its largest two, and so on."""
    return np.sort(sizes**2, axis=1)[:, ::-1].cumsum(axis=1)


@dataclass(frozen=True)
class Iterates:
    """A batch of unit vectors with what a step needs to know about them."""

    f: Floats
    product: Floats
    variance: Floats
    lam: Floats

    def take(self, rows: Index) -> "Iterates":
        return Iterates(self.f[rows], self.product[rows], self.variance[rows], self.lam[rows])


def _variance(f: Floats, product: Floats) -> Floats:
    return np.maximum(dots(f, product), TINY)


def evaluate(operator: Operator, rule: Rule, f: Floats) -> Iterates:
    """Apply the operator to unit rows `f`, and cost them."""
    product = operator.apply(f)
    variance = _variance(f, product)
    return Iterates(f, product, variance, rule.cost(f, variance))


def follow(rule: Rule, mu: Floats, lam: Floats, settings: Settings) -> Floats:
    """The unit vectors that `rule` makes of `mu`."""
    sizes = rule.select(strength(mu, settings.nonnegative), lam, settings.tie)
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
