"""A proof of how much variance any loading with a given number of non-zeros can have.

On a support `A`, the largest eigenvalue of `B` is at most that of `|B|`. For any positive `v`, that
is at most the largest of `sum(|B[i, j]| v[j] for j in A) / v[i]` (Collatz and Wielandt). Letting
each row choose its own support bounds all supports at once, and replacing `v` by those sums
tightens the bound. Branching on a feature, in or out, closes more of the gap.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca.options import SolverOptions
from dask_spca.solver import tuning
from dask_spca.solver.constraints import Constraint
from dask_spca.solver.deflation import Remainder
from dask_spca.solver.operators import Operator, Updated, blocks
from dask_spca.solver.settings import TINY


def variance_bounds(
    operator: Operator, loadings: Floats, options: SolverOptions, eps: float
) -> Floats:
    """For each row of `loadings`, the most that one of its size could add to those before it."""
    remainder, constraint, bounds = Remainder.of(operator, eps), Constraint.of(options), []
    own = np.count_nonzero(loadings, axis=1).tolist()
    for vector, size in zip(
        loadings, options.sizes(operator.size) if options.counted else own, strict=True
    ):
        free = np.flatnonzero(remainder.free)
        size = min(size, len(free))
        left = Updated(remainder.base, remainder.removed, -1, remainder.free)
        reached = float(left.apply(vector[None])[0] @ vector)
        rounding = _rounding(remainder, size)
        bound = _bound(left.restrict(free), size, constraint, reached + rounding)
        bounds.append(max(bound, reached) + rounding)
        remainder = remainder.without(vector, options.disjoint)
    return np.array(bounds)


def _rounding(remainder: Remainder, size: int) -> float:
    """The most that errors in the entries of S could change the variance that a loading adds."""
    error = np.sqrt(remainder.rounding)
    error += (np.abs(remainder.scores) @ error) @ np.abs(remainder.removed)
    return float(np.sort(error**2)[-size:].sum())


def _bound(operator: Operator, size: int, constraint: Constraint, reached: float) -> float:
    enough = reached * (1 + tuning.PROVED)
    bound = float(np.sort(operator.diagonal)[-size:].sum())
    if bound > enough:
        bound = _Tree(operator, size, constraint, enough).bound(bound)
    if bound > enough and operator.size <= min(tuning.DENSE_BOUND * size, tuning.MAX_ROUGH):
        bound = min(bound, _on_support(operator, np.arange(operator.size), constraint))
    return bound


def _on_support(operator: Operator, features: Index, constraint: Constraint) -> float:
    block = operator.submatrix(features)
    forms = [block] if constraint.any_sign else [block, constraint.project(block)]
    return min(float(np.linalg.eigvalsh(one)[-1]) for one in forms)


class _Neighbours(NamedTuple):
    """For some rows, the largest entries off the diagonal, and a limit on all the others."""

    rows: slice
    features: Index
    sizes: Floats
    others: Floats


@dataclass(order=True)
class _Node:
    """The supports that hold all of `taken`, and otherwise only `open` features."""

    priority: float
    taken: list[int] = field(compare=False)
    open: Mask = field(compare=False)
    weights: Floats = field(compare=False)


class _Tree:
    """Best-first branch and bound, within a fixed amount of work."""

    def __init__(
        self, operator: Operator, size: int, constraint: Constraint, enough: float
    ) -> None:
        self.operator, self.size, self.constraint, self.enough = operator, size, constraint, enough
        self.diagonal = np.maximum(operator.diagonal, 0)
        self.width = min(tuning.NEIGHBOURS * size + tuning.SPARE_NEIGHBOURS, operator.size - 1)
        held = operator.size * self.width <= tuning.MAX_NEIGHBOURS
        self.kept = list(self._neighbours()) if held else []
        entries = operator.size * (self.width + size if held else operator.size)
        self.steps = int(tuning.BOUND_WORK // (entries + tuning.STEP_OVERHEAD))

    def bound(self, known: float) -> float:
        everything = np.ones(self.operator.size, bool)
        root = _Node(-known, [], everything, self._scaled(np.sqrt(self.diagonal), everything))
        nodes = [self._tightened(root, int(np.clip(self.steps, *tuning.ROOT_STEPS)))]
        while self.steps > 0 and -nodes[0].priority > self.enough and nodes[0].open.any():
            node = heapq.heappop(nodes)
            feature = int(np.argmax(node.weights * node.open))
            rest = node.open & (np.arange(len(everything)) != feature)
            for taken in ([*node.taken, feature], node.taken):
                child = _Node(node.priority, taken, rest, node.weights)
                heapq.heappush(nodes, self._tightened(child, tuning.NODE_STEPS))
        return -nodes[0].priority

    @staticmethod
    def _scaled(weights: Floats, alive: Index | Mask) -> Floats:
        top = weights[alive].max() + TINY
        return np.asarray(np.maximum(np.minimum(weights, top) / top, tuning.LEAST_WEIGHT))

    def _magnitudes(self, features: Index) -> Floats:
        rows = self.constraint.strength(self.operator.rows(features))
        rows[np.arange(len(features)), features] = 0
        return rows

    def _neighbours(self) -> Iterator[_Neighbours]:
        size = self.operator.size
        for rows in blocks(size, size, max(4 * tuning.CACHED, 8 * size)):
            sizes = self._magnitudes(np.arange(size)[rows])
            order = np.argpartition(sizes, size - self.width - 1, axis=1)[:, -self.width - 1 :]
            sizes = np.take_along_axis(sizes, order, axis=1)
            yield _Neighbours(rows, order[:, 1:].copy(), sizes[:, 1:].copy(), sizes[:, :1].copy())

    def _tightened(self, node: _Node, steps: int) -> _Node:
        """The node with the least bound that some steps find, and their last weights."""
        taken, bound = np.array(node.taken, np.intp), -node.priority
        room, open_features = self.size - len(taken), np.flatnonzero(node.open)
        if room == 0 or len(open_features) <= room:
            self.steps -= 1
            support = np.r_[taken, open_features[:room]]
            exact = min(bound, _on_support(self.operator, support, self.constraint))
            return _Node(-exact, node.taken, np.zeros_like(node.open), node.weights)
        alive = np.r_[taken, open_features]
        columns, weights = self._magnitudes(taken), node.weights
        for _ in range(steps):
            self.steps -= 1
            sums = self.diagonal * weights + weights[taken] @ columns
            sums += self._open_sums(weights * node.open, node.open, room)
            new = float((sums[alive] / weights[alive]).max())
            weights = self._scaled(sums, alive)
            bound = min(bound, new)
            if bound <= self.enough:
                break
        return _Node(-bound, node.taken, node.open, weights)

    def _open_sums(self, weights: Floats, is_open: Mask, room: int) -> Floats:
        """Each row's largest `room` weighted entries; one fewer if the row itself takes a place."""
        sums, heaviest = np.empty(len(weights)), np.partition(weights, -room)[-room:]
        for part in self.kept or self._neighbours():
            terms = np.hstack([part.sizes * weights[part.features], part.others * heaviest])
            terms.partition(-room, axis=1)
            sums[part.rows] = terms[:, -room:].sum(axis=1) - terms[:, -room] * is_open[part.rows]
        return sums
