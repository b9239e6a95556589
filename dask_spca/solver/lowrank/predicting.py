"""What reconstruction needs of the model: the features outside a pool are to be predicted too."""

import numpy as np

from dask_spca._util.arrays import Floats, Index
from dask_spca.solver import tuning
from dask_spca.solver.eigen import descending_eigh
from dask_spca.solver.lowrank.model import Model
from dask_spca.solver.operators import Operator, gram
from dask_spca.solver.selection import unit
from dask_spca.solver.settings import TINY
from dask_spca.solver.variance import whitener


class WithOutside(Operator):
    """S on a pool, followed by a few stand-ins for all the other features.

    They are the principal components of those features in the model, so any score of the pool
    predicts as much of them as of the features.
    """

    def __init__(self, model: Model, pool: Index, inside: Operator) -> None:
        factor = model.low_rank.factor[pool]
        values, vectors = descending_eigh(model.gram - gram(factor))
        real = (values > 1e-12 * model.gram.trace()) & (len(pool) < len(model.diagonal))
        self.inside, self.variances = inside, values[real]
        self.border = np.sqrt(self.variances)[:, None] * vectors[real] @ factor.T
        self.diagonal = np.r_[inside.diagonal, self.variances]
        self.explicit_limit = inside.explicit_limit

    def work(self, n_nonzero: int) -> float:
        return self.inside.work(n_nonzero)

    def apply(self, vectors: Floats) -> Floats:
        own, others = np.hsplit(vectors, [self.inside.size])
        left = self.inside.apply(np.ascontiguousarray(own)) + others @ self.border
        return np.hstack([left, own @ self.border.T + others * self.variances])

    def rows(self, index: Index) -> Floats:
        size = self.inside.size
        rows, own = np.zeros((len(index), self.size)), index < size
        rows[own, :size] = self.inside.rows(index[own])
        rows[own, size:] = self.border[:, index[own]].T
        rows[~own, :size] = self.border[index[~own] - size]
        rows[~own, index[~own]] = self.diagonal[index[~own]]
        return rows

    def submatrix(self, index: Index) -> Floats:
        return self.rows(index)[:, index]


def predictive_pulls(model: Model, loadings: Floats) -> Floats:
    """Each feature's covariance with what the scores miss of their targets, for its noise."""
    missed = np.maximum(model.diagonal - model.low_rank.diagonal, 0)
    product = model.low_rank.apply(loadings) + loadings * missed
    known = whitener(loadings @ product.T) @ product
    targets = unit(known)
    left = model.low_rank.apply(targets) - (targets @ known.T) @ known
    return np.asarray(left / np.sqrt(missed + tuning.STILL_UNKNOWN * model.diagonal + TINY))
