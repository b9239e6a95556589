"""Flipped results, indices and written tables say what the result says."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_exact, contents, ocean, planted, reopened, stored

import dask_spca as spca
from dask_spca.cli import main


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    assert main(line.split()) == 0


def read(file, **options):
    if file.endswith(".parquet"):
        return pd.read_parquet(file)
    separator = "\t" if file.endswith(".tsv") else ","
    return pd.read_csv(file, sep=separator, **options)


def test_a_flip_negates_scores_and_changes_no_reconstruction():
    data = ocean(dtype="float64")
    result = spca.fit(data, n_components=3, n_nonzero=2)
    kept, flipped = result.copy(deep=True), spca.flip(result, [1, 3])
    xr.testing.assert_identical(result, kept)
    xr.testing.assert_identical(spca.flip(flipped, [3, 1]), result)
    assert_exact(flipped, data)
    before, after = spca.transform(result, data), spca.transform(flipped, data)
    np.testing.assert_allclose(after, before * [-1, 1, -1])
    np.testing.assert_allclose(flipped.score_correlation, np.corrcoef(after.T))
    xr.testing.assert_allclose(
        spca.inverse_transform(flipped, after), spca.inverse_transform(result, before)
    )
    for wrong in (0, 4, "1", True):
        with pytest.raises(spca.InputError, match=r"no component .* 1, 2, 3"):
            spca.flip(result, wrong)


@pytest.mark.parametrize("part", [{"budget": 2}, {"component": 2}, {"component": [2, 3]}])
def test_a_flip_commutes_with_choosing(part):
    data = xr.Dataset({"sst": ocean(), "slp": ocean(seed=1)})
    path = spca.path(data, [2, 4], n_components=3, variables=["sst", "slp"])
    flipped = spca.flip(path, 2)
    xr.testing.assert_identical(spca.flip(path.sel(part), 2), flipped.sel(part))
    np.testing.assert_array_equal(flipped.regression_slp[:, 1], -path.regression_slp[:, 1])


def test_indices_have_unit_variance_and_still_reconstruct(tmp_path):
    data = ocean(dtype="float64")
    result = spca.fit(data, n_components=3, n_nonzero=2)
    scores, indices = (spca.transform(result, data, unit_variance=u) for u in (False, True))
    np.testing.assert_allclose(indices, scores / scores.std("time", ddof=1))
    assert indices.units == "1"
    saved = reopened(indices.to_dataset(), tmp_path / "indices.nc").scores
    for part in ([1, 2, 3], 2):
        xr.testing.assert_allclose(
            spca.inverse_transform(result, saved.sel(component=part)),
            spca.inverse_transform(result, scores.sel(component=part)),
        )


@pytest.mark.parametrize("options", [{}, {"standardize": True, "weights": np.arange(24) % 5}])
def test_the_estimators_attributes_rebuild_its_scores(options):
    data = planted()
    data[:, 7] = 3
    model = spca.SparsePCA(3, n_nonzero=4, **options).fit(data)
    rebuilt = (data - model.mean_) / model.scale_ @ model.components_.T
    np.testing.assert_allclose(rebuilt, model.transform(data), atol=1e-12)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_tables_hold_the_chosen_fit(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr("dask_spca.results.tables._SLAB_BYTES", 500)
    stored(tmp_path / "sst.zarr", ocean(), (25, 5, 6))
    run("path sst.zarr -o path.nc --budgets 2 4 --n-components 3")
    choice = "path.nc --budget 4 --flip 1 --components 1,3"
    run(f"show {choice} --table loadings.{suffix} -o chosen.nc")
    run(f"transform {choice} -o scores.{suffix} --unit-variance --variables sst -- sst.zarr")
    result = spca.flip(xr.load_dataset("path.nc").sel(budget=4, component=[1, 3], drop=True), 1)
    xr.testing.assert_identical(xr.load_dataset("chosen.nc"), result)
    loadings, scores = read(f"loadings.{suffix}"), read(f"scores.{suffix}")
    pd.testing.assert_frame_equal(loadings, spca.top_features(result), check_dtype=False)
    assert list(scores) == ["time", "component_1", "component_3"]
    assert list(scores.time.astype(str)[[0, 119]]) == ["2000-01-01", "2000-04-29"]
    expected = spca.transform(result, ocean(), unit_variance=True)
    np.testing.assert_allclose(scores.iloc[:, 1:], expected, rtol=1e-12)


def test_scores_over_several_dimensions_get_a_row_each(tmp_path, monkeypatch):
    monkeypatch.setattr("dask_spca.results.tables._SLAB_BYTES", 100)
    time = xr.date_range("2001-02-28", periods=20, calendar="360_day")
    data = xr.DataArray(
        planted(60).reshape(3, 20, 24), {"time": time}, ("member", "time", "x"), "t"
    )
    data[1, 2] = np.nan
    stored(tmp_path / "runs.zarr", data, (1, 7, 24))
    run("fit runs.zarr -o result.nc --sample-dims member time")
    run("transform result.nc runs.zarr -o scores.csv")
    table = read("scores.csv")
    assert list(table.iloc[22, :2]) == [1, "2001-02-30 00:00:00"]
    expected = spca.transform("result.nc", data).values.reshape(60, 2)
    np.testing.assert_allclose(table.iloc[:, 2:], expected)


@pytest.mark.filterwarnings("default:A spreadsheet")
def test_labels_stay_text_in_a_spreadsheet(tmp_path, capsys):
    changed = ["=1+1", " =A1", "+x", "-x", "@x", "\tx", "MARCH1", "Sept2", "1-Dec", "007", "1.10"]
    changed += ["2310009E13", "1/2", "TRUE", "12:30", "5%", "1234567890123456"]
    plain = ["CD8+", "MARCKS", "MAR", "12", "2020-01-31", 'a,"b"\nc', "β-actin", "7SK", "AAAC-1"]
    names = changed + plain
    result = spca.fit(
        planted(n_features=len(names)), n_components=1, n_nonzero=len(names), feature_names=names
    )
    result.rename(feature="=name").to_zarr("result.zarr", consolidated=False)
    run("show result.zarr --table loadings.csv")
    assert f"change {len(changed)} label" in capsys.readouterr().err
    assert (tmp_path / "loadings.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert set(read("loadings.csv", dtype=str)["'=name"]) == {*plain, *(f"'{n}" for n in changed)}
    run("show result.zarr --table loadings.parquet")
    assert set(read("loadings.parquet")["=name"]) == set(names)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show path.nc --table t.csv --plot p.png", "--budget"),
        ("show path.nc --budget 3", "no budget 3. It has 2, 4"),
        ("show path.nc --budget 2 --components 3", "no component 3"),
        ("show path.nc --budget 2 --plot p.png --kind weight", "'scree' or .*'regression'"),
        ("show path.nc --plot p.gif", "suffix"),
        ("show path.nc --table t.xlsx", "suffix"),
        ("transform path.nc x.npy --budget 2 -o s.csv --plot p.png --by kind", "by names"),
    ],
)
def test_a_wrong_choice_is_named_and_writes_nothing(line, message, tmp_path, capsys):
    np.save("x.npy", planted())
    spca.path(planted(), [2, 4]).to_netcdf("path.nc")
    before = contents(tmp_path)
    assert main(line.split()) == 1
    assert re.search(message, capsys.readouterr().err)
    assert contents(tmp_path) == before
