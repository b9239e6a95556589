"""A stored variable means what netCDF4-python takes it to mean, however it comes in."""

import os
import warnings
from contextlib import ExitStack
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from helpers import assert_covariance, ocean, planted

import dask_spca as spca

DIMS = ("time", "cell")
CLASSIC = ("NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA")
NCARG = Path("/usr/share/ncarg/data/cdf")


def refused(match):
    return pytest.raises(spca.InputError, match=match)


def in_netcdf(path, stored, form="NETCDF4", written=None, unlimited=False, **attrs):
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.createDimension("time", None if unlimited else len(stored))
        file.createDimension("cell", stored.shape[1])
        fill = attrs.pop("_FillValue", None)
        variable = file.createVariable("v", stored.dtype, DIMS, fill_value=fill)
        variable.set_auto_maskandscale(False)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about attributes of another type
            variable.setncatts(attrs)
        variable[:written] = stored[:written]
    return path


def in_zarr(path, stored, version, **attrs):
    """With the fill value where xarray puts it in that version."""
    raw = xr.Dataset({"v": (DIMS, stored, attrs)})
    raw.to_zarr(path, zarr_format=version, consolidated=False, encoding={"v": {"chunks": (9, 4)}})
    return path


def by_netcdf4(path, name="v"):
    with netCDF4.Dataset(path) as file:
        return np.ma.filled(file[name][...].astype(float), np.nan)


def assert_means(data, expected, **options):
    assert_covariance(found := spca.covariance(data, missing="mean", **options), expected, 1e-4)
    means = spca.fit(found, n_components=1, n_nonzero=1).feature_mean.values.ravel()
    np.testing.assert_allclose(
        means, np.nanmean(expected, 0).ravel(), 1e-6, 1e-5 * np.nanstd(expected)
    )


def quietly(opener, *args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xr.SerializationWarning)  # about several fill values
        return opener(*args, **options)


def through_xarray(opener, path, stack, **options):
    for how in ({"chunks": None}, {"chunks": {}}, {"mask_and_scale": False}):
        yield stack.enter_context(quietly(opener, path, **options, **how))
        yield stack.enter_context(quietly(opener, path, **options, **how)).v.load()


def drawn(seed, default_fill):
    """Stored values and their attributes. Each rule that is drawn hides a few cells."""
    rng = np.random.default_rng(seed)
    dtype = np.dtype(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "f4", "f8"][seed % 9])
    attrs, meant = {}, dtype
    if dtype.str[1:] in ("i1", "i2") and rng.random() < 0.5:
        attrs["_Unsigned"], meant = "true", np.dtype(f"u{dtype.itemsize}")
    # Unsigned values straddle the point at which their signed twins turn negative.
    low = 2 ** (8 * min(meant.itemsize, 2) - 1) - 40 if meant.kind == "u" else -40
    values = (low + rng.uniform(0, 80, (27, 8))).astype(meant)

    def planted_at(step):
        values[rng.integers(1, 27, 3), rng.integers(0, 8, 3)] = low + step
        return np.array(low + step, meant).view(dtype)[()]

    if rng.random() < 0.6:
        kind = rng.choice([np.float32, np.float64])
        attrs["scale_factor"] = kind(rng.choice([0.25, -0.5, 0.01]))
        if rng.random() < 0.5:
            attrs["add_offset"] = kind(20)
    if rng.random() < 0.5 or "_Unsigned" in attrs:
        attrs["_FillValue"] = planted_at(90)
    if rng.random() < 0.4:
        attrs["missing_value"] = np.array([planted_at(91 + i) for i in range(rng.integers(1, 3))])
    ends = np.array([low, low + 80], meant).view(dtype)
    for rule in [[], ["valid_range"], ["valid_min"], ["valid_max"], ["valid_min", "valid_max"]][
        rng.integers(5)
    ]:
        attrs[rule] = {"valid_range": ends, "valid_min": ends[0], "valid_max": ends[1]}[rule]
        planted_at(-1 if rule == "valid_min" else 81)
    values[0, :2] = low, low + 80  # the ends are valid
    stored = values.view(dtype)
    if default_fill and "_FillValue" not in attrs and dtype.itemsize > 1:
        stored[5, 3] = netCDF4.default_fillvals[dtype.str[1:]]
    return stored, attrs


