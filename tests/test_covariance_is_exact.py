"""The covariance equals NumPy's in float64, whatever the shape, chunks, type and gaps."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from helpers import assert_covariance, filled, planted, stored, supports
from hypothesis import given
from hypothesis import strategies as st

import dask_spca as spca

seeds = st.integers(0, 10**6)


@st.composite
def splits(draw, length):
    """Irregular chunk sizes, empty ones included."""
    cuts = sorted(draw(st.lists(st.integers(0, length), max_size=5)))
    return tuple(np.diff([0, *cuts, length]).tolist())


@st.composite
def layouts(draw):
    shape = (draw(st.integers(2, 60)), *draw(st.lists(st.integers(1, 5), max_size=3)))
    return shape, tuple(draw(splits(size)) for size in shape)


def in_many_tasks(data, tmp_path_factory, **options):
    """A checkpoint makes even tiny data go through many tasks and merges."""
    return spca.covariance(data, checkpoint=tmp_path_factory.mktemp("checkpoint"), **options)


@given(layouts(), st.sampled_from(["float64", "float32"]), seeds, st.booleans())
def test_gaussian_data_with_a_large_mean(tmp_path_factory, layout, dtype, seed, split):
    shape, chunks = layout
    values = (np.random.default_rng(seed).standard_normal(shape) + 10_000).astype(dtype)
    data = da.from_array(values, chunks=chunks)
    found = in_many_tasks(data, tmp_path_factory) if split else spca.covariance(data)
    assert_covariance(found, values, 1e-12 if dtype == "float64" else 2e-6)


@given(
    layouts(),
    st.sampled_from(["bool", "uint8", "int8", "int16", ">i4", "uint32", "int64", "float16"]),
    seeds,
)
def test_every_real_type(layout, dtype, seed):
    shape, chunks = layout
    values = (
        np.random.default_rng(seed).integers(0, 2 if dtype == "bool" else 120, shape).astype(dtype)
    )
    found = spca.covariance(da.from_array(values, chunks=chunks))
    assert found.precision == ("float32" if np.dtype(dtype).itemsize <= 2 else "float64")
    assert_covariance(found, values, 1e-12)  # small integers are exact in float32 too


@pytest.mark.parametrize("mean", [0, 10_000])
@pytest.mark.parametrize("shape", [(30_000, 150), (300, 2300)])
def test_float32_over_many_pieces_and_panels(tmp_path, shape, mean):
    values = (np.random.default_rng(0).standard_normal(shape) + mean).astype("float32")
    assert_covariance(spca.covariance(stored(tmp_path / "x", values, (7000, 100))), values, 2e-6)


@given(layouts(), seeds, st.sampled_from([0.02, 0.3, 0.8]), st.booleans())
def test_missing_mean_equals_filling_first(tmp_path_factory, layout, seed, share, split):
    (shape, chunks), rng = layout, np.random.default_rng(seed)
    values = (
        rng.standard_normal(shape) + 100 + np.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    )
    values[2:][rng.random(values[2:].shape) < share] = np.nan
    values[2:][rng.random(shape[0] - 2) < 0.2] = np.nan
    data = da.from_array(values, chunks=chunks)
    found = (
        in_many_tasks(data, tmp_path_factory, missing="mean")
        if split
        else spca.covariance(data, missing="mean")
    )
    assert_covariance(found, values, 1e-12)


@pytest.mark.parametrize("missing", ["mean", "drop_features"])
def test_land_and_empty_samples_are_decided_over_the_whole_data(tmp_path_factory, missing):
    values = planted(10_000)
    values[:, 3] = values[4000:9000] = values[:5000, 7] = values[-1, 9] = np.nan
    expected = values.copy()
    if missing == "drop_features":
        expected[:, [7, 9]] = np.nan
    for found in (
        spca.covariance(values, missing=missing),
        in_many_tasks(da.from_array(values, (500, 5)), tmp_path_factory, missing=missing),
    ):
        assert found.n_samples == 5000
        assert_covariance(found, expected, 1e-12)


@given(splits(200), splits(24), st.sampled_from(["float32", "float64"]))
def test_chunking_changes_neither_supports_nor_signs(tmp_path_factory, rows, columns, dtype):
    values = planted(200, dtype=dtype)
    expected = spca.fit(values, n_components=3, n_nonzero=5)
    covariance = in_many_tasks(da.from_array(values, (rows, columns)), tmp_path_factory)
    found = spca.fit(covariance, n_components=3, n_nonzero=5)
    np.testing.assert_array_equal(np.sign(found.loadings), np.sign(expected.loadings))


def test_two_float32_samples_far_from_zero():
    found = spca.covariance(np.array([[10001, 10000], [10000, 10001]], "float32"))
    np.testing.assert_array_equal(found.matrix, [[0.5, -0.5], [-0.5, 0.5]])


@pytest.mark.parametrize("method", ["covariance", "reduced"])
@pytest.mark.parametrize("unit", [1e-12, 1e-25, 1e25])
def test_units_beyond_the_range_of_float32_squares(unit, method):
    values = (planted() * unit).astype("float32")
    assert_covariance(spca.covariance(values), values, 2e-6)
    result = spca.fit(values, n_nonzero=4, standardize=True, method=method)
    assert supports(result) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_counts_whose_products_pass_the_range_of_int32():
    values = np.random.default_rng(0).integers(0, 2**20, (500, 5)).astype("int32")
    assert_covariance(spca.covariance(values), values, 1e-12)


def test_a_jump_in_the_mean_costs_no_accuracy():
    values = np.random.default_rng(0).standard_normal((40_000, 8)).astype("float32")
    values[4000:] += 10_000
    assert_covariance(spca.covariance(values), values, 2e-6)


@pytest.mark.parametrize("missing", ["raise", "mean"])
def test_constants_have_exactly_no_variance(tmp_path_factory, missing):
    values = planted(9000, dtype="float32")
    values[:, 5] = -1.8
    values[::7, 5] = np.nan if missing == "mean" else -1.8
    matrix = in_many_tasks(values, tmp_path_factory, missing=missing).matrix.values
    assert not matrix[5].any()
    assert not matrix[:, 5].any()


def test_precision_float64_is_exact_on_float32():
    values = planted(dtype="float32")
    assert_covariance(spca.covariance(values, precision="float64"), values, 1e-12)


@pytest.mark.parametrize(
    ("shape", "density"), [((3000, 300), 0.01), ((6000, 700), 0.07), ((500, 40), 0.4)]
)
def test_sparse_data_with_a_full_column_far_from_zero(shape, density):
    rng = np.random.default_rng(0)
    values = rng.random(shape) * (rng.random(shape) < density)
    values[:, 3], values[:, 4], values[:, 5] = 1e6 + rng.random(shape[0]), 0.1, 0
    found = spca.covariance(scipy.sparse.csr_array(values))
    assert_covariance(found, values, 1e-12)


def test_sparse_data_with_gaps_and_duplicate_entries():
    rows, columns, entries = [0, 0, 1, 2, 3], [0, 0, 1, 1, 0], [1.0, 2.0, np.nan, 5.0, 7.0]
    data = scipy.sparse.csr_array((entries, columns, np.searchsorted(rows, range(5))), shape=(4, 2))
    assert_covariance(spca.covariance(data, missing="mean"), filled(data.toarray()), 1e-12)
    assert data.nnz == 5
