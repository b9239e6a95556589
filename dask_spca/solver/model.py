"""What the passes have shown so far of a covariance too large to hold."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dask_spca._util.arrays import Floats, Index
from dask_spca.solver.eigen import descending_eigh
from dask_spca.solver.nystrom import extend_model
from dask_spca.solver.operators import Dense, Factored, Operator, Ridged, gram


@dataclass(frozen=True)
class Model:
    """A low-rank lower bound on S, its exact diagonal, and its exact block on a working set."""

    low_rank: Factored
    diagonal: Floats
    subset: Index
    block: Floats
    eps: float

    @classmethod
    def of(cls, factor: Floats, diagonal: Floats, eps: float) -> "Model":
        factor[diagonal <= 0] = 0
        return cls(Factored(factor), diagonal, np.empty(0, dtype=np.intp), np.empty((0, 0)), eps)

    @cached_property
    def gram(self) -> Floats:
        return gram(self.low_rank.factor)

    def eigenvalues(self, count: int) -> Floats:
        """The largest eigenvalues of the low-rank part."""
        values = np.maximum(descending_eigh(self.gram)[0][:count], 0)
        return np.pad(values, (0, count - len(values)))

    def principal_factor(self, rank: int) -> Floats:
        """The best factor with at most `rank` columns. They are scaled eigenvectors."""
        factor = self.low_rank.factor
        return factor @ descending_eigh(self.gram)[1][:rank].T.astype(factor.dtype)

    def extended(self, probes: Floats, products: Floats, max_rank: int) -> "Model":
        """The model made exact on `probes`. Its weakest directions make room if need be."""
        factor = self.low_rank.factor
        room = max(max_rank - probes.shape[1], max_rank // 2)
        if factor.shape[1] > room:
            factor = self.principal_factor(room)
        factor = extend_model(factor, probes, products, self.eps)
        factor[self.diagonal <= 0] = 0
        return replace(self, low_rank=Factored(factor))

    def covers(self, features: Index) -> bool:
        """Whether the working set holds all of `features`."""
        return bool(np.isin(features, self.subset).all())

    def exact(self) -> Operator:
        """S on the working set."""
        return Dense(self.block, (self.diagonal[self.subset] > 0).astype(np.float64))

    def lower_bound(self, pool: Index) -> Operator:
        """The low-rank part on `pool`. Whatever gains on it gains at least as much on S."""
        return self.low_rank.restrict(pool)

    def estimate(self, pool: Index) -> Operator:
        """The best guess at S on `pool`: the low-rank part, with each exact entry put in."""
        missed = np.maximum(self.diagonal[pool] - self.low_rank.diagonal[pool], 0)
        operator = Ridged(self.low_rank.restrict(pool), missed)
        _, here, there = np.intersect1d(pool, self.subset, assume_unique=True, return_indices=True)
        if not len(here):
            return operator
        matrix = operator.submatrix(np.arange(len(pool)))
        matrix[np.ix_(here, here)] = self.exact().submatrix(there)
        return Dense(matrix, np.ones(len(pool)))
