"""A covariance of prepared data grows, merges and saves like any other."""

import numpy as np
import pytest
import xarray as xr
from helpers import assert_covariance, assert_exact, stored
from raw_data import cells, climate, days, groups, lognorm, residuals, variable_genes

import dask_spca as spca
from dask_spca import Covariance, InputError


def test_new_categories_arrive(tmp_path):
    adata = cells()
    adata = adata[np.argsort(-adata.obs["batch"].to_numpy(), kind="stable")].copy()
    steps = {"preprocess": "lognorm", "regress_out": ["batch", "age"]}
    expected = residuals(lognorm(adata.X), groups(adata.obs["batch"]), adata.obs["age"])
    first, second, third = adata[:2], adata[2:150, ::-1], adata[150:]
    spca.covariance(first, **steps).save(tmp_path / "cov")
    grown = Covariance.load(tmp_path / "cov").update(second)
    merged = spca.covariance(third, **steps).merge(grown)
    estimator = spca.SparsePCA(2, n_nonzero=4, **steps)
    for batch in (first, second, third):
        estimator.partial_fit(batch)
    for found in (grown.update(third), merged):
        assert_covariance(found, expected, 1e-5)
        assert_exact(spca.fit(found, n_components=2, n_nonzero=4), expected)
        assert_covariance(found, expected, 1e-5)  # a fit leaves it as it was
    assert_exact(estimator.result_, expected)
    assert list(estimator.result_.covariate.values) == ["batch=0", "batch=1", "batch=2", "age"]


def test_catching_up_keeps_the_choice_of_samples(tmp_path):
    data, months = climate(dtype="float32", cycle=50), [12, 1, 2]
    path = stored(tmp_path / "sst", data[:5], (4, 5, 8))
    found = spca.covariance(path, regress_out=["season", "trend"], samples={"time.month": months})
    for start, stop in ((5, 9), (9, 100), (100, 100), (100, 240)):
        data[start:stop].to_zarr(path, append_dim="time", consolidated=False)
        found.catch_up(path).save(tmp_path / "cov", overwrite=True)
        found = Covariance.load(tmp_path / "cov")
    winter = data[data.time.dt.month.isin(months)]
    assert_covariance(found, residuals(winter, groups(winter.time.dt.month), days(winter)), 1e-5)


def test_the_first_batch_fixes_the_variable_genes_and_the_bounds(tmp_path):
    adata, steps = cells(), {"preprocess": "lognorm", "highly_variable": 40, "clip": 2}
    logs = lognorm(adata.X)
    mean, deviation = logs[:120].mean(axis=0), logs[:120].std(axis=0, ddof=1)
    expected = logs.clip(mean - 2 * deviation, mean + 2 * deviation)[
        :, variable_genes(logs[:120], 40)
    ]
    spca.covariance(adata[:120], **steps).save(tmp_path / "cov")
    assert_covariance(Covariance.load(tmp_path / "cov").update(adata[120:, ::-1]), expected, 1e-5)


def test_what_cannot_equal_one_pass_is_refused():
    data = climate()
    first, later = data[:100], data[100:]
    gappy = later.where((later.time != later.time[3]) | (later.lat > 0))
    options = {"regress_out": "season", "missing": "mean"}
    for old, new in ((first, gappy), (gappy, first), (first, later.where(later.lat > 0))):
        with pytest.raises(InputError, match="fitted on its own values"):
            spca.covariance(old, **options).update(new)
    with pytest.raises(InputError, match="fixed by a covariance's first pass"):
        spca.covariance(first).update(later, regress_out="trend")
    with pytest.raises(InputError, match="differ in preprocess"):
        spca.covariance(first).merge(spca.covariance(later, preprocess="log1p"))
    with pytest.raises(InputError, match="clipped at different values"):
        spca.covariance(first, clip=3).merge(spca.covariance(later, clip=3))
    daily = later.assign_coords(time=xr.date_range("2001", periods=140))
    with pytest.raises(InputError, match=r"as groups in one .* as harmonics"):
        spca.covariance(first, **options).merge(spca.covariance(daily, **options))


@pytest.mark.parametrize("at_first", [0, 0.1, np.nan])
def test_a_feature_that_varies_only_in_a_later_batch_is_not_clipped_flat(tmp_path, at_first):
    values = np.random.default_rng(0).uniform(5, 6, (60, 3)).astype("float32")
    values[:30, 0] = at_first
    spca.covariance(values[:30], clip=10, missing="mean").save(tmp_path / "cov")
    found = Covariance.load(tmp_path / "cov").update(values[30:])
    assert_covariance(found, np.where(np.isnan(values), np.nanmean(values, axis=0), values), 1e-5)
    result = spca.fit(found, n_components=1)
    scores = spca.transform(result, values).values
    np.testing.assert_allclose(scores.var(ddof=1), result.score_variance[0], 1e-4)
