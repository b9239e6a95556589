"""Every way of holding the same numbers gives the same covariance, and is left untouched."""

import inspect
import multiprocessing
import shutil
from pathlib import Path

import anndata
import dask
import dask.array as da
import dask.dataframe as dd
import numcodecs
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr
from helpers import assert_covariance, assert_exact, ocean, planted, stored, supports
from zarr.storage import ZipStore

import dask_spca as spca
from dask_spca.inputs import open_source
from dask_spca.options import ReadOptions
from dask_spca.table.zarr_storage import ZarrStorage

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def opened(path, **options):
    return xr.open_zarr(path, consolidated=False, **options).sst


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"zarr_format": 2},
        {"zarr_format": 2, "order": "F"},
        {"zarr_format": 2, "filters": [numcodecs.Shuffle(4)], "compressors": numcodecs.LZ4()},
        {"shards": (64, 10)},
        {"dimension_names": ("cell", "gene")},
    ],
    ids=str,
)
def test_bare_zarr_arrays(tmp_path, options):
    values = planted(dtype="float32")
    path = stored(tmp_path / "x.zarr", values, (32, 5), **options)
    for data in (path, zarr.open_array(path, mode="r"), da.from_zarr(path), f"file://{path}"):
        assert_covariance(spca.covariance(data), values, 2e-6)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("packed", [False, True])
def test_a_grid_by_every_route(tmp_path, zarr_format, packed):
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 10.0, "_FillValue": -32768}
    encoding = packing if packed else {"_FillValue": 1e20}
    sst = ocean()
    sst[0, 0, 0] = 10  # packs to 0, which is zarr's default fill value and yet data
    path = stored(tmp_path / "x.zarr", sst, (50, 2, 4), zarr_format=zarr_format, encoding=encoding)
    expected = opened(path).load()
    shutil.make_archive(tmp_path / "inside", "zip", path)
    shutil.make_archive(tmp_path / "by hand", "zip", tmp_path, "x.zarr")
    routes = [
        path,
        zarr.open_group(path, mode="r"),
        tmp_path / "inside.zip",
        tmp_path / "by hand.zip",
        opened(path),
        opened(path, chunks=None),
        opened(path, mask_and_scale=False),
        opened(path) + 0,
        opened(path).to_dataset(),
        opened(path).transpose("lat", "time", "lon"),
        expected,
    ]
    for data in routes:
        result = spca.fit(data, n_nonzero=4)
        assert result.loadings.dims == ("component", "lat", "lon")
        assert result.lat.attrs["units"] == "degrees_north"
        assert_exact(result, expected)
        np.testing.assert_allclose(result.feature_mean, expected.mean("time"), rtol=1e-6)


def test_a_zip_may_be_an_open_file(tmp_path):
    if "IO[" not in str(inspect.signature(ZipStore)):
        pytest.skip("this zarr takes only a path")
    path = stored(tmp_path / "x.zarr", planted(), (50, 24))
    with Path(shutil.make_archive(path, "zip", path)).open("rb") as file:
        assert_covariance(spca.covariance(ZipStore(file, mode="r")), planted(), 1e-12)


def test_only_an_untouched_zarr_variable_skips_its_dask_graph(tmp_path):
    sst = opened(stored(tmp_path / "x.zarr", ocean(), (50, 2, 4)))
    lazily = opened(tmp_path / "x.zarr", chunks=None)

    def direct(data):
        return isinstance(open_source(data, ReadOptions()).table.storages[0], ZarrStorage)

    assert direct(sst)
    assert direct(lazily)
    assert direct(da.from_zarr(tmp_path / "x.zarr" / "sst"))
    for changed in (sst[5:], sst * 2, lazily[:, ::-1], lazily[10:], lazily[:, [1, 0, 2, 3, 4]]):
        assert not direct(changed)
        assert_covariance(spca.covariance(changed), changed, 2e-6)


