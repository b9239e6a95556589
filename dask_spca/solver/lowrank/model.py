"""What the passes have shown so far of a covariance too large to hold."""

from dataclasses import dataclass, replace

import numpy as np

from dask_spca._util.arrays import Floats, Index
from dask_spca.solver import tuning
from dask_spca.solver.eigen import descending_eigh, whitening
from dask_spca.solver.operators import Dense, Factored, Operator, Patched, Ridged, blocks
from dask_spca.solver.settings import TINY, rank_tolerance


@dataclass(frozen=True)
class Model:
    """A low-rank lower bound on S, its exact diagonal, and its exact block on a working set."""

    low_rank: Factored
    diagonal: Floats
    subset: Index
    block: Floats
    eps: float
    stray: Floats | None = None  # the squared length of each row that the first model missed
    n_samples: float = np.inf

    @classmethod
    def of(cls, factor: Floats, diagonal: Floats, eps: float) -> "Model":
        factor[diagonal <= 0] = 0
        return cls(Factored(factor), diagonal, np.empty(0, dtype=np.intp), np.empty((0, 0)), eps)

    @property
    def gram(self) -> Floats:
        return self.low_rank.gram

    def reach(self, size: int) -> Floats:
        """For each feature, the most variance that the model allows a component that holds it."""
        return (size - 1) * self.low_rank.diagonal + self.diagonal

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

    def exact(self) -> Operator:
        """S on the working set."""
        return Dense(self.block, (self.diagonal[self.subset] > 0).astype(np.float64))

    def outline(self, pool: Index) -> Operator:
        """The low-rank part on `pool`, with the exact diagonal."""
        missed = np.maximum(self.diagonal[pool] - self.low_rank.diagonal[pool], 0)
        return Ridged(self.low_rank.restrict(pool), missed)

    def estimate(self, pool: Index) -> Operator:
        """The best guess at S on `pool`: the low-rank part, with each exact entry put in."""
        operator = self.outline(pool)
        _, here, there = np.intersect1d(pool, self.subset, assume_unique=True, return_indices=True)
        if not len(here):
            return operator
        block = self.exact().submatrix(there)
        # The plan has room for a few matrices of the working set's size, and for no larger one.
        if len(pool) > max(tuning.FACTORED_COPY, len(self.subset)):
            return Patched(operator, here, block)
        matrix = operator.submatrix(np.arange(len(pool)))
        matrix[np.ix_(here, here)] = block
        return Dense(matrix, np.ones(len(pool)))


def extend_model(factor: Floats, probes: Floats, products: Floats, eps: float) -> Floats:
    """Add columns to `factor`, so that `factor @ factor.T` is exact on `probes` and stays below S.

    This is Nystrom's approximation of what the factor misses, from `products = S @ probes`. Blocks
    of rows are multiplied in the precision of their entries and summed in float64. The result has
    the dtype of `factor`.
    """
    rank, width = factor.shape[1], probes.shape[1]
    if not width:
        return factor
    dtype = np.result_type(factor, probes, products)
    parts = list(blocks(len(factor), rank + width))
    overlap, covariance = np.zeros((rank, width)), np.zeros((width, width))
    for rows in parts:
        block = np.asarray(probes[rows], dtype)
        overlap += factor[rows].T @ block
        covariance += block.T @ products[rows]
    scale = _scales(factor, probes, products, covariance.diagonal())
    missed = (covariance + covariance.T) / 2 - overlap.T @ overlap
    whiten = whitening(missed / np.outer(scale, scale), rank_tolerance(eps))
    whiten = np.asfortranarray(whiten[:, ::-1]) / scale[:, None]
    whiten, known = whiten.astype(dtype), (overlap @ whiten).astype(dtype)
    extended = np.empty((len(factor), rank + whiten.shape[1]), dtype=factor.dtype)
    for rows in parts:
        extended[rows, :rank] = factor[rows]
        extended[rows, rank:] = products[rows] @ whiten - factor[rows] @ known
    return extended


def _scales(factor: Floats, probes: Floats, products: Floats, variances: Floats) -> Floats:
    """The size against which each probe's rounding is judged.

    A probe's own variance may be 0 while the features that it sums are large. So their variances,
    as far as the model and the products show them, count too.
    """
    lengths = np.maximum(np.einsum("ij,ij->j", probes, probes, dtype=np.float64), TINY)
    steepest = np.max(variances / lengths, initial=TINY)
    summed = np.zeros(len(lengths))
    for rows in blocks(len(factor), factor.shape[1] + len(lengths)):
        seen = np.square(products[rows], dtype=np.float64) @ (1 / lengths) / len(lengths) / steepest
        summed += (seen + np.vecdot(factor[rows], factor[rows])) @ probes[rows] ** 2
    scales: Floats = np.sqrt(np.maximum(variances, 0) + summed)
    return np.where(scales > 0, scales, 1)
