"""The reduced route's first pass: means, variances, and a random sketch of the leading directions.

With R a matrix of random signs, one row per sample, blocks of rows give Z'R and blocks of columns
give Z W Z'R, for weights W. After the second pass both lead to the same low-rank model.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask, Matrix
from dask_spca._util.scratch import Scratch
from dask_spca.reductions.centring import (
    BadFeature,
    Centred,
    Missing,
    centre,
    centred_pieces,
    require_complete,
    row_pieces,
    with_covariates,
)
from dask_spca.reductions.covariates import CovariateSums, Design, Effects
from dask_spca.reductions.means import Means
from dask_spca.reductions.products import add_product
from dask_spca.reductions.reduction import Block, Memory, Reduction, Sizes, covariate_bytes

_SQUARED_ROWS = 512
_DEFERRED_PIECES = 8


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
class RowSketch:
    means: Means
    squares: Floats  # summed about the means
    product: Floats  # (X - means.origin)'R, and Z'R once finished
    sign_sums: Floats
    covariate_signs: Floats  # the design, uncentred, times R


@dataclass(frozen=True)
class ColumnSketch:
    means: Means  # zero for the columns of other tasks
    squares: Floats
    product: Floats  # Z W Z'R
    filled: Mask  # the rows that hold a value
    covariate_cross: Floats


@dataclass(frozen=True)
class RowSketchPass(Sketching, Reduction[RowSketch]):
    state = RowSketch

    def fold(self, blocks: Iterable[Block]) -> RowSketch:
        means, squares = Means.empty(self.n_features), np.zeros(self.n_features)
        # A sketch only points the way, so it does without float64 sums, which are twice the size.
        product = np.zeros((self.n_features, self.n_probes), self.dtype)
        sign_sums = np.zeros(self.n_probes)
        covariate_signs = np.zeros((self.design.size if self.design else 0, self.n_probes))
        moves: list[tuple[Floats, Floats]] = []

        def apply_moves() -> None:
            if moves:
                add_product(product, *(np.array(values) for values in zip(*moves, strict=True)))
            moves.clear()

        for rows, piece in centred_pieces(blocks, self.dtype, self.missing, Scratch(), self.design):
            squares += _between(means, piece.means)
            piece, own = _with_squares(piece)
            squares[piece.columns] += own
            means, signs = means.merge(piece.means), self.signs(rows)
            if piece.empty is not None:
                signs[piece.empty] = 0
            product = _wide_enough(product, piece.values)
            add_product(product, piece.values, signs, piece.columns)
            sign_sums += signs.sum(axis=0)
            if self.design:
                covariate_signs += self.design[rows].sparse().T @ signs
            if piece.basis is not None and piece.fitted is not None:
                along = (piece.basis.T @ signs).astype(product.dtype)
                add_product(product, piece.fitted.astype(product.dtype), along, piece.columns)
            moves.append(
                (_origin_above(piece.means, means).astype(product.dtype), signs.sum(axis=0))
            )
            if len(moves) == _DEFERRED_PIECES:
                apply_moves()
        apply_moves()
        return RowSketch(means, squares, product, sign_sums, covariate_signs)

    def merge(self, total: RowSketch, part: RowSketch) -> RowSketch:
        means = total.means.merge(part.means)
        require_complete(means, self.missing)
        product = _wide_enough(total.product, part.product)
        product += part.product
        add_product(product, _origin_above(part.means, means)[None], part.sign_sums[None])
        squares = total.squares + part.squares + _between(total.means, part.means)
        sums = total.sign_sums + part.sign_sums, total.covariate_signs + part.covariate_signs
        return RowSketch(means, squares, product, *sums)

    def finish(self, total: RowSketch) -> RowSketch:
        add_product(total.product, -total.means.offset[None], total.sign_sums[None])
        if total.means.covariates:
            effects = Effects.of(total.means.covariates)
            centred = total.covariate_signs - np.outer(effects.mean, total.sign_sums)
            add_product(total.product, -effects.explained, effects.whitener.T @ centred)
        return total

    @staticmethod
    def memory(sizes: Sizes) -> Memory:
        sums, fitting = covariate_bytes(sizes)
        size = 8 if sizes.n_covariates and sizes.density is not None else sizes.itemsize
        return Memory(sizes.width * size * sizes.n_probes + sums, 150 * sizes.width + fitting)


@dataclass(frozen=True)
class ColumnSketchPass(Sketching, Reduction[ColumnSketch]):
    n_rows: int
    weights: Floats
    standardize: bool
    state = ColumnSketch

    def fold(self, blocks: Iterable[Block]) -> ColumnSketch:
        scratch, signs = Scratch(), self.signs(np.arange(self.n_rows))
        means, squares = Means.empty(self.n_features), np.zeros(self.n_features)
        product, filled = np.zeros(signs.shape), np.zeros(self.n_rows, bool)
        cross = np.zeros((self.design.size if self.design else 0, self.n_features))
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
            piece, squares[used] = _with_squares(piece)
            weight = self.weights[used] ** 2
            if self.standardize:
                left = residual_squares(piece.means, squares[used], piece.columns, self.dtype)
                weight /= np.where(left > 0, left, np.inf)
            directions = piece.values.T @ signs - np.outer(offset, signs[present].sum(axis=0))
            directions *= weight[:, None]
            size = max(np.abs(directions).max(initial=0), np.finfo(float).tiny)
            scores = piece.values @ (directions / size).astype(piece.values.dtype)
            product += size * scores.astype(float)
            product[present] -= offset @ directions
        return ColumnSketch(means, squares, product, filled, cross)

    def merge(self, total: ColumnSketch, part: ColumnSketch) -> ColumnSketch:
        return ColumnSketch(
            total.means.merge(part.means),
            total.squares + part.squares,
            total.product + part.product,
            total.filled | part.filled,
            total.covariate_cross + part.covariate_cross,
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
        return Memory(total, 48.0 * sizes.n_covariates * (sizes.n_rows + sizes.n_covariates))


def residual_squares(means: Means, squares: Floats, columns: Index, dtype: np.dtype[Any]) -> Floats:
    """What the covariates, if there are any, leave of these columns' squares."""
    if not means.covariates:
        return squares
    effects, eps = Effects.of(means.covariates, columns), float(np.finfo(dtype).eps)
    return effects.residual_squares(squares, means.mean[columns], means.n_samples, eps)


