"""Bad input gets one error with its cause and remedy, before the long pass where possible."""

import sys

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import CountingStore, assert_exact, ocean, planted, stored

import dask_spca as spca


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("data") / "x.zarr", ocean(), (10, 5, 6))


def data_reads(store):
    return sum(count for key, count in store.reads.items() if key.startswith("sst"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": "slp"}, "no variable 'slp'. Set variables to 'sst'"),
        ({"variables": []}, "at least one name"),
        ({"variables": ["sst", "sst"]}, "only once"),
        ({"sample_dims": "depth"}, "no dimension 'depth'.*'time', 'lat', 'lon'"),
        ({"sample_dims": ["time", 0]}, "its own name"),
        ({"missing": "zero"}, "missing must be 'raise' or"),
        ({"precision": "float16"}, "precision must be"),
        ({"method": "svd"}, "method must be"),
        ({"device": "gpu"}, "no GPU back end"),
        ({"fill_value": "none"}, "fill_value must be a number"),
        ({"storage_options": "anon"}, "must be a dict"),
        ({"memory_limit": "lots"}, "a size such as '4GB'"),
        ({"checkpoint": "memory://progress"}, "a folder on this machine"),
        ({"checkpoint": 5}, "a folder on this machine"),
        ({"progress": "no"}, "progress must be"),
        ({"center": "no"}, "center must be True or False"),
        ({"n_components": 0}, "n_components must be a whole number"),
        ({"n_components": 31}, "at most 30 direction"),
        ({"n_nonzero": 31}, "Lower n_nonzero"),
        ({"n_nonzero": 2.5}, "n_nonzero must be"),
        ({"n_nonzero": [3, 3], "n_components": 3}, "one per component"),
        ({"n_nonzero": 3, "l1": 0.1}, "Give only one"),
        ({"n_nonzero": 20, "disjoint": True}, "40 features in all"),
        ({"l0": 0.7, "l1": 0.7}, "add up to more than 1"),
        ({"keep_variance": 1.5}, "keep_variance must be"),
        ({"weights": "area"}, "'coslat' or a value per feature"),
        ({"weights": np.ones(7)}, r"shape \(7,\), but the features have \(5, 6\)"),
        ({"weights": np.full((5, 6), "a")}, "weights must be numbers"),
        ({"weights": xr.DataArray(-np.ones(5), dims="lat")}, "at least 0"),
        ({"weights": xr.DataArray(np.ones(120), dims="time")}, "only have those of the features"),
        ({"weights": xr.DataArray([1, 1], {"lat": [0, 30]})}, "no value for .* lat=-60"),
        ({"weights": 0}, "Every weight is 0"),
        ({"features": {"lat": slice(70, 80)}}, "selects nothing"),
        ({"features": {"lat": slice("south", None)}}, "range of 'lat'"),
        ({"features": {"lat": [1]}}, "no feature labelled 1"),
        ({"features": {"depth": [0]}}, "only 'lat', 'lon'"),
        ({"features": [1, 2]}, "a boolean mask or a dict"),
        ({"feature_names": list("abc")}, "is for a matrix"),
    ],
    ids=lambda value: "" if isinstance(value, str) else "-".join(value),
)
def test_an_impossible_option_is_refused_before_reading(store, options, message):
    counting = CountingStore(store)
    with pytest.raises(spca.InputError, match=message):
        spca.fit(counting, **options)
    assert data_reads(counting) == 0


def test_too_little_memory_is_refused_after_at_most_a_look_for_land(store):
    counting = CountingStore(store)
    with pytest.raises(spca.InputError, match="Raise memory_limit"):
        spca.fit(counting, memory_limit=1000)
    assert data_reads(counting) <= 1


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(TypeError, match="Did you mean 'standardize'"):
        spca.fit(planted(), standardise=True)
    with pytest.raises(TypeError, match=r"covariance\(\) has no option 'l1'"):
        spca.covariance(planted(), l1=0.1)


@pytest.mark.parametrize("budgets", [5, [], None, [3, 3], [0], [31]], ids=str)
def test_impossible_budgets(budgets):
    with pytest.raises(spca.InputError, match=r"budget|n_nonzero"):
        spca.path(ocean(), budgets)


