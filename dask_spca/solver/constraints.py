"""What a loading is allowed to be. Only this module knows what `nonnegative` asks."""

from dataclasses import dataclass

import numpy as np

from dask_spca._util.arrays import Array, Floats
from dask_spca.options import SolverOptions


@dataclass(frozen=True)
class Constraint:
    """The signs that loadings may take, and whether components may share a feature."""

    any_sign: bool
    disjoint: bool

    @classmethod
    def of(cls, options: SolverOptions) -> "Constraint":
        return cls(not options.nonnegative, options.disjoint)

    def project(self, vectors: Floats) -> Floats:
        """The nearest vectors whose signs are allowed."""
        return vectors if self.any_sign else np.maximum(vectors, 0)

    def strength(self, vectors: Floats) -> Floats:
        """The size of each entry, as far as a loading may follow it."""
        return np.abs(vectors) if self.any_sign else self.project(vectors)

    def forbids(self, vectors: Floats) -> Array:
        """Whether each row has an entry of a sign that is not allowed."""
        return np.asarray((self.project(vectors) != vectors).any(axis=-1))

    def least_squares(self, matrix: Floats, target: Floats) -> Floats:
        """The non-negative `x` that brings `matrix @ x` nearest to `target`."""
        from scipy.optimize import nnls  # slow to import

        lengths = np.linalg.norm(matrix, axis=0)
        length = np.linalg.norm(target) or 1
        weights = nnls(matrix / lengths, target / length, maxiter=30 * len(lengths))[0]
        return np.asarray(weights / lengths * length)

    def orientations(self, rows: Floats) -> Floats:
        """The rows, and their negatives too if sign matters."""
        return rows if self.any_sign else np.vstack([rows, -rows])