def test_zeros_of_a_v2_store_with_fill_value_zero_are_data(tmp_path):
    values = np.random.default_rng(0).poisson(0.7, (90, 6)).astype("float32")
    group = zarr.create_group(tmp_path / "x.zarr", zarr_format=2)
    for name, array, dims in (("sst", values, ["t", "x"]), ("x", np.arange(6), ["x"])):
        group.create_array(name, data=array, fill_value=0, attributes={"_ARRAY_DIMENSIONS": dims})
    assert_covariance(spca.covariance(opened(tmp_path / "x.zarr")), values, 1e-12)
    assert_covariance(spca.covariance(tmp_path / "x.zarr"), values, 1e-12)
    assert spca.fit(tmp_path / "x.zarr").x.values.tolist() == list(range(6))
    with pytest.raises(spca.InputError, match="turned this array's zeros into NaN"):
        spca.covariance(opened(tmp_path / "x.zarr").load(), missing="mean")


def test_fill_values(tmp_path):
    values = planted(dtype="float32")
    values[:, 2], values[:, 3] = 1e20, -999
    path = stored(tmp_path / "x.zarr", values, (100, 1), fill_value=1e20)

    def left_out(**options):
        return np.flatnonzero(spca.fit(path, **options).weight.isnull()).tolist()

    assert left_out() == [2]
    assert left_out(fill_value=-999) == [3]
    assert left_out(fill_value=None) == []


def test_unsigned_bytes_that_are_stored_as_signed():
    values = np.random.default_rng(0).integers(0, 256, (50, 4)).astype("uint8")
    data = xr.DataArray(values.view("int8"), attrs={"_Unsigned": "true"})
    assert_covariance(spca.covariance(data), values, 1e-12)


def test_stale_consolidated_metadata_hides_nothing(tmp_path):
    sst = ocean()
    sst[:50].to_zarr(tmp_path / "x.zarr", consolidated=True)
    stale = (tmp_path / "x.zarr" / "zarr.json").read_text()
    sst[50:].to_zarr(tmp_path / "x.zarr", append_dim="time")
    (tmp_path / "x.zarr" / "zarr.json").write_text(stale)
    assert spca.covariance(tmp_path / "x.zarr").n_samples == 120


def test_bounds_and_unnamed_siblings_are_not_candidates(tmp_path):
    data = ocean().to_dataset()
    data["lat_edges"] = ("lat", "side"), np.zeros((5, 2))
    data["crs"] = 0
    data.lat.attrs["bounds"] = "lat_edges"
    data.to_zarr(tmp_path / "x.zarr", consolidated=False)
    zarr.open_group(tmp_path / "x.zarr").create_array("notes", data=np.arange(3))
    (tmp_path / "x.zarr" / ".DS_Store").write_text("")
    for source in (data, tmp_path / "x.zarr"):
        assert_exact(spca.fit(source), data.sst)


def test_netcdf_files_with_their_own_packing_and_time_units(tmp_path):
    sst = ocean()
    for i, part in enumerate((sst[60:], sst[:60])):
        packing = {
            "dtype": "int16",
            "scale_factor": 0.001 * (i + 1),
            "add_offset": 10.0 + i,
            "_FillValue": -32768,
        }
        part.to_netcdf(tmp_path / f"part{i}.nc", encoding={"sst": packing})
    expected = xr.concat([xr.load_dataarray(tmp_path / f"part{i}.nc") for i in (1, 0)], "time")
    for data in (tmp_path / "part*.nc", sorted(tmp_path.glob("*.nc"))):
        assert_exact(spca.fit(data), expected)
    assert_exact(spca.fit(tmp_path / "part1.nc"), expected[:60])


def test_a_time_axis_that_cannot_be_decoded_still_holds_the_samples(tmp_path):
    sst = ocean().rename(time="T").transpose("lat", "lon", "T")
    sst["T"] = ("T", np.arange(120.0), {"units": "months since 0000-00-00"})
    sst.to_netcdf(tmp_path / "x.nc")
    for path in (tmp_path / "x.nc", stored(tmp_path / "x.zarr", sst, (2, 2, 120))):
        result = spca.fit(path)
        assert_exact(result, sst.transpose("T", ...))
        np.testing.assert_array_equal(spca.transform(result, path)["T"], np.arange(120.0))


