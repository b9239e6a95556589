"""Labels and units mean what their conventions say, and a path stands for the right files."""

import decimal
import io
import os
import subprocess
import sys

import anndata
import dask.dataframe as dd
import fsspec
import h5py
import numpy as np
import pandas as pd
import pyarrow
import pytest
import xarray as xr
from helpers import assert_covariance, assert_exact, ocean, planted
from scipy.sparse import csr_matrix

import dask_spca as spca
from dask_spca.inputs import open_source
from dask_spca.labels.units import same_units
from dask_spca.options import ReadOptions

FIT = {"n_components": 2, "n_nonzero": 4}
VALUES = planted(60, 12)
FRAME = pd.DataFrame(VALUES).add_prefix("x")
DEGREES = np.linspace(-82.5, 82.5, 12)
AREA = np.sqrt(np.cos(np.deg2rad(DEGREES)))


def refused(match):
    return pytest.raises(spca.InputError, match=match)


def scores_of(result, values):
    values = np.nan_to_num(np.reshape(np.asarray(values, float), (len(values), -1)))
    loadings = np.nan_to_num(result.loadings.values).reshape(2, -1)
    return (values - values.mean(axis=0)) @ loadings.T


def test_latitudes_in_radians():
    attrs = {"standard_name": "latitude", "units": "radian"}
    data = xr.DataArray(VALUES, {"clat": ("cell", np.deg2rad(DEGREES), attrs)}, ("time", "cell"))
    assert_exact(spca.fit(data, weights="coslat", **FIT), VALUES, AREA)
    tropics = spca.fit(data, features={"clat": slice(-37.5, 37.5)}, **FIT)
    assert_exact(tropics, np.where(abs(DEGREES) < 38, VALUES, np.nan))


def test_area_goes_with_the_latitude_of_a_rotated_grid():
    coords = {
        "y": ("y", DEGREES, {"standard_name": "grid_latitude"}),
        "lat": ("y", np.linspace(40, 60, 12), {"units": "degrees_north"}),
    }
    data = xr.DataArray(VALUES, coords, ("time", "y"))
    assert_exact(spca.fit(data, weights="coslat", **FIT), VALUES, AREA)


def test_a_latitude_that_is_a_plain_variable(tmp_path):
    latitude = ("cell", DEGREES, {"units": "degrees_north"})
    data = xr.Dataset({"v": (("time", "cell"), VALUES), "yc": latitude})
    data.to_netcdf(tmp_path / "v.nc")
    data.to_zarr(tmp_path / "v.zarr", consolidated=False)
    for given in (data, tmp_path / "v.nc", tmp_path / "v.zarr"):
        assert_exact(spca.fit(given, weights="coslat", **FIT), VALUES, AREA)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("K", "kelvin", True),
        ("degC", "degrees_Celsius", True),
        ("m s-1", "m/s", True),
        ("kg m**-2 s**-1", "kg/(m2 s)", True),
        ("hPa", "millibars", True),
        ("K", None, True),
        ("K", "degC", False),
        ("Pa", "hPa", False),
        ("mm/day", "mm/s", False),
        ("m s-1", "ms", False),
        ("%", "1", False),
    ],
)
def test_spellings_of_units(first, second, same):
    assert same_units(first, second) is same_units(second, first) is same


def test_other_units_are_refused():
    kelvin, celsius = ocean(), (ocean() - 273.15).assign_attrs(units="degC")
    covariance = spca.covariance(kelvin)
    for call in (
        lambda: spca.transform(spca.fit(covariance, **FIT), celsius),
        lambda: covariance.update(celsius),
        lambda: covariance.merge(spca.covariance(celsius)),
    ):
        with refused("units of 'sst' differ"):
            call()


def test_a_grid_that_another_program_wrote(tmp_path):
    data = ocean().assign_coords(lat=ocean().lat + 0.1)
    other = data.assign_coords(lat=data.lat.astype("f4"), lon=(data.lon + 180) % 360 - 180 + 1e-12)
    other = other.sortby("lon")
    data[:50].to_netcdf(tmp_path / "a.nc")
    other[50:].to_netcdf(tmp_path / "b.nc")
    assert_exact(result := spca.fit(tmp_path / "*.nc", **FIT), data)
    np.testing.assert_allclose(spca.transform(result, other), scores_of(result, data), atol=1e-4)
    with pytest.raises(spca.InputError):
        spca.transform(result, data.assign_coords(lat=data.lat + 0.01))


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_tables_keep_their_column_names(library):
    table = pyarrow.table if library == "pyarrow" else pytest.importorskip("polars").from_pandas
    model = spca.SparsePCA(**FIT).fit(table(FRAME))
    assert list(model.feature_names_in_) == list(FRAME)
    scores = model.transform(table(FRAME.iloc[:, ::-1]))
    np.testing.assert_allclose(scores, scores_of(model.result_, VALUES), atol=1e-9)