def _wide_enough(total: Floats, addend: Matrix) -> Floats:
    return total.astype(np.promote_types(total.dtype, addend.dtype), copy=False)


def _origin_above(part: Means, whole: Means) -> Floats:
    return np.where(part.count > 0, part.origin - whole.origin, 0.0)


def _between(first: Means, second: Means) -> Floats:
    weight = first.count * (second.count / np.maximum(first.count + second.count, 1))
    return np.asarray(weight * second.above(first) ** 2)


def _with_squares(piece: Centred) -> tuple[Centred, Floats]:
    """Each column's squares about its mean; and the piece, in float64 if they overflowed."""
    values = piece.values
    if isinstance(values, np.ndarray):
        squares = np.zeros(values.shape[1])
        for _, rows in row_pieces(values, _SQUARED_ROWS):
            squares += np.einsum("ij,ij->j", rows, rows)
    else:
        squares = np.bincount(values.indices, np.square(values.data, dtype=float), values.shape[1])
    if values.dtype == np.float32 and not np.isfinite(squares).all():
        return _with_squares(replace(piece, values=values.astype(np.float64)))
    if piece.fitted is not None:
        squares += np.einsum("ij,ij->j", piece.fitted, piece.fitted)
    return piece, squares - (piece.means.count * piece.means.offset**2)[piece.columns]
