"""A killed fit resumes to the same result, and a checkpoint of anything else is refused."""

import json
import os
import signal
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr
import zarr
from helpers import assert_covariance, assert_exact, ocean, planted, stored
from rigs import (
    N_CHUNKS,
    N_TASKS,
    PATIENCE,
    ROUTES,
    SPARSITY,
    WINDOW,
    Site,
    process,
    route_store,
    small_tasks,
)

import dask_spca as spca

IN_FLIGHT = (WINDOW + 1) * N_CHUNKS // N_TASKS  # chunks; one task is on its way to the disk


def die(site, url, options, at_read=0, at_write=0):
    """Run a client that gets SIGKILL at its Nth read of a chunk, or in its Nth write."""
    fatal = len(site.reads) + at_read
    script = Path(__file__).with_name("doomed_client.py")
    with process(script, url, json.dumps(options), at_write) as client:
        site.on_read = lambda count: client.kill() if at_read and count == fatal else None
        assert client.wait(PATIENCE) == -signal.SIGKILL


def interrupt(site, url, at_read, **options):
    """End a fit in this process, by refusing it every chunk from the Nth on."""
    fatal = len(site.reads) + at_read
    site.on_read = lambda count: 403 if count >= fatal else None
    with pytest.raises(OSError, match="403"):
        spca.fit(url, **options)