SEEDS = range(int(os.environ.get("DASK_SPCA_DRAWS", "27")))


@pytest.mark.parametrize("seed", SEEDS)
def test_drawn_netcdf_by_every_way_in(seed, tmp_path):
    stored, attrs = drawn(seed, default_fill=True)
    form = "NETCDF4" if seed % 2 else "NETCDF3_64BIT_DATA"
    expected = by_netcdf4(path := in_netcdf(tmp_path / "v.nc", stored, form, **attrs))
    with ExitStack() as stack:
        for data in (path, *through_xarray(xr.open_dataset, path, stack, engine="netcdf4")):
            assert_means(data, expected)
    if form == "NETCDF4":
        with h5py.File(path) as file:
            assert_means(file["v"], expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_drawn_zarr_by_every_way_in(seed, tmp_path):
    stored, attrs = drawn(seed + 900, default_fill=False)
    expected = by_netcdf4(in_netcdf(tmp_path / "v.nc", stored, **attrs))
    path = in_zarr(tmp_path / "v.zarr", stored, 2 + seed % 2, **attrs)
    with ExitStack() as stack:
        opened = through_xarray(xr.open_zarr, path, stack, consolidated=False)
        for data in (path, zarr.open_array(path / "v", mode="r"), *opened):
            assert_means(data, expected)


def assert_every_way(path, expected):
    with ExitStack() as stack:
        for data in (path, *through_xarray(xr.open_dataset, path, stack)):
            assert_means(data, expected)


def test_a_range_of_the_unpacked_type_is_in_unpacked_units(tmp_path):
    stored = (100 * planted(40, 12, mean=0)).astype("i2")
    stored[3, 2], stored[7, 5] = 30_000, -30_000
    packing = {"scale_factor": np.float32(0.01), "add_offset": np.float32(280)}
    path = in_netcdf(tmp_path / "v.nc", stored, valid_range=np.float32([150, 400]), **packing)
    assert_every_way(path, np.where(abs(stored) == 30_000, np.nan, stored * 0.01 + 280))


@pytest.mark.parametrize(("dtype", "other"), [("f4", np.float64), ("f8", np.float32)])
def test_a_missing_value_of_another_precision(dtype, other, tmp_path):
    stored = planted(40, 12, dtype)
    stored[3, 2] = -99.9
    path = in_netcdf(tmp_path / "v.nc", stored, missing_value=other(-99.9))
    assert_every_way(path, np.where(stored < -99, np.nan, stored))


def test_unsigned_storage_of_signed_values(tmp_path):
    meant = (4 * planted(40, 12, mean=0)).astype("i1")
    meant[3, 2] = -120
    attrs = {"_Unsigned": "false", "_FillValue": np.uint8(136)}
    path = in_netcdf(tmp_path / "v.nc", meant.view("u1"), **attrs)
    assert_every_way(path, np.where(meant == -120, np.nan, meant))


def test_bytes_have_no_default_fill(tmp_path):
    stored = np.random.default_rng(0).integers(250, 256, (40, 12), "u1")
    assert_every_way(in_netcdf(tmp_path / "v.nc", stored), stored)


def test_hdf5s_own_fill_value(tmp_path):
    values = planted(40, 12)
    with h5py.File(path := tmp_path / "v.h5", "w") as file:
        file.create_dataset("v", (50, 12), float, chunks=(10, 12), fillvalue=-999)[:40] = values
    with h5py.File(path) as file:
        assert_means(file["v"], values)
    assert_means(path, values)


@pytest.mark.parametrize(
    ("attrs", "value", "cause"),
    [
        ({"valid_max": np.int16(99)}, 100, r"valid_max \(99\).*fill_value"),
        ({"missing_value": np.int16(-5)}, -5, r"missing_value \(-5\).*fill_value"),
        ({}, -32767, r"netCDF's default fill value \(-32767\).*fill_value"),
    ],
)
def test_a_gap_is_reported_with_its_rule_and_the_remedy_works(attrs, value, cause, tmp_path):
    stored = planted(40, 12, "i2", mean=40)
    stored[3, 2] = value
    path = in_netcdf(tmp_path / "v.nc", stored, **attrs)
    with refused(cause):
        spca.covariance(path)
    assert_covariance(spca.covariance(path, fill_value=None), stored, 1e-5)


@pytest.mark.parametrize("missing", ["raise", "mean", "drop_features"])
@pytest.mark.parametrize("place", [np.s_[:, 4], np.s_[7]])
def test_a_wrong_range_drops_nothing_quietly(place, missing, tmp_path):
    stored = planted(40, 12, "f4")
    stored[place] += 1000
    path = in_netcdf(tmp_path / "v.nc", stored, valid_range=np.float32([-100, 100]))
    with refused(r"valid_range \(-100 to 100\).*fill_value=None"):
        spca.covariance(path, missing=missing)
    assert_covariance(spca.covariance(path, fill_value=None), stored, 1e-5)


def test_a_flag_outside_the_range_marks_land(tmp_path):
    stored = planted(40, 12, "u1", mean=50)
    stored[:, 4], stored[:, 5] = 253, 254
    path = in_netcdf(tmp_path / "v.nc", stored, valid_range=np.uint8([0, 100]))
    assert_covariance(spca.covariance(path), by_netcdf4(path), 1e-5)


@pytest.mark.skipif(not NCARG.exists(), reason="needs Debian's libncarg-data")
def test_a_real_file_with_a_wrong_range():
    with refused("valid_range"):
        spca.fit(NCARG / "contour.cdf", variables="Z", missing="mean", n_nonzero=3)


@pytest.mark.parametrize("chunks", [None, {}])
def test_what_users_computed_is_theirs(chunks, tmp_path):
    stored = (100 * planted(40, 12, mean=280)).astype("i4")
    attrs = {"scale_factor": 0.01, "valid_range": np.int32([20_000, 35_000])}
    path, values = in_netcdf(tmp_path / "v.nc", stored, **attrs), 0.01 * stored
    with xr.open_dataset(path, chunks=chunks) as data:
        assert_means(data.v - 270, values - 270)
        assert_means(data.v.copy(data=data.v.data - 270), values - 270)
        changed = data.v.copy()
        changed -= 270
        assert_means(changed, values - 270)
        assert_means(changed.persist(), values - 270)
    with xr.open_dataset(path, chunks=chunks, mask_and_scale=False) as raw:
        assert_means(raw.v * raw.v.scale_factor, values)


@pytest.mark.parametrize("fill_value", [None, 5.0])
@pytest.mark.parametrize("version", [2, 3])
def test_what_users_see_as_nan_stays_nan(version, fill_value, tmp_path):
    stored = planted(40, 12)
    stored[3, 2] = -999
    path = in_zarr(tmp_path / "v.zarr", stored, version, _FillValue=-999.0)
    seen = xr.open_zarr(path, consolidated=False).v
    assert np.isnan(seen[3, 2])
    assert_means(seen, seen.values, fill_value=fill_value)


@pytest.mark.parametrize("unlimited", [False, True])
@pytest.mark.parametrize("form", CLASSIC)
def test_a_classic_file_that_was_cut_short(form, unlimited, tmp_path):
    stored = planted(41, 13, "i2")
    path = in_netcdf(tmp_path / "v.nc", stored, form, unlimited=unlimited, units="K")
    assert_means(path, stored)
    os.truncate(path, path.stat().st_size - 4)
    with xr.open_dataset(path) as opened, xr.open_mfdataset([path]) as lazy:
        for data in (path, opened, lazy.v * 2):
            with refused(r"v\.nc is truncated"):
                spca.covariance(data)


def half_written(path, version, **encoding):
    data = (ocean(60).fillna(10) + 270).chunk(time=10).to_dataset()
    options = {"consolidated": False, "zarr_format": version}
    data.to_zarr(path, compute=False, encoding={"sst": encoding}, **options)
    first = data.isel(time=slice(50)).drop_vars(["lat", "lon"])
    first.to_zarr(path, region={"time": slice(0, 50)}, **options)
    return xr.open_zarr(path, consolidated=False).sst.values[:50]


@pytest.mark.parametrize("version", [2, 3])
def test_unwritten_chunks_of_a_packed_store_are_missing(version, tmp_path):
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 200.0, "_FillValue": -32767}
    assert_means(tmp_path / "v.zarr", half_written(tmp_path / "v.zarr", version, **packing))