@pytest.mark.parametrize("name", ["typo.zarr", "deep/er.zarr", "typo.nc", "none_*.nc", "typo.csv"])
def test_a_path_that_is_not_there_is_not_created(tmp_path, name):
    for call in (spca.fit, spca.covariance, spca.plan, spca.Covariance.load, spca.top_features):
        with pytest.raises(FileNotFoundError, match="Check the path"):
            call(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.nc", b"CDF\x01 cut short"),
        ("x.nc", b"\x89HDF\r\n\x1a\n cut short"),
        ("x.nc", b""),
        ("x.h5ad", b"\x89HDF\r\n\x1a\n cut short"),
        ("x.npy", b"\x93NUMPY cut short"),
        ("x.zip", b"PK\x03\x04 cut short"),
        ("x.parquet", b"PAR1 cut short"),
        ("x.zarr/zarr.json", b'{"zarr_format": 3, "no'),
        ("x.zarr/.zarray", b'{"zarr_format": 2}'),
        ("x.xlsx", b"something else"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, content):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    top = name.partition("/")[0]
    with pytest.raises(spca.InputError, match=f"Cannot (open|read) .*{top}"):
        spca.fit(tmp_path / top)


def test_a_damaged_chunk_is_named(tmp_path):
    path = stored(tmp_path / "x.zarr", planted(), (100, 24))
    (tmp_path / "x.zarr/c/1/0").write_bytes(b"damaged")
    with pytest.raises(OSError, match=r"x\.zarr/c/1/0"):
        spca.fit(path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("method", ["covariance", "reduced"])
def test_values_whose_squares_overflow(method):
    with pytest.raises(spca.InputError, match="too large"):
        spca.fit(planted() * 1e160, method=method)


def test_several_candidates_are_listed(tmp_path):
    data = xr.Dataset({"sst": ocean(), "slp": ocean(seed=1)})
    data.to_zarr(tmp_path / "x.zarr", consolidated=False)
    data.to_netcdf(tmp_path / "x.nc")
    for source in (data, tmp_path / "x.zarr", tmp_path / "x.nc"):
        with pytest.raises(spca.InputError, match=r"Set variables to(?=.*'sst')(?=.*'slp')"):
            spca.fit(source)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "Cannot read a NoneType"),
        ({"a": [1, 2]}, "Cannot read a dict"),
        ([[1, 2], [3]], "rows of one length"),
        (np.array([["a", "b"]] * 3), "Convert it to real numbers"),
        (np.ones((5, 3), complex), "Convert it to real numbers"),
        (np.ones((5, 0)), "no features"),
        (np.ones((0, 5)), "at least two samples"),
        (np.ones((1, 5)), "at least two samples"),
        (np.array([[1, 2, 3], [np.nan] * 3, [np.nan] * 3]), "at least two samples"),
        (np.full((5, 3), np.nan), "at least two samples"),
        (np.ones((9, 3)), "0 direction|no variance"),
        (xr.Dataset(), "no numeric array"),
        (pd.DataFrame({"x": [1.0, 2, 4], "city": list("abc")}), "'city'"),
        (xr.DataArray(planted(), dims=("sample", "component")), "Rename that dimension"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_data_that_cannot_be_analysed(data, message):
    with pytest.raises(spca.InputError, match=message):
        spca.fit(data)


@pytest.mark.parametrize("method", ["covariance", "reduced"])
@pytest.mark.parametrize("missing", ["raise", "mean", "drop_features"])
def test_an_infinity_is_named(method, missing):
    sst = ocean()
    sst[77, 2, 1] = -np.inf
    with pytest.raises(spca.InputError, match="lat=0, lon=60 holds an infinity"):
        spca.fit(sst, method=method, missing=missing)


@pytest.mark.parametrize("method", ["covariance", "reduced"])
@pytest.mark.parametrize("sample", [0, 119])
def test_one_gap_names_its_feature_and_both_remedies(method, sample):
    sst = ocean()
    sst[sample, 2, 1] = np.nan
    with pytest.raises(spca.InputError, match=r"lat=0, lon=60 .*'mean'.*'drop_features'"):
        spca.fit(sst.chunk(time=7), method=method)


@pytest.mark.parametrize("method", ["covariance", "reduced"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rank_deficient_data_is_ordinary_until_its_directions_run_out(method, dtype):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((200, 3)) @ rng.standard_normal((3, 12))
    values = np.column_stack([values, values[:, 0], np.full(200, 7.7)]).astype(dtype)
    result = spca.fit(da.from_array(values, (33, 5)), n_components=3, n_nonzero=4, method=method)
    assert_exact(result, values)
    assert result.reconstruction_ratio[-1] == pytest.approx(1, abs=1e-5)
    with pytest.raises(spca.InputError, match="3 direction"):
        spca.fit(values, n_components=4, n_nonzero=4, method=method)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones((3, 2)), "square matrix"),
        (np.ones(3), "square matrix"),
        ([["a"]], "real numbers"),
        ([[1, 0.5], [0, 1]], "not symmetric"),
        ([[1, 2], [2, 1]], "not positive semidefinite"),
        ([[1, 0], [0, -1]], "negative variance"),
        ([[1, np.nan], [np.nan, 1]], "NaN or infinite"),
        (pd.DataFrame(np.eye(2), list("ab"), list("ac")), "labels differ: 'b', 'c'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_matrix_that_is_not_a_covariance(matrix, message):
    with pytest.raises(spca.InputError, match=message):
        spca.Covariance.from_matrix(matrix)


def test_reading_options_are_not_ignored_for_a_covariance():
    covariance = spca.covariance(planted())
    for options in ({"missing": "mean"}, {"features": np.arange(24) < 5}, {"method": "reduced"}):
        with pytest.raises(spca.InputError, match="Covariance"):
            spca.fit(covariance, **options)


def test_a_result_that_cannot_be_used(store):
    result = spca.fit(store)
    for bad, message in (
        (ocean(), "not a result"),
        (store, "not a result"),
        (spca.path(store, [2, 3]), r"sel\(budget="),
        (result.assign_attrs(format_version=99), "Upgrade"),
        (result.drop_vars("weight"), "lacks 'weight'"),
    ):
        with pytest.raises(spca.InputError, match=message):
            spca.transform(bad, store)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    ocean().to_netcdf(tmp_path / "x.nc")
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    with pytest.raises(ImportError, match=r"\[netcdf\] extra"):
        spca.fit(tmp_path / "x.nc")


def test_an_early_stop_is_reported():
    values = np.random.default_rng(0).standard_normal((200, 60))
    with pytest.warns(spca.ConvergenceWarning, match="Raise max_iter") as caught:
        result = spca.fit(values, l1=0.05, max_iter=1)
    assert caught[0].filename == __file__
    assert not result.converged.all()
    assert_exact(result, values)
