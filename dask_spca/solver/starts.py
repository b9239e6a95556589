"""Where to start the search: promising columns of the covariance, and its leading directions."""

from dataclasses import dataclass, replace

import numpy as np

from dask_spca.arrays import Floats, Index
from dask_spca.solver.eigen import descending_eigh, leading_pairs
from dask_spca.solver.operators import Operator, blocks
from dask_spca.solver.selection import dots, first_largest, largest, oriented, unit
from dask_spca.solver.settings import ROUGH_TIE, Settings

# The scan of columns reads at most this many entries.
_SCAN_WORK = 7e7
_DIRECTIONS = 8


@dataclass(frozen=True)
class Survey:
    """One look at the covariance, which serves every component and every support size.

    `promise[i, j]` is variance that a support of `sizes[j]` is sure to reach from the column of
    `features[i]`, as a multiple of that feature's own. `directions` is a rough low-rank factor.
    """

    features: Index
    variances: Floats
    sizes: Index
    promise: Floats
    directions: Floats
    age: int = 0

    @classmethod
    def of(cls, operator: Operator, settings: Settings) -> "Survey":
        directions = _directions(operator, settings)
        affordable = _SCAN_WORK / max(float(operator.size), operator.work(1))
        prior = (operator.diagonal + (directions**2).sum(axis=0)) * (operator.diagonal > 0)
        features = _shortlist(prior, settings.afford(affordable, 16, operator.size))
        sizes = ladder(operator.size, 1.4)
        promise = _scan(operator, features, sizes)
        return cls(features, operator.diagonal[features], sizes, promise, directions)

    def without(self, vector: Floats, deviation: float) -> "Survey":
        """The survey after taking out `vector`, whose score adds `deviation` squared."""
        overlap = self.directions @ vector
        share = overlap / max(deviation, float(np.linalg.norm(overlap)), 1e-150)
        directions = self.directions - np.outer(share, share @ self.directions)
        return replace(self, directions=directions, age=self.age + 1)

    def renewed(self, operator: Operator, settings: Settings) -> "Survey":
        """The survey with new directions, if the components so far may have used up its own."""
        if self.age < _DIRECTIONS - 2:
            return self
        return replace(self, directions=_directions(operator, settings), age=0)

    def columns(self, operator: Operator, n_nonzero: int, count: int) -> Floats:
        """The `count` or so columns of what is left that promise most with `n_nonzero` entries."""
        left = np.maximum(operator.diagonal, 0)
        rung = np.abs(np.log(self.sizes / n_nonzero)).argmin()
        # Neighbours tend to have lost the same share of their variance as the feature has.
        neighbours = (self.promise[:, rung] - 1) * left[self.features] / self.variances
        expected = left.copy()
        expected[self.features] *= 1 + np.maximum(neighbours, 0)
        chosen = np.union1d(_shortlist(expected, count), [first_largest(left, ROUGH_TIE)])
        return operator.rows(chosen)

    def leading(self, operator: Operator, count: int, settings: Settings) -> Floats:
        """Rough leading eigenvectors of what is left; with both signs, where sign matters."""
        directions = self.directions * (operator.diagonal > 0)
        mix = descending_eigh(directions @ directions.T)[1]
        leading = oriented(unit(mix[:count] @ directions), ROUGH_TIE)
        return np.vstack([leading, -leading]) if settings.nonnegative else leading


def ladder(top: int, ratio: float) -> Index:
    """Whole numbers from 1 to `top`, each about `ratio` times the last."""
    rungs = np.rint(ratio ** np.arange(np.log(top) / np.log(ratio) + 1))
    return np.union1d(np.minimum(rungs, top).astype(np.intp), [top])


def _directions(operator: Operator, settings: Settings) -> Floats:
    start = settings.rng.standard_normal((_DIRECTIONS, operator.size))
    pairs = leading_pairs(operator, start, tol=1e-2, max_iter=3)
    directions: Floats = pairs.vectors * np.sqrt(np.maximum(pairs.values, 0))[:, None]
    return directions


def _shortlist(scores: Floats, count: int) -> Index:
    """About `count` features of positive score: the best overall, and the best of each stretch.

    The best overall often belong to one cluster, and would all lead to the same component.
    """
    if count >= np.count_nonzero(scores):
        return np.flatnonzero(scores)
    chosen = largest(scores, (count + 1) // 2, ROUGH_TIE)
    length = -(-len(scores) // max(1, count // 2))
    stretches = np.pad(scores * ~chosen, (0, -len(scores) % length)).reshape(-1, length)
    chosen[first_largest(stretches, ROUGH_TIE) + length * np.arange(len(stretches))] = True
    return np.flatnonzero(chosen & (scores > 0))


def _scan(operator: Operator, features: Index, sizes: Index) -> Floats:
    """Sum the largest squared slopes of all features on each of `features`."""
    promise = np.empty((len(features), len(sizes)))
    height = 1 << 18
    for part in blocks(len(features), operator.size, max(height, 16 * operator.size)):
        rows = operator.rows(features[part])
        lengths = np.sqrt(dots(rows, rows))
        squares = np.empty(rows.shape, dtype=np.float32)
        np.divide(rows, lengths[:, None], out=squares, casting="same_kind")
        squares *= -squares
        squares.sort(axis=1)
        shares = -np.add.reduceat(squares, np.r_[0, sizes[:-1]], axis=1).cumsum(axis=1)
        promise[part] = shares * (lengths / operator.diagonal[features[part]])[:, None] ** 2
    return promise