@pytest.mark.parametrize("shards", [None, (20, 12)])
def test_a_lost_chunk_is_named(shards, tmp_path):
    values = planted(60, 12, mean=280)
    array = zarr.create_array(tmp_path / "v.zarr", data=values, chunks=(10, 6), shards=shards)
    array[20:30, :6] = values[20:30, :6] = 0  # zarr does not store such a chunk
    with refused(f"v.zarr/c/{1 if shards else 2}/0 is absent.*fill_value=None"):
        spca.covariance(tmp_path / "v.zarr")
    assert_means(tmp_path / "v.zarr", values, fill_value=None)


@pytest.mark.parametrize("attrs", [{}, {"scale_factor": 0.1}])
def test_zeros_of_counts_and_rain_are_data(attrs, tmp_path):
    stored = np.random.default_rng(0).poisson(1, (60, 12)).astype("i2")
    stored[10:30] = 0
    zarr.create_array(tmp_path / "v.zarr", data=stored, chunks=(10, 6), attributes=attrs)
    assert not (tmp_path / "v.zarr/c/1/0").exists()
    assert_means(tmp_path / "v.zarr", stored * attrs.get("scale_factor", 1))


def test_files_that_xarray_joined_keep_their_own_ranges(tmp_path):
    stored, paths = (100 * planted(40, 12)).astype("i2"), []
    stored[::7, 3], stored[1::7, 4] = 9_000, 30_000
    for i, (scale, highest) in enumerate([(0.01, 20_000), (0.02, 8_000), (0.03, 20_000)]):
        attrs = {"scale_factor": scale, "valid_max": np.int16(highest)}
        paths.append(in_netcdf(tmp_path / f"{i}.nc", stored, **attrs))
    with xr.open_mfdataset(paths, combine="nested", concat_dim="time") as joined:
        assert_means(joined, np.concatenate([by_netcdf4(path) for path in paths]))


