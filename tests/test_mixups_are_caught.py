"""Inputs that only look alike are matched by label or refused, never pooled by position."""

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_covariance, assert_exact, ocean, planted, stored

import dask_spca as spca
from dask_spca.cli import main


def refused(match):
    return pytest.raises(spca.InputError, match=match)


def named(data, names):
    return data.assign_coords(name=("lon", list(names)))


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (named(ocean()[:60], "abcdef"), named(ocean()[60:], "fedcba"), "'name' differs"),
        (ocean()[:60].assign_coords(z=500), ocean()[60:].assign_coords(z=850), "'z' differs"),
        (ocean()[:60], ocean()[60:].assign_attrs(units="degC"), "K and degC"),
        (ocean()[:61], ocean()[60:], "overlap along 'time'"),
        (ocean(), ocean(seed=1).to_dataset().assign(crs=0), "the same times"),
    ],
)
def test_netcdf_files_that_are_not_parts_of_one_whole(first, second, cause, tmp_path):
    first.to_netcdf(tmp_path / "1.nc")
    second.to_netcdf(tmp_path / "2.nc")
    with refused(cause):
        spca.covariance(tmp_path / "*.nc")


def test_no_list_or_pattern_counts_a_file_twice(tmp_path):
    files = [tmp_path / f"{i}.nc" for i in range(3)]
    for i, file in enumerate(files):
        ocean()[40 * i : 40 * i + 40].to_netcdf(file)
    spca.covariance(files[:2]).save(tmp_path / "cov.zarr")
    two = spca.Covariance.load(tmp_path / "cov.zarr")
    for again in (files[:2], files[1:], files[1], tmp_path / "*.nc", [files[2], files[2]]):
        with refused("twice"):
            two.update(again)
    assert_covariance(two.update(files[2:]), ocean(), 2e-6)


def test_an_expression_does_not_make_data_of_a_fill_value(tmp_path):
    path = stored(
        tmp_path / "x.zarr", ocean().fillna(-999), (40, 5, 6), encoding={"fill_value": -999}
    )
    sst = xr.open_zarr(path, consolidated=False).sst
    for lazy in (sst * 2, da.from_zarr(f"{path}/sst")[:50]):
        with refused(r"data.where\(data != -999\)"):
            spca.covariance(lazy)
    assert_covariance(
        spca.covariance(sst.where(sst != -999) * 2, fill_value=None), ocean() * 2, 2e-6
    )
    assert_covariance(spca.covariance(sst[:50]), ocean()[:50], 2e-6)


def test_the_remedy_gives_every_digit_of_the_fill_value(tmp_path):
    path = stored(tmp_path / "x.zarr", planted(dtype="int32"), (50, 24), fill_value=-2147483647)
    with refused(r"data != -2147483647\)"):
        spca.covariance(da.from_zarr(path)[:50])


def test_a_fill_value_that_xarray_masks_needs_no_option(tmp_path):
    options = {"encoding": {"_FillValue": -999}, "zarr_format": 2}
    path = stored(tmp_path / "x.zarr", ocean(), (40, 5, 6), **options)
    assert_covariance(
        spca.covariance(xr.open_zarr(path, consolidated=False).sst * 2), ocean() * 2, 2e-6
    )


def test_another_variable_stands_in_only_when_asked():
    result = spca.fit(
        anndata.AnnData(planted(), layers={"counts": planted(seed=1)}), variables="counts"
    )
    other = anndata.AnnData(planted(seed=1))
    with refused("lacks 'counts'"):
        spca.transform(result, other)
    scores = spca.transform(result, other, variables="X")
    np.testing.assert_allclose(scores.var("sample", ddof=1), result.score_variance)
    sst, pressure = spca.covariance(ocean()), ocean().to_dataset(name="slp")
    with refused("lacks 'sst'"):
        sst.update(pressure)
    with refused("'sst' against 'slp'"):
        sst.merge(spca.covariance(pressure))


def test_pandas_weights_and_scores_are_matched_by_label():
    weights = pd.Series(np.arange(1.0, 25))
    assert_exact(spca.fit(pd.DataFrame(planted()), weights=weights[::-1]), planted(), weights)
    grid = ocean()[0].fillna(1) ** 2
    result = spca.fit(ocean(), weights=grid.to_pandas()[::-1])
    assert_exact(result, ocean(), grid.values)
    scores = spca.transform(result, ocean()).compute()
    for given in (scores.to_pandas()[[2, 1]], scores.to_dataset()):
        xr.testing.assert_allclose(
            spca.inverse_transform(result, given), spca.inverse_transform(result, scores)
        )


def test_a_result_cut_to_a_region_gives_no_partial_scores():
    with refused("lost non-zero loadings"):
        spca.transform(spca.fit(ocean(), n_nonzero=4).isel(lon=[0, 1]), ocean())


def test_a_text_column_that_the_fit_left_out_stays_out(tmp_path):
    frame = pd.DataFrame(planted()).add_prefix("x")
    frame.assign(ticker="A").to_parquet(path := tmp_path / "table.parquet")
    covariance = spca.covariance(frame.assign(ticker="A"), features=list(frame)).update(path)
    assert_covariance(covariance, pd.concat([frame, frame]), 1e-12)
    result = spca.fit(covariance)
    np.testing.assert_allclose(spca.transform(result, path), spca.transform(result, frame))


def test_parquet_files_with_other_columns(tmp_path):
    frame = pd.DataFrame(planted()).add_prefix("x")
    frame.drop(columns="x3").to_parquet(tmp_path / "1.parquet")
    frame.to_parquet(tmp_path / "2.parquet")
    for files in (tmp_path, tmp_path / "*.parquet"):
        with refused(r"1.parquet lacks the column\(s\) 'x3'"):
            spca.fit(files)


def test_masks_and_ranges_are_not_misread(capsys):
    with refused("only 0 and 1"):
        spca.fit(planted(), features=np.arange(24) % 2)
    north = xr.ones_like(ocean()[0]).where(ocean().lat > 45)
    assert spca.fit(ocean(), features={"sst": north}).feature_mean.count() == 6
    assert main(["fit", "x.zarr", "--features", "lon=0:60", "lon=180:240"]) == 1
    assert "one range per coordinate" in capsys.readouterr().err
