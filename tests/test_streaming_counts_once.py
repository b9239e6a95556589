"""`--update` and `catch_up` read what was appended, and count every sample exactly once."""

import numpy as np
import pytest
import xarray as xr
import zarr
from helpers import assert_covariance, assert_exact, ocean, planted, stored

import dask_spca as spca
from dask_spca.cli import main
from dask_spca.table.zarr_storage import ZarrStorage


@pytest.fixture
def rows_read(monkeypatch):
    """The samples read from arrays of data, as opposed to coordinates."""
    rows, read = [], ZarrStorage.read

    def listed(self, box, scratch):
        if len(box) > 1:
            rows.extend(range(box[0].start, box[0].stop))
        return read(self, box, scratch)

    monkeypatch.setattr(ZarrStorage, "read", listed)
    return rows


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("layout", ["v2", "v3", "sharded"])
def test_the_command_reads_only_what_was_appended(layout, tmp_path, rows_read, capsys):
    data, saved = ocean(), str(tmp_path / "cov.zarr")
    options = {"v2": {"zarr_format": 2}, "sharded": {"encoding": {"shards": (20, 5, 6)}}}
    chunks = (10 if layout == "sharded" else 20, 5, 3)
    path = stored(tmp_path / "x.zarr", data[:50], chunks, **options.get(layout, {}))
    zarr.consolidate_metadata(path)
    assert main(["covariance", path, "-o", saved]) == 0

    for start, stop in [(50, 50), (50, 51), (51, 80), (80, 80), (80, 120)]:
        append_behind_the_metadata(path, data, start, stop)
        rows_read.clear()
        assert main(["covariance", path, "--update", saved]) == 0
        assert f"{stop} samples, {stop - start} of them new" in capsys.readouterr().out
        # Old samples are looked at only where their file is unfinished.
        assert set(rows_read) == set(range(start - start % 20, stop))
        assert_covariance(spca.Covariance.load(saved), data[:stop], 2e-6)

    assert zarr.open_group(path, mode="r")["sst"].shape[0] == 50  # it was stale throughout
    assert main(["fit", saved, "--n-nonzero", "4", "-o", str(tmp_path / "result.zarr")]) == 0
    assert_exact(xr.open_zarr(tmp_path / "result.zarr").load(), data)


def append_behind_the_metadata(path, data, start, stop):
    if stop > start:
        zarr.open_array(f"{path}/sst").append(data.values[start:stop])
        zarr.open_array(f"{path}/time").append(np.arange(start, stop))


def test_an_update_may_go_to_another_path(tmp_path):
    values, old, new = planted(), str(tmp_path / "old.zarr"), str(tmp_path / "new.zarr")
    path = stored(tmp_path / "x.zarr", values[:70], (50, 24))
    assert main(["covariance", path, "-o", old]) == 0
    zarr.open_array(path).append(values[70:])
    assert main(["covariance", path, "--update", old, "-o", new]) == 0
    assert_covariance(spca.Covariance.load(old), values[:70], 1e-12)
    assert_covariance(spca.Covariance.load(new), values, 1e-12)


def test_samples_may_lie_along_any_axes(tmp_path):
    data = xr.DataArray(planted().T.reshape(24, 100, 3), dims=("gene", "day", "lab"), name="x")
    path = stored(tmp_path / "x.zarr", data[:, :33], (10, 20, 2))
    first = spca.covariance(path, sample_dims=("day", "lab"))
    data[:, 33:].to_zarr(path, append_dim="day", consolidated=False)
    assert_covariance(first.catch_up(path), planted(), 1e-12)


def test_a_store_may_start_empty(tmp_path):
    array = zarr.create_array(tmp_path / "x.zarr", shape=(0, 24), chunks=(50, 24), dtype="f8")
    empty = spca.covariance(tmp_path / "x.zarr")
    array.append(planted())
    full = empty.catch_up(tmp_path / "x.zarr")
    assert_covariance(full, planted(), 1e-12)
    with pytest.raises(spca.InputError, match="counted twice"):
        full.update(tmp_path / "x.zarr")