def test_a_loaded_zarr_array_that_was_changed_in_place(tmp_path):
    values = planted(40, 12, mean=280)
    path = in_zarr(tmp_path / "v.zarr", values, 3, valid_range=[200, 350])
    changed = xr.open_zarr(path, consolidated=False).v.load()
    changed -= 280
    assert_means(changed, values - 280)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_default_fill_that_outlived_its_file(dtype):
    values = planted(40, 12, dtype)
    values[::9, 3] = fill = netCDF4.default_fillvals[dtype]
    with refused(r"feature=3 holds 9.969209968386869e\+36"):
        spca.fit(values, n_nonzero=3)
    assert_means(values, np.where(values > 1e30, np.nan, values), fill_value=fill)


@pytest.mark.parametrize("attrs", [{}, {"scale_factor": 0.01, "add_offset": 280.0}])
def test_a_lost_chunk_behind_an_expression(attrs, tmp_path):
    stored = (100 * planted(45, 12, mean=0 if attrs else 280)).astype("i4")
    path = in_zarr(tmp_path / "v.zarr", stored, 3, **attrs)
    (path / "v/c/4/0").unlink()
    lazy = xr.open_zarr(path, consolidated=False).v
    with refused("v/c/4/0 is absent"):
        spca.covariance(lazy[2:] - 1)
    assert_means(lazy[:36] - 1, lazy[:36].values - 1.0)