@pytest.mark.parametrize("route", ROUTES)
def test_a_killed_client_rereads_only_the_work_in_flight(route, stores, site, tmp_path):
    values, name, options = route_store(stores, route)
    url, folder = f"{site.url}/{name}", tmp_path / "checkpoint"
    with small_tasks():
        expected = spca.fit(url, checkpoint=tmp_path / "undisturbed", **options)
    assert_exact(expected, values)
    assert expected.method == route.split()[0]
    needed, options = len(site.reads), options | {"checkpoint": str(folder)}
    site.reads.clear()

    rng = np.random.default_rng(ROUTES.index(route))
    first, third = rng.integers(needed // 4, needed // 3, 2).tolist()
    deaths = [{"at_read": first}, {"at_write": int(rng.integers(2, 4))}, {"at_read": third}]
    for death in deaths:
        before = len(site.reads)
        die(site, url, options, **death)
        assert len(site.reads) > before
        assert any(folder.glob(".*")) or "at_read" in death  # half a file was left
    site.on_read = lambda _: None
    with small_tasks():
        xr.testing.assert_identical(spca.fit(url, **options), expected)
    assert len(site.reads) <= needed + len(deaths) * IN_FLIGHT
    assert not any(folder.glob(".*"))

    site.reads.clear()
    xr.testing.assert_identical(spca.fit(url, **options), expected)
    assert not site.reads


def test_a_kill_before_the_checkpoint_is_whole_leaves_a_usable_folder(stores, site, tmp_path):
    values, name, options = route_store(stores, "covariance")
    options["checkpoint"] = str(tmp_path / "checkpoint")
    die(site, f"{site.url}/{name}", options, at_write=1)
    assert_exact(spca.fit(f"{site.url}/{name}", **options), values)
    assert not any((tmp_path / "checkpoint").glob(".*"))


def test_a_pass_resumes_on_other_resources(stores, site, tmp_path):
    values, name, options = route_store(stores, "covariance")
    url, options["checkpoint"] = f"{site.url}/{name}", tmp_path / "checkpoint"
    with small_tasks():
        interrupt(site, url, 40, **options)
    with dask.config.set(scheduler="synchronous"):
        site.on_read = lambda _: None
        assert_exact(spca.fit(url, memory_limit="500MB", **options), values)
    assert len(site.reads) <= N_CHUNKS + IN_FLIGHT


def test_tasks_that_no_longer_fit_in_memory_are_refused(tmp_path):
    path = stored(tmp_path / "x.zarr", planted(40_000, 100), (100, 100))
    spca.covariance(path, checkpoint=tmp_path / "checkpoint")
    spca.covariance(path, memory_limit="3MB")
    with pytest.raises(spca.InputError, match="too much for a memory limit"):
        spca.covariance(path, checkpoint=tmp_path / "checkpoint", memory_limit="3MB")


@pytest.fixture
def made(tmp_path):
    """A store, and the options of the fit whose checkpoint exists."""
    path = stored(tmp_path / "x.zarr", planted(), (50, 24))
    options = SPARSITY | {"checkpoint": tmp_path / "checkpoint", "method": "covariance"}
    spca.fit(path, **options)
    return path, options


@pytest.mark.parametrize(
    "other",
    [
        {"missing": "mean"},
        {"fill_value": 3.0},
        {"features": np.arange(24) < 20},
        {"sample_dims": 1},
        {"method": "reduced"},
    ],
    ids=lambda other: next(iter(other)),
)
def test_other_reading_options_are_refused(made, other):
    path, options = made
    with pytest.raises(spca.InputError, match="made with other options"):
        spca.fit(path, **options | other)


def test_other_solving_options_are_refused_only_where_passes_depend_on_them(made, tmp_path):
    path, options = made
    assert_exact(spca.fit(path, **options | {"n_nonzero": 6}), planted())
    options |= {"method": "reduced", "checkpoint": tmp_path / "reduced"}
    spca.fit(path, **options)
    with pytest.raises(spca.InputError, match="made with other options"):
        spca.fit(path, **options | {"n_nonzero": 6})


def test_another_store_or_shape_is_refused(made, tmp_path):
    path, options = made
    with pytest.raises(spca.InputError, match="for other data"):
        spca.fit(stored(tmp_path / "y.zarr", planted(seed=1), (50, 24)), **options)
    zarr.open_array(path).append(planted(10))
    with pytest.raises(spca.InputError, match="another shape"):
        spca.fit(path, **options)


@pytest.mark.parametrize("kind", ["path", "url", "lazy", "memory"])
def test_a_rewritten_source_is_refused(kind, tmp_path):
    data = ocean()
    path, folder = stored(tmp_path / "x.zarr", data, (20, 5, 6)), tmp_path / "checkpoint"
    for chunk in Path(path, "sst").rglob("0"):
        os.utime(chunk, (0, 0))  # the rewrite may otherwise fall within the clock's resolution
    with Site(tmp_path) as site:
        source = {
            "path": lambda: path,
            "url": lambda: f"{site.url}/x.zarr/sst",
            "lazy": lambda: xr.open_zarr(path, consolidated=False).sst * 1,
            "memory": lambda: data,
        }[kind]
        for _ in range(2):
            assert_covariance(spca.covariance(source(), checkpoint=folder), data, 2e-6)
        data[60:80] += 1
        zarr.open_group(path)["sst"][60:80] = data.values[60:80]
        with pytest.raises(spca.InputError, match="rewritten"):
            spca.covariance(source(), checkpoint=folder)


@pytest.mark.parametrize("name", ["checkpoint.npz", "pass-1.npz"])
@pytest.mark.parametrize("damage", ["empty", "cut", "flipped"])
def test_a_damaged_checkpoint_is_an_error(made, name, damage):
    path, options = made
    file = options["checkpoint"] / name
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content[: {"empty": 0, "cut": len(content) // 3, "flipped": None}[damage]])
    with pytest.raises(spca.InputError, match=f"{name} is damaged"):
        spca.fit(path, **options)


def test_a_checkpoint_of_a_later_format_is_refused(made):
    path, options = made
    np.savez(options["checkpoint"] / "checkpoint.npz", format_version=2)
    with pytest.raises(spca.InputError, match="Upgrade"):
        spca.fit(path, **options)


def test_other_folders_are_not_written_to(made, tmp_path):
    path, _ = made
    with pytest.raises(spca.InputError, match="overlaps the input"):
        spca.covariance(path, checkpoint=f"{path}/checkpoint")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "today.txt").touch()
    with pytest.raises(spca.InputError, match="is not a checkpoint"):
        spca.covariance(path, checkpoint=tmp_path / "notes")
