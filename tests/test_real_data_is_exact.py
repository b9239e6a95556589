"""Real files, as they are, against a float64 calculation from another reader's values."""

import warnings

import anndata
import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from helpers import assert_exact, assert_same_fit, table

import dask_spca as spca

FIT = {"n_components": 2, "n_nonzero": 10}


def netcdf_values(path, variable):
    with netCDF4.Dataset(path) as file:
        return np.ma.filled(file[variable][...].astype(float), np.nan)


@pytest.mark.parametrize(
    ("name", "variable", "choices"),
    [
        ("sst.mnmean.nc", "sst", {}),
        ("ostia_monthly.nc", "surface_temperature", {}),
        ("A1B_north_america.nc", "air_temperature", {}),
        ("tos_O1_2001-2002.nc", "tos", {}),
        ("bcsd_obs_1999.nc", "pr", {"variables": "pr"}),
        ("ERA5land_Rwanda_20160101.nc", "t2m", {"variables": "t2m"}),
        ("coads_climatology.cdf", "SST", {"variables": "SST", "missing": "mean"}),
        ("Tstorm.cdf", "t", {}),
    ],
)
def test_netcdf(real_data, name, variable, choices):
    path, options = real_data / "climate" / name, dict(FIT)
    for option, value in choices.items():
        with pytest.raises(spca.InputError, match=f"{option}.*'{value}'"):
            spca.fit(path, **options)
        options[option] = value
    result = spca.fit(path, **options)
    assert_exact(result, netcdf_values(path, variable))
    scores = spca.transform(result, path).values
    np.testing.assert_allclose(np.nanvar(scores, axis=0, ddof=1), result.score_variance, rtol=1e-5)


@pytest.mark.parametrize("variable", ["pr", "tas"])
def test_one_data_set_in_three_formats(real_data, variable):
    path = real_data / "climate/bcsd_obs_1999.nc"
    expected = spca.fit(path, variables=variable, weights="coslat", **FIT)
    weight = np.sqrt(np.cos(np.deg2rad(netcdf_values(path, "latitude")))).repeat(81)
    for name in ("bcsd_v2.zarr", "bcsd_v3.zarr"):
        result = spca.fit(real_data / "zarr" / name, variables=variable, weights="coslat", **FIT)
        assert_same_fit(result, expected, atol=1e-7)
        assert_exact(result, netcdf_values(path, variable), weight)
        np.testing.assert_array_equal(result.latitude, expected.latitude)


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("singlecell/10x_pbmc68k_reduced.h5ad", None),
        ("singlecell/celltypist_sample_csr.h5ad", None),
        ("zarr/10x_pbmc68k_reduced.zarr.zip", "singlecell/10x_pbmc68k_reduced.h5ad"),
    ],
)
def test_anndata(real_data, name, twin):
    with warnings.catch_warnings(action="ignore"):  # about the file's early format
        adata = anndata.read_h5ad(real_data / (twin or name))
    result = spca.fit(real_data / name, **FIT)
    assert_exact(result, adata.X)
    assert result.feature.values.tolist() == adata.var_names.tolist()
    if adata.raw and not twin:
        assert_exact(spca.fit(real_data / name, variables="raw", **FIT), adata.raw.X)


def test_zarr_v2_of_mostly_zeros(real_data):
    path = real_data / "zarr/10x-10k-subset.zarr"
    assert_exact(spca.fit(path, **FIT), zarr.open_array(path / "X", mode="r")[...])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("benchmarks/micromass.npz", {"standardize": True}),
        ("genes/colon.npz", {}),
        ("genes/lymphoma.npz", {}),
        ("finance/sp500_2003_2008.npz", {}),
    ],
)
def test_tables(real_data, name, options):
    with pytest.raises(spca.InputError, match=r"numpy\.load"):
        spca.fit(real_data / name)
    values = np.load(real_data / name)["X"]
    assert_exact(spca.fit(values, **FIT, **options), values, **options)


def test_a_table_with_gaps(real_data):
    values = table(np.load(real_data / "finance/eurostoxx50.npz")["X"])
    with pytest.raises(spca.InputError, match="missing='mean'"):
        spca.fit(values)
    assert_exact(spca.fit(values, missing="mean", **FIT), values)


@pytest.mark.parametrize("name", ["20news_w1000", "associated_press"])
def test_word_counts(real_data, name):
    counts = scipy.sparse.load_npz(real_data / f"text/{name}.npz")
    words = (real_data / f"text/{name}.vocab.txt").read_text().splitlines()
    result = spca.fit(counts, feature_names=words, **FIT)
    assert_exact(result, counts)
    assert result.feature.values.tolist() == words


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("pitprops.csv", 4.172638),
        ("wine.npz", 4.594293),
        ("miniboone.npz", 9.999995),
        ("communities.npz", 8.823616),
        ("arrhythmia.npz", 7.539385),
    ],
)
def test_correlation_matrices(real_data, name, published):
    """The best values known; Bertsimas, Cory-Wright and Pauphilet's ScalableSPCA.jl agrees."""
    path = real_data / "benchmarks" / name
    matrix = pd.read_csv(path, index_col=0) if path.suffix == ".csv" else np.load(path)["corr"]
    if name == "arrhythmia.npz":
        with pytest.raises(spca.InputError, match="fill them in"):
            spca.Covariance.from_matrix(matrix)
        matrix = np.nan_to_num(matrix)
    result = spca.fit(spca.Covariance.from_matrix(matrix), n_components=1, n_nonzero=10)
    loadings = result.loadings.values[0]
    variance = loadings @ np.asarray(matrix) @ loadings
    assert result.explained_variance.item() == pytest.approx(variance, rel=1e-10)
    assert variance == pytest.approx(published, rel=1e-5)
