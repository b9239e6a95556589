"""Matrix products in a block's own precision, summed in float64 without large temporaries."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from dask_spca._util.arrays import Floats, Index, Matrix
from dask_spca._util.scratch import Scratch
from dask_spca.reductions.centring import densified

PANEL = 2048
_MIRROR_TILE = 256
_CACHED_CELLS = 2**17
# The cost of one multiply-add on sparse entries, in units of a dense one.
_SCIPY_COST, _NUMBA_COST = 300, 40
_NUMBA_PAIRS, _NUMBA_ENTRIES = 10**7, 10**6
_NUMBA_VECTORS = 24  # with fewer, SciPy is as quick


def add_gram(upper: Floats, values: Matrix, scratch: Scratch) -> None:
    """Add `values.T @ values` to the upper triangle; the lower is left in any state."""
    if not isinstance(values, np.ndarray):
        return _add_sparse_gram(upper, values, scratch)
    spans = [slice(start, start + PANEL) for start in range(0, values.shape[1], PANEL)]
    panels = [values[:, span] for span in spans]

    def product(i: int, j: int) -> Floats:
        left, right = panels[i], panels[j]
        out = scratch.array("product", (left.shape[1], right.shape[1]), np.result_type(left, right))
        with np.errstate(over="ignore", invalid="ignore"):
            return np.matmul(left.T, right, out=out)  # syrk, where both are one buffer

    for i, span in enumerate(spans):
        square = product(i, i)
        # Where the squares stay finite in float32, all other products do.
        if not np.isfinite(square.diagonal()).all():
            panels[i] = panels[i].astype(np.float64)
            square = product(i, i)
        upper[span, span] += square
        for j in range(i):
            upper[spans[j], span] += product(j, i)
    return None


def gram_cost(pairs: float, dense: float) -> dict[str, float]:
    """The work of each way to multiply sparse data with so many pairs of entries, or of cells."""
    costs = {"scipy": pairs * _SCIPY_COST, "blas": dense}
    if worth_numba(pairs=pairs):
        costs["numba"] = pairs * _NUMBA_COST
    return costs


def worth_numba(pairs: float = 0, entries: float = 0) -> bool:
    """Whether sparse data has enough entries, or pairs of them, to repay loading it."""
    return (pairs > _NUMBA_PAIRS or entries > _NUMBA_ENTRIES) and bool(find_spec("numba"))


def _add_sparse_gram(upper: Floats, values: Matrix, scratch: Scratch) -> None:
    pairs = float(np.square(np.diff(values.indptr), dtype=np.float64).sum())
    costs = gram_cost(pairs, float(values.shape[0]) * values.shape[1] ** 2)
    cheapest = min(costs, key=costs.__getitem__)
    if cheapest == "numba":
        from dask_spca.reductions.sparse_loops import add_upper_gram

        add_upper_gram(upper, values)
    elif cheapest == "scipy":
        values = values.astype(np.float64)
        gram = (values.T @ values).tocoo()
        upper[gram.row, gram.col] += gram.data
    else:
        for _, piece in densified(values):
            add_gram(upper, piece, scratch)


def mirror(upper: Floats) -> Floats:
    """Copy the upper triangle to the lower, in place and in tiles that stay in cache."""
    for start in range(0, len(upper), _MIRROR_TILE):
        here = slice(start, start + _MIRROR_TILE)
        corner = upper[here, here]
        corner[...] = np.triu(corner) + np.triu(corner, 1).T
        for left in range(0, start, _MIRROR_TILE):
            upper[here, left : left + _MIRROR_TILE] = upper[left : left + _MIRROR_TILE, here].T
    return upper


def add_product(total: Floats, left: Matrix, right: Floats, rows: Index | None = None) -> None:
    """Add `left.T @ right` to the total, or to the given rows of it, a few rows at a time."""
    dense = isinstance(left, np.ndarray)
    step = max(64, _CACHED_CELLS // max(right.shape[1], 1)) if dense else max(left.shape[1], 1)
    for start in range(0, left.shape[1], step):
        span = slice(start, start + step)
        target = span if rows is None or len(rows) == len(total) else rows[span]
        total[target] += inner(left[:, span] if dense else left, right)


def inner(left: Matrix, right: Floats) -> Floats:
    """`left.T @ right`, for a block and a few columns of scores."""
    if isinstance(left, np.ndarray):
        # With many rows, BLAS is up to twice as quick the other way round.
        return np.asarray((right.T @ left).T if len(left) > 2 * right.shape[1] else left.T @ right)
    loops = _loops_for(left, right)
    return np.asarray(loops.transposed_times(left, right) if loops else left.T @ right)


def times(block: Matrix, vectors: Floats) -> Floats:
    """`block @ vectors`."""
    loops = None if isinstance(block, np.ndarray) else _loops_for(block, vectors)
    return np.asarray(loops.times(block, vectors) if loops else block @ vectors)


def _loops_for(block: Matrix, dense: Floats) -> Any:
    if dense.shape[1] < _NUMBA_VECTORS or not worth_numba(entries=block.nnz):
        return None
    return import_module("dask_spca.reductions.sparse_loops")
