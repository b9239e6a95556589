"""Products of CSR blocks, compiled with numba."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from dask_spca._util.arrays import Array, Floats, Matrix, read_only

_CACHED_CELLS = 2**22


def add_upper_gram(upper: Floats, block: Matrix) -> None:
    """`block` has sorted indices and no duplicates."""
    _add_upper_gram(upper, *_arrays(block, block.dtype))


def times(block: Matrix, vectors: Floats) -> Floats:
    """`block @ vectors`."""
    return _product(_gather, block.shape[0], block, vectors)


def transposed_times(block: Matrix, scores: Floats) -> Floats:
    """`block.T @ scores`."""
    if block.shape[1] * scores.shape[1] > _CACHED_CELLS:  # too large to write to at random
        return times(block.T.tocsr(), scores)
    return _product(_scatter, block.shape[1], block, scores)


def _product(loop: Callable[..., None], height: int, block: Matrix, dense: Floats) -> Floats:
    out = np.zeros((height, dense.shape[1]), np.result_type(block.dtype, dense.dtype))
    loop(out, _for_reading(dense, out.dtype), *_arrays(block, out.dtype))
    return out


def _arrays(block: Matrix, dtype: np.dtype[Any]) -> tuple[Array, Array, Array]:
    # Unsigned indices spare numba its check for negative ones, which halves the time.
    indices = block.indices.view(np.uint32) if block.indices.itemsize == 4 else block.indices
    pointers = block.indptr.astype(np.uint64)
    return _for_reading(block.data, dtype), _for_reading(indices, np.dtype(np.uint32)), pointers


def _for_reading(values: Array, dtype: np.dtype[Any]) -> Array:
    """Always in one form, since numba compiles a loop anew for each."""
    return np.asarray(read_only(np.ascontiguousarray(values, dtype)))


def _compiled(function: Callable[..., None]) -> Any:
    options = {"nogil": True, "fastmath": {"contract"}}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # there is no writable folder for the cache, as in a read-only container
        return numba.njit(function, **options)


@_compiled
def _add_upper_gram(upper: Floats, data: Floats, indices: Array, indptr: Array) -> None:
    # A few hundred samples and a few rows of the result at a time, so that both stay in cache.
    n_rows, width = len(indptr) - 1, len(upper)
    stripe = max(8, 2**15 // width)
    for first in range(0, n_rows, 512):
        cursors = indptr[first : min(first + 512, n_rows)].copy()
        for limit in range(stripe, width + stripe, stripe):
            for sample in range(len(cursors)):
                entry, end = cursors[sample], indptr[first + sample + 1]
                while entry < end and indices[entry] < limit:
                    target, value = upper[indices[entry]], np.float64(data[entry])
                    for other in range(entry, end):
                        target[indices[other]] += value * data[other]
                    entry += np.uint64(1)
                cursors[sample] = entry


@_compiled
def _gather(out: Floats, vectors: Floats, data: Floats, indices: Array, indptr: Array) -> None:
    # Four entries at a time, so that the row of the result is read and written less often.
    for row in range(len(out)):
        entry, end = np.int64(indptr[row]), np.int64(indptr[row + 1])
        while entry + 4 <= end:
            a, b, c, d = indices[entry : entry + 4]
            w, x, y, z = data[entry : entry + 4]
            for j in range(out.shape[1]):
                out[row, j] += (
                    w * vectors[a, j] + x * vectors[b, j] + y * vectors[c, j] + z * vectors[d, j]
                )
            entry += 4
        for last in range(entry, end):
            a, w = indices[last], data[last]
            for j in range(out.shape[1]):
                out[row, j] += w * vectors[a, j]


@_compiled
def _scatter(out: Floats, scores: Floats, data: Floats, indices: Array, indptr: Array) -> None:
    for row in range(len(scores)):
        entry, end = np.int64(indptr[row]), np.int64(indptr[row + 1])
        while entry + 4 <= end:
            a, b, c, d = indices[entry : entry + 4]
            w, x, y, z = data[entry : entry + 4]
            for j in range(out.shape[1]):
                score = scores[row, j]
                out[a, j] += w * score
                out[b, j] += x * score
                out[c, j] += y * score
                out[d, j] += z * score
            entry += 4
        for last in range(entry, end):
            a, w = indices[last], data[last]
            for j in range(out.shape[1]):
                out[a, j] += w * scores[row, j]
