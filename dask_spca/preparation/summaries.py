"""The passes that some steps need beforehand: each column's mean and variance, or its fit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dask_spca._util.arrays import Floats, Index, Matrix
from dask_spca._util.scratch import Scratch
from dask_spca.errors import InputError
from dask_spca.preparation.logarithm import log1p
from dask_spca.preparation.steps import mapped
from dask_spca.reductions import BadFeature, Block, Reduction
from dask_spca.reductions.centring import row_pieces
from dask_spca.reductions.covariates import Design
from dask_spca.table.storage import is_sparse

type View = Literal["same", "log1p", "expm1"]

_PIECE_CELLS = 2**18  # stay in cache in float64
_LARGEST_LOG = 40  # of any count that there could be
_RIDGE = 1e-9  # keeps a fit from running wild where its column has no values


def _pieces(blocks: Iterable[Block]) -> Iterator[tuple[Matrix, Index, Index]]:
    """Values with their rows and columns. They are dense wherever some are missing."""
    for block in blocks:
        values, columns = block.values, np.asarray(block.columns)
        if is_sparse(values) and np.isfinite(values.data.sum()):
            yield values, block.rows, columns
            continue
        for span, piece in row_pieces(values, max(16, _PIECE_CELLS // max(len(columns), 1))):
            piece = piece.toarray() if is_sparse(piece) else piece
            if (infinite := np.isinf(piece)).any():
                raise BadFeature(int(columns[infinite.any(axis=0).argmax()]), "infinity")
            yield piece, block.rows[span], columns


@dataclass(frozen=True)
class Summary:
    count: Floats
    mean: Floats  # views by columns
    squares: Floats  # about the means

    @property
    def variance(self) -> Floats:
        return np.asarray(self.squares.clip(0) / np.maximum(self.count - 1, 1))

    def add(self, part: "Summary", columns: Index | slice = slice(None)) -> None:
        share = part.count / np.maximum(self.count[columns] + part.count, 1)
        step = part.mean - self.mean[:, columns]
        self.squares[:, columns] += part.squares + self.count[columns] * share * step**2
        self.mean[:, columns] += share * step
        self.count[columns] += part.count


@dataclass(frozen=True)
class SummaryPass(Reduction[Summary]):
    n_columns: int
    views: tuple[View, ...]  # "same" comes first, since the others overwrite the block
    state = Summary

    def fold(self, blocks: Iterable[Block]) -> Summary:
        scratch, shape = Scratch(), (len(self.views), self.n_columns)
        total = Summary(np.zeros(self.n_columns), np.zeros(shape), np.zeros(shape))
        for values, _, columns in _pieces(blocks):
            found = [_moments(_viewed(values, view, scratch), scratch) for view in self.views]
            count, mean, squares = map(np.array, zip(*found, strict=True))
            whole = len(columns) == self.n_columns
            total.add(Summary(count[0], mean, squares), slice(None) if whole else columns)
        return total

    def merge(self, total: Summary, part: Summary) -> Summary:
        total.add(part)
        return total


def _viewed(values: Matrix, view: View, scratch: Scratch) -> Matrix:
    if view == "expm1":
        stored = values.data if is_sparse(values) else values
        if (most := np.fmax.reduce(stored, axis=None, initial=0)) > _LARGEST_LOG:
            raise InputError(
                f"highly_variable is for logarithms, but the data has the value {most:g}. For "
                "counts, pass preprocess='lognorm'."
            )
        return mapped(np.expm1, values, scratch)
    return values if view == "same" else mapped(log1p, values, scratch)


def _moments(values: Matrix, scratch: Scratch) -> tuple[Floats, Floats, Floats]:
    n_rows, width = values.shape
    count = np.full(width, float(n_rows))
    if is_sparse(values):
        wide = scratch.array("wide", values.data.shape, float)
        wide[...] = values.data
        columns = type(values)((wide, values.indices, values.indptr), shape=values.shape).T
        mean = columns @ np.ones(n_rows) / n_rows
        np.square(columns.data, out=columns.data)
        return count, mean, columns @ np.ones(n_rows) - n_rows * mean**2
    wide = scratch.like("wide", values, float)
    wide[...] = values
    if not np.isnan(sums := np.ones(n_rows) @ wide).any():
        wide -= (mean := sums / n_rows)
    else:
        holes = np.isnan(wide)
        count -= holes.sum(axis=0)
        np.copyto(wide, 0, where=holes)
        mean = wide.sum(axis=0) / np.maximum(count, 1)
        np.subtract(wide, mean, out=wide, where=~holes)
    return count, mean, np.einsum("ij,ij->j", wide, wide)


@dataclass(frozen=True)
class GapFit:
    """Each column's normal equations, over the rows in which it has a value."""

    products: Floats  # of pairs of covariates, by columns
    cross: Floats
    filled: Floats  # positive for a row with any value


