"""Each step on one block. A sparse block stays sparse, and users' values are never changed."""

import copy
from typing import Any

import numpy as np

from dask_spca._util.arrays import Floats, Index, Matrix
from dask_spca._util.scratch import Scratch
from dask_spca.errors import InputError
from dask_spca.reductions.centring import shifted
from dask_spca.reductions.covariates import Design
from dask_spca.table.storage import is_sparse

TOTAL = 10_000  # of each sample, once it is normalised


def unpacked(block: Matrix, packing: Floats, dtype: np.dtype[Any], scratch: Scratch) -> Matrix:
    scale, offset = packing
    plain = (scale == 1).all() and not offset.any()
    if plain and block.dtype == dtype:
        return block
    block = block.toarray() if is_sparse(block) else block
    out = scratch.writable("prepared", block, dtype)
    np.multiply(block, scale.astype(dtype), out=out, dtype=dtype)
    if not plain:
        out += offset.astype(dtype)
    return out


def require_counts(block: Matrix) -> None:
    values = block.data if is_sparse(block) else block
    if (least := np.fmin.reduce(values, axis=None, initial=0)) < 0:
        raise InputError(
            f"preprocess is for counts, but the data has the negative value {least:g}. If it has "
            "been scaled already, leave out preprocess, or set variables to the raw counts."
        )


def normalised(block: Matrix, columns: Index, scratch: Scratch) -> Matrix:
    """Some columns, as shares of the totals over all. A sample without counts stays zero."""
    totals = block.sum(axis=1)
    if not np.isfinite(totals).all():
        totals = mapped(np.fmax, block.copy(), Scratch(), 0).sum(axis=1, dtype=float)
    if not np.isfinite(totals).all():
        raise InputError("A sample's total is infinite. Replace the infinity with a number or NaN.")
    factors = (TOTAL / np.where(totals > 0, totals, np.float64(1))).astype(block.dtype)
    if len(columns) < block.shape[1]:
        block = block[:, columns] if is_sparse(block) else scratch.take("columns", block, columns)
    by_entry = np.repeat(factors, np.diff(block.indptr)) if is_sparse(block) else factors[:, None]
    return mapped(np.multiply, block, scratch, by_entry)


def mapped(function: Any, block: Matrix, scratch: Scratch, *others: Any) -> Matrix:
    """A ufunc of the stored values; in place where they are ours. Sparse ones may be the user's."""
    if not is_sparse(block):
        return function(block, *others, out=scratch.writable("prepared", block, block.dtype))
    block = copy.copy(block)
    out = scratch.array("entries", block.data.shape, block.dtype)
    block.data = function(block.data, *others, out=out)
    return block


def clipped(block: Matrix, bounds: Floats, scratch: Scratch) -> Matrix:
    low, high = bounds.astype(block.dtype)
    if not is_sparse(block):
        return mapped(_within, block, scratch, low, high)
    block = mapped(_within, block, scratch, low[block.indices], high[block.indices])
    # Where zero itself is out of bounds the column is nearly full, so filling it costs little.
    if (floor := np.clip(0, low, high)).any():
        block.data -= floor[block.indices]
        block = shifted(block, -floor, scratch)
    return block


def _within(values: Floats, low: Floats, high: Floats, out: Floats) -> Floats:
    """An infinity stays, so that it is reported like any other."""
    infinite = np.isinf(values)
    out = np.clip(values, low, high, out=out)
    out[infinite] = np.inf
    return out


def imputed(block: Matrix, design: Design, coefficients: Floats, scratch: Scratch) -> Matrix:
    """Gaps hold the fitted value, which leaves the fit as it is and their residual zero."""
    if not is_sparse(block):
        block = mapped(np.positive, block, scratch)
        np.copyto(block, design.sparse() @ coefficients, "same_kind", where=np.isnan(block))
    elif len(holes := np.flatnonzero(np.isnan(block.data))):
        block = mapped(np.positive, block, scratch)
        rows = design[np.searchsorted(block.indptr, holes, "right") - 1]
        terms = coefficients[rows.positions, block.indices[holes, None]]
        block.data[holes] = (terms * rows.values).sum(axis=1)
    return block