def test_a_pattern_of_files_may_gain_one(tmp_path):
    pytest.importorskip("netCDF4")
    data, pattern = ocean(), tmp_path / "sst_*.nc"
    data[:50].to_netcdf(tmp_path / "sst_1.nc")
    first = spca.covariance(pattern)
    data[50:].to_netcdf(tmp_path / "sst_2.nc")
    assert_covariance(first.catch_up(pattern), data, 2e-6)


def test_merged_sites_are_each_caught_up_with(tmp_path):
    values = planted()
    north = stored(tmp_path / "north.zarr", values[:70], (50, 24))
    south = stored(tmp_path / "south.zarr", values[150:160], (50, 24))
    both = spca.covariance(north).merge(spca.covariance(south))
    zarr.open_array(north).append(values[70:150])
    zarr.open_array(south).append(values[160:])
    assert_covariance(both.catch_up(south).catch_up(north).catch_up(south), values, 1e-12)


def test_a_store_is_not_added_twice(tmp_path):
    path = stored(tmp_path / "x.zarr", planted(70), (50, 24))
    earlier = spca.covariance(path)
    zarr.open_array(path).append(planted(30, seed=1))
    (tmp_path / "link.zarr").symlink_to(path)
    for twice in (
        lambda: earlier.merge(earlier),
        lambda: earlier.merge(spca.covariance(path)),
        lambda: earlier.catch_up(path).merge(earlier),
        lambda: earlier.update(tmp_path / "link.zarr"),
    ):
        with pytest.raises(
            spca.InputError, match=r"first 70 samples of \S+ would be counted twice"
        ):
            twice()


def test_a_path_may_be_reused_for_each_batch(tmp_path):
    first, second = np.split(planted(), 2)
    covariance = spca.covariance(stored(tmp_path / "today.zarr", first, (50, 24)))
    path = stored(tmp_path / "today.zarr", second, (50, 24), overwrite=True)
    assert_covariance(covariance.update(path), planted(), 1e-12)


@pytest.mark.parametrize("length", [30, 50, 130])
@pytest.mark.parametrize("compressors", ["auto", None])
@pytest.mark.parametrize("change", ["rewritten", "rolled", "shortened"])
def test_a_store_that_was_not_only_appended_to_is_refused(change, compressors, length, tmp_path):
    values = planted()
    covariance = spca.covariance(
        stored(tmp_path / "x.zarr", values[:length], (50, 24), compressors=compressors)
    )
    now = {"rewritten": values + 1, "rolled": values[1:], "shortened": values[: length - 1]}[change]
    path = stored(tmp_path / "x.zarr", now, (50, 24), compressors=compressors, overwrite=True)
    with pytest.raises(spca.InputError, match="rewritten, not only appended to"):
        covariance.catch_up(path)


@pytest.mark.parametrize("length", [80, 100])
def test_samples_that_were_read_before_their_writer_finished_are_noticed(length, tmp_path):
    array = zarr.create_array(tmp_path / "x.zarr", data=planted()[:70], chunks=(50, 24))
    array.resize((length, 24))
    early = spca.covariance(tmp_path / "x.zarr")
    array[70:] = planted()[70:length]
    with pytest.raises(spca.InputError, match="rewritten"):
        early.catch_up(tmp_path / "x.zarr")


def test_a_store_that_was_never_read_is_refused(tmp_path, capsys):
    spca.covariance(stored(tmp_path / "x.zarr", planted(), (50, 24))).save(tmp_path / "cov.zarr")
    other = stored(tmp_path / "y.zarr", planted(), (50, 24))
    assert main(["covariance", other, "--update", str(tmp_path / "cov.zarr")]) == 1
    assert "has not read" in capsys.readouterr().err
