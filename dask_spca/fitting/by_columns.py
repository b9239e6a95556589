"""Products with the covariance from blocks of columns: long time series of small tiles.

Those give either scores Z V or products Z'U, so a product with the covariance can take two passes.
"""

import numpy as np

from dask_spca._util.arrays import Floats, Index
from dask_spca.fitting.cross_products import NO_FEATURES, CrossProducts
from dask_spca.passes.running.run import Runner
from dask_spca.reductions.probes import ColumnProbe, ColumnProbePass
from dask_spca.reductions.sketch import ColumnSketchPass, Sketching
from dask_spca.solver import orthonormal
from dask_spca.solver.lowrank.survey import Survey


class ByColumns(CrossProducts):
    dense_probes_cost_two = True

    def __init__(
        self, runner: Runner, how: Sketching, weights: Floats, standardize: bool, n_largest: int
    ) -> None:
        n_rows = runner.table.n_rows
        sketch = runner.run(
            ColumnSketchPass(
                **vars(how),
                n_rows=n_rows,
                weights=weights,
                standardize=standardize,
                n_largest=n_largest,
            )
        )
        super().__init__(runner, sketch.means, sketch.squares, how)
        self._sketch = sketch.product
        self._basis: Floats = np.zeros((n_rows, 0))
        if self.design and self.effects:
            self._basis = self.effects.basis(self.design) * sketch.filled[:, None]
        columns = sketch.largest.columns
        order = np.argsort(columns)
        order = order[np.isin(columns[order], self.in_use)]
        self._subset = np.searchsorted(self.in_use, columns[order])
        self._gathered = self._residuals(sketch.largest.series[order].T.astype(float))
        self._measured: Floats = np.zeros((len(self.in_use), 0))
        self._measurements = self._measured

    def nominated(self) -> tuple[Index, Floats]:
        return self._subset, self._gathered.T @ self._gathered

    def survey(self, scale: Floats, vectors: Floats, max_rank: int) -> Survey:
        basis = orthonormal(self._residuals(self._sketch), max_rank)
        scores = self._gathered @ vectors[self._subset]
        lengths = np.linalg.norm(scores, axis=0)
        found, rank = self._pass(np.hstack([basis, scores / lengths])), basis.shape[1]
        self._measured = vectors
        self._measurements = (
            self._products(found, np.dtype(np.float64), slice(rank, None)) * lengths
        )
        factor = self._products(found, self._model_dtype(scale), slice(rank))
        factor *= scale[:, None]
        eps = float(np.finfo(self.runner.table.dtype).eps)
        return Survey.of(factor, self.squares * scale**2, eps)

    def recall(self, vectors: Floats) -> Floats | None:
        same = np.array([(vector == self._measured.T).all(axis=1) for vector in vectors.T])
        return self._measurements[:, same.argmax(axis=1)] if same.any(axis=1).all() else None

    def probe(self, vectors: Floats, subset: Index) -> tuple[Floats, Floats]:
        support = np.flatnonzero(vectors.any(axis=1))
        if np.isin(support, self._subset).all():
            scores: Floats = self._gathered @ vectors[self._subset]
        else:
            vectors, lengths = self._normalised(vectors)
            scores = self._residuals(self._pass(vectors=vectors, features=support).scores * lengths)
        lengths = np.linalg.norm(scores, axis=0)
        lengths[lengths == 0] = 1
        found = self._pass(
            scores / lengths, subset=subset, features=None if len(support) else subset
        )
        order = np.argsort(
            np.concatenate([NO_FEATURES, *(f[np.isin(f, subset)] for f in found.features)])
        )
        gathered = np.hstack([np.zeros((len(scores), 0)), *found.gathered])[:, order]
        self._subset, self._gathered = subset, self._residuals(gathered)
        return self._products(
            found, np.dtype(np.float64)
        ) * lengths, self._gathered.T @ self._gathered

    def _pass(
        self,
        scores: Floats | None = None,
        vectors: Floats | None = None,
        subset: Index = NO_FEATURES,
        features: Index | None = None,
    ) -> ColumnProbe:
        """A pass that reads only the chunks of `features`, if they are given."""
        scores = np.zeros((self.runner.table.n_rows, 0)) if scores is None else scores
        vectors = np.zeros((len(self.in_use), 0), self.dtype) if vectors is None else vectors
        chosen = np.isin(np.arange(len(self.in_use)), subset)
        probing = ColumnProbePass(
            self.in_use, self.shift, scores.astype(self.dtype), vectors, chosen
        )
        found = self.runner.run(probing, self._columns(features))
        nothing = np.zeros((0, scores.shape[1]))
        return (
            found if found.products else ColumnProbe((NO_FEATURES,), (nothing,), (), found.scores)
        )

    def _residuals(self, values: Floats) -> Floats:
        """Of columns that have a value for every row."""
        centred: Floats = values - values.mean(axis=0)
        centred -= self._basis @ (self._basis.T @ centred)
        return centred

    def _products(
        self, found: ColumnProbe, dtype: np.dtype[np.floating], which: slice = slice(None)
    ) -> Floats:
        products = np.zeros((len(self.in_use), found.products[0][:, which].shape[1]), dtype)
        for features, values in zip(found.features, found.products, strict=True):
            products[features] = values[:, which]
        return products
