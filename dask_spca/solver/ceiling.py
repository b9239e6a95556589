"""The variance that `keep_variance` refers to, when the search sees only some of the features."""

from dataclasses import dataclass

import numpy as np

from dask_spca._util.arrays import Floats, Index
from dask_spca.options import SolverOptions
from dask_spca.solver.components import Problem
from dask_spca.solver.eigen import descending_eigh
from dask_spca.solver.model import Model
from dask_spca.solver.operators import Factored, Operator, gram
from dask_spca.solver.variance import decorrelate

# Non-negative loadings need the features themselves, so beyond this many a sample stands in.
_MAX_FEATURES = 30_000


@dataclass(frozen=True)
class ModelCeiling:
    """What a component over all features would add to earlier ones on `pool`, by the model."""

    model: Model
    pool: Index
    operator: Operator
    options: SolverOptions

    def __call__(self, earlier: list[Floats]) -> float:
        factor = self.model.low_rank.factor
        loadings = np.reshape(earlier, (len(earlier), len(self.pool)))
        taken = self.pool[loadings.any(axis=0) & self.options.disjoint]
        left = self._deflation(loadings)
        if not self.options.nonnegative:
            free = self.model.gram - gram(factor[taken])
            return float(np.linalg.eigvalsh(left.T @ free @ left).max(initial=0))
        others = np.setdiff1d(np.arange(len(factor)), self.pool, assume_unique=True)
        stride = 1 + len(others) // _MAX_FEATURES
        rows = [factor[np.setdiff1d(self.pool, taken)], stride**0.5 * factor[others[::stride]]]
        return self._best_nonnegative(Factored(np.vstack(rows) @ left.astype(factor.dtype)))

    def _deflation(self, loadings: Floats) -> Floats:
        """The matrix that turns the model's factor into that of what `loadings` leave."""
        used = np.flatnonzero(loadings.any(axis=0))
        overlap = loadings[:, used] @ self.model.low_rank.factor[self.pool[used]]
        if len(loadings):
            adjusted, unmix = decorrelate(loadings @ self.operator.apply(loadings).T)
            overlap = unmix @ overlap / np.sqrt(np.where(adjusted > 0, adjusted, np.inf))[:, None]
        values, vectors = descending_eigh(np.eye(overlap.shape[1]) - overlap.T @ overlap)
        root: Floats = vectors.T * np.sqrt(np.maximum(values, 0))
        return root

    def _best_nonnegative(self, operator: Operator) -> float:
        if not operator.diagonal.any():
            return 0
        options = SolverOptions(n_components=1, l2=1, nonnegative=True, tol=1e-5)
        best = Problem.of(operator, options, self.model.eps, effort=0.2).solve(options).loadings
        return float(np.vdot(best, operator.product(best)))
