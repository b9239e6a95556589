"""`top_features` and `annotate` hand over the result's own numbers and labels."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from helpers import ocean, planted

import dask_spca as spca

GENES = [f"g{i}" for i in range(24)]


def test_top_features_of_a_grid():
    result = spca.fit(ocean(), n_nonzero=[4, 3])
    every = result.loadings.to_dataframe("loading").dropna().reset_index()
    expected = every.assign(size=-every.loading.abs()).query("size < 0")
    expected = expected.sort_values(["component", "size"]).drop(columns="size")
    pd.testing.assert_frame_equal(spca.top_features(result), expected.reset_index(drop=True))
    cut = expected.groupby("component").head(2).reset_index(drop=True)
    pd.testing.assert_frame_equal(spca.top_features(result, n=2), cut)
    assert spca.top_features(result.sel(component=2)).component.tolist() == [2, 2, 2]
    with pytest.raises(spca.InputError, match="at least 1"):
        spca.top_features(result, n=0)


def test_top_features_of_several_variables():
    data = xr.Dataset({"sst": ocean(), "soi": 9 * ocean()[:, 0, 0].drop_vars(["lat", "lon"])})
    result = spca.fit(data, variables=["sst", "soi"], n_components=1, n_nonzero=2)
    found = spca.top_features(result)
    assert found.columns.tolist() == ["component", "variable", "lat", "lon", "loading"]
    assert found.variable.tolist() == ["soi", "sst"]
    assert found.lat.isna().tolist() == [True, False]
    assert found.loading[0] == result.loadings_soi.item()


def test_no_label_can_be_lost_behind_the_column_of_loadings():
    with pytest.raises(spca.InputError, match="uses the name 'loading'"):
        spca.fit(xr.DataArray(planted(), dims=("sample", "loading")))


@pytest.fixture
def adata():
    var = pd.DataFrame({"highly_variable": np.arange(24) != 1}, GENES)
    obs = pd.DataFrame(index=[f"cell{i}" for i in range(300)])
    return anndata.AnnData(scipy.sparse.csr_matrix(planted()), obs, var)


def test_annotate(adata, tmp_path):
    result = spca.fit(adata, n_nonzero=3, features="highly_variable")
    spca.annotate(adata, result)
    adata.write_h5ad(tmp_path / "x.h5ad")
    saved = anndata.read_h5ad(tmp_path / "x.h5ad")
    loadings = result.loadings.fillna(0).values.T
    np.testing.assert_array_equal(saved.varm["spca_loadings"], loadings)
    np.testing.assert_allclose(saved.obsm["X_spca"], (planted() - planted().mean(0)) @ loadings)
    np.testing.assert_array_equal(saved.uns["spca"]["variance"], result.explained_variance)
    assert saved.uns["spca"]["params"]["n_nonzero"] == 3


def test_annotate_matches_genes_by_name_after_a_fit_to_raw(adata):
    adata.raw = adata.copy()
    subset = adata[:, [5, 20, 0]].copy()
    result = spca.fit(subset, variables="raw", n_nonzero=4)
    spca.annotate(subset, result, key="raw")
    np.testing.assert_array_equal(subset.varm["raw_loadings"], result.loadings.T[[5, 20, 0]])
    np.testing.assert_allclose(subset.obsm["X_raw"].var(axis=0, ddof=1), result.score_variance)


def test_annotate_with_a_result_that_has_no_gene_names(adata):
    result = spca.fit(adata.X, n_nonzero=4)
    spca.annotate(adata, result)
    np.testing.assert_array_equal(adata.varm["spca_loadings"], result.loadings.T)


def test_a_refused_annotation_changes_nothing(adata):
    result, fewer = spca.fit(adata, n_nonzero=4), adata[:, 1:].copy()
    with pytest.raises(spca.InputError, match="lacks the feature g0"):
        spca.annotate(fewer, result)
    assert not (fewer.obsm)
    assert not (fewer.varm)
    assert not (fewer.uns)
    with pytest.raises(spca.InputError, match=r"annotate\(adata, result\)"):
        spca.annotate(result, adata)
