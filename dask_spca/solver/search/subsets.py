"""The few features whose best scores reconstruct most of all the others.

With `B` the covariance that is left and `A` a subset, the best `rank` scores reconstruct the sum
of the leading eigenvalues of `B[:, A] inv(B[A, A]) B[A, :]`. Its eigenvectors are the targets. With
the targets held, choosing `A` is subset selection for a regression, whose gains have closed forms;
and whatever gains on the targets gains at least as much on the whole.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca.solver import tuning
from dask_spca.solver.eigen import descending_eigh
from dask_spca.solver.operators import Operator, blocks, embed
from dask_spca.solver.selection import first_largest, largest, ranking, unit
from dask_spca.solver.settings import ROUGH_TIE, TINY, Settings


class Basis(NamedTuple):
    """Uncorrelated unit scores that span some features, and all features' covariance with each."""

    features: Index
    mix: Floats
    covariance: Floats


class Subset(NamedTuple):
    """A basis with its best scores: their loadings, unit targets and reconstructed variance."""

    basis: Basis
    loadings: Floats
    targets: Floats
    value: float

    def rows(self) -> Floats:
        """Unit loadings over all features."""
        return unit(embed(self.loadings, self.basis.features, self.targets.shape[1]))


@dataclass(frozen=True)
class Subsets:
    """The search among the `usable` features for `rank` scores; only one, if signs are limited.

    `ridge` is added to each feature's variance, so that rounding cannot pass for information.
    """

    operator: Operator
    usable: Mask
    ridge: Floats
    rank: int
    settings: Settings

    def towards(self, targets: Floats, size: int) -> Subset:
        """Up to `size` features, each the best addition for predicting the targets."""
        pull = self.operator.apply(targets)
        return self._best(self._grown(np.empty(0, np.intp), targets, pull, size), pull)

    def around(self, vectors: Floats | Mask) -> Subset:
        """The best scores on the features that `vectors` use."""
        features, pull = np.flatnonzero(vectors.any(axis=0) & self.usable), vectors.astype(float)
        if not self.settings.constraint.any_sign:
            pull = self.operator.apply(unit(self.operator.apply(pull)))
        return self._best(features, pull)

    def improved(self, now: Subset, size: int, steps: int) -> Subset:
        """After up to `steps` exchanges."""
        for _ in range(steps):
            before, new = now.value, self._exchanged(now, size)
            if new.value > before * (1 + self.settings.tie):
                now = new
            if now.value <= before * (1 + self.settings.tol):
                break
        return now

    def best_of(self, field: list[Subset], size: int, steps: int) -> Subset:
        field = [self.improved(one, size, steps) for one in field]
        return field[int(first_largest(np.array([one.value for one in field]), self.settings.tie))]

    def _exchanged(self, now: Subset, size: int) -> Subset:
        """Drop the members that an outsider would best replace, and grow again."""
        features, pull = now.basis.features, self.operator.apply(now.targets)
        if len(features) < size:
            filled = self._best(self._grown(features, now.targets, pull, size), pull)
            if filled.value > now.value * (1 + max(self.settings.tol, self.settings.tie)):
                return filled
        if not now.value:
            return now
        gains, promise = self._swap_gains(now, pull)
        leavers = ranking(1 / (np.maximum(gains, 0) + TINY), self.settings.tie)
        count = min(int(np.count_nonzero(gains > 0)), -(-len(features) // tuning.REGROWN))
        count *= bool(gains.sum(where=gains > 0) > self.settings.tol * now.value / tuning.REGROWN)
        while count:
            grown = self._grown(np.delete(features, leavers[:count]), now.targets, pull, size)
            if (new := self._best(grown, pull)).value > now.value * (1 + self.settings.tie):
                return new
            count //= 4 if count > 3 else 2
        if len(features) <= tuning.EXACT_SWAP_SIZE and promise.any():
            new = self._best(self._best_swap(features, promise), pull)
            if new.value > now.value * (1 + self.settings.tie):
                return new
        return now if self.settings.constraint.any_sign else self._best(features, pull)

    def _basis(self, features: Index) -> Basis:
        rows = self.operator.rows(features)
        block = rows[:, features] + np.diag(self.ridge[features])
        try:
            mix = np.linalg.inv(np.linalg.cholesky(block))
        except np.linalg.LinAlgError:  # the other components have come to span one of them
            return self._basis(np.delete(features, np.abs(np.linalg.eigh(block)[1][:, 0]).argmax()))
        return Basis(features, mix, mix @ rows)

    def _best(self, features: Index, pull: Floats) -> Subset:
        """The best scores on `features`. If their signs are not allowed, the nearest to `pull`."""
        basis = self._basis(np.sort(features))
        scores = descending_eigh(basis.covariance @ basis.covariance.T)[1][: self.rank]
        loadings, constraint = scores @ basis.mix, self.settings.constraint
        loadings *= np.where(loadings.sum(axis=1, keepdims=True) < 0, -1, 1)
        if constraint.forbids(loadings).any():
            root = np.linalg.inv(basis.mix).T
            weights = constraint.least_squares(root, basis.mix @ pull[0, basis.features])
            kept = np.flatnonzero(weights)
            basis, loadings = self._basis(basis.features[kept]), weights[None, kept].astype(float)
            scores = unit(np.linalg.solve(basis.mix.T, loadings.T).T)
        explained = scores @ basis.covariance
        return Subset(basis, loadings, unit(explained), float(np.vdot(explained, explained)))

    def _unexplained(self, basis: Basis, targets: Floats, pull: Floats) -> tuple[Floats, Floats]:
        """Beyond the basis: each feature's covariance with the targets, and its variance."""
        known = basis.covariance
        left = self.operator.diagonal + self.ridge - np.einsum("ij,ij->j", known, known)
        left[~self.usable] = left[basis.features] = np.inf
        left[left < 2 * self.ridge] = np.inf
        return pull - (targets @ known.T) @ known, left

    def _grown(self, features: Index, targets: Floats, pull: Floats, size: int) -> Index:
        """Forward selection from `features`, until they are `size` or no other adds anything."""
        basis = self._basis(features)
        negligible = tuning.NEGLIGIBLE * np.vecdot(targets, pull).min(initial=np.inf)
        pull, left = self._unexplained(basis, targets, pull)
        chosen, floor = basis.features.tolist(), 2 * self.ridge
        known = np.empty((size, len(left)))
        known[: len(chosen)] = basis.covariance
        while (count := len(chosen)) < size:
            wanted = self.settings.constraint.project(pull)
            gains = np.einsum("ij,ij->j", wanted, wanted) / left
            best = int(first_largest(gains, self.settings.tie))
            if not gains[best] > max(negligible, 0):
                break
            row = self.operator.rows(np.array([best]))[0] - known[:count, best] @ known[:count]
            deviation = np.sqrt(left[best])
            known[count] = row = row / deviation
            pull -= pull[:, best, None] / deviation * row
            left -= row**2
            left[left < floor] = left[best] = np.inf
            chosen.append(best)
        return np.array(chosen, np.intp)

    def _swap_gains(self, now: Subset, pull: Floats) -> tuple[Floats, Floats]:
        """What each member's best replacement gains on the targets, and each outsider's promise."""
        basis = now.basis
        pull, left = self._unexplained(basis, now.targets, pull)
        # Row i is the unit score that only member i brings to the others.
        own = unit(np.ascontiguousarray(basis.mix.T))
        lost = own @ (basis.covariance @ now.targets.T)
        loss, best = np.vecdot(lost, lost), np.zeros(len(own))
        promise = np.where(np.isfinite(left), left, 0)
        for part in blocks(len(left), len(own)):
            freed, wanted = own @ basis.covariance[:, part], pull[:, part]
            if self.rank == 1:
                squares = self.settings.constraint.project(wanted + lost * freed) ** 2
            else:
                squares = freed * (2 * lost @ wanted + freed * loss[:, None]) + (wanted**2).sum(0)
            squares /= left[part] + freed**2
            best = np.maximum(best, squares.max(axis=1))
            promise[part] += squares.max(axis=0)
        return best - loss, promise

    def _best_swap(self, features: Index, promise: Floats) -> Index:
        """The best single swap, with the targets free: those of a few features cling to them."""
        entrants = np.flatnonzero(largest(promise, tuning.EXACT_ENTRANTS, ROUGH_TIE))
        pool, size = np.r_[features, entrants], len(features)
        rows = self.operator.rows(pool)
        rows /= np.sqrt(self.operator.diagonal[pool] + self.ridge[pool])[:, None]
        block = rows[:, pool] / np.sqrt(self.operator.diagonal[pool] + self.ridge[pool])
        np.fill_diagonal(block, 1)
        swaps = np.where(np.eye(size)[:, None], np.arange(size, len(pool))[:, None], range(size))
        swaps = swaps.reshape(-1, size)
        entries = swaps[:, :, None], swaps[:, None, :]
        mix = np.linalg.inv(np.linalg.cholesky(block[entries]))
        values = np.linalg.eigvalsh(mix @ (rows @ rows.T)[entries] @ mix.mT)[:, -self.rank :]
        return np.asarray(pool[swaps[first_largest(values.sum(axis=1), self.settings.tie)]])
