"""The reduced route's later passes: products of the centred data with a few vectors."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask, Matrix
from dask_spca._util.scratch import Scratch
from dask_spca.reductions.centring import PIECE_ROWS, fill_gaps, row_pieces, shifted
from dask_spca.reductions.covariates import Design, Effects
from dask_spca.reductions.products import add_gram, add_product, inner, times
from dask_spca.reductions.reduction import Block, Memory, Reduction, Sizes


@dataclass(frozen=True)
class Shift:
    """Each feature's known mean, as a part that blocks subtract and a remainder.

    The remainder is what the blocks' precision cannot hold or, for a mostly empty column of
    sparse data, the whole mean. Gaps are set to it, which fills them with the mean.
    """

    origin: Floats
    remainder: Floats
    has_holes: bool

    def on(self, features: Index) -> "Shift":
        return Shift(self.origin[features], self.remainder[features], self.has_holes)

    def apply(self, block: Matrix, scratch: Scratch) -> Matrix:
        return self.fill(shifted(block, self.origin, scratch))

    def fill(self, values: Matrix) -> Matrix:
        if self.has_holes:
            fill_gaps(values, self.remainder)
        return values


@dataclass(frozen=True)
class RowProbe:
    product: Floats  # Z'Z V
    upper: Floats  # the upper triangle of the subset's products about `Shift.origin`


@dataclass(frozen=True)
class ColumnProbe:
    features: tuple[Index, ...]  # of each block
    products: tuple[Floats, ...]  # Z'U, block by block
    gathered: tuple[Floats, ...]  # the subset's columns, block by block
    scores: Floats  # Z V, not yet centred


@dataclass(frozen=True)
class RowProbePass(Reduction[RowProbe]):
    shift: Shift
    vectors: Floats
    subset: Index
    sums: np.dtype[Any]  # the precision in which the product is added up
    removed: tuple[Design, Effects] | None = None  # from each block, which is dense
    state = RowProbe

    def fold(self, blocks: Iterable[Block]) -> RowProbe:
        scratch, vectors, subset = Scratch(), self.vectors, self.subset
        product, upper = np.zeros(vectors.shape, self.sums), np.zeros((len(subset), len(subset)))
        mean_score = self.shift.remainder.astype(vectors.dtype) @ vectors
        for block in blocks:
            dense = isinstance(block.values, np.ndarray)
            for span, rows in row_pieces(block.values, PIECE_ROWS if dense else len(block.rows)):
                values = shifted(rows, self.shift.origin, scratch)
                if self.removed:
                    design, effects = self.removed
                    effects.subtract(values, design[block.rows[span]])
                self.shift.fill(values)
                if vectors.shape[1]:
                    # Centred scores sum to zero over a pass, so the left factor needs no remainder.
                    add_product(product, values, times(values, vectors) - mean_score)
                if len(subset):
                    chosen = scratch.take("subset", values, subset) if dense else values[:, subset]
                    add_gram(upper, chosen, scratch)
        return RowProbe(product, upper)

    def merge(self, total: RowProbe, part: RowProbe) -> RowProbe:
        total.product[...] += part.product
        total.upper[...] += part.upper
        return total

    @staticmethod
    def memory(sizes: Sizes) -> Memory:
        size, subset = sizes.itemsize, sizes.working_set
        total = sizes.width * max(size * sizes.n_probes, 8 * sizes.n_measured) + 8.0 * subset**2
        gathered = subset * size * (subset + min(sizes.n_rows, PIECE_ROWS))
        return Memory(total, 150 * sizes.width + gathered + total * (sizes.density is not None))


@dataclass(frozen=True)
class ColumnProbePass(Reduction[ColumnProbe]):
    """`shift`, `vectors` and `subset` cover the columns `in_use`."""

    in_use: Index
    shift: Shift
    scores: Floats  # U, centred
    vectors: Floats  # V
    subset: Mask
    state = ColumnProbe

    def fold(self, blocks: Iterable[Block]) -> ColumnProbe:
        scratch = Scratch()
        features, products, gathered = [], [], []
        new_scores = np.zeros((len(self.scores), self.vectors.shape[1]))
        for block in blocks:
            here = np.searchsorted(self.in_use, block.columns)
            values = self.shift.on(here).apply(block.values, scratch)
            chosen = values[:, np.flatnonzero(self.subset[here])]
            features.append(here)
            products.append(inner(values, self.scores))
            gathered.append(chosen if isinstance(chosen, np.ndarray) else chosen.toarray())
            new_scores += times(values, self.vectors[here])
        return ColumnProbe(tuple(features), tuple(products), tuple(gathered), new_scores)

    def merge(self, total: ColumnProbe, part: ColumnProbe) -> ColumnProbe:
        return ColumnProbe(
            total.features + part.features,
            total.products + part.products,
            total.gathered + part.gathered,
            total.scores + part.scores,
        )

    @staticmethod
    def memory(sizes: Sizes) -> Memory:
        per_row = 32 * sizes.n_probes + 3 * sizes.itemsize * sizes.working_set
        return Memory(0, 0, sizes.n_rows * per_row + sizes.width * sizes.itemsize * sizes.n_probes)
