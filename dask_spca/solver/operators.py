"""The covariance as the solver sees it: products, rows and submatrices.

Inside the solver a vector is a row, so that sorting and selecting run along contiguous memory.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import scipy.sparse

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca._util.machine import blas_threads
from dask_spca.solver import tuning
from dask_spca.solver.settings import FLOAT64_SLACK, rank_tolerance


def blocks(length: int, width: int, entries: int = tuning.CACHED) -> Iterator[slice]:
    """Cut `length` rows of `width` into slices of about `entries`."""
    height = max(1, entries // max(1, width))
    return (slice(start, start + height) for start in range(0, length, height))


def embed(vectors: Floats, index: Index, size: int) -> Floats:
    """Vectors over the features `index` as vectors over all `size` features."""
    whole = np.zeros((*vectors.shape[:-1], size))
    whole[..., index] = vectors
    return whole


def gram(factor: Floats) -> Floats:
    """`factor.T @ factor` in float64, without a float64 copy of `factor`."""
    total = np.zeros((factor.shape[1],) * 2)
    for rows in blocks(len(factor), factor.shape[1], 4 * tuning.CACHED):
        block = np.asarray(factor[rows], dtype=np.float64)
        total += block.T @ block
    return total


def _times(vectors: Floats, matrix: Floats, threads: int | None = None) -> Floats:
    """`vectors @ matrix` in the matrix's precision, reading only the rows needed if that pays."""
    # In entries read: a sparse product has a set-up, and a dense one shares its reads.
    saving = matrix.size * (0.4 + len(vectors) / 14) - 1e5
    if saving > 0 and np.count_nonzero(nonzero := vectors != 0) * matrix.shape[1] < saving:
        flat, width = np.flatnonzero(nonzero), vectors.shape[1]
        row_starts = np.searchsorted(flat, width * np.arange(len(vectors) + 1))
        parts = vectors.take(flat).astype(matrix.dtype), flat % width, row_starts
        return np.asarray(scipy.sparse.csr_array(parts, shape=vectors.shape) @ matrix)
    vectors = vectors.astype(matrix.dtype, copy=False)
    if threads is None or matrix.size < 4 * tuning.PANEL:
        return vectors @ matrix

    def times(columns: slice) -> Floats:
        with blas_threads(1):
            return vectors @ matrix[:, columns]

    with ThreadPoolExecutor(threads) as pool:
        return np.hstack([*pool.map(times, blocks(matrix.shape[1], len(matrix), tuning.PANEL))])


class Operator(ABC):
    """A symmetric positive semidefinite matrix S."""

    diagonal: Floats
    explicit_limit: int  # the largest submatrix worth forming
    threads: int | None = None  # for large products, in place of BLAS's own
    stored = False  # whether the entries are read from memory, not computed

    @property
    def size(self) -> int:
        return len(self.diagonal)

    def product(self, block: Floats) -> Floats:
        """`S @ block`."""
        return self.apply(np.ascontiguousarray(block.T, dtype=np.float64)).T

    def restrict(self, index: Index) -> "Operator":
        """S over the sorted features `index`, in whichever form is cheapest to apply."""
        if len(index) <= self.explicit_limit:
            return Dense(self.submatrix(index), np.ones(len(index)))
        return self if len(index) == self.size else self.narrow(index)

    def narrow(self, index: Index) -> "Operator":
        """S over the features `index`, without forming the submatrix."""
        return _Window(self, index)

    @cached_property
    def rough(self) -> "Operator":
        return Rough(self)

    def worth_roughening(self, size: int, variance: float) -> bool:
        """Whether a `Rough` copy of `size` features is faster, and resolves this `variance`."""
        resolved = variance > tuning.ROUGH_RANGE * self.diagonal.max()
        return bool(self.stored and size > tuning.DENSE_COPY and resolved)

    def rounding(self, eps: float) -> Floats:
        """For each feature, the variance that rounding could account for."""
        return rank_tolerance(eps) * self.diagonal

    def step_work(self, n_nonzero: int) -> float:
        """The cost of a whole step for one vector: the product, and choosing among its entries."""
        return self.work(n_nonzero) + tuning.SELECTION_WORK * self.size

    @abstractmethod
    def work(self, n_nonzero: int) -> float:
        """The cost of applying S to one vector of a batch, in entries read from memory."""

    @abstractmethod
    def apply(self, vectors: Floats) -> Floats:
        """`vectors @ S`, skipping zeros where that pays."""

    @abstractmethod
    def rows(self, index: Index) -> Floats:
        """`S[index]`, as a new array."""

    @abstractmethod
    def submatrix(self, index: Index) -> Floats:
        """`S[index][:, index]`, as a new array."""


