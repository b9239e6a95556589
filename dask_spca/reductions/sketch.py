"""The reduced route's first pass by columns: means, variances, a sketch, and the largest columns.

With R a matrix of random signs, one row per sample, the sketch is Z W Z'R for weights W.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca._util.scratch import Scratch
from dask_spca.reductions.centring import (
    BadFeature,
    Centred,
    Missing,
    centre,
    require_complete,
    row_pieces,
    with_covariates,
)
from dask_spca.reductions.covariates import CovariateSums, Design, Effects
from dask_spca.reductions.means import Means
from dask_spca.reductions.products import inner, times
from dask_spca.reductions.reduction import Block, Memory, Reduction, Sizes

_SQUARED_ROWS = 512


@dataclass(frozen=True)
class Sketching:
    n_features: int
    n_probes: int
    seed: int
    dtype: np.dtype[Any]
    missing: Missing
    design: Design | None

    def signs(self, rows: Index) -> Floats:
        """Hashed from the sample numbers (SplitMix64), so that chunking cannot change them."""
        words = -(-self.n_probes // 64)
        state = rows.astype(np.uint64)[:, None] * np.uint64(words) + np.arange(
            words, dtype=np.uint64
        )
        state = (state + np.uint64(self.seed + 1)) * np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
        bits = np.unpackbits(state.astype("<u8").view(np.uint8), axis=1, count=self.n_probes)
        return np.array([-1, 1], self.dtype)[bits]


@dataclass(frozen=True)
class Largest:
    """The columns of most weighted variance."""

    columns: Index
    merits: Floats
    series: Floats  # a row for each


@dataclass(frozen=True)
class ColumnSketch:
    means: Means  # zero for the columns of other tasks
    squares: Floats
    product: Floats  # Z W Z'R
    filled: Mask  # the rows that hold a value
    covariate_cross: Floats
    largest: Largest


@dataclass(frozen=True)
class ColumnSketchPass(Sketching, Reduction[ColumnSketch]):
    n_rows: int
    weights: Floats
    standardize: bool
    n_largest: int
    state = ColumnSketch

    def fold(self, blocks: Iterable[Block]) -> ColumnSketch:
        scratch, signs = Scratch(), self.signs(np.arange(self.n_rows))
        means, squares = Means.empty(self.n_features), np.zeros(self.n_features)
        product, filled = np.zeros(signs.shape), np.zeros(self.n_rows, bool)
        cross = np.zeros((self.design.size if self.design else 0, self.n_features))
        largest = Largest(np.zeros(0, np.intp), np.zeros(0), np.zeros((0, self.n_rows), self.dtype))
        if self.design:
            basis = Effects.of(CovariateSums.of(self.design)).basis(self.design)
            signs -= signs.mean(axis=0) + basis @ (basis.T @ signs)
        for block in blocks:
            columns = np.asarray(block.columns)
            try:
                piece = centre(block.values, self.dtype, self.missing, scratch)
            except BadFeature as bad:
                raise BadFeature(int(columns[bad.column]), bad.problem) from None
            if not piece.means.n_samples:
                continue
            present = np.ones(self.n_rows, bool) if piece.empty is None else ~piece.empty
            filled |= present
            if self.design:
                piece = with_covariates(piece, self.design)
                cross[:, columns] = piece.means.covariates.covariate_cross
            means.count[columns], means.origin[columns] = piece.means.count, piece.means.origin
            means.offset[columns] = piece.means.offset
            used, offset = columns[piece.columns], piece.means.offset[piece.columns]
            piece, squares[used] = with_squares(piece)
            weight = self.weights[used] ** 2
            left = residual_squares(piece.means, squares[used], piece.columns, self.dtype)
            if self.standardize:
                weight /= np.where(left > 0, left, np.inf)
            if self.n_largest:
                merits = weight * left
                best = np.argsort(-merits, kind="stable")[: self.n_largest]
                least = largest.merits.min() if len(largest.merits) == self.n_largest else 0
                if len(best := best[merits[best] > least]):
                    found = Largest(used[best], merits[best], _series(piece, best))
                    largest = _largest(self.n_largest, largest, found)
            directions = inner(piece.values, signs) - np.outer(offset, signs[present].sum(axis=0))
            directions *= weight[:, None]
            size = max(np.abs(directions).max(initial=0), np.finfo(float).tiny)
            scores = times(piece.values, (directions / size).astype(piece.values.dtype))
            product += size * scores.astype(float)
            product[present] -= offset @ directions
        return ColumnSketch(means, squares, product, filled, cross, largest)

    def merge(self, total: ColumnSketch, part: ColumnSketch) -> ColumnSketch:
        return ColumnSketch(
            total.means.merge(part.means),
            total.squares + part.squares,
            total.product + part.product,
            total.filled | part.filled,
            total.covariate_cross + part.covariate_cross,
            _largest(self.n_largest, total.largest, part.largest),
        )

    def finish(self, total: ColumnSketch) -> ColumnSketch:
        means = replace(total.means, n_samples=int(total.filled.sum()))
        require_complete(means, self.missing)
        if self.design and means.n_samples:
            sums = CovariateSums.of(self.design[np.flatnonzero(total.filled)])
            means = replace(means, covariates=replace(sums, covariate_cross=total.covariate_cross))
        return replace(total, means=means)

    @staticmethod
    def memory(sizes: Sizes) -> Memory:
        total = (32.0 + 8 * sizes.n_covariates) * sizes.width + 8.0 * sizes.n_rows * sizes.n_probes
        total += 3 * sizes.itemsize * sizes.n_rows * sizes.n_whole
        return Memory(total, 48.0 * sizes.n_covariates * (sizes.n_rows + sizes.n_covariates))


def residual_squares(means: Means, squares: Floats, columns: Index, dtype: np.dtype[Any]) -> Floats:
    """What the covariates, if there are any, leave of these columns' squares."""
    if not means.covariates:
        return squares
    effects, eps = Effects.of(means.covariates, columns), float(np.finfo(dtype).eps)
    return effects.residual_squares(squares, means.mean[columns], means.n_samples, eps)


