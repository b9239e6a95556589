"""Makes a block safe to multiply: shifted to near zero, with land and gaps taken out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from dask_spca._util.arrays import Array, Floats, Index, Mask, Matrix, even_step, scattered
from dask_spca._util.scratch import Scratch
from dask_spca.reductions.covariates import CovariateSums, Design, split
from dask_spca.reductions.means import Means
from dask_spca.reductions.reduction import Block

type Missing = Literal["raise", "mean", "drop_features"]

# Beyond these magnitudes, sums of products overflow or underflow in float32.
FLOAT32_RANGE = (1e-13, 1e15)
PIECE_ROWS = 4096  # float32 sums stay accurate, and BLAS is at full speed
_DENSIFIED_BYTES = 2**25


class BadFeature(Exception):
    """A column holds an infinity or a gap. The caller knows its label."""

    def __init__(self, column: int, problem: Literal["infinity", "gap"]) -> None:
        super().__init__(column, problem)
        self.column, self.problem = column, problem


@dataclass(frozen=True)
class Centred:
    """A block less `means.origin`, on the columns in use and with zeros in its holes."""

    values: Matrix
    columns: Index
    means: Means  # over all the block's columns
    holes: Mask | None = None  # where `values` had NaN
    empty: Mask | None = None  # the rows without any value
    # With covariates, a dense block is `values + basis @ fitted`. The basis is orthonormal and
    # at right angles to `values`, so the products of the block are those of `values` and `fitted`.
    basis: Floats | None = None
    fitted: Floats | None = None


def require_complete(means: Means, missing: Missing) -> None:
    if missing == "raise" and means.gappy.any():
        raise BadFeature(int(means.gappy.argmax()), "gap")


def row_pieces(block: Matrix, most: int) -> Iterator[tuple[slice, Matrix]]:
    """Nearly equal runs of up to `most` rows."""
    n_rows = block.shape[0]
    step = even_step(n_rows, max(most, 1)) if n_rows else 1
    for start in range(0, n_rows, step):
        rows = slice(start, min(start + step, n_rows))
        yield rows, block if step == n_rows else block[rows]


def densified(block: Matrix) -> Iterator[tuple[slice, Array]]:
    """Each piece overwrites the one before."""
    scratch, row_bytes = Scratch(), max(block.shape[1], 1) * block.dtype.itemsize
    for rows, piece in row_pieces(block, _DENSIFIED_BYTES // row_bytes):
        yield rows, piece.toarray(out=scratch.array("dense", piece.shape, piece.dtype))


def centred_pieces(
    blocks: Iterable[Block],
    dtype: np.dtype[Any],
    missing: Missing,
    scratch: Scratch,
    design: Design | None = None,
) -> Iterator[tuple[Index, Centred]]:
    """Blocks of rows, in centred pieces with their row numbers. Empty pieces are left out."""
    seen = None
    for block in blocks:
        values = block.values
        if isinstance(values, np.ndarray):
            pieces = row_pieces(values, PIECE_ROWS)
        elif np.isfinite(values.data).all():
            pieces = row_pieces(values, values.shape[0])
        else:
            pieces = densified(values)
        for span, rows in pieces:
            piece = centre(rows, dtype, missing, scratch)
            if piece.means.n_samples:
                seen = seen.merge(piece.means) if seen else piece.means
                require_complete(seen, missing)
                numbers = block.rows[span]
                yield numbers, with_covariates(piece, design[numbers]) if design else piece


def with_covariates(piece: Centred, design: Design) -> Centred:
    """A piece without gaps, whose means also hold its sums with these rows' covariates."""
    values, means, columns = piece.values, piece.means, piece.columns
    if not isinstance(values, np.ndarray):
        values = values.astype(np.float64, copy=False)  # the fit is taken from its products
        sums = CovariateSums.of(design, values).placed(columns, len(means.count))
        return replace(piece, values=values, means=replace(means, covariates=sums))
    if piece.empty is None or not piece.empty.any():
        basis, fitted, sums = split(values, design)
    else:
        rows = np.flatnonzero(~piece.empty)
        filled = values[rows]
        found, fitted, sums = split(filled, design[rows])
        basis = np.zeros((len(values), len(fitted)))
        values[rows], basis[rows] = filled, found
    # The mean must have the same rounding as the fit, which it is later taken from.
    offset = means.offset.copy()
    offset[columns] = basis.sum(axis=0) @ fitted / means.n_samples
    means = replace(means, offset=offset, covariates=sums.placed(columns, len(offset)))
    return replace(piece, means=means, basis=basis, fitted=fitted)


def centre(block: Matrix, dtype: np.dtype[Any], missing: Missing, scratch: Scratch) -> Centred:
    """Shift a block, in place if it is writable. On clean data this makes two sweeps."""
    if not isinstance(block, np.ndarray):
        return _centre_sparse(block, dtype, missing)
    n_rows, width = block.shape
    columns = np.arange(width)
    origin = _typical_values(block).astype(dtype)
    if not np.isfinite(origin).all():
        block, columns, origin = _without_land(block, origin, scratch)
    if np.abs(origin).max(initial=0) > FLOAT32_RANGE[1]:  # even a difference may overflow
        origin = origin.astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        values = shifted(block, origin, scratch)
        sums = _column_sums(values)
    holes = empty = None
    count, n_samples = np.full(len(columns), n_rows), n_rows if len(columns) else 0
    if not np.isfinite(sums).all():
        holes = fill_gaps(values, np.zeros(len(columns)))
        with np.errstate(invalid="ignore"):
            sums = values.sum(axis=0, dtype=np.float64)
        _require_finite(sums, columns)
        count -= np.count_nonzero(holes, axis=0)
        empty = np.asarray(holes.all(axis=1))
        n_samples -= int(np.count_nonzero(empty))
    if dtype == np.float32 and _out_of_range(sums, values[0], values[-1]):
        values = values.astype(np.float64)
    means = Means(n_samples, count, origin.astype(np.float64), sums / count)
    return _in_use(Centred(values, columns, means, holes, empty), width, missing)