class Dense(Operator):
    """`diag(scale) @ matrix @ diag(scale)`. The matrix is only ever read."""

    stored = True

    def __init__(self, matrix: Floats, scale: Floats, threads: int | None = None) -> None:
        self.threads = threads
        self.matrix = np.ascontiguousarray(matrix.T if matrix.flags.f_contiguous else matrix)
        self.scale = np.asarray(scale, dtype=np.float64)
        self.diagonal = matrix.diagonal() * self.scale**2
        self.explicit_limit = max(tuning.DENSE_COPY, self.size // 3)

    def work(self, n_nonzero: int) -> float:
        return self.size * min(n_nonzero, self.size / tuning.BLAS_SPEEDUP)

    def apply(self, vectors: Floats) -> Floats:
        result = _times(vectors * self.scale, self.matrix, self.threads)
        result *= self.scale
        return result

    def rows(self, index: Index) -> Floats:
        rows = self.matrix[index]
        rows *= self.scale
        rows *= self.scale[index, None]
        return rows

    def submatrix(self, index: Index) -> Floats:
        block = np.empty((len(index), len(index)))
        for row, feature in zip(block, index.tolist(), strict=True):
            self.matrix[feature].take(index, out=row, mode="clip")
        block *= self.scale[index]
        block *= self.scale[index, None]
        return block


class Factored(Operator):
    """`factor @ factor.T`, multiplied in the factor's own precision."""

    def __init__(self, factor: Floats) -> None:
        self.factor = np.ascontiguousarray(factor)
        self.diagonal = np.einsum("ij,ij->i", factor, factor, dtype=np.float64)
        self.explicit_limit = max(tuning.SMALL, min(2 * self.factor.shape[1], tuning.FACTORED_COPY))

    @cached_property
    def gram(self) -> Floats:
        return gram(self.factor)

    def narrow(self, index: Index) -> Operator:
        return Factored(self.factor[index]) if 2 * len(index) <= self.size else _Window(self, index)

    def work(self, n_nonzero: int) -> float:
        return self.factor.size / tuning.BLAS_SPEEDUP

    def apply(self, vectors: Floats) -> Floats:
        return np.asarray(_times(vectors, self.factor) @ self.factor.T, dtype=np.float64)

    def rows(self, index: Index) -> Floats:
        return np.asarray(self.factor[index] @ self.factor.T, dtype=np.float64)

    def submatrix(self, index: Index) -> Floats:
        return gram(self.factor[index].T)


class _Derived(Operator):
    """An operator that costs what its base costs."""

    def __init__(self, base: Operator, diagonal: Floats) -> None:
        self.base, self.diagonal, self.explicit_limit = base, diagonal, base.explicit_limit
        self.stored, self.threads = base.stored, base.threads

    def work(self, n_nonzero: int) -> float:
        return self.base.work(n_nonzero)


class _Window(_Derived):
    """Some features of a base that is too large to copy."""

    def __init__(self, base: Operator, index: Index) -> None:
        super().__init__(base, base.diagonal[index])
        self.index = index

    def narrow(self, index: Index) -> Operator:
        return self.base.narrow(self.index[index])

    def apply(self, vectors: Floats) -> Floats:
        return self.base.apply(embed(vectors, self.index, self.base.size)).take(self.index, axis=1)

    def rows(self, index: Index) -> Floats:
        return self.base.rows(self.index[index]).take(self.index, axis=1)

    def submatrix(self, index: Index) -> Floats:
        return self.base.submatrix(self.index[index])


class Rough(_Derived):
    """A base whose products come from a float32 copy, which is faster to read."""

    def __init__(self, base: Operator) -> None:
        super().__init__(base, base.diagonal)
        self._unit = np.float64(base.diagonal.max())
        self._matrix = np.empty((self.size, self.size), np.float32)
        for rows in blocks(self.size, self.size):
            np.divide(base.rows(np.arange(self.size)[rows]), self._unit, out=self._matrix[rows])

    def apply(self, vectors: Floats) -> Floats:
        return np.asarray(_times(vectors, self._matrix, self.threads) * self._unit)

    def rows(self, index: Index) -> Floats:
        return self.base.rows(index)

    def submatrix(self, index: Index) -> Floats:
        return self.base.submatrix(index)


class Updated(_Derived):
    """`base + sign * terms.T @ terms`, with zero rows and columns outside `keep`."""

    def __init__(self, base: Operator, terms: Floats, sign: int, keep: Mask) -> None:
        super().__init__(base, (base.diagonal + sign * np.einsum("ij,ij->j", terms, terms)) * keep)
        self.terms, self.sign, self.keep, self._dropped = terms, sign, keep, np.flatnonzero(~keep)

    def narrow(self, index: Index) -> Operator:
        return Updated(self.base.narrow(index), self.terms[:, index], self.sign, self.keep[index])

    def rounding(self, eps: float) -> Floats:
        # The terms are float64 whatever the base's precision.
        added: Floats = (self.terms**2).sum(axis=0)
        return self.base.rounding(eps) + FLOAT64_SLACK * added

    def apply(self, vectors: Floats) -> Floats:
        vectors = vectors * self.keep if len(self._dropped) else vectors
        return self._update(self.base.apply(vectors), vectors @ self.terms.T)

    def rows(self, index: Index) -> Floats:
        rows = self._update(self.base.rows(index), self.terms[:, index].T)
        rows[~self.keep[index]] = 0
        return rows

    def _update(self, rows: Floats, weights: Floats) -> Floats:
        if len(self.terms):
            rows += np.dot(self.sign * weights, self.terms)
        rows[:, self._dropped] = 0
        return rows

    def submatrix(self, index: Index) -> Floats:
        block, terms, dropped = self.base.submatrix(index), self.terms[:, index], ~self.keep[index]
        block += np.dot(self.sign * terms.T, terms)
        block[dropped] = block[:, dropped] = 0
        return block


class Ridged(_Derived):
    """`base + diag(ridge)`."""

    def __init__(self, base: Operator, ridge: Floats) -> None:
        super().__init__(base, base.diagonal + ridge)
        self.ridge = ridge

    def narrow(self, index: Index) -> Operator:
        return Ridged(self.base.narrow(index), self.ridge[index])

    def apply(self, vectors: Floats) -> Floats:
        product = self.base.apply(vectors)
        product += vectors * self.ridge
        return product

    def rows(self, index: Index) -> Floats:
        rows = self.base.rows(index)
        rows[np.arange(len(index)), index] = self.diagonal[index]
        return rows

    def submatrix(self, index: Index) -> Floats:
        block = self.base.submatrix(index)
        np.fill_diagonal(block, self.diagonal[index])
        return block


class Patched(_Derived):
    """`base`, with the entries of `block`, which is overwritten, on the sorted features `index`."""

    def __init__(self, base: Operator, index: Index, block: Floats) -> None:
        block -= base.submatrix(index)
        super().__init__(base, base.diagonal + embed(block.diagonal(), index, base.size))
        self.index, self._change = index, block

    def apply(self, vectors: Floats) -> Floats:
        product = self.base.apply(vectors)
        product[:, self.index] += _times(vectors[:, self.index], self._change)
        return product

    def rows(self, index: Index) -> Floats:
        rows, (here, there) = self.base.rows(index), self._patched(index)
        rows[np.ix_(here, self.index)] += self._change[there]
        return rows

    def submatrix(self, index: Index) -> Floats:
        block, (here, there) = self.base.submatrix(index), self._patched(index)
        block[np.ix_(here, here)] += self._change[np.ix_(there, there)]
        return block

    def _patched(self, index: Index) -> tuple[Index, Index]:
        """The places of the patched features, in `index` and in the patch."""
        here = np.flatnonzero(np.isin(index, self.index))
        return here, np.searchsorted(self.index, index[here])


def plus_outer(operator: Operator, vector: Floats) -> Operator:
    """`operator + outer(vector, vector)`, which turns a covariance into second moments."""
    terms = np.asarray(vector, dtype=np.float64)[None]
    return Updated(operator, terms, 1, np.ones(operator.size, dtype=bool))
