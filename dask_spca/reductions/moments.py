"""Centred cross-products of all features: fold blocks into them, merge them, finish them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, groupby
from typing import Any

import numpy as np

from dask_spca._util.arrays import Floats, Index
from dask_spca._util.scratch import Scratch
from dask_spca.reductions.centring import (
    Centred,
    Missing,
    centred_pieces,
    require_complete,
    row_pieces,
)
from dask_spca.reductions.covariates import Design, Effects
from dask_spca.reductions.means import Means
from dask_spca.reductions.products import PANEL, add_gram, add_product, mirror
from dask_spca.reductions.reduction import Block, Memory, Reduction, Sizes, covariate_bytes

_DEFERRED_PIECES = 128
_CACHED_CELLS = 2**16


@dataclass(frozen=True)
class Moments:
    """With Z the data less its means, zero in gaps, and M the 0/1 mask of the gappy columns."""

    means: Means  # of every feature
    columns: Index  # the features in use, which the matrices cover
    scatter: Floats  # Z'Z
    cross: Floats  # Z'M
    overlap: Floats  # M'M

    @classmethod
    def complete(cls, means: Means, columns: Index, scatter: Floats) -> "Moments":
        return cls(means, columns, scatter, np.zeros((len(columns), 0)), np.zeros((0, 0)))

    @classmethod
    def empty(cls, n_features: int) -> "Moments":
        return cls.complete(Means.empty(n_features), np.zeros(0, np.intp), np.zeros((0, 0)))

    @property
    def gappy(self) -> Index:
        """Positions in `columns` of the features with gaps."""
        return np.flatnonzero(self.means.gappy[self.columns])

    def copy(self) -> "Moments":
        return replace(self, scatter=self.scatter.copy(), cross=self.cross.copy())

    def remove_covariates(self, eps: float) -> None:
        """Leave in `scatter` that of the residuals, after which nothing can be merged."""
        if not self.means.covariates:
            return
        effects = Effects.of(self.means.covariates, self.columns)
        mean, count = self.means.mean[self.columns], self.means.n_samples
        constant = effects.residual_squares(self.scatter.diagonal(), mean, count, eps) == 0
        add_product(self.scatter, -effects.explained, effects.explained)
        self.scatter[constant] = self.scatter[:, constant] = 0

    def placed(self, positions: Index, n_features: int) -> "Moments":
        """The same moments, with feature i moved to `positions[i]` among `n_features`."""
        means, columns = self.means.placed(positions, n_features), positions[self.columns]
        if (np.diff(columns) > 0).all():
            return replace(self, means=means, columns=columns)
        order, gaps = np.argsort(columns), np.argsort(columns[self.gappy])
        return Moments(
            means,
            columns[order],
            self.scatter[np.ix_(order, order)],
            self.cross[np.ix_(order, gaps)],
            self.overlap[np.ix_(gaps, gaps)],
        )


@dataclass(frozen=True)
class MomentsPass(Reduction[Moments]):
    """The full route's pass, by rows. It finishes in real units: `stored * scale + offset`."""

    dtype: np.dtype[Any]
    missing: Missing
    scale: Floats
    offset: Floats
    sea: Index | None = None  # if given, other columns are known to have gaps, and get no products
    design: Design | None = None
    state = Moments

    def fold(self, blocks: Iterable[Block]) -> Moments:
        scratch, total = Scratch(), Moments.empty(len(self.scale))
        pieces = centred_pieces(blocks, self.dtype, self.missing, scratch, self.design)
        for (_, gappy), run in groupby((self._at_sea(piece) for _, piece in pieces), _kind):
            for part in (_with_gaps if gappy else _without_gaps)(run, scratch):
                total = self.merge(total, part)
        return total

    def _at_sea(self, piece: Centred) -> Centred:
        if self.sea is None or (kept := np.isin(piece.columns, self.sea)).all():
            return piece
        values, columns = piece.values[:, kept], piece.columns[kept]
        fitted = None if piece.fitted is None else piece.fitted[:, kept]
        return replace(piece, values=values, columns=columns, fitted=fitted)

    def merge(self, total: Moments, part: Moments) -> Moments:
        return merge_moments(total, part, self.missing)

    def finish(self, total: Moments) -> Moments:
        factor = self.scale[total.columns]
        if (factor != 1).any():
            total.scatter[...] *= factor
            total.scatter[...] *= factor[:, None]
            total.cross[...] *= factor[:, None]
        return replace(total, means=total.means.unpacked(self.scale, self.offset))

    @staticmethod
    def memory(sizes: Sizes) -> Memory:
        matrix, panel = 8.0 * sizes.width**2, min(sizes.width, PANEL) ** 2 * sizes.itemsize
        # Gaps bring two more matrices, and merging those takes copies.
        held, copies = {"raise": (1, 0), "drop_features": (3, 0), "mean": (3, 6)}[sizes.missing]
        sums, fitting = covariate_bytes(sizes)
        return Memory(held * matrix + sums, copies * matrix + panel + fitting, 4000.0 * sizes.width)


def _kind(piece: Centred) -> tuple[bytes, bool]:
    return piece.columns.tobytes(), bool(piece.means.gappy[piece.columns].any())