def _column_sums(values: Floats) -> Floats:
    sums = np.zeros(values.shape[1])
    for _, piece in row_pieces(values, PIECE_ROWS):
        sums += np.ones(len(piece), piece.dtype) @ piece
    return sums


def _typical_values(block: Array) -> Array:
    """Each column's median of medians over some rows, ignoring NaN.

    Unlike a mean it is one of the column's own values, so constants shift to exactly zero and
    small counts stay exact.
    """
    size = 81 if len(block) >= 1024 else 27 if len(block) >= 256 else 9
    rows = block[scattered(size, len(block))]
    while len(rows) > 1:
        a, b, c = rows.reshape(3, len(rows) // 3, rows.shape[1])
        rows = np.fmax(np.fmin(a, b), np.fmin(np.fmax(a, b), c))
    return np.asarray(rows[0])


def _without_land(block: Array, origin: Floats, scratch: Scratch) -> tuple[Array, Index, Floats]:
    columns = np.flatnonzero(~np.isnan(np.fmax.reduce(block, axis=0)))
    if len(columns) < block.shape[1]:
        block, origin = scratch.take("sea", block, columns), origin[columns]
    unsampled = np.flatnonzero(np.isnan(origin))
    if len(unsampled):
        ordered = np.sort(block[:, unsampled], axis=0)
        middle = np.count_nonzero(~np.isnan(ordered), axis=0) // 2
        origin[unsampled] = ordered[middle, np.arange(len(unsampled))]
    _require_finite(origin, columns)
    return block, columns, origin


def _require_finite(values: Floats, columns: Index) -> None:
    if not np.isfinite(values).all():
        raise BadFeature(int(columns[np.isfinite(values).argmin()]), "infinity")


def _out_of_range(*samples: Array) -> bool:
    size = np.abs(samples).max(axis=0)
    return bool(((size > 0) & (size < FLOAT32_RANGE[0])).any() or (size > FLOAT32_RANGE[1]).any())


def _in_use(block: Centred, width: int, missing: Missing) -> Centred:
    """Apply the policy on gaps, and widen the means to all the block's columns."""
    means = block.means if len(block.columns) == width else block.means.placed(block.columns, width)
    require_complete(means, missing)
    if missing == "drop_features" and block.means.gappy.any():
        keep = ~block.means.gappy
        holes = None if block.holes is None else block.holes[:, keep]
        return Centred(block.values[:, keep], block.columns[keep], means, holes, block.empty)
    return replace(block, means=means)


def _centre_sparse(block: Matrix, dtype: np.dtype[Any], missing: Missing) -> Centred:
    """Only columns that are more than half full are shifted, which at most doubles them.

    In the others the mean is no larger than the standard deviation, so nothing cancels.
    """
    n_rows, width = block.shape
    if not np.isfinite(largest := np.abs(block.data).max(initial=0)):
        return centre(block.toarray(), dtype, missing, Scratch())
    if largest > FLOAT32_RANGE[1]:
        block = block.astype(np.float64, copy=False)
    full = np.flatnonzero(2 * np.bincount(block.indices, minlength=width) > n_rows)
    origin = np.zeros(width)
    origin[full] = _typical_values(block[:, full].toarray()) if len(full) else 0
    values = shifted(block, origin.astype(block.dtype), Scratch())
    sums = np.bincount(values.indices, values.data, minlength=width)
    if _out_of_range(sums):
        values = values.astype(np.float64)
    return Centred(
        values, np.arange(width), Means(n_rows, np.full(width, n_rows), origin, sums / n_rows)
    )


def shifted(block: Matrix, origin: Floats, scratch: Scratch) -> Matrix:
    """`block - origin` in the origin's precision; in place if the block is dense and writable.

    For a sparse block, the origin should be zero in most columns.
    """
    if isinstance(block, np.ndarray):
        out = scratch.writable("centred", block, origin.dtype)
        return np.subtract(block, origin, out=out, dtype=origin.dtype)
    block = block.astype(origin.dtype, copy=False)
    columns = np.flatnonzero(origin).astype(block.indices.dtype)
    if not len(columns):
        return block
    n_rows = block.shape[0]
    arrays = (
        np.tile(origin[columns], n_rows),
        np.tile(columns, n_rows),
        np.arange(n_rows + 1, dtype=columns.dtype) * len(columns),
    )
    return block - type(block)(arrays, shape=block.shape)


def fill_gaps(values: Matrix, fill: Floats) -> Mask:
    """Replace each NaN by its column's `fill`. Returns where, among the stored values."""
    if isinstance(values, np.ndarray):
        holes: Mask = np.isnan(values)
        np.copyto(values, fill.astype(values.dtype), where=holes)
    elif (holes := np.isnan(values.data)).any():
        values.data = np.where(holes, fill.astype(values.dtype)[values.indices], values.data)
    return holes
