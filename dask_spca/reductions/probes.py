"""The reduced route's later passes: products of the centred data with a few vectors."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from dask_spca._util.arrays import Floats, Index, Mask, Matrix
from dask_spca._util.scratch import Scratch
from dask_spca.reductions.centring import PIECE_ROWS, row_pieces, shifted_sparse
from dask_spca.reductions.products import add_gram, add_product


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
        dtype = self.origin.dtype
        if not isinstance(block, np.ndarray):
            block = block.astype(dtype, copy=self.has_holes)
            if self.has_holes:
                holes: Mask = np.isnan(block.data)
                block.data[holes] = (self.origin + self.remainder)[block.indices[holes]]
            return shifted_sparse(block, self.origin)
        out = scratch.writable("centred", block, dtype)
        np.subtract(block, self.origin, out=out, dtype=dtype)
        if self.has_holes:
            np.copyto(out, self.remainder.astype(dtype), where=np.isnan(out))
        return out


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


def probe_rows(
    blocks: Iterable[tuple[Index, Matrix]],
    shift: Shift,
    vectors: Floats,
    subset: Index,
    sums: DTypeLike,
) -> RowProbe:
    """`sums` is the precision in which the product is added up."""
    scratch = Scratch()
    product, upper = np.zeros(vectors.shape, sums), np.zeros((len(subset), len(subset)))
    mean_score = (shift.remainder.astype(vectors.dtype) @ vectors).astype(vectors.dtype)
    for _, block in blocks:
        dense = isinstance(block, np.ndarray)
        for _, rows in row_pieces(block, PIECE_ROWS if dense else block.shape[0]):
            values = shift.apply(rows, scratch)
            if vectors.shape[1]:
                # Centred scores sum to zero over the pass, so the left factor needs no remainder.
                add_product(product, values, values @ vectors - mean_score)
            if len(subset):
                chosen = scratch.take("subset", values, subset) if dense else values[:, subset]
                add_gram(upper, chosen, scratch)
    return RowProbe(product, upper)


def merge_row_probes(total: RowProbe, part: RowProbe) -> RowProbe:
    total.product[...] += part.product
    total.upper[...] += part.upper
    return total


def probe_columns(
    blocks: Iterable[tuple[Index, Matrix]],
    in_use: Index,
    shift: Shift,
    scores: Floats,
    vectors: Floats,
    subset: Mask,
) -> ColumnProbe:
    """`scores` (U) are centred; `vectors` (V), `shift` and `subset` cover the columns `in_use`."""
    scratch = Scratch()
    features, products, gathered = [], [], []
    new_scores = np.zeros((len(scores), vectors.shape[1]))
    for columns, block in blocks:
        here = np.searchsorted(in_use, columns)
        values = shift.on(here).apply(block, scratch)
        chosen = values[:, np.flatnonzero(subset[here])]
        features.append(here)
        products.append(values.T @ scores)
        gathered.append(chosen if isinstance(chosen, np.ndarray) else chosen.toarray())
        new_scores += values @ vectors[here]
    return ColumnProbe(tuple(features), tuple(products), tuple(gathered), new_scores)


def merge_column_probes(total: ColumnProbe, part: ColumnProbe) -> ColumnProbe:
    return ColumnProbe(
        total.features + part.features,
        total.products + part.products,
        total.gathered + part.gathered,
        total.scores + part.scores,
    )
