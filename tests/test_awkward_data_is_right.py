"""Input that is known to break PCA implementations gives the right value."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from helpers import assert_covariance, assert_exact, assert_same_fit, ocean, planted, supports

import dask_spca as spca


@pytest.fixture(params=["covariance", "reduced"])
def fit(request):
    return lambda data, **options: spca.fit(data, method=request.param, **options)


def test_float32_with_a_large_mean(fit):
    values = np.array([[10001, 10000], [10000, 10001]], "float32")
    np.testing.assert_array_equal(spca.covariance(values).matrix, [[0.5, -0.5], [-0.5, 0.5]])
    result = fit(values, n_components=1, n_nonzero=1)
    np.testing.assert_allclose([result.explained_variance[0], result.total_variance], [0.5, 1])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("standardize", [True, False])
def test_units_do_not_matter(fit, dtype, unit, standardize):
    values = (planted() * unit).astype(dtype)
    result = fit(values, n_nonzero=4, standardize=standardize)
    assert_exact(result, values, standardize=standardize)
    assert supports(result) == supports(fit(planted(), n_nonzero=4, standardize=standardize))


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("dtype", "scale"), [("int32", 1e6), ("int64", 1e10), ("uint16", 1500), ("uint8", 7)]
)
def test_integers_whose_products_overflow_their_type(fit, kind, dtype, scale):
    values = (planted().clip(0, 30) * scale).astype(dtype)
    assert float(values.max()) ** 2 > np.iinfo(dtype).max
    assert_exact(fit(kind(values), n_nonzero=4), values)


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array, pd.DataFrame])
def test_booleans(fit, kind):
    values = planted() > 11
    assert_exact(fit(kind(values), n_nonzero=4), values)


def test_unknown_chunk_sizes(fit):
    values = planted()
    lazy = da.from_array(values, (50, 24))
    chosen, expected = lazy[lazy[:, 20] > 10], values[values[:, 20] > 10]
    result = fit(chosen, n_nonzero=4)
    analysed = assert_exact(result, expected, rtol=1e-10)
    scores = analysed @ result.loadings.values.T * np.sqrt(len(expected) - 1)
    np.testing.assert_allclose(spca.transform(result, chosen), scores)


def test_empty_and_one_row_chunks(fit):
    values = planted()
    lazy = da.from_array(values, ((0, 1, 150, 0, 148, 1, 0), (10, 0, 14)))
    result = fit(lazy, n_nonzero=4)
    assert_exact(result, values, rtol=1e-10)
    np.testing.assert_allclose(spca.transform(result, lazy), spca.transform(result, values))


def test_a_single_gap_in_the_last_chunk(fit):
    values = planted()
    values[-1, 2] = np.nan
    lazy = da.from_array(values, (299, 24))
    assert_exact(fit(lazy, missing="mean"), values, rtol=1e-10)
    values[:, 2] = np.nan
    assert_exact(fit(lazy, missing="drop_features"), values, rtol=1e-10)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rows", [7, 64, 300])
def test_loadings_tied_at_plus_and_minus_put_the_first_positive(fit, dtype, rows):
    values = planted(dtype=dtype, mean=0)[:, 12:]
    values[:, 3] *= 5
    values[:, 8] = -values[:, 3]
    for data in (values, -values):
        result = fit(da.from_array(data, (rows, 5)), n_components=1, n_nonzero=2)
        np.testing.assert_allclose(result.loadings[0, [3, 8]], [0.5**0.5, -(0.5**0.5)], rtol=1e-6)
        assert spca.top_features(result).feature.tolist() == [3, 8]


def test_of_duplicate_columns_the_first_is_taken(fit):
    values = planted()
    values[:, 20] = values[:, 3]
    assert supports(fit(values, n_components=1, n_nonzero=1)) == [[3]]
    result = fit(values, n_components=1, n_nonzero=2)
    np.testing.assert_allclose(result.loadings[0, [3, 20]], 0.5**0.5)
    assert result.explained_variance.item() == pytest.approx(2 * values[:, 3].var(ddof=1))


def test_duplicate_feature_names(fit):
    values = planted()
    frame = pd.DataFrame(values, columns=[f"g{i // 2}" for i in range(24)])
    result = fit(frame, n_nonzero=4)
    assert_same_fit(result, fit(values, n_nonzero=4))
    assert sorted(spca.top_features(result).feature[:4]) == ["g0", "g0", "g1", "g1"]
    np.testing.assert_allclose(spca.transform(result, frame), spca.transform(result, values))
    with pytest.raises(spca.InputError, match="'g0' occurs more than once"):
        spca.transform(result, frame.iloc[:, ::-1])


def test_a_constant_feature_is_never_selected_and_comes_back_as_its_mean(fit):
    values = planted(dtype="float32")
    values[:, 15:] = np.float32(-1.8)
    result = fit(da.from_array(values, (37, 24)), n_nonzero=6, standardize=True)
    assert_exact(result, values, standardize=True)
    assert not result.loadings[:, 15:].any()
    approximation = spca.inverse_transform(result, spca.transform(result, values))
    np.testing.assert_array_equal(approximation[:, 15:], values[:, 15:])


def test_poles_in_float32_have_weight_zero(fit):
    sst = ocean().assign_coords(lat=np.linspace(-90, 90, 5, dtype="float32"))
    assert np.cos(np.deg2rad(sst.lat[0])) < 0
    result = fit(sst, weights="coslat", n_nonzero=4)
    weight = np.sqrt([0, 0.5**0.5, 1, 0.5**0.5, 0]).repeat(6)
    assert_exact(result, sst, weight)
    assert not result.weight[[0, -1]].any()
    assert not result.loadings[:, [0, -1]].any()


def test_big_endian_and_half_precision():
    for dtype in (">f8", ">i2", "float16"):
        values = planted(dtype=dtype)
        assert_covariance(spca.covariance(values, precision="float64"), values, 1e-12)


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("size", "rows"), [(1e20, 2), (3e38, 2), (3e38, 298)])
def test_huge_values_of_both_signs_in_float32(fit, kind, size, rows):
    values = planted(dtype="float32")
    values[1 : rows + 1, 20] = size * (-1) ** np.arange(rows)
    assert_exact(fit(kind(values), n_nonzero=4, standardize=True), values, standardize=True)
