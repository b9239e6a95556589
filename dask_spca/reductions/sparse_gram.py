"""The upper triangle of a CSR block's cross-products, compiled with numba."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from dask_spca._util.arrays import Array, Floats, Matrix


def add_upper_gram(upper: Floats, block: Matrix) -> None:
    """`block` has sorted indices and no duplicates."""
    # Unsigned indices spare numba its check for negative ones, which halves the time.
    indices = block.indices.astype(np.uint32, copy=False)
    _add(upper, block.data, indices, block.indptr.astype(np.uint64))


def _compiled(function: Callable[..., None]) -> Any:
    try:
        return numba.njit(function, nogil=True, cache=True)
    except RuntimeError:  # there is no writable folder for the cache, as in a read-only container
        return numba.njit(function, nogil=True)


@_compiled
def _add(upper: Floats, data: Floats, indices: Array, indptr: Array) -> None:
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