@dataclass(frozen=True)
class GapFitPass(Reduction[GapFit]):
    """The design's last entry is the intercept, and its numbers are near zero on average."""

    n_columns: int
    design: Design
    pairs: Index  # of covariates that share some row, as `first * size + second`
    state = GapFit

    @classmethod
    def of(cls, n_columns: int, design: Design) -> "GapFitPass":
        return cls(n_columns, design, np.unique(_paired(design).positions))

    def fold(self, blocks: Iterable[Block]) -> GapFit:
        shapes = (len(self.pairs), self.n_columns), (self.design.size, self.n_columns)
        total = GapFit(
            np.zeros(shapes[0]), np.zeros(shapes[1]), np.zeros(len(self.design), np.float32)
        )
        for values, rows, columns in _pieces(blocks):
            design, paired = self.design[rows], _paired(self.design[rows])
            pairs = Design(
                self.pairs.searchsorted(paired.positions), paired.values, len(self.pairs)
            )
            present = np.ones((len(rows), 1)) if is_sparse(values) else ~np.isnan(values)
            cross = design.sparse().T @ (values if is_sparse(values) else np.nan_to_num(values))
            total.cross[:, columns] += cross.toarray() if is_sparse(cross) else cross
            total.products[:, columns] += pairs.sparse().T @ present
            total.filled[rows] += present.any(axis=1)
        return total

    def merge(self, total: GapFit, part: GapFit) -> GapFit:
        for name, values in vars(part).items():
            getattr(total, name)[...] += values
        return total

    def coefficients(self, total: GapFit) -> Floats:
        """Covariates by columns; NaN for land."""
        size = self.design.size
        found, (first, second) = np.empty(total.cross.shape), np.divmod(self.pairs, size)
        for start in range(0, self.n_columns, step := max(1, 2**21 // size**2)):
            products = total.products[:, start : start + step].T
            matrix = np.zeros((len(products), size, size))
            matrix[:, first, second] = matrix[:, second, first] = products
            diagonal = np.einsum("kii->ki", matrix)
            ridge = np.where(diagonal > 0, _RIDGE * diagonal, 1)[..., None]
            # The intercept is free, so a group in which a column has no values gets its mean.
            ridge[diagonal[:, -1] > 0, -1] = 0
            diagonal += ridge[..., 0]
            cross = total.cross[:, start : start + step].T[..., None]
            # The second step takes back the ridge's pull, which is large beside small anomalies.
            solved = np.linalg.solve(matrix, cross + ridge * np.linalg.solve(matrix, cross))
            found[:, start : start + step] = solved[..., 0].T
        found[:, total.products[-1] == 0] = np.nan
        return found


def _paired(design: Design) -> Design:
    """The products of each row's entries, two at a time."""
    i, j = np.triu_indices(design.positions.shape[1])
    positions = design.positions[:, i].astype(np.intp) * design.size + design.positions[:, j]
    return Design(positions, design.values[:, i] * design.values[:, j], design.size**2)
