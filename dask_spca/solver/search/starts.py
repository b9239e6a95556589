"""Where to start the search: promising columns of the covariance, and its leading directions."""

from dataclasses import dataclass, replace

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask, scattered
from dask_spca.solver import tuning
from dask_spca.solver.eigen import descending_eigh, leading_pairs
from dask_spca.solver.operators import Operator, blocks
from dask_spca.solver.selection import first_largest, largest, oriented, unit
from dask_spca.solver.settings import ROUGH_TIE, Settings


class _Scan:
    """How much variance each column of the covariance promises, read only as far as needed.

    `promise[i, j]` is of the slopes of all features, each regressed on `features[i]`: it sums
    the `sizes[j]` largest squares.
    """

    def __init__(self, operator: Operator, prior: Floats, settings: Settings) -> None:
        self.operator, self.prior, self.settings = operator, prior, settings
        self.sizes = ladder(operator.size, 1.4)
        self.features: Index = np.empty(0, dtype=np.intp)
        self.promise: Floats = np.empty((0, len(self.sizes)))

    def neighbours(self, n_nonzero: int) -> Floats:
        """For each of `features`, the summed squared slopes of its best companions."""
        operator = self.operator
        if n_nonzero == 1:
            return np.zeros(len(self.features))
        least, most = np.divide(tuning.SCAN_WORK, operator.size)
        wanted = np.clip(tuning.SCAN_HITS * operator.size / n_nonzero, least, most)
        count = self.settings.afford(wanted, 16, operator.size)
        if count > 1.3 * len(self.features):
            new = np.setdiff1d(_sample(self.prior, count), self.features, assume_unique=True)
            self.features = np.concatenate([self.features, new])
            self.promise = np.vstack([self.promise, _promise(operator, new, self.sizes)])
        rung = np.abs(np.log(self.sizes / n_nonzero)).argmin()
        return np.maximum(self.promise[:, rung] - 1, 0)


@dataclass(frozen=True)
class Starts:
    """The sources of starts, computed once for every component and every support size.

    `directions` is a rough low-rank factor of what is left, found `age` components ago.
    """

    scan: _Scan
    directions: Floats
    age: int = 0

    @classmethod
    def of(cls, operator: Operator, settings: Settings) -> "Starts":
        directions = _directions(operator, settings)
        prior = (operator.diagonal + (directions**2).sum(axis=0)) * (operator.diagonal > 0)
        return cls(_Scan(operator, prior, settings), directions)

    def without(self, vector: Floats, deviation: float) -> "Starts":
        """The starts once `vector` is deflated. Its score adds a variance of `deviation**2`."""
        overlap = self.directions @ vector
        share = overlap / max(deviation, float(np.linalg.norm(overlap)), 1e-150)
        directions = self.directions - np.outer(share, share @ self.directions)
        return replace(self, directions=directions, age=self.age + 1)

    def renewed(self, operator: Operator, settings: Settings, age: int) -> "Starts":
        """The same with new directions, if `age` components may have used up the old."""
        if self.age < age:
            return self
        return replace(self, directions=_directions(operator, settings), age=0)

    def columns(self, operator: Operator, n_nonzero: int, count: int) -> Floats:
        """The `count` or so columns of what is left that promise most with `n_nonzero` entries."""
        left = np.maximum(operator.diagonal, 0)
        neighbours, scanned = self.scan.neighbours(n_nonzero), self.scan.features
        # Neighbours tend to have lost the same share of their variance as the feature has.
        neighbours *= left[scanned] / self.scan.operator.diagonal[scanned]
        expected = left.copy()
        # Exact for a group of like features, however weakly they correlate.
        expected[scanned] *= 1 + np.sqrt((n_nonzero - 1) * neighbours)
        chosen = np.union1d(_shortlist(expected, count), [first_largest(left, ROUGH_TIE)])
        return operator.rows(chosen)

    def leading(self, operator: Operator, count: int, settings: Settings) -> Floats:
        """Rough leading eigenvectors of what is left; with both signs, where sign matters."""
        directions = self.directions * (operator.diagonal > 0)
        mix = descending_eigh(directions @ directions.T)[1]
        leading = oriented(unit(mix[:count] @ directions), ROUGH_TIE)
        return settings.constraint.orientations(leading)


def ladder(top: int, ratio: float) -> Index:
    """Whole numbers from 1 to `top`, each about `ratio` times the last."""
    rungs = np.rint(ratio ** np.arange(np.log(top) / np.log(ratio) + 1))
    return np.union1d(np.minimum(rungs, top).astype(np.intp), [top])


def random_supports(usable: Mask, size: int, settings: Settings) -> Mask:
    """Extra starts, as rows, where the features are so few that their columns give too few."""
    count = tuning.RANDOM_SUPPORTS * (len(usable) <= tuning.FEW_FEATURES and settings.effort >= 1)
    draws = settings.rng.random((count, len(usable))) * usable
    return largest(draws, size, settings.tie) if count else draws > 0


def _directions(operator: Operator, settings: Settings) -> Floats:
    start = settings.rng.standard_normal((tuning.DIRECTIONS, operator.size))
    pairs = leading_pairs(operator, start, tol=1e-2, max_iter=tuning.DIRECTION_STEPS)
    return np.asarray(pairs.vectors * np.sqrt(np.maximum(pairs.values, 0))[:, None])


def _sample(scores: Floats, count: int) -> Index:
    """About `count` features of positive score: a shortlist, and as many taken blindly.

    Features of little variance can make a strong pattern together, and no score shows which.
    """
    chosen = _shortlist(scores, (count + 1) // 2)
    others = np.setdiff1d(np.flatnonzero(scores), chosen, assume_unique=True)
    if len(others) > count // 2:
        others = others[scattered(count // 2, len(others))]
    return np.union1d(chosen, others)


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


def _promise(operator: Operator, features: Index, sizes: Index) -> Floats:
    """Sum the largest squared slopes of all features on each of `features`."""
    promise = np.empty((len(features), len(sizes)))
    for part in blocks(len(features), operator.size, max(1 << 18, 16 * operator.size)):
        rows = operator.rows(features[part])
        lengths = np.sqrt(np.vecdot(rows, rows))
        squares = np.empty(rows.shape, dtype=np.float32)
        np.divide(rows, lengths[:, None], out=squares, casting="same_kind")
        squares *= -squares
        squares.sort(axis=1)
        shares = -np.add.reduceat(squares, np.r_[0, sizes[:-1]], axis=1).cumsum(axis=1)
        promise[part] = shares * (lengths / operator.diagonal[features[part]])[:, None] ** 2
    return promise
