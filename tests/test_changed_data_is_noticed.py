"""Data that changes under a fit, a checkpoint or a covariance never gives a mix of versions."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from dask.callbacks import Callback
from helpers import assert_covariance, assert_exact, ocean, planted, stored

import dask_spca as spca
from dask_spca.cli import main
from dask_spca.table.zarr_storage import ZarrStorage

SPARSITY = {"n_components": 2, "n_nonzero": 4}


@pytest.fixture
def after_first_pass():
    """Give it a function, which is called once, when a pass has read its last block."""
    pending = []
    with Callback(finish=lambda *_: pending and pending.pop()()):
        yield pending.append


def in_passes(data, tmp_path, **options):
    """A checkpoint keeps the reduced route from holding the data in memory."""
    return spca.fit(data, method="reduced", checkpoint=tmp_path / "saved", **SPARSITY, **options)


def keeping_its_time(file, write):
    stat = file.stat()
    write()
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.mark.parametrize("rows", [slice(None), slice(100, 101), slice(280, 281)], ids=str)
@pytest.mark.parametrize("kind", ["path", "lazy"])
def test_a_store_that_is_rewritten_between_passes_is_an_error(
    kind, rows, tmp_path, after_first_pass
):
    path = stored(tmp_path / "x.zarr", planted(290), (50, 24))
    after_first_pass(lambda: zarr.open_array(path).__setitem__(rows, 3 * planted(290)[rows]))
    with pytest.raises(spca.InputError, match="rewritten while it was being read"):
        in_passes(path if kind == "path" else dask.array.from_zarr(path) + 1, tmp_path)


@pytest.mark.parametrize("chunks", [(2, 4, 6), (2, 2, 6), (2, 4, 3), (4, 4, 6), (4, 2, 6)], ids=str)
@pytest.mark.parametrize(("version", "separator"), [(2, "."), (2, "/"), (3, "."), (3, "/")])
def test_every_chunk_has_a_stamp(tmp_path, chunks, version, separator):
    keys = {"name": "default" if version == 3 else "v2", "separator": separator}
    layout = {"chunks": chunks, "zarr_format": version, "chunk_key_encoding": keys}
    array = zarr.create_array(tmp_path, shape=(4, 4, 6), dtype="int8", fill_value=0, **layout)
    storage = ZarrStorage(array)
    for index in np.ndindex(array.cdata_shape):
        for value in (1, 2, 0):  # written, rewritten and removed
            before = storage.stamps(0, 4)
            array.blocks[index] = value
            assert storage.stamps(0, 4) != before


def test_a_file_that_is_rewritten_between_passes_is_an_error(tmp_path, after_first_pass):
    np.save(file := tmp_path / "x.npy", planted())
    after_first_pass(lambda: keeping_its_time(file, lambda: np.save(file, 3 * planted())))
    with pytest.raises(spca.InputError, match="rewritten while it was being read"):
        in_passes(file, tmp_path)


def test_revised_last_rows_give_the_answer_for_one_version(tmp_path, after_first_pass):
    values, path = planted(290), stored(tmp_path / "x.zarr", planted(290), (50, 12))
    values[260:] *= 3
    after_first_pass(lambda: zarr.open_array(path).__setitem__(slice(260, None), values[260:]))
    assert_exact(spca.fit(path, **SPARSITY), values)


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("length", [100, 110])
@pytest.mark.parametrize("kind", ["path", "lazy"])
def test_appending_during_a_fit_is_harmless(kind, length, durable, tmp_path, after_first_pass):
    data = ocean()
    path = stored(tmp_path / "x.zarr", data[:length], (20, 5, 3))
    after_first_pass(lambda: data[length:].to_zarr(path, append_dim="time", consolidated=False))
    source = path if kind == "path" else xr.open_zarr(path, consolidated=False).sst * 1
    result = in_passes(source, tmp_path) if durable else spca.fit(source, **SPARSITY)
    assert_exact(result, data[:length])


def test_a_checkpoint_sees_a_change_that_keeps_size_and_time(tmp_path, caplog):
    values = planted()
    path = stored(tmp_path / "x.zarr", values, (50, 24), compressors=None)
    spca.covariance(path, checkpoint=tmp_path / "saved")
    values[60] += 100
    chunk = tmp_path / "x.zarr/c/1/0"
    keeping_its_time(chunk, lambda: zarr.open_array(path).__setitem__(60, values[60]))
    assert_covariance(spca.covariance(path, checkpoint=tmp_path / "saved"), values, 1e-12)
    assert "recomputed" in caplog.text


def test_two_jobs_on_one_new_folder_never_get_each_others_sums(tmp_path):
    """Where the race ends with one job's manifest beside the other's sums."""
    paths = [stored(tmp_path / f"{i}.zarr", planted(seed=i), (50, 24)) for i in range(2)]
    for i, path in enumerate(paths):
        spca.covariance(path, checkpoint=tmp_path / f"saved-{i}")
    shutil.copy(tmp_path / "saved-1/pass-1.npz", tmp_path / "saved-0")
    assert_covariance(spca.covariance(paths[0], checkpoint=tmp_path / "saved-0"), planted(), 1e-12)


def test_of_two_updates_at_once_the_later_says_that_it_was_not_saved(tmp_path, monkeypatch, capsys):
    values, saved = planted(), str(tmp_path / "cov.zarr")
    paths = [stored(tmp_path / f"{i}.zarr", values[i * 150 :][:70], (50, 24)) for i in range(2)]
    spca.covariance(paths[0]).update(paths[1]).save(saved)
    for i, path in enumerate(paths):
        zarr.open_array(path).append(values[i * 150 :][70:150])
    both_have_loaded, save = threading.Barrier(2, timeout=60), spca.Covariance.save

    def together(*arguments, **options):
        both_have_loaded.wait()
        return save(*arguments, **options)

    def update(path):
        return main(["covariance", path, "--update", saved])

    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(spca.Covariance, "save", together)
        statuses = list(pool.map(update, paths))
    assert sorted(statuses) == [0, 1]
    assert "would lose that update" in capsys.readouterr().err
    assert update(paths[statuses.index(1)]) == 0
    assert_covariance(spca.Covariance.load(saved), values, 1e-12)


def test_one_program_may_save_its_updates_over_and_over(tmp_path):
    spca.covariance(planted()[:100]).save(tmp_path / "cov.zarr")
    covariance = spca.Covariance.load(tmp_path / "cov.zarr")
    for batch in np.split(planted()[100:], 2):
        covariance = covariance.update(batch)
        covariance.save(tmp_path / "cov.zarr", overwrite=True)
    assert_covariance(spca.Covariance.load(tmp_path / "cov.zarr"), planted(), 1e-12)


def write_part(file, values, first):
    if file.suffix == ".nc":
        times = first + np.arange(len(values))
        xr.DataArray(values, {"time": times}, ("time", "x")).to_netcdf(file)
    else:
        table = pd.DataFrame(values).add_prefix("x")
        table.to_parquet(file, compression=None, use_dictionary=False)


@pytest.mark.parametrize("suffix", [".nc", ".parquet"])
@pytest.mark.parametrize("others", [False, True], ids=["alone", "with other samples"])
def test_a_corrected_file_in_the_middle_is_noticed(suffix, others, tmp_path):
    pytest.importorskip({".nc": "netCDF4", ".parquet": "pyarrow"}[suffix])
    parts, pattern = np.split(planted(), 5), tmp_path / f"part_*{suffix}"
    files = [tmp_path / f"part_{i}{suffix}" for i in range(5)]
    for i in range(3):
        write_part(files[i], parts[i], 60 * i)
    covariance = spca.covariance(pattern)
    if others:
        write_part(other := tmp_path / f"other{suffix}", parts[4], 240)
        covariance = covariance.update(other)
    write_part(files[3], parts[3], 180)
    assert_covariance(covariance.catch_up(pattern), planted()[: 300 if others else 240], 1e-12)
    write_part(corrected := tmp_path / f"new{suffix}", parts[1] * 2, 60)
    keeping_its_time(files[1], lambda: corrected.replace(files[1]))
    with pytest.raises(spca.InputError, match="rewritten, not only appended to"):
        covariance.catch_up(pattern)


def test_the_last_netcdf_file_may_grow(tmp_path):
    pytest.importorskip("netCDF4")
    values, pattern = planted(), tmp_path / "part_*.nc"
    write_part(tmp_path / "other.nc", values[200:], 200)
    write_part(tmp_path / "part_0.nc", values[:100], 0)
    write_part(tmp_path / "part_1.nc", values[100:130], 100)
    covariance = spca.covariance(pattern).update(tmp_path / "other.nc")
    write_part(tmp_path / "new.nc", values[100:200], 100)
    (tmp_path / "new.nc").replace(tmp_path / "part_1.nc")
    assert_covariance(covariance.catch_up(pattern), values, 1e-12)


@pytest.mark.parametrize("row", [60, 110], ids=["a full chunk", "the unfinished chunk"])
@pytest.mark.parametrize("grown", [False, True])
def test_a_revised_row_is_noticed(row, grown, tmp_path):
    path = stored(tmp_path / "x.zarr", planted()[:130], (50, 24), compressors=None)
    covariance, array = spca.covariance(path), zarr.open_array(path)
    array[row, 3] = 100
    if grown:
        array.append(planted()[130:])
    with pytest.raises(spca.InputError, match="rewritten, not only appended to"):
        covariance.catch_up(path)


def test_a_store_that_was_restored_from_a_copy_is_caught_up_with(tmp_path):
    path = stored(tmp_path / "x.zarr", ocean()[:70], (20, 5, 6))
    covariance = spca.covariance(path)
    shutil.copytree(path, tmp_path / "copy")
    shutil.rmtree(path)
    shutil.copytree(tmp_path / "copy", path)
    ocean()[70:].to_zarr(path, append_dim="time", consolidated=False)
    assert_covariance(covariance.catch_up(path), ocean(), 2e-6)


def test_an_array_is_not_added_again_by_another_path(tmp_path):
    data = xr.DataArray(planted(), dims=("time", "x"), name="v")
    group = stored(tmp_path / "z.zarr", data, (50, 24))
    for first, second in ((group, f"{group}/v"), (f"{group}/v", group)):
        with pytest.raises(spca.InputError, match="counted twice"):
            spca.covariance(first).update(second)
