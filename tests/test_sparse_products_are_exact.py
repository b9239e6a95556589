"""The compiled loops for sparse blocks give NumPy's products, and no block is copied to be read."""

import numpy as np
import pytest
import scipy.sparse

from dask_spca._util.scratch import Scratch
from dask_spca.reductions import products
from dask_spca.table import InMemory


def counts(dtype="float32", index="int32"):
    """Its rows have every number of entries from 0 to 49."""
    rng = np.random.default_rng(0)
    kept = rng.permuted(np.arange(70) < np.arange(50)[:, None], axis=1)
    matrix = scipy.sparse.csr_array((rng.integers(1, 9, kept.shape) * kept).astype(dtype))
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    return matrix


@pytest.mark.parametrize(
    ("dtype", "index", "cached"),
    [("float32", "int32", 10**6), ("float64", "int64", 10**6), ("float32", "int64", 0)],
)
def test_compiled_products_equal_numpys(monkeypatch, dtype, index, cached):
    loops = pytest.importorskip("dask_spca.reductions.sparse_loops")
    monkeypatch.setattr(products, "_NUMBA_ENTRIES", 0)
    monkeypatch.setattr(loops, "_CACHED_CELLS", cached)
    block, rng = counts(dtype, index), np.random.default_rng(1)
    # Whole numbers, so that every sum is exact; and in Fortran's order.
    vectors, scores = (rng.integers(-9, 9, (37, n)).astype("float32").T for n in (70, 50))
    assert products._loops_for(block, vectors) is loops
    for found, expected in (
        (products.times(block, vectors), block.toarray() @ vectors),
        (products.inner(block, scores), block.toarray().T @ scores),
    ):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_few_rows_of_a_sparse_matrix_are_shared_and_cannot_be_written_to():
    matrix = counts()
    block = InMemory(matrix).read((slice(10, 13), slice(0, 70)), Scratch())
    np.testing.assert_array_equal(block.toarray(), matrix.toarray()[10:13])
    for own, whole in ((block.data, matrix.data), (block.indices, matrix.indices)):
        assert np.shares_memory(own, whole)
        assert not own.flags.writeable