def _largest(count: int, first: Largest, second: Largest) -> Largest:
    merits = np.concatenate([first.merits, second.merits])
    kept = np.sort(np.argsort(-merits, kind="stable")[:count])
    columns = np.concatenate([first.columns, second.columns])
    return Largest(columns[kept], merits[kept], np.vstack([first.series, second.series])[kept])


def _series(piece: Centred, positions: Index) -> Floats:
    """Some columns as rows, about their means."""
    values = piece.values[:, positions]
    series: Floats = (values if isinstance(values, np.ndarray) else values.toarray()).T
    if piece.fitted is None:
        series -= piece.means.offset[piece.columns[positions], None].astype(series.dtype)
    if piece.holes is not None:
        series[piece.holes[:, positions].T] = 0
    return series


def with_squares(piece: Centred) -> tuple[Centred, Floats]:
    """Each column's squares about its mean; and the piece, in float64 if they overflowed."""
    values = piece.values
    if isinstance(values, np.ndarray):
        squares = np.zeros(values.shape[1])
        for _, rows in row_pieces(values, _SQUARED_ROWS):
            squares += np.einsum("ij,ij->j", rows, rows)
    else:
        squares = np.bincount(values.indices, np.square(values.data, dtype=float), values.shape[1])
    if values.dtype == np.float32 and not np.isfinite(squares).all():
        return with_squares(replace(piece, values=values.astype(np.float64)))
    if piece.fitted is not None:
        squares += np.einsum("ij,ij->j", piece.fitted, piece.fitted)
    return piece, squares - (piece.means.count * piece.means.offset**2)[piece.columns]