def _without_gaps(pieces: Iterator[Centred], scratch: Scratch) -> Iterator[Moments]:
    """The fast path: pieces with the same columns and no gaps.

    Each adds its products about its own origin. Moving those to the common mean takes two
    rank-one terms per piece, which are saved up and applied as one product.
    """
    first = next(pieces)
    columns = first.columns
    upper = np.zeros((len(columns), len(columns)))
    means = Means.empty(len(first.means.count))
    terms: list[tuple[float, Floats]] = []
    for piece in chain([first], pieces):
        add_gram(upper, piece.values, scratch)
        if piece.fitted is not None:
            terms += [(1.0, row) for row in piece.fitted]
        terms.append((-piece.means.n_samples, piece.means.offset[columns]))
        terms.append(_between(means, piece.means, columns))
        means = means.merge(piece.means)
        if len(terms) >= 2 * _DEFERRED_PIECES:
            _add_terms(upper, terms)
            terms.clear()
    _add_terms(upper, terms)
    yield Moments.complete(means, columns, mirror(upper))


def _between(first: Means, second: Means, columns: Index) -> tuple[float, Floats]:
    """The scatter between two groups' means, as the w and v of w v v'."""
    weight = first.n_samples * second.n_samples / (first.n_samples + second.n_samples)
    return weight, second.above(first)[columns]


def _add_terms(scatter: Floats, terms: list[tuple[float, Floats]]) -> None:
    if terms:
        weights, vectors = (np.array(values) for values in zip(*terms, strict=True))
        add_product(scatter, vectors * weights[:, None], vectors)


def _with_gaps(pieces: Iterator[Centred], scratch: Scratch) -> Iterator[Moments]:
    for piece in pieces:
        assert piece.holes is not None
        values, columns = piece.values, piece.columns
        values -= piece.means.offset[columns].astype(values.dtype)
        np.copyto(values, 0, where=piece.holes)
        present = (~piece.holes[:, piece.means.gappy[columns]]).astype(values.dtype)
        upper = np.zeros((len(columns), len(columns)))
        add_gram(upper, values, scratch)
        cross, overlap = (values.T @ present).astype(float), (present.T @ present).astype(float)
        yield Moments(piece.means, columns, mirror(upper), cross, overlap)


def merge_moments(total: Moments, part: Moments, missing: Missing) -> Moments:
    """The moments of both sets of rows. `total` is overwritten, and may come to share `part`."""
    if not part.means.n_samples:
        return total
    if not total.means.n_samples:
        return part
    means = total.means.merge(part.means)
    require_complete(means, missing)
    columns = means.in_use(missing)
    if missing != "mean":
        columns = np.intersect1d(columns, np.intersect1d(total.columns, part.columns, True), True)
    if not means.gappy[columns].any():
        scatter = _on(total.scatter, total.columns, columns, total.columns, columns)
        scatter += _on(part.scatter, part.columns, columns, part.columns, columns)
        _add_terms(scatter, [_between(total.means, part.means, columns)])
        return Moments.complete(means, columns, scatter)
    merged, other = _about(total, means, columns), _about(part.copy(), means, columns)
    merged.scatter[...] += other.scatter
    merged.cross[...] += other.cross
    merged.overlap[...] += other.overlap
    return merged


def merge_all(parts: Sequence[Moments], missing: Missing) -> Moments:
    """The moments of all their rows. No part is changed."""
    parts = [part for part in parts if part.means.n_samples] or parts[:1]
    first = parts[0]
    if any(len(part.gappy) or not np.array_equal(part.columns, first.columns) for part in parts):
        return reduce(partial(merge_moments, missing=missing), parts[1:], first.copy())
    scatter, means, terms = first.scatter.copy(), first.means, []
    for rows, total in row_pieces(scatter, _CACHED_CELLS // max(len(scatter), 1)):
        for part in parts[1:]:
            total += part.scatter[rows]
    for part in parts[1:]:  # with one product for all the terms, not one for each
        terms.append(_between(means, part.means, first.columns))
        means = means.merge(part.means)
    require_complete(means, missing)
    _add_terms(scatter, terms)
    return Moments.complete(means, first.columns, scatter)


def _about(moments: Moments, means: Means, columns: Index) -> Moments:
    """Moments taken about other means, on their columns. With Z moved by M D, D diagonal:

    Z'Z gains Z'M D + D M'Z + D M'M D, and Z'M gains D M'M.
    """
    own, own_gaps = moments.columns, moments.columns[moments.gappy]
    gaps = np.flatnonzero(means.gappy[columns])
    scatter = _on(moments.scatter, own, columns, own, columns)
    cross = _on(moments.cross, own, columns, own_gaps, columns[gaps])
    # A feature that is complete or absent shares with any other the smaller of their counts.
    count = moments.means.count[columns].astype(float)
    overlap = np.minimum.outer(count, count)
    known = np.searchsorted(columns, own_gaps)
    overlap[np.ix_(known, known)] = moments.overlap
    shift = moments.means.above(means)[columns]
    gap_overlap = overlap[np.ix_(gaps, gaps)]
    every: Any = slice(None) if len(gaps) == len(columns) else gaps
    term = cross * shift[gaps]
    scatter[:, every] += term
    scatter[every] += term.T
    overlap *= shift[:, None]
    cross += overlap[:, every]
    overlap *= shift
    scatter += overlap
    return Moments(means, columns, scatter, cross, gap_overlap)


def _on(matrix: Floats, rows: Index, new_rows: Index, columns: Index, new_columns: Index) -> Floats:
    """A matrix re-indexed, with zeros for new labels; itself if the labels are unchanged."""
    if np.array_equal(rows, new_rows) and np.array_equal(columns, new_columns):
        return matrix
    _, from_rows, to_rows = np.intersect1d(rows, new_rows, return_indices=True)
    _, from_columns, to_columns = np.intersect1d(columns, new_columns, return_indices=True)
    out = np.zeros((len(new_rows), len(new_columns)))
    out[np.ix_(to_rows, to_columns)] = matrix[np.ix_(from_rows, from_columns)]
    return out
