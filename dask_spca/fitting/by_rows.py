"""Products with the covariance from blocks of rows, which give Z'Z V in one pass."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dask_spca._util.arrays import Floats, Index
from dask_spca.fitting.cross_products import NO_FEATURES, CrossProducts
from dask_spca.passes.running.run import Runner
from dask_spca.reductions.probes import RowProbe, RowProbePass
from dask_spca.reductions.products import add_product, mirror
from dask_spca.reductions.sketch import Sketching
from dask_spca.reductions.survey import Questions, SurveyPass
from dask_spca.solver import extend_model, orthonormal
from dask_spca.solver.eigen import whitening
from dask_spca.solver.lowrank.survey import Survey
from dask_spca.solver.operators import blocks
from dask_spca.solver.settings import rank_tolerance
from dask_spca.table.grid import Box


class ByRows(CrossProducts):
    """After a survey of all samples or, for a scout, of some `boxes` of them."""

    dense_probes_cost_two = False

    def __init__(
        self, runner: Runner, how: Sketching, asked: Questions | None, boxes: Sequence[Box] = ()
    ) -> None:
        found = runner.run(SurveyPass(**vars(how), asked=asked), boxes=boxes)
        super().__init__(runner, found.means, found.squares, how)
        some = slice(None) if self._columns() is None else self.in_use
        self._product, self._subset, self._whole = found.product[some], NO_FEATURES, None
        self._block, self.exact = found.block, False
        if asked is None:
            return
        self._vectors, self._n_random = asked.vectors[some], asked.n_random
        gappy, used = found.means.gappy, np.isin(asked.subset, self.in_use)
        self.exact = not (gappy[self.in_use].any() or asked.vectors[gappy].any())
        self._subset = np.searchsorted(self.in_use, asked.subset[used])
        if asked.whole:
            self._whole = self._product[:, asked.vectors.shape[1] + np.flatnonzero(used)]
            self._block = self._whole[self._subset]
        elif not used.all():
            self._block = found.block[np.ix_(used, used)]

    def ask_again(self, asked: Questions) -> None:
        """An exact survey, now that the means which fill the gaps are known."""
        self._vectors, self._n_random = (
            asked.vectors[self.in_use].astype(self.dtype),
            asked.n_random,
        )
        self._subset, self._whole = np.searchsorted(self.in_use, asked.subset), None
        found = self._pass(self._vectors, self._subset, self.dtype)
        self._product, self._block = found.product, self._centred(found.upper, self._subset)

    def sketched(self, scale: Floats) -> Floats:
        """A basis of the directions in a sketch, which is a survey without questions."""
        return orthonormal(_rescaled(self._product, scale, self._model_dtype(scale)))

    def nominated(self) -> tuple[Index, Floats]:
        return self._subset, (self._block + self._block.T) / 2

    def survey(self, scale: Floats, vectors: Floats, max_rank: int) -> Survey:
        """In the blocks' precision throughout, since these are the largest arrays of a fit."""
        dtype, eps = self._model_dtype(scale), float(np.finfo(self.runner.table.dtype).eps)
        diagonal, width = self.squares * scale**2, self._vectors.shape[1]
        inverse = np.divide(1, scale, out=np.zeros(len(scale)), where=diagonal > 0)
        lengths = np.sqrt(np.einsum("ij,ij,i->j", self._vectors, self._vectors, inverse**2))
        lengths[lengths == 0] = 1
        probes = _rescaled(self._vectors, inverse, dtype, 1 / lengths)
        products = _rescaled(self._product[:, :width], scale, dtype, 1 / lengths)
        del self._vectors, self._product
        factor = np.zeros((len(scale), 0), dtype)
        if self._whole is not None:
            sizes = np.sqrt(self.squares[self._subset])
            sizes[diagonal[self._subset] == 0] = np.inf
            mix = whitening(self._block / np.outer(sizes, sizes), rank_tolerance(eps))
            factor = _rescaled(self._whole @ (mix / sizes[:, None]), scale, dtype)
        aimed = width - self._n_random
        factor = extend_model(factor, probes[:, :aimed], products[:, :aimed], eps)
        probes = probes[:, aimed:].copy()
        products = products[:, aimed:].copy()
        return Survey.of(factor, diagonal, eps).probed(probes, products)

    def recall(self, vectors: Floats) -> Floats | None:
        inside = np.count_nonzero(vectors[self._subset]) == np.count_nonzero(vectors)
        return self._whole @ vectors[self._subset] if inside and self._whole is not None else None

    def probe(self, vectors: Floats, subset: Index) -> tuple[Floats, Floats]:
        vectors, lengths = self._normalised(vectors)
        found = self._pass(vectors, subset, np.dtype(np.float64))
        found.product[...] *= lengths
        return found.product, self._centred(found.upper, subset)

    def _centred(self, upper: Floats, subset: Index) -> Floats:
        remainder = self.shift.remainder[subset]
        return np.asarray(mirror(upper) - self.runner.table.n_rows * np.outer(remainder, remainder))

    def _pass(self, vectors: Floats, subset: Index, sums: np.dtype[np.floating]) -> RowProbe:
        probing = RowProbePass(self.shift, vectors, subset, sums)
        if not (self.design and self.effects):
            return self.runner.run(probing, self._columns())
        explained = self.effects.explained
        if not self.sparse:
            effects = replace(self.effects, explained=explained.astype(self.dtype))
            return self.runner.run(
                replace(probing, removed=(self.design, effects)), self._columns()
            )
        # Residuals are dense, so the fit is taken from the products instead.
        found = self.runner.run(probing, self._columns())
        add_product(found.product, -explained, explained @ vectors)
        add_product(found.upper, -explained[:, subset], explained[:, subset])
        return found


def _rescaled(
    matrix: Floats, by_row: Floats, dtype: np.dtype[np.floating], by_column: Floats | float = 1
) -> Floats:
    """In place if the precision stays. Either factor alone may be out of its range."""
    out = (
        matrix.astype(dtype, copy=False) if matrix.dtype == dtype else np.empty(matrix.shape, dtype)
    )
    for rows in blocks(*matrix.shape):
        out[rows] = matrix[rows] * by_row[rows, None] * by_column
    return out