def test_scores_of_a_shuffled_frame_keep_their_labels():
    result, lazy = spca.fit(FRAME, **FIT), dd.from_pandas(FRAME, 4)
    rest = lazy.drop(columns="x0").repartition(npartitions=3).clear_divisions()
    for frame in (lazy.shuffle("x0"), lazy[["x0"]].merge(rest, left_index=True, right_index=True)):
        scores = spca.transform(result, frame)
        expected = scores_of(result, VALUES)[scores["sample"].values]
        np.testing.assert_allclose(scores, expected, atol=1e-9)


def test_the_parquet_files_that_pyarrow_would_read(tmp_path):
    (folder := tmp_path / "sales[2024]" / "_temporary").mkdir(parents=True)
    folder, frame = folder.parent, pd.DataFrame(VALUES.round(2))
    parts = {
        "000000_0": frame[:20].astype("f4"),
        "000001_0": frame[20:40].map(lambda x: decimal.Decimal(f"{x:.2f}")),
        "000002_0": frame[40:].iloc[:, ::-1].copy(),
        "_temporary/0.parquet": frame,
        ".copy.parquet": frame,
    }
    parts["000002_0"][3], frame.loc[40:, 3] = None, np.nan
    memory = fsspec.filesystem("memory")
    for name, part in parts.items():
        part.to_parquet(folder / name)
        memory.pipe(f"/{tmp_path.name}/{name}", (folder / name).read_bytes())
    for place in (folder, f"memory://{tmp_path.name}"):
        assert_exact(result := spca.fit(place, missing="mean", **FIT), frame)
        assert list(result.feature.values) == list(range(12))


def test_listed_parquet_files_keep_their_order(tmp_path):
    paths = [tmp_path / "z.parquet", tmp_path / "a.parquet"]
    FRAME[:25].to_parquet(paths[0])
    FRAME[25:].to_parquet(paths[1])
    scores = spca.transform(result := spca.fit(paths, **FIT), paths)
    np.testing.assert_allclose(scores, scores_of(result, VALUES), atol=1e-9)
    np.testing.assert_array_equal(scores["sample"], np.arange(60))


@pytest.mark.parametrize(
    ("mark", "line"),
    [("_delta_log/0.json", "DeltaTable"), ("metadata/v1.metadata.json", "StaticTable")],
)
def test_a_table_with_a_log_is_refused(mark, line, tmp_path):
    for name in (mark, "data/0.parquet"):
        (tmp_path / name).parent.mkdir()
        FRAME.to_parquet(tmp_path / name)
    for place in (tmp_path, tmp_path / "data", tmp_path / "data/*.parquet"):
        with refused(line):
            spca.fit(place, **FIT)


@pytest.mark.parametrize("name", ["cells.loom", "cells.h5"])
def test_loom_is_refused(name, tmp_path):
    with h5py.File(tmp_path / name, "w") as file:
        file.update({"matrix": VALUES, "row_attrs/a": np.ones(60), "col_attrs/b": np.ones(12)})
    with refused("read_loom"):
        spca.fit(tmp_path / name, **FIT)


def test_an_open_hdf5_dataset_is_that_dataset(tmp_path, monkeypatch):
    for name, values in (("here", VALUES), ("there", 2 * VALUES)):
        (tmp_path / name).mkdir()
        with h5py.File(tmp_path / name / "v.h5", "w") as file:
            file["v"] = values
    monkeypatch.chdir(tmp_path / "here")
    with (
        h5py.File("v.h5") as file,
        h5py.File(io.BytesIO((tmp_path / "here/v.h5").read_bytes())) as held,
    ):
        monkeypatch.chdir(tmp_path / "there")
        for dataset in (file["v"], held["v"]):
            assert_covariance(spca.covariance(dataset), VALUES, 1e-9)


def test_a_variable_in_a_group_has_the_coordinates_above_it(tmp_path):
    data = ocean()
    data.coords.to_dataset().to_netcdf(path := tmp_path / "v.nc")
    data.drop_vars(["lat", "lon", "time"]).to_netcdf(path, "a", group="Grid")
    with xr.open_datatree(path) as tree:
        for given in (path, tree):
            assert_exact(result := spca.fit(given, variables="Grid/sst", **FIT), data)
            np.testing.assert_array_equal(result.lat, data.lat)


@pytest.mark.parametrize(
    "part",
    [lambda data, i: data[i], lambda data, i: data[i : i + 1].swap_dims(time="step")],
    ids=["scalar", "auxiliary"],
)
def test_files_are_ordered_by_their_time(part, tmp_path):
    data = ocean(6)
    for i in range(6):
        part(data, i).to_netcdf(tmp_path / f"{9 - i}.nc")
    scores = spca.transform(result := spca.fit(tmp_path / "*.nc", **FIT), tmp_path / "*.nc")
    np.testing.assert_allclose(scores, scores_of(result, data), atol=1e-4)
    np.testing.assert_array_equal(scores.time, data.time)