@pytest.mark.parametrize("order", "CF")
def test_npy_files(tmp_path, order):
    values = np.asarray(planted(), order=order)
    np.save(tmp_path / "x.npy", values)
    assert_covariance(spca.covariance(tmp_path / "x.npy"), values, 1e-12)


def test_several_sample_dimensions(tmp_path):
    members = xr.concat([ocean(40, seed=seed) for seed in range(3)], "member").transpose(
        "lat", "member", "time", "lon"
    )
    path = stored(tmp_path / "x.zarr", members, (2, 1, 7, 6))
    result = spca.fit(path, sample_dims=["member", "time"])
    assert_exact(result, members.stack(sample=["member", "time"]).transpose("sample", ...))
    assert spca.transform(result, path).dims == ("member", "time", "component")
    assert_covariance(
        spca.covariance(members.values, sample_dims=(1, 2)),
        members.transpose("member", "time", ...).values.reshape(120, -1),
        2e-6,
    )


@pytest.mark.parametrize("method", ["covariance", "reduced"])
def test_several_variables(tmp_path, method):
    data = xr.Dataset(
        {"sst": ocean(), "index": ocean(seed=1, dtype="float64").isel(lat=0, drop=True)}
    )
    data.to_zarr(
        tmp_path / "x.zarr", encoding={"sst": {"chunks": (20, 5, 6)}, "index": {"chunks": (30, 2)}}
    )
    result = spca.fit(
        tmp_path / "x.zarr", variables=["sst", "index"], n_components=3, n_nonzero=4, method=method
    )
    plain = np.hstack([data.sst.values.reshape(120, -1), data["index"].values])
    expected = spca.fit(plain, n_components=3, n_nonzero=4)
    found = np.hstack([result.loadings_sst.values.reshape(3, -1), result.loadings_index.values])
    np.testing.assert_allclose(found, expected.loadings, atol=1e-6)
    scores = spca.transform(result, data[["index", "sst"]])
    np.testing.assert_allclose(scores, spca.transform(expected, plain), atol=1e-4)
    assert set(spca.inverse_transform(result, scores)) == {"sst", "index"}


@pytest.mark.parametrize("method", ["covariance", "reduced"])
def test_a_region_of_features(tmp_path, method):
    sst = ocean()
    path = stored(tmp_path / "x.zarr", sst, (50, 2, 2))
    corners = (abs(sst.lat) > 50) & (abs(sst.lon - 150) > 80)
    for features, mask in (
        ({"lat": slice(30, -60)}, sst.lat <= 30),
        (corners[::-1].T, corners),
        (corners.values, corners),
    ):
        assert_exact(spca.fit(path, features=features, method=method), sst.where(mask))


def test_lazy_arrays():
    values = planted()
    lazy = da.from_array(values, (37, 10))
    keep = lazy[:, 0] > 9
    masked = np.ma.masked_greater(values, 22)
    assert_covariance(spca.covariance(lazy[keep]), values[values[:, 0] > 9], 1e-12)  # unknown sizes
    assert_covariance(spca.covariance(lazy.persist()), values, 1e-12)
    assert_covariance(spca.covariance(lazy.cumsum(axis=0)), values.cumsum(axis=0), 1e-12)
    for data in (masked, da.from_array(masked, (37, 10))):
        assert_covariance(spca.covariance(data, missing="mean"), masked.filled(np.nan), 1e-12)


def test_lazy_anomalies(tmp_path):
    sst = opened(stored(tmp_path / "x.zarr", ocean(400), (30, 5, 3)))
    anomalies = sst.groupby("time.month") - sst.groupby("time.month").mean()
    assert_exact(spca.fit(anomalies, checkpoint=tmp_path / "checkpoint"), anomalies)


