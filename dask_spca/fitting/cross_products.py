"""Products with a covariance that is never formed, each made by a pass over the data.

Blocks of rows give Z'Z V directly. Blocks of columns (long time series of small tiles) give either
scores Z V or products Z'U, so a product with the covariance can take two passes there.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dask_spca._util.arrays import Floats, Index, Matrix
from dask_spca._util.scratch import Scratch
from dask_spca.passes.running.run import Runner
from dask_spca.reductions import Block, Means, Reduction
from dask_spca.reductions.centring import FLOAT32_RANGE, row_pieces, shifted
from dask_spca.reductions.covariates import Effects
from dask_spca.reductions.probes import (
    ColumnProbe,
    ColumnProbePass,
    RowProbe,
    RowProbePass,
    Shift,
)
from dask_spca.reductions.products import add_product, mirror
from dask_spca.reductions.sketch import (
    ColumnSketchPass,
    RowSketchPass,
    Sketching,
    residual_squares,
)
from dask_spca.solver import extend_model
from dask_spca.solver.operators import gram
from dask_spca.table import InMemory, Table

_NO_FEATURES = np.zeros(0, np.intp)
_CACHED_ROWS = 2**12


def load(runner: Runner) -> Runner:
    """Read the whole table once, and return a runner for passes over it in memory."""
    table, resources = runner.table, runner.resources
    local = resources.beside(0)
    if all(storage.resident for storage in table.storages):
        return replace(runner, resources=local, checkpoint=None)
    threads = resources.threads if resources.client is None else 1
    whole = replace(
        runner.schedule, samples=table.samples.whole(), band_width=None, threads=threads
    )
    values = replace(runner, schedule=whole).run(_LoadPass())
    return Runner(Table.of(InMemory(values), table.dtype), runner.schedule, local)


class _LoadPass(Reduction[Matrix]):
    """Its schedule has one block, and no checkpoint."""

    def fold(self, blocks: Iterable[Block]) -> Matrix:
        (block,) = blocks
        return block.values

    def merge(self, total: Matrix, part: Matrix) -> Matrix:
        raise AssertionError("one block needs no merging")


class CrossProducts(ABC):
    """The centred cross-products Z'Z of the columns in use, in stored units.

    With covariates, Z is the residuals.
    """

    dense_probes_cost_two: bool

    def __init__(self, runner: Runner, means: Means, squares: Floats, how: Sketching) -> None:
        self.runner, self.means, self.design = runner, means, how.design
        table = runner.table
        self.in_use = means.in_use(how.missing)
        self.effects = Effects.of(means.covariates, self.in_use) if means.covariates else None
        self.squares = residual_squares(means, squares[self.in_use], self.in_use, table.dtype)
        self.size = np.sqrt(self.squares / max(means.n_samples, 1))
        self.sparse = all(storage.density is not None for storage in table.storages)
        raw_size = np.sqrt(squares[self.in_use] / max(means.n_samples, 1))
        cancels = self.sparse and ((self.size > 0) & (raw_size > 3 * self.size)).any()
        self.dtype = table.dtype if _in_range(self.size) and not cancels else np.dtype(np.float64)
        origin = means.mean[self.in_use].astype(self.dtype)
        if self.sparse:
            origin[np.abs(origin) <= raw_size] = 0  # leaves mostly empty columns sparse
        remainder = (means.origin[self.in_use] - origin) + means.offset[self.in_use]
        self.shift = Shift(origin, remainder, bool((means.count[self.in_use] < table.n_rows).any()))

    @abstractmethod
    def first_model(self, scale: Floats) -> Floats:
        """B with B B' below the scaled products D Z'Z D, from the sketch and one more pass."""

    @abstractmethod
    def probe(self, vectors: Floats, subset: Index) -> tuple[Floats, Floats]:
        """Z'Z `vectors`, and Z'Z on the subset. `vectors` is overwritten."""

    def centred_data(self) -> Floats:
        """Z itself, in float64, for a table that is in memory."""
        table = self.runner.table
        (samples,) = table.samples.whole()
        block = table.read((samples, table.band(self.in_use)), Scratch())
        values: Floats = shifted(block, self.shift.origin.astype(float), Scratch())
        if self.design and self.effects:
            self.effects.subtract(values, self.design)
        values -= self.shift.fill(values).mean(axis=0)
        return values

    def _model_dtype(self, scale: Floats) -> np.dtype[np.floating]:
        """Weights can take out of float32's range what was within it."""
        largest = (self.size * scale).max(initial=0, keepdims=True)
        return self.dtype if _in_range(largest) else np.dtype(np.float64)

    def _columns(self, features: Index | None = None) -> Index | None:
        if features is not None:
            return self.in_use[features]
        return None if len(self.in_use) == self.runner.table.n_columns else self.in_use

    def _normalised(self, vectors: Floats) -> tuple[Floats, Floats]:
        """Vectors whose scores are near 1, in the blocks' precision, and the factors taken out."""
        vectors[self.size == 0] = 0
        lengths = np.sqrt(np.einsum("ij,ij,i->j", vectors, vectors, self.size**2))
        lengths[lengths == 0] = 1
        vectors /= lengths
        return vectors.astype(self.dtype, copy=False), lengths


