"""The reduced route's first pass by rows: means, variances and products, all in one read.

The means are not known until the end, so each piece is multiplied about its own. What lies between
the pieces, and what covariates explain within one, is a few rows that are multiplied later.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dask_spca._util.arrays import Floats, Index, Matrix
from dask_spca._util.scratch import Scratch
from dask_spca.reductions.centring import Centred, centred_pieces, require_complete
from dask_spca.reductions.covariates import Effects
from dask_spca.reductions.means import Means
from dask_spca.reductions.products import add_gram, add_product, mirror, times
from dask_spca.reductions.reduction import Block, Memory, Reduction, Sizes, covariate_bytes
from dask_spca.reductions.sketch import Sketching, with_squares

_DEFERRED_ROWS = 8


@dataclass(frozen=True)
class Questions:
    """What a survey multiplies by Z'Z, over all of a table's columns."""

    vectors: Floats
    n_random: int  # the last vectors, which are random signs in the analysed units
    subset: Index  # the working set
    whole: bool  # Z'Z[:, subset] is wanted, and not only the subset's own block


@dataclass(frozen=True)
class Answers:
    """Exact unless a column has gaps, which are filled with a typical value and not the mean."""

    means: Means
    squares: Floats  # summed about the means
    product: Floats  # Z'Z V, and then any whole columns
    block: Floats  # of the subset, unless its columns are whole


@dataclass(frozen=True)
class SurveyPass(Sketching, Reduction[Answers]):
    """With no questions, its product is a sketch: each piece times random signs."""

    asked: Questions | None
    state = Answers

    def fold(self, blocks: Iterable[Block]) -> Answers:
        scratch, total = Scratch(), self._nothing()
        means, product = total.means, total.product
        deferred: list[Floats] = []
        for rows, piece in centred_pieces(blocks, self.dtype, self.missing, scratch, self.design):
            between = _between(means, piece.means)
            piece, own = with_squares(piece)
            total.squares[...] += between**2
            total.squares[_some(piece.columns, self.n_features)] += own
            means = means.merge(piece.means)
            product = _wide_enough(product, piece.values)
            add_product(product, piece.values, self._scores(piece, rows, scratch), piece.columns)
            if len(total.block):
                self._add_block(total.block, piece, scratch)
            deferred += [between, *self._fitted(piece)]
            if len(deferred) >= _DEFERRED_ROWS:
                self._add_rows(product, total.block, np.array(deferred))
                deferred.clear()
        if deferred:
            self._add_rows(product, total.block, np.array(deferred))
        return Answers(means, total.squares, product, total.block)

    def merge(self, total: Answers, part: Answers) -> Answers:
        means, between = total.means.merge(part.means), _between(total.means, part.means)
        require_complete(means, self.missing)
        product = _wide_enough(total.product, part.product)
        product += part.product
        total.block[...] += part.block
        self._add_rows(product, total.block, between[None])
        return Answers(means, total.squares + part.squares + between**2, product, total.block)

    def finish(self, total: Answers) -> Answers:
        if total.means.covariates:
            explained = Effects.of(total.means.covariates).explained
            self._add_rows(total.product, total.block, explained, -1)
        mirror(total.block)
        return total

    def _nothing(self) -> Answers:
        width, n_block, sums = self.n_probes, 0, self.dtype
        if asked := self.asked:
            width = asked.vectors.shape[1] + len(asked.subset) * asked.whole
            n_block = len(asked.subset) * (not asked.whole)
            # A model only points the way, so it does without sums of twice the size.
            sums = np.dtype(float) if asked.whole or self.design else asked.vectors.dtype
        size = self.n_features
        product = np.zeros((size, width), sums)
        return Answers(Means.empty(size), np.zeros(size), product, np.zeros((n_block, n_block)))

    def _scores(self, piece: Centred, rows: Index, scratch: Scratch) -> Floats:
        """Centred, so that the piece's own mean drops out of its product with them."""
        values, asked = piece.values, self.asked
        if asked is None:
            scores = self.signs(rows)
        else:
            vectors = asked.vectors[_some(piece.columns, self.n_features)]
            width = vectors.shape[1]
            shape = len(rows), width + len(asked.subset) * asked.whole
            scores = scratch.array("scores", shape, np.result_type(values.dtype, vectors.dtype))
            scores[:, :width] = times(values, vectors)
            if asked.whole:
                present, chosen = _gathered(piece, asked.subset, scratch)
                if len(present) < len(asked.subset):
                    scores[:, width:] = 0
                target = (
                    slice(width, None) if len(present) == len(asked.subset) else width + present
                )
                scores[:, target] = chosen if isinstance(chosen, np.ndarray) else chosen.toarray()
        filled = np.ones(len(rows), bool) if piece.empty is None else ~piece.empty
        scores -= (filled / piece.means.n_samples).astype(scores.dtype) @ scores
        return scores

    def _add_block(self, upper: Floats, piece: Centred, scratch: Scratch) -> None:
        assert self.asked is not None
        present, chosen = _gathered(piece, self.asked.subset, scratch)
        own = upper if len(present) == len(upper) else np.zeros((len(present), len(present)))
        add_gram(own, chosen, scratch)
        if piece.fitted is None:
            offset = piece.means.offset[self.asked.subset[present]][None]
            add_product(own, -piece.means.n_samples * offset, offset)
        if own is not upper:
            upper[np.ix_(present, present)] += own

    def _fitted(self, piece: Centred) -> Floats:
        """Rows whose products are those of a piece's own fit, about its mean."""
        if piece.basis is None or piece.fitted is None:
            return np.zeros((0, self.n_features))
        rows = np.zeros((len(piece.fitted), self.n_features))
        rows[:, piece.columns] = piece.fitted
        return rows - np.outer(piece.basis.sum(axis=0), piece.means.offset)

    def _add_rows(self, product: Floats, upper: Floats, rows: Floats, sign: int = 1) -> None:
        if (asked := self.asked) is None:
            return
        chosen = rows[:, asked.subset]
        rows = rows.astype(product.dtype, copy=False)
        scores = rows @ asked.vectors
        if asked.whole:
            scores = np.hstack([scores, chosen])
        else:
            add_product(upper, sign * chosen, chosen)
        add_product(product, rows, sign * scores)

    @staticmethod
    def memory(sizes: Sizes) -> Memory:
        sums, fitting = covariate_bytes(sizes)
        size = 8 if sizes.n_covariates else sizes.itemsize
        per_column = max(size * sizes.n_probes, 8 * sizes.n_whole)
        return Memory(sizes.width * per_column + sums, 250 * sizes.width + 2 * fitting)


def _some(columns: Index, width: int) -> Index | slice:
    return slice(None) if len(columns) == width else columns


def _gathered(piece: Centred, subset: Index, scratch: Scratch) -> tuple[Index, Matrix]:
    """The positions in `subset` of the columns that a piece has, and their values."""
    places = np.searchsorted(piece.columns, subset)
    present = np.flatnonzero(places < len(piece.columns))
    present = present[piece.columns[places[present]] == subset[present]]
    if isinstance(piece.values, np.ndarray):
        return present, scratch.take("subset", piece.values, places[present])
    return present, piece.values[:, places[present]]


def _wide_enough(total: Floats, addend: Matrix) -> Floats:
    return total.astype(np.promote_types(total.dtype, addend.dtype), copy=False)


def _between(first: Means, second: Means) -> Floats:
    """The row whose products are the scatter between two groups' means."""
    weight = first.count * (second.count / np.maximum(first.count + second.count, 1))
    return np.asarray(np.sqrt(weight) * second.above(first))