def test_data_frames(tmp_path):
    frame = pd.DataFrame(
        planted(),
        columns=[f"s{i}" for i in range(24)],
        index=pd.date_range("2020", periods=300, name="day"),
    )
    frame["s20"] = frame.s20.round().astype("Int64")
    lazy = dd.from_pandas(frame, npartitions=4)
    lazy.to_parquet(tmp_path / "table")
    for data in (frame, lazy, tmp_path / "table"):
        result = spca.fit(data, n_nonzero=4)
        assert result.feature.values.tolist() == list(frame.columns)
        assert_exact(result, frame)
        np.testing.assert_array_equal(spca.transform(result, data)["sample"], frame.index)
    few = ["s0", "s1", "s7"]  # for these, dask would read several files as one partition
    result = spca.fit(tmp_path / "table", variables=few, n_nonzero=2)
    assert_exact(result, frame[few])
    with_text = frame.assign(ticker="x")
    with pytest.raises(spca.InputError, match="'ticker'"):
        spca.fit(with_text)
    result = spca.fit(with_text, features=list(frame.columns), n_nonzero=4)
    assert supports(result)[0] == [0, 1, 2, 3]
    assert spca.transform(result, with_text).shape == (300, 2)


def counts():
    values = planted(400, mean=0).clip(1, None).round() - 1
    return values.astype("float32")


@pytest.mark.parametrize("method", ["covariance", "reduced"])
def test_sparse_matrices(method):
    values = counts()
    blocks = da.from_array(values, (70, 10)).map_blocks(
        scipy.sparse.csr_array, meta=scipy.sparse.csr_array((0, 0), dtype="float32")
    )
    for data in (
        scipy.sparse.csr_matrix(values),
        scipy.sparse.csc_array(values.astype("int64")),
        blocks,
    ):
        result = spca.fit(data, n_nonzero=3, method=method)
        analysed = assert_exact(result, values)
        np.testing.assert_allclose(
            spca.transform(result, data), analysed @ result.loadings.values.T * 399**0.5, atol=1e-5
        )


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
def test_anndata(tmp_path, kind):
    values = counts()
    var = pd.DataFrame(
        {"highly_variable": np.arange(24) % 3 > 0}, index=[f"g{i}" for i in range(24)]
    )
    whole = anndata.AnnData(kind(values), var=var, layers={"root": kind(np.sqrt(values))})
    whole.raw = whole.copy()
    adata = whole[:, :20].copy()
    adata.write_h5ad(tmp_path / "x.h5ad")
    adata.write_zarr(tmp_path / "x.zarr")
    for data in (
        adata,
        tmp_path / "x.h5ad",
        tmp_path / "x.zarr",
        anndata.read_h5ad(tmp_path / "x.h5ad", backed="r"),
    ):
        assert_exact(spca.fit(data, variables="raw"), values)
        assert_exact(spca.fit(data, variables="root"), np.sqrt(values[:, :20]))
        result = spca.fit(data, features="highly_variable")
        assert_exact(result, np.where(var.highly_variable, values, np.nan)[:, :20])
        assert result.feature.values.tolist() == list(adata.var_names)
        scores = spca.transform(result, data)
        assert scores["sample"].values.tolist() == list(adata.obs_names)
        np.testing.assert_allclose(scores.var("sample", ddof=1), result.score_variance, rtol=1e-5)


@pytest.mark.parametrize("method", ["covariance", "reduced"])
def test_the_input_is_never_written_to(method):
    values = planted(dtype="float32")
    values[5, 5], values[6, 6] = np.nan, -999
    before = values.copy()
    for data in (
        values,
        da.from_array(values, -1).persist(),
        xr.DataArray(values),
        pd.DataFrame(values, copy=False),
    ):
        result = spca.fit(data, missing="mean", fill_value=-999, method=method)
        spca.transform(result, data).compute()
        np.testing.assert_array_equal(np.asarray(data), before)


@pytest.mark.parametrize("scheduler", ["synchronous", "processes"])
def test_other_local_schedulers(tmp_path, scheduler):
    values = planted(4000)
    with dask.config.set(scheduler=scheduler, num_workers=2):
        found = spca.covariance(
            stored(tmp_path / "x.zarr", values, (100, 24)), checkpoint=tmp_path / "checkpoint"
        )
    assert_covariance(found, values, 1e-12)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_read_after_its_parent_has(tmp_path):
    path = stored(tmp_path / "x.zarr", planted(), (100, 24))
    spca.covariance(path)
    with dask.config.set(scheduler="synchronous"):
        child = multiprocessing.get_context("fork").Process(target=spca.covariance, args=(path,))
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
