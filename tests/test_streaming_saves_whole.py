"""A saved covariance is plain zarr, comes back as it was, and is never half written."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from helpers import assert_covariance, ocean, planted, stored

import dask_spca as spca
from dask_spca.streaming import store

# Runs the command until the Nth file is put in place or deleted, or until a file grows too large.
DOOMED = """
import itertools, os, resource, signal, sys
from dask_spca.cli import commands, main

way, number, *line = sys.argv[1:]
steps = itertools.count(1)

def die(event, arguments):
    if event == way and next(steps) == int(number):
        os.kill(os.getpid(), signal.SIGKILL)

if way == "full disk":
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(number), int(number)))
sys.addaudithook(die)
sys.exit(main(line))
"""


def with_gaps():
    values = planted()
    values[::7, 3] = values[100:, 5] = values[:, 20] = np.nan
    return values


KINDS = {
    "grid": lambda: spca.covariance(ocean(), features={"lat": slice(-40, 70)}),
    "gaps": lambda: spca.covariance(with_gaps(), missing="mean"),
    "text labels": lambda: spca.covariance(pd.DataFrame(planted()).add_prefix("gène/ ")),
    "variables": lambda: spca.covariance(
        xr.Dataset({"sst": ocean(), "ice": ocean(seed=1)[:, 0].drop_vars("lat")}),
        variables=["sst", "ice"],
    ),
    "matrix": lambda: spca.Covariance.from_matrix(np.cov(planted().T)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_comes_back_as_it_was(kind, tmp_path):
    covariance = KINDS[kind]()
    covariance.save(tmp_path / "cov.zarr")
    loaded = spca.Covariance.load(tmp_path / "cov.zarr")
    xr.testing.assert_identical(loaded.matrix, covariance.matrix)
    xr.testing.assert_identical(spca.fit(tmp_path / "cov.zarr"), spca.fit(covariance))
    assert repr(loaded) == repr(covariance)


@pytest.mark.parametrize("cut", [0, 1, 120])
def test_updates_carry_on_after_loading(cut, tmp_path):
    values = with_gaps()
    spca.covariance(values[:cut], missing="mean").save(tmp_path / "cov.zarr")
    assert_covariance(
        spca.Covariance.load(tmp_path / "cov.zarr").update(values[cut:]), values, 1e-12
    )


def test_zarr_alone_reads_the_documented_layout(tmp_path):
    spca.covariance(ocean()).save(tmp_path / "cov.zarr")
    root = zarr.open_group(tmp_path / "cov.zarr", mode="r")
    state, sea = root[root.attrs["current"]], ocean().values.reshape(120, 30).astype(float)
    assert root.attrs["format_version"] == 1
    columns = state["columns"][:]
    np.testing.assert_array_equal(columns, np.flatnonzero(~np.isnan(sea[0])))
    matrix = state["scatter"][:] / (state.attrs["n_samples"] - 1)
    np.testing.assert_allclose(matrix, np.cov(sea[:, columns].T), atol=1e-4)
    means = state["origin"][:] + state["offset"][:]
    np.testing.assert_allclose(means[columns], sea[:, columns].mean(axis=0), rtol=1e-6)
    np.testing.assert_array_equal(state["features/lat"][:], ocean().lat)


@pytest.fixture
def saved(tmp_path):
    """A saved covariance of the first 70 samples of `x.zarr`, which has grown since."""
    path = stored(tmp_path / "x.zarr", planted()[:70], (50, 24))
    spca.covariance(path).save(tmp_path / "cov.zarr")
    zarr.open_array(path).append(planted()[70:])
    return tmp_path / "cov.zarr"


def update_until(way, number, saved):
    line = ["covariance", saved.with_name("x.zarr"), "--update", saved]
    command = [sys.executable, "-B", "-c", DOOMED, way, str(number), *line]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")
def test_a_full_disk_or_a_kill_leaves_a_whole_covariance(saved):
    done = update_until("full disk", 3000, saved)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert_covariance(spca.Covariance.load(saved), planted()[:70], 1e-12)

    assert update_until("os.rename", 7, saved).returncode == -signal.SIGKILL
    assert len(list(saved.glob("state-*"))) > 1
    assert_covariance(spca.Covariance.load(saved), planted()[:70], 1e-12)

    assert update_until("shutil.rmtree", 1, saved).returncode == -signal.SIGKILL
    assert_covariance(spca.Covariance.load(saved), planted(), 1e-12)

    spca.Covariance.load(saved).catch_up(saved.with_name("x.zarr")).save(saved, overwrite=True)
    assert_covariance(spca.Covariance.load(saved), planted(), 1e-12)
    assert len(list(saved.glob("state-*"))) == 1


def test_it_is_whole_at_every_step_of_being_replaced(saved, monkeypatch):
    """What a kill would leave, before each file is put in place and each one is deleted."""
    import shutil
    import threading

    newer, copies, lock = spca.covariance(planted()), [], threading.RLock()

    def after_a_copy(step):
        def copied(*arguments, **options):
            with lock:
                copies.append(saved.with_name(f"copy-{len(copies)}"))
                shutil.copytree(saved, copies[-1], ignore=shutil.ignore_patterns("*.partial"))
                return step(*arguments, **options)

        return copied

    with monkeypatch.context() as patch:
        patch.setattr(type(saved), "replace", after_a_copy(type(saved).replace))
        patch.setattr(os, "rmdir", after_a_copy(os.rmdir))
        newer.save(saved, overwrite=True)
    counts = []
    for loaded in map(spca.Covariance.load, copies):
        assert_covariance(loaded, planted()[: loaded.n_samples], 1e-12)
        counts.append(loaded.n_samples)
    assert counts == sorted(counts)
    assert set(counts) == {70, 300}


def test_a_reader_that_is_overtaken_by_a_writer_gets_the_newer_one(saved, monkeypatch):
    read_state, newer = store._read_state, [spca.covariance(planted())]

    def overtaken(state):
        if newer:
            newer.pop().save(saved, overwrite=True)
        return read_state(state)

    monkeypatch.setattr(store, "_read_state", overtaken)
    assert_covariance(spca.Covariance.load(saved), planted(), 1e-12)


@pytest.mark.parametrize(
    "chunk", ["scatter/c/0/0", "count/c/0", "features/selected/c/0/0", "features/lat/c/0"]
)
@pytest.mark.parametrize("damage", ["lost", "flipped"])
def test_damage_is_an_error(chunk, damage, tmp_path):
    spca.covariance(ocean()).save(tmp_path / "cov.zarr")
    (file,) = (tmp_path / "cov.zarr").glob(f"state-*/{chunk}")
    content = bytearray(file.read_bytes())
    content[-6] ^= 1
    file.unlink() if damage == "lost" else file.write_bytes(content)
    with pytest.raises(spca.InputError, match="is damaged"):
        spca.Covariance.load(tmp_path / "cov.zarr")


def test_a_later_format_and_other_stores_are_refused(saved):
    with pytest.raises(spca.InputError, match="not a saved covariance"):
        spca.Covariance.load(saved.with_name("x.zarr"))
    root = json.loads((saved / "zarr.json").read_text())
    root["attributes"]["format_version"] = 99
    (saved / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(spca.InputError, match="Upgrade"):
        spca.fit(saved)


def test_nothing_is_replaced_unasked_and_the_data_never(saved):
    covariance = spca.Covariance.load(saved)
    with pytest.raises(FileExistsError):
        covariance.save(saved)
    with pytest.raises(spca.InputError, match="overlaps the input"):
        covariance.save(saved.with_name("x.zarr"), overwrite=True)
    with pytest.raises(spca.InputError, match="path on this machine"):
        covariance.save("memory://cov.zarr")