def test_files_of_different_calendars(tmp_path):
    ocean()[:40].to_netcdf(tmp_path / "a.nc")
    ocean()[40:].convert_calendar("noleap").to_netcdf(tmp_path / "b.nc")
    with refused("standard calendar in a.nc and the noleap calendar in b.nc"):
        spca.fit(tmp_path / "*.nc", **FIT)


def cells(values=VALUES):
    var = pd.DataFrame({"first": np.arange(12) < 8}, list(FRAME))
    return anndata.AnnData(csr_matrix(values), var=var)


def test_lazy_and_bare_anndata_files(tmp_path):
    cells().write_h5ad(path := tmp_path / "cells.h5ad")
    expected = np.where(np.arange(12) < 8, VALUES, np.nan)
    with h5py.File(path) as file:
        lazy = anndata.experimental.read_lazy(file)
        assert_exact(spca.fit(lazy, features="first", **FIT), expected)
    with h5py.File(path, "r+") as file:
        for node in (file["var"], *file["var"].values()):
            del node.attrs["encoding-type"], node.attrs["encoding-version"]
    assert_exact(spca.fit(path, features="first", **FIT), expected)


@pytest.mark.filterwarnings("ignore:Writing zarr v2", "ignore:Consolidated metadata")
def test_a_lost_chunk_of_a_sparse_matrix(tmp_path):
    cells().write_zarr(tmp_path / "cells.zarr")
    next(p for p in (tmp_path / "cells.zarr/X/indices").rglob("0") if p.is_file()).unlink()
    with refused("X/indices/(c/)?0 is absent"):
        spca.fit(tmp_path / "cells.zarr", **FIT)


LONG = planted(3000, 12).round(1)
WRITERS = {
    "v.nc": lambda path: xr.DataArray(LONG, name="v").to_netcdf(path, encoding={"v": {"zlib": 1}}),
    "v.parquet": lambda path: pd.DataFrame(LONG).to_parquet(path, compression="gzip"),
    "v.h5ad": lambda path: cells(LONG).write_h5ad(path, compression="gzip"),
}


@pytest.mark.parametrize("damage", ["cut", "overwritten"])
@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_file_is_named(name, damage, tmp_path):
    WRITERS[name](path := tmp_path / name)
    size = path.stat().st_size
    if damage == "cut":
        os.truncate(path, size // 2)
    else:
        start = size // 4
        if name == "v.h5ad":  # much of it is the cells' names, which a fit does not read
            with h5py.File(path) as file:
                start = file["X/data"].id.get_chunk_info(0).byte_offset
        with path.open("r+b") as file:
            file.seek(start)
            file.write(b"\xff" * (size // 8))
    with refused(f"Cannot read {path}"):
        spca.fit(path, **FIT)
    if name == "v.nc" and damage == "overwritten":
        with xr.open_dataset(path, chunks={}) as lazy, refused(f"Cannot read {path}"):
            spca.fit(lazy.v * 2, **FIT)


def test_a_sparse_matrix_that_points_beyond_its_columns(tmp_path):
    cells().write_h5ad(path := tmp_path / "cells.h5ad")
    with h5py.File(path, "r+") as file:
        file["X/indices"][100] = 10**6
    with refused(f"Cannot read {path}"):
        spca.fit(path, **FIT)


# A limit on the size of files fails a write as a full disk does.
SMALL_DISK = """
import resource
from dask_spca.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
for name in ("s.nc", "s.zarr", "s.csv"):
    assert main(["transform", "result.nc", "v.nc", "-o", name]) == 1
"""


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
def test_a_full_disk_names_the_output(tmp_path):
    WRITERS["v.nc"](tmp_path / "v.nc")
    spca.fit(tmp_path / "v.nc", **FIT).to_netcdf(tmp_path / "result.nc")
    command = [sys.executable, "-B", "-c", SMALL_DISK]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line, name in zip(done.stderr.splitlines(), ("s.nc", "s.zarr", "s.csv"), strict=True):
        assert f"Cannot write {tmp_path / name}" in line
    assert {file.name for file in tmp_path.iterdir()} == {"result.nc", "v.nc"}


def test_only_the_last_netcdf_file_counts_as_unfinished(tmp_path):
    """The values of the others are not read again to see that they are unchanged."""
    for i in range(3):
        ocean()[40 * i : 40 * i + 40].to_netcdf(tmp_path / f"{i}.nc")
    with xr.open_mfdataset(str(tmp_path / "*.nc"), chunks={"time": 7}) as lazy:
        for data in (tmp_path / "*.nc", lazy):
            (storage,) = open_source(data, ReadOptions()).table.storages
            assert [storage.stamps(0, length).settled for length in (30, 80, 120)] == [0, 40, 80]