class _ByRows(CrossProducts):
    dense_probes_cost_two = False

    def __init__(self, runner: Runner, how: Sketching) -> None:
        sketch = runner.run(RowSketchPass(**vars(how)))
        super().__init__(runner, sketch.means, sketch.squares, how)
        self._sketch = sketch.product if self._columns() is None else sketch.product[self.in_use]

    def first_model(self, scale: Floats) -> Floats:
        """In the blocks' precision throughout, since these are the largest arrays of a fit."""
        dtype = self._model_dtype(scale)
        probes = self._sketch.astype(dtype, copy=False)
        del self._sketch
        probes *= scale[:, None]
        probes = _orthonormal(probes)
        vectors, lengths = self._normalised(
            np.multiply(probes, scale[:, None], out=np.empty(probes.shape, dtype))
        )
        products = self._pass(vectors, _NO_FEATURES, dtype).product
        del vectors
        products *= scale[:, None]
        products *= lengths
        empty = np.zeros((len(scale), 0), dtype)
        return extend_model(empty, probes, products, float(np.finfo(self.runner.table.dtype).eps))

    def probe(self, vectors: Floats, subset: Index) -> tuple[Floats, Floats]:
        vectors, lengths = self._normalised(vectors)
        found = self._pass(vectors, subset, np.dtype(np.float64))
        found.product[...] *= lengths
        remainder = self.shift.remainder[subset]
        block = mirror(found.upper) - self.runner.table.n_rows * np.outer(remainder, remainder)
        return found.product, block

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


class _ByColumns(CrossProducts):
    dense_probes_cost_two = True

    def __init__(self, runner: Runner, how: Sketching, weights: Floats, standardize: bool) -> None:
        n_rows = runner.table.n_rows
        sketch = runner.run(
            ColumnSketchPass(**vars(how), n_rows=n_rows, weights=weights, standardize=standardize)
        )
        super().__init__(runner, sketch.means, sketch.squares, how)
        self._sketch = sketch.product
        self._basis: Floats = np.zeros((n_rows, 0))
        if self.design and self.effects:
            self._basis = self.effects.basis(self.design) * sketch.filled[:, None]
        self._subset = _NO_FEATURES
        self._gathered: Floats = np.zeros((n_rows, 0))

    def first_model(self, scale: Floats) -> Floats:
        basis = _orthonormal(self._residuals(self._sketch))
        factor = self._products(self._pass(scores=basis), self._model_dtype(scale))
        factor *= scale[:, None]
        return factor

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
            np.concatenate([_NO_FEATURES, *(f[np.isin(f, subset)] for f in found.features)])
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
        subset: Index = _NO_FEATURES,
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
            found if found.products else ColumnProbe((_NO_FEATURES,), (nothing,), (), found.scores)
        )

    def _residuals(self, values: Floats) -> Floats:
        """Of columns that have a value for every row."""
        centred: Floats = values - values.mean(axis=0)
        centred -= self._basis @ (self._basis.T @ centred)
        return centred

    def _products(self, found: ColumnProbe, dtype: np.dtype[np.floating]) -> Floats:
        products = np.zeros((len(self.in_use), found.products[0].shape[1]), dtype)
        for features, values in zip(found.features, found.products, strict=True):
            products[features] = values
        return products


def first_pass(runner: Runner, how: Sketching, weights: Floats, standardize: bool) -> CrossProducts:
    if runner.schedule.by_columns:
        return _ByColumns(runner, how, weights, standardize)
    return _ByRows(runner, how)


def _in_range(sizes: Floats) -> bool:
    sizes = sizes[sizes > 0]
    return bool(((sizes > FLOAT32_RANGE[0]) & (sizes < FLOAT32_RANGE[1])).all())


def _orthonormal(vectors: Floats) -> Floats:
    """A basis of the same span, made in place. The small Gram matrix spares a QR's copies."""
    for _ in range(2):  # the second round repairs what the first lost to rounding
        values, rotation = np.linalg.eigh(gram(vectors))
        kept = values > values.max(initial=0) * 1e-14
        mix = rotation[:, kept] / np.sqrt(values[kept])
        for _, piece in row_pieces(vectors, _CACHED_ROWS):
            piece[:, : mix.shape[1]] = piece @ mix
        vectors = vectors[:, : mix.shape[1]]
        if values[kept].min(initial=np.inf) > values.max(initial=0) * 1e-6:
            break
    return vectors
